"""Whether a result's bits depend on the size of its batch, or on the layout of the operands."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from specrun.numerics.formats import BFLOAT16, FLOAT32, Array, DType
from specrun.probe.finding import Answer, Experiment, UnavailableError, UndeterminedError
from specrun.probe.instrument import Instrument, Operand

_BATCH, _SMALLER_BATCHES = 96, (1, 2, 7, 32)
_LAYOUTS = ("transposed", "strided", "offset")


def experiments(run: Instrument) -> Iterator[Experiment]:
    random = np.random.default_rng(0)

    def normal(*shape: int) -> Operand:
        return Operand(random.normal(size=shape), FLOAT32)

    rows = {"x": normal(_BATCH, 4099)}
    subjects = {
        **{f"matmul, {t}": _Subject(run, "matmul(x, w)", _cancelling_factors(random, t)) for t in (FLOAT32, BFLOAT16)},
        "conv2d, float32": _Subject(run, "conv2d(x, w)", {"x": normal(_BATCH, 6, 6, 32), "w": normal(3, 3, 32, 32)}),
        "sum, float32": _Subject(run, "sum(x, axis=-1)", rows),
        **{f"{op}, float32": _Subject(run, f"{op}(x)", rows) for op in ("softmax", "layer_norm", "rms_norm")},
    }
    for name, subject in subjects.items():
        yield Experiment("batch dependence", name, subject.on_batch_size)
    for name, subject in subjects.items():
        yield Experiment("layout dependence", name, subject.on_layout)


def _cancelling_factors(random: np.random.Generator, dtype: DType) -> dict[str, Operand]:
    """Every product meets its negative somewhere, so a result is all rounding error, which even 16 bits show."""
    half, order = 1024, random.permutation(2048)
    x, w = random.normal(size=(_BATCH, half)), random.normal(size=(half, 64))
    return {"x": Operand(np.hstack([x, x])[:, order], dtype), "w": Operand(np.vstack([w, -w])[order], dtype)}


@dataclass
class _Subject:
    run: Instrument
    compute: str
    operands: dict[str, Operand]
    """The first axis of `x` is the batch."""

    @cached_property
    def _plain(self) -> Array:
        result = self._with()
        if _differ(result, self._with()):
            raise UndeterminedError("the same call gives other bits a second time")
        return result

    def _with(self, **changed: Operand) -> Array:
        return self.run(self.compute, "ieee", **self.operands | changed)

    def on_batch_size(self) -> Answer:
        x = self.operands["x"]
        changes = {str(size): {"x": replace(x, values=x.values[:size])} for size in _SMALLER_BATCHES}
        differing, tried = self._differing(changes)
        if differing:
            return True, f"rows in a batch of {', '.join(differing)} differ from those in one of {_BATCH}"
        return False, f"the same bits in batches of {', '.join(tried)} and {_BATCH}"

    def on_layout(self) -> Answer:
        changes = {
            layout: {name: replace(x, layout=layout) for name, x in self.operands.items()} for layout in _LAYOUTS
        }
        differing, tried = self._differing(changes)
        if differing:
            return True, f"other bits when {', '.join(differing)}"
        return False, f"the same bits when {', '.join(tried)}"

    def _differing(self, changes: dict[str, dict[str, Operand]]) -> tuple[list[str], list[str]]:
        """The changes that give other bits, and all those that the backend takes."""
        plain, results = self._plain, {}
        for name, changed in changes.items():
            try:
                results[name] = self._with(**changed)
            except UnavailableError:
                continue
        if not results:
            raise UndeterminedError("the backend takes the call in one form only")
        return [name for name, result in results.items() if _differ(result, plain[: len(result)])], list(results)


def _differ(a: Array, b: Array) -> bool:
    return a.tobytes() != b.tobytes()
