"""Scores of predictions. Votes are +1 and -1; a score that the data cannot define is NaN."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gossamer.arrays import Array

_SURE = 1e-15  # the least chance that a log loss counts, which keeps it finite


class Metric(NamedTuple):
    """A metric's `heading` in tables, in which {n} is the length of a list, and its direction.

    For one that orders models, a group of edges scores its mean loss to this `power`.
    """

    heading: str
    higher_is_better: bool | None
    power: float = 1.0


METRICS = {
    "error": Metric("error", False),
    "class_accuracy": Metric("class avg", True),
    "up_accuracy": Metric("up", True),
    "down_accuracy": Metric("down", True),
    "auc": Metric("AUC", True),
    "log_loss": Metric("log loss", False),
    "scaled_rmse": Metric("scaled RMSE", False, power=0.5),
    "rmse": Metric("RMSE", False, power=0.5),
    "coverage_90": Metric("in 90% interval", None),
    "ndcg": Metric("NDCG@{n}", True),
    "recall": Metric("recall", True),
    "precision": Metric("precision", True),
    "hit_rate": Metric("hit rate", True),
    "mrr": Metric("MRR", True),
    "catalogue_coverage": Metric("coverage", True),
}


def _mean(terms: Array) -> float:
    return float(np.mean(terms)) if len(terms) else np.nan


def mistakes(votes: ArrayLike, predicted: ArrayLike) -> Array:
    """Return whether each predicted value has the wrong sign. A prediction of 0 is an upvote."""
    return np.asarray((np.asarray(votes) > 0) != (np.asarray(predicted) >= 0))


def classification_error(votes: ArrayLike, predicted: ArrayLike) -> float:
    """Return the share of votes that are predicted with the wrong sign."""
    return _mean(mistakes(votes, predicted))


def up_accuracy(votes: ArrayLike, predicted: ArrayLike) -> float:
    """Return the share of upvotes that are predicted as such."""
    return _mean(~mistakes(votes, predicted)[np.asarray(votes) > 0])


def down_accuracy(votes: ArrayLike, predicted: ArrayLike) -> float:
    """Return the share of downvotes that are predicted as such."""
    return _mean(~mistakes(votes, predicted)[np.asarray(votes) <= 0])


def class_average_accuracy(votes: ArrayLike, predicted: ArrayLike) -> float:
    """Return the mean of the up and the down accuracy."""
    return (up_accuracy(votes, predicted) + down_accuracy(votes, predicted)) / 2


def surprises(votes: ArrayLike, probability: ArrayLike) -> Array:
    """Return minus the log probability of each vote, given the `probability` of an upvote."""
    up = np.asarray(probability, float)
    return np.asarray(-np.log(np.maximum(np.where(np.asarray(votes) > 0, up, 1 - up), _SURE)))


def log_loss(votes: ArrayLike, probability: ArrayLike) -> float:
    """Return the mean of `surprises`, in nats."""
    return _mean(surprises(votes, probability))


def auc(votes: ArrayLike, scores: ArrayLike) -> float:
    """Return the chance that an upvote outscores a downvote, a tie counting half."""
    up, scores = np.asarray(votes) > 0, np.asarray(scores)
    downs = np.sort(scores[~up])
    beaten = np.searchsorted(downs, scores[up]) + np.searchsorted(downs, scores[up], "right")
    return _mean(beaten) / (2 * len(downs)) if len(downs) else np.nan


def reliability(votes: ArrayLike, probability: ArrayLike, bins: int = 10) -> tuple[Array, ...]:
    """Return the count, mean probability and share of upvotes of each occupied equal-width bin."""
    probability = np.asarray(probability, float)
    which = np.minimum((probability * bins).astype(int), bins - 1)
    counts = np.bincount(which)
    sums = np.bincount(which, probability), np.bincount(which, np.asarray(votes) > 0)
    return counts[counts > 0], *(total[counts > 0] / counts[counts > 0] for total in sums)


def calibration_error(votes: ArrayLike, probability: ArrayLike, bins: int = 10) -> float:
    """Return the mean gap between probability and share of upvotes, over the votes' bins."""
    counts, predicted, observed = reliability(votes, probability, bins)
    return float(np.abs(predicted - observed) @ counts / counts.sum()) if len(counts) else np.nan


def rmse(values: ArrayLike, predicted: ArrayLike) -> float:
    """Return the root of the mean squared error."""
    return float(np.sqrt(_mean((np.asarray(values, float) - np.asarray(predicted)) ** 2)))


def interval_coverage(values: ArrayLike, low: ArrayLike, high: ArrayLike) -> float:
    """Return the share of values that lie within their intervals."""
    return _mean((np.asarray(low) <= np.asarray(values)) & (np.asarray(values) <= np.asarray(high)))


def ndcg(hits: Array, relevant: Array) -> Array:
    """Return each user's normalised discounted cumulative gain, with binary gains.

    Parameters
    ----------
    hits : ndarray of bool, shape (users, n)
        Whether the item at each rank is relevant.
    relevant : ndarray of int, shape (users,)
        How many items are relevant; at least 1.
    """
    discounts = 1 / np.log2(np.arange(hits.shape[1]) + 2)
    ideal = np.cumsum(discounts)[np.minimum(relevant, hits.shape[1]) - 1]
    return np.asarray((hits * discounts).sum(axis=1) / ideal)


def recall(hits: Array, relevant: Array) -> Array:
    """Return the share of each user's relevant items that are listed; see `ndcg`."""
    return np.asarray(hits.sum(axis=1) / relevant)


def precision(hits: Array) -> Array:
    """Return the share of each user's n places that hold a relevant item; see `ndcg`."""
    return np.asarray(hits.mean(axis=1))


def hit_rate(hits: Array) -> Array:
    """Return 1 for each user whose list holds a relevant item, and otherwise 0; see `ndcg`."""
    return np.asarray(hits.any(axis=1), float)


def mrr(hits: Array) -> Array:
    """Return the reciprocal rank of each user's first relevant item, or 0; see `ndcg`."""
    return np.asarray(hits.any(axis=1) / (hits.argmax(axis=1) + 1))
