"""The floating-point environment: specrun's own arithmetic runs in a known one, and a kernel in its own.

A library built with `-ffast-math` turns on flush-to-zero when it is loaded, and a kernel can change the rounding mode.
An oracle that shared that state would make the kernel's mistakes with it.
"""

import ctypes
import functools
import os
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, ContextDecorator
from typing import Any

import numpy as np

from specrun.errors import UsageError

_LIBC = ctypes.PyDLL("ucrtbase" if sys.platform == "win32" else None)
_Fenv = ctypes.c_uint64 * 32
"""Room for any platform's `fenv_t`."""
_NUMPY_DEFAULT = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
_UNDER_HALF_AN_ULP = 2.0**-55
_SMALLEST_SUBNORMAL: float = struct.unpack("<d", struct.pack("<Q", 1))[0]
"""From its bits, since arithmetic may be flushing as this module is imported."""

_reset: Callable[[], object]
if sys.platform == "win32":
    _reset = _LIBC._fpreset
elif sys.platform == "darwin":
    _reset = functools.partial(_LIBC.fesetenv, ctypes.byref(ctypes.c_char.in_dll(_LIBC, "_FE_DFL_ENV")))
else:
    _reset = functools.partial(_LIBC.fesetenv, ctypes.c_void_p(-1))  # FE_DFL_ENV in glibc and musl


def _is_standard() -> bool:
    """Whether this thread keeps subnormals and rounds to nearest, found by computing."""
    keeps_subnormals = _SMALLEST_SUBNORMAL + _SMALLEST_SUBNORMAL > 0.0
    return keeps_subnormals and 1.0 + _UNDER_HALF_AN_ULP == 1.0 == 1.0 - _UNDER_HALF_AN_ULP


def _blas_is_standard() -> bool:
    """The same question, in a product that is large enough for BLAS to share among its threads."""
    rows, columns = np.zeros((192, 32)), np.zeros((32, 192))
    rows[:, :3] = 1.0, _UNDER_HALF_AN_ULP, _SMALLEST_SUBNORMAL
    columns[:3] = np.tile([[1.0, 1.0, 0.0], [1.0, -1.0, 0.0], [0.0, 0.0, 1.0]], 64)
    return bool((rows @ columns == np.tile([1.0, 1.0, _SMALLEST_SUBNORMAL], 64)).all())


def _cannot_be_had(where: str) -> UsageError:
    return UsageError(
        f"{where} flushes subnormals or does not round to nearest, and specrun cannot reset it; "
        "no verdict could be trusted"
    )


class _BlasThreads:
    """They inherit the state of the thread that starts them, and keep it. If it is wrong, the oracle does without."""

    def __init__(self) -> None:
        self.is_suspect = True
        self._are_wrong = False

    @functools.cached_property
    def controller(self) -> Any:
        from threadpoolctl import ThreadpoolController

        return ThreadpoolController()

    def avoid_if_wrong(self) -> Any:
        """The limit that was put on them, if any."""
        if self.is_suspect and not self._are_wrong:
            self.is_suspect, self._are_wrong = False, not _blas_is_standard()
        if not self._are_wrong:
            return None
        limit = self.controller.limit(limits=1, user_api="blas")
        if not _blas_is_standard():
            limit.restore_original_limits()
            raise _cannot_be_had("NumPy's BLAS")
        return limit


_blas = _BlasThreads()
if sys.platform != "win32":
    # OpenBLAS ends its threads at a fork, and starts new ones from whoever calls it next.
    os.register_at_fork(before=lambda: setattr(_blas, "is_suspect", True))


class _Thread(threading.local):
    """Whose turn it is on this thread, and the kernel's state while it is specrun's."""

    def __init__(self) -> None:
        self.is_own = False
        self.kernel_fenv = _Fenv()
        self.kernel_errors: Any = _NUMPY_DEFAULT
        self.blas_limit: Any = None

    def take_over(self) -> None:
        # This saves the state and masks exceptions, on which the test itself might trap.
        _LIBC.feholdexcept(self.kernel_fenv)
        if not _is_standard():
            _blas.is_suspect = True
        _reset()
        try:
            if not _is_standard():
                raise _cannot_be_had("this thread")
            self.blas_limit = _blas.avoid_if_wrong()
        except BaseException:
            _LIBC.fesetenv(self.kernel_fenv)
            raise
        self.is_own = True

    def hand_back(self) -> None:
        if self.is_own:
            self.is_own = False
            if self.blas_limit is not None:
                self.blas_limit.restore_original_limits()
            _LIBC.fesetenv(self.kernel_fenv)


_thread = _Thread()


class own_arithmetic(ContextDecorator):
    """Subnormals are kept, rounding is to nearest, and NumPy ignores errors. The caller's state returns afterwards.

    It is a context manager and a decorator, and it nests. Raises `UsageError` if that state cannot be had.
    """

    def _recreate_cm(self) -> own_arithmetic:
        return own_arithmetic()

    def __enter__(self) -> None:
        self._errors = None
        if not _thread.is_own:
            self._outer_errors, self._found_errors = _thread.kernel_errors, np.geterr()
            _thread.kernel_errors = self._found_errors
            self._errors = np.errstate(all="ignore")
            self._errors.__enter__()
            try:
                _thread.take_over()
            except BaseException:
                self.__exit__()
                raise

    def __exit__(self, *_: object) -> None:
        if self._errors is not None:
            _thread.hand_back()
            self._errors.__exit__(None, None, None)
            if _thread.kernel_errors is not self._found_errors:  # A backend was loaded meanwhile.
                np.seterr(**_thread.kernel_errors)
            _thread.kernel_errors = self._outer_errors


class kernel_arithmetic:
    """Within `own_arithmetic`, the state that was there before it, with whatever kernels have changed since.

    NumPy's error handling is the exception: a change to it lasts only for the block, unless the block is `loading`
    a backend. Otherwise one case's `np.seterr` would make others raise, depending on the order in which they run.
    """

    def __init__(self, *, loading: bool = False) -> None:
        self._loading = loading

    def __enter__(self) -> None:
        self._errors = None
        if _thread.is_own:
            # NumPy's default only warns, and the cases are full of overflows that are meant.
            is_default = _thread.kernel_errors == _NUMPY_DEFAULT and not self._loading
            self._errors = np.errstate(all="ignore") if is_default else np.errstate(**_thread.kernel_errors)
            self._errors.__enter__()
            _thread.hand_back()

    def __exit__(self, *_: object) -> None:
        if self._errors is not None:
            if self._loading:
                _thread.kernel_errors = np.geterr()
            self._errors.__exit__(None, None, None)
            _thread.take_over()


def blas_shared_among(threads: int) -> AbstractContextManager[object]:
    """While so many threads call BLAS, each gets its share of BLAS's own threads."""
    blas = _blas.controller.select(user_api="blas")
    own = min((library["num_threads"] for library in blas.info()), default=1)
    limit: AbstractContextManager[object] = blas.limit(limits=max(own // threads, 1))
    return limit


def start_thread() -> None:
    """The `initializer` of a pool whose threads do nothing but specrun's own arithmetic."""
    np.seterr(all="ignore")
    _reset()
    if not _is_standard():
        raise _cannot_be_had("a new thread")
    _thread.is_own = True
