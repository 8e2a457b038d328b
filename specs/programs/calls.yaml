specrun: 1
description: One compiled program, called several times. A compiler must not keep a size or a number from an earlier call.
tests:
  - name: scalar_changes
    matrix:
      dtype: [float32, int32]
      form:
        product: x * s
        two_uses: (x + s) * s
        bound: maximum(x, s)
        filled: where(x > 0, x, s)
    calls:
      number: [2, 3, 1, -5, 2]
    inputs:
      x: {dtype: $dtype, shape: [3, 17], random: {integers: [-9, 9]}}
      s: {dtype: $dtype, values: $number, scalar: true}
    compute: $form

  - name: size_changes
    description: Sizes on both sides of a vector's width, then 1, which compilers treat apart, and the first again.
    matrix:
      op: [softmax, layer_norm, cumsum]
      axes: {static: false, dynamic: true}
    calls:
      rows: [4, 7, 1, 4]
      width: [16, 33, 5, 16]
    inputs:
      x: {dtype: float32, shape: [$rows, $width], random: {normal: [0, 1]}, dynamic: $axes}
    compute: $op(x)

  - name: sizes_part
    description: Two sizes are equal in the first call only.
    calls:
      m: [8, 8, 3]
      k: [8, 19, 8]
    inputs:
      a: {dtype: float32, shape: [$m, $k], random: {normal: [0, 1]}, dynamic: true}
      b: {dtype: float32, shape: [$k, 5], random: {normal: [0, 1]}, dynamic: [0]}
    compute: a @ b
    expect: [accurate, shape: [$m, 5]]
