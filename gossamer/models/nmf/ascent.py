"""Coordinate ascent for the sparse NMF."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
from scipy.special import gammaln

from gossamer.arrays import Array
from gossamer.inference.graph import BLOCK_NUMBERS, Edges
from gossamer.inference.kernels.edges import TILE, rounded
from gossamer.inference.kernels.simd import aligned, padded, padded_zeros
from gossamer.inference.loop import Checkpoints, Trace, ascend, has_levelled_off
from gossamer.inference.shards import Shards
from gossamer.models.ggp.process import GGP
from gossamer.models.nmf import kernels
from gossamer.models.nmf.posterior import NMFSide
from gossamer.stored import Stored
from gossamer.threads import each, spans

_FOLD_WARM, _FOLD_EXACT = 15, 3  # sweeps of a fold-in, after which its lists no longer change
# Most counts are below this share of the shape, to which float32 can hardly add them. As zeros,
# they take no room in a saved model.
_NEGLIGIBLE = 1e-6


@dataclass
class Vertices(Stored):
    """One side's working arrays, padded for the kernels. `kernels.update` says what they hold."""

    factors: Array
    counts: Array
    popularity: Array

    def __post_init__(self) -> None:
        self.factors, self.counts = aligned(self.factors), aligned(self.counts)

    @classmethod
    def starting_from(cls, factors: Array) -> "Vertices":
        return cls(padded(factors), padded_zeros(*factors.shape), np.ones(len(factors)))

    def parameters(self, prior: GGP, rank: int) -> tuple[Array, Array]:
        """Return a copy of the counts, without their padding, and the popularities."""
        counts = self.counts[:, :rank]
        return counts * (counts > _NEGLIGIBLE * prior.shape), self.popularity


def statistics(edges: Edges, binary: bool, own: Array, other: Array, sums: Array) -> float:
    """Fill `sums` with each row's weighted neighbours. Return the edges' terms of the bound."""

    def block(rows: slice) -> float:
        scratch = np.zeros((2, TILE), np.float32)
        given = edges.arrays, rows.start, rows.stop, binary
        return float(kernels.statistics(*given, own, other, sums, scratch))

    return sum(each(block, edges.blocks(own.shape[1])))


def kernel_prior(prior: GGP, mass: Array) -> tuple[Array, ...]:
    """Return the vertex kernels' arguments `prior`, `mass` and `real`."""
    numbers = np.array([prior.sigma, prior.tau, prior.shape, prior.rate, len(mass)])
    return numbers, *padded(np.stack([mass, np.ones(len(mass))]))


