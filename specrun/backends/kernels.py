"""A user's own kernels, standing in for some ops of a base backend."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from specrun.backends.arrays import ArrayBackend
from specrun.backends.base import Backend, kernel_label
from specrun.backends.declaring import declared_traits
from specrun.backends.numpy import NumpyBackend
from specrun.backends.signatures import keywords_of, misnamed_parameter, operand_positions
from specrun.errors import BackendUnavailableError, ContractError, InvalidValueError, Unsupported, UsageError
from specrun.numerics.environment import own_arithmetic
from specrun.numerics.exact import Real, to_float
from specrun.numerics.formats import DType, dtype_named
from specrun.numerics.traits import Traits
from specrun.ops import OPS
from specrun.program.graph import Step


@dataclass(frozen=True, eq=False)
class _Kernel:
    function: Callable[..., Any]
    keywords: frozenset[str] | None
    """The names in its signature, or None if it takes any."""
    overwrites: Sequence[int] = ()
    """The positions of the operands that it may overwrite."""

    def takes(self, name: str) -> bool:
        return self.keywords is None or name in self.keywords


class Kernels:
    """Your own functions, each standing in for an op of the backend `base`. Ops without a kernel go to the base.

    Operands arrive as the base's arrays, in the spec's layout. `traits` declares what the kernels do by design, in
    addition to what the base does.
    """

    def __init__(self, base: str = "numpy", traits: Traits | None = None) -> None:
        self.base, self.traits = base, declared_traits(traits)
        self._kernels: dict[str, dict[str | None, _Kernel]] = {}
        """By op, and then by the dtype of the first operand. None stands for all other dtypes."""
        self._backwards: dict[str, _Kernel] = {}

    def op[F: Callable[..., Any]](
        self, name: str, dtypes: Iterable[Any] | None = None, *, in_place: str | Sequence[str] = ()
    ) -> Callable[[F], F]:
        """Bind a function to an op or a name from `define`, for these dtypes of its first operand, or for all.

        `in_place` names the function's parameters that it may overwrite with its results. If it returns nothing, they
        are its results, in that order.

        Raises `UsageError` for a kernel that could never run on some of the cases that it is meant for.
        """
        if not isinstance(name, str):
            raise UsageError('name the op that the kernel stands for, as in @backend.op("softmax")')
        keys = [None] if dtypes is None else _dtype_names(name, dtypes)

        def bind(function: F) -> F:
            _check_names(function, name, "kernel")
            overwrites = operand_positions(
                function, OPS.get(name), [in_place] if isinstance(in_place, str) else in_place
            )
            by_dtype = self._kernels.setdefault(name, {})
            earlier = set(by_dtype.values())
            by_dtype.update(dict.fromkeys(keys, _Kernel(function, keywords_of(function), overwrites)))
            if not earlier <= set(by_dtype.values()):
                raise UsageError(f"there are two kernels for {kernel_label(name, keys[0])}, so one would never run")
            return function

        return bind

    def backward[F: Callable[..., Any]](self, name: str) -> Callable[[F], F]:
        """Bind the backward of the NumPy kernels for an op or a defined name.

        It takes the gradient of the result (a tuple, for several results), and then what the kernel takes. It returns
        the gradient by each operand in order, with None for one that has none.
        """
        if not isinstance(name, str):
            raise UsageError('name the op that the backward belongs to, as in @backend.backward("softmax")')

        def bind(function: F) -> F:
            if name in self._backwards:
                raise UsageError(f"there are two backwards for {name}, so one would never run")
            _check_names(partial(function, None), name, "backward")
            self._backwards[name] = _Kernel(function, keywords_of(function))
            return function

        return bind

    def bound_to(self, base: Backend) -> Backend:
        """The base, changed to call these kernels."""
        if not isinstance(base, ArrayBackend):
            raise BackendUnavailableError(f"kernels cannot stand in for the ops of {self.base}")
        if not self._kernels:
            raise BackendUnavailableError("the Kernels object has no kernel; decorate a function with its op method")
        if orphans := sorted(self._backwards.keys() - self._kernels.keys()):
            raise BackendUnavailableError(f"there is a backward for {orphans[0]} but no kernel, so it would never run")
        if isinstance(base, NumpyBackend):
            base.backward_for = lambda step: (
                _call_for(self._backwards[step.op], step, base) if step.op in self._backwards else None
            )
        elif self._backwards:
            raise BackendUnavailableError(
                f"{self.base} differentiates a kernel itself, so a backward would never run; write it in the "
                "framework's own way, as a torch.autograd.Function or with jax.custom_vjp"
            )
        base.info = replace(
            base.info,
            base=base.info.name,
            kernels={op: None if None in x else frozenset(filter(None, x)) for op, x in self._kernels.items()},
            kernel_labels=tuple(kernel_label(op, key) for op, by_dtype in self._kernels.items() for key in by_dtype),
            # What the base does under `precision: tf32` says nothing of a kernel that stands in for it.
            features=base.info.features - {"tf32"},
            traits=base.info.traits | self.traits,
            declared=(*base.info.declared, *self.traits.as_keywords()),
            is_built_in=False,
        )
        base.kernel_for = lambda step: (
            _call_for(self._kernel_of(step), step, base) if base.info.has_kernel_for(step) else None
        )
        base.overwritten_by = self._overwritten_by
        return base

    def _kernel_of(self, step: Step) -> _Kernel:
        by_dtype, dtype = self._kernels[step.op], step.operand_types[0].dtype.name if step.operand_types else None
        return by_dtype.get(dtype) or by_dtype[None]

    def _overwritten_by(self, step: Step) -> Sequence[int]:
        positions = self._kernel_of(step).overwrites
        if any(position >= len(step.operands) for position in positions):
            raise ContractError(f"the kernel for {step.op} declares a parameter in_place that is no tensor")
        return positions


def _check_names(function: Callable[..., Any], op: str, role: str) -> None:
    if op in OPS and (slip := misnamed_parameter(function, OPS[op])):
        raise UsageError(
            f"the {role} for {op} has a parameter {slip[0]!r}, which would never be set: "
            f"specrun calls it {slip[1]!r}, as in {OPS[op].signature}"
        )


def _call_for(kernel: _Kernel, step: Step, base: ArrayBackend) -> Callable[..., Any]:
    """The kernel as a function of the step's operands. What comes before them, as a backward's gradient, passes by."""
    op = OPS[step.op] if step.body is None else None
    defaults = {parameter.name: parameter.default for parameter in op.parameters} if op else {}

    def call(*arguments: Any) -> Any:
        start = len(arguments) - len(step.operands)
        leading, operands = arguments[:start], arguments[start:]
        by_keyword = op.keyword_operands if op else ()
        count = len(operands) - len(by_keyword)
        keywords = {}
        for name, value in (*zip(by_keyword, operands[count:]), *step.attributes):
            if kernel.takes(name):
                keywords[name] = base.native_dtype(value) if isinstance(value, DType) else _plain(value)
            elif name not in defaults or not _is_default(value, defaults[name]):
                raise Unsupported(f"the kernel for {step.op} does not take {name}")
        positional = [list(operands)] if op and op.variadic else operands[:count]
        return kernel.function(*leading, *positional, **keywords)

    return call


def _dtype_names(op: str, dtypes: Iterable[Any]) -> list[str | None]:
    """Each may be a name, or NumPy's or a framework's own object."""
    given = dtypes if isinstance(dtypes, Iterable) and not isinstance(dtypes, str) else [dtypes]
    try:
        names = dict.fromkeys(dtype_named(str(getattr(dtype, "__name__", dtype))).name for dtype in given)
    except InvalidValueError as error:
        raise UsageError(f"in the dtypes of the kernel for {op}: {error}") from None
    if not names:
        raise UsageError(f"the kernel for {op} has an empty list of dtypes, so it would never run")
    return list(names)


def _is_default(value: Any, default: Any) -> bool:
    """An array is not compared with None, which would be done element by element."""
    return value is default if value is None or default is None else bool(value == default)


@own_arithmetic()
def _plain(value: Any) -> Any:
    return to_float(value) if isinstance(value, Real) and not isinstance(value, int) else value
