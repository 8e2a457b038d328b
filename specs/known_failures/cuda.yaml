# Faults of PyTorch on an NVIDIA GPU. docs/faults.md has the smallest input of each.
specrun_known_failures: 2
failures:
  - reason: sign(NaN) is 0.
    symptom: lost NaN
    backend: cuda
    ids:
      - specs/elementwise/unary.yaml::special[sign-*]
      - specs/elementwise/unary.yaml::nan[sign-*]
      - specs/sweeps/unary.yaml::every_*[sign-*float*]

  - reason: Casts from float64 to 16 bits round twice, through float32.
    symptom: [wrong values, unexpected infinity]
    backend: cuda
    ids:
      - specs/conversion/cast.yaml::cast_midpoints[float64-*float16]
      - specs/conversion/cast.yaml::cast_midpoints_in_range[float64-*float16-below]
      - specs/conversion/cast.yaml::cast_midpoints_in_range[float64-*float16-above]

  - reason: copysign in float16 ignores the sign of a NaN.
    symptom: [wrong values, lost infinity]
    backend: cuda
    ids: specs/elementwise/binary.yaml::special[copysign-float16]

  - reason: Attention faults on a misaligned address when an operand starts one element past an aligned one.
    symptom: exception
    backend: cuda
    ids:
      - specs/attention/attention.yaml::attention_layout[*float16-*-offset]
      - specs/attention/attention.yaml::attention_layout[float32-*-offset]

  - reason: cumsum keeps its partial sums in 16 bits.
    symptom: wrong values
    backend: cuda
    intermittent: true
    ids:
      - specs/reduction/sums.yaml::small_integers[cumsum-bfloat16-n70001]
      - specs/reduction/sums.yaml::random[cumsum-*float16-*]
      - specs/reduction/sums.yaml::long_constant[cumsum-*float16-first]
      - specs/reduction/sums.yaml::gradient[cumsum-*float16]
      - specs/found/found.yaml::long_cumsum

  - reason: The gradient of a batch norm rounds its partial sums to 16 bits.
    symptom: wrong values
    backend: cuda
    intermittent: true
    ids:
      - specs/normalisation/batch_norm.yaml::*[batch_norm_grad-*float16-channels_first*]
      - specs/normalisation/batch_norm.yaml::*[batch_norm_grad-*float16-thin-*]
      - specs/normalisation/batch_norm.yaml::gradient[batch_norm_training-*float16-*]
      - specs/normalisation/batch_norm.yaml::gradient_in_inference[batch_norm_inference-*float16-channels_first]

  - reason: The gradient of interpolate keeps its partial sums in 16 bits.
    symptom: wrong values
    backend: cuda
    intermittent: true
    ids:
      - specs/pooling/interpolate.yaml::interpolate_gradient[*float16-bilinear*]
      - specs/pooling/interpolate.yaml::interpolate_gradient[*float16-bicubic]

  - reason: hardsigmoid and hardswish hold 1/6 in float32, even for float64.
    symptom: wrong values
    backend: cuda
    ids:
      - specs/elementwise/activations.yaml::range[hards*-float64-*]
      - specs/elementwise/activations.yaml::kinks_and_nan[hards*-float64]
      - specs/elementwise/activations.yaml::gradient[hardsigmoid-float64]
      - specs/found/found.yaml::hardsigmoid_slope_in_float64

  - reason: sort puts a NaN whose sign bit is set first, and not last.
    symptom: [unexpected NaN, lost NaN]
    backend: cuda
    ids:
      - specs/elementwise/hard_values.yaml::nan_payloads[sort-*float16]
      - specs/elementwise/hard_values.yaml::nan_payloads[sort-float32]

  - reason: hardswish overflows on the way to a large result.
    symptom: unexpected infinity
    backend: cuda
    ids: specs/found/found.yaml::hardswish_of_a_large_value

  - reason: mse_loss rounds each square to 16 bits, where it can overflow.
    symptom: unexpected infinity
    backend: cuda
    ids: specs/found/found.yaml::mean_square_of_one_large_error

  - reason: The filter's gradient of a depthwise conv3d rounds its products to 16 bits.
    symptom: wrong values
    backend: cuda
    ids: specs/found/found.yaml::filter_gradient_of_a_depthwise_conv3d
