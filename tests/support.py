"""What the tests share."""

import subprocess
import sys
import textwrap
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest

import specrun
from specrun.backends.registry import load_backend
from specrun.engine.judge import run_case
from specrun.spec.loader import load_bytes

ROOT = Path(__file__).resolve().parent.parent
SHARED = ROOT.parent / "shared"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="the outside test data is not beside the checkout")
HAS_ONNXRUNTIME = find_spec("onnxruntime") is not None
needs_onnxruntime = pytest.mark.skipif(not HAS_ONNXRUNTIME, reason="ONNX Runtime is not installed")

backend_named = cache(load_backend)


def spec_text(tests, top=""):
    """A whole spec from the YAML of one test, or of a list of them."""
    tests = textwrap.dedent(tests).strip("\n")
    if not tests.startswith("- "):
        tests = "- name: t\n" + textwrap.indent(tests, "  ")
    return f"specrun: 1\n{textwrap.dedent(top).strip()}\ntests:\n{tests}\n"


def load(tests, top="", folder=ROOT):
    return load_bytes(spec_text(tests, top).encode(), folder / "t.yaml", "t.yaml")


def kernels(base="numpy", **functions):
    """A backend with these functions standing for the ops of their names."""
    bound = specrun.Kernels(base)
    for op, function in functions.items():
        bound.op(op)(function)
    return bound.bound_to(load_backend(base))


def run_all(tests, backend="numpy", top="", folder=ROOT):
    """In this process, without known failures. The backend is a name or an object."""
    backend = backend_named(backend) if isinstance(backend, str) else backend
    return [run_case(case, backend).describe(case) for case in load(tests, top, folder)]


def run_one(tests, backend="numpy", top="", folder=ROOT):
    (result,) = run_all(tests, backend, top, folder)
    return result


def write_spec(folder, tests, top="", name="t.yaml"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(spec_text(tests, top), encoding="utf-8")
    return path


def cli(*arguments, cwd=ROOT, **keywords):
    """The real command line, in a process of its own."""
    command = [sys.executable, "-m", "specrun", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600, check=False, **keywords)
