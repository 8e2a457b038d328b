specrun: 1
description: The @ operator is the matrix product, and refuses operands that do not fit.
defaults:
  inputs:
    a: {dtype: float32, values: [[10, 20, 30]]}
    b: {dtype: float32, values: [[40, 50], [60, 70], [80, 90]]}
  compute: a @ b
tests:
  - name: same_as_matmul
    compute: |
      by_name = matmul(a, b)
      by_operator = a @ b
    expect:
      - equal: {to: by_name}
      - equal: {to: {values: [[4000, 4600]]}}

  - name: lowers_to_matmul
    requires: {features: compiler}
    expect:
      - {ir: {contains: " dot("}, when: {backend: jax}}
      - {ir: {contains: aten.mm, dialect: aten}, when: {backend: inductor}}
      - {ir: {contains: "= MatMul"}, when: {backend: onnxruntime}}

  - name: mismatched_vector
    inputs:
      a: {dtype: float32, values: [10, 20, 30]}
      b: &square {dtype: float32, values: [[40, 50], [60, 70]]}
    expect:
      - raises: {kind: shape}

  - name: mismatched_matrix
    inputs:
      b: *square
    expect:
      - raises: {kind: shape}
