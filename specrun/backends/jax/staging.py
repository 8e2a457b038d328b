"""From a call to the function that `jit` compiles, with its constants baked in and its dynamic axes symbolic."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import export

from specrun.backends.compiled import as_stored, inverse, stored_order
from specrun.tensors.tensor import Tensor

_PINNED = (jax.errors.InconclusiveDimensionOperation, TypeError, ValueError, IndexError, NotImplementedError)
"""How JAX says that a program holds only for some sizes of an axis."""


class Staged:
    """`function` takes all inputs. The jitted program takes those that are not constant, as they are stored."""

    def __init__(self, function: Callable[..., Sequence[Any]], inputs: Sequence[Tensor]) -> None:
        def program(*given: Any) -> Sequence[Any]:
            rest = iter(given)
            stored = [jnp.asarray(as_stored(x)) if x.constant else next(rest) for x in inputs]
            return function(*(array.transpose(inverse(stored_order(x))) for array, x in zip(stored, inputs)))

        self._jitted, self._arguments = jax.jit(program), [x for x in inputs if not x.constant]
        self._types = [jax.ShapeDtypeStruct(as_stored(x).shape, x.values.dtype) for x in self._arguments]
        self.static: Any = self._jitted.trace(*self._types)
        """The trace at the sizes in hand."""

    def lowered(self, platform: str) -> Any:
        """As in `torch.compile`, equal sizes share a symbol, 0 and 1 get none, and a program may need its sizes."""
        sizes = sorted({x.values.shape[axis] for x in self._arguments for axis in x.dynamic} - {0, 1})
        if not sizes:
            return self.static.lower()
        symbols = dict(zip(sizes, export.symbolic_shape(", ".join(f"n{i}" for i in range(len(sizes))))))

        def symbolic(x: Tensor) -> Any:
            shape = [symbols.get(n, n) if axis in x.dynamic else n for axis, n in enumerate(x.values.shape)]
            return jax.ShapeDtypeStruct([shape[axis] for axis in stored_order(x)], x.values.dtype)

        try:
            exported = export.export(self._jitted, platforms=[platform])(*map(symbolic, self._arguments))
        except _PINNED:
            return self.static.lower()
        return jax.jit(exported.call).lower(*self._types)
