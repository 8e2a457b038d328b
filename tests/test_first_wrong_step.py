"""The search for the first wrong step, on kernels and on mock compilers with planted faults."""

import json
import shlex

import numpy as np
import pytest
from support import cli, kernels, load, write_spec

import specrun
from specrun.backends.numpy import NumpyBackend
from specrun.engine import locating
from specrun.engine.judge import run_case
from specrun.numerics.convert import narrow, widen
from specrun.numerics.modes import Rules
from specrun.program import oracle
from specrun.program.graph import Node
from specrun.steps.task import StepSearch

LAYERS = """
inputs:
  x: {dtype: float32, shape: [8, 32], random: {normal: [0, 1]}}
  w: {dtype: float32, shape: [32, 32], random: {normal: [0, 0.2]}}
compute: |
  h = tanh(x @ w)
  g = exp(h * 0.5) + x
  y = softmax(g @ w, axis=1)
"""
SKEWED_EXP = """
import numpy as np, specrun
backend = specrun.Kernels()
backend.op("exp")(lambda x: np.exp(x) * x.dtype.type(1.001))
"""


def searched(tests, backend, top="", *, each_step=False, seconds=60):
    (case,) = load(tests, top) if isinstance(tests, str) else [tests]
    result = run_case(case, backend).describe(case)
    assert each_step or result.outcome == "failed", result.message
    return run_case(StepSearch(case, result, seconds, each_step), backend)


def skewed(function, by=1.001):
    return lambda x: function(x) * x.dtype.type(by)


def chain(length, middle=""):
    lines = [*["y = tanh(y) + x"] * length, middle, *["y = tanh(y) + x"] * length]
    text = "\n  ".join(filter(None, ["y = x", *lines]))
    return f"inputs:\n  x: {{dtype: float32, shape: [64], random: {{uniform: [0.5, 1]}}}}\ncompute: |\n  {text}\n"


class Counting(NumpyBackend):
    """A correct backend that counts the programs that it is given."""

    def __init__(self):
        super().__init__()
        self.runs = 0

    def run(self, call):
        self.runs += 1
        return super().run(call)


class Fusing(Counting):
    """Its fused exp and multiply is wrong. It fuses only where nothing else needs the exponential."""

    def evaluate(self, program, inputs):
        slots = range(len(inputs), len(inputs) + len(program.steps))
        readers = {slot: [step.op for step in program.steps if slot in step.operands] for slot in slots}
        fused = iter([readers[slot] == ["multiply"] and slot not in program.outputs for slot in slots])

        def apply(step, operands):
            (result,) = self.apply(step, operands)
            return [result.astype(np.float16).astype(np.float32) if next(fused) and step.op == "exp" else result]

        return program.walk(inputs, apply)


class Wide(Counting):
    """A correct compiler: it keeps every intermediate wide, and rounds only what it returns."""

    def evaluate(self, program, inputs):
        results = oracle.reference(program, list(map(widen, inputs)), Rules())
        return [narrow(x, dtype) for x, (dtype, _) in zip(results, program.output_types)]


def test_the_wrong_step_is_named_and_no_other():
    result = searched(LAYERS, kernels(exp=skewed(np.exp)), each_step=True)
    assert result.first_wrong_step == "t3 = exp(t2)"
    assert result.steps["listing"][4]["text"] == "g = add(t3, x)"
    assert result.steps["wrong"] == [result.first_wrong_step]
    assert f"first wrong step: {result.first_wrong_step}  (step 4 of 7)" in result.message
    assert [row["number"] for row in result.steps["listing"] if row["wrong"]] == [4]
    assert result.suspects == ("exp",)


def test_of_two_wrong_steps_the_first_is_named_and_each_step_lists_both():
    backend = kernels(exp=skewed(np.exp), tanh=skewed(np.tanh))
    assert [" = tanh(" in name for name in searched(LAYERS, backend).steps["wrong"]] == [True]
    every = searched(LAYERS, backend, each_step=True)
    assert " = tanh(" in every.first_wrong_step
    assert f"also wrong: {every.steps['wrong'][1]}" in every.message
    assert " = exp(" in every.steps["wrong"][1]


def test_each_step_finds_a_fault_that_the_end_result_hides():
    spec = """
    inputs:
      x: {dtype: float32, shape: [64], random: {uniform: [0, 1]}}
    compute: exp(x) * 1e-7 + 1
    """
    backend = kernels(exp=skewed(np.exp))
    assert run_case(load(spec)[0], backend).outcome == "passed"
    result = searched(spec, backend, each_step=True)
    assert (result.outcome, result.suspects) == ("failed", ("exp",))
    assert searched(spec, kernels(exp=np.exp), each_step=True).outcome == "passed"


