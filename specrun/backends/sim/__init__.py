"""The simulated GPUs. Their descriptor is here, so this module must import nothing numerical."""

from specrun.backends.descriptor import BackendDescriptor


def _card_names() -> list[str]:
    from specrun.numerics.cards import CARDS

    return list(CARDS)


SIM = BackendDescriptor(
    "specrun.backends.sim.backend:SimulatedBackend",
    "the reference, with products going through a model of the card's tensor cores",
    variants=".+",
    listed=_card_names,
)
