# Faults of PyTorch on the CPU. docs/faults.md has the smallest input of each.
# Which code runs depends on the processor, so most are marked intermittent.
specrun_known_failures: 2
failures:
  - reason: sign(NaN) is 0.
    symptom: lost NaN
    backend: torch
    ids:
      - specs/elementwise/unary.yaml::special[sign-*]
      - specs/elementwise/unary.yaml::nan[sign-*]
      - specs/sweeps/unary.yaml::every_*[sign-*float*]

  - reason: sinh and cosh overflow early in vector code.
    symptom: unexpected infinity
    link: https://github.com/pytorch/pytorch/issues/48641
    backend: torch
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::range[sinh-*-exp_overflows]
      - specs/elementwise/unary.yaml::range[cosh-*-exp_overflows]
      - specs/elementwise/unary.yaml::range[sinh-*-large]
      - specs/elementwise/unary.yaml::range[cosh-*-large]
      - specs/sweeps/unary.yaml::every_*[sinh-bfloat16]
      - specs/sweeps/unary.yaml::every_*[cosh-bfloat16]
      - specs/sweeps/unary.yaml::every_*[sinh-float32]
      - specs/sweeps/unary.yaml::every_*[cosh-float32]

  - reason: gelu overflows in the top binade.
    symptom: [unexpected infinity, unexpected NaN]
    link: https://github.com/pytorch/pytorch/issues/185770
    backend: torch
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::special[gelu-bfloat16-*]
      - specs/elementwise/unary.yaml::special[gelu-float32-*]
      - specs/elementwise/unary.yaml::range[gelu-bfloat16-huge]
      - specs/elementwise/unary.yaml::range[gelu-float32-huge]
      - specs/sweeps/activations.yaml::every_*[gelu-bfloat16]
      - specs/sweeps/activations.yaml::every_*[gelu-float32]

  - reason: gelu flushes bfloat16 subnormals on processors with AVX-512 BF16.
    symptom: wrong values
    backend: torch
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::range[gelu-bfloat16-subnormal]
      - specs/elementwise/unary.yaml::range[gelu-bfloat16-tiny]

  - reason: erf in 16 bits has an absolute error, which is all of a small result.
    symptom: wrong values
    backend: torch
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::special[erf-bfloat16-*]
      - specs/elementwise/unary.yaml::range[erf-*float16-subnormal]
      - specs/elementwise/unary.yaml::range[erf-*float16-tiny]
      - specs/sweeps/unary.yaml::every_value[erf-*float16]

  - reason: sqrt is not correctly rounded where MKL computes it.
    symptom: wrong values
    backend: torch
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::special[sqrt-float32-*]
      - specs/elementwise/unary.yaml::special[sqrt-float64-*]
      - specs/elementwise/unary.yaml::range[sqrt-float32-*]
      - specs/elementwise/unary.yaml::range[sqrt-float64-*]
      - specs/elementwise/unary.yaml::length[sqrt-float32-*]
      - specs/elementwise/unary.yaml::length[sqrt-float64-*]
      - specs/elementwise/unary.yaml::nan[sqrt-float32-*]
      - specs/elementwise/unary.yaml::nan[sqrt-float64-*]
      - specs/elementwise/unary.yaml::layout[sqrt-float32-*]
      - specs/elementwise/unary.yaml::layout[sqrt-float64-*]
      - specs/sweeps/unary.yaml::every_float32[sqrt-float32]

  - reason: fmod and remainder give NaN when the quotient overflows.
    symptom: unexpected NaN
    backend: torch
    intermittent: true
    ids:
      - specs/elementwise/binary.yaml::special[fmod-bfloat16]
      - specs/elementwise/binary.yaml::special[fmod-float32]
      - specs/elementwise/binary.yaml::special[fmod-float64]
      - specs/elementwise/binary.yaml::range[fmod-*-overflow]
      - specs/elementwise/binary.yaml::range[fmod-*-far_apart]
      - specs/elementwise/binary.yaml::special[remainder-bfloat16]
      - specs/elementwise/binary.yaml::special[remainder-float32]
      - specs/elementwise/binary.yaml::special[remainder-float64]
      - specs/elementwise/binary.yaml::range[remainder-*-overflow]
      - specs/elementwise/binary.yaml::range[remainder-*-far_apart]

  - reason: Attention gives 0 for a query that holds NaN, when there are few keys.
    symptom: lost NaN
    link: https://github.com/pytorch/pytorch/issues/141128
    backend: torch
    intermittent: true
    ids: specs/attention/attention.yaml::attention_nan[*-few_keys-q]

  - reason: The gradient of a batch norm is wrong when x and grad are stored in different orders and an axis has size 1.
    symptom: wrong values
    backend: torch
    ids: specs/normalisation/batch_norm.yaml::layout[batch_norm_grad-*-thin-*-0x2x1x3]

  - reason: prod keeps its partial products in 16 bits.
    symptom: wrong values
    backend: torch
    intermittent: true
    ids:
      - specs/reduction/prod.yaml::prod_length[*float16-*]
      - specs/reduction/prod.yaml::prod_layout[*float16-*]

  - reason: log_softmax rounds its sum to 16 bits.
    symptom: wrong values
    backend: torch
    intermittent: true
    ids: specs/softmax/softmax.yaml::computed_wide[log_softmax-*]

  - reason: The gradient of layer_norm keeps its sums over rows in 16 bits.
    symptom: wrong values
    backend: torch
    intermittent: true
    ids:
      - specs/normalisation/layer_norm.yaml::gradient[layer_norm-*float16-*-offset]
      - specs/normalisation/layer_norm.yaml::gradient[layer_norm-*float16-*-scale]
      - specs/normalisation/layer_norm.yaml::gradient_of_many_rows[layer_norm-*]

  - reason: Without oneDNN kernels for a 16-bit dtype, the gradients of a convolution keep partial sums in it.
    symptom: wrong values
    backend: torch
    intermittent: true
    ids:
      - specs/conv/accuracy.yaml::random[conv2d_backprop_*-*float16-*]
      - specs/conv/accuracy.yaml::real_sizes[conv2d_backprop_*-*float16-*]

  - reason: Casts from wide integers to bfloat16 round twice, through float32.
    symptom: wrong values
    backend: torch
    intermittent: true
    ids: specs/conversion/cast.yaml::cast_from_integers[*int*-bfloat16-random]

  - reason: logsumexp rounds each of its steps to 16 bits.
    symptom: wrong values
    backend: torch
    intermittent: true
    ids: specs/softmax/softmax.yaml::computed_wide[logsumexp-*]

  - reason: nll_loss keeps its partial sums in 16 bits.
    symptom: unexpected infinity
    backend: torch
    ids:
      - specs/loss/classes.yaml::many_rows[nll_loss-float16-mean]
      - specs/found/found.yaml::mean_loss_of_many_rows
  - reason: nll_loss keeps its partial sums in 16 bits.
    symptom: {kind: wrong values, ulp: 2}
    backend: torch
    intermittent: true
    ids:
      - specs/loss/classes.yaml::*[nll_loss-*float16-sum]
      - specs/loss/classes.yaml::*[nll_loss-*float16-mean]

  - reason: adaptive_avg_pool3d keeps its partial sums in 16 bits.
    symptom: wrong values
    backend: torch
    ids:
      - specs/pooling/pooling.yaml::other_ranks[adaptive_avg_pool3d-*float16]
      - specs/found/found.yaml::pool_of_a_large_volume

  - reason: group_norm of a channels-last tensor takes the variance as E[x²] − E[x]², which cancels.
    symptom: wrong values
    backend: torch
    ids: specs/normalisation/group_norm.yaml::large_mean[group_norm-float32-channels_last]

  - reason: The gradient of hardsigmoid holds 1/6 in float32, even for float64.
    symptom: wrong values
    backend: torch
    ids:
      - specs/elementwise/activations.yaml::gradient[hardsigmoid-float64]
      - specs/found/found.yaml::hardsigmoid_slope_in_float64

  - reason: A convolution of no input channels has no output channels either.
    backend: torch
    ids: specs/found/found.yaml::convolution_of_no_channels

  - reason: hardswish overflows on the way to a large result.
    symptom: unexpected infinity
    backend: torch
    ids: specs/found/found.yaml::hardswish_of_a_large_value

  - reason: mse_loss rounds each square to 16 bits, where it can overflow.
    symptom: unexpected infinity
    backend: torch
    ids: specs/found/found.yaml::mean_square_of_one_large_error