@pytest.mark.parametrize("length", [0, 20])
def test_a_fault_that_exists_only_when_fused_is_narrowed_to_its_region(length):
    backend = Fusing()
    result = searched(chain(length, "y = exp(y) * x * 0.25 + x"), backend, each_step=True)
    assert result.suspects == ("exp", "multiply")
    assert result.first_wrong_step.count("; ") == 1
    assert "wrong only when they run together" in result.message
    assert backend.runs < 30


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_wide_intermediates_and_cancellation_raise_no_alarm(dtype):
    lines = "\n      ".join(["y = (y * y + 3) - 3 - y * y + x"] * 8)
    spec = f"""
    inputs:
      x: {{dtype: {dtype}, shape: [64], random: {{uniform: [0.9, 1.1]}}}}
    compute: |
      y = x
      {lines}
    """
    backend = Wide()
    result = searched(spec, backend, each_step=True)
    assert (result.outcome, result.first_wrong_step) == ("passed", None)
    assert 2 < backend.runs < 15, "suspects there must be, and they must share compilations"


def test_a_kernel_that_needs_strides_to_go_wrong_is_named_with_the_step_that_gives_them():
    backend = kernels(
        transpose=lambda x, **_: x.T,
        exp=lambda x: np.exp(x.ravel(order="K").reshape(x.shape)),
    )
    spec = """
    inputs:
      x: {dtype: float32, shape: [4, 6], random: {normal: [0, 1]}}
    compute: tanh(exp(transpose(x * 2, [1, 0])))
    """
    assert searched(spec, backend).suspects == ("transpose", "exp")


def test_a_definition_is_opened_unless_a_kernel_stands_for_it():
    spec = "inputs:\n  x: {dtype: float32, shape: [16], random: {normal: [0, 1]}}\ncompute: soft(x) * 2"
    top = "define:\n  soft(x): log(1 + exp(x))"
    assert searched(spec, kernels(exp=skewed(np.exp)), top).suspects == ("exp",)
    whole = searched(spec, kernels(soft=skewed(lambda x: np.log1p(np.exp(x)))), top)
    assert whole.first_wrong_step == "t1 = soft(x)"


def test_kernels_that_work_in_place_raise_no_alarm():
    spec = (
        "inputs:\n  x: {dtype: float32, shape: [8], random: {normal: [0, 1]}, in_place: true}\ncompute: tanh(tanh(x))"
    )
    assert searched(spec, kernels(tanh=lambda x: np.tanh(x, out=x)), each_step=True).outcome == "passed"


