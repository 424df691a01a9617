"""Sampling a sparse NMF whose likelihood was changed: the stock step, accepted vertex by vertex."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import gammaln

from gossamer.arrays import Array
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.variates import each_with_stream
from gossamer.inference.pyro.density import Density
from gossamer.inference.pyro.modules import array
from gossamer.inference.ranking import dots
from gossamer.models.ggp.process import GGP
from gossamer.models.nmf import gibbs_kernels as kernels
from gossamer.models.nmf.ascent import kernel_prior
from gossamer.models.nmf.gibbs import SampledSide, SideMaker
from gossamer.models.nmf.model import NMFModel

_STEP = 0.05  # in log rate, of the finite differences
# The stand-in's tails are light, so a vertex that began far out in them would never be moved.
_UNCHECKED_STEPS = 10
_NEGLIGIBLE = 1e-6  # an affinity below this changes no rate, and may be at the floor of float32


def has_stock_priors(model: NMFModel) -> bool:
    """Whether the model draws its vertices, and makes rates of them, as the stock one does."""
    same = type(model).forward is NMFModel.forward and type(model).masses is NMFModel.masses
    return same and [model.users, model.items] == model.stock_sides


class PoissonStandIn:
    """Stands for each edge's likelihood by `rate ** events * exp(slope * rate)`, times exp(-rate).

    That has `events` events for certain, and Poisson(slope * rate) more, so the stock step can take
    it. It is matched to the model's likelihood at some typical `rates`.
    """

    def __init__(self, model: NMFModel, rates: Array) -> None:
        self._density = Density(model, (), {}, rates)
        below, at, above = (self._terms(rates * np.exp(step)) for step in (-_STEP, 0, _STEP))
        first, second = (above - below) / (2 * _STEP), (above - 2 * at + below) / _STEP**2
        self.events = np.maximum(np.minimum(np.round(first - second), np.floor(first + 1e-6)), 1)
        # A slope above 1 would outgrow exp(-rate), and let the rates run away.
        self.slope = np.clip((first - self.events) / rates, 0, 1)

    def _terms(self, rates: Array) -> Array:
        return self._density(self._density.start, rates).edges

    def errors(self, rates: Array) -> Array:
        """Return each edge's log likelihood, less its stand-in's."""
        return np.asarray(self._terms(rates) - self.events * np.log(rates) - self.slope * rates)


class MetropolisSide(SampledSide):
    """`order` has the place of each of this side's edges among the model's."""

    def __init__(
        self,
        stand_in: PoissonStandIn,
        order: Array,
        factors: Array,
        popularity: Array,
        prior: GGP,
        edges: Edges,
    ) -> None:
        super().__init__(factors, popularity, prior, edges)
        self.stand_in, self.order, places = stand_in, order, np.argsort(order)
        self.rows = np.repeat(np.arange(edges.rows), edges.degrees)[places]
        self.ends, self.steps = edges.ends[places], 0

    def _rates(self) -> Array:
        return dots(self.factors, self.rows, self.other, self.ends).astype(float)

    def allocate(self, other: Array, mass: Array, binary: bool, rng: np.random.Generator) -> None:
        self.other = other
        events = self.stand_in.events + rng.poisson(self.stand_in.slope * self._rates())
        self.edges = self.edges.with_values(events[self.order])
        super().allocate(other, mass, False, rng)

    def draw_process(
        self, mass: Array, learned: set[str], usual_tau: float, rng: np.random.Generator
    ) -> None:
        """Hold sigma and tau: only under the stock likelihood do the popularities integrate out."""

    def _shape_terms(self, mass: Array) -> Callable[[float], float]:
        """Hold the affinities, which do not integrate out either, except the negligible ones."""
        affinities = self.factors[:-1, : self.rank] / self.popularity[:-1, None]
        kept = affinities[affinities > _NEGLIGIBLE]
        small = affinities.size - len(kept)
        total = np.log(kept).sum() - kept.sum() + small * np.log(_NEGLIGIBLE)

        def terms(shape: float) -> float:
            constant = affinities.size * (shape * np.log(shape) - gammaln(shape))
            return float(constant + shape * total - small * np.log(shape))

        return terms

    def draw(self, mass: Array, rng: np.random.Generator) -> Array:
        self.steps += 1
        if self.steps <= _UNCHECKED_STEPS:
            return super().draw(mass, rng)
        factors, popularity = self.factors.copy(), self.popularity.copy()
        before = self.stand_in.errors(self._rates())
        # With popularity drawn first as well as last, the proposal is reversible.
        super().draw_process(mass, set(), self.prior.tau, rng)
        super().draw(mass, rng)
        gains = np.bincount(self.rows, self.stand_in.errors(self._rates()) - before, len(factors))
        rejected = np.flatnonzero(~(gains > -rng.standard_exponential(len(gains))))
        self.factors[rejected], self.popularity[rejected] = factors[rejected], popularity[rejected]
        # The move along the ridge changes no rate, so it is for the rejected vertices too.
        given = rejected, kernel_prior(self.prior, mass)[0], self.factors, self.popularity
        each_with_stream(lambda _, stream: kernels.along_ridges(*given, stream), [slice(None)], rng)
        return np.asarray(self.factors[:-1, : self.rank].sum(axis=0, dtype=float))


def side_makers(model: NMFModel, rates: Array) -> tuple[SideMaker, SideMaker]:
    """Return what makes a chain's users and its items, given the edges' typical `rates`."""
    make = partial(MetropolisSide, PoissonStandIn(model, rates))
    users, items = (np.argsort(array(codes), kind="stable") for codes in model.pairs)
    return partial(make, users), partial(make, items)
