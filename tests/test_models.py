"""`model:` in specs, a model without a spec, and the way back from a program to the user's file."""

import json
import pickle
import shlex
import subprocess
import sys

import numpy as np
import pytest
from models_support import ENCODER_INPUTS, normal, onnx, write_encoder, write_model
from onnx.reference import ReferenceEvaluator
from support import backend_named, cli, kernels, load, needs_onnxruntime, run_all, run_one, write_spec

import specrun
from specrun.engine.cluster.shipping import pack, unpack
from specrun.engine.judge import run_case
from specrun.errors import SpecError, Unsupported, UsageError
from specrun.program.builder import Builder
from specrun.spec.loader import load_file
from specrun.spec.printing import print_spec
from specrun.spec.selection import Selection
from specrun.tensors.tensor import build

ENCODER = "model: m.onnx" + ENCODER_INPUTS
VECTOR = "model: m.onnx\ninputs: {x: {dtype: float32, shape: [4], random: {normal: [0, 1]}}}\n"
RESHAPE = "g (float[4] x, int64[2] shape) => (float[a, b] y) { y = Reshape(x, shape) }"


class Reference(specrun.OnnxBackend):
    """ONNX's own evaluator, which keeps the path of each file that it is given."""

    def __init__(self):
        super().__init__()
        self.paths = []

    def compile(self, path, mode):
        self.paths.append(path)
        onnx.checker.check_model(path)
        return ReferenceEvaluator(onnx.load(path))

    def execute(self, compiled, inputs):
        return compiled.run(None, dict(inputs))


@pytest.fixture
def encoder(tmp_path):
    write_encoder(tmp_path / "m.onnx")
    return tmp_path


def fault(tests, folder):
    with pytest.raises(SpecError) as raised:
        load(tests, folder=folder)
    return str(raised.value)


def values_of(case):
    return {spec.name: build(spec, case.seed).values for spec in case.inputs}


def test_steps_carry_their_nodes_and_shapes_are_folded(encoder):
    (case,) = load(ENCODER, folder=encoder)
    steps = [(step.op, step.node.name, step.tensors) for step in case.program.steps]
    assert steps == [
        ("take", "/rows", ("rows",)),
        ("matmul", "/hidden", ("hidden",)),
        ("reshape", "/split", ("split",)),
        ("reshape", "/keep", ("keep",)),
        ("softmax", "/weights", ("weights",)),
        ("multiply", "/out/0", ("out/0",)),
    ]
    assert case.program.input_names == ("ids.1", "mask", "table", "w")


@pytest.mark.parametrize("backend", ["numpy", "torch", "jax", pytest.param("onnxruntime", marks=needs_onnxruntime)])
def test_a_model_passes_on_each_kind_of_backend(encoder, backend):
    assert run_one(ENCODER, backend, folder=encoder).outcome == "passed"


def test_a_wrong_kernel_fails_a_model(encoder):
    wrong = kernels(matmul=lambda a, b, **_: a.astype(np.float16).astype(np.float32) @ b)
    assert run_one(ENCODER, wrong, folder=encoder).outcome == "failed"


def test_a_runtime_gets_the_users_own_file(encoder):
    runtime = Reference()
    assert run_one(ENCODER, runtime, folder=encoder).outcome == "passed"
    assert runtime.paths == [encoder / "m.onnx"]


def test_matrices_and_checks_apply(encoder):
    tests = """
    model: $file
    matrix: {file: [m.onnx], n: [3, 5]}
    inputs:
      ids.1: {dtype: int64, shape: [2, $n], random: {integers: [0, 10]}}
      mask: {dtype: float32, shape: [2, $n], fill: 1}
    expect:
      - accurate
      - {shape: [2, $n, 8], output: hidden}
      - invariant: [rerun, {batch: [ids.1, mask]}]
      - gradient: {wrt: [w]}
    """
    for result in run_all(tests, folder=encoder):
        assert [check["status"] for check in result.checks] == ["passed"] * 4, result.message
    runtime = Reference()
    for result in run_all(tests.replace("[rerun, ", "["), runtime, folder=encoder):
        assert [check["status"] for check in result.checks][:3] == ["passed"] * 3, result.message


