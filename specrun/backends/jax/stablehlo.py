"""The base class for a runtime that reads StableHLO. JAX writes the text, and runs none of it."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax

from specrun.backends.base import BackendInfo, Call
from specrun.backends.exporting import ExportingBackend
from specrun.backends.jax.backend import JaxBackend, on_device
from specrun.backends.jax.functions import COMPOSED
from specrun.backends.jax.gaps import gaps_on
from specrun.backends.jax.indexing import LACKS_FORM
from specrun.errors import Unsupported
from specrun.numerics.formats import Array
from specrun.numerics.modes import Mode

_LACKS_FORM = LACKS_FORM | {"attention": lambda step: step.operand_types[0].dtype.name != "float32"}
"""JAX's own attention takes its softmax in float32 even for float64, and names XLA's algorithms in 16 bits."""


class StableHloBackend[Compiled](ExportingBackend[str, Compiled]):
    """A backend for a runtime that reads StableHLO. A subclass supplies `compile` and `execute`.

    It may also set `info`, `dtypes` and `gaps`. What JAX cannot write is skipped without being listed.
    """

    lacks_form = _LACKS_FORM

    @abstractmethod
    def compile(self, text: str, mode: Mode) -> Compiled:
        """Compile a module in MLIR's text form, with static shapes. Raises `Unsupported` for an op that it lacks."""

    @abstractmethod
    def execute(self, compiled: Compiled, inputs: Sequence[Array]) -> Sequence[Any]:
        """Call the function `main` of what `compile` returned. Gives its results in order, as NumPy arrays."""

    @cached_property
    def _writer(self) -> JaxBackend:
        writer = on_device()
        writer.gaps, writer.lacks_form = gaps_on(on_gpu=True), self.lacks_form
        return writer

    def described(self) -> BackendInfo:
        info = super().described()
        return replace(
            info,
            versions={**info.versions, "jax": jax.__version__},
            lacks=(*info.lacks, *(gap.what for gap in self._writer.gaps)),
            composed=info.composed | COMPOSED,
        )

    def has_op(self, name: str) -> bool:
        return self._writer.has_op(name)

    def lacks(self, call: Call) -> str | None:
        if call.program.rejection:
            return "a say in which calls are valid, since JAX refuses them before it writes StableHLO"
        return super().lacks(call) or self._writer.lacks(call._replace(inputs=()))

    def ir(self, call: Call, dialect: str | None) -> str:
        """The text that `compile` is given."""
        if dialect not in (None, "stablehlo"):
            raise Unsupported(f"the backend has no dialect {dialect}")
        return self._source(call, [call])

    def _source(self, call: Call, series: Sequence[Call]) -> str:
        with self._writer.configured(call.mode):
            return self._writer.stablehlo(call)

    def _build(self, source: str, call: Call) -> Compiled:
        return self.compile(source, call.mode)

    def _launch(self, compiled: Compiled, inputs: dict[str, Array]) -> Sequence[Any]:
        return self.execute(compiled, list(inputs.values()))
