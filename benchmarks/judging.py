"""`assert_accurate` on large tensors, beside `assert_close` against a float64 reference.

    python benchmarks/judging.py [jobs] [blocks] [memory] [growth] [huge]

Each side runs in a process of its own, on all cores, and draws new inputs for each round.
"""

import math
import multiprocessing
import resource
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import torch
import torch.nn.functional as F
from harness import ROOT, report

import specrun
from specrun.backends.registry import load_backend
from specrun.engine.judge import run_case
from specrun.judging.memory import host_bytes
from specrun.spec.loader import load_bytes

bf16, f16, f32 = torch.bfloat16, torch.float16, torch.float32
attention = F.scaled_dot_product_attention


def rms_norm(x, w):
    return F.rms_norm(x, w.shape, w, 1e-5)


def rotary(x, cos, sin):
    return x * cos + torch.cat([-x[..., 64:], x[..., :64]], -1) * sin


# The reference, the dtype, the shapes, and the same function in torch where the reference is an expression.
JOBS = {
    "matmul": ("a @ b", bf16, {"a": (2048, 2048), "b": (2048, 2048)}, torch.matmul),
    "attention": ("attention(q, k, v)", bf16, dict.fromkeys("qkv", (1, 8, 2048, 64)), attention),
    "rms_norm": ("rms_norm(x, w)", bf16, {"x": (4096, 4096), "w": (4096,)}, rms_norm),
    "gelu": ("gelu(x)", bf16, {"x": (2**24,)}, F.gelu),
    "softmax": ("softmax(x)", f32, {"x": (128, 131072)}, partial(torch.softmax, dim=-1)),
    "swiglu": ("silu(a) * b", f16, dict.fromkeys("ab", (2048, 8192)), lambda a, b: F.silu(a) * b),
    "layer_norm": (
        lambda x, w, b: F.layer_norm(x, (2048,), w, b),
        f16,
        {"x": (8192, 2048), "w": (2048,), "b": (2048,)},
    ),
    "rotary": (rotary, bf16, {"x": (2, 32, 2048, 128), "cos": (2048, 128), "sin": (2048, 128)}),
    "linear": (F.linear, bf16, {"x": (16384, 512), "w": (1024, 512), "b": (1024,)}),
    "exp": (torch.exp, f32, {"x": (2**24,)}),
    "residual": (torch.add, bf16, dict.fromkeys("xy", (4096, 4096))),
    "log_softmax": (lambda x: x.log_softmax(-1), f16, {"x": (512, 32000)}),
}


def through_float32(*operands, product=torch.matmul):
    """The same roundings. A processor without 16-bit instructions would take minutes over the products themselves."""
    return product(*(x.float() for x in operands)).to(operands[0].dtype)


def transformer(x, *weights, product=torch.matmul):
    for first in range(0, len(weights), 4):
        qkv, out, up, down = weights[first : first + 4]
        q, k, v = product(F.layer_norm(x, (768,)), qkv).view(1, -1, 3, 12, 64).permute(2, 0, 3, 1, 4)
        x = x + product(attention(q, k, v, is_causal=True)[0].transpose(0, 1).flatten(1), out)
        x = x + product(F.gelu(product(F.layer_norm(x, (768,)), up)), down)
    return x


