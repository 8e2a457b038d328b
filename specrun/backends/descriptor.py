"""What specrun knows of a backend without loading it. This module imports no framework, and nothing numerical."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

type OptionType = type[bool] | type[int] | type[str] | tuple[str, ...]
"""The type of an option's value, or the words that it may be."""


def from_extra(extra: str) -> str:
    """How to install the framework of a built-in backend."""
    return f'install it, for example with pip install ".[{extra}]" in a checkout of specrun'


@dataclass(frozen=True)
class Arrays:
    """How to recognise a framework's arrays and read them, for `assert_accurate`. Each field is `module:name`."""

    array_type: str
    """Their class. Its module is not imported: whoever holds such an array has imported it."""
    to_host: str = "numpy:asarray"
    """A function from such an array to a NumPy array with the same bits."""
    traits: str | None = None
    """A function from such an array to the `Traits` of the device that holds it."""


@dataclass(frozen=True)
class BackendDescriptor:
    """A family of backends, built in or from a plugin: those named `NAME` and `NAME:VARIANT`.

    Code that needs the framework is named as `module:name`, and is imported only when it is used.
    """

    factory: str
    """A `Backend`, a `Kernels`, or a callable that returns one. The callable is given the variant, if there is one."""
    summary: str = ""
    variants: str = ""
    """A pattern for the text after the colon. If it matches the empty string, that text is optional."""
    gpu_variants: str | None = None
    """A pattern for the variants that run on a GPU, which start with one worker rather than one for each core."""
    listed: Callable[[], Iterable[str]] = lambda: ("",)
    """Gives the variants that `specrun backends` shows."""
    install: str | None = None
    """The advice that follows "the backend needs the package ...: " when the framework is missing."""
    options: Mapping[str, OptionType] = field(default_factory=dict)
    """The switches that `mode.options` may set under this name."""
    dialects: tuple[str, ...] = ()
    """The compiler texts that the `ir` check may ask for, the default first."""
    arrays: Arrays | None = None
    script_writer: str | None = None
    """A subclass of `ScriptWriter`, with which `--shrink` writes a script that needs only the framework."""
