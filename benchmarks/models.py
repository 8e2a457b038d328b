"""A real model: how long its import and its verdict take, and which node is named when one is made wrong.

    python benchmarks/models.py MODEL.onnx [--backend NAME]... [--narrow NODE]

With --narrow, ONNX Runtime is given the model with that node's first operand rounded to float16. The model of
docs/models.md comes from `hf download Xenova/all-MiniLM-L6-v2 onnx/model.onnx --local-dir minilm`.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import onnx

import specrun
from specrun.backends.onnx.backend import OnnxRuntimeBackend
from specrun.spec.selection import Selection


class Narrowing(OnnxRuntimeBackend):
    """Rounds one node's first operand to float16."""

    def compile(self, path, mode):
        model, make = onnx.load(path), onnx.helper.make_node
        nodes = model.graph.node
        for position, node in enumerate(nodes):
            if node.name == os.environ["NARROWED_NODE"]:
                operand, node.input[0] = node.input[0], "widened"
                nodes.insert(position, make("Cast", ["half"], ["widened"], to=onnx.TensorProto.FLOAT))
                nodes.insert(position, make("Cast", [operand], ["half"], to=onnx.TensorProto.FLOAT16))
                break
        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, planted := Path(folder, "planted.onnx"))
            return super().compile(planted, mode)


def report(model, backend, label):
    start, before = time.perf_counter(), os.times()
    (result,) = specrun.run(model, backend=backend, jobs=1, in_process=True, timeout=3600)
    processor = sum(os.times()[:2]) - sum(before[:2])
    outcome = f"detects {result.detects:.2g}" if result.detects else f"first wrong step: {result.first_wrong_step}"
    print(f"{label}: {result.outcome}, {outcome}; {time.perf_counter() - start:.1f} s, {processor:.1f} s of CPU")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--backend", action="append", default=[])
    parser.add_argument("--narrow")
    options = parser.parse_args()
    start = time.process_time()
    (case,) = Selection([options.model]).cases()
    print(f"import: {len(case.program.steps):,} steps, {time.process_time() - start:.2f} s of CPU")
    for backend in options.backend:
        report(options.model, backend, backend)
    if options.narrow:
        os.environ["NARROWED_NODE"] = options.narrow
        report(options.model, f"{__file__}:Narrowing", f"{options.narrow} narrowed")


if __name__ == "__main__":
    main()
