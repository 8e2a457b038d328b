# Faults of MLX on the CPU. docs/faults-compilers.md has the smallest input of each.
# An entry is `intermittent` if its patterns also cover cases whose data does not show the fault.
specrun_known_failures: 2
failures:
  - reason: Casts to 16 bits round twice, through float32.
    symptom: [wrong values, unexpected infinity]
    ids:
      - specs/conversion/cast.yaml::cast_midpoints[float64-*float16]
      - specs/conversion/cast.yaml::cast_midpoints_in_range[float64-*float16-below]
      - specs/conversion/cast.yaml::cast_midpoints_in_range[float64-*float16-above]

  - reason: softmax keeps its sum in 16 bits.
    symptom: wrong values
    intermittent: true
    ids:
      - specs/softmax/softmax.yaml::*[softmax-*float16*]
      - specs/programs/near_misses.yaml::attention[*float16-*]

  - reason: cumsum keeps its partial sums in 16 bits.
    symptom: [wrong values, unexpected infinity]
    intermittent: true
    ids:
      - specs/reduction/sums.yaml::*[cumsum-*float16*]
      - specs/found/found.yaml::long_cumsum

  - reason: mean and var round their sum, and the reciprocal of the count, to 16 bits.
    symptom: [wrong values, unexpected infinity]
    intermittent: true
    ids:
      - specs/reduction/sums.yaml::*[mean-*float16*]
      - specs/reduction/var.yaml::*[*float16*]
      - specs/normalisation/batch_norm.yaml::shape[batch_norm_training-*float16-*]

  - reason: In 16 bits, activations and log_softmax round each step, and their intermediates overflow.
    symptom: [wrong values, unexpected infinity]
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::computed_wide[*]
      - specs/softmax/softmax.yaml::computed_wide[log_softmax-*]
      - specs/sweeps/activations.yaml::every_value[gelu-*float16]
      - specs/sweeps/activations.yaml::every_value[sigmoid-float16]
      - specs/sweeps/activations.yaml::every_value[silu-float16]
      - specs/elementwise/unary.yaml::*[sigmoid-float16-*]
      - specs/elementwise/unary.yaml::*[silu-float16-*]
      - specs/elementwise/unary.yaml::special[gelu-*]
      - specs/elementwise/unary.yaml::range[gelu-*-huge]

  - reason: elu, celu and selu subtract 1 from exp(x), which cancels, and selu has constants of 5 and 6 digits.
    symptom: wrong values
    intermittent: true
    ids:
      - specs/elementwise/activations.yaml::*[elu-*]
      - specs/elementwise/activations.yaml::*[celu-*]
      - specs/elementwise/activations.yaml::*[selu-*]

  - reason: leaky_relu is max(slope · x, x), which is wrong for a slope over 1.
    symptom: wrong values
    ids:
      - specs/elementwise/activations.yaml::parameter[leaky_relu-*-parameter2]

  - reason: erf has an absolute error, which is all of a small result.
    symptom: wrong values
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::*[erf-*]
      - specs/sweeps/unary.yaml::*[erf-*]
      - specs/found/found.yaml::unary[erf_near_zero]
      - specs/programs/near_misses.yaml::activation[float32-gelu_*]

  - reason: The sign of NaN is 0.
    symptom: lost NaN
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::special[sign-*]
      - specs/elementwise/unary.yaml::nan[sign-*]
      - specs/sweeps/unary.yaml::every_value[sign-*]

  - reason: sin(−0) is +0.
    symptom: sign of zero
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::signed_zero[sin-*]

  - reason: In float64, the gradients of logarithms have constants of float32.
    symptom: wrong values
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::gradient[log10-float64]
      - specs/elementwise/unary.yaml::gradient[log2-float64]

  - reason: A scattered maximum or minimum loses a NaN.
    symptom: lost NaN
    ids:
      - specs/indexing/scatter.yaml::reduced_nan[*-am??]

  - reason: hardswish overflows on the way to a large result.
    symptom: unexpected infinity
    ids: specs/found/found.yaml::hardswish_of_a_large_value
