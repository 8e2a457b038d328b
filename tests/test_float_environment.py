"""A kernel's floating-point state stays the kernel's: the oracle neither shares it nor takes it away."""

import json
import os
import platform
import shutil
import signal
import subprocess
import sys

import pytest
from support import cli, write_spec

import specrun
from specrun.numerics import environment

pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine(), shutil.which("cc") is None) != ("linux", "x86_64", False),
    reason="the library that changes the state is built for x86-64 Linux",
)
SOURCE = """
#include <xmmintrin.h>
void set_state(unsigned bits) { _mm_setcsr(0x1f80 | bits); }
unsigned state(void) { return _mm_getcsr() & 0xe040; }
"""
FLUSH, UPWARD = 0x8040, 0x4000
SPEC = """
- {name: tiny, inputs: {x: {dtype: float32, values: 2**-70}, y: {dtype: float32, values: 2**-68}}, compute: x * y}
- {name: wide, inputs: {x: {dtype: float64, values: 2**-1060}, y: {dtype: float64, values: 3}}, compute: x * y}
- {name: inexact, inputs: {x: {dtype: float64, values: 1+2**-52}, y: {dtype: float64, values: 1+2**-52}}, compute: x * y}
- {name: plain, inputs: {x: {dtype: float32, values: 2}, y: {dtype: float32, values: 3}}, compute: x * y}
- {name: sweep, inputs: {x: {dtype: float32, each: {step: 4099}}}, compute: x * x}
"""  # noqa: E501
KERNELS = """
import ctypes, specrun
library = ctypes.CDLL({library!r})
backend = specrun.Kernels()
{on_import}

@backend.op("multiply")
def multiply(x, y):
    {on_call}
    return x * y
"""
WRONG = {FLUSH: ["tiny", "wide", "sweep"], UPWARD: ["inexact", "sweep"]}
RUN = "import specrun; print(*(x.id for x in specrun.run('t.yaml', backend='k.py', {}) if x.outcome != 'passed'))"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("state") / "state.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=SOURCE, text=True, check=True)
    return str(path)


@pytest.fixture
def project(tmp_path, library):
    def write(on_import="", on_call="pass"):
        write_spec(tmp_path, SPEC)
        (tmp_path / "k.py").write_text(KERNELS.format(library=library, on_import=on_import, on_call=on_call))
        return tmp_path

    return write


def python(*arguments, cwd=None, **variables):
    keywords = {"cwd": cwd, "env": os.environ | variables, "capture_output": True, "text": True, "timeout": 300}
    return subprocess.run([sys.executable, *arguments], **keywords)


def not_passed(folder):
    records = map(json.loads, (folder / "r.jsonl").read_text().splitlines())
    return [x["id"].partition("::")[2] for x in records if x["type"] == "case" and x["outcome"] != "passed"]


@pytest.mark.parametrize(
    ("state", "door"),
    [
        (FLUSH, "specrun --backend=k.py --results=r.jsonl -j1"),
        (UPWARD, "specrun --backend=k.py --results=r.jsonl --in-process"),
        (UPWARD, "pytest --specrun-backend=k.py --specrun-results=r.jsonl --specrun-jobs=1"),
        (FLUSH, "pytest --specrun-backend=k.py --specrun-results=r.jsonl --specrun-in-process"),
    ],
)
def test_a_state_that_is_set_on_import_is_the_kernels_alone(project, state, door):
    folder = project(on_import=f"library.set_state({state})")
    done = python("-m", *door.split(), "t.yaml", cwd=folder)
    assert (done.returncode, not_passed(folder)) == (1, WRONG[state]), done.stdout


@pytest.mark.parametrize("options", ["jobs=1", "in_process=True"])
def test_a_state_that_one_call_leaves_is_kept_for_the_next(project, options):
    folder = project("calls = []", f"calls or calls.append(library.set_state({FLUSH}))")
    done = python("-c", RUN.format(options), cwd=folder)
    assert done.stdout.split() == [f"t.yaml::{name}" for name in WRONG[FLUSH]], done.stderr


