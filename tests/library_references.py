"""Reference functions in the manner of the tests of vLLM, Liger, FlashAttention and DeepGEMM.

Each entry of REFERENCES is a function, and what makes its arguments from a source of normal tensors.
"""

import math

import pytest
import torch
import torch.nn.functional as F

from specrun import InconclusiveError, assert_accurate

REFERENCES = {}
FLOAT8 = torch.float8_e4m3fn


def taking(make):
    def register(function):
        REFERENCES[function.__name__] = function, make
        return function

    return register


def arguments_of(name, dtype, device="cpu"):
    torch.manual_seed(0)
    arguments = REFERENCES[name][1](lambda *shape, deviation=1.0: (torch.randn(*shape) * deviation).to(dtype))
    return [x.to(device) if isinstance(x, torch.Tensor) else x for x in arguments]


def assert_fails(assertion, *args, **kwargs):
    with pytest.raises(AssertionError) as caught:
        assertion(*args, **kwargs)
    assert not isinstance(caught.value, InconclusiveError), caught.value


def assert_right_verdicts(function, arguments):
    """Its own result and one in float32 pass. One that is 3% too large fails, and so does one wrong element."""

    def results(widen):
        def copy(x):
            is_half = x.dtype in (torch.float16, torch.bfloat16)
            return x.float() if widen and is_half else x.clone()

        found = function(*(copy(x) if isinstance(x, torch.Tensor) else x for x in arguments))
        return [x.detach() for x in (found if isinstance(found, tuple) else (found,))]

    own, wide = results(widen=False), results(widen=True)
    better = [x.to(y.dtype) for x, y in zip(wide, own)]
    spoiled = better[0].flatten().clone()
    spoiled[spoiled.abs().nan_to_num(0, 0).argmax()] /= 4
    for right in (own, better):
        assert_accurate(right, function, *arguments)
    for wrong in ((wide[0] * 1.03).to(own[0].dtype), spoiled.view(own[0].shape)):
        assert_fails(assert_accurate, [wrong, *better[1:]], function, *arguments)


def with_gradients(function, *tensors):
    leaves = [x.detach().requires_grad_() for x in tensors]
    loss = function(*leaves)
    return *torch.autograd.grad(loss, leaves), loss


