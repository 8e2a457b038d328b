"""All that an extension needs to define an op or a check. docs/extending.md shows how."""

from specrun.checks.base import Arguments, Check, Concern, Subject
from specrun.checks.findings import Findings, Mismatches
from specrun.checks.mismatches import mismatch
from specrun.checks.scripting import Failure
from specrun.checks.streaming import Streaming, Stretch
from specrun.checks.trial import Trial
from specrun.checks.verdict import Verdict
from specrun.errors import Unsupported
from specrun.numerics.estimate import Estimate
from specrun.numerics.formats import TensorType
from specrun.ops import parameters
from specrun.ops.base import Expanded, Op, Site, require
from specrun.ops.elementwise import Elementwise
from specrun.ops.parameters import Parameter, operands
from specrun.ops.properties import Arithmetic, Continuity, Role
from specrun.ops.symbol import Symbol, ops

__all__ = [
    "Arguments",
    "Arithmetic",
    "Check",
    "Concern",
    "Continuity",
    "Elementwise",
    "Estimate",
    "Expanded",
    "Failure",
    "Findings",
    "Mismatches",
    "Op",
    "Parameter",
    "Role",
    "Site",
    "Streaming",
    "Stretch",
    "Subject",
    "Symbol",
    "TensorType",
    "Trial",
    "Unsupported",
    "Verdict",
    "mismatch",
    "operands",
    "ops",
    "parameters",
    "require",
]
