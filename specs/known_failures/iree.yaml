# Faults of IREE's CPU target. docs/faults-compilers.md has the smallest input of each.
# An entry is `intermittent` if its patterns also cover cases whose data does not show the fault.
specrun_known_failures: 2
failures:
  - reason: Casts to 16 bits round twice, through float32.
    symptom: [wrong values, unexpected infinity]
    intermittent: true
    ids:
      - specs/conversion/cast.yaml::cast_midpoints[float64-*float16]
      - specs/conversion/cast.yaml::cast_midpoints_in_range[float64-*float16-below]
      - specs/conversion/cast.yaml::cast_midpoints_in_range[float64-*float16-above]

  - reason: Products keep their partial sums in 16 bits.
    symptom: [wrong values, unexpected NaN, unexpected infinity]
    intermittent: true
    ids:
      - specs/matmul/*.yaml::*[*float16*]
      - specs/conv/*.yaml::*[*float16*]
      - specs/attention/*.yaml::*[*float16*]
      - specs/llm/attention.yaml::*[*float16*]
      - specs/llm/linear.yaml::*[*float16*]
      - specs/programs/fused.yaml::*[*float16*]
      - specs/programs/near_misses.yaml::attention[*float16*]
      - specs/programs/near_misses.yaml::matmul_epilogue[*float16*]
      - specs/found/found.yaml::filter_gradient_of_a_depthwise_conv3d

  - reason: cumsum, and the gradient of a broadcast, keep their partial sums in 16 bits.
    symptom: [wrong values, unexpected infinity]
    intermittent: true
    ids:
      - specs/reduction/sums.yaml::*[cumsum-*float16*]
      - specs/found/found.yaml::long_cumsum
      - specs/softmax/softmax.yaml::gradient_of_long_rows[*float16]

  - reason: In 16 bits, JAX writes activations and softmaxes with each step rounded.
    symptom: wrong values
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::computed_wide[*]
      - specs/softmax/softmax.yaml::computed_wide[*]

  - reason: sin, cos and tan reduce their argument in float32, so they are wrong near their zeros and for large inputs.
    symptom: [wrong values, unexpected NaN, lost NaN, unexpected infinity, lost infinity, sign of zero]
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::*[sin-*]
      - specs/sweeps/unary.yaml::*[sin-*]
      - specs/elementwise/unary.yaml::*[cos-*]
      - specs/sweeps/unary.yaml::*[cos-*]
      - specs/elementwise/unary.yaml::*[tan-*]
      - specs/sweeps/unary.yaml::*[tan-*]
      - specs/found/found.yaml::unary[sin_*]

  - reason: IREE flushes subnormals, so these results cannot be told from those of a kernel that writes zeros.
    symptom: inconclusive
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::range[tan-*-subnormal]
      - specs/reduction/sums.yaml::subnormal[cumsum-*]

  - reason: These functions are 8 to 40 ULP off.
    symptom: wrong values
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::*[asin-float32*]
      - specs/elementwise/unary.yaml::*[acos-float32*]
      - specs/elementwise/unary.yaml::*[atan-float32*]
      - specs/elementwise/unary.yaml::*[sinh-float32*]
      - specs/elementwise/unary.yaml::*[sinh-float64*]
      - specs/elementwise/unary.yaml::*[cosh-float32*]
      - specs/elementwise/unary.yaml::*[exp2-float32*]
      - specs/elementwise/unary.yaml::range[erf-*-tiny]

  - reason: cbrt is 12 ULP off, and NaN at −∞.
    symptom: [wrong values, unexpected NaN]
    intermittent: true
    ids:
      - specs/elementwise/unary.yaml::*[cbrt-*]
      - specs/sweeps/unary.yaml::*[cbrt-*]
      - specs/found/found.yaml::unary[cbrt_of_infinity]

  - reason: atan2 is NaN at the origin, ignores the sign of a zero, and is 22 ULP off.
    symptom: [wrong values, unexpected NaN, lost NaN, unexpected infinity, lost infinity, sign of zero]
    intermittent: true
    ids:
      - specs/elementwise/binary.yaml::*[atan2-*]
      - specs/found/found.yaml::binary[atan2_*]

  - reason: pow is exp(y · log x), so it is inexact, and NaN for a negative base or for 0 ** 0.
    symptom: [wrong values, unexpected NaN, lost NaN, unexpected infinity, lost infinity, sign of zero]
    intermittent: true
    ids:
      - specs/elementwise/binary.yaml::*[pow-*]
      - specs/found/found.yaml::binary[pow_of_a_negative_base]

  - reason: remainder keeps the sign of a subnormal rest, which the comparison takes for zero.
    symptom: wrong values
    intermittent: true
    ids:
      - specs/elementwise/binary.yaml::range[remainder-*-subnormal]
      - specs/elementwise/binary.yaml::range[remainder-*-far_apart]
      - specs/elementwise/binary.yaml::special[remainder-*]

  - reason: top_k loses a NaN.
    symptom: [lost NaN, unexpected infinity, lost infinity, wrong values]
    intermittent: true
    ids:
      - specs/ordering/sort.yaml::special[topk-*]

  - reason: The reverse of an unsigned tensor does not compile.
    symptom: exception
    intermittent: true
    ids:
      - specs/ordering/sort.yaml::*[*-uint*-descending-*]

  - reason: A product of no terms kills the compiler with SIGFPE.
    symptom: exception
    intermittent: true
    ids: specs/matmul/accuracy.yaml::matmul_initial[*-k0]

  - reason: argsort keeps a whole row on the stack, so a long one does not compile.
    symptom: exception
    intermittent: true
    ids: specs/ordering/sort.yaml::vocabulary[*argsort-*]

  - reason: Complex division squares its divisor, which underflows or overflows.
    symptom: [unexpected NaN, wrong values, unexpected infinity]
    intermittent: true
    ids: specs/elementwise/complex.yaml::wide_range[*-divide-*]
