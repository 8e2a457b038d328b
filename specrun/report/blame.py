"""Which op a failure counts against, when its program has several."""

from collections.abc import Sequence

from specrun.judging.result import Result


def rows_of(results: Sequence[Result]) -> list[tuple[str, ...]]:
    """For each result, the rows of the matrix in which it counts.

    A case that passes counts for all its ops. One that does not counts for its first wrong step; else for the ops that
    are wrong elsewhere, or for the user's kernel in it. Where nothing singles an op out, the suspects share a row.
    """
    failing_alone = {(_setting(x), x.suspects[0]) for x in results if _ails(x) and len(x.suspects) == 1}

    def rows(result: Result) -> tuple[str, ...]:
        if len(result.ops) < 2 or not _ails(result):
            return result.ops
        if result.first_wrong_step:
            return (" + ".join(sorted(result.suspects)),)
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
