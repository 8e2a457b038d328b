"""The random choices of a hunt."""

import random
from collections.abc import Mapping

import numpy as np


class Chance(random.Random):
    """Python's generator, which is several times quicker than NumPy's for single numbers."""

    def happens(self, probability: float) -> bool:
        return self.random() < probability

    def weighted[Choice](self, weights: Mapping[Choice, float]) -> Choice:
        """One of the keys, each as often as its weight says."""
        return self.choices(list(weights), list(weights.values()))[0]

    def new_seed(self) -> int:
        return self.getrandbits(48)

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self.new_seed())
