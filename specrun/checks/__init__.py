"""One check to a file. To add one, write its `Check` subclass, name it below, and add its key to the schema."""

from specrun.checks.accurate import Accurate
from specrun.checks.base import Check
from specrun.checks.close import Close, NotClose
from specrun.checks.engines import Engines
from specrun.checks.equal import Equal
from specrun.checks.flops import Flops
from specrun.checks.gradient import Gradient
from specrun.checks.invariant import Invariant
from specrun.checks.ir import Ir
from specrun.checks.raises import Raises
from specrun.checks.shape import HasShape

CHECKS: dict[str, type[Check]] = {
    check.key: check
    for check in (Accurate, Equal, Close, NotClose, HasShape, Raises, Gradient, Invariant, Flops, Ir, Engines)
}
