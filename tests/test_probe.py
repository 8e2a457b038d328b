"""The probe, on backends and kernels whose arithmetic is known."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from ml_dtypes import bfloat16
from support import SHARED, backend_named, cli, kernels, needs_shared

import specrun
from specrun.backends.registry import load_backend
from specrun.engine.judge import run_case
from specrun.numerics.cards import CARDS, Instruction
from specrun.probe import probe

SUBJECTS = {"fp16": "float16", "bf16": "bfloat16", "tf32": "float32, precision tf32", "fp8": "float8_e4m3fn"}
SHUFFLER = np.random.default_rng(0)


class Here:
    """A runner for a backend that has no name."""

    def __init__(self, backend):
        self.backend = backend

    def info(self):
        return self.backend.info

    def run(self, batch):
        return (run_case(case, self.backend) for case in batch)


def findings_on(backend):
    return {(finding.topic, finding.subject): finding for finding in probe(Here(backend))}


def with_kernel(op, dtype, function):
    bound = specrun.Kernels()
    bound.op(op, [dtype])(function)
    return findings_on(bound.bound_to(load_backend("numpy")))


@cache
def named(name):
    return findings_on(backend_named(name))


def figures(findings, subject):
    topics = ("block size", "alignment bits", "accumulator bits", "accumulator rounding")
    return tuple(findings[topic, f"matmul, {subject}"].value for topic in topics)


def truncated(x, bits):
    return (np.array(x, np.float32).view(np.int32) & -1 << 23 - bits).view(np.float32)


@pytest.mark.parametrize("key", CARDS)
def test_it_recovers_a_cards_row(key):
    card, findings = CARDS[key], named(f"sim:{key}")
    for name, subject in SUBJECTS.items():
        row = card.instructions.get(name)
        expected = (row.block, row.fraction_bits, row.result_bits, "toward zero") if row else (None,) * 4
        assert figures(findings, subject) == expected
    for op in ("matmul", "conv2d"):
        assert findings["operand bits", f"{op}, precision ieee"].value == 23
        narrowed = findings["operand bits", f"{op}, precision tf32"]
        assert (narrowed.value, card.tf32_rounding in narrowed.text) == ((23, False) if key == "v100" else (10, True))
    between = "nearest even between blocks" in findings["accumulator rounding", "matmul, float8_e4m3fn"].text
    assert between == (key == "b200")


@pytest.mark.parametrize("narrowing", ["toward zero", "nearest away"])
def test_it_recovers_a_card_that_does_not_exist(narrowing):
    backend = load_backend("sim:h100")
    rows = {"fp16": Instruction(12, 27, 7), "tf32": Instruction(3, 19, 7, result_bits=17)}
    backend.card = replace(backend.card, instructions=rows, tf32_rounding=narrowing)
    findings = findings_on(backend)
    assert figures(findings, "float16") == (12, 27, 23, "toward zero")
    assert figures(findings, SUBJECTS["tf32"]) == (3, 19, 17, "toward zero")
    assert findings["operand bits", "conv2d, precision tf32"].text == f"10 fraction bits, rounded {narrowing}"


def test_exact_sums_have_no_figures():
    findings = named("sim:v100")
    assert figures(findings, "float32, precision ieee") == (None,) * 4
    assert findings["block size", "matmul, bfloat16"].text.startswith("unknown: ")


def test_the_reference_is_plain_in_all_else():
    values = {}
    for (topic, _), finding in named("sim:v100").items():
        values.setdefault(topic, set()).add(finding.value)
    assert values["contraction"] == values["batch dependence"] == values["layout dependence"] == {False}
    assert values["subnormals"] == {"kept"}
    assert values["cast rounding"] == {"nearest even", "toward zero"}
    assert values["cast overflow"] == {"infinity", "NaN", "saturates"}


def test_it_finds_that_xla_flushes():
    findings = named("jax")
    assert findings["subnormals", "multiply, float32"].value == "flushed on input and output"
    assert findings["subnormals", "multiply, float16"].value == "kept"


@needs_shared
@pytest.mark.parametrize("kernel", ["bad_tf32_operands", "bad_tf32_only_when_long"])
def test_it_finds_the_narrowing_in_the_zoo(kernel):
    assert named(f"{SHARED}/zoo/kernels.py:{kernel}")["operand bits", "matmul, precision ieee"].value == 10


def test_it_says_which_operand_is_narrowed_and_leaves_out_the_base():
    findings = with_kernel("matmul", "float32", lambda a, b: a @ truncated(b, 15))
    finding = findings["operand bits", "matmul, precision ieee"]
    assert (finding.value, finding.text) == (15, "15 fraction bits, rounded toward zero (b); all 23 fraction bits (a)")
    assert all(subject.startswith("matmul") and "float16" not in subject for _, subject in findings)


def test_a_narrowed_result_is_not_taken_for_narrowed_operands():
    findings = with_kernel("matmul", "float32", lambda a, b: truncated(a @ b, 10))
    assert findings["operand bits", "matmul, precision ieee"].value is None


def test_a_narrow_accumulator_summed_in_order():
    def matmul(a, b):
        total = np.zeros((len(a), b.shape[1]), np.float32)
        for column, row in zip(a.T.astype(np.float32), b.astype(np.float32)):
            total = (total + np.outer(column, row)).astype(bfloat16).astype(np.float32)
        return total.astype(bfloat16)

    assert figures(with_kernel("matmul", "bfloat16", matmul), "bfloat16") == (1, 7, 7, "nearest even")


def test_a_split_sum_has_a_width_but_no_block():
    def matmul(a, b):
        a, b = a.astype(np.float32), b.astype(np.float32)
        return (a[:, ::2] @ b[::2] + a[:, 1::2] @ b[1::2]).astype(bfloat16)

    assert figures(with_kernel("matmul", "bfloat16", matmul), "bfloat16")[:3] == (None, 23, 23)


def test_a_wrong_kernel_has_no_figures():
    findings = with_kernel("matmul", "float32", lambda a, b: a @ b + 1)
    assert {x.value for x in findings.values() if "dependence" not in x.topic} == {None}
    assert "no one width" in findings["accumulator bits", "matmul, float32, precision ieee"].text


def test_contraction():
    backend = kernels(
        multiply=lambda a, b: a.astype(np.float64) * b, add=lambda a, b: (a + b.astype(np.float64)).astype(b.dtype)
    )
    assert findings_on(backend)["contraction", "a * b + c, float32"].value is True


def flushed(x):
    return np.where(np.abs(x) < np.finfo(np.float32).tiny, np.float32(0), x)


@pytest.mark.parametrize(
    ("multiply", "value"),
    [
        (lambda a, b: flushed(a) * flushed(b), "flushed on input"),
        (lambda a, b: flushed(a * b), "flushed on output"),
        (lambda a, b: np.concatenate([flushed(a * b)[:256], (a * b)[256:]]), None),
    ],
)
def test_flushing(multiply, value):
    assert with_kernel("multiply", "float32", multiply)["subnormals", "multiply, float32"].value == value


@pytest.mark.parametrize(
    ("cast", "topic", "target", "value"),
    [
        (lambda x, dtype: x.astype(np.float32).astype(dtype), "cast rounding", "float16", "twice, through float32"),
        (lambda x, dtype: truncated(x, 7).astype(dtype), "cast rounding", "float16", None),
        (
            lambda x, dtype: (x.view(np.int64) & -1 << 42).view(float).astype(dtype),
            "cast rounding",
            "float16",
            "toward zero",
        ),
        (lambda x, dtype: (x * (1 + 2.0**-52)).astype(dtype), "cast rounding", "float32", None),
        (lambda x, dtype: x.clip(-65504, 65504).astype(dtype), "cast overflow", "float16", "saturates"),
        (lambda x, dtype: x.clip(None, 65504).astype(dtype), "cast overflow", "float16", None),
    ],
)
def test_casts(cast, topic, target, value):
    assert with_kernel("cast", "float64", cast)[topic, f"float64 to {target}"].value == value


def in_order(x):
    return np.cumsum(x, -1)[:, -1]


@pytest.mark.parametrize(
    ("total", "by_batch", "by_layout"),
    [
        (lambda x, axis: in_order(x), False, False),
        (lambda x, axis: in_order(x[:, ::-1] if len(x) < 8 else x), True, False),
        (lambda x, axis: in_order(x if x.flags.c_contiguous else x[:, ::-1]), False, True),
        (lambda x, axis: in_order(SHUFFLER.permutation(x, 1)), None, None),
    ],
)
def test_dependence_on_batch_and_layout(total, by_batch, by_layout):
    assert [finding.value for finding in with_kernel("sum", "float32", total).values()] == [by_batch, by_layout]


KERNELS = """
import os
import specrun

