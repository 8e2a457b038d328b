"""The simulated GPUs."""

from specrun.backends.sim.backend import SimulatedBackend

__all__ = ["SimulatedBackend"]
