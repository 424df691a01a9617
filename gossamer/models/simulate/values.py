"""Votes and ratings with planted factors, on a sparse exchangeable graph."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy
from scipy.special import expit

from gossamer.arrays import Array
from gossamer.data import Interactions, Kind
from gossamer.errors import GossamerError, require_count, require_fraction, require_nonnegative
from gossamer.models.simulate.graphs import GraphTruth, SideTruth, graphex


@dataclass(frozen=True, eq=False)
class ValueTruth:
    """The parameters behind simulated votes or ratings. A vertex's id is its row.

    Attributes
    ----------
    graph : GraphTruth
    offset : float
    user_bias, item_bias : ndarray, shape (n,)
    user_factors, item_factors : ndarray, shape (n, factors)
    """

    graph: GraphTruth
    offset: float
    user_bias: Array
    item_bias: Array
    user_factors: Array
    item_factors: Array

    def scores(self, user: Array, item: Array) -> Array:
        """Return each pair's log odds of an upvote, or its rating before noise and rounding."""
        scores = self.offset + self.user_bias[user] + self.item_bias[item]
        for own, other in zip(self.user_factors.T, self.item_factors.T, strict=True):
            scores += own[user] * other[item]
        return np.asarray(scores)


def votes(
    *,
    factors: int = 4,
    share_up: float = 0.8,
    signal: float = 2.5,
    bias: float = 1.0,
    exposure: float = 0.5,
    seed: int = 0,
    return_truth: bool = False,
    **graph: Any,
) -> Any:
    """Draw up and down votes, whose log odds are two biases plus a product of factors.

    Parameters
    ----------
    factors : int
        The number of planted factors.
    share_up : float
        The expected share of upvotes.
    signal, bias : float
        The standard deviations of the product of factors, and of each bias.
    exposure : float
        The share of the factors' variance that follows from the graph's affinities. At 0, votes
        are missing at random.
    seed : int
    return_truth : bool
    **graph
        Settings of `graphex`, which draws who votes on what.

    Returns
    -------
    Interactions, or (Interactions, ValueTruth)
    """
    require_fraction("share_up", share_up)
    data, truth, rng = _planted(factors, signal, bias, exposure, seed, graph)
    scores = truth.scores(data.user_codes, data.item_codes)
    bound = np.abs(scores).max() + 750
    offset = scipy.optimize.brentq(
        lambda at: expit(scores + at).mean() - share_up, -bound, bound, xtol=1e-6
    )
    data = _valued(data, np.sign(scores + offset + rng.logistic(size=len(data))), "votes")
    return (data, replace(truth, offset=offset)) if return_truth else data


def ratings(
    *,
    factors: int = 4,
    scale: tuple[int, int] | None = (1, 5),
    mean: float = 3.5,
    signal: float = 0.7,
    bias: float = 0.4,
    noise: float = 0.5,
    exposure: float = 0.5,
    seed: int = 0,
    return_truth: bool = False,
    **graph: Any,
) -> Any:
    """Draw ratings: a mean, two biases, a product of factors and Gaussian noise.

    Parameters
    ----------
    scale : (int, int) or None
        Ratings are rounded, and clipped to this range. None leaves them as drawn.
    mean, noise : float
        The offset, and the noise's standard deviation.
    factors, signal, bias, exposure, seed, return_truth, **graph
        As for `votes`.

    Returns
    -------
    Interactions, or (Interactions, ValueTruth)
    """
    require_nonnegative("noise", noise)
    low, high = scale or (-np.inf, np.inf)
    if not low < mean < high:
        raise GossamerError(f"mean must lie between {low} and {high}, not {mean!r}.")
    data, truth, rng = _planted(factors, signal, bias, exposure, seed, graph)
    truth = replace(truth, offset=mean)
    values = rng.normal(truth.scores(data.user_codes, data.item_codes), noise)
    data = _valued(data, values if scale is None else values.round().clip(low, high), "ratings")
    return (data, truth) if return_truth else data


def _planted(
    factors: int, signal: float, bias: float, exposure: float, seed: int, graph: dict[str, Any]
) -> tuple[Interactions, ValueTruth, np.random.Generator]:
    require_count("factors", factors)
    require_nonnegative("signal", signal)
    require_nonnegative("bias", bias)
    if not 0 <= exposure <= 1:
        raise GossamerError(f"exposure must be from 0 to 1, not {exposure!r}.")
    data, truth = graphex(kind="binary", seed=seed, return_truth=True, **graph)
    rng = np.random.default_rng([seed, 1])

    def draw(side: SideTruth) -> Array:
        lengths = np.linalg.norm(side.affinity, axis=1, keepdims=True)
        loadings = rng.standard_normal((side.affinity.shape[1], factors))
        shared = (side.affinity / np.maximum(lengths, 1e-300)) @ loadings
        mixed = rng.normal(exposure**0.5 * shared, (1 - exposure) ** 0.5)
        return np.asarray(mixed * (signal**2 / factors) ** 0.25)

    biases = rng.normal(0, bias, data.n_users), rng.normal(0, bias, data.n_items)
    return data, ValueTruth(truth, 0.0, *biases, draw(truth.users), draw(truth.items)), rng


def _valued(data: Interactions, values: Array, kind: Kind) -> Interactions:
    edges = data.user_codes, data.item_codes, values
    return Interactions.from_codes(data.users, data.items, *edges, kind)
