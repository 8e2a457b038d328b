"""The patterns that compilers replace with a fused kernel, and near misses that they must leave alone."""

import re

from specrun.hunt.chance import Chance
from specrun.hunt.sizes import Profile, lengths
from specrun.numerics.formats import DType, TensorType
from specrun.program.compute import read_compute
from specrun.program.graph import Program
from specrun.spec.matrix import Combination

_CHOICE = re.compile(r"\{([^{}]*)\}")
_PATTERNS = [
    # The inputs, each with a letter for each axis; and the program, where {a|b} is a in the pattern and b in a miss.
    (
        "q:bhnd k:bhnd v:bhnd m:nn",
        "s = matmul(q, k, transpose_b=true) {*|/|+} {0.125|3}{| + m| - m| * m}\n"
        "{softmax|log_softmax|sigmoid}(s{|, axis=-2|, axis=1}) @ {v|k}",
    ),
    (
        "q:bhnn k:bhnn v:bhnn",
        "softmax(q @ transpose(k, {[0, 1, 3, 2]|[0, 1, 2, 3]}) {/ 8|* -0.5}) @ {v|transpose(v, [0, 1, 3, 2])}",
    ),
    (
        "x:bnn w:n c:n",
        "d = x - mean(x, axis={-1|1|0}, keepdims=true)\n"
        "v = {mean|sum}({d * d|d ** 2|x * x|abs(d)}, axis={-1|1}, keepdims=true)\n"
        "{d|x} / {sqrt(v + 1e-5)|(sqrt(v) + 1e-2)|(v + 1e-2)} * w {+|-} c",
    ),
    ("x:bnn w:n", "x * rsqrt({mean|sum}(x {*|**} {x|2}, axis={-1|1|0}, keepdims=true) + {1e-6|0.5}) * {w|(w + 1)}"),
    (
        "x:nn",
        "e = exp(x - {max|min|mean}(x, axis={-1|0}, keepdims=true))\ne / {sum|mean}(e, axis={-1|0}, keepdims=true)",
    ),
    ("x:bn", "log({softmax(x)|softmax(x, axis=0)|sigmoid(x)|exp(x) + 1|sum(exp(x), axis=-1)})"),
    ("x:bn z:bn", "{x|z} * {0.5|0.6} * ({1|2} + erf({x|z} {/ 1.4142135623730951|* 0.7071067811865476|/ 1.5}))"),
    ("x:bn", "0.5 * x * (1 + tanh({0.7978845608028654|0.8} * (x {+|-} {0.044715|0.05} * x ** {3|2})))"),
    ("x:bn z:bn", "{x|z} * sigmoid({x|x * 1.702|-x}){| * z| + z}"),
    ("x:mk w:kn c:n r:mn", "{relu|gelu|tanh|abs}(x @ w {+|-|*} {c|r|c * 2}){| + r| * r}"),
    ("x:mk w:kk u:kk", "{x @ w + x @ u|(x @ w) @ u|(x * 3) @ w / 3|concat([x @ w, x @ u], axis=-1)|x @ (w * u)}"),
    (
        "x:bnnc w:ffcc g:c c:c",
        "{relu|sigmoid|abs}(conv2d(x, w, padding='SAME') {*|/|+} {g|(abs(g) + 1)} {+|-} c{| + x})",
    ),
    ("x:bn z:bn", "{(x + z) - z|x * z / z|x - x + z|x * 0 + z|x / x * z|sqrt(x * x)|exp(log(abs(x)))|-(x - z)|x + 0}"),
    ("x:bn z:bn", "where(x {>|>=|<|!=} {z|0}, {x|x * 0.1}, {z|0|-x})"),
    ("x:bn", "{minimum|maximum}({maximum|minimum}(x {+ 3|* 2}, {0|7}), {6|-1}) {* x|+ x} / 6"),
    ("x:bn z:bn", "cast(cast(x {*|+} z, {bfloat16|float16|int32|float64}), DTYPE) {+|-|*} {x|z}"),
    ("x:bmn", "{sum|mean|max}(transpose(x {* 3|* -3|+ 1}, {[0, 2, 1]|[2, 0, 1]|[1, 0, 2]})[{:|::2|1:}], axis={-1|0})"),
]


def draw_pattern(chance: Chance, dtype: DType, profile: Profile) -> Program:
    """A pattern as it is, or with a part or two changed. Raises one of `UNFIT` if the changes do not go together."""
    heading, text = chance.choice(_PATTERNS)
    axes = dict(entry.split(":") for entry in heading.split())
    letters = sorted(set("".join(axes.values())))
    sizes = dict(zip(letters, lengths(chance, profile, len(letters)), strict=True))
    types = {name: TensorType(dtype, tuple(sizes[letter] for letter in shape)) for name, shape in axes.items()}
    changes = chance.choice((0, 1, 1, 2)) / len(_CHOICE.findall(text))

    def chosen(match: re.Match[str]) -> str:
        usual, *others = match[1].split("|")
        return chance.choice(others) if chance.happens(changes) else usual

    computation = read_compute(_CHOICE.sub(chosen, text).replace("DTYPE", dtype.name), types, Combination(), {})
    if computation.rejection:
        raise computation.rejection
    return computation.program()
