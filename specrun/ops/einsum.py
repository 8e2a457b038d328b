"""`einsum`, as matrix products from left to right."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from string import ascii_lowercase

from specrun.numerics.formats import Shape, TensorType
from specrun.ops import parameters as read
from specrun.ops.base import NUMBERS, Expanded, Op, common_dtype, require
from specrun.ops.parameters import Parameter
from specrun.ops.sampling import Arguments, Sampler
from specrun.ops.symbol import Symbol, ops, sliced

type Labels = list[str]
"""A label for each axis: its letter or, for one under the ellipsis, its distance from the last of those."""

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")


def _labels(term: str, unnamed: int) -> Labels:
    before, ellipsis, after = term.partition("...")
    return [*before, *map(str, reversed(range(unnamed if ellipsis else 0))), *after]


def read_equation(equation: str, shapes: Sequence[Shape]) -> tuple[list[Labels], Labels, dict[str, int]]:
    """The labels of the operands and of the result, and each label's size."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    require(all(map(_TERM.fullmatch, [*terms, right])), f"cannot read {equation!r}; write it as 'ij,jk->ik'", "value")
    require(len(terms) == len(shapes), f"the equation has {len(terms)} operands, not {len(shapes)}", "value")
    operands, sizes = [], dict[str, int]()
    for term, shape in zip(terms, shapes, strict=True):
        operands.append(_labels(term, len(shape) - len(term.replace("...", ""))))
        require(len(operands[-1]) == len(shape), f"{term!r} does not fit the shape {list(shape)}")
        own = dict(zip(operands[-1], shape, strict=True))
        require(tuple(map(own.get, operands[-1])) == shape, f"a diagonal of {list(shape)} has sides that differ")
        for label, size in own.items():
            known = sizes.setdefault(label, size)
            require(1 in (size, known) or size == known, f"one axis has the sizes {known} and {size}")
            sizes[label] = size if known == 1 else known
    if not arrow:
        right = "..." + "".join(sorted(x for x, count in Counter(left).items() if x.isalpha() and count == 1))
    result = _labels(right, sum(map(str.isdigit, sizes)))
    require(
        len(set(result)) == len(result) and sizes.keys() >= set(result),
        "each letter of the result occurs once in it, and in an operand",
        "value",
    )
    return operands, result, sizes


def _arranged(x: Symbol, labels: Labels, order: Labels) -> Symbol:
    return x if labels == order else ops.transpose(x, tuple(map(labels.index, order)))


def _reduced(x: Symbol, labels: Labels, needed: set[str], sizes: dict[str, int]) -> tuple[Symbol, Labels]:
    """An operand at its full size, with its diagonals taken and the axes that nothing else needs summed."""
    while repeated := [label for label in labels if labels.count(label) > 1]:
        first = labels.index(repeated[0])
        pair = first, labels.index(repeated[0], first + 1)
        others, side = [axis for axis in range(len(labels)) if axis not in pair], x.shape[first]
        square = ops.transpose(x, (*others, *pair))
        x = sliced(ops.reshape(square, (*square.shape[:-2], side * side)), -1, step=side + 1)
        labels = [*(labels[axis] for axis in others), repeated[0]]
    if (shape := tuple(sizes[label] for label in labels)) != x.shape:
        x = ops.broadcast_to(x, shape)
    if alone := tuple(axis for axis, label in enumerate(labels) if label not in needed):
        x = ops.sum(x, alone)
    return x, [label for label in labels if label in needed]


class Einsum(Expanded):
    name, family, variadic = "einsum", "product", True
    summary = 'sums of products in Einstein\'s notation, over a list of tensors: `einsum("ij,jk->ik", [a, b])`'
    parameters = (Parameter("equation", read.text), Parameter("tensors"))

    def infer(self, *operands: TensorType, equation: str) -> TensorType:
        _, result, sizes = read_equation(equation, [x.shape for x in operands])
        return TensorType(common_dtype(NUMBERS, *operands), tuple(sizes[label] for label in result))

    def decompose(self, *operands: Symbol, equation: str) -> Symbol:
        terms, result, sizes = read_equation(equation, [x.shape for x in operands])

        def grouped(x: Symbol, labels: Labels, *groups: Labels) -> Symbol:
            shape = tuple(math.prod(sizes[label] for label in group) for group in groups)
            return ops.reshape(_arranged(x, labels, [label for group in groups for label in group]), shape)

        a, of_a = _reduced(operands[0], terms[0], set(result).union(*terms[1:]), sizes)
        for position in range(1, len(operands)):
            later = set(result).union(*terms[position + 1 :])
            b, of_b = _reduced(operands[position], terms[position], later.union(of_a), sizes)
            rows, columns = [x for x in of_a if x not in of_b], [x for x in of_b if x not in of_a]
            batch, inner = ([x for x in of_a if x in of_b and (x in later) == kept] for kept in (True, False))
            left, right = grouped(a, of_a, batch, rows, inner), grouped(b, of_b, batch, inner, columns)
            product = ops.matmul(left, right) if left.shape[-1] != 1 else left * right
            of_a = [*batch, *rows, *columns]
            a = ops.reshape(product, tuple(sizes[label] for label in of_a))
        return _arranged(a, of_a, result)

    def sample(self, draw: Sampler) -> Arguments:
        x = draw.operand(NUMBERS, (1, 4))
        sizes = dict(zip(ascii_lowercase, (*x.shape, draw.size()), strict=False))
        letters = list(sizes)
        terms = [letters[:-1]]
        if draw.flag(0.9):
            terms.append([letters[i] for i in draw.permutation(len(letters))[: draw.between(1, 3)]])
        used = sorted(set().union(*terms))
        result = "".join(used[i] for i in draw.permutation(len(used))[: draw.between(len(used) // 2, len(used))])
        tensors = tuple(x.like([sizes[letter] for letter in term]) for term in terms)
        return {"equation": f"{','.join(map(''.join, terms))}->{result}", "tensors": tensors}


OPS: list[Op] = [Einsum()]
