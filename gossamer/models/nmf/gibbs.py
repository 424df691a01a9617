"""Gibbs sampling for the sparse NMF, hyperparameters included."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.special import gammaln

from gossamer.arrays import Array
from gossamer.inference.chains import METROPOLIS_STEP, metropolis
from gossamer.inference.draws import Draw
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.simd import LANES, padded, padded_zeros
from gossamer.inference.kernels.variates import Stream, each_with_stream
from gossamer.models.ggp.process import GGP, LEAST_SIGMA
from gossamer.models.nmf import gibbs_kernels as kernels
from gossamer.models.nmf.alignment import masses
from gossamer.models.nmf.ascent import kernel_prior
from gossamer.models.nmf.kernels import FLOOR
from gossamer.models.nmf.posterior import NMFPosterior
from gossamer.threads import spans

_PRIORS_EVERY = 2  # sweeps: the vertices need some time to follow a move of their prior
_SHAPE_VARIANCE = 2.0  # about the posterior's for log shape, times the number of vertices
_LATTICE = 12  # values of sigma, and of tau, among which a step chooses

SampledFields = tuple[set[str], set[str]]


def _lattice(now: float, sd: float, rng: np.random.Generator) -> Array:
    """Return evenly spaced values, any of which is as likely to be `now`.

    To choose among them by their density is then a Gibbs step, if `sd` does not depend on `now`.
    """
    return now + sd * rng.uniform(0.5, 2) * (np.arange(_LATTICE) - rng.integers(_LATTICE))


def _overrelaxed(chances: Array, now: int, rng: np.random.Generator) -> int:
    """Return the index at the opposite quantile to `now`, which goes further than a fresh draw."""
    above = chances[now + 1 :].sum() + chances[now] * rng.random()
    return int(np.searchsorted(chances.cumsum()[:-1], above))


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
        events = rng.multinomial(1, mass / mass.sum(), len(self.edgeless))
        self.counts[self.edgeless, : self.rank] = events

    def draw(self, mass: Array, rng: np.random.Generator) -> Array:
        """Draw the vertices, given their counts and the other side's mass. Return their sum."""
        rank, given = self.rank, kernel_prior(self.prior, mass)
        arrays = self.counts, self.factors, self.popularity

        def block(rows: slice, stream: Stream) -> Array:
            scratch = padded_zeros(3, LANES)
            kernels.draw_vertices(rows.start, rows.stop, *given, *arrays, stream, scratch)
            return np.ones(rows.stop - rows.start, np.float32) @ self.factors[rows]

        sums = each_with_stream(block, spans(len(self.factors), 2**17 // rank + 1), rng)
        return np.asarray(np.sum(sums, axis=0, dtype=float) - self.factors[-1])[:rank].clip(FLOOR)

    def _unseen_terms(self, psi: Array | float, learned: set[str]) -> Array | float:
        """Return the log chance that no other vertex has an edge; a learned size is summed out."""
        return -self.edges.rows * np.log(psi) if "size" in learned else -self.prior.size * psi

    def draw_process(
        self, mass: Array, learned: set[str], usual_tau: float, rng: np.random.Generator
    ) -> None:
        """Draw sigma and tau with the popularities integrated out, and then draw those again.

        A vertex with n events, whose affinities have the dot product e with the other side's
        `mass`, leaves Gamma(n - sigma) / Gamma(1 - sigma) * (tau + e)^(sigma - n).
        """
        prior, count, usual_sigma = self.prior, self.edges.rows, self.first_prior.sigma
        events = self.counts[:-1] @ np.ones(self.counts.shape[1], np.float32)
        exposure = self.factors[:-1, : self.rank] @ mass.astype(np.float32) / self.popularity[:-1]
        sigmas, taus = np.array([prior.sigma]), np.array([prior.tau])
        if "sigma" in learned:
            sigmas = _lattice(prior.sigma, (1 - usual_sigma) / (2 * count) ** 0.5, rng)
            sigmas = sigmas[(sigmas >= LEAST_SIGMA) & (sigmas < 1)]
        if "tau" in learned:
            information = 1 + usual_tau * ((events - usual_sigma) / (usual_tau + exposure)).sum()
            taus = prior.tau * np.exp(_lattice(0.0, information**-0.5, rng))

        # Relative to the least tau, the logarithms are small enough for float32.
        least = taus[0] + exposure
        logs = np.log1p(np.multiply.outer(taus - taus[0], 1 / least, dtype=np.float32))
        levels, repeats = np.unique(events, return_counts=True)
        by_sigma = gammaln(levels - sigmas[:, None]) @ repeats - count * gammaln(1 - sigmas)
        by_sigma += sigmas * np.log(least).sum() - np.square(sigmas - usual_sigma) / 2
        by_tau = -(logs @ events) - np.square(np.log(taus / usual_tau)) / 2
        heights = by_sigma[:, None] + by_tau + np.outer(sigmas, logs.sum(axis=1, dtype=float))
        heights += self._unseen_terms(prior.seen(mass, sigmas, taus), learned)

        chances = np.exp(heights - heights.max()).sum(axis=0)
        column = _overrelaxed(chances, int(np.searchsorted(taus, prior.tau)), rng)
        row = (heights[:, column] + rng.gumbel(size=len(sigmas))).argmax()
        self.prior = prior = replace(prior, sigma=float(sigmas[row]), tau=float(taus[column]))
        popularity = rng.standard_gamma(events - prior.sigma) / (prior.tau + exposure)
        self.popularity[:-1] = np.maximum(popularity, FLOOR)

    def _shape_terms(self, mass: Array) -> Callable[[float], float]:
        """Return the seen vertices' log density in the shape, with their affinities summed out."""
        x, counts = self.popularity[:-1], self.counts[:-1]
        load = np.multiply.outer(mass, x, dtype=np.float32)
        filled = np.flatnonzero(counts > 0)
        events = counts.ravel()[filled].astype(float)
        filled_load = load.T[np.divmod(filled, counts.shape[1])].astype(float)
        levels, repeats = np.unique(events, return_counts=True)

        def terms(shape: float) -> float:
            silent = shape * np.log1p(load / np.float32(shape)).sum(axis=0).sum(dtype=float)
            choices = repeats @ (gammaln(shape + levels) - gammaln(shape))
            return float(choices - silent - events @ np.log(shape + filled_load))

        return terms

    def draw_shape(self, mass: Array, learned: set[str], rng: np.random.Generator) -> None:
        seen = self._shape_terms(mass)

        def log_density(point: Array) -> float:
            shape = float(np.exp(point[0]))
            psi = replace(self.prior, shape=shape, rate=shape).unseen(mass)[0]
            belief = -np.square(np.log(shape / self.first_prior.shape)) / 2
            return float(belief + seen(shape) + self._unseen_terms(psi, learned))

        step = np.array([METROPOLIS_STEP * (_SHAPE_VARIANCE / self.edges.rows) ** 0.5])
        shape = float(np.exp(metropolis(log_density, np.log([self.prior.shape]), step, rng)[0]))
        self.prior = replace(self.prior, shape=shape, rate=shape)

    def scale(self, factor: float) -> None:
        """Multiply every popularity, seen or not, by `factor`."""
        self.prior, self.mass = self.prior.scaled(factor), self.mass * factor
        self.popularity *= factor
        self.factors *= np.float32(factor)

    def values(self) -> Array:
        """Return the affinities and then the popularity."""
        x = self.popularity.astype(np.float32)[:, None]
        return np.hstack([self.factors[:, : self.rank] / x, x])


SideMaker = Callable[[Array, Array, GGP, Edges], SampledSide]
STOCK_SIDES: tuple[SideMaker, SideMaker] = SampledSide, SampledSide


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
    makers : (callable, callable)
        Of the users' and the items' `SampledSide`.
    """

    def __init__(
        self,
        posterior: NMFPosterior,
        edges: Edges,
        binary: bool,
        learned: SampledFields,
        rng: np.random.Generator,
        makers: tuple[SideMaker, SideMaker] = STOCK_SIDES,
    ) -> None:
        self.sides, starts = [], (posterior.users, posterior.items)
        for make, side, graph in zip(makers, starts, (edges, edges.flipped), strict=True):
            self.sides.append(make(side.means, side.popularity, side.prior, graph))
            self.sides[-1].mass = side.mass
        self.binary, self.learned, self.rng, self.sweeps = binary, learned, rng, 0

    def sweep(self) -> None:
        self.sweeps += 1
        for own, other, learned in zip(self.sides, self.sides[::-1], self.learned, strict=True):
            # Each side divides the events afresh, so no thread writes to another's rows.
            own.allocate(other.factors, other.mass, self.binary, self.rng)
            if learned and self.sweeps % _PRIORS_EVERY == 0:
                self._draw_prior(own, other, learned)
            psi, gradient = own.prior.unseen(other.mass)
            if "size" in learned:
                own.prior = replace(own.prior, size=self.rng.standard_gamma(own.edges.rows) / psi)
            own.mass = own.draw(other.mass, self.rng) + own.prior.size * gradient

    def _draw_prior(self, own: SampledSide, other: SampledSide, learned: set[str]) -> None:
        """Draw a side's hyperparameters but the size, under the priors of `HierarchicalNMFModel`.

        The data fixes the product of the two sides' scales, so by turns they would hardly move.
        A tau that is held is therefore drawn too, and put back by trading one scale for the other.
        That changes no rate, but it does change both sizes and the other tau.
        """
        users, items = self.learned
        trades = "size" in users & items and "tau" in (users | items) - learned
        held, usual_tau = own.prior.tau, own.first_prior.tau * other.first_prior.tau
        free = learned | {"tau"} if trades else learned
        own.draw_process(other.mass, free, usual_tau / other.prior.tau, self.rng)
        if trades:
            other.scale(held / own.prior.tau)
            own.scale(own.prior.tau / held)
        if "shape" in learned:
            own.draw_shape(other.mass, learned, self.rng)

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
        make: SideMaker,
    ) -> None:
        (edges, self.used), values = edges.compact(), start.users[:-1]
        self.users = make(masses(values), values[:, -1], start.given[0], edges)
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
