"""What IREE's CPU target does not compile."""

from specrun.backends.base import Gap

GAPS: tuple[Gap, ...] = ()
