"""Features of who met what, which set VBPCA's prior means."""

from dataclasses import dataclass

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.estimators.sparse_nmf import SparseNMF
from gossamer.inference import nmf
from gossamer.inference.graph import Edges
from gossamer.models.ggp import GGP
from gossamer.models.nmf_posterior import NMFSide
from gossamer.progress import task

_RANK, _CONCENTRATION, _SWEEPS = 32, 8.0, 30
_TWO_STARTS_UP_TO = 1_000_000  # vertices


def exposure_model(edges: int, vertices: int) -> SparseNMF:
    """Return the small sparse NMF that describes exposure."""
    rank, starts = int(np.clip(edges**0.5 / 5, 2, _RANK)), 1 + (vertices <= _TWO_STARTS_UP_TO)
    # The features hardly depend on sigma, which would cost more to learn than the rest of the fit.
    settings = SparseNMF(rank, starts, 0.0, 0.0, likelihood="binary", max_sweeps=_SWEEPS, tol=0)
    return settings.shaped(_CONCENTRATION)


def exposure_features(counts: list[Array], degrees: Array, shares: list[Array]) -> list[Array]:
    """Return columns that describe vertices by their `counts` in each start's components.

    The root of the smoothed shares says what a vertex leans to, and the logarithm of the counts
    how much of it there is. `shares` are those of all events.
    """
    columns = [np.log1p(degrees, dtype=np.float32)[:, None]]
    for own, usual in zip(counts, shares, strict=True):
        smoothed = own + (_CONCENTRATION * usual).astype(np.float32)
        smoothed /= smoothed.sum(axis=1, keepdims=True)
        columns += [np.sqrt(smoothed, out=smoothed), np.log1p(own)]
    return columns


@dataclass(frozen=True, eq=False)
class Exposure:
    """The fitted exposure model: for each start, the users' prior and the items.

    `rows` holds each of the fit's items' row in `items`, or -1 for an item without edges.
    """

    priors: tuple[GGP, ...]
    items: tuple[NMFSide, ...]
    rows: Array

    @classmethod
    def fit(cls, data: Interactions, seed: int) -> tuple["Exposure", list[Array]]:
        """Return the model, and the users' features."""
        present = data.user_degrees > 0, data.item_degrees > 0
        observed = data if all(map(np.all, present)) else data.select(np.ones(len(data), bool))
        with task("exposure"):
            settings = exposure_model(len(data), observed.n_users + observed.n_items)
            starts = settings.solve(observed, seed).posteriors
        user_rows, item_rows = (np.where(mask, np.cumsum(mask) - 1, -1) for mask in present)
        priors = tuple(start.users.prior for start in starts)
        model = cls(priors, tuple(start.items for start in starts), item_rows)
        counts = [_spread(start.users.counts, user_rows) for start in starts]
        return model, exposure_features(counts, data.user_degrees, model.shares)

    @property
    def shares(self) -> list[Array]:
        """Each start's share of the events in each component."""
        events = [side.mass * side.other_mass for side in self.items]
        return [each / each.sum() for each in events]

    def item_features(self, degrees: Array) -> list[Array]:
        counts = [_spread(side.counts, self.rows) for side in self.items]
        return exposure_features(counts, degrees, self.shares)

    def blank(self, count: int) -> list[Array]:
        """Return the features of vertices without edges."""
        counts = [np.zeros((count, len(share)), np.float32) for share in self.shares]
        return exposure_features(counts, np.zeros(count), self.shares)

    def fold_in(self, seen: Interactions, hidden: Array) -> list[Array]:
        """Return new users' features, as they would be if no item were hidden."""
        present = self.rows >= 0
        edges = Edges.of(seen.matrix if present.all() else seen.matrix[:, np.flatnonzero(present)])
        mask = hidden[present] if hidden[present].any() else None
        counts, growth = [], 1.0
        for prior, items in zip(self.priors, self.items, strict=True):
            users = nmf.fold_in(edges, True, prior, items, mask)
            growth = (items.mass @ items.other_mass) / (users.other_mass @ items.other_mass)
            counts.append(users.counts * np.float32(growth) * (edges.degrees > 0)[:, None])
        return exposure_features(counts, edges.degrees * growth, self.shares)


def _spread(counts: Array, rows: Array) -> Array:
    """Return counts[rows], with zeros where a row is -1."""
    return counts if len(rows) == len(counts) else counts[rows] * (rows >= 0)[:, None]
