"""How sharp a pass was, and why a case cannot be judged."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from specrun.checks.measurement import SAMPLE, flattened, typical_size
from specrun.checks.trial import Trial
from specrun.numerics.convert import representable, to_pairs
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import FLOAT64, Array
from specrun.numerics.modes import Rules
from specrun.numerics.rounding import round_to, spacing
from specrun.ops import OPS
from specrun.ops.properties import Arithmetic, Continuity
from specrun.program.graph import Step
from specrun.program.panels import panels_for
from specrun.program.witnessing import Witnessed, witnessed

TOO_BLUNT = 0.1
"""A case that would pass a result this far off is inconclusive."""
MISJUDGED = (
    "the witnesses do not fit these inputs, since a plain, correct run would fail too. "
    "Keep the values away from overflow, underflow and jumps, or check the steps one by one"
)
_ROUGH_FACTOR = 2.2
"""How much further a thorough panel's intervals may reach than a small one's narrowest."""


def _sample(estimate: Estimate) -> Estimate:
    """Flat, and spread over the whole by a stride that lines up with no usual axis."""
    flat = flattened(estimate, estimate.value.shape)
    return flat if flat.value.size <= SAMPLE else flat.moved(lambda x: x[:: x.size // SAMPLE | 1])


def interval_detects(estimate: Estimate, *, is_rough: bool = False) -> float:
    """The smallest uniform relative error, of either sign, that takes some element of a sample out of its interval.

    `is_rough` says that the intervals come from few witnesses, so that the narrowest are too narrow.
    """
    dtype, part = estimate.dtype, _sample(estimate)
    if dtype.kind == "bool" or not part.value.size:
        return math.inf
    value, low, high = (
        to_pairs(np.ascontiguousarray(x)).ravel() if dtype.kind == "complex" else np.asarray(x, np.float64)
        for x in (part.value, part.low, part.high)
    )
    size = np.abs(value)
    if is_rough:
        reach = np.minimum(high - value, value - low) * _ROUGH_FACTOR
        low, high = np.fmin(low, value - reach), np.fmax(high, value + reach)
    outer, inner = np.where(value > 0, high, -low), np.where(value > 0, low, -high)
    if dtype.inexact:
        # A stored result changes only once it crosses the middle between two values of the dtype.
        outer, inner = round_to(outer, dtype.format), round_to(inner, dtype.format)
        above, below = outer - size + spacing(outer, dtype.format) / 2, size - inner + spacing(inner, dtype.format) / 2
        above = np.where(outer < dtype.format.largest, above, np.inf)
    else:
        above, below = outer - size + 0.5, size - inner + 0.5
    rooms = np.nan_to_num(np.stack([above, below]) / size, nan=np.inf, posinf=np.inf, neginf=np.inf)
    rank = min(value.size // 500 + 1, value.size - 1) if is_rough else 0
    least = float(np.partition(rooms, rank, 1)[:, rank].max())
    return max(least, 2 * FLOAT64.format.unit_roundoff) if least < 1 else math.inf


def blind_spot(estimate: Estimate, rules: Rules, passes: Callable[[Array], bool]) -> str | None:
    """A plainly wrong result that would pass, if there is one."""
    dtype = estimate.dtype
    right = representable(estimate.value, dtype)
    counts = np.isfinite(right) & ~estimate.open_ended() if dtype.inexact else np.ones(right.shape, bool)
    # A subnormal has too few bits for a tenth of it to count, and zero is right for one that may be flushed.
    # The smallest normal may be such a value rounded up.
    is_normal = counts & (np.abs(right) > dtype.format.smallest_normal) if dtype.inexact else counts
    candidates = {"zeros": (np.zeros_like(right), is_normal if rules.may_flush(dtype) else counts)}
    for way, factor in (("large", 1 + TOO_BLUNT), ("small", 1 - TOO_BLUNT)) if dtype.kind != "bool" else ():
        scaled = estimate.value * factor
        scaled = scaled if dtype.inexact else np.rint(scaled).clip(*dtype.limits).astype(right.dtype)
        candidates[f"a result {TOO_BLUNT:.0%} too {way}"] = representable(scaled, dtype), is_normal
    for name, (candidate, where) in candidates.items():
        if ((candidate != right) & where).any() and passes(candidate):
            return name
    return None


def remark(estimate: Estimate, trial: Trial) -> str:
    """What makes a pass worth less than it seems."""
    dtype, value = estimate.dtype, estimate.value
    if value.size < 2:
        return ""
    # The two ends rule out nearly every case, at little cost.
    ends = representable(value.flat[[0, -1]], dtype)
    if ends[0] == ends[1] and (representable(value, dtype) == ends[0]).all():
        return "the expected result is one constant"
    for tensor in trial.call.inputs:
        is_alike = (
            tensor.type == (dtype, value.shape) and (tensor.values.flat[[0, -1]].astype(dtype.wide) == ends).all()
        )
        if is_alike and np.array_equal(representable(value, dtype), tensor.wide, equal_nan=dtype.inexact):
            return f"the expected result equals the input {tensor.name}"
    return ""


def loss_of_precision(trial: Trial, rules: Rules) -> str:
    """The step at which the admitted error grows most, and what to change."""
    program = trial.call.program
    growths: list[tuple[float, int, Step, float, float]] = []

    def observe(step: Step, operands: Sequence[Witnessed | None], results: Sequence[Witnessed]) -> None:
        before = max((_looseness(x.estimate) for x in operands if x is not None), default=0.0)
        after, dtype = max(_looseness(x.estimate) for x in results), step.result_types[0].dtype
        least = dtype.format.unit_roundoff if dtype.inexact else 2.0**-24
        growths.append((min(after, 1e3) / max(before, least) * min(after, 1), -len(growths), step, before, after))

    witnessed(program, [x.estimate() for x in trial.call.inputs], rules, panels_for(program)[0], observe)
    if not growths:
        return "the program has no step"
    _, place, step, before, after = max(growths, key=lambda growth: growth[:2])
    number = sum(earlier.op != "constant" for earlier in program.steps[: 1 - place])
    growth = "anything" if math.isinf(after) else f"{_percent(after)} of a typical value"
    return (
        f"precision is lost at step {number}, {step.op} giving {step.result_types[0]}, where the admitted error grows "
        f"from {_percent(before)} to {growth}. {_advice(step, after)}"
    )


def _looseness(estimate: Estimate) -> float:
    """The median admitted error, over the size of a typical value."""
    part = _sample(estimate)
    if not part.value.size:
        return 0.0
    if not part.dtype.inexact:
        return float(np.mean(part.low != part.high))
    return float(np.quantile(part.radius(), 0.5, method="higher")) / typical_size(part)


def _percent(share: float) -> str:
    return f"{100 * share:.2g}%" if share < 0.99 else f"{100 * share:,.0f}%" if share < 1e3 else "over 100,000%"


def _advice(step: Step, looseness: float) -> str:
    op, dtype = OPS.get(step.op), step.result_types[0].dtype
    if op is not None and op.continuity is Continuity.JUMPS:
        return "Keep its operand away from the points where it jumps, or check the value before it"
    if math.isinf(looseness):
        return "Keep its operands in the range where it is defined and cannot overflow, or use a wider dtype"
    if op is not None and op.arithmetic is Arithmetic.SUM and dtype.bits >= 32:
        return (
            "Sum fewer terms, or terms that do not cancel; or, if the kernel sums in a tree, say `algorithm: pairwise`"
        )
    wide = "say `intermediates: float32` if the kernel computes wide, " if dtype.bits < 32 else ""
    return f"Use smaller inputs, or ones that do not cancel there; {wide}check more elements, or use a wider dtype"
