"""The `torch` and `cuda` backends: one adapter, with the device as a parameter."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from specrun.backends.arrays import ArrayBackend
from specrun.backends.base import BackendInfo, Call
from specrun.backends.torch import switches, transfer
from specrun.backends.torch.devices import describe_cpu, describe_gpu, gpu, gpu_of
from specrun.backends.torch.functions import COMPOSED, FUNCTIONS
from specrun.backends.torch.gaps import gaps_on
from specrun.backends.torch.indexing import arange
from specrun.backends.torch.layers import LACKS_FORM
from specrun.backends.torch.scaled import FLOAT4
from specrun.errors import ContractError, RejectedError, Unsupported
from specrun.numerics.formats import Array, DType
from specrun.numerics.modes import Mode
from specrun.program.graph import Program, Step
from specrun.tensors.layouts import Storage, store


class TorchBackend(ArrayBackend):
    lacks_form = LACKS_FORM

    def __init__(self, device: torch.device) -> None:
        self.functions = FUNCTIONS | {"arange": partial(arange, device=device)}
        self.device, self.gpu = device, gpu_of(device)
        self.gaps = gaps_on(self.gpu)
        self.info = BackendInfo(
            "torch" if device.type == "cpu" else "cuda",
            threads=torch.get_num_threads(),
            lacks=tuple(gap.what for gap in self.gaps),
            composed=COMPOSED,
            **(describe_gpu(self.gpu) if self.gpu else describe_cpu()),
        )

    def lacks(self, call: Call) -> str | None:
        for dtype, _ in (*call.program.input_types, *call.program.output_types):
            if dtype not in transfer.TORCH_DTYPES and not self._only_multiplies(call.program, dtype):
                return f"the dtype {dtype}"
        return super().lacks(call)

    def _only_multiplies(self, program: Program, dtype: DType) -> bool:
        """torch has float4 only in packed pairs, so such values can go nowhere but into its own scaled product."""
        if dtype.name != FLOAT4 or any(x.dtype is dtype for x in program.output_types):
            return False
        users = [step for step in program.all_steps() if any(x and x.dtype is dtype for x in step.operand_types)]
        return all(step.op == "scaled_matmul" and not self.info.has_kernel_for(step) for step in users)

    def configured(self, mode: Mode) -> AbstractContextManager[None]:
        return switches.configured(mode)

    def native_dtype(self, dtype: DType) -> Any:
        return transfer.TORCH_DTYPES[dtype]

    def upload(self, storage: Storage) -> tuple[torch.Tensor, torch.Tensor]:
        return transfer.upload(storage, self.device)

    def download(self, array: Any) -> Array:
        if not isinstance(array, torch.Tensor):
            raise ContractError(f"a result is a {type(array).__name__}, not a torch tensor")
        if array.device != self.device:
            raise ContractError(f"a result is on {array.device}, not on {self.device}")
        if self.device.type == "cuda":
            # A kernel may have launched on a stream of its own, and its faults belong to this case.
            torch.cuda.synchronize(self.device)
        return transfer.download(array)

    def writable_copy(self, array: Any) -> Any:
        return array.clone()

    def before_kernel(self, step: Step) -> None:
        """Leave NaNs in the blocks that torch's allocator is about to hand out for the results.

        Otherwise a kernel that skips a tile may find the right values there, left by the case before it.
        """
        sizes = [x.size * x.dtype.numpy.itemsize for x in step.result_types]
        _held_together = [torch.full((size,), 0xFF, dtype=torch.uint8, device=self.device) for size in sizes]

    def apply(self, step: Step, operands: list[Any]) -> Sequence[Any]:
        try:
            return super().apply(step, operands)
        except RejectedError as error:
            # This is specrun's own refusal, which says nothing about torch.
            raise Unsupported(f"the adapter cannot spell this call: {error}") from None

    def vjp(self, function: Callable[..., Any], primals: Sequence[Any], cotangent: Any) -> Sequence[Any]:
        nested = any(x.requires_grad for x in (*primals, cotangent))
        leaves = [x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in primals]
        return self._backward(function(*leaves), leaves, cotangent, nested)

    def _backward(self, output: Any, leaves: Sequence[Any], cotangent: Any, nested: bool = False) -> list[Any]:
        if not output.requires_grad:
            if self.info.kernels:
                raise Unsupported("the kernel's result has no gradient; wrap it in a torch.autograd.Function")
            return [torch.zeros_like(leaf) for leaf in leaves]
        if output.shape != cotangent.shape or output.dtype != cotangent.dtype:
            raise ContractError(f"the value to differentiate is {output.dtype}{list(output.shape)}")
        # torch.autograd.grad ends in this call, after a check of the shapes that takes half a second to import.
        engine: Any = torch.autograd.Variable._execution_engine
        grads = engine.run_backward((output,), (cotangent,), True, nested, tuple(leaves), True, accumulate_grad=False)
        if self.info.kernels:
            # A kernel's backward may hand out the same buffer each time.
            grads = [grad if grad is None else grad.clone() for grad in grads]
        return [torch.zeros_like(leaf) if grad is None else grad for grad, leaf in zip(grads, leaves)]

    def pullbacks(self, call: Call, wrt: tuple[int, ...], cotangents: Array) -> Sequence[Array]:
        def work(inputs: list[Any]) -> list[Array]:
            for position in wrt:
                inputs[position] = inputs[position].detach().requires_grad_()
            (output,), leaves = self.evaluate(call.program, inputs), [inputs[position] for position in wrt]
            rows = [self._backward(output, leaves, row) for row in self.upload(store(cotangents, "contiguous"))[0]]
            return [self.download(torch.stack(column)) for column in zip(*rows)]

        return self.on_inputs(call, work)

    def flops(self, call: Call) -> int:
        from torch.utils.flop_counter import FlopCounterMode

        with FlopCounterMode(display=False) as counter:
            TorchBackend.run(self, call)
        return int(counter.get_total_flops())

    def is_healthy(self) -> bool:
        """A device-side assert or an illegal access breaks every later call, though the process lives on."""
        try:
            return bool(torch.ones(1, device=self.device).item())
        except RuntimeError:
            return False


def on_cpu() -> TorchBackend:
    return TorchBackend(torch.device("cpu"))


def on_gpu(index: str | None = None) -> TorchBackend:
    return on_all_gpus(TorchBackend(gpu(index)), index)


def on_all_gpus(backend: TorchBackend, index: str | None) -> TorchBackend:
    """A name without an index may have a worker on each GPU."""
    backend.info = replace(backend.info, devices=1 if index else torch.cuda.device_count())
    return backend
