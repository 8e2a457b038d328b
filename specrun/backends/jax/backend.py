"""The adapter: one `jit` for each program, compiled once for all cases that differ only in data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jaxlib.version
import numpy as np

from specrun.backends.arrays import ArrayBackend
from specrun.backends.base import BackendInfo, Call
from specrun.backends.compiled import (
    GAPPED_LAYOUTS,
    Recent,
    as_number,
    as_stored,
    has_gapped_layout,
    kind_by_wording,
    outline,
    own_rejections_only,
    signature,
    told_of_inputs,
    with_variables,
)
from specrun.backends.jax.functions import COMPOSED, FUNCTIONS
from specrun.backends.jax.gaps import MISSING_DTYPES, gaps_on
from specrun.backends.jax.indexing import LACKS_FORM
from specrun.backends.jax.settings import compiler_options, config_for
from specrun.backends.jax.staging import Staged
from specrun.backends.jax.traits import Device, gpu_of, traits_on
from specrun.backends.process import is_dedicated
from specrun.errors import BackendUnavailableError, ContractError, RejectionKind
from specrun.numerics.formats import Array
from specrun.numerics.modes import Mode
from specrun.tensors.layouts import Storage
from specrun.tensors.tensor import Tensor

_KEPT_PROGRAMS = 256
_COMPILE_EVENT = "/jax/core/compile/backend_compile_duration"
_WORDINGS: dict[RejectionKind, str] = {"shape": "types for broadcasting", "value": "isn't a permutation"}


class JaxBackend(ArrayBackend):
    functions, lacks_form = FUNCTIONS, LACKS_FORM

    def __init__(self, device: Device) -> None:
        self.device, gpu = device, gpu_of(device)
        on_gpu, features = gpu is not None, ("compiler", "autodiff")
        self.gaps = gaps_on(on_gpu=on_gpu)
        self._by_signature: Recent[Any] = Recent(_KEPT_PROGRAMS)
        self._by_jaxpr: Recent[Any] = Recent(_KEPT_PROGRAMS)
        self.info = BackendInfo(
            "jax:cuda" if on_gpu else "jax",
            devices=len(jax.devices("cuda")) if on_gpu else 1,
            traits=traits_on(device),
            versions={"jax": jax.__version__, "jaxlib": jaxlib.version.__version__},
            lacks=(*(gap.what for gap in self.gaps), GAPPED_LAYOUTS),
            composed=COMPOSED,
            **(gpu.description(*features) if gpu else {"hardware": "CPU", "features": frozenset(features)}),
        )

    def lacks(self, call: Call) -> str | None:
        if missing := MISSING_DTYPES.intersection(dtype.name for dtype, _ in call.program.input_types):
            return f"the dtype {min(missing)}"
        return GAPPED_LAYOUTS if has_gapped_layout(call) else super().lacks(call)

    @contextmanager
    def configured(self, mode: Mode) -> Iterator[None]:
        # Source locations slow lowering, and put specrun's own names into the text that `ir` searches.
        config = config_for(mode, self.info) | {"jax_traceback_in_locations_limit": 0}
        with _configured(config), jax.default_device(self.device):
            yield

    def upload(self, storage: Storage) -> tuple[jax.Array, jax.Array]:
        array = jnp.asarray(storage.view)
        return array, array

    def download(self, array: Any) -> Array:
        if array.devices() != {self.device}:
            raise ContractError(f"a result is on {array.devices()}, not on {self.device}")
        return np.asarray(array)

    def vjp(self, function: Callable[..., Any], primals: Sequence[Any], cotangent: Any) -> Sequence[Any]:
        # JAX's complex gradients are the conjugates of PyTorch's.
        return [jnp.conj(grad) for grad in jax.vjp(function, *primals)[1](jnp.conj(cotangent))]

    def run(self, call: Call) -> Sequence[Array]:
        with own_rejections_only(self.info):
            executable = self._by_signature.get(signature(call), lambda: self._compiled(self._staged(call), call))
        return self._execute(executable, call.inputs)

    def pullbacks(self, call: Call, wrt: tuple[int, ...], cotangents: Array) -> Sequence[Array]:
        def pullback(*inputs: Any) -> Sequence[Any]:
            function = self.as_function_of(wrt, call.program, inputs[:-1])
            return jax.vjp(function, *(inputs[i] for i in wrt))[1](inputs[-1])  # type: ignore[no-any-return]

        call = with_variables(call, wrt)
        # The program holds JAX's backward pass and nothing else: rows and signs are dealt with on the host.
        rows = [Tensor("cotangent", np.asarray(row)) for row in _conjugate(cotangents)]
        executable = self._by_signature.get(
            (signature(call), wrt),
            lambda: self._compiled(Staged(self._in_mode(call, pullback), [*call.inputs, rows[0]]), call),
        )
        fixed = [as_stored(x) for x in call.inputs if not x.constant]
        grads = [executable(*fixed, row.values) for row in rows]
        return [_conjugate(np.stack(column)) for column in zip(*grads)]

    def flops(self, call: Call) -> int:
        """XLA's count before it folds constants or hands products to a library, so it is that of any device."""
        with jax.default_device(jax.devices("cpu")[0]):
            return int(self._staged(call).static.lower().cost_analysis().get("flops", 0))

    def ir(self, call: Call, dialect: str | None) -> str:
        staged = self._staged(call)
        if dialect == "jaxpr":
            return str(staged.static.jaxpr)
        if dialect == "optimized":
            return str(self._compiled(staged, call).as_text())
        return str(self._lowered(staged, call).as_text(dialect))

    def run_calls(self, calls: Sequence[Call]) -> list[Sequence[Array]]:
        """One `jit` takes them all, so that JAX's own cache decides when to trace and compile again."""
        jitted: Recent[Any] = Recent(len(calls))
        options: dict[str, Any] = {"compiler_options": compiler_options(calls[0].mode, self.info)}
        results: list[Sequence[Array]] = []
        staged: list[Staged] = []

        def shared(trace: Any, build: Callable[[], Any]) -> Any:
            return jitted.get(str(trace.jaxpr), build)

        def plain() -> Any:
            return jax.jit(lambda *given: staged[-1].program(*given), **options)

        for call in calls:
            staged.append(self._staged(call))
            if (exported := staged[-1].exported(self.info.device, shared, **options)) is not None:
                results.append(self._execute(exported, call.inputs))
            else:
                results.append(self._execute(jitted.get(outline(call.program), plain), call.inputs, numbers=True))
        return results

    def engines(self, call: Call) -> tuple[int, int]:
        """The compilations that JAX reports for a fresh start. A call runs the one executable that `jit` gives."""
        return _compilations(lambda: self._execute(self._compile(self._staged(call), call), call.inputs)), 1

    def engines_over(self, calls: Sequence[Call]) -> tuple[int, int]:
        return _compilations(lambda: self.run_calls(calls)), 1

    def rejection_kind(self, error: Exception) -> RejectionKind | None:
        return kind_by_wording(error, _WORDINGS) or super().rejection_kind(error)

    def is_healthy(self) -> bool:
        try:
            return bool(np.asarray(jax.device_put(np.ones((), np.int32), self.device)))
        except RuntimeError:
            return False

    def stablehlo(self, call: Call) -> str:
        """For another compiler: static shapes, and an argument for each input that is not constant."""
        with _configured({"jax_embedded_constants_max_bytes": -1}):
            return str(self._staged(call, keep_unused=True).static.lower().as_text())

    def _staged(self, call: Call, **jit: Any) -> Staged:
        return Staged(self._in_mode(call, lambda *inputs: self.evaluate(call.program, inputs)), call.inputs, **jit)

    def _in_mode(self, call: Call, function: Callable[..., Any]) -> Callable[..., Any]:
        """The function with the settings that depend on the program as well as on the mode."""
        return _configured(config_for(call.mode, self.info, call.program))(function)

    def _shared(self, call: Call, trace: Any, build: Callable[[], Any]) -> Any:
        """Programs that differ in their spelling, or in the sizes of dynamic axes, may be one program to JAX."""
        if self.info.kernels:
            # A jaxpr's text shows neither the arrays nor the callbacks that a kernel closes over.
            return build()
        # Nor does it show all bits of a number.
        numbers = [step.attributes for step in call.program.all_steps() if step.op == "constant"]
        return self._by_jaxpr.get((str(trace.jaxpr), call.mode, told_of_inputs(call), *numbers), build)

    def _lowered(self, staged: Staged, call: Call) -> Any:
        return staged.lowered(self.info.device, partial(self._shared, call))

    def _compile(self, staged: Staged, call: Call) -> Any:
        return self._lowered(staged, call).compile(compiler_options(call.mode, self.info))

    def _compiled(self, staged: Staged, call: Call) -> Any:
        return self._shared(call, staged.static, lambda: self._compile(staged, call))

    def _execute(self, executable: Any, inputs: Sequence[Tensor], *, numbers: bool = False) -> list[Array]:
        """With `numbers`, scalar inputs are passed as Python numbers, which only a `jit` takes."""
        given = [x for x in inputs if not x.constant]
        arguments = jax.device_put([as_stored(x).copy() for x in given])
        passed = (as_number(x) if numbers and x.scalar else array for x, array in zip(given, arguments))
        outputs = list(map(self.download, executable(*passed)))
        for tensor, argument in zip(given, arguments):
            if np.asarray(argument).tobytes() != as_stored(tensor).tobytes():
                raise ContractError(f"the input {tensor.name} was written to")
        return outputs


def _compilations(work: Callable[[], Any]) -> int:
    events: list[str] = []

    def listen(event: str, duration_secs: float, **_: Any) -> None:
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        work()
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    return events.count(_COMPILE_EVENT)


@contextmanager
def _configured(settings: Mapping[str, Any]) -> Iterator[None]:
    config: Any = jax.config
    before = {name: getattr(config, name) for name in settings}
    try:
        for name, value in settings.items():
            config.update(name, value)
        yield
    finally:
        for name, value in before.items():
            config.update(name, value)


def _conjugate(x: Array) -> Array:
    return x.conj() if x.dtype.kind == "c" else x


def on_device(platform: str | None = None) -> JaxBackend:
    config: Any = jax.config
    if platform is None and is_dedicated() and not config.jax_platforms:
        # Otherwise JAX starts every platform that is installed, and each worker takes a share of the GPU's memory.
        config.update("jax_platforms", "cpu")
    try:
        return JaxBackend(jax.devices(platform or "cpu")[0])
    except RuntimeError as error:
        raise BackendUnavailableError(f"JAX has no {platform or 'cpu'} device: {error}") from None
