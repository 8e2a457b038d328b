"""Running one part of a sweep, block by block, on one backend or several."""

import ctypes
import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from specrun.backends.base import Backend
from specrun.checks.declarations import undo_conventions
from specrun.checks.findings import Findings
from specrun.checks.streaming import Streaming
from specrun.checks.trial import Trial
from specrun.errors import Unsupported
from specrun.judging.isolation import load_isolated
from specrun.judging.result import Result
from specrun.judging.verdicts import gated, stop, tried
from specrun.numerics.blocks import keep_freed_memory, spans
from specrun.spec.case import Case, Expectation
from specrun.sweep.block import Block
from specrun.sweep.block_results import BlockResults
from specrun.sweep.merging import part_record
from specrun.sweep.plan import Part, block_length, size_of

_PARTS_BETWEEN_TRIMS = 16
_parts_run = itertools.count(1)
_backend_named = cache(load_isolated)


class _BackendRun:
    """One backend's way through a part."""

    trial: Trial
    """Of the block in hand."""

    def __init__(self, case: Case, backend: Backend) -> None:
        self.case, self.backend, self.is_open = case, backend, True
        self.result = Result(case.id, backend.info.name, "passed")
        self.findings = {id(x): x.check.findings(size_of(case)) for x in case.expectations}
        self.applied: list[Expectation] = []
        with self.guarded():
            self.applied, left_out = gated(case, backend.info)
            for expectation, verdict in left_out:
                self.found(expectation).reason = verdict.message

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            stop(self.result, error)
            self.is_open = False

    def found(self, expectation: Expectation) -> Findings:
        return self.findings[id(expectation)]

    def applies(self, expectation: Expectation) -> bool:
        return self.is_open and any(x is expectation for x in self.applied)

    def call(self, block: Block) -> None:
        """Call the backend, and judge the checks that may have to call it again."""
        asking = [x for x in self.applied if x.check.streaming is Streaming.BY_VERDICT]
        with self.guarded():
            self.trial, judged = tried(self.case, self.backend, block.call, asking)
            undo_conventions(self.trial)
            for expectation, verdict in judged:
                self.found(expectation).add_verdict(verdict, range(block.start, block.start + block.size))


def run_part(part: Part, backend: Backend) -> Result:
    """Its `part` holds the findings, and the results of the other backends. Its outcome tells only of errors."""
    begun, case = time.perf_counter(), part.case
    _trim_heap()
    runs = [_BackendRun(case, one) for one in (backend, *map(_backend_named, part.others))]
    for span in spans(part.start, part.stop, block_length(case)):
        if not (running := [run for run in runs if run.is_open and run.applied]):
            break
        block = Block(case, span.start, span.stop)
        for run in running:
            run.call(block)
        for expectation in case.expectations:
            measured = [run for run in running if run.applies(expectation)]
            if measured and expectation.check.streaming is Streaming.BY_MEASURE:
                _measure(block, expectation, measured)
    for run in runs:
        run.result.part = part_record(part, list(map(run.found, case.expectations)))
        run.result.duration = (time.perf_counter() - begun) / len(runs)
    assert runs[0].result.part is not None
    runs[0].result.part["others"] = [run.result for run in runs[1:]]
    return runs[0].result


def _trim_heap() -> None:
    keep_freed_memory()
    # A framework's aligned blocks leave holes, which glibc neither reuses nor returns unasked.
    if next(_parts_run) % _PARTS_BETWEEN_TRIMS == 0 and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def _measure(block: Block, expectation: Expectation, runs: Sequence[_BackendRun]) -> None:
    findings: Sequence[Findings]
    try:
        findings = expectation.check.measure(BlockResults(block, [run.trial for run in runs]), expectation.output)
    except Unsupported as reason:
        findings = [expectation.check.findings(size_of(block.case), reason=str(reason))] * len(runs)
    for run, found in zip(runs, findings, strict=True):
        run.found(expectation).add(found)
