"""What a user would write instead of a sweep: sweep_with_assert_close.py OP STEP [unchecked]."""

import sys

import numpy as np
import torch

BLOCK, PATTERNS = 2**20, 2**32


def main(name: str, step: int, checks: bool) -> None:
    function = getattr(torch, name)
    for first in range(0, PATTERNS, BLOCK * step):
        patterns = np.arange(first, min(first + BLOCK * step, PATTERNS), step, np.uint32)
        inputs = torch.from_numpy(patterns.view(np.float32))
        got = function(inputs)
        if checks:
            torch.testing.assert_close(got, function(inputs.double()).float(), equal_nan=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), "unchecked" not in sys.argv)
