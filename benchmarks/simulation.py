"""The simulated cards beside Microsoft's `mmasim`, which must give the same bits.

    pip install --no-deps mmasim    # it needs torch, ninja and a C++ compiler
    python benchmarks/simulation.py [FOLDER_THAT_HOLDS_MMASIM]

specrun is timed through its whole backend, and `mmasim` on ready tensors, in the tile size that suits it best.
"""

import sys
from functools import partial
from typing import Any

import numpy as np
import torch
from harness import ROOT, best_times, report

from specrun.backends.base import Backend, Call
from specrun.backends.registry import load_backend
from specrun.spec.case import Case
from specrun.spec.loader import load_bytes
from specrun.tensors.tensor import build

TARGET = 2
SIDE, TILES = 256, (64, 128, 256)
RANDOM = [
    ("v100", "Volta", "float16", "m8n8k4.f32.f16.f16.f32"),
    ("a100", "Ampere", "float32", "m16n8k8.f32.tf32.tf32.f32"),
    ("a100", "Ampere", "bfloat16", "m16n8k16.f32.bf16.bf16.f32"),
    ("l40s", "Ada Lovelace", "float8_e4m3fn", "m16n8k32.f32.e4m3.e4m3.f32"),
    ("h100", "Hopper", "float16", "m16n8k16.f32.f16.f16.f32"),
]
SPEC = """
specrun: 1
tests:
  - name: product
    inputs:
      a: {{dtype: {dtype}, shape: [{side}, {side}], random: {{normal: [0, 1]}}}}
      b: {{dtype: {dtype}, shape: [{side}, {side}], random: {{normal: [0, 1]}}}}
    compute: matmul(a, b, out_dtype=float32)
    mode: {{precision: tf32}}
"""


def call_of(case: Case) -> Call:
    return Call(case.program, tuple(build(spec, case.seed) for spec in case.inputs), case.mode)


def ours(backend: Backend, call: Call) -> Any:
    with backend.configured(call.mode):
        return backend.run(call)[0]


def theirs(instruction: Any, a: torch.Tensor, b: torch.Tensor, tile: int) -> torch.Tensor:
    rows = [[instruction(x, y, torch.zeros(len(x), y.shape[1])) for y in b.split(tile, 1)] for x in a.split(tile)]
    return torch.cat([torch.cat(row, 1) for row in rows])


def their_best(instruction: Any, a: torch.Tensor, b: torch.Tensor) -> float:
    return min(best_times({str(tile): partial(theirs, instruction, a, b, tile) for tile in TILES}).values())


def on_random_data(mma: Any) -> None:
    for card, architecture, dtype, name in RANDOM:
        (case,) = load_bytes(SPEC.format(dtype=dtype, side=SIDE).encode(), ROOT / "product.yaml", "product.yaml")
        backend, call, instruction = load_backend(f"sim:{card}"), call_of(case), mma(architecture, name)
        if dtype == "float32":
            # mmasim is the bare instruction, which truncates what a library would first round.
            cut = [x.holding((x.values.view(np.int32) & -1 << 13).view(np.float32)) for x in call.inputs]
            call = call._replace(inputs=tuple(cut))
        a, b = (torch.tensor(x.wide).to(getattr(torch, dtype)) for x in call.inputs)
        if ours(backend, call).tobytes() != theirs(instruction, a, b, SIDE).numpy().tobytes():
            sys.exit(f"sim:{card} and mmasim differ on {dtype}")
        seconds = best_times({"ours": partial(ours, backend, call)})["ours"]
        report(f"random {dtype}, {SIDE}³ on sim:{card}", seconds, their_best(instruction, a, b), TARGET)


def on_tf32_specs(mma: Any) -> None:
    """mmasim would take minutes, so its time is that of one product of the same values, scaled by the terms."""
    backend, instruction = load_backend("sim:a100"), mma("Ampere", "m16n8k8.f32.tf32.tf32.f32")
    per_term = their_best(instruction, torch.full((SIDE, SIDE), 1 + 2**-12), torch.ones(SIDE, SIDE)) / SIDE**3
    for name in ("specs/matmul/tf32.yaml", "specs/conv/tf32.yaml"):
        cases = load_bytes((ROOT / name).read_bytes(), ROOT / name, name)
        calls = [call_of(case) for case in cases if case.mode.precision == "tf32"]
        seconds = sum(best_times({"ours": partial(ours, backend, call)})["ours"] for call in calls)
        terms = sum(map(backend.flops, calls)) // 2
        report(f"{name}, {len(calls)} cases in TF32 (mmasim scaled up)", seconds, per_term * terms, TARGET)


if __name__ == "__main__":
    sys.path.extend(sys.argv[1:])
    from mmasim.nv_ptx import MMA

    on_random_data(MMA)
    on_tf32_specs(MMA)
