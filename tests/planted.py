"""Sound and faulty kernels, for ops of every family. Each is listed with its op and the dtypes that it takes."""

import numpy as np
from ml_dtypes import bfloat16
from scipy.special import erf

f32 = np.float32
SOUND, FAULTY = {}, {}


def listed(table, op, *dtypes):
    def add(function):
        table[function.__name__] = op, dtypes or ("float32",), function
        return function

    return add


def sound(*arguments):
    return listed(SOUND, *arguments)


def faulty(*arguments):
    return listed(FAULTY, *arguments)


@sound("exp", "float16", "bfloat16")
def exp_through_float32(x):
    return np.exp(x.astype(f32)).astype(x.dtype)


@sound("divide")
def divide_by_a_wide_reciprocal(x, y):
    return (x * (1 / y.astype(np.float64))).astype(f32)


@sound("sigmoid")
def sigmoid_as_written(x):
    one = x.dtype.type(1)
    return one / (one + np.exp(-x))


@sound("gelu", "float32", "float16")
def gelu_by_erf(x):
    wide = x.astype(f32)
    return (wide * f32(0.5) * (1 + erf(wide * f32(0.5**0.5)))).astype(x.dtype)


@sound("logaddexp")
def logaddexp_by_log1p(x, y):
    return np.where(x == y, x + np.log(f32(2)), np.maximum(x, y) + np.log1p(np.exp(-np.abs(x - y))))


@sound("mean", "float32", "bfloat16")
def mean_of_quotients(x, axis, keepdims):
    count = x.size // max(np.sum(x, axis, keepdims=True).size, 1)
    return (np.sum(x.astype(f32) / f32(count), axis, keepdims=keepdims) + f32(0) / f32(count)).astype(x.dtype)


@sound("cumsum")
def cumsum_by_doubling(x, axis):
    x, shift = np.moveaxis(x, axis, 0).copy(), 1
    while shift < len(x):
        x[shift:], shift = x[shift:] + x[:-shift], 2 * shift
    return np.moveaxis(x, 0, axis)


@sound("var")
def variance_by_welford(x, axis):
    if not isinstance(axis, int):
        return np.var(x, axis)
    mean = squares = f32(0)
    for count, value in enumerate(np.moveaxis(x, axis, 0), 1):
        delta = value - mean
        mean = mean + delta / f32(count)
        squares = squares + delta * (value - mean)
    return squares / f32(count)


@sound("logsumexp")
def logsumexp_with_the_maximum(x, axis):
    top = np.max(x, axis, keepdims=True, initial=-np.inf)
    top = np.where(np.isinf(top), 0, top)
    return np.log(np.exp(x - top).sum(axis)) + top.squeeze(axis)


@sound("rms_norm", "float32", "bfloat16", "float16")
def rms_norm_in_float32(x, scale, epsilon):
    wide = x.astype(f32)
    y = (wide / np.sqrt((wide * wide).mean(-1, keepdims=True) + f32(epsilon))).astype(x.dtype)
    return y if scale is None else (y.astype(f32) * scale.astype(f32)).astype(x.dtype)


