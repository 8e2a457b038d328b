"""The first wrong step of an ONNX model, on a runtime in which a fault is planted."""

import json
import shlex

import numpy as np
import pytest
from support import cli, needs_onnxruntime

onnx = pytest.importorskip("onnx")
pytestmark = needs_onnxruntime

RUNTIME = """
import onnx
from specrun.backends.onnx.backend import OnnxRuntimeBackend

class Narrowing(OnnxRuntimeBackend):
    def compile(self, path, mode):
        model = onnx.load(path)
        graph = model.graph
        inner = {{x for node in graph.node for x in node.output}} - {{x.name for x in graph.output}}
        for position, node in enumerate(graph.node):
            if node.name == "/second/MatMul" and (node.input[0] in inner or not {only_fused}):
                make = onnx.helper.make_node
                operand, node.input[0] = node.input[0], "widened"
                graph.node.insert(position, make("Cast", ["half"], ["widened"], to=onnx.TensorProto.FLOAT))
                graph.node.insert(position, make("Cast", [operand], ["half"], to=onnx.TensorProto.FLOAT16))
                break
        onnx.save(model, "planted.onnx")
        return super().compile(type(path)("planted.onnx"), mode)

backend = Narrowing()
"""


def write_model(path):
    make, random = onnx.helper.make_node, np.random.default_rng(0)
    nodes, weights, x = [], [], "input.1"
    for layer in ("first", "second", "third"):
        weights.append(onnx.numpy_helper.from_array(random.normal(0, 0.2, (4, 4)).astype("f4"), f"{layer}.weight"))
        nodes += [
            make("Tanh", [x], [f"{layer}:0"], f"/{layer}/Tanh"),
            make("MatMul", [f"{layer}:0", f"{layer}.weight"], [f"{layer}:1"], f"/{layer}/MatMul"),
            make("Add", [f"{layer}:1", x], [x := f"{layer}:2"], f"/{layer}/Add"),
        ]
    given, result = (onnx.helper.make_tensor_value_info(name, 1, [1, 4]) for name in ("input.1", x))
    graph = onnx.helper.make_graph(nodes, "layers", [given], [result], weights)
    onnx.save(onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 21)]), path)


@pytest.mark.parametrize(
    ("only_fused", "nodes"), [(False, ["/second/MatMul"]), (True, ["/second/Tanh", "/second/MatMul"])]
)
def test_the_wrong_node_is_named_and_written_alone(tmp_path, only_fused, nodes):
    write_model(tmp_path / "m.onnx")
    (tmp_path / "runtime.py").write_text(RUNTIME.format(only_fused=only_fused))
    done = cli("m.onnx", "--backend=runtime.py", "--in-process", "--results=r.jsonl", "--shrink=small", cwd=tmp_path)
    assert done.returncode == 1, done.stdout + done.stderr
    assert json.loads((tmp_path / "r.jsonl").read_text().splitlines()[2])["first_wrong_step"] == "; ".join(nodes)
    (written,) = (tmp_path / "small").glob("*.onnx")
    assert [node.name for node in onnx.load(written).graph.node] == nodes
    again = cli(*shlex.split(done.stdout.splitlines()[-1])[1:], cwd=tmp_path)
    assert again.returncode == 1 and "accurate of second:1" in again.stdout
