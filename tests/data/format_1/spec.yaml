specrun: 1
defaults:
  inputs: {x: {dtype: float32, values: [0, 1.5]}}
tests:
  - {name: right, compute: x + x, tags: [exact]}
  - {name: sign, compute: negative(x), expect: [equal]}
  - {name: raises, compute: floor(x)}
  - {name: aborts, compute: ceil(x)}
  - {name: gated, compute: x + x, requires: {device: cuda}}
  - {name: sweep, inputs: {x: {dtype: float32, each: {step: 129}}}, compute: abs(x)}
