"""Coverage-guided fuzzing of the loader and of expressions. This is not part of the test suite.

    pip install atheris
    python tests/fuzz/fuzz_specs.py TARGET [CORPUS_FOLDER] -max_total_time=120

The targets: `expression` (any text), `bytes` (any file; start its corpus from small specs) and `pieces`.
"""

import sys
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))
with atheris.instrument_imports(include=["specrun"]):
    from spec_fuzzing import spec, try_evaluating, try_loading


def expression(data: bytes) -> None:
    try_evaluating(data.decode(errors="ignore"))


def pieces(data: bytes) -> None:
    provider = atheris.FuzzedDataProvider(data)
    try_loading(spec(lambda options: provider.PickValueInList(list(options))).encode())


if __name__ == "__main__":
    atheris.Setup(sys.argv, {"expression": expression, "bytes": try_loading, "pieces": pieces}[sys.argv.pop(1)])
    atheris.Fuzz()
