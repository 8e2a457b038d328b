"""Expressions, the op graph, its passes, and the oracle that walks it."""
