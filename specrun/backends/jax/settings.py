"""A case's mode in JAX's words. The backend applies these settings, and a script prints them."""

from specrun.backends.base import BackendInfo
from specrun.numerics.formats import FLOAT32
from specrun.numerics.modes import Mode
from specrun.ops import OPS
from specrun.program.graph import Program

type Settings = dict[str, bool | int | str]

_LARGEST_BAKED_CONSTANT = 1 << 20
"""In bytes. By default JAX makes an argument of any constant above 1 KiB. Large weights would compile too slowly."""
_ALGORITHMS = {"bf16": "BF16_BF16_F32", "fp16": "F16_F16_F32"}


def config_for(mode: Mode, info: BackendInfo, program: Program | None = None) -> Settings:
    """The entries of `jax.config`."""
    # Without x64, float64 silently becomes float32.
    config: Settings = {"jax_enable_x64": True, "jax_embedded_constants_max_bytes": _LARGEST_BAKED_CONSTANT}
    if mode.precision != "default":
        config["jax_default_matmul_precision"] = _matmul_precision(mode.precision, info, program)
    return config


def _matmul_precision(precision: str, info: BackendInfo, program: Program | None) -> str:
    if precision == "ieee":
        return "highest"
    has_bfloat16 = info.compute_capability is None or info.compute_capability >= (8, 0)
    has_algorithm = precision == "fp16" or (precision == "bf16" and has_bfloat16)
    # An algorithm would narrow float64 and integers too, which no mode allows.
    if has_algorithm and program is not None and _multiplies_only_float32(program):
        return _ALGORITHMS[precision]
    # This is TF32 wherever the device has it, as `tensorfloat32` is, and leaves the HLO as users find it.
    return "default"


def _multiplies_only_float32(program: Program) -> bool:
    products = [step for step in program.all_steps() if step.body is None and OPS[step.op].product]
    return bool(products) and all(x.dtype is FLOAT32 for step in products for x in step.operand_types[:2])


def compiler_options(mode: Mode, info: BackendInfo) -> Settings:
    """The options of XLA."""
    options = mode.options_for("jax")
    if mode.deterministic and info.device != "cpu":
        options["xla_gpu_deterministic_ops"] = True
    return options