def update(vertices: Vertices, prior: GGP, mass: Array, exact: bool) -> tuple[Array, float]:
    """Update vertices from the sums in their `counts`, given the other side's `mass`.

    Returns their own mass in each component, and their terms of the bound (0 unless `exact`).
    """
    rank, given = len(mass), (*kernel_prior(prior, mass), exact)
    arrays = vertices.counts, vertices.factors, vertices.popularity

    def block(rows: slice) -> Array:
        totals = np.zeros(rank + 1)
        scratch = np.zeros((4, vertices.counts.shape[1]), np.float32)
        totals[-1] = kernels.update(rows.start, rows.stop, *given, *arrays, scratch, totals[:-1])
        return totals

    count = len(vertices.popularity)
    totals = sum(each(block, spans(count, max(count // 12, 2**17 // rank))), np.zeros(rank + 1))
    return totals[:-1], float(totals[-1])


class UserShard:
    """Some users, with their edges. If it `rounds`, a sweep reads neighbours as bfloat16."""

    users: Vertices
    item_sums: Array

    checkpointed = ("users",)

    def __init__(self, edges: Edges, binary: bool, rounds: bool = False) -> None:
        self.edges, self.binary, self.rounds = edges, binary, rounds

    def reset(self, level: Array) -> float:
        """Give every user the factors `level`. Return the constant of the bound, -sum log y!."""
        # All randomness is in the items' start, so sharding the users changes nothing.
        self.users = Vertices.starting_from(np.broadcast_to(level, (self.edges.rows, len(level))))
        self.item_sums = padded_zeros(self.edges.columns, len(level))
        repeats = self.edges.values[self.edges.values != 1]
        return 0.0 if self.binary else -float(gammaln(repeats + np.float64(1)).sum())

    def edge_terms(self, items: Array) -> float:
        sums = padded_zeros(*self.users.factors.shape)
        return statistics(self.edges, self.binary, self.users.factors, items, sums)

    def update(self, items: Array, prior: GGP, mass: Array, exact: bool) -> tuple[Any, ...]:
        """Update the users. Return the edges' terms before that, their mass and their terms."""
        terms = statistics(self.edges, self.binary, self.users.factors, items, self.users.counts)
        return terms, *update(self.users, prior, mass, exact)

    def sweep(self, items: Array, prior: GGP, mass: Array, exact: bool) -> tuple[Any, ...]:
        """Return what `update` does, and then these edges' sums for the items."""
        items, read = aligned(items), rounded if self.rounds else aligned
        results = self.update(read(items), prior, mass, exact)
        statistics(self.edges.flipped, self.binary, items, read(self.users.factors), self.item_sums)
        return *results, self.item_sums

    def parameters(self, prior: GGP, rank: int) -> tuple[Array, Array]:
        return self.users.parameters(prior, rank)


class _Side(Stored):
    """What a solver knows of one side, apart from the vertices themselves."""

    def __init__(self, prior: GGP, count: int, learn_size: bool, mass: Array) -> None:
        self.prior, self.count, self.learn_size = prior, count, learn_size
        self.mass = self.other_mass = mass
        self.terms = np.nan

    def settle(self, seen_mass: Array, terms: float, other_mass: Array, exact: bool) -> None:
        """Take in the vertices' update, and update the size and the unseen vertices."""
        psi, gradient = self.prior.unseen(other_mass)
        if self.learn_size:
            self.prior = replace(self.prior, size=self.count / psi)
        size = self.prior.size
        self.mass, self.other_mass = seen_mass + size * gradient, other_mass
        terms += self.count * np.log(size) - size * (psi - gradient @ other_mass)
        self.terms = terms if exact else np.nan


class NMFSolver:
    """One start of the sparse NMF.

    Parameters
    ----------
    shards : Shards of UserShard
    n_users : int
    priors : (GGP, GGP)
        The users' and the items'.
    learn_sizes : (bool, bool)
    start : ndarray, shape (items, K)
        The items' first E[y] E[beta].
    events : float
        The sum of the edges' values.

    Attributes
    ----------
    warm : int
        How many more sweeps allocate events by E[x] E[theta]. The true update uses
        exp(E log theta), which for a small shape locks in whatever the start chose.
    """

    def __init__(
        self,
        shards: Shards[UserShard],
        n_users: int,
        priors: tuple[GGP, GGP],
        learn_sizes: tuple[bool, bool],
        start: Array,
        events: float,
        warm: int,
    ) -> None:
        self.shards, self.warm, self.rank = shards, warm, start.shape[1]
        self.events = events
        self.vertices = Vertices.starting_from(start)
        item_mass = start.sum(axis=0, dtype=np.float64)
        user_mass = np.full(self.rank, events / item_mass.sum())
        self.users = _Side(priors[0], n_users, learn_sizes[0], user_mass)
        self.items = _Side(priors[1], len(start), learn_sizes[1], item_mass)
        self.constant = shards.apply(UserShard.reset, user_mass / n_users)

    def _vertex_terms(self) -> float:
        both = self.users.terms + self.items.terms + self.constant
        return float(both - self.users.mass @ self.items.mass)

    def bound(self) -> float:
        edge_terms = self.shards.apply(UserShard.edge_terms, self.vertices.factors)
        return self._vertex_terms() + float(edge_terms)

    checkpointed: ClassVar[tuple[str, ...]] = "users", "items", "vertices", "warm"

    def sweep(self) -> float:
        users, items, exact = self.users, self.items, self.warm <= 0
        self.warm -= 1
        before = self._vertex_terms()
        edge_terms, mass, terms, self.vertices.counts = self.shards.apply(
            UserShard.sweep, self.vertices.factors, users.prior, items.mass, exact
        )
        users.settle(mass, terms, items.mass, exact)
        items.settle(*update(self.vertices, items.prior, users.mass, exact), users.mass, exact)
        return before + float(edge_terms)

    def solve(self, max_sweeps: int, tol: float, checkpoints: Checkpoints | None = None) -> Trace:
        """Sweep until the bound gains less than `tol` for each event."""
        least = tol * self.events
        return ascend(self, max_sweeps, lambda bounds: has_levelled_off(bounds, least), checkpoints)

    def item_side(self) -> NMFSide:
        prior = self.items.prior
        return NMFSide(prior, *self.vertices.parameters(prior, self.rank), self.items.other_mass)


def random_start(prior: GGP, events: Array, rank: int, rng: np.random.Generator) -> Array:
    """Return a start for the items: their `events` spread over the components, with some noise."""
    # Mild noise reaches better optima than strong noise: the data then breaks the symmetry.
    start = rng.random((len(events), rank), np.float32) * np.float32(1.6) + np.float32(0.2)
    start *= (events * (prior.mean_mass / events.sum()))[:, None]
    return start


def fold_in(
    edges: Edges, binary: bool, prior: GGP, items: NMFSide, hidden: Array | None
) -> NMFSide:
    """Infer new users from their `edges`, with the items frozen.

    The items of the mask `hidden` were not on offer, so their mass stays out, and so does their
    share of the leftover mass. A fixed number of sweeps keeps each user's result independent of
    the others in the batch.
    """
    mass = items.mass if hidden is None else items.visible_mass(hidden)
    edges, used = edges.compact()
    some, shard = items.take(used), UserShard(edges, binary)
    shard.reset(items.other_mass / (items.other_mass @ mass))  # one event's worth
    # The smoothed updates have one optimum, which the true ones then sharpen.
    for exact, sweeps in ((False, _FOLD_WARM), (True, _FOLD_EXACT)):
        factors = padded(np.maximum(some.geometric_means() if exact else some.means, kernels.FLOOR))
        for _ in range(sweeps):
            shard.update(factors, prior, mass, exact)
    return NMFSide(prior, *shard.parameters(prior, len(mass)), mass)


def unknown_vertex(side: NMFSide) -> NMFSide:
    """Return the one vertex that stands for an unknown id: the update's result without edges."""
    prior, mass = side.prior, side.other_mass
    vertex = Vertices.starting_from(np.zeros((1, len(mass))))
    update(vertex, prior, mass, exact=False)
    return NMFSide(prior, *vertex.parameters(prior, len(mass)), mass)


def rate_moments(
    users: tuple[Array, Array],
    rows: Array,
    items: tuple[Array, Array],
    columns: Array,
    rank: int,
    starts: int,
) -> tuple[Array, Array]:
    """Run `kernels.rate_moments`. Negative codes count back."""
    rows, columns = rows.astype(np.int64) % len(users[0]), columns.astype(np.int64) % len(items[0])
    out = np.empty((len(rows), 2))

    def block(part: slice) -> None:
        kernels.rate_moments(users, rows[part], items, columns[part], rank, starts, out[part])

    each(block, spans(len(rows), BLOCK_NUMBERS // (rank * starts)))
    return out[:, 0], out[:, 1]
