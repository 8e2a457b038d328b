"""The PyTorch importer against torch's own OpInfo samples: python benchmarks/opinfo.py [options] [NAME...]

Each sample is traced, evaluated by the oracle, and compared with torch's result. It needs `pip install expecttest`.
"""

import argparse
import collections
import itertools
import warnings

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db

from specrun.backends.foreign import host_array
from specrun.errors import UsageError
from specrun.importers.nesting import results_in
from specrun.importers.torch.arguments import Arguments, tensor_copy
from specrun.importers.torch.reference import trace
from specrun.numerics.convert import widen
from specrun.numerics.environment import own_arithmetic
from specrun.numerics.modes import Rules
from specrun.program import oracle


def with_gradients(function):
    def gradients(*args, **kwargs):
        leaves = [x for x in results_in((args, kwargs)).values() if getattr(x, "requires_grad", False)]
        outputs = [x for x in results_in(function(*args, **kwargs)).values() if getattr(x, "requires_grad", False)]
        seeds = [torch.arange(1, x.numel() + 1, dtype=torch.float64).sin().view(x.shape).to(x.dtype) for x in outputs]
        return torch.autograd.grad(outputs, leaves, seeds, materialize_grads=True)

    return gradients


def compare(function, sample):
    """`agrees`, `refused` or `differs`, with a detail; None if torch itself cannot run the sample."""
    arguments = Arguments(lambda *args, **kwargs: None, (sample.input, *sample.args), sample.kwargs)
    try:
        wanted = results_in(arguments.call(function, {k: tensor_copy(x) for k, x in arguments.arrays.items()}))
    except Exception:
        return None
    try:
        with own_arithmetic():
            traced = trace(function, arguments)
            program = traced.with_outputs(list(traced.returned.values()))
            found = oracle.reference(program, [widen(traced.inputs[name]) for name in program.input_names], Rules())
    except UsageError as error:
        return "refused", str(error).rpartition("cannot import ")[2]
    # The oracle does not round where a sample casts to a narrower float, and torch does.
    types = (*program.input_types, *(type_ for step in program.all_steps() for type_ in step.result_types))
    tolerance = max([1e-9, *(32 * x.dtype.format.unit_roundoff for x in types if x.dtype.inexact)])
    for got, want in zip(found, wanted.values(), strict=True):
        want = widen(host_array(want))
        scale = np.abs(want[np.isfinite(want)]).max(initial=1.0) if want.dtype.kind in "fc" else 0
        if got.shape != want.shape or not np.allclose(got, want, tolerance * bool(scale), tolerance * scale, True):
            return "differs", f"{sample.summary()}"
    return "agrees", ""


def outcome_of(info, dtype, most, backward):
    """The worst outcome among an entry's samples, and how many samples were compared."""
    function = with_gradients(info.op) if backward else info.op
    samples = list(info.sample_inputs("cpu", dtype, requires_grad=backward))
    outcomes = []
    for sample in itertools.islice(samples, 0, None, -(-len(samples) // most) or 1):
        try:
            outcomes.append(compare(function, sample))
        except Exception as error:
            outcomes.append(("differs", f"{type(error).__name__}: {error} on {sample.summary()}"))
    outcomes = list(filter(None, outcomes))
    return max(outcomes, key=lambda x: ("agrees", "refused", "differs").index(x[0]), default=None), len(outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these entries")
    parser.add_argument("--dtype", default="float64")
    parser.add_argument("--samples", type=int, default=1000, help="at most this many for an entry")
    parser.add_argument("--backward", action="store_true", help="compare the gradients that autograd gives")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    dtype, counts, samples = getattr(torch, options.dtype), collections.Counter(), 0
    for info in op_db:
        is_chosen = not options.names or info.name in options.names
        if is_chosen and dtype in info.supported_dtypes("cpu") and (info.supports_autograd or not options.backward):
            outcome, count = outcome_of(info, dtype, options.samples, options.backward)
            if outcome is not None:
                counts[outcome[0]] += 1
                samples += count
                if outcome[0] != "agrees":
                    print(f"{outcome[0]:8} {info.full_name}: {outcome[1]}", flush=True)
    print(f"{counts.total()} entries, {samples} samples: {dict(counts)}")


if __name__ == "__main__":
    main()
