"""Exact arithmetic on the numbers of expressions, and their literals."""

import math
import operator
import re
from collections.abc import Callable
from fractions import Fraction
from functools import partial, reduce
from typing import Any

import numpy as np

from specrun.errors import InvalidValueError
from specrun.numerics.exact import Complex, Number, Real, to_float, to_integer

MOST_BITS = 1 << 13
"""The limit on a numerator or denominator: several times the range of float64."""

NUMBER = re.compile(
    r"""0x(?=\.?[\da-f])(?P<hex>[\da-f_]*)(?:\.(?P<hex_fraction>[\da-f_]*))?(?:p(?P<twos>[+-]?\d+))?
      | (?P<based>0b[01][01_]*|0o[0-7][0-7_]*)
      | (?=\.?\d)(?P<whole>[\d_]*)(?:\.(?P<fraction>[\d_]*))?(?:e(?P<tens>[+-]?\d+))?(?P<imaginary>j)?
      | \.(?P<special>inf|nan)\b""",
    re.IGNORECASE | re.VERBOSE | re.ASCII,
)


class Digits(int):
    """A decimal number of zeros and ones, which remembers them in case it ends up as a bit pattern."""

    text: str


def literal(match: re.Match[str]) -> Number:
    """The value of a match of `NUMBER`. Leading zeros do not make it octal."""
    if len(match[0]) > 2000:
        raise InvalidValueError("a number has more than 2,000 digits")
    if len(match[0]) >= 4 and not match[0].strip("01_"):
        number = Digits(match[0].replace("_", ""))
        number.text = match[0]
        return number
    if match["special"]:
        return float(match["special"])
    if match["based"]:
        return int(match["based"].replace("_", ""), 0)
    is_hex = match["hex"] is not None
    whole, fraction, power = match.group(
        *(("hex", "hex_fraction", "twos") if is_hex else ("whole", "fraction", "tens"))
    )
    fraction = (fraction or "").replace("_", "")
    digits = int(whole.replace("_", "") + fraction, 16 if is_hex else 10)
    base, exponent = (2, int(power or 0) - 4 * len(fraction)) if is_hex else (10, int(power or 0) - len(fraction))
    _check_size(abs(exponent) * (1 if is_hex else 3))
    value = digits * base**exponent if exponent >= 0 else _tidy(Fraction(digits, base**-exponent))
    return Complex(0, value) if match["imaginary"] else value


def _check_size(bits: float) -> None:
    if bits > MOST_BITS:
        raise InvalidValueError(f"a number needs more than {MOST_BITS:,} bits")


def _size(x: Fraction) -> int:
    return max(x.numerator.bit_length(), x.denominator.bit_length())


def _tidy(x: Fraction | int) -> Real:
    return x.numerator if x.denominator == 1 else x


def negate(x: Number) -> Number:
    """−0 is a value of its own."""
    if isinstance(x, Complex):
        return Complex(negate(x.real) if x.real else x.real, negate(x.imag))  # type: ignore[arg-type]
    return -x if x or isinstance(x, float) else -0.0


def _real(function: Callable[[Any, Any], Any], a: Real, b: Real) -> Real:
    if not any(isinstance(x, float) and not math.isfinite(x) for x in (a, b)):
        try:
            exact = Fraction(function(Fraction(a), Fraction(b)))
        except ZeroDivisionError:
            raise InvalidValueError("division by zero; write inf or nan") from None
        _check_size(_size(exact))
        if exact or not (isinstance(a, float) or isinstance(b, float)):
            return _tidy(exact)
    with np.errstate(all="ignore"):
        return float(function(np.float64(to_float(a)), np.float64(to_float(b))))


def _power(base: Number, exponent: Number) -> Number:
    if isinstance(base, Complex) or isinstance(exponent, Complex):
        if not isinstance(exponent, int) or not 0 <= exponent <= 64:
            raise InvalidValueError("a power with a complex number needs a whole exponent from 0 to 64")
        power: Number = reduce(partial(calculate, operator.mul), [base] * exponent, 1)
        return power
    if isinstance(base, float) or isinstance(exponent, float) or exponent.denominator != 1:
        if -math.inf < base < 0 and isinstance(exponent, Fraction):
            raise InvalidValueError("a negative number has no fractional power")
        with np.errstate(all="ignore"):
            return float(np.float64(to_float(base)) ** to_float(exponent))
    _check_size((_size(Fraction(base)) - 1) * abs(to_integer(exponent)))
    return _real(operator.pow, base, exponent)


def calculate(function: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """One of the `operator` module's arithmetic functions on two numbers."""
    if function is operator.pow:
        return _power(a, b)
    if not isinstance(a, Complex) and not isinstance(b, Complex):
        return _real(function, a, b)
    if function in (operator.add, operator.sub):
        return Complex(_real(function, a.real, b.real), _real(function, a.imag, b.imag))
    if function is operator.truediv:
        norm = _real(operator.add, _real(operator.mul, b.real, b.real), _real(operator.mul, b.imag, b.imag))
        b = Complex(_real(function, b.real, norm), _real(function, -b.imag, norm))
    elif function is not operator.mul:
        raise InvalidValueError("complex numbers have no remainder")
    (rr, ri), (ir, ii) = ([_real(operator.mul, x, y) for y in (b.real, b.imag)] for x in (a.real, a.imag))
    return Complex(_real(operator.sub, rr, ii), _real(operator.add, ri, ir))
