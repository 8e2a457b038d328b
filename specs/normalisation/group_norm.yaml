specrun: 1
description: group_norm and instance_norm.
defaults:
  matrix:
    op: {group_norm: "group_norm(x, 4, scale, offset)", instance_norm: "instance_norm(x, scale, offset)"}
    dtype: [float16, bfloat16, float32, float64]
  inputs:
    x: {dtype: $dtype, shape: [2, 12, 5, 7], random: &normal {normal: [0.5, 1]}}
    scale: {dtype: $dtype, shape: [12], random: {uniform: [0.5, 2]}}
    offset: {dtype: $dtype, shape: [12], random: *normal}
  compute: $op
tests:
  - name: size
    matrix: {space: [[9], [5, 7], [3, 4, 5], [17, 16]]}
    inputs:
      x: {dtype: $dtype, shape: "[2, 12] + $space", random: *normal}

  - name: large_mean
    description: The one-pass variance, E[x²] − E[x]², cancels.
    matrix: {dtype: [float32], layout: {contiguous: contiguous, channels_last: [0, 2, 3, 1]}}
    inputs:
      x: {dtype: $dtype, shape: [2, 12, 9, 9], random: {normal: [1000, 1]}, layout: $layout}

  - name: epsilon
    matrix: {op: [group_norm, instance_norm]}
    inputs:
      x: {dtype: $dtype, shape: [2, 12, 5, 7], random: {normal: [0, 0.1]}}
    compute: group_norm(x, 3, epsilon=0.01) if $op == group_norm else instance_norm(x, epsilon=0.01)

  - name: nan
    description: A NaN stays in its own group.
    inputs:
      x: {dtype: $dtype, shape: [2, 12, 5, 7], random: *normal, put: {0: nan, -1: nan}}

  - name: layout
    matrix: {layout: {transposed: transposed, strided: strided, offset: offset, channels_last: [0, 2, 3, 1]}}
    inputs:
      x: {dtype: $dtype, shape: [2, 12, 5, 7], random: *normal, layout: $layout}

  - name: gradient
    matrix: {op: [group_norm, instance_norm]}
    inputs:
      dy: {dtype: $dtype, shape: [2, 12, 5, 7], random: *normal}
    compute: |
      y = group_norm(x, 4, scale, offset) if $op == group_norm else instance_norm(x, scale, offset)
      dx, dscale, doffset = vjp(y, [x, scale, offset], dy)