def test_a_wrong_gradient_is_traced_to_the_op_whose_backward_is_wrong():
    torch = pytest.importorskip("torch")

    class Tanh(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(y := torch.tanh(x))
            return y

        @staticmethod
        def backward(context, grad):
            return grad * (1 - context.saved_tensors[0])

    spec = """
    inputs:
      x: {dtype: float32, shape: [16], random: {normal: [0, 1]}}
      g: {dtype: float32, shape: [16], random: {normal: [0, 1]}}
    compute: vjp(x * tanh(x * 2) + exp(x), [x], g)
    """
    result = searched(spec, kernels("torch", tanh=lambda x: Tanh.apply(x)))
    assert result.suspects == ("vjp", "tanh")
    assert "vjp(tanh(" in result.first_wrong_step


def test_an_exception_and_a_written_operand_are_located():
    def broken(x):
        raise RuntimeError("no kernel image")

    assert searched(LAYERS, kernels(exp=broken)).suspects == ("exp",)
    in_place = kernels(exp=lambda x: np.exp(x, out=x))
    spec = "inputs:\n  x: {dtype: float32, shape: [8], random: {normal: [0, 1]}}\ncompute: |\n  h = x * 2\n  exp(h) + h"
    result = searched(spec, in_place)
    assert result.suspects == ("exp",)
    assert "was written to" in result.message


def test_a_tolerance_that_is_too_tight_blames_no_step():
    result = searched(LAYERS + "expect:\n  - close: {rtol: 1e-12}", NumpyBackend())
    assert result.first_wrong_step is None
    assert "none of its 7 steps fails" in result.message


def test_a_lost_sign_of_zero_is_located_though_accurate_leaves_it_free():
    spec = "inputs: {x: {dtype: float32, values: [0, 1]}}\ncompute: negative(abs(x)) * 2\nexpect: [equal]"
    assert searched(spec, kernels(negative=lambda x: 0 - x)).suspects == ("negative",)


def test_a_fault_that_does_not_come_again_alone_is_still_named():
    factors = iter([1, 1.001])
    backend = kernels(exp=lambda x: np.exp(x) * np.float32(next(factors, 1)))
    result = searched(LAYERS, backend, each_step=True)
    assert (result.outcome, result.suspects) == ("failed", ("exp",))
    assert "not when it ran again alone" in result.message


def test_a_long_program_shows_the_declaration_at_its_wrong_step():
    spec = chain(9, "y = exp(y)") + "expect: [{close: {rtol: 1e-9}}]"
    message, _, step = searched(spec, kernels(exp=skewed(np.exp, 1 + 2**-19))).message.partition("first wrong step")
    assert "declare it" not in message and "traits=specrun.Traits(ulps={'exp': " in step


def test_each_step_settles_an_inconclusive_result_only_if_it_is_what_the_steps_gave():
    lines = "\n  ".join(["y = x", *["y = y * (1 - y) * 4"] * 40])
    spec = f"inputs:\n  x: {{dtype: float32, shape: [16], random: {{uniform: [0.1, 0.9]}}}}\ncompute: |\n  {lines}"

    class Drifting(NumpyBackend):
        def run(self, call):
            outputs = super().run(call)
            return [1 - outputs[0]] if len(outputs) == 1 and len(call.program.steps) > 100 else outputs

    assert run_case(load(spec)[0], NumpyBackend()).outcome == "inconclusive"
    assert searched(spec, NumpyBackend(), each_step=True).outcome == "passed"
    assert searched(spec, Drifting(), each_step=True).outcome == "inconclusive"


def test_steps_are_held_to_the_options_of_the_case():
    spec = """
    inputs:
      x: {dtype: float32, shape: [64], random: {uniform: [1, 2]}}
    compute: tanh(exp(x) * 0.1)
    expect:
      - accurate: {ulp: 100}
    """
    assert searched(spec, kernels(exp=skewed(np.exp, 1 + 2**-19), tanh=skewed(np.tanh))).suspects == ("tanh",)


def test_a_node_of_several_steps_is_blamed_whole_and_by_its_name():
    (case,) = load(LAYERS)
    nodes = iter([Node("/a/Dense", "Dense")] * 2 + [Node("/b/Gate", "Gate")] * 4 + [Node("/c/Head", "Head")] * 2)
    tensors = iter(["", "a.out", "", "", "", "b.out", "", "y"])
    steps = tuple(step._replace(node=next(nodes), tensors=(next(tensors),)) for step in case.program.steps)
    result = searched(
        case._replace(program=case.program._replace(steps=steps), value_names=()), kernels(exp=skewed(np.exp))
    )
    assert result.first_wrong_step == "/b/Gate"
    assert "(Gate, node 2 of 3)" in result.message
    assert result.steps["listing"][1]["text"] == "b.out = Gate(x, a.out)"


def test_each_step_does_not_pass_what_it_had_no_time_to_judge():
    result = searched(LAYERS, NumpyBackend(), each_step=True, seconds=0)
    assert result.outcome == "inconclusive"
    assert "--timeout" in result.message


def test_the_command_line_names_the_step_and_shrink_writes_it_alone(tmp_path):
    write_spec(tmp_path, LAYERS.replace("+ x", "* 1e-7 + x"))
    (tmp_path / "k.py").write_text(SKEWED_EXP)
    done = cli("t.yaml", "--backend=k.py", "--each-step", "--results=r.jsonl", "--shrink=small", cwd=tmp_path)
    assert done.returncode == 1
    name = json.loads((tmp_path / "r.jsonl").read_text().splitlines()[2])["first_wrong_step"]
    assert f"first wrong step: {name}" in done.stdout
    (written,) = (tmp_path / "small").glob("*.yaml")
    assert written.read_text().partition("compute:")[2].partition("expect:")[0].count("(") == 1
    commands = [
        line.removeprefix("  ").removeprefix("rerun: ") for line in done.stdout.splitlines() if "specrun " in line
    ]
    assert [cli(*shlex.split(command)[1:], cwd=tmp_path).returncode for command in commands] == [1, 1]


def test_a_crash_in_the_search_does_not_cost_the_case_its_result(tmp_path):
    write_spec(tmp_path, LAYERS)
    dying = (
        "calls = []\nbackend.op('tanh')(lambda x: __import__('os').abort() if calls else calls.append(1) or np.tanh(x))"
    )
    (tmp_path / "k.py").write_text(SKEWED_EXP + dying)
    (result,) = specrun.run(tmp_path / "t.yaml", backend=tmp_path / "k.py")
    assert result.outcome == "failed"
    assert result.message.startswith("accurate of y")
    assert "the first wrong step was not found: the worker was killed" in result.message


def test_a_run_with_many_failures_searches_only_some(tmp_path, monkeypatch):
    monkeypatch.setattr(locating, "_FREE_SECONDS", 0.0)
    monkeypatch.setattr(locating, "_SHARE_OF_RUN", 0.0)
    write_spec(tmp_path, "matrix:\n  n: [1, 2, 3, 4]\n" + chain(0, "y = exp(y) * x").replace("[64]", "[$n]"))
    (tmp_path / "k.py").write_text(SKEWED_EXP)
    results = specrun.run(tmp_path / "t.yaml", backend=tmp_path / "k.py", jobs=1)
    assert [result.first_wrong_step is not None for result in results] == [True, False, False, False]
    assert "when it is run again" in results[-1].message


def test_a_failed_sweep_names_its_step(tmp_path):
    write_spec(tmp_path, "inputs:\n  x: {dtype: float32, each: {from: 1, to: 1.04}}\ncompute: exp(x) * 2")
    (tmp_path / "k.py").write_text(SKEWED_EXP.replace("x.dtype.type(1.001)", "(x < 1.03)"))
    (result,) = specrun.run(tmp_path / "t.yaml", backend=tmp_path / "k.py", in_process=True)
    assert result.suspects == ("exp",)
