"""What came of one case on one backend."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, Self, get_args

if TYPE_CHECKING:
    from specrun.spec.case import Case

type Outcome = Literal["passed", "failed", "crashed", "inconclusive", "skipped", "xfailed", "xpassed"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome.__value__)


@dataclass(slots=True)
class Result:
    """Plain data, as it stands in a results file."""

    id: str
    backend: str
    outcome: Outcome
    message: str = ""
    elements: int | None = None
    """How many values were compared."""
    max_ulp: float | None = None
    duration: float = 0.0
    checks: list[dict[str, Any]] = field(default_factory=list)
    """For each check: `check`, `output`, `status`, and whatever details its verdict has."""
    known_failure: str | None = None
    """The reason given by the entry that lists the case."""
    ops: tuple[str, ...] = ()
    dtype: str = ""
    """Of the first input that is not bool."""
    parameters: dict[str, str] = field(default_factory=dict)
    """The label of each axis of the matrix."""
    tags: tuple[str, ...] = ()
    seed: int = 0
    mode: dict[str, Any] = field(default_factory=dict)
    lines: tuple[int, int] = (0, 0)
    """The first and last line of the test in its file."""
    rerun: str | None = None
    """For a failure, the command that runs this case alone."""
    source: str | None = None
    """For a failure, the text of its test."""
    part: dict[str, Any] | None = None
    """Set if this is one shard's share of a sweep: what `merge_parts` needs to join it with the others."""
    detects: float | None = None
    """The smallest uniform relative error that would have failed; with several outputs, the largest of theirs."""
    excused: Outcome | None = None
    """For `xfailed`, the outcome that the known failure excuses."""
    error: str = ""
    """The class of the exception that ended the case, if one did."""
    timed_out: bool = False
    """Whether its crash was a hang."""
    kernels: tuple[str, ...] = ()
    """The user's kernels that the case calls."""
    composed: tuple[str, ...] = ()
    """Its ops that the backend ran as several others, having none of its own."""
    first_wrong_step: str | None = None
    """A node's name, or a step as a line of `compute`. For steps that are wrong only together, all, joined by "; "."""
    steps: dict[str, Any] | None = None
    """Set if its steps were judged: their `count` and, of a first wrong step, the `ops` and a `listing` around it."""

    @property
    def failed(self) -> bool:
        """Whether the case fails the run: it is `failed`, `crashed` or `inconclusive`."""
        return self.outcome in ("failed", "crashed", "inconclusive")

    @property
    def is_wrong(self) -> bool:
        """Whether the backend was shown to be at fault: the case is `failed` or `crashed`."""
        return self.outcome in ("failed", "crashed")

    @property
    def is_undecided(self) -> bool:
        """Whether some check was inconclusive, whatever became of the case."""
        return any(check.get("status") == "inconclusive" for check in self.checks)

    @property
    def notes(self) -> list[str]:
        """What its passed checks say of how little they show."""
        return list(dict.fromkeys(check["note"] for check in self.checks if "note" in check))

    @property
    def suspects(self) -> tuple[str, ...]:
        """The ops of its first wrong step, or all its ops if none was found."""
        return tuple(self.steps["ops"]) if self.first_wrong_step and self.steps else self.ops

    def describe(self, case: Case) -> Self:
        """Fill in what the case says of itself. A worker leaves that to its parent, which has the case too."""
        dtypes = [dtype.name for dtype, _ in case.program.input_types]
        self.ops, self.tags, self.seed = case.program.op_names, case.tags, case.seed
        self.dtype = next((name for name in dtypes if name != "bool"), "bool")
        self.parameters, self.lines = dict(zip(case.test.axes, case.labels)), (case.test.line, case.test.end_line)
        self.mode = {"precision": case.mode.precision, "deterministic": case.mode.deterministic}
        if case.mode.options:
            self.mode["options"] = {f"{backend}.{switch}": value for backend, switch, value in case.mode.options}
        return self
