specrun: 1
description: Values that break shortcuts, across ops. These are NaNs of every kind, and integers at their limits.
tests:
  - name: nan_payloads
    description: >-
      Signalling and quiet NaNs of both signs, with the least and the greatest payload. Code that compares or rounds
      bit patterns turns some of them into infinities or zeros.
    matrix:
      op:
        isnan: isnan(x)
        not_equal: x != x
        relu: relu(x)
        maximum: maximum(x, 1)
        minimum: minimum(1, x)
        clip: clip(x, -1, 1)
        add: x + 1
        exp: exp(x)
        cast: cast(x, bfloat16 if $format.dtype == float32 else float32)
        cast_to_float16: cast(x, float16)
        max: max(x, axis=1)
        min: min(x, axis=1)
        sum: sum(x, axis=1)
        softmax: softmax(x)
        sort: sort(x)
        topk: topk(x, 2)
        max_pool1d: max_pool1d(x, 3)
      format:
        float16: {dtype: float16, one: 0x3c00, nans: [0x7c01, 0x7dff, 0x7e00, 0x7fff]}
        bfloat16: {dtype: bfloat16, one: 0x3f80, nans: [0x7f81, 0x7fbf, 0x7fc0, 0x7fff]}
        float32: {dtype: float32, one: 0x3f800000, nans: [0x7f800001, 0x7fbfffff, 0x7fc00000, 0x7fffffff]}
    inputs:
      x:
        dtype: $format.dtype
        shape: [4, 33]
        bits: >-
          [$format.nans[0]] + [$format.one] * 48 + [$format.nans[1]] + [$format.one] * 48 + [$format.nans[2]]
          + [$format.one] * 7 + [$format.nans[3]] + [$format.one] * 25
        both_signs: true
    compute: $op

  - name: far_from_zero
    description: No value is near zero, which a wrong starting value or a wrong signedness would then give.
    matrix:
      op: [max, min, argmax, argmin]
      range:
        int8_high: {dtype: int8, ends: [100, 127]}
        int8_low: {dtype: int8, ends: [-128, -100]}
        uint8_high: {dtype: uint8, ends: [200, 255]}
        int16_low: {dtype: int16, ends: [-32768, -32000]}
        int32_high: {dtype: int32, ends: [2**31 - 99, 2**31 - 1]}
        int32_low: {dtype: int32, ends: [-2**31, -2**31 + 99]}
        int64_around_2_31: {dtype: int64, ends: [2**31 - 50, 2**31 + 50]}
        int64_high: {dtype: int64, ends: [2**63 - 99, 2**63 - 1]}
      shape: {short_rows: [9, 33], long_rows: [2, 1031]}
    inputs:
      x: {dtype: $range.dtype, shape: $shape, random: {integers: $range.ends}}
    compute: $op(x, axis=1)

  - name: int64_around_2_31
    description: Compilers narrow int64 to 32 bits where they believe that it fits.
    matrix:
      op:
        add: x + y
        subtract: -x - y
        multiply: x * y
        abs: abs(-x)
        less: x < 2**31
        equal: x == y + 2**32
        maximum: maximum(x, y)
        clip: clip(x, 2**31 - 2, 2**32 + 1)
        floor_divide: x // y
        remainder: x % y
        bitwise_right_shift: x >> 1
        sum: sum(x)
        cumsum: cumsum(x)
        sort: sort(x)
        cast: cast(x, float64)
        matmul: x @ y
    inputs:
      x: {dtype: int64, values: "range(2**31 - 8, 2**31 + 8) + range(2**32 - 8, 2**32 + 9)"}
      y: {dtype: int64, values: "[3, 5, 7] * 11"}
    compute: $op
