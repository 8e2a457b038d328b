"""The single-node tests of the `onnx` package, each run as a `model:` spec against ONNX's own expected outputs.

    python benchmarks/onnx_nodes.py [--backend NAME] [--accurate] [PART OF A NAME]...

It prints every test that does not pass, and the ops that are left. With --accurate, ONNX's expected outputs are not
used, and the backend is judged by the oracle: that compares the imported program with a runtime that reads the file.
"""

import argparse
import json
import tempfile
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from specrun.backends.registry import load_backend
from specrun.engine.judge import run_case
from specrun.errors import InvalidValueError, SpecError
from specrun.importers.onnx import NotConstantError, import_model, open_model
from specrun.numerics.formats import type_of
from specrun.spec.loader import load_file
from specrun.tensors.sources import Literal
from specrun.tensors.spelling import storable
from specrun.tensors.tensor import TensorSpec


def node_tests():
    """The others are the same tests with a function's body in place of the node."""
    with warnings.catch_warnings(action="ignore"):
        return [test for test in load_model_tests(kind="node") if "_expanded" not in test.name]


def _array(value):
    if not isinstance(value, onnx.TensorProto | np.ndarray | np.generic):
        raise InvalidValueError("a sequence or an optional value is no tensor")
    return onnx.numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def _deciding_inputs(model, inputs):
    """The inputs that the importer asks to have constant."""
    names = set()
    while True:
        specs = [TensorSpec(n, *type_of(x), Literal(x.tobytes()), constant=n in names) for n, x in inputs.items()]
        try:
            import_model(model, specs)
            return names
        except NotConstantError as error:
            names.update(error.names)


def write_spec(test, folder, *, accurate=False):
    """The test as a spec, with its model and data beside it."""
    graph, (given, expected), path = test.model.graph, test.data_sets[0], folder / f"{test.name}.onnx"
    onnx.save(test.model, path)
    inputs = {x.name: _array(value) for x, value in zip(graph.input, given)}
    constants = _deciding_inputs(open_model(path), inputs)

    def tensor(stem, values):
        np.save(folder / (file := f"{test.name}.{stem}.npy"), storable(values))
        return {"dtype": values.dtype.name, "shape": values.shape, "file": file}

    def check(position, values):
        target = {"to": tensor(f"output{position}", values)}
        is_float = type_of(values).dtype.inexact
        # ONNX's own runner allows as much.
        rtol = max(test.rtol, 2**-6) if values.dtype.name == "bfloat16" else test.rtol
        return {"close": target | {"rtol": rtol, "atol": test.atol}} if is_float else {"equal": target}

    entry = {"name": test.name, "model": path.name}
    entry["inputs"] = {
        n: tensor(f"input{i}", x) | {"constant": n in constants} for i, (n, x) in enumerate(inputs.items())
    }
    if not accurate:
        outputs = enumerate(zip(graph.output, expected, strict=True))
        entry["expect"] = [check(i, _array(value)) | {"output": x.name} for i, (x, value) in outputs]
    spec = path.with_suffix(".yaml")
    spec.write_text(json.dumps({"specrun": 1, "tests": [entry]}))
    return spec


def outcome(test, folder, backend, *, accurate=False):
    """The status, and what there is to say about it."""
    try:
        (case,) = load_file(write_spec(test, folder, accurate=accurate))
    except (InvalidValueError, SpecError) as error:
        return "not imported", str(error).splitlines()[-1].strip()
    result = run_case(case, backend)
    return result.outcome, " ".join(result.message.split())[:300]


def main(tests):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--accurate", action="store_true")
    options = parser.parse_args()
    backend, statuses, left = load_backend(options.backend), Counter(), Counter()
    with tempfile.TemporaryDirectory() as folder:
        for test in tests:
            if not options.words or any(word in test.name for word in options.words):
                status, message = outcome(test, Path(folder), backend, accurate=options.accurate)
                statuses[status] += 1
                if status != "passed":
                    left[test.model.graph.node[-1].op_type] += 1
                    print(f"{test.name}: {status}: {message}")
    print("\nleft:", ", ".join(f"{op} ({count})" for op, count in sorted(left.items())))
    print(f"{statuses.total():,} tests:", ", ".join(f"{count:,} {status}" for status, count in statuses.most_common()))


if __name__ == "__main__":
    main(node_tests())
