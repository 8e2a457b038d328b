"""What to suggest in place of an op that does not exist."""

from collections.abc import Collection
from difflib import get_close_matches

_OTHER_NAMES = {
    "abs": "absolute fabs",
    "max": "amax reduce_max",
    "min": "amin reduce_min",
    "sum": "reduce_sum",
    "mean": "reduce_mean average",
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div true_divide",
    "negative": "neg",
    "pow": "power",
    "remainder": "mod",
    "equal": "eq",
    "not_equal": "ne",
    "less": "lt",
    "less_equal": "le",
    "greater": "gt",
    "greater_equal": "ge",
    "clip": "clamp hardtanh",
    "where": "select",
    "cast": "to astype convert",
    "silu": "swish",
    "matmul": "mm bmm dot gemm addmm linear",
    "attention": "sdpa scaled_dot_product_attention dot_product_attention",
    "concat": "cat concatenate",
    "transpose": "permute swapaxes moveaxis",
    "reshape": "view flatten unsqueeze expand_dims",
    "broadcast_to": "expand",
    "take": "index_select",
    "gather": "take_along_axis take_along_dim",
    "repeat": "repeat_interleave",
    "interpolate": "upsample resize",
    "rotary_embedding": "rope",
    "bitwise_not": "invert bitwise_invert",
    "batch_norm_inference": "batch_norm",
}
"""By op, what NumPy, PyTorch, JAX or TensorFlow call it."""
_OWN_NAMES = {other: name for name, others in _OTHER_NAMES.items() for other in others.split()}


def op_hint(word: str, known: Collection[str]) -> str:
    """The tail of a message about an unknown op. Names that merely share some letters are not suggested."""
    word = word.lower()
    one_letter_off = [x for x in known if len(x) == len(word) > 2 and sum(a != b for a, b in zip(x, word)) == 1]
    same_letters = [name for name in known if sorted(name) == sorted(word)]
    longer = [name for name in known if f"_{word}_" in f"_{name}_" or (len(word) > 3 and name.startswith(word))]
    synonyms = [_OWN_NAMES[word]] if word in _OWN_NAMES else []
    found = synonyms or same_letters or longer or get_close_matches(word, known, 1, 0.8) or one_letter_off[:1]
    if not found:
        return "; `specrun ops` lists the ops, and `define` can add one"
    return f"; did you mean {' or '.join(map(repr, found[:3]))}?"
