"""A user's own test with other sizes and other data."""

import math
from dataclasses import replace

import numpy as np

from specrun.checks.accurate import Accurate
from specrun.checks.base import Concern
from specrun.hunt.chance import Chance
from specrun.hunt.data import Resampled, Theme
from specrun.hunt.programs import MOST_ELEMENTS
from specrun.hunt.sizes import Profile, lengths
from specrun.numerics.formats import Shape
from specrun.ops import OPS
from specrun.ops.properties import Role
from specrun.ops.sampling import FINITE, Domain
from specrun.shrink.shapes import Axis, bundles, resized
from specrun.spec.case import Case, Expectation
from specrun.sweep.plan import is_streamed
from specrun.tensors.random import Random
from specrun.tensors.tensor import Source, TensorSpec, build

_SAMPLE = 4096


def can_vary(case: Case) -> bool:
    """Not a sweep, which leaves nothing to vary, nor a program that is meant to be refused."""
    is_refused = case.program.rejection or any(x.check.expects_rejection for x in case.expectations)
    is_held = all(isinstance(x.source, Random) or x.type.size <= 8 * MOST_ELEMENTS for x in case.inputs)
    return bool(case.expectations) and bool(case.inputs) and is_held and not (is_refused or is_streamed(case))


class Original:
    """One case of the user's, with what its variations keep."""

    def __init__(self, case: Case) -> None:
        self.case = case._replace(expectations=general_checks(case), rows=())
        self._bundles: list[tuple[Axis, ...]] = []
        for bundle in bundles(self.case):
            is_whole = not bundle.proportional and len({axis.size for axis in bundle.axes}) == 1
            if is_whole and not any(axis in known for known in self._bundles for axis in bundle.axes):
                self._bundles.append(bundle.axes)
        steps = [step for step in case.program.all_steps() if step.body is None]
        self._has_indices = any(OPS[step.op].role(i) is Role.INDEX for step in steps for i in range(len(step.operands)))
        self._extents = {x.name: _extent(x, case.seed) for x in case.inputs if x.dtype.kind == "float"}

    def resized(self, chance: Chance, profile: Profile) -> Case:
        """Raises `RejectedError` if the ops do not take the sizes that were drawn. Its data is still to be drawn."""
        sizes: dict[Axis, int] = {}
        for axes, length in zip(self._bundles, lengths(chance, profile, len(self._bundles)), strict=True):
            # Indices that were valid stay so only while no axis shrinks.
            sizes |= dict.fromkeys(axes, max(length, axes[0].size) if self._has_indices else length)
        program = resized(self.case, sizes)
        inputs = [
            spec._replace(source_shape=type_.shape, put=(), both_signs=False)
            for spec, type_ in zip(self.case.inputs, program.input_types, strict=True)
        ]
        return self.case._replace(inputs=tuple(inputs), program=program)

    def source(self, position: int, chance: Chance, theme: Theme) -> Source:
        """Floats keep their magnitude, and stay positive if they were, since that may be what makes them valid."""
        spec = self.case.inputs[position]
        if (extent := self._extents.get(spec.name)) is None:
            return Resampled(_sample_of(spec), chance.new_seed()) if spec.type.size else theme.data()
        least, most, typical = extent
        if least > 0:
            return theme.data(Domain(least, most))
        data = theme.data(Domain(0.0) if least == 0 else FINITE)
        return replace(data, scale=data.scale * typical)


def general_checks(case: Case) -> tuple[Expectation, ...]:
    """A stated value or tolerance was chosen for the stated inputs, so `accurate` takes its place."""
    kept = [x for x in case.expectations if x.check.concern is Concern.VALUES and not x.check.compared_with]
    covered = {x.output for x in kept}
    others = dict.fromkeys(x.output for x in case.expectations if x.output not in covered)
    return (*kept, *(Expectation(Accurate(), output) for output in others))


def _sample_of(spec: TensorSpec) -> TensorSpec:
    """The tensor, or less of the same distribution."""
    shape: Shape = (_SAMPLE,)
    is_large = isinstance(spec.source, Random) and spec.type.size > _SAMPLE
    return spec._replace(source_shape=shape, put=()) if is_large else spec


def _extent(spec: TensorSpec, seed: int) -> tuple[float, float, float]:
    """Its least and greatest finite values, and a power of two near a typical one."""
    values = build(_sample_of(spec), seed).wide
    values = values[np.isfinite(values)]
    if not values.any():
        return -1.0, 1.0, 1.0
    return float(values.min()), float(values.max()), 2.0 ** math.frexp(np.median(np.abs(values[values != 0])))[1]
