specrun: 1
description: bfloat16 constants through single ops, under XLA's rule that either bound suffices.
tests:
  - name: add
    inputs:
      x: {dtype: bfloat16, values: 2, constant: true}
      y: {dtype: bfloat16, values: 1, constant: true}
    compute: add(x, y)
    expect:
      - close: {to: {values: 3}, atol: 0.001, rtol: 0.001, rule: either}

  - name: log
    inputs:
      x: {dtype: bfloat16, values: 4, constant: true}
    compute: log(x)
    expect:
      - close: {to: {values: 1.387}, atol: 0.01, rtol: 0.01, rule: either}

  - name: negative
    inputs:
      x: {dtype: bfloat16, values: 2.1, constant: true}
    compute: negative(x)
    expect:
      - close: {to: {values: -2.1}, atol: 0.001, rtol: 0.001, rule: either}
