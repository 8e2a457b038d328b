"""The card against its simulation, bit for bit, on products so short that the library makes one chain of them."""

import itertools
from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from support import load

from specrun.backends.base import Call
from specrun.backends.registry import load_backend
from specrun.numerics.cards import Rounding
from specrun.numerics.convert import bits_of, show_hex
from specrun.tensors.tensor import build

# The format's name in the card's row, the dtypes, and the least and greatest exponent of the data.
OPERANDS = {
    "float16": ("fp16", "float16", "float16", -24, 15),
    "bfloat16": ("bf16", "bfloat16", "bfloat16", -133, 64),
    "tf32": ("tf32", "float32", "float32", -136, 64),
    "e4m3": ("fp8", "float8_e4m3fn", "float8_e4m3fn", -9, 8),
    "e5m2_by_e4m3": ("fp8", "float8_e5m2", "float8_e4m3fn", -9, 8),
}
KINDS = ("normal", "ties", "wide", "subnormal", "underflow", "overflow", "special")
SIDE = 128
# cuBLAS already sums 64 terms of TF32 in two halves.
CHAINS = [(operands, terms) for operands in OPERANDS for terms in (32, 64) if (operands, terms) != ("tf32", 64)]


def drawn(kind, shape, side, lowest, highest, random):
    normal = random.normal(size=shape)

    def between(low, high):
        return np.sign(normal) * 2.0 ** random.uniform(low, high, shape) * (random.random(shape) < 0.9)

    odd = random.choice([np.inf, -np.inf, np.nan, 0.0, -0.0], shape)
    return {
        "normal": normal,
        "ties": np.rint(normal * 2**11) / 2**11,
        "wide": between(max(lowest, -20), min(highest, 10)),
        "subnormal": between(lowest, lowest + 12) if side == "a" else between(0, 8),
        "underflow": between(max(lowest, -80), max(lowest, -80) + 14),
        "overflow": between(highest - 3, highest),
        "special": np.where(random.random(shape) < 0.01, odd, normal),
    }[kind]


def call_for(operands, kind, terms):
    _, first, second, *exponents = OPERANDS[operands]
    # cuBLAS takes float8 in this layout only.
    (case,) = load(f"""
        inputs:
          a: {{dtype: {first}, shape: [{SIDE}, {terms}], fill: 0}}
          b: {{dtype: {second}, shape: [{terms}, {SIDE}], fill: 0, layout: transposed}}
        compute: matmul(a, b, out_dtype=float32)
        mode: {{precision: tf32}}
    """)
    random, tensors = np.random.default_rng(0), [build(spec, 0) for spec in case.inputs]
    filled = [x.holding(drawn(kind, x.type.shape, x.name, *exponents, random).astype(x.values.dtype)) for x in tensors]
    return Call(case.program, tuple(filled), case.mode)


def output(backend, call):
    with np.errstate(all="ignore"), backend.configured(call.mode):
        return backend.run(call)[0]


def better_rows(simulated, name, call, real):
    """The rows of figures near the card's own that come closest to what it gave."""
    card, scores = simulated.card, {}
    own = card.instructions[name]
    blocks, widths = (2, 4, 8, 16, 32), {13, 14, 22, 23, 24, 25, 26}
    rows = [replace(own, block=block, fraction_bits=bits) for block, bits in itertools.product(blocks, widths)]
    rows += [replace(own, underflow_binades=binades) for binades in range(12)]
    rows += [replace(own, result_bits=bits) for bits in (13, 14, 22, 23)]
    rows += [replace(own, accumulates_last=not own.accumulates_last)]
    for row, rounding in itertools.product(rows, get_args(Rounding) if name == "tf32" else [card.tf32_rounding]):
        simulated.card = replace(card, instructions={name: row}, tf32_rounding=rounding)
        scores[f"{row}, tf32_rounding={rounding!r}"] = np.mean(bits_of(output(simulated, call)) == bits_of(real))
    return [f"{scores[row]:8.2%} match with {row}" for row in sorted(scores, key=scores.get, reverse=True)[:3]]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("operands", "terms"), CHAINS)
def test_the_card_gives_the_bits_of_its_simulation(cuda, simulation, operands, kind, terms, tmp_path):
    simulated, name, call = load_backend(simulation), OPERANDS[operands][0], call_for(operands, kind, terms)
    if name not in simulated.card.instructions:
        pytest.skip(f"the card has no instruction for {name}")
    real, modelled = output(cuda, call), output(simulated, call)
    differing = np.argwhere(bits_of(real) != bits_of(modelled))
    if len(differing):
        np.savez(tmp_path / "product.npz", real=real, **{x.name: x.values.astype(np.float32) for x in call.inputs})
        lines = [f"{len(differing):,} of {real.size:,} results differ; the data is in {tmp_path / 'product.npz'}"]
        lines += [f"[{i}, {j}]: {show_hex(real[i, j])}, simulated {show_hex(modelled[i, j])}" for i, j in differing[:3]]
        lines += better_rows(simulated, name, call, real)
        pytest.fail("\n".join([*lines, "If no row matches in full, the library may have split K."]), pytrace=False)
