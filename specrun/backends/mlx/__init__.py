"""The `mlx` backend. Its descriptor is here, so this module must not import MLX."""

from specrun.backends.descriptor import Arrays, BackendDescriptor, from_extra

MLX = BackendDescriptor(
    "specrun.backends.mlx.backend:MlxBackend",
    "MLX on the CPU, one op at a time",
    install=from_extra("mlx"),
    arrays=Arrays("mlx.core:array", to_host="specrun.backends.mlx.transfer:to_host"),
)
