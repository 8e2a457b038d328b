# Faults of Inductor. docs/faults-compilers.md has the smallest input of each.
# Which vector code runs depends on the processor, so most are marked intermittent.
specrun_known_failures: 2
failures:
  - reason: A cast to 16 bits and back is dropped.
    symptom: wrong values
    link: https://github.com/pytorch/pytorch/issues/185337
    backend: [inductor, "inductor:cuda"]
    ids: specs/conversion/cast.yaml::cast_there_and_back[*float16]

  - reason: After repeat_interleave and narrow, the last, partial block of each row is never written.
    backend: inductor
    intermittent: true
    ids: specs/conversion/quantization.yaml::*quantize[*-per_block]

  - reason: In vector code remainder is x − floor(x / y) · y, which is inexact and can overflow.
    symptom: [wrong values, unexpected NaN, unexpected infinity, lost infinity, lost NaN, sign of zero]
    backend: inductor
    intermittent: true
    ids: specs/elementwise/binary.yaml::*[remainder-*]

  - reason: In vector code atanh is log((1 + x) / (1 − x)) / 2, which cancels near 0.
    symptom: [wrong values, sign of zero]
    backend: inductor
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::special[atanh-*]
      - specs/elementwise/unary.yaml::range[atanh-*-subnormal]
      - specs/elementwise/unary.yaml::range[atanh-*-tiny]
      - specs/elementwise/unary.yaml::range[atanh-*-below_one]
      - specs/elementwise/unary.yaml::l*[atanh-float32-*]
      - specs/elementwise/unary.yaml::l*[atanh-float64-*]
      - specs/elementwise/unary.yaml::nan[atanh-float32-*]
      - specs/elementwise/unary.yaml::nan[atanh-float64-*]
      - specs/elementwise/unary.yaml::signed_zero[atanh-*]
      - specs/sweeps/unary.yaml::every_*[atanh-*]

  - reason: In vector code erf has an absolute error, which is all of a small result.
    symptom: wrong values
    backend: inductor
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::special[erf-bfloat16-*]
      - specs/elementwise/unary.yaml::special[erf-float32-*]
      - specs/elementwise/unary.yaml::range[erf-*-subnormal]
      - specs/elementwise/unary.yaml::range[erf-*-tiny]
      - specs/elementwise/unary.yaml::range[erf-float32-below_one]
      - specs/elementwise/unary.yaml::l*[erf-float32-*]
      - specs/elementwise/unary.yaml::nan[erf-float32-*]
      - specs/sweeps/unary.yaml::every_*[erf-*]
      - specs/programs/near_misses.yaml::activation[float32-gelu_of_two_inputs]

  - reason: sinh and cosh overflow early in vector code.
    symptom: unexpected infinity
    link: https://github.com/pytorch/pytorch/issues/48641
    backend: inductor
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::range[sinh-*-exp_overflows]
      - specs/elementwise/unary.yaml::range[cosh-*-exp_overflows]
      - specs/elementwise/unary.yaml::range[sinh-*-large]
      - specs/elementwise/unary.yaml::range[cosh-*-large]
      - specs/sweeps/unary.yaml::every_*[sinh-bfloat16]
      - specs/sweeps/unary.yaml::every_*[cosh-bfloat16]

  - reason: fmod gives NaN when the quotient overflows.
    symptom: unexpected NaN
    backend: inductor
    intermittent: true
    ids:
      - specs/elementwise/binary.yaml::special[fmod-bfloat16]
      - specs/elementwise/binary.yaml::special[fmod-float32]
      - specs/elementwise/binary.yaml::special[fmod-float64]
      - specs/elementwise/binary.yaml::range[fmod-*-overflow]
      - specs/elementwise/binary.yaml::range[fmod-*-far_apart]

  - reason: In vector code over 8-bit integers, min and argmin see zeros in the lanes that hold no data.
    link: https://github.com/pytorch/pytorch/issues/191499
    backend: inductor
    intermittent: true
    symptom: wrong values
    ids:
      - specs/reduction/extremes.yaml::ties[argmin-*int8-*-axis1]
      - specs/elementwise/hard_values.yaml::far_from_zero[*min-*int8_high-*]

  - reason: sign(NaN) is 0.
    symptom: lost NaN
    backend: inductor
    ids:
      - specs/elementwise/unary.yaml::special[sign-*]
      - specs/elementwise/unary.yaml::nan[sign-*]
      - specs/sweeps/unary.yaml::every_value[sign-*]

  - reason: Attention gives 0 for a query that holds NaN, when there are few keys.
    symptom: lost NaN
    link: https://github.com/pytorch/pytorch/issues/141128
    backend: inductor
    intermittent: true
    ids: specs/attention/attention.yaml::attention_nan[*-few_keys-q]

  - reason: Without oneDNN kernels for a 16-bit dtype, the gradients of a convolution keep partial sums in it.
    symptom: wrong values
    backend: inductor
    intermittent: true
    ids:
      - specs/conv/accuracy.yaml::random[conv2d_backprop_*-*float16-*]
      - specs/conv/accuracy.yaml::real_sizes[conv2d_backprop_*-*float16-*]

  - reason: Casts from float64 to float16 round twice, through float32.
    symptom: [wrong values, unexpected infinity]
    backend: inductor:cuda
    ids:
      - specs/conversion/cast.yaml::cast_midpoints[float64-float16]
      - specs/conversion/cast.yaml::cast_midpoints_in_range[float64-float16-below]
      - specs/conversion/cast.yaml::cast_midpoints_in_range[float64-float16-above]

  - reason: remainder(inf, inf) is inf.
    symptom: lost NaN
    backend: inductor:cuda
    ids: specs/elementwise/binary.yaml::special[remainder-*]

  - reason: Attention on an operand that is not aligned reads from a misaligned address, which breaks the device.
    symptom: exception
    backend: inductor:cuda
    intermittent: true
    ids: specs/attention/attention.yaml::attention_layout[*-offset]

  - reason: Nearest interpolation applies its scale to an axis whose size does not change.
    symptom: wrong values
    backend: inductor
    ids: specs/pooling/interpolate.yaml::interpolate_unchanged_axis

  - reason: nll_loss rounds its sum to 16 bits, so the mean overflows.
    symptom: unexpected infinity
    backend: inductor
    ids:
      - specs/loss/classes.yaml::many_rows[nll_loss-float16-mean]
      - specs/found/found.yaml::mean_loss_of_many_rows

  - reason: adaptive_avg_pool3d keeps its partial sums in 16 bits.
    symptom: wrong values
    backend: inductor
    ids:
      - specs/pooling/pooling.yaml::other_ranks[adaptive_avg_pool3d-*float16]
      - specs/found/found.yaml::pool_of_a_large_volume

  - reason: A convolution of no input channels has no output channels either.
    backend: inductor
    ids: specs/found/found.yaml::convolution_of_no_channels

  - reason: hardswish overflows on the way to a large result.
    symptom: unexpected infinity
    backend: inductor
    ids: specs/found/found.yaml::hardswish_of_a_large_value
