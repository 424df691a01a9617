"""The scorer of a model with a posterior: a guide, and perhaps a chain's draws."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.errors import require_count
from gossamer.inference.draws import Draws
from gossamer.inference.graph import Edges
from gossamer.inference.loop import Trace
from gossamer.inference.ranking import Ranking
from gossamer.io.archive import Record, Tree
from gossamer.memory import require_memory
from gossamer.serving.scorer import Scorer
from gossamer.serving.vectors import Vectors
from gossamer.threads import spans

_PAIRS_AT_ONCE = 1 << 14  # times the draws, these terms take a few tens of megabytes
_BYTES_PER_DRAWN_NUMBER = 24  # the draw, its noise and the copy in a tree


class Observation(Protocol):
    """What draws need of a likelihood. A pair's term is its f, or its rate."""

    @property
    def observes_all_pairs(self) -> bool:
        """Whether a pair without an edge is an observation."""

    def as_score(self, terms: Array) -> Array:
        """Return terms in the unit that lists are ordered by."""

    def observed(self, values: Array, present: Array) -> Array:
        """Return pairs' values as the likelihood reads them; `present` says which are edges."""

    def draw(self, terms: Array, weights: Array, rng: np.random.Generator) -> Array:
        """Draw values, given the pairs' terms and their users' noise weights."""

    def log_probability(self, terms: Array, weights: Array, observed: Array) -> Array:
        """Return the log probability of each observed value."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PosteriorScorer(Scorer):
    """Any `samples` answer for pairs of known ids. The guide matches them, and does the rest."""

    engine: str = "cavi"
    samples: Draws | None = None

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
    def of_users(self, rows: Array) -> Self:
        """Return the guide of some of the users."""

    @abstractmethod
    def scrambled(self, seen: Interactions, rng: np.random.Generator) -> Any:
        """Return a random guide of the same shape, from which SVI can start."""

    @abstractmethod
    def side_vectors(self, users: bool, rng: np.random.Generator | None) -> Array:
        """Return one side of `Vectors`: the guide's means, or a draw from it."""

    @abstractmethod
    def guide_moments(self, user: Array, item: Array) -> tuple[Array, Array]:
        """Return the mean and the variance of the pairs' terms under the guide."""

    @abstractmethod
    def guide_draws(
        self, users: Array, items: Array, count: int, rng: np.random.Generator
    ) -> Draws:
        """Draw the vertices with these codes from the guide."""

    @abstractmethod
    def from_sites(self, sites: dict[str, Array], seen: Interactions) -> tuple[Draws, Any]:
        """Return draws of the Pyro model's sites in this fit's basis, and a guide like them."""

    @abstractmethod
    def pair_terms(self, left: Array, right: Array) -> Array:
        """Return the terms, given one draw of some pairs' users and items."""

    @property
    def best_start(self) -> int:
        return int(np.argmax([trace.bounds[-1] for _, trace in self.starts]))

    @property
    def converged(self) -> bool:
        return all(trace.converged for _, trace in self.starts)

    @property
    def item_vectors(self) -> Array:
        return self.cache.once("item vectors", lambda: self.side_vectors(False, None))

    @cached_property
    def vectors(self) -> Vectors:
        return Vectors(self.side_vectors(True, None), self.item_vectors, self.cache)

    def draws(self, users: Array, items: Array, count: int, rng: np.random.Generator) -> Draws:
        """Return `count` draws of some vertices from the guide, or else all of the `samples`."""
        if self.samples is not None:
            return self.samples.take(users, items)
        require_memory(
            _BYTES_PER_DRAWN_NUMBER * count * (len(users) + len(items)) * (self.rank + 1.0),
            f"Taking {count} draws of {len(users):,} users and {len(items):,} items",
            "Select some users or items, or take fewer draws.",
        )
        return self.guide_draws(users, items, count, rng)

    def terms(self, draws: Draws, user: Array, item: Array) -> Array:
        """Return `pair_terms` of every draw, shape (draws, pairs)."""
        both = zip(draws.users, draws.items, strict=True)
        return np.stack([self.pair_terms(left[user], right[item]) for left, right in both])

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

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        if self.samples is None:
            return self.vectors.top(user, items, seen, n)
        return super().top(user, items, seen, n)

    def drawn(self, seed: int) -> Vectors:
        require_count("seed", seed, least=0)
        rng = np.random.default_rng(seed)
        return Vectors(self.side_vectors(True, rng), self.side_vectors(False, rng))

    def saved(self) -> Tree:
        return {"engine": self.engine, "samples": self.samples and self.samples.saved()}

    @staticmethod
    def restored_fields(record: Record, seen: Interactions, rank: int) -> dict[str, Any]:
        """Return the fields that `saved` stands for here."""
        sizes = seen.n_users, seen.n_items, rank
        samples = record["samples"] and Draws.restore(record.part("samples"), *sizes)
        return {"engine": record["engine"], "samples": samples}
