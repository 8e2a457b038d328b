"""The programs in examples/ do what they say."""

import os
import tomllib

import pytest
import torch
from support import ROOT, cli

import specrun

EXAMPLES = ROOT / "examples"
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="Triton needs a GPU")


@pytest.mark.parametrize(
    ("example", "specs"),
    [
        ("numpy_kernel.py", "matmul"),
        ("fused_torch_kernel.py", "programs"),
        pytest.param("triton_kernel.py", "softmax", marks=needs_gpu),
    ],
)
def test_a_kernel_passes(example, specs):
    results = specrun.run(ROOT / "specs" / specs, backend=EXAMPLES / example)
    assert [(x.id, x.message) for x in results if x.failed] == []
    assert sum(x.outcome == "passed" for x in results) >= 12


def test_the_fused_kernels_own_backward_is_what_is_checked(tmp_path):
    source = (EXAMPLES / "fused_torch_kernel.py").read_text()
    (tmp_path / "broken.py").write_text(source.replace("(scaled - normalised", "(scaled + normalised"))
    results = specrun.run(ROOT / "specs/programs", backend=tmp_path / "broken.py")
    assert {("gradient" in x.id, x.outcome) for x in results} == {(False, "passed"), (True, "failed")}


def test_the_plugin_is_found_by_its_entry_point(tmp_path):
    """The metadata that pip would install is written by hand, which spares a build."""
    plugin = EXAMPLES / "backend_plugin"
    ((group, points),) = tomllib.loads((plugin / "pyproject.toml").read_text())["project"]["entry-points"].items()
    (metadata := tmp_path / "plugin-0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: plugin\nVersion: 0\n")
    (metadata / "entry_points.txt").write_text(f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in points.items()))
    environment = {**os.environ, "PYTHONPATH": f"{tmp_path}{os.pathsep}{plugin}"}
    done = cli("specs/reduction/sums.yaml", "--backend", "plain_numpy", env=environment)
    assert done.returncode == 0 and "plain_numpy lacks the op mean" in done.stdout, done.stdout + done.stderr
