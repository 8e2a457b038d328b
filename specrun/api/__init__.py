"""The Python interface."""

from specrun.api.assertion import assert_accurate
from specrun.api.kernel_assertion import assert_kernel
from specrun.api.running import run
from specrun.api.saving import save_spec
from specrun.api.verdict import Accuracy

__all__ = ["Accuracy", "assert_accurate", "assert_kernel", "run", "save_spec"]
