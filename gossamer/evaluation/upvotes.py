"""A posterior-predictive check of each user's and each item's share of upvotes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from gossamer.arrays import Array, DataTree
from gossamer.data import Interactions
from gossamer.errors import GossamerError, require_count
from gossamer.estimators import VBPCAFit
from gossamer.evaluation.checks import PredictiveCheck, misfits
from gossamer.models.ggp.degree_filters import FEW_VERTICES
from gossamer.serving.bayesian.replicates import Subset
from gossamer.threads import serial_blas

BINS, LEAST_VOTES = 10, 5
TOLERANCE = 0.1
_MOST_VOTES, _MOST_VOTES_EACH = 60_000, 300


def _histogram(shares: Array) -> Array:
    """Return the share of the vertices, on the last axis, in each bin."""
    bins = np.minimum((shares * BINS + 1e-9).astype(int), BINS - 1)
    return np.stack([(bins == at).mean(axis=-1) for at in range(BINS)], axis=-1)


@dataclass(frozen=True, eq=False)
class ShareCheck:
    """Some users' shares of upvotes, or some items'.

    Attributes
    ----------
    ids, observed : ndarray, shape (n,)
    predicted : ndarray, shape (draws, n)
        The shares when the model casts the same votes again.
    """

    ids: Array
    observed: Array
    predicted: Array

    @cached_property
    def histograms(self) -> tuple[Array, Array]:
        """The share of vertices in each tenth of [0, 1]: observed, and in each draw."""
        return _histogram(self.observed), _histogram(self.predicted)

    def _distance(self, histogram: Array) -> Array:
        return np.asarray(np.abs(histogram - self.histograms[1].mean(axis=0)).sum(axis=-1) / 2)

    @property
    def distance(self) -> float:
        """The share of vertices that would have to change bins to give the mean histogram."""
        return float(self._distance(self.histograms[0]))

    @property
    def tail(self) -> float:
        """The share of draws that lie at least as far from the mean histogram as the data does."""
        return float(np.mean(self._distance(self.histograms[1]) >= self.distance))

    @property
    def passed(self) -> bool:
        return not misfits(self, TOLERANCE)

    def worst_gap(self, name: str) -> str:
        observed, expected = self.histograms[0], self.histograms[1].mean(axis=0)
        at = int(np.argmax(np.abs(observed - expected)))
        return (
            f"{observed[at]:.0%} of {name}s have {at / BINS:.0%} to {(at + 1) / BINS:.0%} upvotes, "
            f"where it expects {expected[at]:.0%} (distance {self.distance:.2f})"
        )


@dataclass(frozen=True, eq=False, repr=False)
class UpvoteCheck(PredictiveCheck):
    """A side fails if its `distance` is above 0.1, and beyond that of 95% of the draws.

    Attributes
    ----------
    sides : dict of ShareCheck
        Under "user" and "item". A side is absent if none of its vertices has 5 votes.
    """

    sides: dict[str, ShareCheck]

    @property
    def tolerance(self) -> float:
        return TOLERANCE

    @property
    def _too_little_data(self) -> bool:
        return max(len(side.ids) for side in self.sides.values()) < FEW_VERTICES

    def _claim(self, failed: list[str]) -> tuple[str, str]:
        return "reproduce", "the shares of upvotes"

    @cached_property
    def datatree(self) -> DataTree:
        """`user_share` and `item_share`, in `observed_data` and `posterior_predictive`."""
        sides = self.sides.items()
        return self._tree(
            {f"{name}_share": ((name,), side.observed, side.predicted) for name, side in sides},
            {name: side.ids for name, side in sides},
        )

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict and each side's histograms, ready for JSON."""
        sides = {
            f"{name}s": {
                "passed": side.passed,
                "checked": len(side.ids),
                "distance": side.distance,
                "tail": side.tail,
                "share_from": (np.arange(BINS) / BINS).tolist(),
                "observed": side.histograms[0].tolist(),
                "predicted": side.histograms[1].mean(axis=0).tolist(),
            }
            for name, side in self.sides.items()
        }
        return {"passed": self.passed, "verdict": self.verdict, "tolerance": TOLERANCE, **sides}


def upvote_check(fit: VBPCAFit, draws: int = 100, seed: int = 0) -> UpvoteCheck:
    """Compare the shares of upvotes of users and items with those in replicates of the data.

    Vertices with at least 5 votes take part, each with up to 300 of them. In large data a random
    sample of the vertices does, with 60,000 votes on each side.

    Parameters
    ----------
    fit : VBPCAFit
        Of votes.
    draws : int
        Replicates. A fit by NUTS has one for each of its own draws.
    seed : int
    """
    fit = getattr(fit, "vbpca", fit)
    if not isinstance(fit, VBPCAFit) or fit.seen.kind != "votes":
        raise GossamerError("upvote_check needs a fit of VBPCA to votes.")
    require_count("draws", draws, least=20)
    require_count("seed", seed, least=0)
    votes, rng, sides = fit.seen.without_passes(keep_ids=True), np.random.default_rng(seed), {}
    for name, data in (("user", votes), ("item", votes.transpose())):
        if data.user_degrees.max() < LEAST_VOTES:
            continue
        some = _some_votes(data, rng)
        ends = some.user_codes, some.item_codes
        with serial_blas():
            ups = _replicates(fit, *(ends if name == "user" else ends[::-1]), draws, rng)
        rows, starts, counts = np.unique(some.user_codes, return_index=True, return_counts=True)
        shares = np.add.reduceat(np.vstack([some.values > 0, ups]), starts, 1, int) / counts
        sides[name] = ShareCheck(data.users[rows], shares[0], shares[1:])
    if not sides:
        raise GossamerError(f"No user and no item has {LEAST_VOTES} votes, so no share means much.")
    return UpvoteCheck(sides)


def _some_votes(data: Interactions, rng: np.random.Generator) -> Interactions:
    """Sample rows, and the votes of the busiest, without a look at the values."""
    degrees = data.user_degrees
    order = rng.permutation(np.flatnonzero(degrees >= LEAST_VOTES))
    counts = np.minimum(degrees[order], _MOST_VOTES_EACH)
    chances = np.zeros(data.n_users)
    chances[order] = counts / degrees[order] * (np.cumsum(counts) <= _MOST_VOTES)
    return data.select(rng.random(len(data)) < chances[data.user_codes], keep_ids=True)


def _replicates(
    fit: VBPCAFit, user: Array, item: Array, count: int, rng: np.random.Generator
) -> Array:
    """Return whether each pair is an upvote in each replicate, shape (count, pairs)."""
    nobody, votes = user[:0], np.ones(len(user))
    chosen = Subset(nobody, nobody, user, item, votes, votes > 0)
    return np.asarray(fit.scorer.replicates(chosen, count, rng).values > 0)
