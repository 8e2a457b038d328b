"""`specrun.assert_accurate`: the `accurate` check inside any test."""

from typing import Any

from specrun.api.references import (
    Reference,
    assert_traced,
    entry_point,
    read_arguments,
    read_expression,
    split_options,
)
from specrun.api.verdict import Accuracy, assert_outputs
from specrun.importers.nesting import in_order_of


def assert_accurate(got: Any, reference: Reference, /, *args: Any, **kwargs: Any) -> Accuracy:
    """Raise `AssertionError` unless `got` is what a correct implementation of the reference can give.

    The reference is a PyTorch function or module, followed by its arguments; or an expression as in a spec's `compute`,
    followed by keywords for the arrays and plain values that it names. `got` is an array of NumPy, torch or JAX, or
    several, nested as the reference returns them. For a reference that returns nothing, they stand for the arguments
    that it writes to. `precision` and the options of the `accurate` check may be among the keywords.

    It raises `InconclusiveError` if a wrong result would have passed too, and `UsageError` if the reference cannot be
    imported. The value that it returns says in `detects` how small a relative error would have failed.
    """
    __tracebackhide__ = True
    with entry_point():
        if isinstance(reference, str):
            keywords, options = split_options(kwargs)
            program, inputs = read_expression(reference, args, keywords)
            return assert_outputs(program, inputs, list(got) if isinstance(got, tuple | list) else [got], options)
        arguments, options = read_arguments(reference, args, kwargs)
        from specrun.importers.torch.reference import trace

        traced = trace(reference, arguments)
        wanted = traced.returned or {(name,): output for name, output in traced.written.items()}
        return assert_traced(traced, dict(zip(wanted.values(), in_order_of(wanted, got), strict=True)), options)
