specrun: 1
description: where, clip and fma.
defaults:
  matrix:
    op: {where: "where(c, x, y)", clip: "clip(x, y, z)", fma: "fma(x, y, z)"}
    dtype: [float16, bfloat16, float32, float64]
  inputs:
    c: {dtype: bool, shape: &shape [5, 19], random: &coin {integers: [0, 1]}}
    x: {dtype: $dtype, shape: *shape, random: &normal {normal: [0, 2]}}
    y: {dtype: $dtype, shape: *shape, random: &low {uniform: [-2, 0]}}
    z: {dtype: $dtype, shape: *shape, random: &high {uniform: [0, 2]}}
  compute: $op
tests:
  - name: length
    matrix:
      n: [0, 1, 7, 8, 17, 33, 4096]
    inputs:
      c: {dtype: bool, shape: [$n], random: *coin}
      x: {dtype: $dtype, shape: [$n], random: *normal}
      y: {dtype: $dtype, shape: [$n], random: *low}
      z: {dtype: $dtype, shape: [$n], random: *high}

  - name: layout
    matrix:
      operand: [first, second, third]
      layout: [transposed, strided, offset]
    inputs:
      c: {dtype: bool, shape: *shape, random: *coin, layout: $layout if $operand == third else contiguous}
      x: {dtype: $dtype, shape: *shape, random: *normal, layout: $layout if $operand == first else contiguous}
      y: {dtype: $dtype, shape: *shape, random: *low, layout: $layout if $operand == second else contiguous}
      z: {dtype: $dtype, shape: *shape, random: *high, layout: $layout if $operand == third else contiguous}

  - name: special
    description: A NaN that where does not choose stays out, and one that clip meets comes through.
    matrix:
      op: {where: "where(c, x, y)", clip_from_below: "clip(x, y)", clip_from_above: "clip(x, none, y)", fma: "fma(x, y, y)"}
    inputs:
      c: {dtype: bool, each: all}
      x: {dtype: $dtype, each: special}
      y: {dtype: $dtype, each: special}

  - name: fused
    description: The result is the rounding error of the product, which is lost unless there is one rounding only.
    matrix:
      op: [fma]
    inputs:
      x: {dtype: $dtype, arange: [1 + eps($dtype), 1 + 9 * eps($dtype), eps($dtype)]}
      z: {dtype: $dtype, arange: [-1 - 2 * eps($dtype), -1 - 18 * eps($dtype), -2 * eps($dtype)]}
    compute: fma(x, x, z)

  - name: gradient
    inputs:
      dy: {dtype: $dtype, shape: *shape, random: *normal}
    matrix:
      op: [where, clip, fma]
    compute: vjp(where(c, x, y) if $op == where else $op(x, y, z), [x, y], dy)
