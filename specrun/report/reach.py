"""Which of a user's kernels no case of a run has reached."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from specrun.errors import did_you_mean
from specrun.judging.result import Result


def unreached_kernels(labels: Sequence[str], results: Iterable[Result]) -> Iterator[str]:
    """A sentence for each of one backend's `kernel_labels` that none of its results has checked."""
    reached: set[str] = set()
    skipped: dict[str, Counter[str]] = {}
    for result in results:
        if result.outcome != "skipped":
            reached.update(result.kernels)
        else:
            for label in result.kernels:
                skipped.setdefault(label, Counter())[result.message] += 1
    for label in labels:
        if label not in reached:
            yield f"the kernel for {label} was not run: {_cause(label, skipped.get(label))}"


def _cause(label: str, skip_reasons: Counter[str] | None) -> str:
    from specrun.ops import PUBLIC_OPS

    if skip_reasons:
        return f"each case that calls it was skipped ({skip_reasons.most_common(1)[0][0]})"
    op = label.partition(" ")[0]
    if op in PUBLIC_OPS or not (hint := did_you_mean(op, PUBLIC_OPS)):
        return "no case calls it"
    return f"no case calls it, and no op has that name{hint}"
