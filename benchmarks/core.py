"""The core's comparing, rounding and reference convolution, against the libraries that a user would reach for."""

import tracemalloc
from functools import partial

import gfloat
import numpy as np
import torch
from harness import ROOT, best_times, report

from specrun.backends.base import Call
from specrun.checks.close import Close, Tolerance
from specrun.checks.trial import Trial
from specrun.numerics.convert import narrow
from specrun.numerics.formats import DTYPES, ieee_format
from specrun.numerics.modes import Traits
from specrun.numerics.rounding import round_to
from specrun.ops.windows import geometry
from specrun.spec.loader import load_bytes

RANDOM = np.random.default_rng(0)


def close() -> None:
    spec = b"specrun: 1\ntests: [{name: t, inputs: {x: {dtype: float32, values: 1}}, compute: abs(x)}]"
    (case,) = load_bytes(spec, ROOT / "t.yaml", "t.yaml")
    want = RANDOM.standard_normal(2**24, np.float32)
    got = np.nextafter(want, np.float32(9))
    trial = Trial(Call(case.program, (), case.mode), {"got": got, "want": want}, Traits())
    bounds = {"rtol": 1.3e-6, "atol": 1e-5}

    def ours() -> None:
        assert Close(Tolerance(**bounds), targets=("want",)).judge(trial, "got").status == "passed"

    times = best_times(
        {
            "ours": ours,
            "numpy": partial(np.testing.assert_allclose, got, want, **bounds),
            "torch": partial(torch.testing.assert_close, torch.from_numpy(got), torch.from_numpy(want), **bounds),
        }
    )
    report("close on 2**24 float32 elements", times["ours"], min(times["numpy"], times["torch"]), 4)
    tracemalloc.start()
    ours()
    print(f"  its extra memory: {tracemalloc.get_traced_memory()[1] / 2**20:.1f} MB")
    tracemalloc.stop()


def rounding() -> None:
    x = RANDOM.standard_normal(2**22)
    for dtype in map(DTYPES.get, ("bfloat16", "float8_e4m3fn", "float8_e5m2")):
        times = best_times({"ours": partial(narrow, x, dtype), "theirs": partial(x.astype, dtype.numpy)}, 5)
        report(f"float64 to {dtype}, against ml_dtypes", times["ours"], times["theirs"], 2)
    for exponent, mantissa in ((8, 7), (5, 2), (6, 9)):
        theirs = gfloat.FormatInfo(
            "any", 1 + exponent + mantissa, mantissa + 1, bias=2 ** (exponent - 1) - 1, is_signed=True,
            domain=gfloat.Domain.Extended, has_nz=True, num_high_nans=2**mantissa - 1, has_subnormals=True,
            is_twos_complement=False,
        )  # fmt: skip
        pair = partial(round_to, x, ieee_format(exponent, mantissa)), partial(gfloat.round_ndarray, theirs, x)
        assert np.array_equal(pair[0](), pair[1]())
        times = best_times({"ours": pair[0], "theirs": pair[1]}, 5)
        report(f"float64 to e{exponent}m{mantissa}, against gfloat", times["ours"], times["theirs"], 10)


def convolution() -> None:
    x, grad = RANDOM.standard_normal((2, 16, 40, 40, 64))
    w = RANDOM.standard_normal((3, 3, 64, 64))
    settings = {"data_format": "NHWC", "filter_format": "HWIO", "groups": 1, "strides": 1, "dilations": 1}
    shape = geometry(2, x.shape, w.shape, {**settings, "padding": "SAME"})
    image, filter_, cotangent = (
        torch.from_numpy(array).permute(*axes).contiguous()
        for array, axes in ((x, (0, 3, 1, 2)), (w, (3, 2, 0, 1)), (grad, (0, 3, 1, 2)))
    )

    def ours() -> object:
        return shape.forward(x, w), shape.backprop_input(w, grad), shape.backprop_filter(x, grad)

    def theirs() -> object:
        return (
            torch.nn.functional.conv2d(image, filter_, padding=1),
            torch.nn.grad.conv2d_input(image.shape, filter_, cotangent, padding=1),
            torch.nn.grad.conv2d_weight(image, filter_.shape, cotangent, padding=1),
        )

    # Each library's threads spin for a while after a call, so neither is timed right after the other.
    times = {name: best_times({name: work}, 7)[name] for name, work in (("ours", ours), ("theirs", theirs))}
    report("conv2d and both gradients, 16x40x40x64, against torch in float64", times["ours"], times["theirs"], 2)


if __name__ == "__main__":
    close()
    rounding()
    convolution()
