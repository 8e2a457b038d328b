"""From a call to the function that `jit` compiles, with its constants baked in and its dynamic axes symbolic."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
from jax import export

from specrun.backends.compiled import as_stored, inverse, stored_order
from specrun.tensors.tensor import Tensor

array_type: Callable[[Sequence[Any], Any], Any] = jax.ShapeDtypeStruct
Shared = Callable[[Any, Callable[[], Any]], Any]
"""Given a trace and a way to build something from it, it may return what was built for an equal trace."""
_PINNED = (jax.errors.InconclusiveDimensionOperation, TypeError, ValueError, IndexError, NotImplementedError)
"""How JAX says that a program holds only for some sizes of an axis."""


class Staged:
    """`function` takes all inputs. The jitted program takes those that are not constant, as they are stored."""

    def __init__(self, function: Callable[..., Sequence[Any]], inputs: Sequence[Tensor], **jit: Any) -> None:
        def program(*given: Any) -> Sequence[Any]:
            rest = iter(given)
            stored = [jnp.asarray(as_stored(x)) if x.constant else _typed(next(rest), x) for x in inputs]
            return function(*(array.transpose(inverse(stored_order(x))) for array, x in zip(stored, inputs)))

        self.program = program
        self._jitted, self._arguments = jax.jit(program, **jit), [x for x in inputs if not x.constant]
        self._types = [array_type(as_stored(x).shape, x.values.dtype) for x in self._arguments]
        self.static: Any = self._jitted.trace(*self._types)
        """The trace at the sizes in hand."""

    def _polymorphic(self) -> Any | None:
        """The trace with symbols for the sizes of dynamic axes. As in `torch.compile`, equal sizes share a symbol, and
        a program that needs a size gets it: first those of 1, which may be there to broadcast, and then all."""
        sizes = dict.fromkeys(x.values.shape[axis] for x in self._arguments for axis in x.dynamic)
        for free in dict.fromkeys(tuple(size for size in sizes if size >= least) for least in (1, 2)):
            if free:
                with suppress(*_PINNED):
                    return self._jitted.trace(*self._symbolic_types(free))
        return None

    def _symbolic_types(self, sizes: Sequence[int]) -> list[Any]:
        symbols = dict(zip(sizes, _symbols(len(sizes))))
        shapes = (
            [symbols.get(n, n) if axis in x.dynamic else n for axis, n in enumerate(x.values.shape)]
            for x in self._arguments
        )
        return [
            array_type([shape[axis] for axis in stored_order(x)], x.values.dtype)
            for x, shape in zip(self._arguments, shapes)
        ]

    def exported(self, platform: str, shared: Shared, **jit: Any) -> Any | None:
        """A polymorphic program goes through `jax.export`, and is refined to the sizes in hand as it is compiled."""
        if (trace := self._polymorphic()) is not None:
            types = [array_type(x.shape, x.dtype) for x in trace.jaxpr.in_avals]
            for_platform = export.export(self._jitted, platforms=[platform])
            with suppress(*_PINNED):
                refined = shared(trace, lambda: jax.jit(for_platform(*types).call, **jit))
                refined.lower(*self._types)
                return refined
        return None

    def lowered(self, platform: str, shared: Shared) -> Any:
        refined = self.exported(platform, shared)
        return self.static.lower() if refined is None else refined.lower(*self._types)


def _typed(argument: Any, tensor: Tensor) -> Any:
    """A Python number has no dtype of its own."""
    return jnp.asarray(argument).astype(tensor.values.dtype) if tensor.scalar else argument


@cache
def _symbols(count: int) -> Sequence[Any]:
    return export.symbolic_shape(", ".join(f"n{i}" for i in range(count)))
