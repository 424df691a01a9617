"""Gibbs sampling for the sparse NMF, hyperparameters included."""

from dataclasses import replace
from functools import cache

import numpy as np
from scipy.special import gammaln

from gossamer.arrays import Array
from gossamer.inference.chains import METROPOLIS_STEP, metropolis
from gossamer.inference.draws import Draw
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.simd import LANES, padded, padded_zeros
from gossamer.inference.kernels.variates import Stream, each_with_stream
from gossamer.models.ggp.process import GGP
from gossamer.models.nmf import gibbs_kernels as kernels
from gossamer.models.nmf.alignment import masses
from gossamer.models.nmf.kernels import FLOOR
from gossamer.models.nmf.posterior import NMFPosterior
from gossamer.threads import spans

# A Metropolis step of the priors costs about a sweep, and the vertices need a few to follow it.
_PRIORS_EVERY = 4
# About the posterior variances of sigma, log tau and log shape, times the number of vertices.
_UNIT_VARIANCES = {"sigma": 0.5, "tau": 2.0, "shape": 2.0}
_LEAST_SIGMA = -20.0  # the quadrature reaches no lower


def _coordinates(prior: GGP) -> Array:
    return np.array([prior.sigma, np.log(prior.tau), np.log(prior.shape)])


class SampledSide:
    """One side's draw, with a last row that has no edge and stands for an unknown id.

    Attributes
    ----------
    factors, counts : ndarray, shape (n + 1, padded K)
        Popularity times affinity, and the events in each component.
    popularity : ndarray, shape (n + 1,)
    prior : GGP
    mass : ndarray, shape (K,)
        Of the vertices with an edge, and the expected mass of those without.
    """

    mass: Array

    def __init__(self, factors: Array, popularity: Array, prior: GGP, edges: Edges) -> None:
        """Take `factors` and `popularity` without the last row."""
        self.edges, self.rank = edges, factors.shape[1]
        self.prior = self.first_prior = prior
        self.factors = padded(np.maximum(np.vstack([factors, factors[-1]]), FLOOR))
        self.counts = padded_zeros(*self.factors.shape)
        self.popularity = np.append(popularity, popularity.min()).astype(float)
        self.edgeless = np.append(np.flatnonzero(edges.degrees == 0), edges.rows)

    def allocate(self, other: Array, mass: Array, binary: bool, rng: np.random.Generator) -> None:
        """Divide the events among the components, given the other side's factors and mass."""

        def block(rows: slice, stream: Stream) -> None:
            given = self.edges.arrays, rows.start, rows.stop, binary, self.rank, self.factors, other
            kernels.allocate(*given, stream, np.empty(LANES, np.float32), self.counts)

        each_with_stream(block, self.edges.blocks(self.factors.shape[1]), rng)
        # Without an edge the posterior is improper: stand in one event of unknown component.
        self.counts[self.edgeless, : self.rank] = rng.multinomial(
            1, mass / mass.sum(), len(self.edgeless)
        )

    def draw(self, mass: Array, rng: np.random.Generator) -> Array:
        """Draw the vertices, given their counts and the other side's mass. Return their sum."""
        prior, rank = self.prior, self.rank
        settings = np.array([prior.sigma, prior.tau, prior.shape, prior.rate, rank])
        given = settings, *padded(np.stack([mass, np.ones(rank)]))
        arrays = self.counts, self.factors, self.popularity

        def block(rows: slice, stream: Stream) -> Array:
            scratch = padded_zeros(3, LANES)
            kernels.draw_vertices(rows.start, rows.stop, *given, *arrays, stream, scratch)
            return np.ones(rows.stop - rows.start, np.float32) @ self.factors[rows]

        sums = each_with_stream(block, spans(len(self.factors), 2**17 // rank + 1), rng)
        return np.asarray(np.sum(sums, axis=0, dtype=float) - self.factors[-1])[:rank].clip(FLOOR)

    def draw_prior(self, mass: Array, learned: set[str], rng: np.random.Generator) -> None:
        """Draw the `learned` parameters, with the affinities and unseen vertices integrated out.

        Sigma, log tau and log shape have normal priors of sd 1 about where the chain began, and
        log size has a flat one.
        """
        x, counts = self.popularity[:-1], self.counts[:-1]
        count, log_x = len(x), np.log(x).sum()
        load = np.multiply.outer(x, mass, dtype=np.float32)
        filled = np.flatnonzero(counts > 0)
        events = counts.ravel()[filled].astype(float)
        filled_load = load[np.divmod(filled, counts.shape[1])].astype(float)
        levels, repeats = np.unique(events, return_counts=True)

        @cache
        def affinity_terms(shape: float) -> float:
            silent = shape * np.log1p(load / np.float32(shape)).sum(dtype=float)
            choices = repeats @ (gammaln(shape + levels) - gammaln(shape))
            return float(choices - silent - events @ np.log(shape + filled_load))

        def prior_at(point: Array) -> GGP:
            tau, shape = np.exp(point[1:]).tolist()
            return GGP(float(point[0]), tau, self.prior.size, shape, shape)

        def log_density(point: Array) -> float:
            prior = prior_at(point)
            if not _LEAST_SIGMA <= prior.sigma < 1:
                return -np.inf
            psi = prior.unseen(mass)[0]
            unseen = count * np.log(psi) if "size" in learned else prior.size * psi
            seen = -prior.sigma * log_x - prior.tau * x.sum() - count * gammaln(1 - prior.sigma)
            belief = -np.square(point - _coordinates(self.first_prior)).sum() / 2
            return float(belief + seen - unseen + affinity_terms(prior.shape))

        variances = np.array([unit * (name in learned) for name, unit in _UNIT_VARIANCES.items()])
        steps = METROPOLIS_STEP * np.sqrt(variances / count)
        self.prior = prior_at(metropolis(log_density, _coordinates(self.prior), steps, rng))
        if "size" in learned:
            size = rng.standard_gamma(count) / self.prior.unseen(mass)[0]
            self.prior = replace(self.prior, size=size)

    def values(self) -> Array:
        """Return the affinities and then the popularity."""
        x = self.popularity.astype(np.float32)[:, None]
        return np.hstack([self.factors[:, : self.rank] / x, x])


class NMFSampler:
    """A chain that begins at the means of `posterior`.

    Parameters
    ----------
    posterior : NMFPosterior
    edges : Edges
        By user, with their events.
    binary : bool
    learned : (set of str, set of str)
        The fields of the users' and of the items' `GGP` that are sampled.
    rng : numpy.random.Generator
    """

    def __init__(
        self,
        posterior: NMFPosterior,
        edges: Edges,
        binary: bool,
        learned: tuple[set[str], set[str]],
        rng: np.random.Generator,
    ) -> None:
        self.sides = []
        for side, graph in ((posterior.users, edges), (posterior.items, edges.flipped)):
            self.sides.append(SampledSide(side.means, side.popularity, side.prior, graph))
            self.sides[-1].mass = side.mass
        self.binary, self.learned, self.rng, self.sweeps = binary, learned, rng, 0

    def sweep(self) -> None:
        self.sweeps += 1
        for own, other, learned in zip(self.sides, self.sides[::-1], self.learned, strict=True):
            # Each side divides the events afresh, so no thread writes to another's rows.
            own.allocate(other.factors, other.mass, self.binary, self.rng)
            if learned and self.sweeps % _PRIORS_EVERY == 0:
                own.draw_prior(other.mass, learned, self.rng)
            leftover = own.prior.size * own.prior.unseen(other.mass)[1]
            own.mass = own.draw(other.mass, self.rng) + leftover

    def draw(self) -> Draw:
        users, items = self.sides
        hyper = {
            f"{name}_{field}": getattr(side.prior, field)
            for name, side, learned in zip(("user", "item"), self.sides, self.learned, strict=True)
            for field in sorted(learned)
        }
        weights = np.ones(len(users.factors), np.float32)
        return Draw(users.values(), items.values(), weights, hyper, (users.prior, items.mass))


class NMFFoldInSampler:
    """Users who follow a chain's items, and have no effect on them.

    The items of the mask `hidden` were not on offer, so their mass stays out, and so does their
    share of the leftover mass. They begin at the users of `start`.
    """

    def __init__(
        self,
        edges: Edges,
        binary: bool,
        hidden: Array | None,
        start: Draw,
        rng: np.random.Generator,
    ) -> None:
        (edges, self.used), values = edges.compact(), start.users[:-1]
        self.users = SampledSide(masses(values), values[:, -1], start.given[0], edges)
        self.binary, self.hidden, self.rng = binary, hidden, rng

    def follow(self, draw: Draw, sweeps: int) -> Draw:
        users, items = self.users, padded(masses(draw.items[self.used]))
        users.prior, mass = draw.given
        if self.hidden is not None:
            seen = masses(draw.items[:-1])
            leftover = np.maximum(mass - seen.sum(axis=0, dtype=float), 0)
            mass = seen[~self.hidden].sum(axis=0, dtype=float) + leftover * (1 - self.hidden.mean())
        for _ in range(sweeps):
            users.allocate(items, mass, self.binary, self.rng)
            users.draw(mass, self.rng)
        weights = np.ones(len(users.factors), np.float32)
        return replace(draw, users=users.values(), weights=weights, trained=draw.users)
