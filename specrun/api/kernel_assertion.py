"""`specrun.assert_kernel`: running a kernel, and judging all that it did."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from specrun.api.references import assert_traced, entry_point, read_arguments
from specrun.api.verdict import Accuracy
from specrun.backends.foreign import host_array
from specrun.errors import UsageError, did_you_mean
from specrun.importers.nesting import in_order_of, results_in
from specrun.numerics.convert import same_bits
from specrun.numerics.formats import Array

if TYPE_CHECKING:
    from specrun.importers.torch.arguments import Arguments
    from specrun.importers.torch.kernel_runs import Run
    from specrun.importers.torch.reference import Traced


def assert_kernel(
    kernel: Callable[..., Any],
    reference: Callable[..., Any],
    /,
    *args: Any,
    in_place: str | Sequence[str] = (),
    gradients: bool | None = None,
    layouts: str | Sequence[str] | None = None,
    **kwargs: Any,
) -> Accuracy:
    """Run a kernel on copies of the arguments, and raise `AssertionError` unless it does what the reference does.

    The reference is a PyTorch function or module. The kernel must return accurate results, write to the arguments
    that the reference writes to and to no others, and do so for other layouts of the arguments too.

    `in_place` names arguments that the kernel may overwrite with its results, though the reference does not. If the
    kernel returns nothing, they are its results, in that order.

    `gradients` is by default checked by the arguments that require one, or if none does, wherever the kernel has a
    backward of its own. True demands them by all float arguments then, and False checks none.

    `layouts` lists those that the kernel must take, out of "contiguous", "padded", "transposed", "strided" and
    "offset". By default all are tried, and the kernel may refuse one by raising an error that says so.

    Other keywords, errors and the result are as for `assert_accurate`; `detects` is that of the least sharp check.
    """
    __tracebackhide__ = True
    with entry_point():
        if not callable(kernel):
            raise UsageError(
                f"the kernel must be a function, not {type(kernel).__name__}; assert_accurate takes arrays"
            )
        arguments, options = read_arguments(reference, args, kwargs)
        from specrun.importers.torch.gradients import backward_of
        from specrun.importers.torch.kernel_runs import LAYOUTS
        from specrun.importers.torch.reference import trace

        arguments.holders.append(kernel)
        in_place = _chosen(in_place, arguments.arrays, "in_place", "array among the arguments")
        demanded = None if layouts is None else _chosen(layouts, LAYOUTS, "layouts", "layout")
        traced = trace(reference, arguments)
        forward = _Examination(kernel, arguments, traced, options, in_place)
        verdicts = forward.in_all_layouts(demanded)
        written = list(dict.fromkeys((*in_place, *traced.written)))
        if gradients is not False and (
            pair := backward_of(kernel, reference, arguments, traced.returned, written, is_demanded=bool(gradients))
        ):
            traced = trace(pair.reference, pair.arguments)
            backward = _Examination(pair.kernel, pair.arguments, traced, options, scratch=pair.cotangents)
            verdicts += backward.in_all_layouts(demanded)
        return Accuracy(
            max((x.detects for x in verdicts if x.detects is not None), default=None),
            max(x.max_ulp for x in verdicts),
            sum(x.elements for x in verdicts),
            tuple(dict.fromkeys(note for x in verdicts for note in x.notes)),
        )


def _chosen(given: str | Sequence[str], known: Collection[str], keyword: str, what: str) -> list[str]:
    names = [given] if isinstance(given, str) else list(given)
    for name in names:
        if not isinstance(name, str):
            raise UsageError(f"{keyword} takes names, not {type(name).__name__}{did_you_mean('', known)}")
        if name not in known:
            raise UsageError(f"{keyword}: there is no {what} named {name!r}{did_you_mean(name, known)}")
    return names


@contextmanager
def _saying_where(layouts: Mapping[str, str]) -> Iterator[None]:
    """Puts the layout in front of a failure's message."""
    __tracebackhide__ = True
    where = f"with {', '.join(layouts)} in the layout {next(iter(layouts.values()), '')!r}"
    try:
        yield
    except Exception as error:
        if layouts and isinstance(error, AssertionError) and len(error.args) == 1:
            error.args = (f"{where}: {error}",)
        elif layouts:
            error.add_note(f"The kernel was called {where}.")
        raise


