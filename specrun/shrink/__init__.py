"""Reducing a failure to a small case that fails in the same way, and writing that as a spec and a script."""
