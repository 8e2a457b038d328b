specrun: 1
description: >
  Where mode.insert puts reduce_precision. The input is 1 in float16 and not in float32,
  so the result shows whether it was reduced.
defaults:
  inputs:
    x: {dtype: float32, values: [1.00001]}
  compute: negative(abs(x))
tests:
  - name: after_an_op_before_fusion
    description: abs is reduced to exactly 1 before the logarithm sees it.
    compute: log(abs(x))
    mode:
      insert: {exponent_bits: 5, mantissa_bits: 10, at: op_outputs, ops: [abs]}
    expect:
      - equal: {to: {values: [0]}}

  - name: not_inside_a_fusion
    mode:
      insert: {exponent_bits: 5, mantissa_bits: 10, at: unfused_op_outputs, ops: [abs]}
    expect:
      - equal: {to: {values: [-1.00001]}}

  - name: after_a_fusion
    mode:
      insert: {exponent_bits: 5, mantissa_bits: 10, at: unfused_op_outputs, ops: [fusion]}
    expect:
      - equal: {to: {values: [-1]}}

  - name: not_after_a_fusion_without_the_op
    mode:
      insert: {exponent_bits: 5, mantissa_bits: 10, at: fusion_outputs_by_content, ops: [cos]}
    expect:
      - equal: {to: {values: [-1.00001]}}

  - name: after_a_fusion_with_the_op
    mode:
      insert: {exponent_bits: 5, mantissa_bits: 10, at: fusion_outputs_by_content, ops: [abs]}
    expect:
      - equal: {to: {values: [-1]}}
