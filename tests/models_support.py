"""Small ONNX models for the tests, written in ONNX's text form."""

import numpy as np
import pytest

onnx = pytest.importorskip("onnx")


def write_model(path, text, opset=21, *, external=False, **weights):
    """Each keyword is an initializer. A node is named after its first output, unless it has a name."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>\n'
    model = onnx.parser.parse_model(header + text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    for node in model.graph.node:
        node.name = node.name or f"/{next(filter(None, node.output))}"
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path, save_as_external_data=external, location="weights.bin", size_threshold=0)
    return path


def normal(*shape, scale=1.0):
    return np.random.default_rng(shape).normal(0, scale, shape).astype(np.float32)


ENCODER = """
encoder (int64[batch, length] "ids.1", float[batch, length] mask) => (float[batch, length, 2, 4] "out/0") {
    rows = Gather(table, "ids.1")
    hidden = MatMul(rows, w)
    sizes = Shape<end = 2>(rows)
    heads = Constant<value_ints = [2, 4]>()
    shape = Concat<axis = 0>(sizes, heads)
    split = Reshape(hidden, shape)
    axes = Constant<value_ints = [2, 3]>()
    keep = Unsqueeze(mask, axes)
    weights = Softmax(split)
    "out/0" = Mul(weights, keep)
}
"""
ENCODER_INPUTS = """
inputs:
  ids.1: {dtype: int64, shape: [2, 8], random: {integers: [0, 10]}}
  mask: {dtype: float32, shape: [2, 8], random: {uniform: [1, 2]}}
"""


def write_encoder(path, **keywords):
    return write_model(path, ENCODER, table=normal(11, 6), w=normal(6, 8), **keywords)
