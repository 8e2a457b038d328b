"""Whether a backend may change settings that hold for the rest of the process's life."""

_is_dedicated = False


def dedicate() -> None:
    """A worker calls this before it loads its backend."""
    global _is_dedicated
    _is_dedicated = True


def is_dedicated() -> bool:
    """False in a user's own process, whose later work such a setting would change."""
    return _is_dedicated
