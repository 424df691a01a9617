import pytest

from gossamer.inference import chains
from gossamer.models.blend import network
from gossamer.models.vbpca import prediction


@pytest.fixture
def short_chains(monkeypatch):
    """For tests of what is done with draws, and not of how well they have mixed."""
    for name, count in {"_WARMUP": 5, "_DRAWS": 40, "_MOST_THIN": 1}.items():
        monkeypatch.setattr(chains, name, count)
    monkeypatch.setattr(prediction, "_LEAST_DRAWS", 80)  # the two chains, which a fit then keeps


@pytest.fixture
def short_training(monkeypatch):
    """For tests of what a blend does with its network, and not of how good that is."""
    for name, count in {"_BATCH": 512, "_EPOCHS": 4, "_FEWEST_STEPS": 100}.items():
        monkeypatch.setattr(network, name, count)
