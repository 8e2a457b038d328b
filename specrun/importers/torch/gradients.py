"""A kernel and its reference, each as a function that returns its gradients."""

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple

import torch

from specrun.importers.nesting import Path, in_order_of, new_name, results_in
from specrun.importers.torch.arguments import Arguments, tensor_copy
from specrun.numerics.environment import kernel_arithmetic

_NO_BACKWARD = re.compile("no autograd formula|not implemented|is not supported", re.IGNORECASE)


class Backward(NamedTuple):
    """Both functions take the arrays of `arguments`: those of the forward call, and a cotangent for each output."""

    kernel: Callable[..., Any]
    reference: Callable[..., Any]
    arguments: Arguments
    cotangents: list[str]


class _Forward:
    """One of the two functions, as autograd sees it."""

    def __init__(
        self, function: Callable[..., Any], arguments: Arguments, paths: Collection[Path], written: Collection[str]
    ) -> None:
        self._function, self._arguments, self._paths, self._written = function, arguments, paths, written
        self.parameters = dict(function.named_parameters()) if isinstance(function, torch.nn.Module) else {}

    def __call__(self, arrays: Mapping[str, Any], wrt: Collection[str]) -> tuple[dict[str, Any], list[Any]]:
        """The leaves by name, and the outputs."""
        leaves = {name: x.detach().requires_grad_() for name, x in arrays.items() if name in wrt}
        # Autograd lets nothing write to a leaf.
        given = {name: leaves.get(name, x) for name, x in arrays.items()}
        given |= {name: given[name].clone() for name in self._written}
        result = self._arguments.call(self._function, given)
        if results_in(result) and self._paths:
            outputs = in_order_of(self._paths, result)
        else:
            outputs = [given[name] for name in self._written]
        return leaves | {name: x for name, x in self.parameters.items() if name in wrt}, outputs


def _is_differentiable(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and (x.is_floating_point() or x.is_complex()) and x.element_size() > 1


def _has_gradient(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.requires_grad


def _has_own_backward(outputs: list[Any]) -> bool:
    """Whether a backward that someone wrote, as an `autograd.Function` or for a custom op, leads to these."""
    waiting, seen = [x.grad_fn for x in outputs if _has_gradient(x)], set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            is_custom = isinstance(node, torch.autograd.function.BackwardCFunction) or "CppNode" in node.name()
            if is_custom and not node.name().startswith("CompiledFunction"):
                return True
            seen.add(node)
            waiting += (following for following, _ in node.next_functions)
    return False


def backward_of(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    arguments: Arguments,
    paths: Collection[Path],
    written: Collection[str],
    *,
    is_demanded: bool,
) -> Backward | None:
    """The gradients that are to be checked, if any.

    They are those by the arguments that require one. If none does, they are those that the kernel's own backward gives,
    or with `is_demanded` all. `paths` are the places of the reference's results, and `written` the arguments that may
    be written to.
    """
    __tracebackhide__ = True
    sides = [_Forward(function, arguments, paths, written) for function in (kernel, reference)]
    floats = [name for name, x in arguments.arrays.items() if _is_differentiable(x)]
    asked = [name for name in floats if arguments.arrays[name].requires_grad] or (floats if is_demanded else [])
    shared = [
        name
        for name, x in sides[0].parameters.items()
        if x.requires_grad and _has_gradient(other := sides[1].parameters.get(name)) and x.shape == other.shape  # type: ignore[union-attr]
    ]
    wrt = [*(asked or floats), *(name for name in shared if name not in arguments.arrays)]
    if not wrt or not all(isinstance(x, torch.Tensor) for x in arguments.arrays.values()):
        return None

    def fresh() -> dict[str, Any]:
        return {name: tensor_copy(x.detach()) for name, x in arguments.arrays.items()}

    with torch.enable_grad(), kernel_arithmetic():
        try:
            leaves, outputs = sides[0](fresh(), wrt)
        except RuntimeError as error:
            if asked or not re.search("requires? grad|differentiation", str(error)):
                raise
            return None
        if not asked and not _has_own_backward(outputs):
            return None
        if not any(map(_has_gradient, outputs)):
            raise AssertionError(
                f"no output of the kernel has a gradient by {', '.join(asked)}; if it has no backward, "
                "pass gradients=False"
            )
        wanted = sides[1](fresh(), wrt)[1]
        positions = [i for i, x in enumerate(outputs) if _has_gradient(x) and _has_gradient(wanted[i])]
        if not positions:
            return None
        generator = torch.Generator().manual_seed(0)
        cotangents = {
            new_name(("cotangent", i), arguments.arrays): torch.randn(outputs[i].shape, generator=generator).to(
                outputs[i]
            )
            for i in positions
        }
        try:
            found = torch.autograd.grad(
                [outputs[i] for i in positions],
                [leaves[name] for name in wrt],
                [x.clone() for x in cotangents.values()],
                allow_unused=True,
            )
        except RuntimeError as error:
            if asked or not (isinstance(error, NotImplementedError) or _NO_BACKWARD.search(str(error))):
                raise
            return None
    wrt = [name for name, gradient in zip(wrt, found, strict=True) if name in asked or gradient is not None]

    def differentiated(side: _Forward) -> Callable[..., Any]:
        @torch.enable_grad()
        def gradients(**arrays: Any) -> dict[str, Any]:
            leaves, outputs = side({name: arrays[name] for name in arguments.arrays}, wrt)
            chosen, seeds = [outputs[i] for i in positions], [arrays[name] for name in cotangents]
            found = torch.autograd.grad(chosen, [leaves[name] for name in wrt], seeds, materialize_grads=True)
            return {f"grad_{name}": gradient for name, gradient in zip(wrt, found, strict=True)}

        return gradients

    plain = {name: x.detach() for name, x in arguments.arrays.items()}
    both = Arguments(reference, (), plain | cotangents)
    both.holders = arguments.holders
    return Backward(differentiated(sides[0]), differentiated(sides[1]), both, list(cotangents)) if wrt else None