def drawn(name, seed):
    """The reference, the function and its inputs."""
    torch.manual_seed(seed)
    if name == "blocks":
        shapes = [(768, 2304), (768, 768), (768, 3072), (3072, 768)] * 12
        weights = {f"w{i}": (torch.randn(shape) / math.sqrt(shape[0])).to(bf16) for i, shape in enumerate(shapes)}
        return transformer, transformer, {"x": torch.randn(512, 768, dtype=bf16)} | weights
    reference, dtype, shapes, *function = JOBS[name]
    return reference, (*function, reference)[0], {key: torch.randn(shape, dtype=dtype) for key, shape in shapes.items()}


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def cost(name, is_ours, rounds):
    """The least time, and the growth of peak memory."""
    times, before = [], None
    for seed in range(rounds):
        reference, function, inputs = drawn(name, seed)
        kernel = partial(through_float32, product=function) if name in ("matmul", "linear") else function
        got = kernel(*inputs.values(), **({"product": through_float32} if name == "blocks" else {}))
        before, start = before or peak_mib(), time.perf_counter()
        if not is_ours:
            # The tolerance is wide, so that the time is that of a pass.
            torch.testing.assert_close(
                got, function(*(x.double() for x in inputs.values())).to(got.dtype), rtol=1, atol=9
            )
        elif isinstance(reference, str):
            specrun.assert_accurate(got, reference, **inputs)
        else:
            specrun.assert_accurate(got, reference, *inputs.values())
        times.append(time.perf_counter() - start)
        del got, inputs
    return min(times), peak_mib() - before


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def compare(name, target, rounds=3):
    (ours, memory), (theirs, their_memory) = (in_new_process(cost, name, side, rounds) for side in (True, False))
    report(f"{name}, in {memory:,.0f} MiB against {their_memory:,.0f}", ours, theirs, target)
    return theirs / ours


def jobs():
    print(f"geometric mean: {statistics.geometric_mean([compare(name, 1) for name in JOBS]):.2f}x (target 2x)")


def blocks():
    compare("blocks", 1 / 4, rounds=2)


def normalised_rows(rows):
    """A bfloat16 input and its rms_norm, made without large temporaries."""
    x, w = torch.empty(rows, 256, dtype=bf16), torch.rand(256).add(0.5).to(bf16)
    y, some = torch.empty_like(x), torch.randn(65521, 256).to(bf16)
    for whole, part in ((x, some), (y, rms_norm(some, w))):
        for block in whole.split(len(some)):
            block.copy_(part[: len(block)])
    return x, w, y


def timed_rms_norm(x, w, y):
    start = time.perf_counter()
    specrun.assert_accurate(y, "rms_norm(x, w)", x=x, w=w)
    return time.perf_counter() - start


def huge():
    x, w, y = normalised_rows(2**23 + 1)
    before, seconds = peak_mib(), timed_rms_norm(x, w, y)
    print(f"rms_norm of {x.nbytes / 2**30:.0f} GiB passes in {seconds:.1f} s and {peak_mib() - before:,.0f} MiB")
    y[-1] = y[0]
    try:
        timed_rms_norm(x, w, y)
    except AssertionError as error:
        print(f"with a wrong last row, in {peak_mib() - before:,.0f} MiB: {str(error).splitlines()[0]}")
    else:
        sys.exit("the wrong last row was MISSED")


def growth():
    small, large = (min(timed_rms_norm(*normalised_rows(rows)) for _ in range(3)) for rows in (2**16, 10 * 2**16))
    print(f"ten times the rows: {large:.2f} s against {small:.2f} s, {large / small:.1f} times as long (at most 11)")


def needed_and_estimated(compute, shape):
    x = f"{{dtype: bfloat16, shape: {shape}, random: {{normal: [0, 1]}}}}"
    spec = f"specrun: 1\ntests: [{{name: t, inputs: {{x: {x}}}, compute: '{compute}'}}]"
    (case,), backend = load_bytes(spec.encode(), ROOT / "t.yaml", "t.yaml"), load_backend("torch")
    before = peak_mib()
    assert run_case(case, backend).outcome == "passed"
    return peak_mib() - before, host_bytes(case) / 2**20


def memory():
    for compute, shape in {
        "rms_norm(x)": [2**17, 1024],
        "gelu(x) * x": [2**27],
        "sum(x * x)": [2**22],
        "softmax(x, axis=0) - max(x)": [2**11, 2**11],
    }.items():
        needed, estimated = in_new_process(needed_and_estimated, compute, shape)
        print(f"{compute} on {shape} takes {needed:,.0f} MiB, and the estimate is {estimated:,.0f} (within 2 times)")


if __name__ == "__main__":
    # A new process starts from its parent's peak memory, so the parts that run in this one come last.
    parts = {part.__name__: part for part in (jobs, blocks, memory, growth, huge)}
    for name in sys.argv[1:] or parts:
        parts.get(name, partial(compare, name, 1))()
