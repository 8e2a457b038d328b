"""Triton kernels as they are usually written. Each takes a `fault` to plant, so that a test can fail."""

import torch
import triton
import triton.language as tl


@triton.jit
def _softmax(x, y, row_stride, length, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside = columns < length
    logits = tl.load(x + row * row_stride + columns, inside, 0.0 if FAULT else -float("inf")).to(tl.float32)
    terms = tl.exp(logits - tl.max(logits, 0))
    tl.store(y + row * length + columns, terms / tl.sum(terms, 0), inside)


def softmax(x, fault=False):
    """The fault: the padding is 0, and takes part in the sum."""
    assert x.stride(1) == 1
    y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    _softmax[(len(x),)](x, y, x.stride(0), x.shape[1], triton.next_power_of_2(x.shape[1]), fault)
    return y


@triton.jit
def _rms_norm(x, weight, y, inverses, length, eps, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside = columns < length
    values = tl.load(x + row * length + columns, inside, 0.0).to(tl.float32)
    inverse = tl.rsqrt(tl.sum(values * values, 0) / length + eps)
    tl.store(inverses + row, inverse)
    tl.store(y + row * length + columns, values * inverse * tl.load(weight + columns, inside).to(tl.float32), inside)


@triton.jit
def _rms_norm_backward(grad, x, weight, inverses, by_x, by_weight, length, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)
    inside, inverse = columns < length, tl.load(inverses + row)
    normed = tl.load(x + row * length + columns, inside, 0.0).to(tl.float32) * inverse
    incoming = tl.load(grad + row * length + columns, inside, 0.0).to(tl.float32)
    scaled = incoming * tl.load(weight + columns, inside, 0.0).to(tl.float32)
    along = tl.sum(scaled * normed, 0) / (BLOCK if FAULT else length)
    tl.store(by_x + row * length + columns, (scaled - normed * along) * inverse, inside)
    tl.atomic_add(by_weight + columns, incoming * normed, inside)


class _RmsNorm(torch.autograd.Function):
    @staticmethod
    def forward(context, x, weight, fault):
        y, inverses = torch.empty_like(x), x.new_empty(len(x), dtype=torch.float32)
        _rms_norm[(len(x),)](x, weight, y, inverses, x.shape[1], 1e-6, triton.next_power_of_2(x.shape[1]))
        context.save_for_backward(x, weight, inverses)
        context.fault = fault
        return y

    @staticmethod
    def backward(context, grad):
        x, weight, inverses = context.saved_tensors
        by_x, by_weight = torch.empty_like(x), torch.zeros_like(weight, dtype=torch.float32)
        sizes = x.shape[1], triton.next_power_of_2(x.shape[1])
        _rms_norm_backward[(len(x),)](grad.contiguous(), x, weight, inverses, by_x, by_weight, *sizes, context.fault)
        return by_x, by_weight.to(weight.dtype), None


def rms_norm(x, weight, fault=False):
    """The fault: the backward's mean is over the padded length."""
    return _RmsNorm.apply(x.contiguous(), weight.contiguous(), fault)


@triton.jit
def _swiglu(gate, up, size, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = places < (size - 1 if FAULT else size)
    x = tl.load(gate + places, inside).to(tl.float32)
    tl.store(gate + places, x * tl.sigmoid(x) * tl.load(up + places, inside).to(tl.float32), inside)


def swiglu_in_place(gate, up, fault=False):
    """The fault: the last element is left out."""
    assert gate.is_contiguous() and up.is_contiguous()
    _swiglu[(triton.cdiv(gate.numel(), 1024),)](gate, up, gate.numel(), 1024, fault)


@triton.jit
def _matmul(a, b, c, M, N, K, PRECISION: tl.constexpr, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    total = tl.zeros((BLOCK, BLOCK), tl.float32)
    for start in range(0, K, BLOCK):
        terms = start + tl.arange(0, BLOCK)
        left = tl.load(a + rows * K + terms[None, :], (rows < M) & (terms[None, :] < K), 0.0)
        right = tl.load(b + terms[:, None] * N + columns, (terms[:, None] < K) & (columns < N), 0.0)
        total = tl.dot(left, right, total, input_precision=PRECISION)
        if FAULT:
            total = total.to(tl.bfloat16).to(tl.float32)
    tl.store(c + rows * N + columns, total, (rows < M) & (columns < N))


def matmul(a, b, precision="ieee", fault=False):
    """The fault: the partial sums are kept in bfloat16."""
    c = a.new_empty(len(a), b.shape[1])
    grid = triton.cdiv(len(a), 64), triton.cdiv(b.shape[1], 64)
    _matmul[grid](a.contiguous(), b.contiguous(), c, *c.shape, len(b), precision, 64, fault)
    return c


@triton.jit
def _attention(q, k, v, out, length, scale, HEAD: tl.constexpr, BLOCK: tl.constexpr, FAULT: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    features = tl.program_id(1) * length * HEAD + tl.arange(0, HEAD)[None, :]
    queries = tl.load(q + features + rows * HEAD, rows < length, 0.0)
    most, total = tl.full((BLOCK,), -float("inf"), tl.float32), tl.zeros((BLOCK,), tl.float32)
    mixed = tl.zeros((BLOCK, HEAD), tl.float32)
    for start in range(0, (tl.program_id(0) + 1) * BLOCK, BLOCK):
        places = start + tl.arange(0, BLOCK)
        keys = tl.load(k + features + places[:, None] * HEAD, places[:, None] < length, 0.0)
        values = tl.load(v + features + places[:, None] * HEAD, places[:, None] < length, 0.0)
        scores = tl.dot(queries, tl.trans(keys), input_precision="ieee") * (scale * 1.4426950408889634)
        scores = tl.where(places[None, :] <= rows, scores, -float("inf"))
        new_most = tl.maximum(most, tl.max(scores, 1))
        weights, shrink = tl.exp2(scores - new_most[:, None]), tl.exp2(most - new_most)
        total = (total if FAULT else total * shrink) + tl.sum(weights, 1)
        mixed = tl.dot(weights.to(values.dtype), values, mixed * shrink[:, None], input_precision="ieee")
        most = new_most
    tl.store(out + features + rows * HEAD, mixed / total[:, None], rows < length)


def causal_attention(q, k, v, fault=False):
    """The fault: the running sum is not rescaled for a new maximum."""
    q, k, v = (x.contiguous() for x in (q, k, v))
    out, (length, head) = torch.empty_like(q), q.shape[-2:]
    _attention[triton.cdiv(length, 32), q.numel() // (length * head)](q, k, v, out, length, head**-0.5, head, 32, fault)
    return out
