"""The `iree` backend. Its descriptor is here, so this module must import neither IREE nor JAX."""

from specrun.backends.descriptor import BackendDescriptor, from_extra

IREE = BackendDescriptor(
    "specrun.backends.iree.backend:IreeBackend",
    "IREE on the CPU: the program as StableHLO, compiled for this processor",
    install=from_extra("iree"),
    dialects=("stablehlo",),
)
