"""Specs put together from random pieces, for the property tests and for the fuzzer in tests/fuzz/.

`pick` chooses one of a sequence. A spec is either loaded or refused with its place; nothing else may happen.
"""

import pickle
from pathlib import Path

from specrun.checks import CHECKS
from specrun.errors import InvalidValueError, SpecError
from specrun.ops import PUBLIC_OPS
from specrun.program.expression import FUNCTIONS, evaluate
from specrun.spec.loader import load_bytes
from specrun.spec.matrix import Combination


def _words(text):
    return tuple(text.split())


ATOMS = _words("""
    0 1 2 3 -1 -0 0.5 1e-5 1e400 2**70 0x1.8p-3 00111100 nan inf -inf 1j true false none [] [1] [2,3] [[1,2],[3,4]]
    [[0,0],[1,1]] float32 bf16 int8 bool complex64 float8_e8m0fnu uint4 'SAME' all special x y h bits strided
    $k $d $m $m.a $m.b $absent ... ''
""")
SIGNS = _words("+ - * / // % ** @ == != < >= and or in is , :")
KEYWORDS = sorted({parameter.name for op in PUBLIC_OPS.values() for parameter in op.parameters})
CALLED = (*PUBLIC_OPS, *FUNCTIONS, "vjp", "f", "$d")
SOURCES = _words("values bits fill random arange linspace each column file")
MODIFIERS = _words("put both_signs layout constant dynamic")
OTHER_KEYS = _words("""
    dtype shape normal uniform log_uniform integers from to step midpoints any_of rtol atol ulp preset rule nan output
    when unless if device memory backend compute_capability precision options insert at ops exponent_bits
    mantissa_bits torch wrt kind match batch accumulator contains built a 0 -1 $k
""")
KEYS = SOURCES + MODIFIERS + OTHER_KEYS
TEST_KEYS = _words("description tags matrix exclude requires unless seed table mode expect inputs")


def expression(pick, depth=2):
    form = pick(range(8)) if depth else 0
    if form < 3:
        return pick(ATOMS)
    a, b = expression(pick, depth - 1), expression(pick, depth - 1)
    if form == 3:
        return f"({a} {pick(SIGNS)} {b})"
    if form == 4:
        return pick((f"[{a}, {b}]", f"-{a}", f"{a}[{b}]", f"x[{a}:{b}]", f"({a} if {b} else {pick(ATOMS)})"))
    return call(pick, a, b)


def call(pick, a, b):
    arguments = pick((a, f"{a}, {b}", f"x, {a}", f"x, y, {a}", f"x, {a}, {b}", f"x, {pick(KEYWORDS)}={a}", "x, **$m"))
    return f"{pick(CALLED)}({arguments})"


def value(pick, depth=2):
    form = pick(range(4)) if depth else 0
    if form < 2:
        return f'"{expression(pick, form)}"'
    if form == 2:
        return f"[{', '.join(value(pick, depth - 1) for _ in range(pick((0, 1, 2, 3))))}]"
    return f"{{{', '.join(f'{pick(KEYS)}: {value(pick, depth - 1)}' for _ in range(pick((0, 1, 1, 2))))}}}"


def spec(pick):
    """Sound but for one part, so that the fault is reached."""
    dtype = pick(("float32", "$d", "int8", "bool", "complex64", "float8_e8m0fnu", "uint64", "float4_e2m1fn"))
    shape = pick(("[2, 2]", "[]", "[0]", "[$k]", "[1, 2, 2, 2]"))
    x = f"{{dtype: {dtype}, shape: {shape}, fill: 1}}"
    test = {"name": "t", "inputs": f"{{x: {x}, y: {x}}}", "compute": "x"}
    part = pick(range(5))
    if part == 0:
        test["inputs"] = f"{{x: {{dtype: {dtype}, {pick(SOURCES)}: {value(pick)}}}}}"
    elif part == 1:
        test["inputs"] = f"{{x: {x[:-1]}, {pick(MODIFIERS)}: {value(pick)}}}}}"
    elif part == 2:
        test["compute"] = f'"h = {call(pick, expression(pick, 1), pick(ATOMS))}\\n{pick(("h", expression(pick)))}"'
    elif part == 3:
        test["expect"] = f"[{{{pick(sorted(CHECKS))}: {value(pick, 3)}}}]"
    else:
        test[pick(TEST_KEYS)] = value(pick, 3)
    matrix = f"{{k: [0, 2], d: [float16], m: [{{a: {value(pick, 1)}}}]}}"
    entries = ", ".join(f"{key}: {text}" for key, text in test.items())
    return f'specrun: 1\ndefine: {{"f(a, b)": a * b}}\ndefaults: {{matrix: {matrix}}}\ntests:\n- {{{entries}}}\n'


def try_loading(data):
    try:
        cases = load_bytes(data, Path("/absent/t.yaml"), "t.yaml")
    except SpecError as error:
        assert error.problems and all(x.line >= 1 and x.column >= 1 and x.cause for x in error.problems)
    else:
        assert cases and len({case.id for case in cases}) == len(cases), "a spec was accepted without its cases"
        pickle.dumps(cases[0])


def try_evaluating(text):
    try:
        evaluate(text, Combination())
    except InvalidValueError as error:
        assert str(error)