def flash(q, k, v, rescale=True, keys=None):
    k, v = (np.repeat(x.astype(f32), q.shape[1] // k.shape[1], 1)[:, :, :keys] for x in (k, v))
    top, total, y = f32(-np.inf), f32(0), f32(0)
    for start in range(0, k.shape[2], 16):
        scores = q.astype(f32) @ k[:, :, start : start + 16].mT * f32(q.shape[3] ** -0.5)
        new_top = np.maximum(top, scores.max(-1, keepdims=True))
        weights, factor = np.exp(scores - new_top), np.exp(top - new_top)
        total = total * factor + weights.sum(-1, keepdims=True)
        y = y * (factor if rescale else 1) + weights.astype(q.dtype).astype(f32) @ v[:, :, start : start + 16]
        top = new_top
    return (y / total).astype(q.dtype)


@sound("attention", "float32", "bfloat16", "float16")
def flash_attention(q, k, v):
    return flash(q, k, v)


def taps(x, w):
    height, width = x.shape[1] - w.shape[0] + 1, x.shape[2] - w.shape[1] + 1
    pairs = np.ndindex(*w.shape[:2])
    return [x[:, i : i + height, j : j + width].astype(f32) @ w[i, j].astype(f32) for i, j in pairs]


def padded(x, w, padding, *, extra_first=False):
    if padding not in ("SAME", "VALID"):
        return np.pad(x, [(0, 0), *padding, (0, 0)])
    pairs = [((n - 1) // 2, n // 2)[:: -1 if extra_first else 1] for n in w.shape[:2]]
    return np.pad(x, [(0, 0), *pairs, (0, 0)]) if padding == "SAME" else x


@sound("conv2d", "float32", "bfloat16")
def convolution_tap_by_tap(x, w, padding):
    return sum(taps(padded(x, w, padding), w)).astype(x.dtype)


@sound("matmul", "float32")
def four_products_of_halves(a, b):
    heads = [np.where(np.isfinite(x), (x.view(np.uint32) >> 12 << 12).view(f32), 0) for x in (a.copy(), b.copy())]
    parts = [[head, np.where(np.isfinite(x), x - head, 0)] for x, head in zip((a, b), heads)]
    plain, split = a @ b, sum(x @ y for x in parts[0][::-1] for y in parts[1][::-1])
    return np.where(np.isfinite(plain), split, plain)


@sound("maximum", "float32", "bfloat16")
def maximum_by_select(x, y):
    return np.where((x > y) | (x != x), x, y)


@faulty("expm1")
def expm1_as_exp(x):
    return np.exp(x) - 1


@faulty("exp")
def exp_clamps_its_argument(x):
    return np.exp(np.clip(x, -87, 88))


@faulty("sin")
def sin_reduces_in_float64(x):
    return np.sin(np.fmod(x.astype(np.float64), 2 * np.pi)).astype(f32)


@faulty("rsqrt")
def rsqrt_to_14_bits(x):
    y = np.asarray(1 / np.sqrt(x))
    return np.where(np.isfinite(y), (y.view(np.uint32) >> 9 << 9).view(f32), y)


@faulty("round")
def round_half_away(x):
    return np.copysign(np.floor(np.abs(x.astype(np.float64)) + 0.5), x).astype(f32)


@faulty("negative")
def negative_as_subtraction(x):
    return 0 - x


@faulty("relu", "bfloat16")
def relu_drops_nan(x):
    return np.where(x > 0, x, bfloat16(0))


@faulty("softplus")
def softplus_overflows(x):
    return np.log1p(np.exp(x))


@faulty("sigmoid")
def sigmoid_as_a_ratio(x):
    return np.exp(x) / (1 + np.exp(x))


@faulty("gelu", "float16")
def gelu_in_its_tanh_form(x):
    x = x.astype(f32)
    return (x / 2 * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))).astype(np.float16)


@faulty("abs")
def abs_skips_a_ragged_tail(x):
    y = np.abs(x).ravel()
    y[len(y) // 16 * 16 or len(y) :] = 0
    return y.reshape(x.shape)


@faulty("hypot")
def hypot_overflows(x, y):
    return np.where(np.isinf(x) | np.isinf(y), np.inf, np.sqrt(x * x + y * y))


@faulty("remainder", "int32")
def remainder_as_fmod(x, y):
    return np.fmod(x, y)


@faulty("less", "int64")
def less_through_float64(x, y):
    return x.astype(np.float64) < y.astype(np.float64)


@faulty("add", "bfloat16")
def add_truncates(x, y):
    return (np.asarray(x.astype(f32) + y.astype(f32)).view(np.uint32) >> 16).astype(np.uint16).view(bfloat16)


@faulty("fma")
def fma_rounds_twice(a, b, c):
    return a * b + c


@faulty("where", "bool")
def where_by_multiplying(c, x, y):
    return (c * x + ~c * y).astype(x.dtype)


@faulty("max")
def max_starts_from_zero(x, axis, keepdims):
    return np.max(x, axis, keepdims=keepdims, initial=0)


@faulty("argmax")
def argmax_takes_the_last(x, axis, keepdims):
    return (x.size if axis is None else x.shape[axis]) - 1 - np.argmax(np.flip(x, axis), axis, keepdims=keepdims)


@faulty("mean", "float16")
def mean_sums_in_float16(x, axis, keepdims):
    total = np.sum(x.astype(f32), axis, keepdims=keepdims)
    return (total.astype(np.float16) / (x.size / max(total.size, 1))).astype(np.float16)


@faulty("var")
def variance_in_one_pass(x, axis):
    return np.mean(x * x, axis) - np.mean(x, axis) ** 2


@faulty("log_softmax")
def log_of_softmax(x, axis):
    terms = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return np.log(terms / terms.sum(axis, keepdims=True))


@faulty("rms_norm")
def rms_norm_adds_epsilon_outside(x, epsilon):
    return x / (np.sqrt((x * x).mean(-1, keepdims=True)) + f32(epsilon))


@faulty("rms_norm", "float16")
def rms_norm_squares_in_float16(x, epsilon):
    return (x / np.sqrt((x * x).astype(f32).mean(-1, keepdims=True) + f32(epsilon))).astype(np.float16)


@faulty("layer_norm")
def layer_norm_with_unbiased_variance(x, epsilon):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True, ddof=1) + f32(epsilon))


@faulty("attention", "bfloat16")
def attention_forgets_to_rescale(q, k, v):
    return flash(q, k, v, rescale=False)


@faulty("attention", "bfloat16")
def attention_drops_one_key_of_many(q, k, v):
    return flash(q, k, v, keys=-1 if k.shape[2] > 1000 else None)


@faulty("conv2d")
def convolution_pads_the_wrong_side(x, w, padding):
    return sum(taps(padded(x, w, padding, extra_first=True), w))


@faulty("conv2d", "bfloat16")
def convolution_rounds_each_tap(x, w, padding):
    return sum(tap.astype(bfloat16).astype(f32) for tap in taps(padded(x, w, padding), w)).astype(bfloat16)


@faulty("quantize")
def quantize_wraps(x, scale, zero_point, dtype):
    return (np.rint(np.clip(x / scale, -1e6, 1e6)).astype(np.int32) + zero_point.astype(np.int32)).astype(dtype)
