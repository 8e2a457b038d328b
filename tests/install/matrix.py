"""Install specrun in fresh environments, outside the checkout, and use it there. This is not part of the test suite.

    python tests/install/matrix.py [--python 3.14 --python 3.15] [--only SETUP]...

It needs uv and a package index. A git URL installs the last commit, and all other setups the working tree.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
UV = (sys.executable, "-m", "uv", "--quiet")
SPEC = """specrun: 1
tests:
  - name: wrong
    inputs: {x: {dtype: bfloat16, shape: [9], random: {normal: [0, 1]}}}
    compute: exp(x)
    expect: [{equal: {to: x}}]
"""


class Setup(NamedTuple):
    extras: tuple[str, ...] = ()
    from_git: bool = False


SETUPS = {
    "bare": Setup(),
    "git": Setup(from_git=True),
    **{
        extra: Setup((extra,)) for extra in ("pytest", "dask", "jax", "onnxruntime", "torch", "openvino", "iree", "mlx")
    },
}


def run(folder: Path, *command: object, status: int = 0, says: str = "") -> None:
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True, check=False)
    output = done.stdout + done.stderr
    if done.returncode != status or says not in output:
        raise RuntimeError(f"{' '.join(map(str, command))} exited with {done.returncode}:\n{output[-2500:]}")


def install(folder: Path, python: str, setup: Setup, wheel: Path) -> None:
    run(folder, *UV, "venv", "--seed", "--python", python, ".venv")
    pip = (*UV, "pip", "install", "--python", ".venv")
    if "torch" in setup.extras:
        # pip's own configuration decides which build of torch this is.
        run(folder, folder / ".venv/bin/python", "-m", "pip", "install", "--no-compile", "torch")
    source = f"git+{ROOT.as_uri()}" if setup.from_git else wheel.as_uri()
    run(folder, *pip, f"specrun[{','.join(setup.extras)}] @ {source}")


def use(folder: Path, setup: Setup, sample: int) -> None:
    specrun, part = folder / ".venv/bin/specrun", f"--sample={sample}"
    (folder / "wrong.yaml").write_text(SPEC)
    run(folder, specrun, part, says="passed")
    reports = "--results=r.jsonl", "--junit-xml=r.xml", "--html=r.html", "--shrink=small"
    known = "--known-failures=known.yaml"
    run(folder, specrun, "wrong.yaml", *reports, known, "--update-known-failures", status=1, says="1 added")
    run(folder, specrun, "wrong.yaml", known, says="xfailed")
    for backend in ("torch", "jax", "onnxruntime", "openvino", "iree", "mlx"):
        if backend in setup.extras or (backend == "jax" and "iree" in setup.extras):
            run(folder, specrun, "specs/matmul/forms.yaml", "specs/bf16", part, "--backend", backend, says="passed")
        else:
            run(folder, specrun, "wrong.yaml", "--backend", backend, status=2, says="pip install")
    if "pytest" in setup.extras:
        run(folder, folder / ".venv/bin/pytest", "wrong.yaml::wrong", status=1, says="1 failed")
    if "dask" in setup.extras:
        run(folder, folder / ".venv/bin/python", "-c", _ON_A_CLUSTER, says="failed")


_ON_A_CLUSTER = """
import distributed, specrun
with distributed.LocalCluster(n_workers=1, dashboard_address=None) as cluster:
    print(specrun.run("wrong.yaml", scheduler=cluster.scheduler_address)[0].outcome)
"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", action="append", help="a version or an interpreter; repeatable")
    parser.add_argument("--only", action="append", choices=SETUPS)
    parser.add_argument("--sample", type=int, default=2, help="cases from each test of the catalogue")
    options, failures = parser.parse_args(), 0
    with tempfile.TemporaryDirectory() as built:
        run(ROOT, *UV, "build", "--out-dir", built)
        (wheel,) = Path(built).glob("*.whl")
        for position, python in enumerate(options.python or ["3.14", "3.15"]):
            for name in options.only or SETUPS:
                # ONNX Runtime has a build for the first Python only, and torch is large.
                if position and name in ("onnxruntime", "torch"):
                    continue
                with tempfile.TemporaryDirectory() as folder:
                    try:
                        install(Path(folder), python, SETUPS[name], wheel)
                        use(Path(folder), SETUPS[name], options.sample)
                        print(f"ok      {name} on {python}", flush=True)
                    except RuntimeError as error:
                        failures += 1
                        print(f"FAILED  {name} on {python}: {error}", flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
