"""What a backend is asked, and what it must answer."""

import platform
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import NamedTuple

from specrun.errors import RejectedError, RejectionKind, Unsupported
from specrun.numerics.formats import Array
from specrun.numerics.modes import Mode, Traits
from specrun.ops import OPS
from specrun.program.derivation import decomposed, decomposition
from specrun.program.graph import VJP, Program, Step
from specrun.tensors.tensor import Tensor

FEATURES = {
    "tf32": "`precision: tf32` really narrows the operands of products",
    "compiler": "the program is compiled before it runs",
    "autodiff": "it differentiates programs",
}
DEVICES = ("cpu", "cuda", "rocm", "accelerator")
ARCHITECTURES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}

_REJECTIONS: tuple[tuple[RejectionKind, str], ...] = (
    (
        "value",
        r"out of (range|bounds)|appears multiple times|repeated|duplicate|(must|should) be (non-negative|positive)",
    ),
    ("dtype", r"dtype|scalar type|not implemented for '|[Tt]ype ?(mismatch|[Ee]rror)|[Ii]nput type"),
    ("shape", r"[Ss]hape|[Ss]ize|[Dd]imension|broadcast|channels|\d-?D\b|rank"),
    ("value", r"[Ii]nvalid|not supported"),
)


def kernel_label(op: str, dtype: str | None) -> str:
    """How reports name a user's kernel for one dtype, or for all."""
    return op if dtype is None else f"{op} in {dtype}"


@dataclass(frozen=True)
class BackendInfo:
    """All that is known of a backend outside its worker."""

    name: str
    device: str = "cpu"
    compute_capability: tuple[int, int] | None = None
    """NVIDIA only."""
    hardware: str = ""
    devices: int = 1
    """How many GPUs the backend could have taken; 1 if its name picks one."""
    simulated: bool = False
    arch: str = ARCHITECTURES.get(platform.machine().lower(), platform.machine())
    features: frozenset[str] = frozenset()
    memory: int | None = None
    """The device's, in bytes. None for the host's."""
    traits: Traits = field(default_factory=Traits)
    versions: Mapping[str, str] = field(default_factory=dict)
    """By package; the first is the framework that known failures refer to."""
    threads: int = 1
    lacks: tuple[str, ...] = ()
    composed: frozenset[str] = frozenset()
    """The ops that the adapter puts together from others, by a function of its own or by their decompositions."""
    base: str | None = None
    """For a user's kernels, the backend that runs the other ops."""
    kernels: Mapping[str, frozenset[str] | None] | None = None
    """For a user's kernels, the dtypes that each takes, or None for all."""
    kernel_labels: tuple[str, ...] = ()
    """Each kernel as `OP`, or as `OP in DTYPE` for each dtype that it declares. A run should reach them all."""
    is_built_in: bool = False
    """It is one of specrun's own backends, with no kernel of a user's."""
    declared: tuple[str, ...] = ()
    """The traits that a user's kernels or plugin declare, as keywords of `Traits`."""

    def is_named(self, name: str) -> bool:
        """`jax` names `jax:cuda` too, and a base's name its kernels."""
        return any(own == name or own.startswith(f"{name}:") for own in (self.name, self.base) if own)

    def has_kernel_for(self, step: Step) -> bool:
        if not self.kernels or step.op not in self.kernels:
            return False
        dtypes = self.kernels[step.op]
        return dtypes is None or (bool(step.operand_types) and step.operand_types[0].dtype.name in dtypes)

    def kernels_called(self, program: Program) -> tuple[str, ...]:
        """Those of `kernel_labels` that the program calls."""
        labels = []
        for step in program.steps if self.kernels else ():
            if self.has_kernel_for(step):
                exact = kernel_label(step.op, step.operand_types[0].dtype.name if step.operand_types else None)
                labels.append(exact if exact in self.kernel_labels else step.op)
            elif step.body is not None:
                labels += self.kernels_called(step.body)
        return tuple(dict.fromkeys(labels))

    def selects(self, program: Program) -> bool:
        """A user's kernels run only the cases that call one of them."""
        return self.kernels is None or any(map(self.has_kernel_for, program.all_steps()))


class Call(NamedTuple):
    program: Program
    inputs: tuple[Tensor, ...]
    mode: Mode


@dataclass(frozen=True)
class Gap:
    """Something that a framework cannot do. It applies to a step when all the conditions that it sets hold."""

    what: str
    """Completes "the backend lacks ...". """
    ops: Collection[str] = ()
    dtypes: Collection[str] = ()
    """Of any operand or result."""
    when: Callable[[Step], bool] | None = None

    def applies(self, step: Step) -> bool:
        is_defined = step.body is not None and step.op != VJP
        if self.ops and (is_defined or step.op not in self.ops):
            return False
        if self.dtypes and not [x for x in step.operand_types + step.result_types if x and x.dtype.name in self.dtypes]:
            return False
        return self.when is None or self.when(step)