def test_a_tests_own_compute_or_model_replaces_that_of_the_defaults(tmp_path):
    write_model(tmp_path / "m.onnx", "g (float[4] x) => (float[4] y) { y = Neg(x) }")
    inputs = VECTOR.partition("\n")[2].strip()
    for default, own, op in [
        ("compute: abs(x)", "model: m.onnx", "negative"),
        ("model: m.onnx", "compute: abs(x)", "abs"),
    ]:
        (case,) = load(own, f"defaults:\n  {inputs}\n  {default}", tmp_path)
        assert case.program.op_names == (op,)
    assert "compute or model, not both" in fault(VECTOR + "compute: x", tmp_path)


def test_an_input_that_decides_a_shape_must_be_constant(tmp_path):
    write_model(tmp_path / "m.onnx", RESHAPE)
    tests = "model: m.onnx\ninputs: {x: {dtype: float32, arange: [4]}, shape: {dtype: int64, values: [1, 4]%s}}\n"
    assert "Reshape (/y): a shape or a setting depends on the input shape; give it constant" in fault(
        tests % "", tmp_path
    )
    tests = tests % ", constant: true" + "expect: [equal, {shape: [1, 4]}]"
    assert {run_one(tests, backend, folder=tmp_path).outcome for backend in ("numpy", Reference())} == {"passed"}
    (case,) = load(tests, folder=tmp_path)
    with pytest.raises(Unsupported, match="shape decides a shape"):
        case.program.model.save(case.program, {"shape": np.array([4, 1])}, tmp_path / "other.onnx")


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ("{}", "inputs lacks ids.1 (int64[batch, length]), mask (float32[batch, length])"),
        ("{masc: {dtype: float32, fill: 1}}", "no input 'masc'; did you mean 'mask'?"),
        ("{mask: {dtype: float16, shape: [1, 1], fill: 1}}", "mask as float32[batch, length], not float16[1, 1]"),
        ("{mask: {dtype: float32, shape: [1], fill: 1}}", "not float32[1]"),
    ],
)
def test_inputs_that_do_not_fit_are_named(encoder, inputs, cause):
    assert cause in fault(f"model: m.onnx\ninputs: {inputs}", encoder)


def test_all_nodes_that_cannot_be_imported_are_listed(tmp_path):
    nodes = (
        "a = RandomNormalLike(x)\n b = Relu(a)\n c = local.Mine(b)\n d = RandomNormalLike(c)\n e = Concat<axis=3>(x, x)"
    )
    write_model(
        tmp_path / "m.onnx", f"g (float[4] x) => (float[4] y) {{ {nodes}\n f = Relu<alpha=1>(x) y = Sum(d, e, f) }}"
    )
    message = fault(VECTOR, tmp_path)
    assert "5 nodes" in message and "/b" not in message
    for line in ("RandomNormalLike (/a, /d)", "local.Mine (/c)", "Concat (/e): concat: axis 3", "Relu (/f): Unrecog"):
        assert line in message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda data: b"", "is no ONNX model"),
        (lambda data: data[: len(data) // 2], "truncated"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: pickle.dumps({"weight": 1}), "save_spec"),
    ],
)
def test_a_file_that_is_no_model(encoder, change, cause):
    path = encoder / "m.onnx"
    path.write_bytes(change(path.read_bytes()))
    assert cause in fault(ENCODER, encoder)
    path.unlink()
    assert "No such file" in fault(ENCODER, encoder)


def test_weights_are_not_copied(encoder):
    first, second = (
        values_of(case)["table"] for case in (*load(ENCODER, folder=encoder), *load(ENCODER, folder=encoder))
    )
    assert np.shares_memory(first, second)
    assert first.tobytes() not in pickle.dumps(load(ENCODER, folder=encoder))


def relocate(path, location):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        next(entry for entry in tensor.external_data if entry.key == "location").value = location
    path.write_bytes(model.SerializeToString())


def test_external_data_is_read_and_stays_inside_the_folder(tmp_path):
    path = write_encoder(tmp_path / "inner" / "m.onnx", external=True)
    folder, data = path.parent, path.with_name("weights.bin")
    (case,) = load(ENCODER, folder=folder)
    assert np.array_equal(values_of(case)["w"], normal(6, 8))
    (tmp_path / "weights.bin").write_bytes(data.read_bytes())
    (folder / "link.bin").symlink_to(tmp_path / "weights.bin")
    (folder / "short.bin").write_bytes(data.read_bytes()[:-1])
    causes = dict.fromkeys(["../weights.bin", str(tmp_path / "weights.bin"), "link.bin"], "outside the model's folder")
    for location, cause in (causes | {"gone.bin": "is missing", "short.bin": "is truncated"}).items():
        relocate(path, location)
        assert cause in fault(ENCODER, folder)


