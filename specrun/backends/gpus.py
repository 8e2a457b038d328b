"""What a GPU does by design, whichever framework drives it."""

import os
from dataclasses import dataclass
from typing import Any

from specrun.numerics.cards import card_traits
from specrun.numerics.traits import Traits

TF32_OVERRIDE = "NVIDIA_TF32_OVERRIDE"
"""At 0, this environment variable turns TF32 off in all of NVIDIA's libraries."""


@dataclass(frozen=True)
class Gpu:
    """One card, of NVIDIA's or of AMD's."""

    name: str
    memory: int | None = None
    capability: tuple[int, int] | None = None
    """NVIDIA only. ROCm reports such numbers too, but they say nothing about its arithmetic."""
    amd_architecture: str = ""
    """Such as gfx90a for the MI200 series and gfx942 for the MI300."""

    def is_at_least(self, major: int, minor: int = 0) -> bool:
        """Whether it is NVIDIA's, with this compute capability or a later one."""
        return self.capability is not None and self.capability >= (major, minor)

    @property
    def has_tf32(self) -> bool:
        """Whether its libraries narrow float32 to TF32 when they are allowed to."""
        if self.capability is None:
            return self.amd_architecture.startswith("gfx94")
        return self.is_at_least(8) and os.environ.get(TF32_OVERRIDE) != "0"

    def traits(self, *, tf32_matmul: bool, tf32_convolution: bool) -> Traits:
        """The arguments say where the framework allows TF32 by default."""
        by_library = Traits(
            convolution_transforms=True,
            default_matmul_precision="tf32" if tf32_matmul and self.has_tf32 else "ieee",
            default_convolution_precision="tf32" if tf32_convolution and self.has_tf32 else "ieee",
            # PyTorch's notes on numerical accuracy say so of the MI200's matrix instructions.
            flushes_in_products={"float16", "bfloat16"} if self.amd_architecture == "gfx90a" else (),
        )
        return by_library | card_traits(self.capability) if self.capability else by_library

    def description(self, *features: str) -> dict[str, Any]:
        """The fields of `BackendInfo` that describe it, for a backend with these features besides."""
        return {
            "device": "rocm" if self.capability is None else "cuda",
            "compute_capability": self.capability,
            "hardware": self.name,
            "memory": self.memory,
            "features": frozenset({*features, "tf32"} if self.has_tf32 else features),
        }
