"""What XLA does by design on a device."""

import os
from dataclasses import replace
from typing import Any

from specrun.numerics.cards import card_traits
from specrun.numerics.modes import Traits

Device = Any
"""A `jax.Device`, which has no static type."""


def compute_capability(device: Device) -> tuple[int, int] | None:
    """NVIDIA only. ROCm has the same attribute, and fills it with a name such as gfx942."""
    major, dot, minor = str(getattr(device, "compute_capability", "")).partition(".")
    return (int(major), int(minor)) if dot and major.isdigit() else None


def has_tf32(device: Device) -> bool:
    return (compute_capability(device) or (0, 0)) >= (8, 0) and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"


def traits_on(device: Device) -> Traits:
    if device.platform == "cpu":
        # float16 is computed in float32, where its subnormals are normal numbers.
        return Traits(flushes=frozenset({"bfloat16", "float32", "float64"}), excess_precision=True)
    capability, default = compute_capability(device), "tf32" if has_tf32(device) else "ieee"
    return replace(
        card_traits(capability) if capability else Traits(),
        excess_precision=True,
        convolution_transforms=True,
        default_matmul_precision=default,
        default_convolution_precision=default,
    )


def array_traits(array: Any) -> Traits:
    return traits_on(next(iter(array.devices())))
