"""Which cases are streamed, and the parts into which they are cut.

The cuts depend on the case alone, so that any number of workers, shards or machines comes to the same result.
"""

from typing import NamedTuple

from specrun.checks.streaming import Streaming
from specrun.errors import RejectedError
from specrun.numerics.blocks import spans
from specrun.numerics.formats import FLOAT64
from specrun.program.builder import retyped
from specrun.program.graph import VJP, Program
from specrun.spec.case import Case
from specrun.tensors.each import Each
from specrun.tensors.sources import Literal
from specrun.tensors.tensor import TensorSpec

_MOST_UNSTREAMED = 1 << 18
_BLOCK, _FLOAT64_BLOCK = 1 << 21, 1 << 16
"""Elements in one call of the backend. Each float64 element goes through MPFR, which takes microseconds."""
_BLOCKS_IN_PART = 2
_MOST_PARTS = 1 << 18


class Part(NamedTuple):
    """A stretch of a sweep. The timeout applies to each part."""

    case: Case
    start: int
    stop: int
    others: tuple[str, ...] = ()
    """Further backends that the worker runs on the same blocks, so that the oracle works once for all."""

    @property
    def id(self) -> str:
        return self.case.id


def swept_input(case: Case) -> TensorSpec | None:
    """The first `each` input, by whose binades the errors are told."""
    for spec in case.inputs:
        if isinstance(spec.source, Each):
            return spec
    return None


def size_of(case: Case) -> int:
    """The number of inputs of a streamed case."""
    return case.program.output_types[0].size


def is_streamed(case: Case) -> bool:
    """It is large, and any stretch of its outputs follows from the same stretch of its inputs."""
    swept, program = swept_input(case), case.program
    if swept is None or swept.type.size <= _MOST_UNSTREAMED or program.rejection or not program.elementwise:
        return False
    if case.later_calls:
        return False
    shape = (swept.type.size,)
    gradients = [result for step in program.all_steps() if step.op == VJP for result in step.result_types]
    return (
        all(x.shape == shape for x in (*program.output_types, *gradients))
        and all(x.type.size == 1 or (x.type.shape == shape and has_stretches(x)) for x in case.inputs)
        and all(x.check.streaming is not Streaming.NEVER for x in case.expectations)
        and (program.model is None or _takes_blocks(program, swept))
    )


def _takes_blocks(program: Program, swept: TensorSpec) -> bool:
    """A model may fix the length of its input, or compute with it."""
    try:
        block = retyped(
            program, [x._replace(shape=(2,)) if x.shape == swept.type.shape else x for x in program.input_types]
        )
    except RejectedError:
        return False
    return [step.attributes for step in block.steps] == [step.attributes for step in program.steps]


def has_stretches(spec: TensorSpec) -> bool:
    """Whether any stretch of the tensor can be made alone."""
    source = spec.source
    return not spec.both_signs and (isinstance(source, Each) or (isinstance(source, Literal) and source.fills))


def block_length(case: Case) -> int:
    is_wide = any(dtype.real is FLOAT64 for step in case.program.all_steps() for dtype, _ in step.result_types)
    return _FLOAT64_BLOCK if is_wide else _BLOCK


def _starts(case: Case) -> range:
    size, block = size_of(case), block_length(case)
    return range(0, size, block * max(_BLOCKS_IN_PART, size // (block * _MOST_PARTS)))


def is_split(case: Case, shards: int) -> bool:
    """Whether each shard takes some of its parts."""
    return (
        shards > 1
        and is_streamed(case)
        and len(_starts(case)) >= shards
        and all(x.check.splits for x in case.expectations)
    )


def parts_of(case: Case, shard: tuple[int, int] | None = None, others: tuple[str, ...] = ()) -> list[Part]:
    """Shards take the parts in turn, since some ranges of inputs cost far more than others."""
    parts = [Part(case, span.start, span.stop, others) for span in spans(0, size_of(case), _starts(case).step)]
    return parts[shard[0] - 1 :: shard[1]] if shard and is_split(case, shard[1]) else parts
