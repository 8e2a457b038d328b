"""One check to a file. To add one here, write its `Check` subclass, name it below, and add its key to the schema."""

from dataclasses import is_dataclass
from types import ModuleType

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
from specrun.errors import UsageError
from specrun.registry import Registry

BUILT_IN = (Accurate, Equal, Close, NotClose, HasShape, Raises, Gradient, Invariant, Flops, Ir, Engines)
MODIFIERS = ("output", "when", "unless")
"""The keys of an entry of `expect` that are no check."""


def _checks_of(extension: ModuleType) -> dict[str, type[Check]]:
    checks = list(getattr(extension, "CHECKS", ()))
    for check in checks:
        is_check = isinstance(check, type) and issubclass(check, Check) and is_dataclass(check)
        # Cases are hashed, and a dataclass is hashable only if it is frozen.
        if not is_check or check.__hash__ is None or getattr(check, "key", "when") in MODIFIERS:
            wanted = "a subclass of Check that is a frozen dataclass and has a key of its own"
            raise UsageError(f"in the CHECKS of {extension.__name__}, {check!r} is not {wanted}")
    return {check.key: check for check in checks}


CHECKS: Registry[type[Check]] = Registry(((check.key, check) for check in BUILT_IN), _checks_of)