class Backend(ABC):
    """A backend's constructor raises `BackendUnavailableError` if it cannot run here.

    Every method but `lacks` is called inside `configured`. `Unsupported` from `run` skips the case; from the
    methods after it, it leaves one check unapplied. Any other exception is a failure.
    """

    info: BackendInfo
    gaps: Sequence[Gap] = ()
    lacks_form: Mapping[str, Callable[[Step], bool]] = {}
    """By op, the steps that the framework's own function cannot take. They run as the op's decomposition."""

    def described(self) -> BackendInfo:
        """Its `info`, with whatever a base class adds. Asked once, when the backend has been loaded."""
        return self.info

    def has_op(self, name: str) -> bool:
        """Whether it runs this op itself. If not, it is given the op's decomposition, or the case is skipped."""
        return True

    def decomposes(self, step: Step) -> bool:
        """Whether the step has to run as the decomposition of its op."""
        if step.body is not None or not OPS[step.op].decomposes:
            return False
        return not self.has_op(step.op) or (step.op in self.lacks_form and self.lacks_form[step.op](step))

    def composes(self, step: Step) -> bool:
        """Whether the adapter puts the step together from other ops, by its decomposition or in a way of its own."""
        return step.op in self.info.composed or self.decomposes(step)

    def decomposed(self, program: Program) -> Program:
        """The program in the ops that this backend has, for a `run` that takes a program whole."""
        return decomposed(program, self.decomposes) if any(map(self.decomposes, program.all_steps())) else program

    def lacks(self, call: Call) -> str | None:
        """What the backend would need for this call and does not have."""
        if call.program.rejection:
            refused = call.program.steps[-1]
            if self.composes(refused) and not self.info.has_kernel_for(refused):
                return f"an op {refused.op} of its own, so it has no say in which calls are valid"
        for step in self.own_steps(call.program):
            is_decomposed = self.decomposes(step)
            if step.body is None and not is_decomposed and not self.has_op(step.op):
                return f"the op {step.op}"
            for gap in self.gaps:
                # A gap in all ops is about those that the framework runs, which a decomposed op is not.
                if (step.op in gap.ops if gap.ops else not is_decomposed) and gap.applies(step):
                    return gap.what
        return None

    def own_steps(self, program: Program) -> Iterator[Step]:
        """All steps that no kernel of the user's stands for, at any depth and within decompositions."""
        for step in program.steps:
            if not self.info.has_kernel_for(step):
                yield step
                if step.body is not None:
                    yield from self.own_steps(step.body)
                elif self.decomposes(step):
                    yield from self.own_steps(decomposition(step))

    def composed_in(self, program: Program) -> tuple[str, ...]:
        """The program's ops that the adapter puts together from others, so that no such op of the framework runs."""
        ops: list[str] = []
        for step in program.steps:
            if not self.info.has_kernel_for(step):
                if step.body is not None:
                    ops += self.composed_in(step.body)
                elif self.composes(step):
                    ops.append(step.op)
        return tuple(dict.fromkeys(ops))

    def configured(self, mode: Mode) -> AbstractContextManager[None]:
        """Sets the framework's switches for one case, and restores them whatever happens in it."""
        return nullcontext()

    @abstractmethod
    def run(self, call: Call) -> Sequence[Array]:
        """The outputs, bit for bit, as NumPy arrays. Raises `ContractError` if an input was written to."""

    def run_calls(self, calls: Sequence[Call]) -> list[Sequence[Array]]:
        """The outputs of several calls of one program, in order. A compiler starts afresh, and reuses what it can."""
        return [[output.copy() for output in self.run(call)] for call in calls]

    def ran_elsewhere(self, call: Call) -> str | None:
        """Asked after `run`: why its outputs say nothing about this backend, if it handed the work to another."""
        return None

    def pullbacks(self, call: Call, wrt: tuple[int, ...], cotangents: Array) -> Sequence[Array]:
        """For a program with one output: the gradients by the inputs at these positions, one row for each cotangent."""
        raise Unsupported("the backend does not differentiate")

    def flops(self, call: Call) -> int:
        raise Unsupported("the backend counts no FLOPs")

    def ir(self, call: Call, dialect: str | None) -> str:
        raise Unsupported("the backend has no compiler text")

    def engines(self, call: Call) -> tuple[int, int]:
        """How many compiled programs were built for the call, and how many it ran."""
        raise Unsupported("the backend builds no engines")

    def engines_over(self, calls: Sequence[Call]) -> tuple[int, int]:
        """How many compiled programs `run_calls` builds in all, and the most that one of its calls runs."""
        raise Unsupported("the backend counts no engines over several calls")

    def rejection_kind(self, error: Exception) -> RejectionKind | None:
        """What an exception from `run` objects to, if it is the framework refusing the call."""
        if isinstance(error, RejectedError):
            return error.kind
        if isinstance(error, NameError | AttributeError | KeyError | ImportError | MemoryError):
            return None
        kind = next((kind for kind, pattern in _REJECTIONS if re.search(pattern, str(error))), None)
        # A runtime may wrap the error that gives the reason.
        return self.rejection_kind(error.__cause__) if not kind and isinstance(error.__cause__, Exception) else kind

    def is_healthy(self) -> bool:
        """Asked after an exception. If not, the worker is replaced."""
        return True
