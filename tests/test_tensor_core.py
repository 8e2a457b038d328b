"""The vectorised model against the rule, written out in exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest

from specrun.numerics import tensor_core
from specrun.numerics.cards import CARDS, card_key, card_traits
from specrun.numerics.convert import representable
from specrun.numerics.formats import BFLOAT16, DTYPES, FLOAT16, FLOAT32
from specrun.numerics.modes import Traits
from specrun.numerics.tensor_core import TensorCore

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

DTYPES_OF = {"fp16": ["float16"], "bf16": ["bfloat16"], "tf32": ["float32"], "fp8": ["float8_e4m3fn", "float8_e5m2"]}
ROWS = [(key, name, dtype) for key, card in CARDS.items() for name in card.instructions for dtype in DTYPES_OF[name]]


def binade(x, form):
    return Fraction(max(2.0 ** (math.frexp(x)[1] - 1), form.smallest_normal))


def one_instruction(core, a, b, c):
    if not np.isfinite([*a, *b, c]).all():
        return sum(x * y for x, y in zip(a, b) if not math.isfinite(x * y)) + c
    row, (left, right) = core.instruction, core.formats
    binades = [binade(x, left) * binade(y, right) for x, y in zip(a, b) if x and y]
    lowest = Fraction(core.accumulator.smallest_normal) / 2**row.underflow_binades
    grain = max([lowest, *binades, binade(c, core.accumulator) if c else 0]) / 2**row.fraction_bits
    terms = [*(Fraction(x) * Fraction(y) for x, y in zip(a, b)), Fraction(c)]
    total = sum(int(term / grain) for term in terms) * grain
    if core.accumulator is FLOAT16.format:
        return float(np.float16(float(total)))
    step = binade(float(total), FLOAT32.format) / 2**row.result_bits
    return float(np.float32(float(int(total / step) * step)))


def slow_product(core, a, b, c):
    a, b, c = (x.astype(np.float64) for x in (a, b, c))
    for i, j in np.ndindex(c.shape):
        for k in range(0, len(b), core.instruction.block):
            block = slice(k, k + core.instruction.block)
            if core.instruction.accumulates_last:
                c[i, j] = np.float32(c[i, j] + one_instruction(core, a[i, block], b[block, j], 0.0))
            else:
                c[i, j] = one_instruction(core, a[i, block], b[block, j], c[i, j])
    return c


def drawn(kind, dtype, shape, random):
    form, normal = dtype.format, random.normal(size=shape)
    lowest, highest = np.log2(form.smallest), np.log2(form.largest)
    values = {
        "normal": normal,
        "integers": np.rint(3 * normal),
        "sparse": normal * 2.0 ** random.integers(-12, 6, shape) * (random.random(shape) < 0.4),
        "subnormal": np.where(random.random(shape) < 0.5, normal * form.smallest_normal / 4, 0),
        "underflow": normal * 2.0 ** max(lowest + 3, -72),
        "whole range": np.sign(normal) * 2.0 ** random.uniform(lowest, highest, shape),
        "near overflow": np.sign(normal) * 2.0 ** (min(highest, 64) - 2 * random.random(shape)),
        "special": np.where(random.random(shape) < 0.02, random.choice([np.inf, -np.inf, np.nan], shape), normal),
    }[kind]
    stored = representable(values, dtype).astype(np.float32)
    return (stored.view(np.int32) & -1 << 13).view(np.float32)


def core_of(card, name="fp16", dtype=FLOAT16, accumulator=FLOAT32):
    return TensorCore(CARDS[card].instructions[name], (dtype.format, dtype.format), accumulator.format)


@pytest.mark.parametrize(("card", "name", "dtype"), ROWS)
def test_the_model_follows_the_rule(card, name, dtype):
    random, dtype = np.random.default_rng(1), DTYPES[dtype]
    kinds = ["normal", "integers", "sparse", "underflow", "whole range", "near overflow", "special"]
    for first, second in [*zip(kinds, kinds), ("subnormal", "normal"), ("subnormal", "near overflow")]:
        for accumulator in (FLOAT32, FLOAT16)[: 1 + (name == "fp16")]:
            core = core_of(card, name, dtype, accumulator)
            a, b = drawn(first, dtype, (4, 37), random), drawn(second, dtype, (37, 3), random)
            c = drawn(first, accumulator, (4, 3), random) * (random.random((4, 3)) < 0.5)
            np.testing.assert_array_equal(core.multiply(a, b, c), slow_product(core, a, b, c), f"{first} by {second}")


@pytest.mark.parametrize("shapes", [((9, 50), (50, 7)), ((2, 1, 11, 21), (3, 21, 2)), ((40, 1, 19), (40, 19, 1))])
def test_tiles_and_batches_change_no_bit(shapes, monkeypatch):
    random, core = np.random.default_rng(2), core_of("a100")
    a, b = (drawn("normal", FLOAT16, shape, random) for shape in shapes)
    one_by_one = np.vectorize(
        lambda x, y: slow_product(core, x, y, np.zeros((len(x), y.shape[1]))), signature="(m,k),(k,n)->(m,n)"
    )
    monkeypatch.setattr(tensor_core, "_TILE_PRODUCTS", 40)
    monkeypatch.setattr(tensor_core, "_TILE_OPERANDS", 100)
    np.testing.assert_array_equal(core.multiply(a, b), one_by_one(a, b))


def test_blas_is_taken_only_where_no_bit_is_cut():
    core, ones = core_of("v100"), np.ones((2, 1), np.float32)
    fits, too_fine = (np.float32([[2.0**12, small]]) for small in (2.0**-9, 2.0**-12))
    assert core.cuts_nothing(fits, ones, 2)
    assert not core.cuts_nothing(too_fine, ones, 2)
    assert core.multiply(too_fine, ones) == 2.0**12


def test_blas_is_not_taken_on_the_strength_of_the_first_elements():
    a = np.ones((1, 64), np.float32)
    a[0, -1] = 2.0**-24
    assert core_of("h100").multiply(a, np.ones((64, 1), np.float32)) == 63


def test_a_subnormal_is_aligned_by_its_exponent_field():
    a, b = np.float32([[2.0**-24, 2.0**-24]]), np.float32([[1.0], [2.0**-14]])
    assert core_of("v100").multiply(a, b) == 2.0**-24
    assert core_of("a100").multiply(a, b) == 2.0**-24 + 2.0**-38


def test_the_largest_products_overflow_no_integer():
    for card, name, dtype, x in (
        ("h100", "fp16", FLOAT16, 2 - 2.0**-10),
        ("b200", "fp8", DTYPES["float8_e4m3fn"], 1.875),
    ):
        core, a = core_of(card, name, dtype), np.float32([[x] * 63 + [2.0**-6]])
        assert core.multiply(a, a.T) == slow_product(core, a, a.T, np.zeros((1, 1)))


def test_zeros_are_positive_and_nans_have_every_payload_bit():
    a = np.float32([[-0.0], [np.inf], [-(2.0**-100)]])
    result = core_of("h100", "bf16", BFLOAT16).multiply(a, np.float32([[0.0, 2.0**-100]]))
    assert result[:, 0].view(np.uint64).tolist() == [0, 2**63 - 1, 0]
    assert result[2, 1] == 0 and not np.signbit(result[2, 1])


@pytest.mark.parametrize("shapes", [((0, 3), (3, 2)), ((2, 0), (0, 2)), ((0, 2, 3), (3, 2))])
def test_empty_products(shapes):
    a, b = (np.full(shape, 0.1, np.float32) for shape in shapes)
    np.testing.assert_array_equal(core_of("h100").multiply(a, b, np.float32(np.inf)), a @ b + np.inf)


def test_traits_come_from_the_rows():
    assert card_traits((9, 0)).float8_accumulator_bits == card_traits((8, 9)).float8_accumulator_bits == 13
    assert card_traits((10, 0)) == card_traits((8, 0)) == card_traits((99, 0)) == Traits()
    assert (card_key((7, 0)), card_key((99, 0))) == ("v100", None)
