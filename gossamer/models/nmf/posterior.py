"""The parameters of the sparse NMF's guide, as arrays."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from scipy.special import digamma

from gossamer.arrays import Array
from gossamer.models.ggp.process import GGP
from gossamer.stored import Stored
from gossamer.threads import spans


@dataclass(frozen=True, eq=False)
class NMFSide(Stored):
    """The posterior of the users, or of the items: independent gamma distributions.

    Attributes
    ----------
    prior : GGP
    counts : ndarray, shape (n, K)
        The expected number of each vertex's events in each component.
    popularity : ndarray, shape (n,)
        E[x].
    other_mass : ndarray, shape (K,)
        The other side's mass at the last update. It sets the affinities' rates, and the guide of
        the unseen vertices.
    """

    prior: GGP
    counts: Annotated[Array, "vertices", "rank"]
    popularity: Annotated[Array, "vertices"]
    other_mass: Annotated[Array, "rank"]

    @cached_property
    def events(self) -> Array:
        return np.asarray(self.counts.sum(axis=1, dtype=np.float64))

    @property
    def popularity_shape(self) -> Array:
        return self.events - self.prior.sigma

    @property
    def popularity_rate(self) -> Array:
        return np.asarray(self.popularity_shape / self.popularity)

    @property
    def affinity_shape(self) -> Array:
        return self.counts + np.float32(self.prior.shape)

    @property
    def affinity_rate(self) -> Array:
        outer = np.multiply.outer(self.popularity, self.other_mass, dtype=np.float32)
        return outer + np.float32(self.prior.rate)

    @property
    def means(self) -> Array:
        """E[x] E[theta], shape (n, K). The dot product across a pair is its expected rate."""
        return self.write_means(np.empty(self.counts.shape, np.float32), 1.0)

    def write_means(self, out: Array, scale: float) -> Array:
        """Write `scale` times `means` to `out`, in blocks that stay in cache."""
        for rows in spans(len(out), 2**16 // out.shape[1]):
            some = self.take(rows)
            shapes = some.affinity_shape * (scale * some.popularity[:, None]).astype(np.float32)
            np.divide(shapes, some.affinity_rate, out=out[rows])
        return out

    def take(self, rows: Array | slice) -> "NMFSide":
        """Return some of the vertices."""
        return NMFSide(self.prior, self.counts[rows], self.popularity[rows], self.other_mass)

    def geometric_means(self) -> Array:
        """Return exp(E log x + E log theta), shape (n, K)."""
        log_popularity = digamma(self.popularity_shape) - np.log(self.popularity_rate)
        log_affinity = digamma(self.affinity_shape) - np.log(self.affinity_rate)
        return np.asarray(np.exp(log_popularity[:, None] + log_affinity))

    @cached_property
    def leftover_mass(self) -> Array:
        """The expected mass of the vertices without an edge, shape (K,)."""
        return self.prior.size * self.prior.unseen(self.other_mass)[1]

    @cached_property
    def mass(self) -> Array:
        """The expected mass of all vertices, seen or not, shape (K,)."""
        return np.asarray(self.means.sum(axis=0, dtype=np.float64) + self.leftover_mass)

    def draws(self, count: int, rng: np.random.Generator) -> Array:
        """Return draws of the affinities and then the popularity, shape (count, n, K + 1).

        The data fixes their product far better than either, so independent draws would be too
        spread out. Popularity is drawn from its exact conditional, given the affinities.
        """
        shape = self.affinity_shape
        affinity = rng.standard_gamma(shape, (count, *shape.shape)) / self.affinity_rate
        rate = self.prior.tau + affinity @ self.other_mass
        return np.dstack([affinity, rng.standard_gamma(self.popularity_shape, rate.shape) / rate])

    def visible_mass(self, hidden: Array) -> Array:
        """Return `mass` without the vertices of a mask, and their share of the leftover mass."""
        seen = self.take(~hidden).means.sum(axis=0, dtype=np.float64)
        return np.asarray(seen + self.leftover_mass * (1 - hidden.mean()))


@dataclass(frozen=True, eq=False)
class NMFPosterior(Stored):
    """One start's posterior."""

    users: Annotated[NMFSide, "rank", {"vertices": "users"}]
    items: Annotated[NMFSide, "rank", {"vertices": "items"}]
