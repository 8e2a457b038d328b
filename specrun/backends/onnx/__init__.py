"""The `onnxruntime` backends: the program as an ONNX model, on one execution provider."""
