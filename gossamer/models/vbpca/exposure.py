"""Features of who met what, which set VBPCA's prior means."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np

from gossamer.arrays import Array, rows_among
from gossamer.data import Interactions
from gossamer.inference.graph import Edges
from gossamer.inference.shards import Shards
from gossamer.inference.source import Source
from gossamer.models.ggp.process import GGP
from gossamer.models.likelihoods.poisson import Presence
from gossamer.models.nmf import ascent
from gossamer.models.nmf.posterior import NMFSide
from gossamer.models.nmf.settings import SparseNMF
from gossamer.progress import task
from gossamer.stored import Stored

# Features need only rough components, and each adds two columns to the regression.
_RANK, _CONCENTRATION, _SWEEPS = 32, 8.0, 30
_TWO_STARTS_UP_TO = 1_000_000  # vertices
_HIGH_DEGREE = 4096  # where a tally of degrees ends


def exposure_model(edges: int, vertices: int) -> SparseNMF:
    """Return the small sparse NMF that describes exposure."""
    rank, starts = int(np.clip(edges**0.5 / 5, 2, _RANK)), 1 + (vertices <= _TWO_STARTS_UP_TO)
    # The features hardly depend on sigma, which would cost more to learn than the rest of the fit.
    settings = SparseNMF(rank, starts, 0.0, 0.0, likelihood="binary", max_sweeps=_SWEEPS, tol=0)
    return settings.shaped(_CONCENTRATION)


def _columns(counts: list[Array], degrees: Array, shares: list[Array]) -> list[Array]:
    """Describe vertices by their `counts` in each start's components.

    The root of the smoothed shares says what a vertex leans to, and the logarithm of the counts
    how much of it there is. `shares` are those of all events.
    """
    columns = [np.log1p(degrees, dtype=np.float32)[:, None]]
    for own, usual in zip(counts, shares, strict=True):
        smoothed = own + (_CONCENTRATION * usual).astype(np.float32)
        smoothed /= smoothed.sum(axis=1, keepdims=True)
        columns += [np.sqrt(smoothed, out=smoothed), np.log1p(own)]
    return columns


def _shares(items: tuple[NMFSide, ...]) -> list[Array]:
    events = [side.mass * side.other_mass for side in items]
    return [each / each.sum() for each in events]


@dataclass(frozen=True, eq=False)
class FeatureRange(Stored):
    """Makes one side's features, and keeps them within what the regression on them has seen.

    A vertex with fewer edges than any in training is scaled up to `least_degree`, and its features
    are drawn to `typical`, the mean of the least active tenth. Without edges, it has just those.
    """

    least_degree: int
    typical: Annotated[Array, "width"]

    def columns(self, counts: list[Array], degrees: Array, shares: list[Array]) -> list[Array]:
        trust = np.minimum(degrees / self.least_degree, 1).astype(np.float32)[:, None]
        thin = np.flatnonzero(trust < 1)
        if len(thin):
            counts = [own / np.maximum(trust, 1e-9) for own in counts]
        columns = _columns(counts, np.maximum(degrees, self.least_degree), shares)
        ends = np.cumsum([part.shape[1] for part in columns[:-1]], dtype=int)
        for part, typical in zip(columns, np.split(self.typical, ends), strict=True):
            part[thin] = typical + trust[thin] * (part[thin] - typical)
        return columns


def _tally(degrees: Array) -> Array:
    return np.bincount(np.minimum(degrees, _HIGH_DEGREE), minlength=_HIGH_DEGREE + 1)


def _low_sums(counts: list[Array], degrees: Array, shares: list[Array], most: int) -> Array:
    """Add up the features of the vertices of degree `most` or less. `counts` has no empty row."""
    low = np.minimum(degrees[degrees > 0], _HIGH_DEGREE) <= most
    columns = _columns([own[low] for own in counts], degrees[degrees > 0][low], shares)
    return np.concatenate([part.sum(axis=0, dtype=float) for part in columns])


def _feature_range(tally: Array, low_sums: Callable[[int], Array]) -> FeatureRange:
    below = np.cumsum(tally[1:])
    least, most = np.searchsorted(below, [1, below[-1] / 10]) + 1
    most = max(most, least)
    return FeatureRange(int(least), (low_sums(most) / below[most - 1]).astype(np.float32))


def _user_tally(part: Interactions) -> Array:
    return _tally(part.user_degrees)


def _user_sums(
    part: Interactions, shares: list[Array], most: int, *starts: tuple[Array, Array]
) -> Array:
    return _low_sums([counts for counts, _ in starts], part.user_degrees, shares, most)


def _user_columns(
    part: Interactions, known: FeatureRange, shares: list[Array], *starts: tuple[Array, Array]
) -> list[Array]:
    degrees = part.user_degrees
    return known.columns(
        [_spread(own, rows_among(degrees > 0)) for own, _ in starts], degrees, shares
    )


@dataclass(frozen=True, eq=False)
class Exposure(Stored):
    """The fitted exposure model: for each start, the users' prior and the items.

    `rows` holds each of the fit's items' row in `items`, or -1 for an item without edges.
    """

    priors: tuple[GGP, ...]
    items: Annotated[tuple[NMFSide, ...], "vertices"]
    rows: Annotated[Array, int, "items"]
    for_users: Annotated[FeatureRange, "width"]
    for_items: Annotated[FeatureRange, "width"]

    @classmethod
    def fit(cls, source: Source, seed: int) -> tuple["Exposure", Shards[list[Array]]]:
        """Return the model, and the columns of its users' features."""
        from gossamer.models.nmf.training import run_starts

        data, degrees, parts = source.data, source.item_degrees, source.parts
        with task("exposure"):
            plan = exposure_model(len(data), data.n_users + data.n_items).plan(Presence())
            starts = run_starts(plan, source, seed)
        priors, items = zip(*((start.user_prior, start.items) for start in starts), strict=True)
        shares, users = _shares(items), [start.users for start in starts]
        for_users = _feature_range(
            parts.apply(_user_tally), lambda most: parts.apply(_user_sums, shares, most, *users)
        )
        counts = [side.counts for side in items]
        for_items = _feature_range(_tally(degrees), partial(_low_sums, counts, degrees, shares))
        columns = parts.derive(_user_columns, for_users, shares, *users)
        return cls(priors, items, rows_among(degrees > 0), for_users, for_items), columns

    @property
    def shares(self) -> list[Array]:
        """Each start's share of the events in each component."""
        return _shares(self.items)

    @property
    def item_counts(self) -> list[Array]:
        """For each start, the events of each of the fit's items in each component."""
        return [_spread(side.counts, self.rows) for side in self.items]

    def item_features(self, degrees: Array) -> list[Array]:
        return self.for_items.columns(self.item_counts, degrees, self.shares)

    def blank(self, users: bool, count: int) -> list[Array]:
        """Return the features of vertices without edges."""
        return [np.tile((self.for_users if users else self.for_items).typical, (count, 1))]

    def fold_in(self, seen: Interactions, hidden: Array) -> list[Array]:
        """Return new users' features, as they would be if no item were hidden."""
        present = self.rows >= 0
        edges = Edges.of(seen.matrix if present.all() else seen.matrix[:, np.flatnonzero(present)])
        mask = hidden[present] if hidden[present].any() else None
        counts, growth = [], 1.0
        for prior, items in zip(self.priors, self.items, strict=True):
            users = ascent.fold_in(edges, True, prior, items, mask)
            growth = (items.mass @ items.other_mass) / (users.other_mass @ items.other_mass)
            counts.append(users.counts * np.float32(growth) * (edges.degrees > 0)[:, None])
        return self.for_users.columns(counts, edges.degrees * growth, self.shares)


def _spread(counts: Array, rows: Array) -> Array:
    """Return counts[rows], with zeros where a row is -1."""
    return counts if len(rows) == len(counts) else counts[rows] * (rows >= 0)[:, None]
