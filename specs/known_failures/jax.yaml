# Faults of JAX and XLA. docs/faults-compilers.md has the smallest input of each.
specrun_known_failures: 2
failures:
  - reason: Casts to 16 bits round twice, through float32.
    symptom: [wrong values, unexpected infinity]
    backend: jax
    ids:
      - specs/conversion/cast.yaml::cast_midpoints[float64-*float16]
      - specs/conversion/cast.yaml::cast_midpoints_in_range[float64-*float16-below]
      - specs/conversion/cast.yaml::cast_midpoints_in_range[float64-*float16-above]
  - reason: Casts to 16 bits round twice, through float32.
    symptom: [unexpected infinity, wrong values]
    backend: jax
    intermittent: true
    ids: specs/conversion/cast.yaml::cast_from_integers[*int*-bfloat16-random]

  - reason: cumsum, and the gradient of a broadcast, keep their partial sums in 16 bits.
    symptom: wrong values
    backend: jax
    ids:
      - specs/reduction/sums.yaml::small_integers[cumsum-bfloat16-n70001]
      - specs/reduction/sums.yaml::long_constant[cumsum-bfloat16-first]
      - specs/reduction/sums.yaml::gradient[cumsum-*float16]
      - specs/elementwise/binary.yaml::gradient[add-*float16-broadcast]
      - specs/elementwise/binary.yaml::gradient[subtract-*float16-broadcast]
      - specs/normalisation/group_norm.yaml::gradient[*_norm-*float16]
  - reason: cumsum, and the gradient of a broadcast, keep their partial sums in 16 bits.
    symptom: wrong values
    backend: [jax, "jax:cuda"]
    intermittent: true
    ids:
      - specs/reduction/sums.yaml::random[cumsum-*float16-*]
      - specs/reduction/sums.yaml::small_integers[cumsum-bfloat16-n409?]
      - specs/elementwise/binary.yaml::gradient[m??imum-*float16-broadcast]
      - specs/softmax/softmax.yaml::gradient[log_softmax-*float16-*]

  - reason: Attention takes its softmax in float32, even for float64.
    symptom: wrong values
    backend: [jax, "jax:cuda"]
    ids:
      - specs/attention/attention.yaml::attention_size[float64-one_query-full]
      - specs/attention/attention.yaml::attention_size[float64-one_query-bottom_right]
      - specs/attention/attention.yaml::attention_size[float64-more_queries-*]
      - specs/attention/attention.yaml::attention_size[float64-*_head*]
      - specs/attention/attention.yaml::attention_size[float64-odd_features-*]
      - specs/attention/attention.yaml::attention_size[float64-square-*]
      - specs/attention/attention.yaml::attention_size[float64-long-*]
      - specs/attention/attention.yaml::attention_mask[float64-*]
      - specs/attention/attention.yaml::attention_scale[float64-*]
      - specs/attention/attention.yaml::attention_logits[float64-*]
      - specs/attention/attention.yaml::attention_nan[float64-*]
      - specs/attention/attention.yaml::attention_layout[float64-*]
      - specs/attention/attention.yaml::attention_gradient[float64-*]

  - reason: Activations and softmax round every step to the tensor's own dtype.
    symptom: [unexpected NaN, wrong values]
    backend: [jax, "jax:cuda"]
    ids:
      - specs/elementwise/unary.yaml::computed_wide
      - specs/softmax/softmax.yaml::computed_wide[softmax-*]
      - specs/softmax/softmax.yaml::computed_wide[log_softmax-*]
  - reason: Activations and softmax round every step to the tensor's own dtype.
    symptom: [unexpected NaN, wrong values]
    backend: [jax, "jax:cuda"]
    intermittent: true
    ids:
      - specs/softmax/softmax.yaml::computed_wide[logsumexp-*]
      - specs/sweeps/activations.yaml::every_value[sigmoid-float8_e4m3fn]
      - specs/sweeps/activations.yaml::every_value[silu-float8_e4m3fn]
      - specs/sweeps/activations.yaml::every_value_of_tanh_gelu[float8_e4m3fn]

  - reason: cbrt of a subnormal is negative.
    symptom: wrong values
    backend: jax
    link: https://github.com/jax-ml/jax/issues/37761
    ids:
      - specs/elementwise/unary.yaml::special[cbrt-float32-*]
      - specs/elementwise/unary.yaml::range[cbrt-float32-subnormal]
      - specs/sweeps/unary.yaml::every_float32[cbrt-float32]

  - reason: A subnormal intermediate is flushed in remainder and complex division, though the result is normal.
    symptom: lost infinity
    backend: jax
    ids:
      - specs/elementwise/binary.yaml::special[remainder-bfloat16]
      - specs/elementwise/binary.yaml::special[remainder-float32]
      - specs/elementwise/binary.yaml::special[remainder-float64]
  - reason: A subnormal intermediate is flushed in remainder and complex division, though the result is normal.
    symptom: [inconclusive, lost infinity, wrong values]
    backend: jax
    intermittent: true
    ids:
      - specs/elementwise/binary.yaml::range[remainder-bfloat16-subnormal]
      - specs/elementwise/binary.yaml::range[remainder-float32-subnormal]
      - specs/elementwise/binary.yaml::range[remainder-float64-subnormal]
      - specs/elementwise/binary.yaml::range[remainder-bfloat16-far_apart]
      - specs/elementwise/binary.yaml::range[remainder-float32-far_apart]
      - specs/elementwise/binary.yaml::range[remainder-float64-far_apart]
      - specs/elementwise/complex.yaml::wide_range[*-divide-tiny]

  - reason: float64 cbrt and tanh, and complex cosh are a few ULP over their budgets on a few inputs.
    symptom: wrong values
    backend: jax
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::range[tanh-float64-moderate]
      - specs/elementwise/unary.yaml::range[cbrt-float64-*]
      - specs/elementwise/unary.yaml::l*[cbrt-float64-*]
      - specs/elementwise/unary.yaml::nan[cbrt-float64-*]
      - specs/elementwise/complex.yaml::unary[complex64-*-cosh]

  - reason: cumsum, and the gradient of a broadcast, keep their partial sums in 16 bits.
    symptom: wrong values
    backend: jax:cuda
    ids: specs/reduction/sums.yaml::gradient[cumsum-*float16]

  - reason: A cast to 16 bits and back is dropped.
    backend: jax:cuda
    ids: specs/conversion/cast.yaml::cast_there_and_back[*float16]

  - reason: A 16-bit product with a vector is rounded before its sum is complete.
    backend: jax:cuda
    intermittent: true
    ids:
      - specs/matmul/accuracy.yaml::matmul_shapes[*float16-dot]
      - specs/matmul/accuracy.yaml::matmul_shapes[*float16-vector_*]
      - specs/matmul/accuracy.yaml::matmul_gradient[*float16-vector]

  - reason: Attention in float16 with a single key does not compile.
    backend: jax:cuda
    intermittent: true
    ids: specs/attention/attention.yaml::attention_size[float16-one_key-*]

  - reason: topk counts a NaN whose sign bit is set as the smallest value, though sort counts it as the largest.
    symptom: [lost NaN, wrong values]
    backend: jax
    ids: specs/elementwise/hard_values.yaml::nan_payloads[topk-*]

  - reason: The gradient of a scattered maximum leaves a rounding error where it is zero.
    symptom: wrong values
    backend: jax
    ids: specs/indexing/scatter.yaml::reduced_gradient[scatter_reduce-*-amax]

  - reason: Functions that XLA composes from others round every step to 8 bits.
    symptom: wrong values
    backend: jax
    ids:
      - specs/sweeps/unary.yaml::every_value[asinh-float8_*]
      - specs/sweeps/unary.yaml::every_value[acosh-float8_*]
      - specs/sweeps/unary.yaml::every_value[atanh-float8_e4m3fn]
      - specs/sweeps/unary.yaml::every_value[log10-float8_*]

  - reason: XLA may flush these subnormal operands, and the result can then be almost anything.
    symptom: inconclusive
    backend: jax
    ids:
      - specs/elementwise/binary.yaml::range[fmod-bfloat16-subnormal]
      - specs/elementwise/binary.yaml::range[fmod-float32-subnormal]
      - specs/elementwise/binary.yaml::range[fmod-float64-subnormal]
      - specs/elementwise/unary.yaml::range[cbrt-bfloat16-subnormal]
