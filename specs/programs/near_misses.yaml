specrun: 1
description: >-
  Programs that differ in one detail from a pattern that compilers fuse. A matcher that overlooks the detail computes
  the pattern. The matrices are square, so that the wrong program has the right shape.
defaults:
  matrix:
    dtype: [bfloat16, float32]
  inputs:
    q: &heads {dtype: $dtype, shape: [2, 4, 16, 16], random: &normal {normal: [0, 1]}}
    k: *heads
    v: *heads
    x: &square {dtype: $dtype, shape: [32, 32], random: *normal}
    w: {dtype: $dtype, shape: [32, 32], random: {normal: [0, 0.25]}, constant: true}
    c: *square
    row: &vector {dtype: $dtype, shape: [32], random: *normal, constant: true}
    gain: *vector
  compute: $form
tests:
  - name: attention
    matrix:
      form:
        the_pattern: softmax(q @ transpose(k, [0, 1, 3, 2]) / 4) @ v
        another_axis: softmax(q @ transpose(k, [0, 1, 3, 2]) / 4, axis=2) @ v
        another_scale: softmax(q @ transpose(k, [0, 1, 3, 2]) / 7) @ v
        multiplied: softmax(q @ transpose(k, [0, 1, 3, 2]) * 0.5) @ v
        negative_scale: softmax(q @ transpose(k, [0, 1, 3, 2]) * -0.25) @ v
        identity_transpose: softmax(q @ transpose(k, [0, 1, 2, 3]) / 4) @ v
        scale_after_softmax: softmax(q @ transpose(k, [0, 1, 3, 2])) / 4 @ v
        weights_transposed: transpose(softmax(q @ transpose(k, [0, 1, 3, 2]) / 4), [0, 1, 3, 2]) @ v
        bias_before_scale: softmax((q @ transpose(k, [0, 1, 3, 2]) + v) / 4) @ v

  - name: matmul_epilogue
    matrix:
      form:
        bias: x @ w + row
        bias_by_column: x @ w + row[:, none]
        bias_subtracted: row - x @ w
        whole_matrix: x @ w * 0.5 + c * 3
        scale_after_bias: (x @ w + row) * 0.5
        divided_into: 2 / (abs(x @ w) + 1)
        scale_by_row: x @ w * gain[:, none]
        relu_before_bias: relu(x @ w) + row
        identity_transpose: transpose(x, [0, 1]) @ transpose(w, [0, 1])
        result_transposed: transpose(transpose(x) @ w)
        product_used_twice: relu(x @ w + row) - x @ w

  - name: norm
    matrix:
      form:
        the_pattern: x * rsqrt(mean(x * x, -1, true) + 0.25) * gain
        another_axis: x * rsqrt(mean(x * x, 0, true) + 0.25) * gain
        epsilon_outside: x / (sqrt(mean(x * x, -1, true)) + 0.25) * gain
        fourth_power: x / sqrt(mean(x ** 4, -1, true) + 0.25) * gain
        axes_differ: (x - mean(x, 0, true)) / sqrt(mean((x - mean(x, 0, true)) ** 2, -1, true) + 0.25) * gain + row
        mean_reversed: (mean(x, -1, true) - x) / sqrt(mean((mean(x, -1, true) - x) ** 2, -1, true) + 0.25) * gain + row
        residual_by_column: layer_norm(x + row[:, none], gain, row)

  - name: activation
    matrix:
      form:
        gelu_with_another_root: x * 0.5 * (1 + erf(x / 2))
        gelu_with_another_cubic: x * 0.5 * (1 + tanh(0.7978845608 * (x + 0.4 * x ** 3)))
        gelu_of_two_inputs: c * 0.5 * (1 + erf(x / 1.4142135624))
        quick_gelu: x * sigmoid(1.702 * x)
        silu_of_two_inputs: x * sigmoid(c)
        clip_after_relu: clip(relu(x), -1, 0.5)
        softmax_of_another_sum: exp(x) / sum(exp(x), 0, true)
        log_of_softmax: log(softmax(x, axis=0))

  - name: cancelling_pair
    description: Each pair of steps looks as if it did nothing.
    matrix:
      form:
        transposes: transpose(transpose(v, [0, 2, 3, 1]), [0, 2, 3, 1]) * 2
        reshapes: reshape(transpose(reshape(x, [16, 64])), [32, 32]) * 2
        casts: cast(cast(x * 4, int32), $dtype)
        square_and_root: sqrt(x * x)
        pad_and_slice: pad(x, 1)[:32, :32] * 2
