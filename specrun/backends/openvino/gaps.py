"""What OpenVINO's CPU plugin does not do, by its own documentation or its own refusal."""

from specrun.backends.base import Gap

GAPS: tuple[Gap, ...] = ()
