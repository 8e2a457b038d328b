# Faults of PyTorch on an NVIDIA GPU. docs/faults.md has the smallest input of each.
specrun_known_failures: 1
failures:
  - reason: sign(NaN) is 0.
    backend: cuda
    ids:
      - specs/elementwise/unary.yaml::special[sign-*]
      - specs/elementwise/unary.yaml::nan[sign-*]
      - specs/sweeps/unary.yaml::every_*[sign-*float*]

  - reason: Casts from float64 to 16 bits round twice, through float32.
    backend: cuda
    ids:
      - specs/conversion/cast.yaml::cast_midpoints[float64-*float16]
      - specs/conversion/cast.yaml::cast_midpoints_in_range[float64-*float16-below]
      - specs/conversion/cast.yaml::cast_midpoints_in_range[float64-*float16-above]

  - reason: copysign in float16 ignores the sign of a NaN.
    backend: cuda
    ids: specs/elementwise/binary.yaml::special[copysign-float16]

  - reason: Attention faults on a misaligned address when an operand starts one element past an aligned one.
    backend: cuda
    ids:
      - specs/attention/attention.yaml::attention_layout[*float16-*-offset]
      - specs/attention/attention.yaml::attention_layout[float32-*-offset]

  - reason: cumsum keeps its partial sums in 16 bits.
    backend: cuda
    intermittent: true
    ids:
      - specs/reduction/sums.yaml::small_integers[cumsum-bfloat16-n70001]
      - specs/reduction/sums.yaml::random[cumsum-*float16-*]
      - specs/reduction/sums.yaml::long_constant[cumsum-*float16-first]
      - specs/reduction/sums.yaml::gradient[cumsum-*float16]

  - reason: The gradient of a batch norm rounds its partial sums to 16 bits.
    backend: cuda
    intermittent: true
    ids:
      - specs/normalisation/batch_norm.yaml::*[batch_norm_grad-*float16-channels_first*]
      - specs/normalisation/batch_norm.yaml::*[batch_norm_grad-*float16-thin-*]
      - specs/normalisation/batch_norm.yaml::gradient[batch_norm_training-*float16-*]
