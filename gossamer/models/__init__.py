"""A folder for each model. The Pyro models and guides are offered here by name."""

from importlib import import_module
from typing import Any

# Names load on first use: a plain fit imports this package, and must not wait for torch.
_HOMES = {
    "GaussianVertices": "models.vbpca.model",
    "GGP": "models.ggp.process",
    "GGPVertices": "models.ggp.model",
    "LevyMeasure": "models.ggp.model",
    "NMFGuide": "models.nmf.guide",
    "NMFModel": "models.nmf.model",
    "LocalModule": "inference.pyro.modules",
    "VBPCAGuide": "models.vbpca.guide",
    "VBPCAModel": "models.vbpca.model",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"gossamer.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(_HOMES)
