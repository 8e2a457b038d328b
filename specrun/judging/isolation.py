"""Calling a backend so that nothing that it does to its process reaches the judging of its results."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any, NoReturn, cast

from specrun.backends.base import Backend
from specrun.backends.numpy import NumpyBackend
from specrun.backends.registry import load_backend
from specrun.numerics.environment import kernel_arithmetic
from specrun.numerics.modes import Mode


def _call[T](function: Callable[..., T], /, *arguments: Any, **keywords: Any) -> T:
    """In the backend's own floating-point environment. Only the process that made the call returns from it."""
    caller = os.getpid()
    try:
        with kernel_arithmetic(loading=function is load_backend):
            return function(*arguments, **keywords)
    except BaseException as error:
        if os.getpid() != caller:
            _end_child(error)
        raise
    finally:
        if os.getpid() != caller:
            _end_child(None)


def _end_child(error: BaseException | None) -> NoReturn:
    """A child that the kernel forked would go on to answer for its parent."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError, ValueError):
            stream.flush()
    status = error.code if isinstance(error, SystemExit) else error
    os._exit(status if isinstance(status, int) else int(status is not None))


class _Isolated:
    """Stands for a backend, with each of its methods going through `_call`."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._backend, name)
        return partial(_call, found) if callable(found) else found

    @property
    def info(self) -> Any:
        return self._backend.info

    def lacks(self, *arguments: Any) -> str | None:
        """It computes nothing, and is asked of every case."""
        return self._backend.lacks(*arguments)

    def configured(self, mode: Mode) -> AbstractContextManager[None]:
        return _Configured(self._backend.configured, mode)


class _Configured:
    """A backend's switches for one case, which are set and restored in its own environment."""

    def __init__(self, configured: Callable[[Mode], AbstractContextManager[None]], mode: Mode) -> None:
        self._configured, self._mode = configured, mode

    def __enter__(self) -> None:
        with kernel_arithmetic():
            self._manager = self._configured(self._mode)
            self._manager.__enter__()

    def __exit__(self, *raised: Any) -> bool | None:
        with kernel_arithmetic():
            return self._manager.__exit__(*raised)


def isolated(backend: Backend) -> Backend:
    """The backend, for use within `own_arithmetic`."""
    is_own_arithmetic = isinstance(backend, NumpyBackend) and backend.info.is_built_in
    return backend if is_own_arithmetic or isinstance(backend, _Isolated) else cast(Backend, _Isolated(backend))


def load_isolated(name: str) -> Backend:
    """`load_backend`, with whatever the backend's import leaves behind kept for the backend alone."""
    return isolated(_call(load_backend, name))
