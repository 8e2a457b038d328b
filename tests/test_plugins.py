"""Backends from outside: descriptors, the fallback on decompositions, and plugins written for the first release."""

import os
import textwrap
from dataclasses import replace

import numpy as np
import pytest
import torch
from support import ROOT, backend_named, cli, kernels, run_one, write_spec

import specrun
from specrun.backends.descriptors import listed_names
from specrun.backends.registry import load_backend
from specrun.numerics.cards import CARDS
from specrun.ops import OPS, PUBLIC_OPS

PAIR = "inputs: {x: {dtype: float32, values: [1, 2]}, y: {dtype: float32, values: [3, -1]}}\n"


def installed(folder, source, **groups):
    """The environment in which `mine.py` is a plugin. The metadata that pip would install is written by hand."""
    (folder / "mine.py").write_text(textwrap.dedent(source))
    (metadata := folder / "mine-0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: mine\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text("".join(f"[specrun.{key}]\n{line}\n" for key, line in groups.items()))
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])}


class Table(specrun.ArrayBackend):
    def __init__(self, **functions):
        self.info, self.functions = specrun.BackendInfo("table"), functions

    def upload(self, storage):
        return storage.view, storage.buffer

    def download(self, array):
        return np.asarray(array)


FIRST_RELEASE_PLUGIN = """
from contextlib import contextmanager
import numpy as np
import specrun

class Steps(specrun.ArrayBackend):
    functions = {"add": np.add, "sum": lambda x, axis, keepdims: np.sum(x, axis, keepdims=keepdims)}
    gaps = (specrun.Gap("float16", dtypes={"float16"}),)

    def __init__(self, variant="plain"):
        traits = specrun.Traits(flushes=frozenset({"float32"}), excess_precision=True)
        self.info = specrun.BackendInfo("mine", hardware=variant, traits=traits, versions={"numpy": np.__version__})

    @contextmanager
    def configured(self, mode):
        assert mode.options_for("mine") == {"unroll": 4}
        yield

    def upload(self, storage):
        return storage.view, storage.buffer

    def download(self, array):
        return np.asarray(array)

class Whole(specrun.Backend):
    info = specrun.BackendInfo("whole")

    def run(self, call):
        return [np.asarray(2 * call.inputs[0].values.sum())]

    def ir(self, call, dialect):
        return f"text in {dialect}"

kernels = specrun.Kernels(base="numpy")
kernels.op("sum", dtypes=["float32"])(lambda x: np.sum(x))
"""


def test_plugins_and_kernels_of_the_first_release_still_work(tmp_path):
    points = "mine = mine:Steps\nwhole = mine:Whole\nbound = mine:kernels"
    environment = installed(tmp_path, FIRST_RELEASE_PLUGIN, backends=points)
    test = """
    inputs: {x: {dtype: float32, values: [1, 2]}}
    compute: sum(x + x)
    mode: {options: {mine: {unroll: 4}}}
    expect: [accurate, {ir: {contains: in own, dialect: own}}]
    """
    names = "mine", "mine:fancy", "whole", "bound", "mine.py:kernels"
    arguments = [f"--backend={name}" for name in names]
    done = cli(write_spec(tmp_path, test), *arguments, "--in-process", cwd=tmp_path, env=environment)
    assert done.returncode == 0 and "5 passed" in done.stdout and "fancy, numpy" in done.stdout, done.stdout


DESCRIBED_PLUGIN = """
import numpy as np
import specrun

descriptor = specrun.BackendDescriptor(
    "mine:Mine",
    "a backend of mine",
    options={"tiling": ("rows", "columns")},
    dialects=("high", "low"),
    arrays=specrun.Arrays("mine:Box", to_host="mine:opened", traits="mine:traits"),
    script_writer="mine:Writer",
)

class Box:
    shape, dtype = (1,), "boxed"
    def __init__(self, values):
        self.values = np.float32(values)

def opened(box):
    return box.values

def traits(box):
    return specrun.Traits(flushes={"float32"})

class Mine(specrun.ArrayBackend):
    info = specrun.BackendInfo("mine")
    functions = {"floor": np.trunc}

    def upload(self, storage):
        return storage.view, storage.buffer

    def download(self, array):
        return np.asarray(array)

    def ir(self, call, dialect):
        return f"{dialect} text"

class Writer(specrun.ScriptWriter):
    def has_op(self, name):
        return name in Mine.functions

    def native_call(self, step, operands):
        return self.assign(f"np.{Mine.functions[step.op].__name__}({', '.join(operands)})")
"""


def test_a_descriptor_gives_a_plugin_options_dialects_and_scripts(tmp_path):
    environment = installed(tmp_path, DESCRIBED_PLUGIN, descriptors="mine = mine:descriptor")

    def run(more, *arguments, values="[1.5]"):
        spec = write_spec(tmp_path, f"inputs: {{x: {{dtype: float32, values: {values}}}}}\ncompute: floor(x)\n{more}")
        done = cli(spec, "--backend=mine", "-j1", *arguments, cwd=tmp_path, env=environment)
        return done.returncode, done.stdout + done.stderr

    assert run("mode: {options: {mine: {tiling: rows}}}\nexpect: [ir: {contains: high text}]")[0] == 0
    status, output = run("mode: {options: {mine: {tiling: row}}}")
    assert status == 2 and "did you mean 'rows'" in output
    status, output = run("expect: [ir: {contains: text, dialect: lw}]")
    assert status == 1 and "did you mean 'low'" in output
    status, output = run("", "--shrink=small", values="[1.5, -1.5]")
    (script,) = (tmp_path / "small").glob("*.py")
    assert status == 1 and "np.trunc(x)" in script.read_text(), output


