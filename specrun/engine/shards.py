"""Dealing cases out to shards."""

import hashlib
from collections.abc import Mapping, Sequence

from specrun.judging.memory import elements
from specrun.spec.case import Case
from specrun.sweep.plan import is_split


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogateescape"), digest_size=12).hexdigest()


def share_of(cases: Sequence[Case], index: int, count: int) -> list[Case]:
    """The cases of one shard, in their order. It depends on which cases are selected, and on nothing else.

    They are dealt from the largest down, so that the shards get as many cases as each other, and about as much work.
    Each shard takes its parts of a sweep that is split.
    """
    dealt = sorted(
        (case for case in cases if not is_split(case, count)),
        key=lambda case: (-elements(case).bit_length(), _digest(case.id)),
    )
    others = {id(case) for position, case in enumerate(dealt) if position % count != index - 1}
    return [case for case in cases if id(case) not in others]


def selection_digest(plan: Mapping[str, Sequence[Case]]) -> str:
    """The same in all shards of one run."""
    lines = sorted(f"{backend} {case.seed} {case.id}" for backend, cases in plan.items() for case in cases)
    return _digest("\n".join(lines))
