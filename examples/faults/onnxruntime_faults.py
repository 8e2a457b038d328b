"""Wrong results of ONNX Runtime on the CPU, each beside the right one. It needs onnx, onnxruntime and mpmath."""

import mpmath
import numpy as np
import onnx.parser
import onnxruntime


def run(graph: str, **inputs: object) -> np.ndarray:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> g {graph}')
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    return np.ravel(session.run(None, {name: np.array(x, np.float32) for name, x in inputs.items()})[0])


y = run(
    "(float[1,1,2] x, float[1] s, float[1] b) => (float[1,1,2] y) { y = GroupNormalization<num_groups = 1>(x, s, b) }",
    x=[[[4096, 4097]]],
    s=[1],
    b=[0],
)
print("GroupNormalization of [4096, 4097], the last:", y[-1], "right:", 0.5 / mpmath.sqrt(0.25 + mpmath.mpf("1e-5")))

pool = "(float[1,1,2] x) => (float[1,1,1] y) { y = MaxPool<kernel_shape = [2]>(x) }"
print("MaxPool of [-inf, -inf]:", run(pool, x=[[[-np.inf, -np.inf]]])[0], "right:", -np.inf)
print("MaxPool of [nan, nan]:", run(pool, x=[[[np.nan, np.nan]]])[0], "right:", np.nan)
