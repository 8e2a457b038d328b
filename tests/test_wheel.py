"""The wheel holds all that specrun needs. tests/install/matrix.py tries real installations."""

import os
import subprocess
import sys
import zipfile

from hatchling.builders.wheel import WheelBuilder
from support import ROOT

WITHOUT_FRAMEWORKS = "import sys\nsys.modules.update(dict.fromkeys(['torch', 'jax', 'onnx', 'onnxruntime']))\n"


def test_the_wheel_works_outside_the_checkout(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    site = tmp_path / "site"
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    for folder, shipped in (("specrun", "specrun"), ("specs", "specrun/specs"), ("schema", "specrun/schema")):
        files = [x for x in (ROOT / folder).rglob("*") if x.is_file() and "__pycache__" not in x.parts]
        assert files and [x for x in files if not (site / shipped / x.relative_to(ROOT / folder)).exists()] == []
    assert (site / "specrun/py.typed").exists()
    (site / "sitecustomize.py").write_text(WITHOUT_FRAMEWORKS)

    def python(*arguments):
        options = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(site)}, "timeout": 300}
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)

    assert python("-c", "import specrun; print(specrun.__file__)").stdout.startswith(str(site))
    done = python("-m", "specrun", "specs/reduce_precision", "-j1")
    assert done.returncode == 0 and "passed" in done.stdout
    done = python("-m", "specrun", "specs/reduce_precision", "-j1", "--backend", "torch")
    assert done.returncode == 2 and "pip install" in done.stderr and "[torch]" in done.stderr
