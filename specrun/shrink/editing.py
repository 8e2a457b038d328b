"""Making one case from another."""

from collections.abc import Mapping, Sequence

from specrun.checks.base import Target
from specrun.numerics.formats import Array, dtype_of
from specrun.ops.symbol import Symbol
from specrun.program.builder import Builder, retyped
from specrun.spec.case import Case
from specrun.tensors.sources import Literal
from specrun.tensors.spelling import patterns_of
from specrun.tensors.tensor import TensorSpec, build


def values_of(spec: TensorSpec, case: Case) -> Array:
    """The stored elements of one of the case's tensors."""
    return build(spec, case.seed).values


def literal(name: str, values: Array) -> TensorSpec:
    """A contiguous input that lists these values."""
    patterns = patterns_of(values)
    fills = bool(patterns.size) and bool((patterns == patterns[0]).all())
    source = Literal((patterns[:1] if fills else patterns).tobytes(), fills)
    return TensorSpec(name, dtype_of(values), values.shape, source)


def holding(spec: TensorSpec, values: Array) -> TensorSpec:
    """With other values, stored as before."""
    return literal(spec.name, values)._replace(
        layout=spec.layout,
        constant=spec.constant,
        dynamic=spec.dynamic,
        in_place=spec.in_place,
        scalar=spec.scalar and not values.ndim,
    )


def with_inputs(case: Case, inputs: Sequence[TensorSpec]) -> Case:
    """Raises `RejectedError` if the program does not take their shapes."""
    return case._replace(inputs=tuple(inputs), program=retyped(case.program, [spec.type for spec in inputs]))


def with_input(case: Case, position: int, spec: TensorSpec) -> Case:
    return with_inputs(case, [*case.inputs[:position], spec, *case.inputs[position + 1 :]])


def builder_for(inputs: Sequence[TensorSpec]) -> Builder:
    return Builder([spec.name for spec in inputs], [spec.type for spec in inputs])


def with_outputs(case: Case, inputs: Sequence[TensorSpec], builder: Builder, outputs: Mapping[str, Symbol]) -> Case:
    """With only the steps and inputs that lead to these."""
    used = builder.used_inputs(outputs)
    return case._replace(inputs=tuple(x for x in inputs if x.name in used), program=builder.finish(outputs, used))


def targets_of(case: Case) -> tuple[Target, ...]:
    """What the first check compares the output with."""
    return case.expectations[0].check.compared_with


def with_targets(case: Case, targets: Sequence[Target]) -> Case:
    first, *others = case.expectations
    return case._replace(expectations=(first._replace(check=first.check.comparing_with(targets)), *others))
