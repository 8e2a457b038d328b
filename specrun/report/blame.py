"""Which op a failure counts against, when its program has several."""

from collections.abc import Sequence

from specrun.judging.result import Result


def rows_of(results: Sequence[Result]) -> list[tuple[str, ...]]:
    """For each result, the rows of the matrix in which it counts.

    A case that passes counts for all its ops. One that does not counts for those that fail in the same way alone, or
    else for the user's kernel in it. Where nothing singles an op out, the suspects get a row of their own together.
    """
    failing_alone = {(_setting(result), result.ops[0]) for result in results if len(result.ops) == 1 and _ails(result)}

    def rows(result: Result) -> tuple[str, ...]:
        if len(result.ops) < 2 or not _ails(result):
            return result.ops
        if guilty := tuple(op for op in result.ops if (_setting(result), op) in failing_alone):
            return guilty
        kernels = {label.partition(" ")[0] for label in result.kernels} if not _is_inconclusive(result) else set()
        return (" + ".join(sorted(kernels or result.ops)),)

    return list(map(rows, results))


def _ails(result: Result) -> bool:
    return result.failed or result.outcome == "xfailed"


def _is_inconclusive(result: Result) -> bool:
    return "inconclusive" in (result.outcome, result.excused)


def _setting(result: Result) -> tuple[object, ...]:
    return result.backend, result.dtype, _is_inconclusive(result)
