"""Exact draws of VBPCA's vertices under any likelihood.

A Gaussian stand-in for each edge proposes, by the Gibbs kernel. The true likelihood accepts, for
each vertex by itself. The stand-ins never depend on the state of the vertices that they move.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.inference.chains import Plan
from gossamer.inference.draws import Draw
from gossamer.inference.graph import Edges
from gossamer.inference.hamiltonian import ADAPTING
from gossamer.models.likelihoods.base import Likelihood
from gossamer.models.likelihoods.quadrature import LogLikelihood
from gossamer.models.likelihoods.stand_in import StandIn, numbered
from gossamer.models.vbpca.chain import VBPCAChain
from gossamer.models.vbpca.gaussians import Vertices
from gossamer.models.vbpca.gibbs import DrawnSide, VBPCASampler, draw_stretch
from gossamer.models.vbpca.posterior import VBPCAPosterior, VertexPrior

_NODES = 3  # rough stand-ins cost only a few more rejections
_GUIDE_WEIGHT = 8  # the draws that the guide counts for, in where a chain's f usually is


class EdgeState:
    """Some users' numbered `edges` in a chain, with their true `log_likelihood`.

    Attributes
    ----------
    mean, variance : ndarray
        Of each f, where the stand-ins are matched: at first the guide's.
    """

    def __init__(
        self,
        edges: Edges,
        log_likelihood: LogLikelihood,
        stock: Likelihood,
        moments: tuple[Array, Array],
    ) -> None:
        self.edges, self.log_likelihood = edges, log_likelihood
        self.mean, self.variance = (np.array(one, float) for one in moments)
        self.user = np.repeat(np.arange(edges.rows), edges.degrees)
        self.stand_in = StandIn.on(edges, stock)
        self._excess, self._seen = np.zeros(0), 0

    @classmethod
    def of(cls, seen: Interactions, law: Likelihood, moments: tuple[Array, Array]) -> "EdgeState":
        edges = numbered(seen.user_codes, seen.item_codes, seen.matrix.shape).with_unknown()
        law, ones = law.at(seen.item_codes), np.ones(len(seen))
        observed = law.observed(seen.values, ones > 0)
        return cls(edges, lambda f: law.log_probability(f, ones, observed), law, moments)

    def f(self, users: Vertices, items: Vertices) -> Array:
        return users.f(self.edges, items, self.stand_in).astype(float)

    def move_others(self, users: DrawnSide, items: Vertices, priors: list[VertexPrior]) -> None:
        """Draw whatever else the likelihood depends on."""

    def follow(self, draw: Draw) -> None:
        """Take from a draw of the chain whatever new users share with the others."""

    def adapt(self, f: Array) -> None:
        """Early in a chain, follow where f is."""
        if self._seen < ADAPTING:
            self._seen += 1
            share, error = 1 / (self._seen + _GUIDE_WEIGHT), f - self.mean
            self.mean += share * error
            self.variance += share * (error**2 - self.variance)

    def match(self) -> None:
        self.stand_in.match(self.log_likelihood, self.mean, self.variance, _NODES)
        self._excess = np.zeros(0)

    def _over_stand_in(self, f: Array) -> Array:
        return np.asarray(self.log_likelihood(f) - self.stand_in.log_likelihood(f))

    def draw(
        self, own: DrawnSide, other: Vertices, prior: VertexPrior, rng: np.random.Generator
    ) -> None:
        """Offer each vertex of one side a step of a random length (Cotter et al. 2013)."""
        sides, ends = ((own, other), self.user) if own.users else ((other, own), self.edges.ends)
        if not len(self._excess):
            self._excess = self._over_stand_in(self.f(*sides))
        before, own.relaxation = own.mean.copy(), (1 - min(rng.uniform(0.3, 1.3), 1) ** 2) ** 0.5
        own.draw(other, prior, self.stand_in, np.ones(0), rng)
        excess = self._over_stand_in(self.f(*sides))
        with np.errstate(invalid="ignore"):
            gains = np.bincount(ends, excess - self._excess, len(before))
        rejected = ~(gains > -rng.standard_exponential(len(gains)))
        own.mean[rejected] = before[rejected]
        self._excess = np.where(rejected[ends], self._excess, excess)

    def stretch(
        self,
        own: DrawnSide,
        other: DrawnSide,
        k: int,
        propose: Callable[[Array], Array],
        rng: np.random.Generator,
    ) -> Array:
        """Offer one coordinate the move of `draw_stretch`. Return the factors to stretch by."""
        users, items = (own, other) if own.users else (other, own)
        f, (curvature, linear, _), slot = self.f(users, items), self.stand_in.terms, own.slots[k]
        part = users.mean[self.user, slot] * items.mean[self.edges.ends, slot]
        sums = np.zeros((own.rank + 2, own.rank + 1))
        sums[k, k], sums[-1, k] = curvature @ part**2, part @ (linear - curvature * (f - part))
        factors = propose(sums)
        excess = self._over_stand_in(f + (factors[k] - 1) * part)
        if not (excess - self._excess).sum() > -rng.standard_exponential():
            return np.ones(len(factors))
        self._excess = excess
        return factors

    def added(self, draw: Draw) -> Draw:
        """Return a draw of the vertices, with whatever else is drawn."""
        return draw


StateMaker = Callable[[np.random.Generator], EdgeState]


class MetropolisSampler(VBPCASampler):
    def __init__(self, start: VBPCAPosterior, state: EdgeState, rng: np.random.Generator) -> None:
        super().__init__(replace(start, likelihood=state.stand_in), state.edges, rng)
        self.state, self._sweeps = state, 0
        state.match()

    def draw_vertices(
        self, own: DrawnSide, other: DrawnSide, prior: VertexPrior, learned: Array
    ) -> tuple[Array, Array, Array]:
        factors, rng = np.ones(len(learned)), self.rng
        self.state.draw(own, other, prior, rng)
        # Each stretch costs a run of the likelihood, so one coordinate gets one: an early one.
        k = -1 if own.users or self._sweeps % 3 == 0 else (rng.geometric(0.4) - 1) % len(learned)
        if learned[k] and (not own.users or self._sweeps % 2):
            propose = partial(
                draw_stretch, variances=prior.variances, learned=learned, law=self.law, rng=rng
            )
            factors = self.state.stretch(own, other, k % len(learned), propose, rng)
        return *own.sums(prior), factors

    def draw_likelihood(self) -> None:
        self._sweeps += 1
        if self._sweeps % 2:  # this costs more than the rest of a sweep
            self.state.adapt(self.state.f(self.users, self.items))
            self.state.move_others(self.users, self.items, self.priors)
            self.state.match()

    def draw(self) -> Draw:
        return self.state.added(super().draw())


class MetropolisChain(VBPCAChain):
    def __init__(
        self, posterior: VBPCAPosterior, edges: Edges, most_rank: int, state: StateMaker
    ) -> None:
        super().__init__(posterior, edges, most_rank)
        self._state = state

    def plan(self, count: int | None = None, patience: int = 1) -> Plan:
        """Shorter and rejected steps take longer to leave the guide."""
        usual = super().plan(count, patience)
        return replace(usual, warmup=2 * usual.warmup)

    def start(self, number: int, rng: np.random.Generator) -> VBPCASampler:
        return MetropolisSampler(self._start, self._state(rng), rng)


class MetropolisUsers:
    """As `NewUsers`. The `state` is of their edges, and `features` has a row for each."""

    def __init__(
        self, state: EdgeState, features: Array, start: Array, rng: np.random.Generator
    ) -> None:
        self.state, self.rng = state, rng
        self.users = DrawnSide(start, features, state.edges, users=True)

    def follow(self, draw: Draw, sweeps: int) -> Draw:
        state, users, prior = self.state, self.users, draw.given[0]
        items = Vertices(draw.items, users=False)
        state.follow(draw)
        state.match()
        users.relaxation = 0.0  # the last users suited other items, and would be slow to leave
        users.draw(items, prior, state.stand_in, np.ones(0), self.rng)
        for sweep in range(sweeps):
            state.draw(users, items, prior, self.rng)
            if sweep % 2 and sweep + 1 < sweeps:
                state.move_others(users, items, [prior])
                state.match()
        drawn, ones = users.free_values(prior), np.ones(len(users.mean))
        return state.added(replace(draw, users=drawn, weights=ones, trained=draw.users))
