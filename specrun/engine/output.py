"""What a worker prints. It goes through a pipe, and only the end of each case's output is kept."""

import os
from collections import deque

END_OF_CASE = b"\0specrun: end of case\0"
"""The worker writes this before each of its answers."""
_SHOWN_BYTES = 4000
_READ_BYTES = 1 << 16
_READS_TO_EMPTY = 16
"""A pipe holds up to 1 MiB. A child of the worker could keep filling it for ever."""


class Output:
    """The parent's end of the pipe. It is read only when something is wanted from it, or the worker may be waiting."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor, self._current = descriptor, b""
        self._ended: deque[bytes] = deque()
        self._unwanted = 0
        """How many of the next cases' outputs are to be dropped."""

    def read(self) -> bool:
        """Take what has arrived, without waiting. The answer is whether more may come."""
        try:
            data = os.read(self._descriptor, _READ_BYTES)
        except BlockingIOError:
            return True
        *ended, current = (self._current + data).split(END_OF_CASE)
        self._ended.extend(printed[-_SHOWN_BYTES:] for printed in ended[self._unwanted :])
        self._unwanted = max(self._unwanted - len(ended), 0)
        self._current = current[-_SHOWN_BYTES - len(END_OF_CASE) :]
        return bool(data)

    def drop(self) -> None:
        """For each answer of the worker, call either this or `take`."""
        if self._ended:
            self._ended.popleft()
        else:
            self._unwanted += 1

    def take(self) -> str:
        """What was printed on the way to the latest answer."""
        for _ in range(_READS_TO_EMPTY):
            if not self._ended:
                self.read()
        return _text(self._ended.popleft()) if self._ended else ""

    def rest(self) -> str:
        """What a worker printed between its last answer and its death."""
        for _ in range(_READS_TO_EMPTY):
            self.read()
        return _text(b"".join([*self._ended, self._current])[-_SHOWN_BYTES:])


def _text(printed: bytes) -> str:
    return printed.decode(errors="replace").strip()
