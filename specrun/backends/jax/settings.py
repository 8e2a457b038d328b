"""A case's mode in JAX's words. The backend applies these settings, and a script prints them."""

from specrun.backends.base import BackendInfo
from specrun.numerics.modes import Mode


def config_for(mode: Mode, info: BackendInfo) -> dict[str, bool | int | str]:
    """The entries of `jax.config`."""
    # Without x64, float64 silently becomes float32.
    config: dict[str, bool | int | str] = {"jax_enable_x64": True}
    if mode.precision != "default":
        config["jax_default_matmul_precision"] = "highest" if mode.precision == "ieee" else "default"
    return config


def compiler_options(mode: Mode, info: BackendInfo) -> dict[str, bool | int | str]:
    """The options of XLA."""
    options = mode.options_for("jax")
    if mode.deterministic and info.device != "cpu":
        options["xla_gpu_deterministic_ops"] = True
    return options
