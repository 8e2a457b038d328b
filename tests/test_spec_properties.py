"""Seeded properties of expressions and of the loader."""

import operator
import random
import struct
from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st
from spec_fuzzing import expression, spec, try_evaluating, try_loading
from support import ROOT, load

from specrun.program.expression import evaluate
from specrun.spec.matrix import Combination

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}
DECIMALS = st.decimals(-1000, 1000, places=3).map(lambda number: (f"({number})", Fraction(number)))
SUMS = st.recursive(
    DECIMALS,
    lambda parts: st.tuples(parts, st.sampled_from(sorted(OPERATORS)), parts).map(
        lambda x: (f"({x[0][0]} {x[1]} {x[2][0]})", OPERATORS[x[1]](x[0][1], x[2][1]))
    ),
    max_leaves=12,
)


@given(SUMS)
def test_arithmetic_is_exact(text_and_value):
    text, value = text_and_value
    assert evaluate(text, Combination()) == value


@given(st.floats(allow_nan=False))
def test_a_float_survives_each_of_its_spellings(number):
    spellings = repr(number), number.hex(), f"{number:.17E}", f"'{number!r} * 1'"
    (case,) = load(f"inputs: {{x: {{dtype: float64, values: [{', '.join(spellings)}]}}}}\ncompute: x")
    assert case.inputs[0].source.data == struct.pack("=d", number) * len(spellings)


@given(st.text())
def test_any_text_is_a_value_or_an_error(text):
    try_evaluating(text)


def test_random_pieces_are_loaded_or_refused():
    pick = random.Random(0).choice
    for _ in range(1500):
        try_evaluating(expression(pick, 3))
        try_loading(spec(pick).encode())


def test_a_damaged_spec_is_loaded_or_refused():
    generator, whole = random.Random(0), (ROOT / "specs/bf16/batch_norm.yaml").read_bytes()
    for _ in range(400):
        at = generator.randrange(len(whole))
        put = generator.choice([b"", *(bytes([byte]) for byte in b"\n\t :-[]{}#&*!|>'\"$,0e\xff\0")])
        try_loading(whole[:at] + put + whole[at + generator.randrange(4) :])
