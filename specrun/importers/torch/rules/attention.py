"""The fused forms of `scaled_dot_product_attention`, on the CPU and on GPUs."""

from collections.abc import Mapping
from typing import Any

from specrun.errors import Unsupported
from specrun.importers.torch.call import Call, rule
from specrun.ops.symbol import Symbol, ops

_KINDS = ("flash_attention_for_cpu", "flash_attention", "efficient_attention", "cudnn_attention")
_FORWARD = [f"_scaled_dot_product_{kind}" for kind in (*_KINDS, "fused_attention_overrideable")]


def _operands_and_settings(call: Call, given: Mapping[str, Any]) -> tuple[list[Symbol], dict[str, Any]]:
    """q, k, v and perhaps an additive mask; and the attributes."""
    if given.get("dropout_p"):
        raise Unsupported("its dropout draws random numbers; set dropout_p=0, or put the module in eval() mode")
    if any(given.get(f"{name}_descale") is not None for name in "qkv"):
        raise Unsupported("its operands are quantized")
    operands = [given["query"], given["key"], given["value"]]
    if (bias := given.get("attn_mask") or given.get("attn_bias")) is not None:
        operands.append(bias)
    # FlashAttention aligns its triangle with the last key. Every other form aligns it with the first.
    is_flash = call.op.overloadpacket.__name__.removesuffix("_backward").endswith("flash_attention")
    causal = "bottom_right" if is_flash else True
    return operands, {"causal": causal if given.get("is_causal") else False, "scale": given.get("scale")}


def _attention(q: Symbol, k: Symbol, v: Symbol, bias: Symbol | None = None, **settings: Any) -> Symbol:
    return ops.attention(q, k, v, **settings) if bias is None else ops.flash_attention(q, k, v, bias=bias, **settings)


@rule(*_FORWARD)
def attention(call: Call, *arguments: Any, **keywords: Any) -> list[Symbol]:
    operands, settings = _operands_and_settings(call, call.by_name(arguments, keywords))
    results = [_attention(*operands, **settings)]
    # Some forms pad the logsumexp, or leave it out.
    if call.results[1] is not None and call.results[1].size * call.shape[3] == call.type.size:
        bias = operands[3] if len(operands) > 3 else None
        results.append(call.writer.emit("flash_attention_lse", *operands[:3], bias=bias, **settings)[1])
    return results


@rule(*(f"{name}_backward" for name in _FORWARD))
def attention_backward(call: Call, grad: Symbol, *arguments: Any, **keywords: Any) -> list[Symbol]:
    operands, settings = _operands_and_settings(call, call.by_name((grad, *arguments), keywords))
    count = min(len(operands), sum(result is not None for result in call.results[3:]) + 3)
    return call.writer.gradients(lambda *x: _attention(*x, **settings), operands[:count], grad, *operands[count:])
