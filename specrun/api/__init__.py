"""The Python interface."""

from specrun.api.assertion import assert_accurate
from specrun.api.running import run

__all__ = ["assert_accurate", "run"]
