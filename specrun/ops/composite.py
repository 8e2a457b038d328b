"""The machinery of composites that are not elementwise: softmax, the norms and attention."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np

from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import FLOAT64, Array
from specrun.ops.base import Op, Site
from specrun.ops.elementwise import roundoffs, underflow
from specrun.ops.properties import Arithmetic


@dataclass
class Errors:
    """What a composite's error rule is given besides the operands."""

    site: Site
    u: float
    """The unit roundoff of the arithmetic."""
    w: float
    """The unit roundoff of narrower intermediates; zero if there are none."""
    tiny: float
    """What an intermediate can lose by underflow."""
    carried: list[Any]
    """Each operand's own error, of its shape."""

    @property
    def sum_roundoff(self) -> float:
        accumulator = self.site.rules.accumulator
        return self.u if accumulator is None else accumulator.unit_roundoff


class Composite(Op):
    arithmetic, accuracy = Arithmetic.COMPOSITE, "composite"
    computes_in_float32 = True

    @abstractmethod
    def compute(self, *site_and_operands: Any, **_: Any) -> Any:
        """The result, in the float type of the operands."""

    @abstractmethod
    def error(self, *errors_result_and_operands: Any, **_: Any) -> Any:
        """The radius of each result before its last rounding. Infinity or NaN admits anything."""

    def undefined(self, site: Site, *operands: Any) -> Array | bool:
        """Where the definition does not say what an infinity or NaN leads to."""
        return False

    def operand(self, site: Site, estimate: Estimate) -> Estimate:
        return estimate.flushed(site.rules)

    def value(self, site: Site, *operands: Any) -> Any:
        if site.dtype is not FLOAT64 or not site.rules.precise:
            return _each(self.compute(site, *operands), np.asarray)
        longer = (x.astype(np.longdouble) if x is not None and x.dtype.kind == "f" else x for x in operands)
        return _each(self.compute(site, *longer), lambda result: np.asarray(result, np.float64))

    def bound(self, site: Site, *given: Estimate | None) -> Any:
        operands = [x and self.operand(site, x) for x in given]
        values = [x and x.value for x in operands]
        results = self.value(site, *values)
        u, w = roundoffs(site)
        if site.dtype is FLOAT64:
            # The oracle's own error counts where long double is no wider than double.
            u += float(np.finfo(np.longdouble).eps) / 2
        radii: list[Any] = [x and x.radius() for x in operands]
        worst = self.error(Errors(site, u, w, underflow(site), radii), results, *values)
        adrift = any(x is not None and not x.certain and np.isinf(r).any() for x, r in zip(operands, radii))
        undefined, poisoned = self.undefined(site, *values), results
        if adrift:
            worst_values = [x and _at_its_worst(x) for x in operands]
            undefined, poisoned = undefined | self.undefined(site, *worst_values), self.value(site, *worst_values)

        def estimate(index: int) -> Estimate:
            value, radius = _tuple(results)[index], _tuple(worst)[index]
            result = Estimate.within(site.results[index].dtype, value, radius, "composite").rounded(site.rules)
            # An operand that may be infinite can give NaN, and a later step must know that.
            is_lost = adrift and (
                ~np.isfinite(value) | np.isnan(_tuple(poisoned)[index]) | np.isinf(result.low) & np.isinf(result.high)
            )
            return result.unbounded(np.asarray((undefined if index == 0 else False) | is_lost))

        return tuple(map(estimate, range(len(results)))) if isinstance(results, tuple) else estimate(0)


def _at_its_worst(x: Estimate) -> Array:
    """NaN or infinite wherever it may be."""
    value = np.where(np.isinf(x.high), x.high, np.where(np.isinf(x.low), x.low, x.value))
    return value if x.may_be_nan is None else np.where(x.may_be_nan, np.nan, value)


def _tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _each(results: Any, change: Any) -> Any:
    return tuple(map(change, results)) if isinstance(results, tuple) else change(results)
