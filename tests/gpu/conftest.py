"""These tests need an NVIDIA GPU. Without one they are skipped, or fail under `--require-gpu`."""

import pytest
from support import backend_named

from specrun.errors import BackendUnavailableError
from specrun.numerics.cards import card_key


@pytest.fixture(scope="session", autouse=True)
def cuda(pytestconfig):
    try:
        return backend_named("cuda")
    except BackendUnavailableError as error:
        reason = str(error)
    if pytestconfig.getoption("--require-gpu"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def simulation(cuda):
    """The name of the backend that simulates the card."""
    key = card_key(cuda.info.compute_capability)
    if key is None:
        pytest.skip(f"specrun/numerics/cards.py has no row for the {cuda.info.hardware}; the probe shows its figures")
    return f"sim:{key}"