@taking(lambda n: (n(23, 4, 32), n(12, 16, 2, 32), n(12, 16, 2, 32), [5, 18], [40, 70], torch.randint(12, (2, 5))))
def paged_attention_of_variable_lengths(query, key_cache, value_cache, query_lens, kv_lens, block_tables):
    block_tables, outputs, start = block_tables.cpu().numpy(), [], 0
    _, block_size, heads, size = key_cache.shape
    for i, (query_len, kv_len) in enumerate(zip(query_lens, kv_lens)):
        q = query[start : start + query_len]
        q *= size**-0.5
        blocks = block_tables[i, : -(-kv_len // block_size)]
        k, v = (cache[blocks].view(-1, heads, size)[:kv_len] for cache in (key_cache, value_cache))
        k, v = (torch.repeat_interleave(x, q.shape[1] // heads, dim=1) for x in (k, v))
        scores = torch.einsum("qhd,khd->hqk", q, k).float()
        ones = torch.ones(query_len, kv_len, device=q.device)
        mask = torch.triu(ones, diagonal=kv_len - query_len + 1).bool()
        mask |= torch.triu(ones, diagonal=kv_len - (query_len + 32) + 1).bool().logical_not()
        scores = 50.0 * torch.tanh(scores / 50.0)
        scores.masked_fill_(mask, float("-inf"))
        outputs.append(torch.einsum("hqk,khd->qhd", torch.softmax(scores, dim=-1).to(v.dtype), v))
        start += query_len
    return torch.cat(outputs)


@taking(lambda n: (torch.randint(512, (2, 11)), n(2, 11, 256), n(2, 11, 64)))
def partial_rotary_from_a_cache(positions, query, key):
    steps = torch.arange(0, 32, 2, dtype=torch.float, device=query.device)
    angles = torch.einsum("i,j -> ij", torch.arange(512.0, device=query.device), 1.0 / (10000 ** (steps / 32)))
    cache = torch.cat((angles.cos(), angles.sin()), dim=-1).to(query.dtype)
    cos, sin = cache.index_select(0, positions.flatten()).unsqueeze(-2).chunk(2, dim=-1)

    def turned(x):
        heads = x.view(positions.numel(), -1, 64)
        x1, x2 = heads[..., :32].chunk(2, dim=-1)
        return torch.cat((x1 * cos - x2 * sin, x2 * cos + x1 * sin, heads[..., 32:]), dim=-1).reshape(x.shape)

    return turned(query), turned(key)


@taking(lambda n: (n(16, 512),))
def silu_and_group_quantize(x):
    y = (F.silu(x[..., :256]) * x[..., 256:]).reshape(-1, 128)
    scales = y.abs().max(dim=-1, keepdim=True)[0].clamp(min=1e-10).to(torch.float32) / torch.finfo(FLOAT8).max
    return scales.reshape(16, 2), (y / scales).clamp(min=-448, max=448).to(FLOAT8).reshape(16, 256)


@taking(lambda n: (n(32, 256, deviation=100) + 30,))
def asymmetric_int8_quantize(x):
    high, low = x.float().max(dim=1, keepdim=True)[0], x.float().min(dim=1, keepdim=True)[0]
    scales = (high - low) / 255.0
    zero_points = torch.round(-128.0 - low / scales).to(torch.int32)
    return scales, zero_points, ((x / scales).round() + zero_points).clamp(-128, 127).to(torch.int8)


@taking(lambda n: (n(24, 384).to(FLOAT8), n(200, 384).to(FLOAT8), torch.rand(24, 3), torch.rand(2, 3), n(1).dtype))
def block_scaled_float8_product(a, b, a_scales, b_scales, out_dtype):
    a, b = a.to(torch.float32), b.to(torch.float32)
    c = torch.zeros((len(a), len(b)), dtype=torch.float32, device=a.device)
    for i, a_tile in enumerate(a.split(128, 1)):
        for j, c_tile in enumerate(c.split(128, 1)):
            b_tile = b[j * 128 : (j + 1) * 128, i * 128 : (i + 1) * 128]
            c_tile[:, :] += torch.matmul(a_tile, b_tile.t()) * (a_scales[:, i : i + 1] * b_scales[j][i])
    return c.to(out_dtype)


@taking(lambda n: (n(32, 64), torch.randn(64) / 10))
def grouped_top_k_routing(logits, bias):
    scores = logits.float().sigmoid()
    biased = scores + bias.unsqueeze(0)
    by_group = biased.view(32, 8, -1).topk(2, dim=-1)[0].sum(dim=-1)
    mask = torch.zeros_like(by_group).scatter_(1, torch.topk(by_group, k=3, dim=-1, sorted=False)[1], 1)
    mask = mask.unsqueeze(-1).expand(32, 8, 8).reshape(32, -1)
    ids = torch.topk(biased.masked_fill(~mask.bool(), float("-inf")), k=4, dim=-1)[1]
    weights = scores.gather(1, ids)
    return weights / weights.sum(dim=-1, keepdim=True) * 2.5, ids.to(torch.int32)


@taking(lambda n: (n(20, 4, 64), torch.randn(4, 20).masked_fill(torch.rand(4, 20) < 0.1, math.inf), n(20, 4, 64)))
def merge_attention_states(prefix, prefix_lse, suffix):
    prefix_lse, suffix_lse = prefix_lse.clone(), torch.ones_like(prefix_lse)
    prefix_lse[prefix_lse == torch.inf] = -torch.inf
    most = torch.maximum(prefix_lse, suffix_lse)
    p, s = torch.exp(prefix_lse - most), torch.exp(suffix_lse - most)
    merged = prefix * (p / (p + s)).T.unsqueeze(2) + suffix * (s / (p + s)).T.unsqueeze(2)
    return merged.to(prefix.dtype), torch.log(p + s) + most


@taking(lambda n: (torch.randn(8, 500) * 3, torch.randint(501, (8, 30))))
def repetition_penalties(logits, tokens):
    counts = torch.zeros((8, 501), dtype=torch.long, device=logits.device)
    counts = counts.scatter_add_(1, tokens, torch.ones_like(tokens))[:, :500]
    penalties = torch.where(counts > 0, 1.2, 1.0)
    return logits * torch.where(logits > 0, 1.0 / penalties, penalties) - 0.1 * counts


@taking(lambda n: (torch.randn(8, 500) * 3, torch.randint(5, 50, (8,)), torch.rand(8)))
def top_k_top_p(logits, k, p):
    ordered, order = logits.sort(dim=-1, descending=False)
    ordered.masked_fill_(ordered < ordered.gather(1, (500 - k).unsqueeze(1)), -float("inf"))
    is_cut = ordered.softmax(dim=-1).cumsum(dim=-1) <= 1 - p.unsqueeze(1)
    is_cut[:, -1] = False
    ordered.masked_fill_(is_cut, -float("inf"))
    return ordered.scatter(dim=-1, index=order, src=ordered).softmax(-1)


@taking(lambda n: (n(32, 64), n(300, 64, deviation=0.2), n(32, 300), torch.randint(-100, 300, (32,)).clamp(min=-1)))
def fused_linear_jensen_shannon(hidden, weight, teacher, labels):
    def loss(hidden, weight):
        log_q = torch.log_softmax(F.linear(hidden, weight).float() / 2.0, dim=-1)
        log_p = torch.log_softmax(teacher.float() / 2.0, dim=-1)
        mean = torch.lerp(log_q.exp(), log_p.exp(), 0.5)
        terms = [F.kl_div(mean.log(), x, reduction="none", log_target=True).sum(-1) for x in (log_p, log_q)]
        kept = torch.where(labels != -1, 0.5 * terms[0] + 0.5 * terms[1], 0.0)
        return (kept / (labels != -1).sum().item()).sum()

    return with_gradients(loss, hidden, weight)


@taking(lambda n: (n(4, 12, 32), n(200, 32, deviation=0.2), torch.randint(200, (4, 12)), torch.randn(4) - 70))
def direct_preference_loss(hidden, weight, labels, frozen):
    def loss(hidden, weight):
        logits = 30 * torch.tanh((hidden @ weight.t()).float() / 30)
        ratios = torch.gather(logits.log_softmax(-1), 2, labels.unsqueeze(2)).squeeze(2).sum(-1) - frozen
        z_loss = 1e-4 * torch.logsumexp(logits, -1).pow(2).mean()
        return -F.logsigmoid(0.1 * (ratios[:2] - ratios[2:])).mean() + z_loss

    return with_gradients(loss, hidden, weight)


@taking(lambda n: (n(24, 64), n(64, deviation=0.1), n(256, 64, deviation=0.1), n(24, 128)))
def gemma_norm_and_geglu_backward(x, gain, weight, grad):
    x, gain, weight = (leaf.detach().requires_grad_() for leaf in (x, gain, weight))
    normed = x.float() * torch.rsqrt(x.float().pow(2).mean(-1, keepdim=True) + 1e-6)
    gate, up = F.linear((normed * (1.0 + gain.float())).type_as(x), weight).chunk(2, -1)
    (F.gelu(gate, approximate="tanh") * up).backward(grad)
    return x.grad, gain.grad, weight.grad


@taking(lambda n: (n(2, 40, 4, 32), n(2, 56, 2, 32), n(2, 56, 2, 32), torch.tensor([30, 56]), n(2, 40, 4, 32)))
def padded_alibi_attention_backward(q, k, v, lengths, grad):
    leaves = [x.detach().requires_grad_() for x in (q, k, v)]
    wide, k, v = (x.float() for x in leaves)
    k, v = (x[:, :, :, None].expand(-1, -1, -1, 2, -1).flatten(2, 3) for x in (k, v))
    scores = torch.einsum("bthd,bshd->bhts", wide / math.sqrt(32), k)
    rows, columns = torch.arange(40, device=q.device)[:, None], torch.arange(56, device=q.device)
    distance = rows + lengths.view(2, 1, 1, 1) - 40 - columns
    scores.masked_fill_(distance < 0, float("-inf"))
    scores = scores - 2.0 ** -torch.arange(1, 5, device=q.device).view(4, 1, 1) * distance.abs()
    # A row that sees no key is NaN up to here.
    weights = torch.softmax(scores, dim=-1).masked_fill(torch.all(distance < 0, dim=-1, keepdim=True), 0.0)
    out = torch.einsum("bhts,bshd->bthd", weights, v).to(q.dtype)
    return out, torch.autograd.grad(out, leaves[2], grad)[0]


@taking(lambda n: (n(8, 256), n(136, 256)))
def float8_product_with_power_of_two_scales(x, weight):
    def ceil_to_power_of_two(scale):
        return torch.pow(2.0, torch.ceil(torch.log2(scale.abs())))

    tokens = x.view(8, -1, 128)
    by_token = ceil_to_power_of_two(tokens.abs().float().amax(dim=2, keepdim=True).clamp(1e-4) / 448.0)
    padded = torch.zeros((256, 256), dtype=weight.dtype, device=weight.device)
    padded[:136] = weight
    blocks = padded.view(-1, 128, 2, 128)
    by_block = ceil_to_power_of_two(blocks.abs().float().amax(dim=(1, 3), keepdim=True).clamp(1e-4) / 448.0)
    a, b = ((y * (1.0 / scale)).to(FLOAT8).float() * scale for y, scale in ((tokens, by_token), (blocks, by_block)))
    return (a.view(8, 256) @ b.view(256, 256)[:136].t()).to(x.dtype)


@taking(lambda n: (n(16, 128),))
def packed_float4_quantize(x):
    groups = x.view(16, -1, 32)
    bits = (groups.abs().float().amax(dim=2).clamp_min(1e-4) / 6.0).view(torch.int32)
    scales = ((((bits >> 23) & 0xFF) + (bits & 0x7FFFFF).bool().int()).clamp(1, 254) << 23).view(torch.float32)
    scaled = groups * (1.0 / scales.unsqueeze(2))
    boundaries = torch.tensor([0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0], device=x.device)
    codes = torch.bucketize(scaled.abs().clamp_max(6.0), boundaries).to(torch.uint8)
    pairs = (codes | (((scaled < 0) & (codes != 0)).to(torch.uint8) << 3)).view(16, 64, 2)
    return scales, (pairs[..., 0] & 0x0F) | ((pairs[..., 1] & 0x0F) << 4)


@taking(lambda n: (n(12, 8, 64), n(80, 64), torch.randn(12, 8), torch.randint(20, (12,)), torch.arange(69, 81)))
def indexer_logits(q, kv, weights, starts, ends):
    places = torch.arange(0, len(kv), device=q.device)[None, :]
    scores = torch.einsum("mhd,nd->hmn", q.float(), kv.float())
    logits = (scores.relu() * weights.unsqueeze(-1).transpose(0, 1)).sum(dim=0)
    return logits.masked_fill(~((places >= starts[:, None]) & (places < ends[:, None])), float("-inf"))


@taking(lambda n: (n(40, 64), n(4, 48, 64, deviation=0.1), torch.randint(4, (40, 2)), torch.rand(40, 2)))
def grouped_product_of_sorted_tokens(x, experts, ids, weights):
    order = ids.flatten().argsort(stable=True)
    counts = torch.bincount(ids.flatten(), minlength=len(experts)).tolist()
    products = torch.cat([rows @ w.t() for rows, w in zip(x[order // 2].split(counts), experts)])
    out = torch.empty_like(products)
    out[order] = products
    return (out.view(40, 2, -1) * weights.unsqueeze(-1).to(x.dtype)).sum(dim=1)


@taking(lambda n: (n(2, 32, 16), n(2, 32, 16), n(2, 32, 16), n(2, 32)))
def chunked_delta_rule(q, k, v, beta):
    dtype, (q, k, v, beta) = q.dtype, (x.float() for x in (q, k, v, beta))
    k, beta = F.normalize(k, p=2, dim=-1), beta.sigmoid()[..., None]
    state, outputs = q.new_zeros(2, 16, 16), []
    for qi, ki, vi, bi in zip(*(x.split(16, 1) for x in (q, k, v, beta))):
        mixing = torch.eye(16, device=q.device) + ((ki * bi) @ ki.mT).tril(-1)
        u = torch.linalg.solve_triangular(mixing, (vi - ki @ state) * bi, upper=False)
        outputs.append(qi @ state + (qi @ ki.mT).tril() @ u)
        state = state + ki.mT @ u
    return torch.cat(outputs, 1).to(dtype), state
