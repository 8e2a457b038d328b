"""Measuring what a backend's arithmetic really does, from its outputs alone."""

from collections.abc import Iterator

import numpy as np

from specrun.engine.worker import Runner
from specrun.probe import accumulator, casts, elementwise, invariance, operands
from specrun.probe.finding import Experiment, Finding, NotTheirsError, UndeterminedError
from specrun.probe.instrument import Instrument

__all__ = ["Finding", "probe"]


def probe(runner: Runner) -> Iterator[Finding]:
    """All findings, topic by topic. For a user's kernels, only those in which a kernel took part."""
    instrument = Instrument(runner)
    for module in (operands, accumulator, elementwise, casts, invariance):
        for experiment in module.experiments(instrument):
            if finding := _conduct(experiment):
                yield finding


def _conduct(experiment: Experiment) -> Finding | None:
    try:
        with np.errstate(all="ignore"):
            value, text = experiment.measure()
    except NotTheirsError:
        return None
    except UndeterminedError as reason:
        value, text = None, f"unknown: {reason}"
    return Finding(experiment.topic, experiment.subject, value, text)
