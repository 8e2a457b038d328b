"""Sweeps: cases with `each` inputs, streamed in constant memory.

A sweep is cut into parts (`plan`), which any worker or shard can run (`running`), and a part into blocks (`block`),
each one call of the backend. The `screen` settles the clear elements of a block cheaply, and the `census` holds the
others against the oracle. Their counts add up in a `tally`, and the parts' results join into one (`merging`).
"""

from specrun.sweep.merging import merge_parts

__all__ = ["merge_parts"]
