specrun: 1
description: Small products with each operand plain, transposed or adjoint, in six dtypes, and their gradients.
defaults:
  matrix:
    dtype: [int32, float16, float32, float64, complex64, complex128]
    m: [1, 3, 5]
    n: [1, 3, 5]
    k: [1, 3, 5]
    a: &forms
      plain: {transpose: false, adjoint: false}
      transpose: {transpose: true, adjoint: false}
      adjoint: {transpose: false, adjoint: true}
    b: *forms
    shapes: [constant, dynamic]
  inputs:
    a:
      dtype: $dtype
      shape: "[$m, $k] if $a == plain else [$k, $m]"
      random: {normal: [-5, 5]}
      constant: $shapes == constant
      dynamic: $shapes == dynamic
    b:
      dtype: $dtype
      shape: "[$k, $n] if $b == plain else [$n, $k]"
      random: {normal: [-5, 5]}
      constant: $shapes == constant
      dynamic: $shapes == dynamic
  compute: matmul(a, b, transpose_a=$a.transpose, adjoint_a=$a.adjoint, transpose_b=$b.transpose, adjoint_b=$b.adjoint)
tests:
  - name: forward
    exclude: $dtype == int32 and $shapes == dynamic
    expect:
      - close:
          rtol: &tolerance 0.2 if $dtype == float16 else 2e-5 if $dtype in [float32, complex64] else 1e-6
          atol: *tolerance

  - name: gradient
    matrix:
      dtype: [float32, float64, complex64, complex128]
      shapes: [constant]
    expect:
      - gradient:
          wrt: [a, b]
          rtol: &steps 20 * eps($dtype) ** (1 / 3)
          atol: *steps
