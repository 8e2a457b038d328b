"""Remembering the last thorough runs of witnesses.

They take long, and depend on the program and its inputs alone. A user who has one wrong kernel usually has several.
"""

import hashlib
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache

import numpy as np

from specrun.program.witnessing import Witnessed
from specrun.tensors.tensor import Tensor

_MOST_ELEMENTS = 1 << 22
"""In the stacks of one run that is kept."""


def recalled(key: Hashable, inputs: Sequence[Tensor], run: Callable[[], list[Witnessed]]) -> list[Witnessed]:
    """What `run` gives, or gave lately for an equal key and the same bits in the inputs."""
    digest = hashlib.blake2b()
    for tensor in inputs:
        digest.update(np.ascontiguousarray(tensor.values).reshape(-1).view(np.uint8))
    slot = _slot(key, digest.digest())
    if slot:
        return slot
    outputs = run()
    if sum(x.stack.size for x in outputs) <= _MOST_ELEMENTS:
        slot[:] = outputs
    return outputs


@lru_cache(maxsize=2)
def _slot(key: Hashable, digest: bytes) -> list[Witnessed]:
    return []
