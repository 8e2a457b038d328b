"""Running one part of a sweep, block by block, on one backend or several."""

import ctypes
import itertools
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, lru_cache, partial

import numpy as np

from specrun.backends.base import Backend
from specrun.backends.registry import load_backend
from specrun.checks.accurate import Accurate
from specrun.checks.close import Close
from specrun.checks.equal import Equal
from specrun.checks.measurement import typical_size
from specrun.checks.shape import HasShape
from specrun.checks.trial import Trial
from specrun.errors import Unsupported
from specrun.judging.result import Result
from specrun.judging.verdicts import ask, gated, stop, tried
from specrun.numerics.blocks import spans
from specrun.numerics.modes import Rules
from specrun.spec.case import Case, Expectation
from specrun.sweep.block import Block, Picks, sample_of, stretch, with_outputs
from specrun.sweep.census import SAMPLE, plain_rules, take_census
from specrun.sweep.curves import ROW
from specrun.sweep.merging import part_record
from specrun.sweep.plan import Part, block_length, size_of, swept_input
from specrun.sweep.screen import Screen, Sieve, is_screened
from specrun.sweep.tally import Tally
from specrun.tensors.tensor import TensorSpec

_BYSTANDERS = 64
"""How many elements from all over a block join its worst wrong ones, to show what the wrong ones have in common."""
_PARTS_BETWEEN_TRIMS = 16
_parts_run = itertools.count(1)
_backend_named = cache(load_backend)


class _Lane:
    """One backend's way through a part."""

    trial: Trial
    """Of the block in hand."""

    def __init__(self, case: Case, backend: Backend) -> None:
        self.case, self.backend, self.is_open = case, backend, True
        self.result = Result(case.id, backend.info.name, "passed")
        self.tallies = {id(x): Tally(x.check.key, x.output, size_of(case)) for x in case.expectations}
        self.applied: list[Expectation] = []
        with self.guarded():
            self.applied, left_out = gated(case, backend.info)
            for expectation, verdict in left_out:
                self.tally(expectation).reason = verdict.message

    @contextmanager
    def guarded(self) -> Iterator[None]:
        try:
            yield
        except (Exception, SystemExit) as error:
            stop(self.result, error)
            self.is_open = False

    def tally(self, expectation: Expectation) -> Tally:
        return self.tallies[id(expectation)]

    def applies(self, expectation: Expectation) -> bool:
        return self.is_open and any(x is expectation for x in self.applied)

    def run(self, block: Block) -> None:
        """Call the backend, and judge the checks that may have to call it again."""
        asking = [x for x in self.applied if not isinstance(x.check, Accurate | Close | Equal | HasShape)]
        with self.guarded():
            self.trial, judged = tried(self.case, self.backend, block.call, asking)
            for expectation, verdict in judged:
                self.tally(expectation).add_verdict(verdict, [block.start])


def run_part(part: Part, backend: Backend) -> Result:
    """Its `part` holds the tallies, and the results of the other backends. Its outcome tells only of errors."""
    begun, case = time.perf_counter(), part.case
    _tend_heap()
    lanes = [_Lane(case, one) for one in (backend, *map(_backend_named, part.others))]
    for span in spans(part.start, part.stop, block_length(case)):
        if not (running := [lane for lane in lanes if lane.is_open and lane.applied]):
            break
        block = Block(case, span.start, span.stop)
        for lane in running:
            lane.run(block)
        for expectation in case.expectations:
            if judging := [lane for lane in running if lane.applies(expectation)]:
                _judge_block(block, expectation, judging)
    for lane in lanes:
        lane.result.part = part_record(part, list(lane.tallies.values()))
        lane.result.duration = (time.perf_counter() - begun) / len(lanes)
    assert lanes[0].result.part is not None
    lanes[0].result.part["others"] = [lane.result for lane in lanes[1:]]
    return lanes[0].result


def _tend_heap() -> None:
    # Once it has freed this much, glibc keeps the memory of one block for the next and spares us the page faults.
    np.empty(30 << 20, np.uint8)
    # A framework's aligned blocks leave holes, which glibc neither reuses nor returns unasked.
    if next(_parts_run) % _PARTS_BETWEEN_TRIMS == 0 and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)


def _judge_block(block: Block, expectation: Expectation, lanes: Sequence[_Lane]) -> None:
    check, output = expectation.check, expectation.output
    try:
        if isinstance(check, Accurate):
            _measure(block, expectation, check, lanes)
        elif isinstance(check, Close | Equal):
            _compare(block, expectation, check, lanes)
        elif isinstance(check, HasShape):
            # Each block's shape has been checked.
            whole = {output: np.broadcast_to(0, (size_of(block.case),))}
            for lane in lanes:
                lane.tally(expectation).add_verdict(check.judge(replace(lane.trial, outputs=whole), output), [0])
    except Unsupported as reason:
        for lane in lanes:
            lane.tally(expectation).reason = str(reason)


def _compare(block: Block, expectation: Expectation, check: Close | Equal, lanes: Sequence[_Lane]) -> None:
    """An expected tensor takes the place of a named value, of which only the stretch in hand exists."""
    tensors = {f"target {i}": x for i, x in enumerate(check.targets) if isinstance(x, TensorSpec)}
    named = tuple(f"target {i}" if isinstance(x, TensorSpec) else x for i, x in enumerate(check.targets))
    asked = expectation._replace(check=replace(check, targets=named))
    for span in spans(0, block.size, 1 << 16):
        oracle, places = block.oracle(span), range(block.start + span.start, block.start + span.stop)
        expected = {name: stretch(x, block.case.seed, places.start, places.stop) for name, x in tensors.items()}
        for lane in lanes:
            trial = with_outputs(oracle, lane.trial, span)
            trial.outputs |= expected
            lane.tally(expectation).add_verdict(ask(asked, trial), places)


@lru_cache(maxsize=8)
def _typical_size(case: Case, output: str, rules: Rules) -> float:
    estimate = sample_of(case, SAMPLE).estimate(output, rules)
    return typical_size(estimate.value, estimate.dtype)


def _measure(block: Block, expectation: Expectation, check: Accurate, lanes: Sequence[_Lane]) -> None:
    output, rules, swept = expectation.output, plain_rules(check, lanes[0].trial), swept_input(block.case)
    assert swept is not None
    scale = partial(_typical_size, block.case, output, rules)
    batches: list[tuple[Picks, Sequence[_Lane]]] = [(span, lanes) for span in spans(0, block.size)]
    if block.size >= ROW and is_screened(block.call.program, rules):
        screen, batches = Screen(block, rules, scale), []
        sieves = [Sieve(screen, lane.trial.outputs[output]) for lane in lanes]
        screen.sift(sieves)
        for lane, sieve in zip(lanes, sieves):
            left = sieve.finish(lane.tally(expectation))
            batches += [(left[span], [lane]) for span in spans(0, left.size)]
    wrong: dict[_Lane, list[int]] = {}
    for picks, sharing in batches:
        oracle, places = block.oracle(picks), block.places(picks)
        for lane in sharing:
            trial = with_outputs(oracle, lane.trial, picks)
            if (worst := take_census(lane.tally(expectation), check, trial, places, swept.name, scale)).size:
                wrong.setdefault(lane, []).extend(places[worst] - block.start)
    for lane, positions in wrong.items():
        picks = np.array(list(dict.fromkeys([*positions, *range(0, block.size, block.size // _BYSTANDERS + 1)])))
        verdict = check.judge(with_outputs(block.oracle(picks), lane.trial, picks), output)
        lane.tally(expectation).add_account(verdict, block.places(picks))
