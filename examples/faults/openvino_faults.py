"""Wrong results of OpenVINO on the CPU, each beside the right one. It needs onnx, openvino and mpmath."""

import os
from fractions import Fraction

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

import mpmath
import numpy as np
import onnx.parser
import openvino


def run(graph: str, *inputs: object) -> np.ndarray:
    """In float32 throughout, where OpenVINO would otherwise be free to use bfloat16."""
    model, core = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {graph}'), openvino.Core()
    compiled = core.compile_model(
        core.read_model(model.SerializeToString()), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    return np.ravel(compiled([np.array(x, np.float32) for x in inputs])[0])


def unary(op: str, x: float) -> float:
    return float(run(f"(float[1] x) => (float[1] y) {{ y = {op}(x) }}", [x])[0])


y = run("(float[1,1,2] x) => (float[1,1,1] y) { y = MaxPool<kernel_shape = [2]>(x) }", [[[-np.inf, -np.inf]]])
print("MaxPool of [-inf, -inf]:", y[0], "right:", -np.inf)

graph = "(float[1,0,3] x, float[2,0,1] w) => (float[1,2,3] y) { y = Conv(x, w) }"
print("Conv of 0 channels, which writes nothing:", run(graph, np.ones((1, 0, 3)), np.ones((2, 0, 1))), "right: zeros")

y = run("(float[1] a, float[1] b) => (float[1] y) { y = Mod<fmod = 1>(a, b) }", [2**26], [3])
print("Mod of 2**26 by 3:", y[0], "right:", Fraction(2**26) % 3)

print("Erf of 2**-20:", unary("Erf", 2**-20), "right:", mpmath.erf(2**-20))
print("Exp of NaN:", unary("Exp", np.nan), "right:", np.nan)
print("Softplus of -20:", unary("Softplus", -20), "right:", mpmath.log1p(mpmath.exp(-20)))

top = "(float[7] x) => (int64[7] i) { k = Constant<value = int64[1] {7}>() v, i = TopK<largest = 0>(x, k) }"
print("TopK of 7 equal values, its indices:", run(top, np.zeros(7)), "right, as ONNX breaks ties:", np.arange(7))