backend, other = specrun.Kernels(), specrun.Kernels()
backend.op("add", ["float16"])(lambda a, b: os.abort())
backend.op("add", ["bfloat16"])(lambda a, b: 1 / 0)
backend.op("add", ["float32"])(lambda a, b: a + b)
other.op("tanh")(lambda x: x)
"""


def test_the_command_outlives_a_crash_and_writes_json(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    done = cli("probe", "--backend", "kernels.py", "--json", "probe.json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (line,) = (tmp_path / "probe.json").read_text().splitlines()
    record = json.loads(line)
    assert (record["type"], record["format"], record["backend"]) == ("probe", 1, "kernels.py")
    found = {finding["subject"]: finding for finding in record["findings"]}
    assert [found[f"add, {dtype}"]["value"] for dtype in ("float16", "bfloat16", "float32")] == [None, None, "kept"]
    assert "SIGABRT" in found["a * b + c, float16"]["text"]
    assert "ZeroDivisionError" in found["add, bfloat16"]["text"]
    assert all(finding["text"] in done.stdout for finding in record["findings"])


def test_measuring_nothing_is_no_success(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)
    assert cli("probe", "--backend", "kernels.py:other", "--in-process", cwd=tmp_path).returncode == 5
    assert cli("probe", "--backend", "sim:h200").returncode == 2
