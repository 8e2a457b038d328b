"""The `torch`, `cuda` and `inductor` backends. Their descriptors are here, so this module must not import torch."""

from specrun.backends.descriptor import Arrays, BackendDescriptor, from_extra

_SCRIPT_WRITER = "specrun.backends.torch.script:TorchWriter"

TORCH = BackendDescriptor(
    "specrun.backends.torch.eager:on_cpu",
    "PyTorch, eager, on the CPU",
    install=from_extra("torch"),
    options={"onednn": bool, "cudnn": bool, "attention": ("flash", "efficient", "cudnn", "math")},
    arrays=Arrays(
        "torch:Tensor", "specrun.backends.torch.transfer:download", "specrun.backends.torch.devices:tensor_traits"
    ),
    script_writer=_SCRIPT_WRITER,
)
CUDA = BackendDescriptor(
    "specrun.backends.torch.eager:on_gpu",
    "PyTorch, eager, on a GPU",
    variants=r"\d*",
    gpu_variants=".*",
    install=from_extra("torch"),
    script_writer=_SCRIPT_WRITER,
)
INDUCTOR = BackendDescriptor(
    "specrun.backends.torch.inductor:on_device",
    "PyTorch under torch.compile",
    variants=r"(cuda(:\d+)?)?",
    gpu_variants="cuda.*",
    listed=lambda: ("", "cuda"),
    install=from_extra("torch"),
    options={
        "emulate_precision_casts": bool,
        "max_autotune": bool,
        "epilogue_fusion": bool,
        "pattern_matcher": bool,
        "split_reductions": bool,
        "cpp.simdlen": int,
    },
    dialects=("code", "aten"),
    script_writer="specrun.backends.torch.script:InductorWriter",
)
