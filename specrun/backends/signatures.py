"""What a kernel's signature says: which keywords it takes, and whether it has misnamed one."""

import inspect
from collections.abc import Callable, Sequence
from difflib import get_close_matches
from inspect import Parameter
from typing import Any

from specrun.errors import UsageError, did_you_mean
from specrun.ops.base import Op

_OTHER_NAMES = {
    "scale": ("weight", "weights", "gamma", "gain", "w", "sm_scale", "softmax_scale", "scaling"),
    "offset": ("bias", "beta", "shift", "b"),
    "epsilon": ("eps",),
    "axis": ("dim", "dims", "axes"),
    "axes": ("dims", "perm"),
    "keepdims": ("keepdim",),
    "causal": ("is_causal",),
    "mask": ("attn_mask", "attention_mask"),
    "low": ("min", "a_min", "lo"),
    "high": ("max", "a_max", "hi"),
    "initial": ("bias", "c", "acc"),
    "correction": ("ddof", "unbiased"),
}
"""What frameworks and kernel libraries call the parameters that specrun calls by the key."""
_SIMILARITY = 0.8
"""As difflib measures it. `stride` and `strides` have 0.92; `scale` and `shape`, 0.6."""


def _parameters(function: Callable[..., Any]) -> list[Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except ValueError:  # Built-in functions such as torch.add have no signature.
        return []


def keywords_of(function: Callable[..., Any]) -> frozenset[str] | None:
    """The names that the function takes by keyword, or None if it takes any."""
    parameters = _parameters(function)
    if any(parameter.kind is Parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return frozenset(parameter.name for parameter in parameters if parameter.kind is not Parameter.POSITIONAL_ONLY)


def operand_positions(function: Callable[..., Any], op: Op | None, names: Sequence[str]) -> list[int]:
    """Which operands of the op, or of a defined name, the kernel takes as these parameters."""
    own = [parameter.name for parameter in _parameters(function)]
    positions = {name: position for position, name in enumerate(own)}
    if op is not None:
        by_position = 0 if op.variadic else len(op.operand_names) - len(op.keyword_operands)
        positions = {name: position for name, position in positions.items() if position < by_position}
        positions |= {name: op.operand_names.index(name) for name in op.keyword_operands if name in own}
    for name in names:
        if name not in positions:
            raise UsageError(f"in_place: the kernel takes no tensor named {name!r}{did_you_mean(str(name), positions)}")
    return [positions[name] for name in names]


def misnamed_parameter(function: Callable[..., Any], op: Op) -> tuple[str, str] | None:
    """A parameter of the kernel that is never given a value, and the op's parameter that it seems to mean.

    Such a kernel would run only on the cases that leave that parameter out. A parameter of the kernel's own, such as a
    block size, is no fault.
    """
    by_position = 1 if op.variadic else len(op.operand_names) - len(op.keyword_operands)
    parameters, ours = _parameters(function), [parameter.name for parameter in op.parameters]
    if any(parameter.kind is Parameter.VAR_POSITIONAL for parameter in parameters):
        return None
    named = [parameter for parameter in parameters[by_position:] if parameter.kind is not Parameter.VAR_KEYWORD]
    missing = [name for name in ours[by_position:] if name not in {parameter.name for parameter in named}]
    for position, parameter in enumerate(named, by_position):
        if parameter.name not in ours:
            in_its_place = ours[position] if position < len(ours) and ours[position] in missing else None
            if meant := _meant(parameter, missing, in_its_place, op):
                return parameter.name, meant
    return None


def _meant(parameter: Parameter, missing: Sequence[str], in_its_place: str | None, op: Op) -> str | None:
    spelling = parameter.name.lower()
    known = [name for name in missing if spelling in _OTHER_NAMES.get(name, ())]
    if alike := known or get_close_matches(spelling, missing, 1, _SIMILARITY):
        return alike[0]
    if parameter.default is Parameter.empty:
        return in_its_place
    is_optional_tensor = parameter.default is None and parameter.kind is Parameter.POSITIONAL_OR_KEYWORD
    return in_its_place if is_optional_tensor and in_its_place in op.keyword_operands and spelling != "out" else None
