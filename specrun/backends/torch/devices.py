"""The devices that torch computes on: choosing one, and what it does by design."""

import os
from dataclasses import replace
from typing import Any

import torch

from specrun.errors import BackendUnavailableError
from specrun.numerics.cards import card_traits
from specrun.numerics.modes import Traits


def describe_cpu() -> dict[str, Any]:
    return {
        "hardware": f"CPU with {torch.backends.cpu.get_cpu_capability()}",
        "features": frozenset({"autodiff"}),
        "versions": {"torch": str(torch.__version__)},
    }


def gpu_traits(device: torch.device) -> Traits:
    return replace(
        Traits() if torch.version.hip else card_traits(torch.cuda.get_device_capability(device)),
        convolution_transforms=True,
        default_matmul_precision="tf32" if torch.backends.cuda.matmul.fp32_precision == "tf32" else "ieee",
        default_convolution_precision="tf32",
    )


def describe_gpu(device: torch.device) -> dict[str, Any]:
    card = torch.cuda.get_device_properties(device)
    # ROCm reports capabilities too, which say nothing about NVIDIA's arithmetic.
    rocm, capability = torch.version.hip, (card.major, card.minor)
    has_tf32 = not rocm and capability >= (8, 0) and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    return {
        "device": "rocm" if rocm else "cuda",
        "compute_capability": None if rocm else capability,
        "hardware": card.name,
        "memory": card.total_memory,
        "features": frozenset({"autodiff", "tf32"} if has_tf32 else {"autodiff"}),
        "traits": gpu_traits(device),
        "versions": {"torch": str(torch.__version__), "hip" if rocm else "cuda": str(rocm or torch.version.cuda)},
    }


def gpu(index: str | None) -> torch.device:
    """The chosen GPU, made current, or the reason why there is none."""
    if not torch.backends.cuda.is_built():  # type: ignore[no-untyped-call]
        raise BackendUnavailableError(f"no GPU can be used: this torch ({torch.__version__}) was built without CUDA")
    count, number = torch.cuda.device_count() if torch.cuda.is_available() else 0, int(index or 0)
    if not count:
        raise BackendUnavailableError("no GPU can be used: torch finds none; check the driver and CUDA_VISIBLE_DEVICES")
    if number >= count:
        raise BackendUnavailableError(f"there is no GPU {number}: torch finds {count}, counted from 0")
    torch.cuda.set_device(number)
    return torch.device("cuda", number)


def tensor_traits(tensor: torch.Tensor) -> Traits:
    return gpu_traits(tensor.device) if tensor.is_cuda else Traits()
