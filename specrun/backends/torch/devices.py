"""The devices that torch computes on: choosing one, and what it does by design."""

from typing import Any

import torch

from specrun.backends.gpus import Gpu
from specrun.errors import BackendUnavailableError
from specrun.numerics.modes import Traits


def describe_cpu() -> dict[str, Any]:
    return {
        "hardware": f"CPU with {torch.backends.cpu.get_cpu_capability()}",
        "features": frozenset({"autodiff"}),
        "versions": {"torch": str(torch.__version__)},
    }


def gpu_of(device: torch.device) -> Gpu | None:
    """None for any device but a GPU."""
    if device.type != "cuda":
        return None
    card = torch.cuda.get_device_properties(device)
    if torch.version.hip:
        # The name goes on with features, as in gfx90a:sramecc+:xnack-.
        return Gpu(card.name, card.total_memory, amd_architecture=card.gcnArchName.partition(":")[0])
    return Gpu(card.name, card.total_memory, (card.major, card.minor))


def gpu_traits(card: Gpu) -> Traits:
    """With the defaults that torch's switches have at this moment."""
    backends: Any = torch.backends
    cublas = backends.cuda.matmul
    # cuDNN's switch is on from the start, but MIOpen does not narrow unasked.
    cudnn_narrows = card.capability is not None and backends.cudnn.conv.fp32_precision == "tf32"
    reduces = cublas.allow_bf16_reduced_precision_reduction or cublas.allow_fp16_reduced_precision_reduction
    traits = card.traits(tf32_matmul=cublas.fp32_precision == "tf32", tf32_convolution=cudnn_narrows)
    return traits | Traits(default_rounds_partial_sums=reduces and card.capability is not None)


def describe_gpu(card: Gpu) -> dict[str, Any]:
    toolkit = {"hip": str(torch.version.hip)} if torch.version.hip else {"cuda": str(torch.version.cuda)}
    versions = {"torch": str(torch.__version__), **toolkit}
    return card.description("autodiff") | {"traits": gpu_traits(card), "versions": versions}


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
    card = gpu_of(tensor.device)
    return Traits() if card is None else gpu_traits(card)
