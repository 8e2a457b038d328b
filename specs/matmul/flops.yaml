specrun: 1
description: A 25×16 by 16×9 product is 2·25·16·9 operations, however its first operand is stored.
tests:
  - name: flops
    matrix:
      transposed: [false, true]
    inputs:
      a: {dtype: float32, shape: "[16, 25] if $transposed else [25, 16]", random: {normal: [0, 1]}}
      b: {dtype: float32, shape: [16, 9], random: {normal: [0, 1]}}
    compute: matmul(a, b, transpose_a=$transposed)
    expect:
      - flops: 7200
