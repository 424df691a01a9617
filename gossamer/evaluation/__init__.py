"""Splits, metrics, model comparison, the sparsity test and predictive checks."""

from gossamer import metrics
from gossamer.data.sampling import k_core, sample_items, sample_users, thin
from gossamer.data.splits import LookupHeldout, PerUser, Split
from gossamer.evaluation.comparing import Comparison, compare, comparison, default_models
from gossamer.evaluation.scoring import Model

__all__ = [
    "Comparison",
    "LookupHeldout",
    "Model",
    "PerUser",
    "Split",
    "compare",
    "comparison",
    "default_models",
    "k_core",
    "metrics",
    "sample_items",
    "sample_users",
    "thin",
]
