"""PyTorch functions and modules as programs.

The function runs once, on copies of its arguments, under a dispatch mode (`tracer.py`) that writes each ATen op into a
program by its rule (`rules/`) or, failing that, by torch's own decomposition. Views and in-place writes need no rules:
`memory.py` follows what each storage holds.
"""
