# Faults of ONNX Runtime's CPU provider. docs/faults-compilers.md has the smallest input of each.
specrun_known_failures: 2
failures:
  - reason: Casts to 16 bits round twice, through float32.
    symptom: [unexpected infinity, wrong values]
    backend: &cpu [onnxruntime, "onnxruntime:CPUExecutionProvider"]
    ids:
      - specs/conversion/cast.yaml::cast_midpoints[float64-*float16]
      - specs/conversion/cast.yaml::cast_midpoints_in_range[float64-*float16-below]
      - specs/conversion/cast.yaml::cast_midpoints_in_range[float64-*float16-above]
  - reason: Casts to 16 bits round twice, through float32.
    symptom: [unexpected infinity, wrong values]
    backend: *cpu
    intermittent: true
    ids: specs/conversion/cast.yaml::cast_from_integers[*int*-bfloat16-random]

  - reason: A cast to float8_e5m2 of a value that rounds up to infinity gives NaN.
    symptom: unexpected NaN
    backend: *cpu
    ids:
      - specs/conversion/cast.yaml::cast_midpoints_of_small_formats[*-float8_e5m2]
      - specs/conversion/cast.yaml::cast_special[float16-float8_e5m2]
      - specs/sweeps/casts.yaml::cast_every_value[*float16-float8_e5m2]

  - reason: A float8 −0 is cast to true.
    symptom: wrong values
    backend: *cpu
    ids:
      - specs/sweeps/casts.yaml::cast_every_value[float8_e4m3fn-bool]
      - specs/sweeps/casts.yaml::cast_every_value[float8_e5m2-bool]

  - reason: max and min lose a NaN unless it comes first.
    symptom: lost NaN
    backend: *cpu
    link: https://github.com/microsoft/onnxruntime/issues/10514
    ids:
      - specs/reduction/extremes.yaml::nan[m??-*-middle]
      - specs/reduction/extremes.yaml::nan[m??-*-last]
      - specs/reduction/extremes.yaml::nan_along_an_axis[m??-*]

  - reason: The sign of a 16-bit NaN is 0.
    symptom: lost NaN
    backend: *cpu
    ids:
      - specs/elementwise/unary.yaml::special[sign-*float16-*]
      - specs/elementwise/unary.yaml::nan[sign-*float16-*]
      - specs/sweeps/unary.yaml::every_value[sign-*float16]

  - reason: In float64, log_softmax gives numbers beside a NaN.
    symptom: lost NaN
    backend: *cpu
    ids: specs/softmax/softmax.yaml::nan[log_softmax-float64-*]

  - reason: An int32 sum saturates, where Add wraps.
    symptom: wrong values
    backend: *cpu
    ids: specs/reduction/sums.yaml::other_dtypes[sum-int32-wide]

  - reason: sigmoid has a small absolute error only, so its negative tail, and that of silu, is wrong.
    symptom: wrong values
    backend: *cpu
    ids:
      - specs/elementwise/unary.yaml::special[sigmoid-float64-*]
      - specs/elementwise/unary.yaml::special[silu-float64-*]
      - specs/elementwise/unary.yaml::range[sigmoid-*-moderate]
      - specs/elementwise/unary.yaml::range[sigmoid-*-exp_overflows]
      - specs/elementwise/unary.yaml::range[sigmoid-float32-large]
      - specs/elementwise/unary.yaml::range[sigmoid-float64-large]
      - specs/elementwise/unary.yaml::range[silu-*-moderate]
      - specs/elementwise/unary.yaml::range[silu-*-exp_overflows]
      - specs/elementwise/unary.yaml::range[silu-float32-large]
      - specs/elementwise/unary.yaml::range[silu-float64-large]
      - specs/elementwise/unary.yaml::computed_wide[sigmoid-float16]
      - specs/elementwise/unary.yaml::computed_wide[silu-float16]
      - specs/sweeps/activations.yaml::every_value[sigmoid-float16]
      - specs/sweeps/activations.yaml::every_value[silu-float16]
  - reason: sigmoid has a small absolute error only, so its negative tail, and that of silu, is wrong.
    symptom: wrong values
    backend: *cpu
    intermittent: true
    ids:
      - specs/programs/fused.yaml::swiglu[float32-*]
      - specs/programs/fused.yaml::swiglu[float64-*]

  - reason: tanh is 100 ULP off near 0 in float32, and a few ULP over its budget near 1 in float64.
    symptom: wrong values
    backend: *cpu
    ids:
      - specs/elementwise/unary.yaml::special[tanh-float32-*]
      - specs/elementwise/unary.yaml::range[tanh-float32-subnormal]
      - specs/elementwise/unary.yaml::range[tanh-float32-tiny]
      - specs/elementwise/unary.yaml::range[tanh-float64-moderate]

  - reason: In vector code, float64 sin and cos lose their accuracy near their zeros.
    symptom: wrong values
    backend: *cpu
    ids:
      - specs/elementwise/unary.yaml::range[sin-float64-moderate]
      - specs/elementwise/unary.yaml::range[cos-float64-moderate]

  - reason: In float64, the tanh form of gelu and attention have only the accuracy of float32.
    symptom: wrong values
    backend: *cpu
    ids:
      - specs/elementwise/unary.yaml::special[gelu_tanh-float64-*]
      - specs/elementwise/unary.yaml::range[gelu_tanh-float64-tiny]
      - specs/elementwise/unary.yaml::range[gelu_tanh-float64-*_one]
      - specs/elementwise/unary.yaml::range[gelu_tanh-float64-moderate]
      - specs/elementwise/unary.yaml::length[gelu_tanh-float64-n1*]
      - specs/elementwise/unary.yaml::length[gelu_tanh-float64-n7]
      - specs/elementwise/unary.yaml::length[gelu_tanh-float64-n8]
      - specs/elementwise/unary.yaml::length[gelu_tanh-float64-n33]
      - specs/elementwise/unary.yaml::nan[gelu_tanh-float64-*]
      - specs/elementwise/unary.yaml::layout[gelu_tanh-float64-*]
      - specs/attention/attention.yaml::attention_size[float64-one_query-full]
      - specs/attention/attention.yaml::attention_size[float64-one_query-bottom_right]
      - specs/attention/attention.yaml::attention_size[float64-odd_features-*]
      - specs/attention/attention.yaml::attention_size[float64-square-*]
      - specs/attention/attention.yaml::attention_size[float64-long-*]
      - specs/attention/attention.yaml::attention_scale[float64-small-scale0.5]
      - specs/attention/attention.yaml::attention_nan[float64-few_keys-*]

  - reason: GroupNormalization takes the variance as E[x²] − E[x]², which cancels.
    symptom: wrong values
    backend: *cpu
    ids:
      - specs/found/found.yaml::group_norm_of_a_large_mean
      - specs/normalisation/group_norm.yaml::large_mean[group_norm-float32-*]

  - reason: MaxPool starts from the lowest finite number, and returns it for a window of −inf or NaN.
    symptom: [lost NaN, lost infinity]
    backend: *cpu
    ids: specs/found/found.yaml::max_pool_of_one_value[*]

  - reason: Ops and gradients that are made of sigmoid share its absolute error.
    backend: *cpu
    symptom: wrong values
    intermittent: true
    ids:
      - specs/elementwise/activations.yaml::halves[glu-float32-*]
      - specs/elementwise/activations.yaml::halves[glu-float64-*]
      - specs/elementwise/activations.yaml::gradient_of_halves[glu-float32]
      - specs/elementwise/activations.yaml::gradient_of_halves[glu-float64]
      - specs/elementwise/activations.yaml::gradient[log_sigmoid-float32]
      - specs/elementwise/activations.yaml::gradient[mish-float32]
      - specs/elementwise/unary.yaml::gradient[sigmoid-float64]
      - specs/programs/fused.yaml::swiglu_gradient[float32-*]
      - specs/programs/fused.yaml::swiglu_gradient[float64-*]
      - specs/programs/near_misses.yaml::activation[float32-quick_gelu]
      - specs/programs/near_misses.yaml::activation[float32-silu_of_two_inputs]

  - reason: mish shares the error of tanh near 0, and the gradient of sin that of cos near its zeros.
    backend: *cpu
    symptom: wrong values
    intermittent: true
    ids:
      - specs/elementwise/activations.yaml::range[mish-float32-large]
      - specs/elementwise/unary.yaml::gradient[sin-float64]

  - reason: Maxima and minima, in reductions, pools and scatters, lose a NaN.
    backend: *cpu
    symptom: lost NaN
    ids:
      - specs/elementwise/hard_values.yaml::nan_payloads[m??-float16]
      - specs/elementwise/hard_values.yaml::nan_payloads[m??-float32]
      - specs/elementwise/hard_values.yaml::nan_payloads[max_pool1d-float16]
      - specs/elementwise/hard_values.yaml::nan_payloads[max_pool1d-float32]
      - specs/indexing/scatter.yaml::reduced_nan[scatter_reduce-float*-am??]
      - specs/pooling/pooling.yaml::nan[max_pool2d-float*]

  - reason: Where gives +0 for a −0 in its first branch.
    backend: *cpu
    symptom: sign of zero
    ids:
      - specs/elementwise/unary.yaml::halves[trunc-float*]

  - reason: Without VNNI, MatMulInteger of uint8 by int8 saturates pairs of products in 16 bits.
    backend: *cpu
    symptom: wrong values
    intermittent: true
    ids:
      - specs/matmul/narrow_formats.yaml::matmul_of_integers[uint8_by_int8-*-whole_range]

  - reason: The fusion into LayerNormalization takes mean − x for x − mean.
    backend: *cpu
    symptom: wrong values
    ids:
      - specs/programs/near_misses.yaml::norm[*-mean_reversed]

  - reason: Without AVX-512, softmax flushes its subnormal results.
    symptom: wrong values
    backend: *cpu
    intermittent: true
    ids:
      - specs/softmax/softmax.yaml::logits[softmax-float32-spread-*]
      - specs/softmax/softmax.yaml::late_maximum[softmax-float32-*]
