"""Fourier transforms, as products with their matrices. ONNX keeps the real and imaginary parts along a last axis."""

import math

import numpy as np

from specrun.importers.onnx.call import Call, along, converted, reshaped, rule
from specrun.ops.symbol import Symbol, ops, promoted, sliced


def _transformed(call: Call, x: Symbol, length: int, *, inverse: bool, one_sided: bool) -> Symbol:
    """Along the last axis but one, which is cut or padded with zeros to the length."""
    is_to_real = inverse and one_sided
    half = length // 2 + 1
    wide = promoted(sliced(x, -2, 0, half if is_to_real else length))
    (count, parts), bins = wide.shape[-2:], half if one_sided and not inverse else length
    turns = np.outer(np.arange(count), np.arange(bins)) % length / length
    matrix = np.exp(2j * np.pi * turns) / length if inverse else np.exp(-2j * np.pi * turns)
    if is_to_real:
        # Each bin stands for its mirror image too, unless it is its own.
        matrix = matrix * np.where(2 * np.arange(count) % length, 2, 1)[:, None]
    by_part = np.stack([matrix, 1j * matrix][:parts], 1)
    reals = by_part.real[..., None] if is_to_real else np.stack([by_part.real, by_part.imag], -1)
    rows = reshaped(wide, math.prod(wide.shape[:-2]), count * parts)
    y = ops.matmul(rows, ops.may_round(call.constant(reals.reshape(count * parts, -1), wide.dtype)))
    # A fast transform mixes all elements in each of its stages, even into a result whose own terms are zero.
    size = ops.sqrt(ops.sum(ops.square(rows), -1, True)) * (2 * math.log2(2 * length) * np.abs(matrix).max().item())
    y = ops.may_cancel(y, ops.broadcast_to(size, y.shape))
    return converted(reshaped(y, *wide.shape[:-2], *reals.shape[-2:]), x.dtype)


@rule("DFT")
def fourier_transform(call: Call, x: Symbol, *_: Symbol | None) -> Symbol:
    rank, inverse, one_sided = len(x.shape), bool(call["inverse"]), bool(call["onesided"])
    order = list(range(rank))
    axis = order[call.one("axis", -2)]
    order[axis], order[-2] = order[-2], order[axis]
    length = call.one("dft_length", 2 * (x.shape[axis] - 1) if inverse and one_sided else x.shape[axis])
    y = _transformed(call, ops.transpose(x, tuple(order)), length, inverse=inverse, one_sided=one_sided)
    return ops.transpose(y, tuple(order))


@rule("STFT")
def short_time_transform(call: Call, x: Symbol, _: Symbol, window: Symbol | None = None, *__: Symbol | None) -> Symbol:
    length = call.one("frame_length", window and window.shape[0])
    starts = np.arange(0, x.shape[1] - length + 1, call.one("frame_step"))
    frames = ops.take(reshaped(x, *x.shape[:2], -1), call.constant(starts[:, None] + np.arange(length)), 1)
    frames = frames if window is None else frames * along(window, 0, 2)
    return _transformed(call, frames, length, inverse=False, one_sided=bool(call["onesided"]))
