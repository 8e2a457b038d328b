"""The arguments of a reference or a kernel, with a name for each array among them."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_flatten_with_path

from specrun.backends.foreign import host_array
from specrun.backends.torch.transfer import TORCH_DTYPES, upload
from specrun.errors import UsageError
from specrun.importers.nesting import is_array, new_name
from specrun.numerics.formats import dtype_of
from specrun.tensors.layouts import store

_HUGE = 1 << 22


def parameters_of(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        signature = inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
    except ValueError:  # Built-in functions such as torch.add have no signature.
        return []
    return list(signature.parameters.values())


class Arguments:
    """Arrays are found within tuples, lists and dicts too, and are named after the function's parameters."""

    def __init__(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        by_position = [p.name for p in parameters_of(function) if p.kind <= p.POSITIONAL_OR_KEYWORD]
        by_position += [f"arg{position}" for position in range(len(by_position), len(args))]
        located, self._structure = tree_flatten_with_path((tuple(args), dict(kwargs)))
        self._leaves = [leaf for _, leaf in located]
        self.holders = [function, *(leaf for leaf in self._leaves if isinstance(leaf, torch.nn.Module))]
        """What may hold tensors that are not among the arrays, and has names for them."""
        self.arrays: dict[str, Any] = {}
        """An array that is passed twice is here once."""
        self._names: dict[int, str] = {}
        for path, leaf in located:
            if is_array(leaf) and not isinstance(leaf, np.generic) and id(leaf) not in self._names:
                _, first, *rest = (re.sub(r"[].'[]", "", str(entry)) for entry in path)
                name = new_name([by_position[int(first)] if first.isdigit() else first, *rest], self.arrays)
                self.arrays[name], self._names[id(leaf)] = leaf, name

    def call(self, function: Callable[..., Any], arrays: Mapping[str, Any]) -> Any:
        """Call a function with these arrays in place of the given ones."""
        leaves = [arrays[self._names[id(x)]] if id(x) in self._names else x for x in self._leaves]
        args, kwargs = self._structure.unflatten(leaves)
        return function(*args, **kwargs)


def tensor_copy(array: Any) -> torch.Tensor:
    """A tensor with the same values and nothing else in common, which takes part in autograd as the array does."""
    if not isinstance(array, torch.Tensor):
        values = host_array(array)
        if dtype_of(values) not in TORCH_DTYPES:
            raise UsageError(f"torch has no dtype for an argument of {dtype_of(values)}")
        return upload(store(values, "contiguous"), torch.device("cpu"))[0].clone()
    copy = _cloned(array.detach()).requires_grad_(array.requires_grad)
    with torch.enable_grad():
        return copy if array.is_leaf else copy.clone()


def _cloned(x: torch.Tensor) -> torch.Tensor:
    """NumPy asks for huge pages and torch does not, so a large copy takes a third of the time in NumPy's memory."""
    is_plain = type(x) is torch.Tensor and x.is_cpu and x.layout == torch.strided and not x.is_nested
    if not is_plain or x.is_quantized or x.nbytes < _HUGE or not x.is_contiguous():
        return x.clone()
    return torch.from_numpy(np.empty(x.nbytes, np.uint8)).view(x.dtype).view(x.shape).detach().copy_(x)


def held_tensors(holder: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], torch.Tensor]]:
    """The tensors that a module or a function has without being passed them, each with the path to it."""
    if isinstance(holder, torch.Tensor):
        yield path, holder
    elif isinstance(holder, torch.nn.Module):
        yield from (((*path, name), x) for name, x in (*holder.named_parameters(), *holder.named_buffers()))
    elif isinstance(holder, functools.partial):
        yield from held_tensors(holder.func, path)
        for name, value in holder.keywords.items():
            yield from held_tensors(value, (name,))
    elif inspect.ismethod(holder):
        yield from held_tensors(holder.__self__, path)
    elif inspect.isfunction(holder) and not path:
        variables = inspect.getclosurevars(holder)
        for name, value in (variables.nonlocals | variables.globals).items():  # type: ignore[operator]
            yield from held_tensors(value, (name,))
