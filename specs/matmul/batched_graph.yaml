specrun: 1
description: Three batched products of one input, with constants, broadcasts, reshapes and a batch axis of unknown size.
tests:
  - name: batched_graph
    matrix:
      dtype: [float32, float16]
      batch: {static: false, dynamic: [0]}
    inputs: &inputs
      x: {dtype: $dtype, shape: [12, 5, 8, 12], random: &normal {normal: [0, 1]}, dynamic: $batch}
      w1: {dtype: $dtype, shape: [12, 5, 12, 7], random: *normal}
      w2: {dtype: $dtype, shape: [12, 12, 7], random: *normal}
      b: {dtype: $dtype, shape: [12, 5, 12, 7], random: *normal, constant: true}
      c: {dtype: $dtype, shape: [5, 1, 1], random: *normal, constant: true}
      d: {dtype: $dtype, shape: [5, 1, 1], random: *normal, constant: true}
      f: {dtype: $dtype, shape: [40, 1], random: *normal, constant: true}
    compute: &compute |
      x1 = matmul(x, b) + c
      x2 = matmul(x, w1) * d
      x3 = reshape(matmul(reshape(x, [-1, 40, 12]), w2) + f, [12, 5, 8, 7])
      out = squeeze(x1 + x2 + x3)
    expect:
      - shape: [12, 5, 8, 7]
      - accurate
      - engines: {built: 1, run: 1}
        when: {backend: &builders [jax, inductor, openvino, iree, "onnxruntime:OpenVINOExecutionProvider", "onnxruntime:TensorrtExecutionProvider"]}

  - name: two_built_one_run
    description: A call with another batch size has a second engine built, and each call runs one.
    matrix:
      dtype: [float32]
    calls:
      batch: [1, 12, 12]
    inputs:
      <<: *inputs
      x: {dtype: $dtype, shape: [$batch, 5, 8, 12], random: *normal}
    compute: *compute
    expect:
      - shape: [12, 5, 8, 7]
      - accurate
      - engines: {built: 2, run: 1}
        when: {backend: *builders}
