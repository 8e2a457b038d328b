"""A user's own kernels, standing in for some ops of a base backend."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from specrun.backends.arrays import ArrayBackend
from specrun.backends.base import Backend
from specrun.errors import BackendUnavailableError, InvalidValueError, Unsupported, UsageError
from specrun.numerics.exact import Real, to_float
from specrun.numerics.formats import DType, dtype_named
from specrun.ops import OPS
from specrun.program.graph import Step

Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class _Kernel:
    function: Callable[..., Any]
    dtypes: frozenset[str] | None
    keywords: frozenset[str] | None
    """The names in its signature, or None if it takes any."""

    def takes(self, name: str) -> bool:
        return self.keywords is None or name in self.keywords


class Kernels:
    """Operands arrive as the base's arrays, in the spec's layout. Ops without a kernel go to the base."""

    def __init__(self, base: str = "numpy") -> None:
        self.base = base
        self._kernels: dict[str, list[_Kernel]] = {}

    def op(self, name: str, dtypes: Iterable[Any] | None = None) -> Callable[[Function], Function]:
        """Bind a function to an op or a name from `define`, for these dtypes of its first operand, or for all."""
        try:
            spellings = [dtypes] if isinstance(dtypes, str) else dtypes
            names = None if spellings is None else frozenset(dtype_named(_spelling(x)).name for x in spellings)
        except InvalidValueError as error:
            raise UsageError(f"in the dtypes of the kernel for {name}: {error}") from None

        def bind(function: Function) -> Function:
            self._kernels.setdefault(name, []).insert(0, _Kernel(function, names, _keywords(function)))
            return function

        return bind

    def bound_to(self, base: Backend) -> Backend:
        if not isinstance(base, ArrayBackend):
            raise BackendUnavailableError(f"kernels cannot stand in for the ops of {self.base}")
        if not self._kernels:
            raise BackendUnavailableError("the Kernels object has no kernel; decorate a function with its op method")
        dtypes = {
            op: None
            if any(k.dtypes is None for k in kernels)
            else frozenset().union(*(k.dtypes or () for k in kernels))
            for op, kernels in self._kernels.items()
        }
        # What the base does under `precision: tf32` says nothing of a kernel that stands in for it.
        base.info = replace(base.info, base=base.info.name, kernels=dtypes, features=base.info.features - {"tf32"})
        base.reuses_outputs = True
        base.kernel_for = lambda step: self._call_for(step, base) if base.info.has_kernel_for(step) else None
        return base

    def _call_for(self, step: Step, base: ArrayBackend) -> Callable[..., Any]:
        kernel = next(
            k for k in self._kernels[step.op] if k.dtypes is None or step.operand_types[0].dtype.name in k.dtypes
        )
        op = OPS.get(step.op)
        defaults = {parameter.name: parameter.default for parameter in op.parameters} if op else {}

        def call(*operands: Any) -> Any:
            by_keyword = op.keyword_operands if op else ()
            count = len(operands) - len(by_keyword)
            keywords = {}
            for name, value in (*zip(by_keyword, operands[count:]), *step.attributes):
                if kernel.takes(name):
                    keywords[name] = base.native_dtype(value) if isinstance(value, DType) else _plain(value)
                elif name not in defaults or not _is_default(value, defaults[name]):
                    raise Unsupported(f"the kernel for {step.op} does not take {name}")
            positional = [list(operands)] if op and op.variadic else operands[:count]
            return kernel.function(*positional, **keywords)

        return call


def _is_default(value: Any, default: Any) -> bool:
    """An array is not compared with None, which would be done element by element."""
    return value is default if value is None or default is None else bool(value == default)


def _plain(value: Any) -> Any:
    return to_float(value) if isinstance(value, Real) and not isinstance(value, int) else value


def _spelling(dtype: Any) -> str:
    return str(getattr(dtype, "__name__", dtype))


def _keywords(function: Callable[..., Any]) -> frozenset[str] | None:
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # Built-in functions such as torch.add have no signature.
        return frozenset()
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return frozenset(parameter.name for parameter in parameters if parameter.kind is not parameter.POSITIONAL_ONLY)
