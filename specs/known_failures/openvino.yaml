# Faults of OpenVINO's CPU plugin. docs/faults-compilers.md has the smallest input of each.
# An entry is `intermittent` if its patterns also cover cases whose data does not show the fault.
specrun_known_failures: 2
failures:
  - reason: int32 arithmetic goes through float32, and int64 through int32.
    symptom: wrong values
    intermittent: true
    ids:
      - specs/elementwise/integers.yaml::*[int32-*]
      - specs/elementwise/integers.yaml::*[int64-*]
      - specs/elementwise/hard_values.yaml::far_from_zero[*-int*]
      - specs/reduction/*.yaml::*[*-int32*]
      - specs/reduction/*.yaml::*[*-int64*]
      - specs/conversion/cast.yaml::cast_from_integers[int32-*]
      - specs/conversion/packing.yaml::*[*int32*]
      - specs/llm/linear.yaml::w4a16_linear
      - specs/elementwise/logic.yaml::*[int32-*]
      - specs/elementwise/logic.yaml::*[int64-*]
      - specs/indexing/gather.yaml::numbers[arange-int64-around_2_31]

  - reason: Maxima, minima and pools lose a NaN, and start from the lowest finite number.
    symptom: [lost NaN, lost infinity]
    intermittent: true
    ids:
      - specs/elementwise/binary.yaml::*[maximum-*]
      - specs/elementwise/binary.yaml::*[minimum-*]
      - specs/reduction/extremes.yaml::nan*
      - specs/elementwise/hard_values.yaml::nan_payloads[*]
      - specs/indexing/scatter.yaml::reduced_nan[*-am??]
      - specs/pooling/pooling.yaml::nan[*max_pool*]
      - specs/softmax/softmax.yaml::nan[log*]
      - specs/elementwise/activations.yaml::kinks_and_nan[*]
      - specs/found/found.yaml::max_pool_of_one_value[*]
      - specs/elementwise/ternary.yaml::*[clip*]
      - specs/elementwise/unary.yaml::nan[relu-*]
      - specs/elementwise/unary.yaml::special[relu-*]
      - specs/sweeps/activations.yaml::every_value[relu-*]
      - specs/softmax/softmax.yaml::nan[*]

  - reason: greater and greater_equal are true of a NaN.
    symptom: wrong values
    intermittent: true
    ids:
      - specs/elementwise/binary.yaml::special[greater*]
      - specs/elementwise/binary.yaml::nan[greater*]

  - reason: A quotient is x · (1 / y), and the reciprocal overflows or is subnormal.
    symptom: [wrong values, unexpected NaN, unexpected infinity]
    intermittent: true
    ids:
      - specs/elementwise/binary.yaml::special[divide-*]
      - specs/elementwise/binary.yaml::range[divide-*]
      - specs/elementwise/logic.yaml::float_division[*]

  - reason: fmod is x − trunc(x / y) · y, which is inexact, and NaN for an infinite y.
    symptom: [wrong values, unexpected NaN, lost NaN, unexpected infinity, lost infinity, sign of zero]
    intermittent: true
    ids:
      - specs/elementwise/binary.yaml::*[fmod-*]
      - specs/elementwise/binary.yaml::*[remainder-*]
      - specs/found/found.yaml::binary[fmod_of_a_large_quotient]

  - reason: exp(NaN) is infinity, and exp overflows and underflows early.
    symptom: [wrong values, lost NaN, unexpected infinity]
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::special[exp-*]
      - specs/elementwise/unary.yaml::nan[exp-*]
      - specs/elementwise/unary.yaml::range[exp-*]
      - specs/sweeps/unary.yaml::every_value[exp-*]
      - specs/found/found.yaml::unary[exp_of_nan]
      - specs/elementwise/unary.yaml::range[sigmoid-*-exp_overflows]
      - specs/elementwise/unary.yaml::range[sigmoid-*-large]
      - specs/elementwise/unary.yaml::range[silu-*-exp_overflows]
      - specs/elementwise/unary.yaml::range[silu-*-large]
      - specs/sweeps/activations.yaml::every_value[si*-bfloat16]

  - reason: erf has an absolute error, which is all of a small result.
    symptom: wrong values
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::*[erf-*]
      - specs/sweeps/unary.yaml::*[erf-*]
      - specs/found/found.yaml::unary[erf_near_zero]
      - specs/programs/near_misses.yaml::activation[float32-gelu_*]

  - reason: gelu overflows in its last octave, and is NaN at infinity.
    symptom: [unexpected NaN, unexpected infinity]
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::special[gelu-*]
      - specs/elementwise/unary.yaml::range[gelu-*-huge]
      - specs/sweeps/activations.yaml::every_value[gelu-*]

  - reason: softplus has an absolute error, and is negative in its tail.
    symptom: [wrong values, lost NaN]
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::*[softplus-*]
      - specs/sweeps/activations.yaml::*[softplus-*]
      - specs/found/found.yaml::unary[softplus_tail]
      - specs/elementwise/activations.yaml::*[log_sigmoid-*]
      - specs/elementwise/activations.yaml::*[mish-*]

  - reason: cumsum keeps its partial sums in 16 bits.
    symptom: wrong values
    intermittent: true
    ids:
      - specs/reduction/sums.yaml::*[cumsum-bfloat16*]
      - specs/found/found.yaml::long_cumsum

  - reason: In bfloat16, Gemm and LogSoftmax round their intermediates.
    symptom: wrong values
    intermittent: true
    ids:
      - specs/matmul/accuracy.yaml::matmul_initial[bfloat16-*]
      - specs/softmax/softmax.yaml::computed_wide[log_softmax-bfloat16-*]

  - reason: A cast to 16 bits and back is dropped.
    symptom: wrong values
    intermittent: true
    ids:
      - specs/conversion/cast.yaml::cast_there_and_back[*float16]

  - reason: Casts to float8 round twice and do not saturate, and casts of integers to bfloat16 truncate.
    symptom: [wrong values, unexpected NaN, lost NaN, unexpected infinity, lost infinity, sign of zero]
    intermittent: true
    ids:
      - specs/conversion/cast.yaml::*[*float8_*]
      - specs/sweeps/casts.yaml::*[*-float8_*]
      - specs/indexing/gather.yaml::numbers[arange-bfloat16-*]
      - specs/conversion/cast.yaml::cast_from_integers[*-bfloat16-*]
      - specs/conversion/quantization.yaml::quantize*[float8_*]
      - specs/sweeps/casts.yaml::cast_every_value[*int16-bfloat16]

  - reason: Without AVX-512, a cast to bfloat16 truncates wherever that gives an even result.
    symptom: [wrong values, lost infinity, lost NaN]
    intermittent: true
    ids:
      - specs/conversion/cast.yaml::cast_*[float*bfloat16*]
      - specs/conversion/cast.yaml::cast_gradient[bfloat16-*]
      - specs/conversion/cast.yaml::allowed_roundings[may_cast-bfloat16]
      - specs/sweeps/casts.yaml::*[float*-bfloat16]

  - reason: QuantizeLinear adds the zero point before it rounds.
    symptom: wrong values
    intermittent: true
    ids:
      - specs/conversion/quantization.yaml::quantize_ties[*int8-*]

  - reason: TopK does not break ties by the lower index, and loses a NaN.
    symptom: [wrong values, lost NaN, lost infinity, unexpected infinity, unexpected NaN]
    intermittent: true
    ids:
      - specs/ordering/sort.yaml::*[stable_argsort-*]
      - specs/ordering/sort.yaml::special[*]
      - specs/found/found.yaml::stable_order_of_ties
      - specs/elementwise/hard_values.yaml::nan_payloads[topk-*]
      - specs/elementwise/hard_values.yaml::nan_payloads[*sort-*]

  - reason: With ceil_mode, a pool keeps a window that starts in the padding.
    symptom: exception
    intermittent: true
    ids:
      - specs/pooling/pooling.yaml::geometry[*-ceil_mode_drops_a_window]

  - reason: A convolution of no input channels leaves its output unwritten.
    symptom: [wrong values, unexpected NaN, lost NaN, unexpected infinity, lost infinity, sign of zero]
    intermittent: true
    ids:
      - specs/found/found.yaml::convolution_of_no_channels
      - specs/conv/accuracy.yaml::geometry[conv2d_backprop_filter-*-no_batch-*]

  - reason: Gather divides by zero if there are no indices.
    symptom: crash
    intermittent: true
    ids:
      - specs/indexing/gather.yaml::no_indices[*]

  - reason: NaN is cast to false.
    symptom: wrong values
    intermittent: true
    ids:
      - specs/conversion/cast.yaml::cast_special[*float*-bool]
      - specs/sweeps/casts.yaml::cast_every_value[*float16-bool]

  - reason: In 8 bits, subtraction negates its operand with saturation first, and shifts saturate.
    symptom: wrong values
    intermittent: true
    ids:
      - specs/elementwise/integers.yaml::binary[*int8-subtract-*]
      - specs/elementwise/logic.yaml::every_count[*int8-bitwise_left_shift-*]
