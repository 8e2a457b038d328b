"""Scripts for JAX. An op that is one of JAX's functions is called by name; others are traced down to `lax`."""

import inspect
from collections.abc import Sequence
from enum import Enum
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal, jaxprs_in_params

from specrun.backends.compiled import inverse
from specrun.backends.jax.functions import FUNCTIONS
from specrun.backends.jax.indexing import LACKS_FORM
from specrun.backends.jax.settings import compiler_options, config_for
from specrun.backends.scripting import ScriptWriter, UnwritableError, python_number
from specrun.numerics.formats import Array, DType, dtype_of
from specrun.ops import OPS
from specrun.program.graph import Step
from specrun.program.source import listed
from specrun.tensors.layouts import axis_order, is_plain
from specrun.tensors.tensor import TensorSpec

_NAMESPACES = {"jnp": jnp, "jax.nn": jax.nn, "lax": lax}
_CALLS = ("jit", "custom_jvp_call", "custom_vjp_call", "composite")
_FUNCTION_NAMES = {
    **{name: f"bitwise_{name}" for name in ("and", "or", "xor", "not")},
    **{"iota": "broadcasted_iota", "add_any": "add", "copy": "stop_gradient"},
}


class JaxWriter(ScriptWriter):
    imports: ClassVar = {"jax": "import jax", "jnp": "import jax.numpy as jnp", "lax": "from jax import lax"}
    lacks_form: ClassVar = LACKS_FORM

    def settings(self) -> list[str]:
        config = config_for(self.mode, self.info, self.program)
        if self.info.device == "cpu":
            config["jax_platforms"] = "cpu"
        return [f"jax.config.update({name!r}, {value!r})" for name, value in config.items()]

    def dtype_name(self, dtype: DType) -> str:
        """Inputs stay NumPy's arrays, since XLA would flush a subnormal as it converts it."""
        return f"jnp.{dtype}"

    def stored(self, name: str, spec: TensorSpec, values: Array) -> list[str]:
        order = axis_order(spec.layout, values.ndim)
        return [] if is_plain(spec.layout, values.ndim) else [f"{name} = {name}.transpose({order})"]

    def function(self) -> list[str]:
        inputs = []
        for name, spec in zip(self.names, self.inputs):
            held, order = f"jnp.asarray({name})" if spec.constant else name, axis_order(spec.layout, spec.type.rank)
            inputs.append(held if is_plain(spec.layout, len(order)) else f"{held}.transpose({inverse(order)})")
        # A constant is read from outside, and its argument is not used.
        parameters = [self.fresh("_") if x.constant else name for name, x in zip(self.names, self.inputs)]
        options = compiler_options(self.mode, self.info)
        decorator = f"@jax.jit(compiler_options={options})" if options else "@jax.jit"
        return [decorator, *self.definition("f", parameters, self.program, inputs)]

    def pullback(self, function: str, primals: list[str], cotangent: str, step: Step) -> str:
        pull = f"jax.vjp({function}, {', '.join(primals)})[1]"
        if any(x.dtype.kind == "complex" for x in step.operand_types):
            return f"[grad.conj() for grad in {pull}({cotangent}.conj())]"
        return f"{pull}({cotangent})"

    def has_op(self, name: str) -> bool:
        return name in FUNCTIONS

    def native_call(self, step: Step, operands: list[Any]) -> Sequence[str]:
        function, attributes = FUNCTIONS[step.op], dict(step.attributes)
        for prefix, namespace in _NAMESPACES.items():
            if getattr(namespace, step.op, None) is function:
                defaults = {parameter.name: parameter.default for parameter in OPS[step.op].parameters}
                own = {name: x.default for name, x in inspect.signature(function).parameters.items()}
                keywords = [
                    f"{x}={value!r}" for x, value in attributes.items() if not value == defaults[x] == own.get(x)
                ]
                return self.assign(f"{prefix}.{step.op}({', '.join([*map(str, operands), *keywords])})")
        if step.op == "attention" and operands[3] is None and attributes["causal"] != "bottom_right":
            swapped = ", ".join(f"{name}.swapaxes(1, 2)" for name in operands[:3])
            more = f"scale={attributes['scale']}, is_causal={attributes['causal']}"
            return self.assign(f"jax.nn.dot_product_attention({swapped}, {more}).swapaxes(1, 2)")
        with jax.enable_x64(True):
            types = [x and np.empty(x.shape, x.dtype.numpy) for x in step.operand_types]
            traced = jax.make_jaxpr(lambda *arrays: function(*arrays, **attributes))(*types)
        return self._jaxpr(traced.jaxpr, list(filter(None, operands)), traced.consts)

    def _jaxpr(self, jaxpr: Any, operands: Sequence[str], constants: Sequence[Any] = ()) -> list[str]:
        names = dict(zip((*jaxpr.constvars, *jaxpr.invars), (*map(self._show, map(np.asarray, constants)), *operands)))

        def name_of(atom: Any) -> str:
            is_literal = isinstance(atom, Literal)
            return self._show(np.asarray(atom.val, atom.aval.dtype)) if is_literal else names[atom]

        for equation in jaxpr.eqns:
            given = list(map(name_of, equation.invars))
            if equation.primitive.name in _CALLS:
                results = self._jaxpr(next(iter(jaxprs_in_params(equation.params))), given)
            else:
                results = self.assign(self._primitive(equation, given), len(equation.outvars))
            names.update(zip(equation.outvars, results))
        return list(map(name_of, jaxpr.outvars))

    def _primitive(self, equation: Any, operands: list[str]) -> str:
        """A primitive's parameters are named as those of the function in `lax` that binds it."""
        name, parameters = _FUNCTION_NAMES.get(equation.primitive.name, equation.primitive.name), dict(equation.params)
        if name in ("argmax", "argmin"):
            parameters["axis"] = parameters["axes"][0]
        name = name.replace("scatter-", "scatter_")
        if name == "reduce_window_max":
            name, operands = "reduce_window", [*operands, "-inf", "lax.max"]
        if not hasattr(lax, name):
            raise UnwritableError(f"jax.lax has no function for the primitive {name}")
        taken = inspect.signature(getattr(lax, name)).parameters
        keywords = [
            f"{key}={self._show(value)}"
            for key, value in parameters.items()
            if key in taken and not (value is None or (isinstance(value, int) and value == taken[key].default))
        ]
        positional = [f"[{', '.join(operands)}]"] if name in ("concatenate", "stack", "sort") else operands
        return f"lax.{name}({', '.join([*positional, *keywords])})"

    def _show(self, value: Any) -> str:
        if isinstance(value, np.ndarray):
            return self.array(listed(value, python_number), dtype_of(value))
        if isinstance(value, tuple | list):
            inner = ", ".join(map(self._show, value))
            return f"{f'lax.{type(value).__name__}' * hasattr(value, '_fields')}({inner}{',' * (len(value) == 1)})"
        if isinstance(value, Enum):
            return f"lax.{type(value).__name__}.{value.name}"
        return (
            f"jnp.{value}"
            if isinstance(value, np.dtype)
            else str(value)
            if isinstance(value, np.integer)
            else repr(value)
        )
