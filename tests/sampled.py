"""Cases made from the ops' samplers."""

import zlib

import numpy as np

from specrun.backends.base import Call
from specrun.checks.accurate import Accurate
from specrun.numerics.convert import narrow
from specrun.numerics.formats import DTYPES
from specrun.ops import OPS
from specrun.ops.sampling import FINITE, USUAL_DTYPES, Drawn, Sampler, sample
from specrun.program.builder import Builder
from specrun.program.graph import as_results
from specrun.spec import case as cases
from specrun.tensors.sources import Literal
from specrun.tensors.tensor import TensorSpec, build

WIDE = tuple(DTYPES[name] for name in ("float64", "float64", "float64", "int64", "bool"))


def sampled_case(name, seed, dtypes=USUAL_DTYPES, backward=False, **steering):
    """One use of the op on random data, checked by `accurate`; or its gradients, and None if it has none."""
    random = np.random.default_rng([zlib.crc32(name.encode()), seed])
    drawn = sample(OPS[name], Sampler(random, dtypes, **steering))
    if drawn is None:
        return None
    operands = [x for x in drawn.operands if x is not None]
    if backward:
        if not (drawn.results[0].dtype.inexact and any(x.dtype.inexact for x in operands)):
            return None
        operands.append(Drawn(drawn.results[0], FINITE))
    builder = Builder([f"x{i}" for i in range(len(operands))], [x.type for x in operands])
    results = as_results(builder.emit(name, **drawn.keywords(builder.inputs)))
    if backward:
        *primals, cotangent = builder.inputs
        results = builder.vjp(results[0], [x for x in primals if x.dtype.inexact], cotangent)
    program = builder.finish({f"y{i}": y for i, y in enumerate(results)})
    data = (narrow(x.domain.draw(x.type, random), x.dtype).tobytes() for x in operands)
    inputs = tuple(TensorSpec(n, *x.type, Literal(d)) for n, x, d in zip(program.input_names, operands, data))
    expectations = tuple(cases.Expectation(Accurate(), output) for output in program.output_names)
    return cases.Case(cases.Test("", "", 0, 0, name), (str(seed),), inputs, program, expectations)


def call_of(case):
    return Call(case.program, tuple(build(spec, 0) for spec in case.inputs), case.mode)