def test_a_download_cache_may_link_to_a_model_and_its_data(tmp_path):
    write_encoder(tmp_path / "blobs" / "m.onnx", external=True)
    (tmp_path / "snapshot").mkdir()
    for name in ("m.onnx", "weights.bin"):
        (tmp_path / "snapshot" / name).symlink_to(f"../blobs/{name}")
    assert run_one(ENCODER, folder=tmp_path / "snapshot").outcome == "passed"


def test_a_model_and_its_data_travel_to_a_cluster(tmp_path):
    folder = write_encoder(tmp_path / "here" / "m.onnx", external=True).parent
    packed, files = pack(load(ENCODER, folder=folder))
    for name, file in files.items():
        (tmp_path / "there" / name).parent.mkdir(parents=True)
        file.rename(tmp_path / "there" / name)
    (case,) = unpack(packed, tmp_path / "there")
    assert {run_case(case, backend).outcome for backend in (backend_named("numpy"), Reference())} == {"passed"}


def test_a_region_is_cut_though_its_shape_comes_from_outside_it(encoder):
    (case,) = load(ENCODER, folder=encoder)
    step = next(step for step in case.program.steps if step.tensors == ("split",))
    builder = Builder(["hidden"], step.operand_types)
    region = builder.finish({"split": builder.replay(step, builder.inputs)[0]})
    case.program.model.save(region, {}, encoder / "region.onnx")
    (split,) = ReferenceEvaluator(str(encoder / "region.onnx")).run(None, {"hidden": normal(2, 8, 8)})
    assert np.array_equal(split, normal(2, 8, 8).reshape(2, 8, 2, 4))


def test_a_weight_that_a_check_changed_reaches_the_runtime(encoder):
    (case,) = load(ENCODER, folder=encoder)
    constants = {"table": values_of(case)["table"], "w": np.ones((6, 8), np.float32)}
    written = onnx.load(case.program.model.file_for(case.program, constants, encoder / "other.onnx"))
    assert {x.name: onnx.numpy_helper.to_array(x).tolist() for x in written.graph.initializer} == {
        name: x.tolist() for name, x in constants.items()
    }


@pytest.mark.parametrize("as_model", [True, False])
def test_a_printed_case_has_the_same_values(encoder, as_model):
    (case,) = load(ENCODER + "expect: [accurate, {invariant: [{batch: [ids.1, mask]}]}]", folder=encoder)
    case = case if as_model else case._replace(program=case.program._replace(model=None))
    (encoder / "out").mkdir()
    (printed,) = load_file(print_spec(case, "small").save(encoder / "out" / "small.yaml"))
    assert (printed.program.model is not None) == as_model
    assert printed.program.op_names == case.program.op_names
    assert all(map(np.array_equal, values_of(case).values(), values_of(printed).values(), strict=True))
    assert printed.expectations[1].check.batch == ("ids.1" if as_model else "ids_1", "mask")
    assert run_case(printed, backend_named("numpy")).checks[0]["status"] == "passed"


