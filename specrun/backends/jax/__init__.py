"""The `jax` and `jax:cuda` backends. Their descriptor is here, so this module must not import JAX."""

from specrun.backends.descriptor import Arrays, BackendDescriptor, from_extra

JAX = BackendDescriptor(
    "specrun.backends.jax.backend:on_device",
    "XLA: the whole program under one jit",
    variants="(cuda)?",
    gpu_variants="cuda",
    listed=lambda: ("", "cuda"),
    install=from_extra("jax"),
    options={
        "xla_allow_excess_precision": bool,
        "xla_backend_optimization_level": int,
        "xla_cpu_enable_fast_math": bool,
        "xla_cpu_enable_fast_min_max": bool,
        "xla_gpu_enable_triton_gemm": bool,
        "xla_gpu_autotune_level": int,
    },
    dialects=("hlo", "stablehlo", "optimized", "jaxpr"),
    arrays=Arrays("jax:Array", traits="specrun.backends.jax.traits:array_traits"),
    script_writer="specrun.backends.jax.script:JaxWriter",
)
