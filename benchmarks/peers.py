"""Faults caught, false alarms and time of `assert_accurate`, beside two rules that kernel authors use today.

    python benchmarks/peers.py

`assert_close` has its default tolerances and a float64 reference. FlashAttention's rule admits twice the largest
error of the plain implementation in the same dtype. Which kernels are sound is model-labelled.
"""

import time
from collections import Counter

import torch
import torch.nn.functional as F

import specrun


def wide(function):
    """The kernel that computes in float32 and rounds once."""
    return lambda *inputs, **options: function(*(x.float() for x in inputs), **options).to(inputs[0].dtype)


def product(a, b, terms=None):
    return a[:, :terms] @ b[:terms]


def split_product(a, b, part):
    return sum(x @ y for x, y in zip(a.split(part, 1), b.split(part)))


def rms_norm(x, w, count=0, epsilon=1e-6):
    return w * (x.float() * torch.rsqrt(x.float().square().sum(-1, True) / (x.shape[-1] - count) + epsilon)).to(x.dtype)


def softmax(x, temperature=1.0, keys=None):
    terms = (x * temperature - (x * temperature).amax(-1, True)).exp()
    return terms / terms[..., :keys].sum(-1, True)


def attention(q, k, v, scale=1 / 8, diagonal=0, weights=None):
    seen = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril(diagonal + k.shape[-2] - q.shape[-2])
    p = (q @ k.mT * scale).masked_fill(~seen, -torch.inf).softmax(-1)
    return (p if weights is None else (p * 64).to(weights).to(p.dtype) / 64) @ v


def mlp(x, up, down, activation=F.gelu):
    return activation(x @ up) @ down


def with_options(function, **options):
    return lambda *inputs: wide(function)(*inputs, **options)


def one_row_scaled(function, factor):
    def kernel(*inputs):
        result = function(*inputs)
        result[-1] *= factor
        return result

    return wide(kernel)


# The expression, the shapes, the plain implementation, other sound ones, and faulty ones.
PROGRAMS = [
    (
        "x @ w",
        {"x": (32, 2048), "w": (2048, 32)},
        product,
        [wide(lambda a, b: split_product(a, b, 256))],
        [with_options(product, terms=-1), lambda a, b: split_product(a, b, 256), one_row_scaled(product, 1.01)],
    ),
    (
        "rms_norm(x, w, epsilon=1e-6)",
        {"x": (32, 512), "w": (512,)},
        rms_norm,
        [lambda x, w: F.rms_norm(x, (512,), w, 1e-6)],
        [with_options(rms_norm, count=4), with_options(rms_norm, epsilon=1e-2), one_row_scaled(rms_norm, 1.05)],
    ),
    (
        "softmax(x)",
        {"x": (16, 1024)},
        softmax,
        [lambda x: x.softmax(-1)],
        [
            with_options(softmax, temperature=1.01),
            with_options(softmax, keys=-16),
            lambda x: x.softmax(-1).float().mul(1024).round().div(1024).to(x.dtype),
        ],
    ),
    (
        "attention(q, k, v, causal=bottom_right)",
        {"q": (1, 1, 64, 64), "k": (1, 1, 256, 64), "v": (1, 1, 256, 64)},
        attention,
        [lambda q, k, v: F.scaled_dot_product_attention(q, k, v, torch.ones(64, 256, dtype=torch.bool).tril(192))],
        [
            with_options(attention, scale=1 / 7.9),
            with_options(attention, diagonal=1),
            with_options(attention, weights=torch.float8_e4m3fn),
        ],
    ),
    (
        "gelu(x @ w) @ w2",
        {"x": (32, 128), "w": (128, 256), "w2": (256, 128)},
        mlp,
        [lambda x, a, b: wide(F.gelu)(x @ a) @ b],
        [
            with_options(mlp, activation=lambda h: h * torch.sigmoid(1.702 * h)),
            with_options(mlp, activation=lambda h: F.gelu(h) * 1.01),
            one_row_scaled(mlp, 1.03),
        ],
    ),
]
DATA = {
    "normal": torch.randn,
    "channel means": lambda shape: torch.randn(shape) + torch.randn(shape[-1]),
    "outlier channels": lambda shape: torch.randn(shape) * torch.where(torch.arange(shape[-1]) % 61 == 7, 6, 1),
}


def by_specrun(got, expression, plain, inputs):
    specrun.assert_accurate(got, expression, **inputs)


def by_assert_close(got, expression, plain, inputs):
    torch.testing.assert_close(got, plain(*(x.double() for x in inputs.values())).to(got.dtype))


def by_flash_attention(got, expression, plain, inputs):
    exact = plain(*(x.double() for x in inputs.values()))
    assert (got - exact).abs().max() <= 2 * (plain(*inputs.values()) - exact).abs().max()


def questions():
    torch.manual_seed(0)
    for expression, shapes, plain, sound, faulty in PROGRAMS:
        for dtype in torch.bfloat16, torch.float16:
            for data in DATA.values():
                weights = {name: torch.randn(x) / x[0] ** 0.5 for name, x in shapes.items() if name.startswith("w")}
                inputs = {name: weights.get(name, data(shape)).to(dtype) for name, shape in shapes.items()}
                for is_sound, kernels in ((True, [plain, wide(plain), *sound]), (False, faulty)):
                    yield from ((is_sound, (kernel(*inputs.values()), expression, plain, inputs)) for kernel in kernels)


if __name__ == "__main__":
    asked = list(questions())
    count = Counter(is_sound for is_sound, _ in asked)
    for rule in by_specrun, by_assert_close, by_flash_attention:
        failed, seconds = Counter(), Counter()
        for is_sound, arguments in asked:
            start = time.perf_counter()
            try:
                rule(*arguments)
            except AssertionError:
                failed[is_sound] += 1
            seconds[is_sound] += time.perf_counter() - start
        print(
            f"{rule.__name__}: {failed[False]} of {count[False]} faults caught, {failed[True]} of {count[True]} false "
            f"alarms, {1000 * seconds[True] / count[True]:.1f} ms for a sound result"
        )