def test_numpys_error_state_reaches_neither_the_oracle_nor_later_cases(project):
    folder = project("import numpy as np", "product = x * y; np.seterr(all='raise'); return product")
    assert specrun.run(folder / "t.yaml", backend=folder / "k.py", jobs=1, keyword="not sweep")[0].outcome == "passed"
    assert cli("t.yaml", "--backend=k.py", "--in-process", cwd=folder).returncode == 0


@pytest.mark.parametrize("how", ["-j1", "--in-process"])
def test_numpys_error_state_on_import_is_the_kernels(project, how):
    folder = project("import numpy as np; np.seterr(all='raise')")
    done = cli("t.yaml", "--backend=k.py", how, "--results=r.jsonl", cwd=folder)
    assert not_passed(folder) == ["sweep"] and "FloatingPointError" in done.stdout


def test_the_reference_is_right_beside_a_kernel_that_flushes(project):
    folder = project(on_import=f"library.set_state({FLUSH})")
    write_spec(folder, "inputs: {x: {dtype: float32, values: 2**-70}}\ncompute: (x * 1) / 2**68 + 2**-140")
    assert cli("t.yaml", "--backend=k.py", "-j1", cwd=folder).returncode == 0


def test_shrinking_and_the_probe_see_the_flush(project):
    folder = project(on_import=f"library.set_state({FLUSH})")
    cli("t.yaml::tiny", "--backend=k.py", "--in-process", "--shrink=out", cwd=folder)
    (shrunk,) = folder.glob("out/*.yaml")
    assert [cli(shrunk, "--in-process", *x, cwd=folder).returncode for x in (["--backend=k.py"], [])] == [1, 0]
    inside, outside = (cli("probe", "--backend=k.py", *x, cwd=folder).stdout for x in (["--in-process"], []))
    assert inside == outside and "flush" in inside


def test_assert_accurate_judges_in_its_own_state_and_leaves_the_callers(library):
    """The state is set before NumPy is imported, so that BLAS's threads inherit it."""
    script = f"""
import ctypes, struct
library = ctypes.CDLL({library!r})
library.set_state({FLUSH})
import numpy as np, pytest, specrun
x, y = np.float32([2**-70]), np.float32([2**-68])
with pytest.raises(AssertionError):
    specrun.assert_accurate(x * y, "x * y", x=x, y=y)
specrun.assert_accurate(np.uint32([1 << 11]).view(np.float32), "x * y", x=x, y=y)
assert library.state() == {FLUSH}

from specrun.numerics.blocks import over_blocks
from specrun.numerics.environment import own_arithmetic
a = np.full((300, 300), 2.0**-530)
assert not (a @ a).any()
with own_arithmetic():
    assert (a @ a == 300 * 2.0**-530 * 2.0**-530).all() and (a @ a).all()
    assert set(over_blocks(lambda span: library.state(), 1 << 20)) == {{0}}
assert not (a @ a).any()
"""
    done = python("-c", script, OPENBLAS_NUM_THREADS="2")
    assert done.returncode == 0, done.stderr


def test_a_state_that_cannot_be_reset_stops_everything(library, monkeypatch):
    import ctypes

    monkeypatch.setattr(environment, "_reset", lambda: ctypes.CDLL(library).set_state(FLUSH))
    with pytest.raises(specrun.UsageError, match="flushes subnormals"), environment.own_arithmetic():
        pass
    assert ctypes.CDLL(library).state() == 0


def test_a_kernels_arithmetic_exception_keeps_its_name_after_the_oracle_has_used_mpfr():
    code = """
import signal, numpy as np, specrun
specrun.assert_accurate(np.ones(1), "exp(x)", x=np.zeros(1))
signal.raise_signal(signal.SIGFPE)"""
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == -signal.SIGFPE
