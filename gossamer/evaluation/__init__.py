"""Splits, metrics, model comparison, the sparsity test and predictive checks."""

from gossamer import metrics
from gossamer.data.sampling import k_core, sample_items, sample_users, thin
from gossamer.data.splits import ByTime, LeaveLastOut, LookupHeldout, PerUser, Split
from gossamer.evaluation.comparing import compare, comparison, default_models
from gossamer.evaluation.comparison_result import Comparison
from gossamer.evaluation.degrees import degree_check, heldout_degree_check
from gossamer.evaluation.evaluating import Evaluation, evaluate
from gossamer.evaluation.scoring import Model
from gossamer.evaluation.sparsity_verdict import sparsity
from gossamer.evaluation.upvotes import upvote_check
from gossamer.models.ggp.forecast import forecast

__all__ = [
    "ByTime",
    "Comparison",
    "Evaluation",
    "LeaveLastOut",
    "LookupHeldout",
    "Model",
    "PerUser",
    "Split",
    "compare",
    "comparison",
    "default_models",
    "degree_check",
    "evaluate",
    "forecast",
    "heldout_degree_check",
    "k_core",
    "metrics",
    "sample_items",
    "sample_users",
    "sparsity",
    "thin",
    "upvote_check",
]
