"""Scoring one fitted model on heldout edges."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np
import pandas as pd

from gossamer import metrics
from gossamer.arrays import Array
from gossamer.data import Ids, Interactions
from gossamer.errors import GossamerError


class Model(Protocol):
    """What `compare` needs of a model of your own.

    `fit` returns an object that has, as `gossamer.estimators.Fit` describes them:

    - `predict(pairs)` for votes and ratings, with a column `mean` and maybe `probability`;
      by time, `pairs` has a column `time` too;
    - `recommend(users, n, candidates)` for counts and binary data, with `user`, `rank` and `item`;
    - `fold_in(history, hidden_items)` under the lookup/heldout protocol.

    It is not asked about the group of new users.
    """

    def fit(self, data: Interactions, seed: int) -> Any: ...


@dataclass(frozen=True, eq=False)
class Scores:
    """One model's results.

    Attributes
    ----------
    values : dict
        Each metric, the main one first.
    influences : dict of ndarray, shape (users,)
        For the metrics that have a standard error, each user's part in their deviation.
    losses : ndarray, shape (edges,)
        For each heldout edge: whether it was wrong, its squared error, or whether it was listed.
    output : pandas.DataFrame
        What the model returned.
    """

    values: dict[str, float]
    influences: dict[str, Array]
    losses: Array
    output: pd.DataFrame


def pooled(folds: list[Scores], users: list[Ids]) -> Scores:
    """Return the last fold with the mean scores. A user of several folds is still one unit."""
    codes = Ids.encode([user for ids in users for user in ids])[1]
    values = pd.DataFrame([fold.values for fold in folds]).mean().to_dict()
    influences = {
        name: np.bincount(codes, np.concatenate([one.influences[name] for one in folds]))
        / len(folds)
        for name in folds[-1].influences
    }
    return replace(folds[-1], values=values, influences=influences)


def standard_error(influence: Array) -> float:
    """Return the standard error of a metric, with users as the independent units."""
    count = len(influence)
    return float(np.sqrt((influence**2).sum() * count / (count - 1))) if count > 1 else np.nan


def influence_of(terms: Array, users: Array) -> Array:
    """Return each user's part in the deviation of the mean of some `terms`."""
    return np.bincount(users, terms - terms.mean()) / len(terms)


def score_values(fit: Any, heldout: Interactions, scales: Array | None = None) -> Scores:
    """Score predicted votes or ratings. The cells of a table have the `scales` of their columns."""
    output = fit.predict(heldout.pairs())
    truth, users = heldout.values, heldout.user_codes
    if "mean" not in output or len(output) != len(truth) or output["mean"].isna().any():
        raise GossamerError("predict must return a column `mean`, with a number for every pair.")
    output = output.assign(value=truth)
    if heldout.kind == "votes":
        return _score_votes(output, users)
    return _score_ratings(output if scales is None else output.assign(scale=scales), users)


def _score_ratings(output: pd.DataFrame, users: Array) -> Scores:
    truth, mean = output[["value", "mean"]].to_numpy(float).T
    squares, values = (truth - mean) ** 2, {"rmse": metrics.rmse(truth, mean)}
    if "scale" in output:  # or the column with the largest unit would decide alone
        squares /= output["scale"].to_numpy() ** 2
        values = {"scaled_rmse": float(np.sqrt(squares.mean()))} | values
    main, rmse = next(iter(values.items()))
    if "low" in output and "high" in output:
        values["coverage_90"] = metrics.interval_coverage(truth, output["low"], output["high"])
    return Scores(values, {main: influence_of(squares, users) / (2 * rmse or 1)}, squares, output)


def _score_votes(output: pd.DataFrame, users: Array) -> Scores:
    truth, mean = output[["value", "mean"]].to_numpy(float).T
    wrong = metrics.mistakes(truth, mean).astype(float)
    values = {
        "error": metrics.classification_error(truth, mean),
        "class_accuracy": metrics.class_average_accuracy(truth, mean),
        "up_accuracy": metrics.up_accuracy(truth, mean),
        "down_accuracy": metrics.down_accuracy(truth, mean),
        "auc": metrics.auc(truth, mean),
    }
    influences = {"error": influence_of(wrong, users)}
    if "probability" in output:
        chance = output["probability"].to_numpy(float)
        values["log_loss"] = metrics.log_loss(truth, chance)
        values["calibration_error"] = metrics.calibration_error(truth, chance)
        influences["log_loss"] = influence_of(metrics.surprises(truth, chance), users)
    return Scores(values, influences, wrong, output)


def score_lists(
    fit: Any, heldout: Interactions, candidates: Ids | None, catalogue: int, n: int, **options: bool
) -> Scores:
    """Score each heldout user's top `n` among `catalogue` items."""
    offered = None if candidates is None else candidates.values
    output = fit.recommend(heldout.users.values, n, offered, **options)
    user, item = heldout.users.codes(output["user"]), heldout.items.codes(output["item"])
    places = output["rank"].to_numpy(int) - 1
    valid = (user >= 0) & (places >= 0) & (places < n)
    if not valid.all() or output.duplicated(["user", "item"]).any():
        raise GossamerError(f"recommend must list distinct items for the users, ranked 1 to {n}.")
    edges = heldout.edge_positions(user, item)
    hits, listed = np.zeros((heldout.n_users, n), bool), np.zeros(len(heldout))
    hits[user, places], listed[edges[edges >= 0]] = edges >= 0, 1
    by_user = {
        "ndcg": metrics.ndcg(hits, heldout.user_degrees),
        "recall": metrics.recall(hits, heldout.user_degrees),
        "precision": metrics.precision(hits),
        "hit_rate": metrics.hit_rate(hits),
        "mrr": metrics.mrr(hits),
    }
    values = {name: float(terms.mean()) for name, terms in by_user.items()}
    values["catalogue_coverage"] = output["item"].nunique() / catalogue
    users = np.arange(heldout.n_users)
    influences = {name: influence_of(terms, users) for name, terms in by_user.items()}
    return Scores(values, influences, listed, output)
