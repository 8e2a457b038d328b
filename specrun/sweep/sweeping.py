"""A sweep under way, as the parent of the workers sees it."""

from collections.abc import Sequence

from specrun.judging.result import Result
from specrun.spec.case import Case
from specrun.sweep.merging import Joined
from specrun.sweep.plan import Part, is_split, parts_of


class Sweep:
    """One streamed case on one backend, or on several that share the first one's workers."""

    def __init__(self, case: Case, backends: Sequence[str], shard: tuple[int, int] | None = None) -> None:
        self.case, self.backends = case, backends
        self.parts = parts_of(case, shard, tuple(backends[1:]))
        self.has_crashed = False
        self._is_split, self._done = shard is not None and is_split(case, shard[1]), 0
        self._joined = [Joined() for _ in backends]

    @property
    def is_over(self) -> bool:
        return self.has_crashed or self._done == len(self.parts)

    @property
    def share_done(self) -> float:
        return self._done / len(self.parts)

    def add(self, part: Part, result: Result) -> None:
        self._done += 1
        self.has_crashed = result.part is None
        for joined, own in zip(self._joined, [result, *(result.part["others"] if result.part else ())]):
            joined.add_part(part, own)

    def results(self) -> list[Result]:
        return [
            joined.result(Result(self.case.id, backend, "skipped"), keep_part=self._is_split)
            for backend, joined in zip(self.backends, self._joined)
        ]