def test_importing_needs_no_runtime_and_other_specs_no_onnx(encoder):
    write_spec(encoder, ENCODER)
    write_spec(encoder, "inputs: {x: {dtype: float32, fill: 1}}\ncompute: -x", name="plain.yaml")
    script = """
import sys
from specrun.spec.selection import Selection
Selection(["plain.yaml"]).cases()
assert "onnx" not in sys.modules
Selection(["t.yaml"]).cases()
assert "onnx" in sys.modules and "onnxruntime" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], cwd=encoder, check=True)


def drawn(path, **options):
    (case,) = Selection([str(path)], **options).cases()
    return values_of(case)


def test_drawn_ids_lie_within_their_table_and_masks_are_padded(encoder):
    inputs = drawn(encoder / "m.onnx", sizes=["length=200"])
    assert inputs["ids.1"].shape == (2, 200) and set(inputs["ids.1"].flat) == set(range(11))
    assert inputs["mask"].sum(1).tolist() == [200, 150]


def test_drawn_ids_fit_the_smallest_table_after_an_offset(tmp_path):
    nodes = "i = Cast<to=7>(ids)\n j = Add(i, two)\n a = Gather(short, j)\n b = Gather(long, i)\n y = Add(a, b)"
    text = f"g (int32[300] ids) => (float[300] y) {{ {nodes} }}"
    path = write_model(tmp_path / "m.onnx", text, two=2, short=normal(7), long=normal(50))
    assert set(drawn(path)["ids"].flat) == set(range(5))


def test_data_files_supply_inputs_and_their_sizes(encoder):
    ids, mask = np.arange(6).reshape(2, 3), normal(2, 3)
    np.save(encoder / "ids.npy", ids)
    np.savez(encoder / "all.npz", **{"ids.1": ids, "mask": mask})
    inputs = drawn(encoder / "m.onnx", inputs=[f"ids.1={encoder / 'ids.npy'}"])
    assert np.array_equal(inputs["ids.1"], ids) and inputs["mask"].shape == (2, 3)
    assert np.array_equal(drawn(encoder / "m.onnx", inputs=[str(encoder / "all.npz")])["mask"], mask)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sizes": ["lenght=3"]}, "no free size 'lenght'; did you mean 'length'"),
        ({"sizes": ["length"]}, "NAME=N"),
        ({"inputs": ["ids.npy"]}, "say which input"),
        ({"inputs": ["ids=ids.npy"]}, "no input 'ids'; did you mean 'ids.1'"),
        ({"inputs": ["mask=gone.npy"]}, "No such file"),
        ({"inputs": ["mask=data.pt"]}, ".safetensors file"),
        ({"inputs": ["ids.1=ids.npy"], "sizes": ["length=4"]}, "length is 3 in the data for ids.1, not 4"),
    ],
)
def test_options_that_do_not_fit_the_model(encoder, monkeypatch, options, cause):
    monkeypatch.chdir(encoder)
    np.save("ids.npy", np.zeros((2, 3), int))
    with pytest.raises(UsageError, match=cause):
        drawn("m.onnx", **options)


def test_options_for_models_are_not_ignored_beside_specs(encoder):
    with pytest.raises(UsageError, match="a spec states its own inputs"):
        drawn(write_spec(encoder, ENCODER), sizes=["length=3"])


def test_an_input_that_decides_a_shape_is_never_drawn(tmp_path):
    path = write_model(tmp_path / "m.onnx", RESHAPE)
    with pytest.raises(UsageError, match="--input shape=FILE"):
        drawn(path)
    np.save(tmp_path / "shape.npy", [4, 1])
    (result,) = specrun.run(path, inputs=f"shape={tmp_path / 'shape.npy'}", in_process=True)
    assert (result.outcome, result.elements) == ("passed", 4)


def test_the_rerun_command_repeats_the_sizes(encoder):
    kernel = "import specrun\nbackend = specrun.Kernels('numpy')\nbackend.op('softmax')(lambda x, **_: x.copy())"
    (encoder / "wrong.py").write_text(kernel)
    first = cli("m.onnx", "--size", "length=3", "--backend", "wrong.py", "--results", "r.jsonl", cwd=encoder)
    (result,) = (x for x in map(json.loads, (encoder / "r.jsonl").read_text().splitlines()) if x.get("rerun"))
    again = cli(*shlex.split(result["rerun"])[1:], cwd=encoder)
    assert first.returncode == again.returncode == 1
    assert "of 48 elements" in again.stdout and "/weights" in again.stdout


def test_pytest_runs_model_specs_and_models_that_are_named(pytester):
    write_encoder(pytester.path / "m.onnx")
    write_spec(pytester.path, ENCODER)
    pytester.runpytest_subprocess(
        "m.onnx", "t.yaml", "--specrun-sizes=length=3", "--specrun-in-process"
    ).assert_outcomes(passed=2)


@pytest.mark.parametrize("size", ["n", "524288"])
def test_a_model_is_swept_in_blocks_or_whole(tmp_path, size):
    write_model(tmp_path / "m.onnx", f"g (float[{size}] x) => (float[{size}] y) {{ y = Sqrt(x) }}")
    tests = "model: m.onnx\ninputs: {x: {dtype: float32, each: {step: 8192}}}"
    result = run_one(tests, Reference(), folder=tmp_path)
    assert (result.outcome, result.elements) == ("passed", 2**19), result.message
