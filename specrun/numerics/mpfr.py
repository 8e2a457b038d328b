"""Elementwise values through MPFR, for where float64 cannot decide."""

import ctypes
import signal
import sys
import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from specrun.numerics.formats import FLOAT64, Array, FloatFormat
from specrun.numerics.rounding import round_to_odd

Formula = str | Callable[..., Any]
"""The name of a gmpy2 function, or a function of the gmpy2 module and the operands."""
_BITS = 128
_IMPORTING = threading.Lock()


@cache
def _gmpy2() -> Any:
    """Its import takes over SIGFPE, and would report a kernel's integer division by zero as an overflow in GMP."""
    if sys.platform == "win32":
        return import_module("gmpy2")
    sigaction, handler = ctypes.CDLL(None).sigaction, (ctypes.c_uint64 * 32)()
    with _IMPORTING:
        sigaction(signal.SIGFPE, None, handler)
        gmpy2 = import_module("gmpy2")
        sigaction(signal.SIGFPE, handler, None)
    return gmpy2


def evaluate(formula: Formula, operands: list[Array], form: FloatFormat) -> Array:
    """float64 values that round to `form` as the exact ones do, for flat real operands."""
    gmpy2 = _gmpy2()
    function = getattr(gmpy2, formula) if isinstance(formula, str) else lambda *x: formula(gmpy2, *x)
    with gmpy2.context(precision=_BITS):
        results = map(function, *(map(gmpy2.mpfr, operand.tolist()) for operand in operands), strict=False)
        # A term below the last bit, as in a fused multiply-add, still decides a tie.
        toward_exact = {True: gmpy2.next_below, False: gmpy2.next_above}
        exact = [toward_exact[x.rc > 0](gmpy2.mpfr(x, 2 * _BITS)) if x.rc else x for x in results]
        nearest = list(map(float, exact))
        if form is FLOAT64.format:
            return np.array(nearest)
        lost = [float(value - rounded) for value, rounded in zip(exact, nearest)]
    return round_to_odd(np.array(nearest), np.array(lost))
