"""What is believed: the Pyro models and guides, their priors, and simulators."""

from importlib import import_module
from typing import Any

# Names load on first use: a plain fit imports this package, and must not wait for torch.
_HOMES = {
    "GGP": "ggp",
    "GGPVertices": "pyro_ggp",
    "LevyMeasure": "pyro_ggp",
    "NMFGuide": "pyro_nmf",
    "NMFModel": "pyro_nmf",
    "LocalModule": "pyro_parts",
    "VBPCAGuide": "pyro_vbpca_guide",
    "VBPCAModel": "pyro_vbpca",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(_HOMES)
