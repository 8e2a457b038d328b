specrun: 1
defaults:
  matrix:
    dtype: [float16, bfloat16, float32, float64]
tests:
  - name: einsum_forms
    matrix:
      form:
        product: {equation: "ij,jk->ik", a: [9, 33], b: [33, 17]}
        implicit: {equation: "'kj,ji'", a: [9, 33], b: [33, 17]}
        scores: {equation: "bqhd,bkhd->bhqk", a: [2, 7, 3, 64], b: [2, 9, 3, 64]}
        two_axes: {equation: "abc,cbd->da", a: [5, 7, 9], b: [9, 7, 3]}
        ellipsis: {equation: "...ij,...j->...i", a: [2, 3, 5, 33], b: [3, 33]}
        outer: {equation: "i,j->ji", a: [9], b: [17]}
        rows: {equation: "ij,ij->i", a: [9, 300], b: [9, 300]}
        diagonal: {equation: "ii,ij->j", a: [9, 9], b: [9, 17]}
      data: {integers: {integers: [-2, 2]}, normal: &normal {normal: [0, 1]}}
    inputs:
      a: {dtype: $dtype, shape: $form.a, random: $data}
      b: {dtype: $dtype, shape: $form.b, random: $data}
    compute: einsum($form.equation, a, b)

  - name: einsum_of_three
    description: With small integers, every order of the two products is exact.
    inputs:
      a: &square {dtype: $dtype, shape: [7, 7], random: {integers: [-1, 1]}}
      b: *square
      c: *square
    compute: einsum("ij,kj,kl->li", a, b, c)

  - name: einsum_gradient
    inputs:
      a: {dtype: $dtype, shape: [3, 9, 17], random: *normal}
      b: {dtype: $dtype, shape: [5, 17], random: *normal}
      dy: {dtype: $dtype, shape: [5, 3, 9], random: *normal}
    compute: da, db = vjp(einsum("bij,kj->kbi", a, b), [a, b], dy)
