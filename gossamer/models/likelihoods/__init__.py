"""How a pair's value follows from its term in a model: one object for each way."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gossamer.models.likelihoods.registry import (
        LIKELIHOODS,
        Gaussian,
        Likelihood,
        Logistic,
        Ordinal,
        Table,
    )

__all__ = ["LIKELIHOODS", "Gaussian", "Likelihood", "Logistic", "Ordinal", "Table"]


def __getattr__(name: str) -> Any:
    """VBPCA's likelihoods load on first use, as models of clicks and counts need none of them."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.registry"), name)
