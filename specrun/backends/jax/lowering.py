"""From a call to the function that `jit` compiles, with its constants baked in and its dynamic axes symbolic."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import export

from specrun.backends.compiled import as_stored, inverse, stored_order
from specrun.tensors.tensor import Tensor

Function = Callable[..., Sequence[Any]]
_PINNED = (jax.errors.InconclusiveDimensionOperation, TypeError, ValueError, IndexError, NotImplementedError)
"""How JAX says that a program holds only for some sizes of an axis."""


def traced(function: Function, inputs: Sequence[Tensor], device: Any) -> Any:
    """`function` takes all inputs. What is returned takes those that are not constant, as they are stored."""
    arguments = [x for x in inputs if not x.constant]

    def program(*given: Any) -> Sequence[Any]:
        rest = iter(given)
        stored = [jnp.asarray(as_stored(x)) if x.constant else next(rest) for x in inputs]
        return function(*(array.transpose(inverse(stored_order(x))) for array, x in zip(stored, inputs)))

    jitted = jax.jit(program)
    if any(x.dynamic for x in arguments):
        jitted = _polymorphic(jitted, arguments, device)
    return jitted.trace(*(jax.ShapeDtypeStruct(as_stored(x).shape, x.values.dtype) for x in arguments))


def _polymorphic(jitted: Any, arguments: Sequence[Tensor], device: Any) -> Any:
    """As in `torch.compile`, equal sizes share a symbol, 0 and 1 have none, and a program that needs a size gets it."""
    sizes = sorted({x.values.shape[axis] for x in arguments for axis in x.dynamic} - {0, 1})
    if not sizes:
        return jitted
    symbols = dict(zip(sizes, export.symbolic_shape(", ".join(f"n{i}" for i in range(len(sizes))))))

    def symbolic(x: Tensor) -> Any:
        shape = [symbols.get(size, size) if axis in x.dynamic else size for axis, size in enumerate(x.values.shape)]
        return jax.ShapeDtypeStruct([shape[axis] for axis in stored_order(x)], x.values.dtype)

    try:
        exported = export.export(jitted, platforms=["cpu" if device.platform == "cpu" else "cuda"])
        return jax.jit(exported(*map(symbolic, arguments)).call)
    except _PINNED:
        return jitted
