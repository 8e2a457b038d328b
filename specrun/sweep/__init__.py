"""Sweeps: cases with `each` inputs, streamed in constant memory.

A sweep is cut into parts (`plan`), which any worker or shard can run (`running`), and a part into blocks (`block`),
each one call of the backend. Each check measures a block into findings that add up, and for `accurate` the `screen`
first settles the clear elements cheaply. The findings of all parts join into one result (`merging`).
"""

from specrun.sweep.merging import merge_parts

__all__ = ["merge_parts"]
