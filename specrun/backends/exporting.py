"""The shared part of backends that write a program out in an exchange format, for a runtime to compile."""

from abc import abstractmethod
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from specrun.backends.base import Backend, BackendInfo, Call
from specrun.backends.compiled import Recent, as_stored, own_rejections_only, signature
from specrun.errors import ContractError
from specrun.numerics.convert import same_bits
from specrun.numerics.formats import DTYPES, Array
from specrun.tensors.layouts import store
from specrun.tensors.tensor import Tensor

NUMPY_DTYPES = frozenset(
    {"bool", "float16", "float32", "float64"} | {f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)}
)
_KEPT_PROGRAMS = 16


class ExportingBackend[Source: Hashable, Compiled](Backend):
    """Keeps recent compiled programs, gives the runtime copies of the inputs, and counts what it built."""

    info = BackendInfo("unnamed")
    dtypes: Collection[str] = NUMPY_DTYPES
    """The dtypes that the runtime takes. A case with any other is skipped."""

    @abstractmethod
    def _source(self, call: Call, series: Sequence[Call]) -> Source:
        """What the runtime is to compile for one call of a series. Calls with equal sources share a program."""

    @abstractmethod
    def _build(self, source: Source, call: Call) -> Compiled: ...

    @abstractmethod
    def _launch(self, compiled: Compiled, inputs: dict[str, Array]) -> Sequence[Any]: ...

    def described(self) -> BackendInfo:
        absent = [name for name in DTYPES if name not in self.dtypes]
        dtypes = [f"the dtypes {', '.join(absent)}"] if absent else []
        lacks = (*dtypes, *(gap.what for gap in self.gaps), "the layout strided", *self.info.lacks)
        return replace(self.info, features=self.info.features | {"compiler"}, lacks=lacks)

    def lacks(self, call: Call) -> str | None:
        program = call.program
        results = (x for step in self.own_steps(program) for x in step.result_types)
        for dtype, _ in (*program.input_types, *program.output_types, *results):
            if dtype.name not in self.dtypes:
                return f"the dtype {dtype}"
        return "the layout strided" if any(x.layout == "strided" for x in call.inputs) else super().lacks(call)

    def run(self, call: Call) -> Sequence[Array]:
        return self._run(self._compiled(call), call)

    def run_calls(self, calls: Sequence[Call]) -> list[Sequence[Array]]:
        return [self._run(compiled, call) for compiled, call in zip(self._build_series(calls), calls)]

    def engines(self, call: Call) -> tuple[int, int]:
        return self.engines_over([call])

    def engines_over(self, calls: Sequence[Call]) -> tuple[int, int]:
        """Each source is compiled once, as one engine."""
        return len({self._source(call, calls) for call in calls}), 1

    @cached_property
    def _recent(self) -> Recent[Compiled]:
        return Recent(_KEPT_PROGRAMS)

    def _compiled(self, call: Call) -> Compiled:
        return self._recent.get(signature(call), lambda: self._build_series([call])[0])

    def _build_series(self, calls: Sequence[Call]) -> list[Compiled]:
        built: Recent[Compiled] = Recent(len(calls))
        with own_rejections_only(self.info):
            sources = [self._source(call, calls) for call in calls]
        return [built.get(x, lambda x=x, call=call: self._build(x, call)) for x, call in zip(sources, calls)]  # type: ignore[misc]

    def _run(self, compiled: Compiled, call: Call) -> list[Array]:
        given = [x for x in call.inputs if not x.constant]
        inputs = {x.name: _dense_copy(x) for x in given}
        # A runtime may hand out its own buffers, which the next call overwrites.
        outputs = [np.array(output) for output in self._launch(compiled, dict(inputs))]
        for x in given:
            if not same_bits(inputs[x.name], as_stored(x)):
                raise ContractError(f"the input {x.name} was written to")
        return outputs


def _dense_copy(tensor: Tensor) -> Array:
    """With the axes in their stored order, and misaligned if the layout is `offset`."""
    return store(as_stored(tensor), "offset" if tensor.layout == "offset" else "contiguous").view
