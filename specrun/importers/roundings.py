"""Where a kernel may round though its reference does not: at the operands of products.

A reference often widens 16-bit inputs and stays wide, whereas a kernel narrows again to use the matrix units.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from specrun.numerics.formats import DType
from specrun.ops import OPS
from specrun.ops.properties import Arithmetic
from specrun.ops.symbol import Symbol, ops
from specrun.program.builder import Builder, rewritten
from specrun.program.graph import Program, Step

_ATTENTION = ("attention", "flash_attention", "flash_attention_lse")


class _Source(NamedTuple):
    """The 16-bit dtype that a float was computed from."""

    dtype: DType
    is_exact: bool
    """It was only widened and moved, so that rounding it again changes nothing."""


def _own_source(dtype: DType) -> _Source | None:
    return _Source(dtype, is_exact=True) if dtype.kind == "float" and dtype.bits == 16 else None


def _keeps_values(step: Step) -> bool:
    return step.body is None and (step.op == "may_cast" or OPS[step.op].arithmetic is Arithmetic.EXACT)


def _is_product(step: Step) -> bool:
    return step.body is None and OPS[step.op].product is not None


def _source_of(dtype: DType, step: Step, operands: Sequence[Symbol], sources: dict[Symbol, Any]) -> _Source | None:
    if dtype.kind != "float" or dtype.bits <= 16:
        return _own_source(dtype)
    found = [sources.get(x) for x in operands if x is not None and x.dtype.kind == "float"]
    if not any(found):
        return None
    coarsest = min((source.dtype for source in found if source), key=lambda dtype: dtype.format.mantissa_bits)
    return _Source(coarsest, _keeps_values(step) and all(source == (coarsest, True) for source in found))


def _score_products(program: Program) -> set[int]:
    """The positions of the products of queries and keys in attention that is written out by hand."""
    makers: list[int | None] = [None] * len(program.input_types)
    for position, step in enumerate(program.steps):
        makers += [position] * len(step.result_types)

    def upstream(position: int, passes: Callable[[Step], bool]) -> set[int]:
        """The steps that feed this one, by way of steps that pass."""
        found: set[int] = set()
        waiting = [position]
        while waiting:
            for maker in {makers[slot] for slot in program.steps[waiting.pop()].operands if slot is not None} - found:
                if maker is not None:
                    found.add(maker)
                    waiting += [maker] if passes(program.steps[maker]) else []
        return found

    def is_pointwise(step: Step) -> bool:
        return _keeps_values(step) or (step.body is None and OPS[step.op].elementwise)

    if not any(step.op == "softmax" for step in program.steps):
        return set()
    products = {position for position, step in enumerate(program.steps) if _is_product(step)}
    weights = {i for product in products for i in upstream(product, _keeps_values) if program.steps[i].op == "softmax"}
    return products & {i for softmax in weights for i in upstream(softmax, is_pointwise)}


def with_product_roundings(program: Program, given: Sequence[_Source | None] = ()) -> Program:
    """The program, in which a product's operands may be rounded to the 16-bit dtype that they came from.

    Queries and keys may be scaled first, so they may be rounded even where they are 16-bit values already.
    """
    if not any(given) and not any(_own_source(x.dtype) for x in _all_types(program)):
        return program
    sources: dict[Symbol, _Source | None] = {}
    scores, positions = _score_products(program), itertools.count()

    def rule(builder: Builder, step: Step, operands: list[Any]) -> Sequence[Symbol]:
        if (position := next(positions)) == 0:
            for x, source in itertools.zip_longest(builder.inputs, given[: len(builder.inputs)]):
                sources[x] = source or _own_source(x.dtype)
        found = [sources.get(x) for x in operands]
        results: Sequence[Symbol]
        if step.body is not None:
            results = builder.replay(step._replace(body=with_product_roundings(step.body, found)), operands)
        elif step.op in _ATTENTION:
            results = _narrowed_attention(builder, step, operands, found)
        elif not _is_product(step):
            results = builder.replay(step, operands)
        else:
            factors = [
                ops.may_round(x, source.dtype) if source and (position in scores or not source.is_exact) else x
                for x, source in zip(operands[:2], found)
            ]
            results = builder.replay(step, [*factors, *operands[2:]])
        sources.update((x, _source_of(x.dtype, step, operands, sources)) for x in results)
        return results

    return rewritten(program, rule)


def _all_types(program: Program) -> list[Any]:
    return [*program.input_types, *(type_ for step in program.steps for type_ in step.result_types)]


def _narrowed_attention(builder: Builder, step: Step, operands: list[Any], found: list[Any]) -> Sequence[Symbol]:
    """Attention on widened operands stays one op, which runs in the dtype that they came from."""
    if not all(found[:3]) or (dtype := found[0].dtype) is operands[0].dtype:
        return builder.replay(step, operands)
    narrow = [*(ops.may_cast(x, dtype) for x in operands[:3]), *operands[3:]]
    results = zip(builder.replay(step, narrow), step.result_types, strict=True)
    return [x if x.dtype is type_.dtype else ops.may_cast(x, type_.dtype) for x, type_ in results]
