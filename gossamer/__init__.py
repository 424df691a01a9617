"""Bayesian models of very sparse user x item data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0"

# Names load on first use, so that `gossamer --help` waits for no numerical library.
_BASELINES = "AlwaysUp", "Random", "Popularity", "ItemMean", "Trending", "Repeat"
_MODELS = "VBPCA", "SparseNMF", "ItemKNN", "Blend", "GraphFilter", *_BASELINES
_HOMES = {
    **dict.fromkeys((*_MODELS, "load"), "estimators"),
    **dict.fromkeys(("Split", "LookupHeldout", "PerUser", "ByTime", "LeaveLastOut"), "data.splits"),
    **dict.fromkeys(("compare", "evaluate"), "evaluation"),
    "Interactions": "data",
    "read": "io",
    "locked": "io.atomic",
    "compile_kernels": "evaluation.precompiling",
    "concat": "data.concat",
    "pool": "serving.pooling",
    "Checkpoint": "inference.checkpoint",
    "write_recommendations": "serving.bulk",
    "connect": "inference.cluster.workers",
    "ConvergenceWarning": "errors",
    "GossamerError": "errors",
    "set_threads": "threads",
    "show_progress": "progress",
}
_MODULES = {name: name for name in ("data", "estimators", "evaluation", "io", "models", "report")}
_MODULES |= {"datasets": "io.datasets", "simulate": "models.simulate", "sklearn": "sklearn"}

if TYPE_CHECKING:
    from gossamer import data as data
    from gossamer import evaluation as evaluation
    from gossamer import io as io
    from gossamer import report as report
    from gossamer import sklearn as sklearn
    from gossamer.data import Interactions as Interactions
    from gossamer.data.concat import concat as concat
    from gossamer.errors import ConvergenceWarning as ConvergenceWarning
    from gossamer.errors import GossamerError as GossamerError
    from gossamer.estimators import VBPCA as VBPCA
    from gossamer.estimators import Blend as Blend
    from gossamer.estimators import GraphFilter as GraphFilter
    from gossamer.estimators import ItemKNN as ItemKNN
    from gossamer.estimators import SparseNMF as SparseNMF
    from gossamer.estimators import load as load
    from gossamer.io import read as read
    from gossamer.io.atomic import locked as locked
    from gossamer.serving.pooling import pool as pool


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(f"gossamer.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"gossamer.{_MODULES[name]}")
    raise AttributeError(f"module 'gossamer' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*_HOMES, *_MODULES} - {"sklearn"})  # tools fetch every name, and it is an extra
