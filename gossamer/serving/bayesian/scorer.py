"""The scorer of a model with a posterior: a guide, and perhaps a chain's draws."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.errors import require_count
from gossamer.inference.draws import Draw, Draws
from gossamer.inference.graph import Edges
from gossamer.inference.loop import Trace
from gossamer.inference.ranking import Ranking, top_rescored
from gossamer.serving.bayesian import uncertainty
from gossamer.serving.bayesian.replicates import Replicates, Subset, collected
from gossamer.serving.scorer import Ranker
from gossamer.serving.vectors import Vectors
from gossamer.threads import spans

_PAIRS_AT_ONCE = 1 << 14  # times the draws, these terms take a few tens of megabytes
_SHORTLIST = 100  # items beyond a list's length that the guide proposes, and `samples` then score


class Observation(Protocol):
    """What draws need of a likelihood. A pair's term is its f, or its rate."""

    @property
    def observes_all_pairs(self) -> bool:
        """Whether a pair without an edge is an observation."""

    def at(self, items: Array) -> "Observation":
        """Return the likelihood of some pairs, given their items' codes."""

    def as_score(self, terms: Array) -> Array:
        """Return terms in the unit that lists are ordered by."""

    def observed(self, values: Array, present: Array) -> Array:
        """Return pairs' values as the likelihood reads them; `present` says which are edges."""

    def draw(self, terms: Array, weights: Array, rng: np.random.Generator) -> Array:
        """Draw values, given the pairs' terms and their users' noise weights."""

    def log_probability(self, terms: Array, weights: Array, observed: Array) -> Array:
        """Return the log probability of each observed value."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PosteriorScorer(uncertainty.DrawingScorer):
    """What a fit of a Pyro model knows."""

    engine: str = "cavi"

    own_solver: ClassVar[str | None] = None
    """The module, if any, whose `can_sweep`, `solve` and `fold_in` take a changed likelihood."""
    names: ClassVar[tuple[str, str, str]]
    """What ArviZ calls a vertex's first columns, its last column, and a pair's term."""

    @property
    @abstractmethod
    def observation(self) -> Observation: ...

    @property
    @abstractmethod
    def rank(self) -> int: ...

    @property
    @abstractmethod
    def starts(self) -> list[tuple[Any, Trace]]:
        """Each start's guide, as arrays, and its trace."""

    @abstractmethod
    def with_starts(self, starts: list[tuple[Any, Trace]]) -> Self: ...

    @abstractmethod
    def with_users(self, posterior: Any) -> Self:
        """Return a fold-in of one start with the users of `posterior` in the place of its own."""

    @abstractmethod
    def of_users(self, rows: Array) -> Self:
        """Return the guide of some of the users."""

    @abstractmethod
    def random_initialisation(self, seen: Interactions, rng: np.random.Generator) -> Any:
        """Return a random guide of the same shape, from which SVI can start."""

    @abstractmethod
    def side_vectors(self, users: bool) -> Array:
        """Return one side of `Vectors`, from the guide's means."""

    @abstractmethod
    def draw_vectors(self, draw: Draw) -> Vectors:
        """Return both sides, from a draw."""

    @abstractmethod
    def guide_moments(self, user: Array, item: Array) -> tuple[Array, Array]:
        """Return the mean and the variance of the pairs' terms under the guide."""

    @abstractmethod
    def from_sites(self, sites: dict[str, Array], seen: Interactions) -> tuple[Draws, Any]:
        """Return draws of the Pyro model's sites in this fit's basis, and a guide like them."""

    @abstractmethod
    def pair_terms(self, left: Array, right: Array) -> Array:
        """Return the terms, given one draw of some pairs' users and items."""

    @property
    def stock(self) -> Self:
        """The scorer of the stock model's sites, as a changed model's scorer has one too."""
        return self

    @property
    def sampled(self) -> Self:
        """The scorer whose draws are the posterior's, as a changed model's scorer has one too."""
        return self

    @property
    def best_start(self) -> int:
        return int(np.argmax([trace.bounds[-1] for _, trace in self.starts]))

    @property
    def converged(self) -> bool:
        return all(trace.converged for _, trace in self.starts)

    @property
    def item_vectors(self) -> Array:
        return self.cache.once("item vectors", lambda: self.side_vectors(False))

    @cached_property
    def vectors(self) -> Vectors:
        return Vectors(self.side_vectors(True), self.item_vectors, self.cache)

    def embedding(self) -> Vectors | None:
        return self.vectors

    @property
    def train(self) -> Interactions | None:
        """The edges that the items were learned from, unless a saved file has left them out."""
        return (self.origin or self).seen

    def folded(self, seen: Interactions, hidden: Array, **changes: Any) -> Self:
        """Return the scorer of some new users, given the `changes` to its guide."""
        if self.seen is None:
            return replace(self, samples=None, **changes)
        origin = self.origin or replace(self, samples=None)
        mask = hidden if hidden.any() else None
        return replace(self, samples=None, seen=seen, origin=origin, hidden=mask, **changes)

    def with_sites(self, sites: dict[str, Array], seen: Interactions, chains: int = 0) -> Self:
        """Return the scorer that holds draws of a Pyro model's sites, and one guide like them."""
        samples, guide = self.from_sites(sites, seen)
        numbers = {n.removeprefix("model."): sites[n] for n in sorted(sites) if sites[n].ndim == 1}
        matched = self.with_starts([(guide, self.starts[self.best_start][1])])
        return replace(matched, samples=replace(samples, chains=chains, hyper=numbers))

    def terms(self, draws: Draws, user: Array, item: Array) -> Array:
        """Return `pair_terms` of every draw, shape (draws, pairs)."""
        both = zip(draws.users, draws.items, strict=True)
        return np.stack([self.pair_terms(u.take(user, 0), i.take(item, 0)) for u, i in both])

    def ranker_at(self, draw: Draw) -> Ranker:
        """Return what scores and ranks by one draw."""
        return self.draw_vectors(draw)

    def drawn_scores(self, user: Array, item: Array) -> Iterator[Array]:
        """Yield the pairs' scores in each draw from the posterior."""
        return (self.ranker_at(draw).score(user, item) for draw in uncertainty.every_draw(self))

    def replicates(self, chosen: Subset, count: int, rng: np.random.Generator) -> Replicates:
        """Draw some vertices `count` times, and the values of some pairs."""
        likelihood = self.observation.at(chosen.item)
        observed = likelihood.observed(chosen.values, chosen.present)

        def of_pairs(_: int, draw: Draw) -> tuple[Array, Array, Array]:
            terms = self.pair_terms(draw.users[chosen.user], draw.items[chosen.item])
            given = terms, draw.weights[chosen.user]
            return terms, likelihood.draw(*given, rng), likelihood.log_probability(*given, observed)

        drawn = collected(uncertainty.stream(self, count), chosen, of_pairs)
        return Replicates(*drawn, observed, {})

    def effects(self, count: int | None) -> dict[str, pd.DataFrame]:
        """Return draws of the covariates' effects by side, as many as `replicates` would take."""
        return {}

    def moments(self, user: Array, item: Array) -> tuple[Array, Array]:
        """Return the mean and the variance of the pairs' terms."""
        mean, variance = self.guide_moments(user, item)
        if self.samples is not None:
            mean, variance = mean.astype(float), variance.astype(float)
            known = np.flatnonzero((user >= 0) & (item >= 0))
            for part in (known[rows] for rows in spans(len(known), _PAIRS_AT_ONCE)):
                terms = self.terms(self.samples, user[part], item[part])
                mean[part], variance[part] = terms.mean(axis=0), terms.var(axis=0)
        return mean, variance

    def score(self, user: Array, item: Array) -> Array:
        if self.samples is None:
            return self.vectors.score(user, item)
        return self.observation.as_score(self.moments(user, item)[0])

    def sd(self, user: Array, item: Array) -> Array:
        return self.predict(user, item)["sd"]

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        if self.samples is None:
            return self.vectors.top(user, items, seen, n)
        return top_rescored(self.vectors.top, self.score, user, items, seen, n + _SHORTLIST, n)

    def drawn(self, seed: int) -> Ranker:
        require_count("seed", seed, least=0)
        return self.ranker_at(uncertainty.one_draw(self, np.random.default_rng(seed)))