def test_a_descriptor_lets_assert_accurate_read_a_plugins_arrays(tmp_path, monkeypatch):
    from specrun.backends import descriptors

    installed(tmp_path, DESCRIBED_PLUGIN, descriptors="mine = mine:descriptor")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(descriptors, "_entry_points", descriptors._entry_points.__wrapped__)
    from mine import Box

    specrun.assert_accurate(Box([3, 0]), "x + x", x=Box([1.5, 2**-140]))
    with pytest.raises(AssertionError):
        specrun.assert_accurate(np.float32([3, 0]), "x + x", x=Box([1.5, 2**-140]))


def test_a_broken_descriptor_is_an_error_that_names_it(tmp_path):
    environment = installed(tmp_path, "descriptor = 3", descriptors="mine = mine:descriptor")
    done = cli(write_spec(tmp_path, PAIR + "compute: x"), "--backend=mine", env=environment)
    assert done.returncode == 2 and "descriptor of mine is a int" in done.stderr


def test_an_op_without_a_function_runs_as_its_decomposition():
    text = PAIR + "compute: logaddexp(x, y)"
    parts = {name: getattr(np, name) for name in OPS if isinstance(getattr(np, name, None), np.ufunc)}
    del parts["logaddexp"]
    parts["where"] = np.where
    result = run_one(text, Table(**parts))
    assert (result.outcome, result.composed) == ("passed", ("logaddexp",))
    assert run_one(text, Table(**parts | {"exp": np.exp2})).outcome == "failed"
    del parts["exp"]
    assert run_one(text, Table(**parts)).message == "table lacks the op exp"


def test_a_backend_that_takes_whole_programs_gets_decompositions():
    class Whole(specrun.Backend):
        info = specrun.BackendInfo("whole")

        def has_op(self, name):
            return name != "logaddexp"

        def run(self, call):
            program = self.decomposed(call.program)
            assert "logaddexp" not in program.op_names
            return backend_named("numpy").run(call._replace(program=program))

    assert run_one(PAIR + "compute: logaddexp(x, y)", Whole()).outcome == "passed"


def test_a_decomposed_op_proves_no_rejection():
    result = run_one(PAIR + "compute: logaddexp(x, concat([y, y]))\nexpect: [raises]", Table())
    assert result.outcome == "skipped" and "no say" in result.message


_ABSENT = {
    "torch": {"cbrt", "fma"},
    "jax": {"fma"},
    "onnxruntime": {
        *("cbrt", "expm1", "log1p", "erfc", "imag", "atan2", "hypot", "copysign"),
        *("nextafter", "fma", "reduce_precision"),
    },
}
"""The ops that a framework lacks, and that have no decomposition."""


@pytest.mark.parametrize("name", ["numpy", "torch", "jax", "onnxruntime"])
def test_every_op_runs_on_every_backend_but_for_those_listed(name):
    backend = backend_named(name)
    without_function = {op.name for op in PUBLIC_OPS.values() if not backend.has_op(op.name)}
    assert {op for op in without_function if not OPS[op].decomposes} == _ABSENT.get(name, set())
    assert {op for op in without_function if OPS[op].decomposes} <= backend.info.composed


@pytest.mark.parametrize(("factor", "outcome"), [(1, "passed"), (2, "failed")])
def test_a_plugins_vjp_enables_gradient(tmp_path, factor, outcome):
    (tmp_path / "mine.py").write_text(f"""
import specrun, torch

class backend(specrun.ArrayBackend):
    info = specrun.BackendInfo("mine")
    functions = {{"multiply": torch.mul}}

    def upload(self, storage):
        return torch.from_numpy(storage.view), torch.from_numpy(storage.buffer)

    def download(self, array):
        return array.numpy(force=True)

    def vjp(self, function, primals, cotangent):
        return torch.autograd.functional.vjp(function, tuple(primals), {factor} * cotangent)[1]
""")
    test = PAIR + "compute: x * y\nrequires: {features: autodiff}\nexpect: [gradient]"
    assert run_one(test, load_backend(str(tmp_path / "mine.py"))).outcome == outcome


def test_a_new_card_is_a_row(monkeypatch):
    monkeypatch.setitem(CARDS, "h200", replace(CARDS["h100"], name="NVIDIA H200"))
    assert "sim:h200" in listed_names()
    text = "inputs: {a: {dtype: bfloat16, shape: [4, 4], random: {normal: [0, 1]}}}\ncompute: a @ a"
    assert run_one(text, load_backend("sim:h200")).outcome == "passed"
    with pytest.raises(specrun.BackendUnavailableError, match="did you mean 'sim:l40s'"):
        load_backend("sim:l40")


RERUN = "inputs: {x: {dtype: float32, shape: [64], fill: 1}}\ncompute: exp(x)\nexpect: [invariant: rerun]"


@pytest.mark.parametrize(("base", "buffer"), [("numpy", np.empty(64, np.float32)), ("torch", torch.empty(64))])
def test_rerun_fails_a_random_kernel_that_reuses_its_output(base, buffer):
    random = np.random.default_rng(0)

    def kernel(x):
        np.asarray(buffer)[:] = random.random(64)
        return buffer

    assert run_one(RERUN, kernels(base, exp=kernel)).outcome == "failed"


def test_a_right_kernel_that_reuses_its_output_passes_every_check():
    buffer = np.empty(5, np.float32)
    test = """
    inputs: {x: {dtype: float32, values: [1, 2, 3, 4, 5]}}
    compute: -x
    expect: [invariant: [rerun, position], accurate]
    """
    assert run_one(test, kernels(negative=lambda x: np.negative(x, out=buffer))).outcome == "passed"
