"""The reference backend, with products and convolutions going through the model of one card's tensor cores."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from specrun.backends.base import Gap
from specrun.backends.numpy import NumpyBackend
from specrun.backends.sim.products import PRODUCTS
from specrun.errors import BackendUnavailableError, did_you_mean
from specrun.numerics.cards import CARDS
from specrun.numerics.convert import representable
from specrun.numerics.formats import FLOAT16, FLOAT32, TF32, Array, DType, FloatFormat, TensorType
from specrun.numerics.modes import NARROWED_FORMATS, Mode, Rules
from specrun.numerics.rounding import round_to, spacing, truncate_to
from specrun.numerics.tensor_core import TensorCore
from specrun.ops import OPS
from specrun.ops.product import is_swapped
from specrun.program import oracle
from specrun.program.derivation import meaning
from specrun.program.graph import Step

_FORMAT_NAMES = {"float16": "fp16", "bfloat16": "bf16", "float8_e4m3fn": "fp8", "float8_e5m2": "fp8"}
_NARROWINGS = {
    "nearest even": round_to,
    # Half a step more, and then toward zero.
    "nearest away": lambda x, form: truncate_to(x + np.copysign(spacing(x, form) / 2, x), form),
    "toward zero": truncate_to,
}


class SimulatedBackend(NumpyBackend):
    def __init__(self, variant: str) -> None:
        super().__init__()
        if variant not in CARDS:
            known = [f"sim:{card}" for card in CARDS]
            raise BackendUnavailableError(f"unknown backend 'sim:{variant}'{did_you_mean(f'sim:{variant}', known)}")
        self.card, self.precision = CARDS[variant], "ieee"
        has_tf32 = "tf32" in self.card.instructions
        self.gaps = [
            Gap(
                "products of floats of 8 bits or fewer"
                + (", but for float8_e4m3fn and float8_e5m2" if "fp8" in self.card.instructions else ""),
                PRODUCTS,
                when=self._lacks_narrow_float,
            )
        ]
        self.info = replace(
            self.info,
            name=f"sim:{variant}",
            compute_capability=self.card.capability,
            hardware=self.card.name,
            simulated=True,
            features=self.info.features if has_tf32 else self.info.features - {"tf32"},
            # The defaults are those of cuBLAS and cuDNN.
            traits=replace(self.card.traits, default_convolution_precision="tf32" if has_tf32 else "ieee"),
            lacks=tuple(gap.what for gap in self.gaps),
        )

    def _lacks_narrow_float(self, step: Step) -> bool:
        narrow = [x.dtype for x in step.operand_types[:2] if x.dtype.kind == "float" and x.dtype.bits <= 8]
        return any(_FORMAT_NAMES.get(dtype.name) not in self.card.instructions for dtype in narrow)

    @contextmanager
    def configured(self, mode: Mode) -> Iterator[None]:
        before, self.precision = self.precision, mode.precision
        # Attention and complex products stay the reference's, which narrows only as the card can.
        known = mode if mode.precision in self.card.instructions else mode._replace(precision="ieee")
        try:
            with super().configured(known):
                yield
        finally:
            self.precision = before

    def step_values(self, step: Step, operands: list[Any]) -> Sequence[Array]:
        if (inner := meaning(step)) is not None:
            return inner.walk(operands, self.step_values)
        if step.op not in PRODUCTS or (core := self._core_for(step)) is None:
            return super().step_values(step, operands)
        # Inside a gradient, values arrive unrounded.
        a, b, *rest = (
            x if x is None else representable(x, kind.dtype) for x, kind in zip(operands, step.operand_types)
        )
        factors = map(self._narrowed, (a, b), step.operand_types, core.formats, strict=False)
        return [PRODUCTS[step.op](core, oracle.site_of(step, self.rules), *factors, *rest)]

    def _narrowed(self, x: Any, kind: TensorType, form: FloatFormat) -> Array:
        if kind.dtype is FLOAT32:
            x = _NARROWINGS[self.card.tf32_rounding if form is TF32 else "nearest even"](x, form)
        return np.asarray(x, np.float32)

    def _core_for(self, step: Step) -> TensorCore | None:
        """None where no instruction takes the operands: float32 at full precision, float64, complex and integers."""
        (name, first), (other, second) = (self._format_of(x.dtype, step) for x in step.operand_types[:2])
        instruction = self.card.instructions.get(name) if name == other else None
        if instruction is None or any(x.dtype.bits > 32 for x in (*step.operand_types, *step.result_types) if x):
            return None
        assert first is not None and second is not None
        accumulator = FLOAT16 if name == "fp16" and _is_one_float16_instruction(step, instruction.block) else FLOAT32
        return TensorCore(instruction, (first, second), accumulator.format)

    def _format_of(self, dtype: DType, step: Step) -> tuple[str, FloatFormat | None]:
        """The name and the format in which an operand enters the product."""
        if dtype is not FLOAT32:
            return _FORMAT_NAMES.get(dtype.name, ""), dtype.float_format
        form = Rules(self.info.traits, self.precision).operand_format(OPS[step.op].family)
        return next((name for name, known in NARROWED_FORMATS.items() if known is form), ""), form


def _is_one_float16_instruction(step: Step, block: int) -> bool:
    """Anything longer is summed in float32, as libraries do: a float16 accumulator would lose too much."""
    if step.op != "matmul" or step.operand_types[2] is None:
        return False
    a, _, initial = step.operand_types
    terms = a.shape[-2 if is_swapped(dict(step.attributes), "a") else -1]
    return bool(initial.dtype is step.result_types[0].dtype is FLOAT16 and terms <= block)