class _Examination:
    """A kernel beside its traced reference. `scratch` names arguments that it may do anything to."""

    def __init__(
        self,
        kernel: Callable[..., Any],
        arguments: Arguments,
        traced: Traced,
        options: Mapping[str, Any],
        in_place: Sequence[str] = (),
        scratch: Collection[str] = (),
    ) -> None:
        self._kernel, self._arguments, self._traced, self._options = kernel, arguments, traced, options
        self._in_place, self._scratch = in_place, scratch
        self._passed: dict[str, list[Array]] = {}
        """The values of each output that were judged right, which need not be judged again."""
        self._verdicts: list[Accuracy] = []

    def in_all_layouts(self, demanded: Sequence[str] | None) -> list[Accuracy]:
        __tracebackhide__ = True
        from specrun.importers.torch.kernel_runs import LAYOUTS, can_lay_out

        self._try({}, may_refuse=False)
        for layout in LAYOUTS if demanded is None else demanded:
            names = [name for name, array in self._arguments.arrays.items() if can_lay_out(array, layout)]
            if names and not self._try(dict.fromkeys(names, layout), may_refuse=demanded is None) and names[1:]:
                # A kernel that checks the layout of one argument may still misread that of another.
                for name in names:
                    self._try({name: layout}, may_refuse=True)
        return self._verdicts

    def _try(self, layouts: Mapping[str, str], *, may_refuse: bool) -> bool:
        """Whether the kernel took these layouts."""
        __tracebackhide__ = True
        from specrun.importers.torch.kernel_runs import is_refusal, run_kernel

        with _saying_where(layouts):
            try:
                run = run_kernel(self._kernel, self._arguments, layouts)
            except Exception as error:
                if may_refuse and is_refusal(error):
                    return False
                raise
            outputs = self._outputs(run)
            self._check_writes(run, outputs)
            self._judge(outputs)
        return True

    def _outputs(self, run: Run) -> dict[str, Any]:
        __tracebackhide__ = True
        returned, written = self._traced.returned, self._traced.written
        outputs = {output: run.arrays[name] for name, output in written.items()}
        if results_in(run.result) and returned:
            return dict(zip(returned.values(), in_order_of(returned, run.result), strict=True)) | outputs
        if self._in_place and returned:
            results = in_order_of(returned, [run.arrays[name] for name in self._in_place])
            return dict(zip(returned.values(), results, strict=True)) | outputs
        if len(self._traced.also_written) < len(returned):
            hint = f"; if its results are in its arguments, pass in_place={run.changed}" if run.changed else ""
            raise AssertionError(f"the kernel returns no array, but the reference does{hint}")
        return outputs

    def _check_writes(self, run: Run, outputs: Mapping[str, Any]) -> None:
        __tracebackhide__ = True
        for name in run.overrun:
            if name not in self._scratch:
                raise AssertionError(f"the kernel wrote to memory between or beside the elements of {name}")
        for name in run.changed:
            if name in self._traced.written or name in self._scratch:
                continue
            if name not in self._in_place:
                raise AssertionError(
                    f"the kernel wrote to {name}, which the reference leaves alone; if it is meant to hold a result, "
                    f"pass in_place={name!r}"
                )
            if not any(same_bits(host_array(run.arrays[name]), host_array(x)) for x in outputs.values()):
                raise AssertionError(f"the kernel wrote to {name} something that is none of its results")

    def _judge(self, outputs: Mapping[str, Any]) -> None:
        __tracebackhide__ = True
        # A kernel may use its output's memory again in the next call.
        values = {name: host_array(x).copy() for name, x in outputs.items()}
        new = [name for name, x in values.items() if not any(_equal(x, old) for old in self._passed.get(name, ()))]
        if new:
            self._verdicts.append(assert_traced(self._traced, {name: outputs[name] for name in new}, self._options))
        for name in new:
            self._passed.setdefault(name, []).append(values[name])


def _equal(a: Array, b: Array) -> bool:
    return a.dtype == b.dtype and a.shape == b.shape and same_bits(a, b)
