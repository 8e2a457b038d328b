"""A case that is printed as a spec reads back as the same case."""

import numpy as np
import pytest
from support import ROOT, load

from specrun.errors import UsageError
from specrun.spec.loader import load_file
from specrun.spec.printing import print_spec
from specrun.tensors.each import Each
from specrun.tensors.tensor import TensorSpec, build

X = "{dtype: float32, shape: [3, 4], random: {normal: [0, 1]}}"


def contents(tensor, seed):
    if not isinstance(tensor, TensorSpec):
        return tensor
    is_streamed = isinstance(tensor.source, Each) and tensor.type.size > 2**16
    values = (tensor.source, tensor.put) if is_streamed else build(tensor, seed).values.tobytes()
    return tensor.name, tensor.type, values, tensor.layout, tensor.constant, tensor.dynamic


def gate(requirement):
    return requirement and requirement._replace(condition=requirement.condition and requirement.condition[1])


def essence(case):
    expectations = [
        (
            x.check.comparing_with([]),
            [contents(target, case.seed) for target in x.check.compared_with],
            *(x.output, gate(x.when), gate(x.unless)),
        )
        for x in case.expectations
    ]
    inputs = [contents(x, case.seed) for x in case.inputs]
    return inputs, expectations, case.mode, gate(case.requires), gate(case.unless), case.tags, case.test.description


def unnamed(program):
    """A definition's outputs have names that nothing can refer to."""
    steps = [step._replace(body=step.body and unnamed(step.body)._replace(output_names=())) for step in program.steps]
    return program._replace(steps=tuple(steps))


def assert_reads_back(case, folder, **options):
    printed = print_spec(case, "t", 'a "quote"\x1b for $5', **options)
    (again,) = load_file(printed.save(folder / "t.yaml"))
    assert essence(again) == essence(case), printed.text
    assert again.program.output_names == case.program.output_names
    assert set(again.program.op_names) == set(case.program.op_names)
    return printed, again


@pytest.mark.parametrize(
    ("x", "compute", "more"),
    [
        ("{dtype: bfloat16, shape: [3, 4], fill: 3, layout: transposed}", "(-x * -2 + 1)[1:, ::2] ** 2", ""),
        ("{dtype: float32, bits: [0xffc00001, 0x80000000, 0x00000001]}", "bitcast(x, int32)", ""),
        ("{dtype: float16, shape: [2, 20], fill: -inf, put: {3: nan}}", "max(x, axis=0, keepdims=true)", ""),
        (
            "{dtype: int32, values: [[1, -2], [3, 4]], constant: true}",
            "cumsum(concat([x, x], axis=1))",
            "expect: equal",
        ),
        ("{dtype: complex64, values: [1+2j, -3-0.5j]}", "x * conj(x) * (1 - 2j)", "expect: {close: {ulp: 8}}"),
        ("{dtype: float32, shape: [5], random: bits, put: {-1: -0.0}, both_signs: true}", "x", "seed: 7"),
        ("{dtype: float32, each: {from: 0.1, to: 0.7}}", "exp(x)", "tags: [slow]"),
        ("{dtype: float32, each: {from: -inf, to: 0}}", "exp(x)", ""),
        ("{dtype: int8, each: {from: -5, to: 9}, both_signs: true}", "abs(x)", ""),
        ("{dtype: float32, each: {midpoints: bfloat16}}", "cast(x, bfloat16)", ""),
        ("{dtype: float16, each: all, shape: [256, 256], dynamic: [0]}", "sum(x)", ""),
        (X, "matmul(x, x, transpose_b=true)", "expect: {accurate: {accumulator: {mantissa_bits: 13}}}"),
        (X, "vjp(tanh(x) * x, [x], x)", "mode: {precision: tf32, options: {torch: {onednn: false}}}"),
        (X, "x @ x", "expect: {raises: {kind: shape, match: 'a.*b$'}}"),
        (X, "-x", """expect: {ir: {contains: ["'$L__BB0'", a b], dialect: hlo}}"""),
        (X, "-x", "expect: [{equal: {to: x}, when: {device: cuda}}, {invariant: [rerun, {batch: x}]}, {flops: 0}]"),
        (X, "-x", "requires: {memory: 1 GiB, compute_capability: '>=8'}\nunless: {backend: [jax, torch]}"),
        (X, "twice(x, 3) + twice(x, 3)", ""),
    ],
)
def test_a_case_reads_back(x, compute, more, tmp_path):
    (case,) = load(f"inputs: {{x: {x}}}\ncompute: '{compute}'\n{more}", "define:\n  twice(x, n): x * n + x")
    assert unnamed(assert_reads_back(case, tmp_path)[1].program) == unnamed(case.program)


def test_cases_from_all_over_the_catalogue_read_back(tmp_path):
    files = [path for path in sorted((ROOT / "specs").rglob("*.yaml")) if "known_failures" not in path.parts]
    cases = {case.test: case for path in files for case in load_file(path) if case.expectations}
    small = [x for x in cases.values() if all(y.type.size < 5000 or isinstance(y.source, Each) for y in x.inputs)]
    assert len(small) > 100
    for case in small[::3]:
        assert_reads_back(case, tmp_path, most_listed=64)


def test_inputs_go_to_files_whose_names_differ_in_more_than_case(tmp_path):
    inputs = "x: {dtype: bfloat16, arange: [0, 6]}, X: {dtype: bfloat16, arange: [6, 12]}"
    (case,) = load(f"inputs: {{{inputs}}}\ncompute: x + X")
    printed, again = assert_reads_back(case, tmp_path, most_listed=0)
    assert list(printed.files) == ["t.x.npy", "t.X-2.npy"]
    assert build(again.inputs[1], 0).values.astype(np.float32).tolist() == [6, 7, 8, 9, 10, 11]


def test_a_definition_with_two_bodies_is_refused_and_not_misprinted():
    (case,) = load(f"inputs: {{x: {X}}}\ncompute: times(x, 2) + times(x, 3)", "define:\n  times(x, n): x * n")
    with pytest.raises(UsageError, match="two different programs"):
        print_spec(case, "t")
