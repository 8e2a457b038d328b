"""What XLA does by design on a device."""

from typing import Any

from specrun.backends.gpus import Gpu
from specrun.numerics.traits import Traits

type Device = Any
"""A `jax.Device`, which has no static type."""


def gpu_of(device: Device) -> Gpu | None:
    """None for the CPU."""
    if device.platform == "cpu":
        return None
    # NVIDIA's cards give a number such as 9.0 here, and AMD's a name such as gfx942.
    architecture = str(getattr(device, "compute_capability", ""))
    major, dot, minor = architecture.partition(".")
    memory = (device.memory_stats() or {}).get("bytes_limit")
    if dot and major.isdigit():
        return Gpu(device.device_kind, memory, (int(major), int(minor)))
    return Gpu(device.device_kind, memory, amd_architecture=architecture.partition(":")[0])


def traits_on(device: Device) -> Traits:
    if (gpu := gpu_of(device)) is None:
        # float16 is computed in float32, where its subnormals are normal numbers.
        return Traits(flushes={"bfloat16", "float32", "float64"}, excess_precision=True)
    return gpu.traits(tf32_matmul=True, tf32_convolution=True) | Traits(excess_precision=True)


def array_traits(array: Any) -> Traits:
    return traits_on(next(iter(array.devices())))
