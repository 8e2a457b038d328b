"""What each storage holds, as values of the program. Aliases and in-place writes follow from the strides alone."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

import torch

from specrun.backends.torch.transfer import TORCH_DTYPES
from specrun.errors import UsageError
from specrun.importers.torch import views
from specrun.importers.torch.views import Content, Geometry
from specrun.importers.torch.writing import Writer
from specrun.numerics.formats import DType, TensorType
from specrun.ops.symbol import Symbol, conjugate, ops

DTYPES_OF_TORCH = {native: dtype for dtype, native in TORCH_DTYPES.items()}


def dtype_of(native: torch.dtype) -> DType:
    if native not in DTYPES_OF_TORCH:
        raise UsageError(f"specrun has no dtype for {native}")
    return DTYPES_OF_TORCH[native]


def type_of(tensor: torch.Tensor) -> TensorType:
    return TensorType(dtype_of(tensor.dtype), tuple(tensor.shape))


def dense(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        raise UsageError("a reference works on dense tensors with data: not on sparse, nested, quantized or meta ones")
    return tensor


def geometry_of(tensor: torch.Tensor) -> Geometry:
    return Geometry(tuple(tensor.shape), tensor.stride(), int(tensor.storage_offset()))


def _capacity(tensor: torch.Tensor) -> int:
    return tensor.untyped_storage().nbytes() // tensor.element_size()


def _fills_storage(tensor: torch.Tensor) -> bool:
    return geometry_of(tensor).fills(_capacity(tensor))


class _Storage:
    def __init__(self, content: Content, *, is_foreign: bool = False) -> None:
        self.content, self.is_foreign = content, is_foreign
        self.known: dict[tuple[Geometry, DType], Symbol] = {}
        """The views that were read or written since the last write."""
        self.is_blank = False
        """It came from `torch.empty`, and nothing has written to it."""


class Memory:
    """`declare` gives the input that stands for a tensor which the traced code did not make."""

    def __init__(self, writer: Writer, declare: Callable[[torch.Tensor], Symbol]) -> None:
        self._writer, self._declare = writer, declare
        self._storages: WeakKeyDictionary[torch.UntypedStorage, _Storage] = WeakKeyDictionary()
        self._saved: dict[torch.UntypedStorage, torch.UntypedStorage] = {}

    def notice(self, tensor: torch.Tensor) -> _Storage:
        """The state of a tensor's storage. One that is met for the first time becomes an input, whole."""
        storage = dense(tensor).untyped_storage()
        if storage not in self._storages:
            plain = (x for x in (tensor, tensor._base) if x is not None and not x.is_conj() and not x.is_neg())
            whole = next((x.detach() for x in plain if x.untyped_storage() is storage and _fills_storage(x)), None)
            if whole is None:
                whole = tensor.new_empty(0).set_(storage, 0, (_capacity(tensor),), (1,))
            self._storages[storage] = _Storage(Content(self._declare(whole), geometry_of(whole)), is_foreign=True)
        return self._storages[storage]

    def read(self, tensor: torch.Tensor) -> Symbol:
        state, view, dtype = self.notice(tensor), geometry_of(tensor), dtype_of(tensor.dtype)
        if view == state.content.geometry and dtype is state.content.symbol.dtype:
            return _with_lazy_signs(state.content.symbol, tensor)
        if not view.size:
            return self._writer.filled(0, type_of(tensor))
        if (view, dtype) not in state.known:
            state.known[view, dtype] = views.read(self._content_for(tensor, state), view)
        return _with_lazy_signs(state.known[view, dtype], tensor)

    def write(self, tensor: torch.Tensor, value: Symbol) -> None:
        """Record that the tensor, new or not, now holds the value."""
        storage, view, value = tensor.untyped_storage(), geometry_of(tensor), _with_lazy_signs(value, tensor)
        state = self._storages.get(storage)
        if _fills_storage(tensor):
            content = Content(value, view)
        else:
            if state is None:
                state = _Storage(self._blank(tensor))
            content = views.written(self._content_for(tensor, state), view, value) if view.size else state.content
        self._storages[storage] = state = _Storage(content, is_foreign=state is not None and state.is_foreign)
        state.known[view, value.dtype] = value

    def allocate(self, tensor: torch.Tensor) -> None:
        """Record a tensor that is new and holds nothing yet."""
        self.write(tensor, self._writer.unwritten(type_of(tensor)))
        self.notice(tensor).is_blank = bool(tensor.numel())

    def _blank(self, tensor: torch.Tensor) -> Content:
        shape = (_capacity(tensor),)
        return Content(self._writer.unwritten(TensorType(dtype_of(tensor.dtype), shape)), Geometry.contiguous(shape))

    def _content_for(self, tensor: torch.Tensor, state: _Storage) -> Content:
        """The storage's content in this tensor's dtype, and as long as `resize_` may have made it."""
        content, dtype = state.content, dtype_of(tensor.dtype)
        if not content.geometry.size:
            return self._blank(tensor)
        if content.symbol.dtype is not dtype:
            content = views.reinterpreted(content, dtype)
        if (missing := _capacity(tensor) - content.geometry.size) > 0:
            grown = ops.concat((content.flat.symbol, self._writer.unwritten(TensorType(dtype, (missing,)))))
            content = Content(grown, Geometry.contiguous(grown.shape))
        return content

    def protect(self, tensor: torch.Tensor) -> None:
        """Call this before a tensor is written to. If it is the user's own, `restore` will put its bytes back."""
        if self.notice(tensor).is_foreign and (storage := tensor.untyped_storage()) not in self._saved:
            self._saved[storage] = storage.clone()  # type: ignore[no-untyped-call]

    def was_written(self, tensor: torch.Tensor) -> bool:
        return tensor.untyped_storage() in self._saved

    def restore(self) -> None:
        for storage, saved in self._saved.items():
            storage[: saved.nbytes()].copy_(saved)


def _with_lazy_signs(x: Symbol, tensor: torch.Tensor) -> Symbol:
    """torch conjugates and negates a view by a flag."""
    x = conjugate(x) if tensor.is_conj() else x
    return -x if tensor.is_neg() else x
