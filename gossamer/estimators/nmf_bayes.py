"""The sparse NMF's side of the Pyro and ArviZ interfaces."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import gammaln

from gossamer import models
from gossamer.arrays import Array
from gossamer.errors import GossamerError
from gossamer.estimators.bayesian import BayesianFit
from gossamer.inference.loop import Trace
from gossamer.inference.nuts_summary import nmf_summary
from gossamer.models.draws import Draws, gamma_draws
from gossamer.models.events import EventScale
from gossamer.models.nmf_posterior import NMFPosterior, NMFSide


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NMFBayes(BayesianFit):
    """Pyro and ArviZ get `best_start`: the starts are separate optima, and not one posterior."""

    posteriors: tuple[NMFPosterior, ...]
    traces: tuple[Trace, ...]
    binary: bool
    scale: EventScale | None = None

    _names: ClassVar = "affinity", "popularity", "rate"
    _observes_all_pairs: ClassVar = True

    @property
    def best_start(self) -> int:
        """The start with the highest bound."""
        return int(np.argmax([trace.bounds[-1] for trace in self.traces]))

    @property
    def posterior(self) -> NMFPosterior:
        """The posterior of `best_start`."""
        return self.posteriors[self.best_start]

    def model(self, kind: Any = None) -> Any:
        """Return a new `gossamer.models.NMFModel` of this data, or one of the subclass `kind`."""
        if not (self.seen.user_degrees.all() and self.seen.item_degrees.all()):
            raise GossamerError(
                "The Pyro model needs an edge at every user and item, which a fold-in lacks. "
                "Use the fit that it was made from."
            )
        seen = self.seen
        if self.scale:  # a Poisson distribution takes whole numbers
            edges = seen.user_codes, seen.item_codes, self._events(seen.values).round()
            seen = seen.with_edges(seen.users, seen.items, *edges)
        return (kind or models.NMFModel)(self.posterior, seen, self.binary)

    def _events(self, values: Array) -> Array:
        return self.scale.events(values) if self.scale else values

    def guide(self, *, allocate: bool = False) -> Any:
        """Return a new `gossamer.models.NMFGuide` that holds this posterior.

        With `allocate`, its ELBO is the bound of coordinate ascent. Without, it is higher.
        """
        learn_sizes = self.settings.size_users is None, self.settings.size_items is None
        return models.NMFGuide(self.posterior, self.model() if allocate else None, learn_sizes)

    @property
    def _traces(self) -> tuple[Trace, ...]:
        return self.traces

    def _with(self, posteriors: list[Any], traces: list[Trace]) -> Self:
        return replace(self, posteriors=tuple(posteriors), traces=tuple(traces), _shared={})

    def _starts(self) -> list[Self]:
        return [self._with([p], [t]) for p, t in zip(self.posteriors, self.traces, strict=True)]

    def _scrambled(self, rng: np.random.Generator) -> NMFPosterior:
        def side(old: NMFSide) -> NMFSide:
            shares = rng.uniform(0.2, 1.8, old.counts.shape)
            return replace(old, counts=shares * (old.events / shares.sum(axis=1))[:, None])

        return NMFPosterior(side(self.posterior.users), side(self.posterior.items))

    def _guide_draws(
        self, users: Array, items: Array, count: int, rng: np.random.Generator
    ) -> Draws:
        sides = self.posterior.users.take(users), self.posterior.items.take(items)
        left, right = (gamma_draws(side, count, rng) for side in sides)
        return Draws(left, right, np.ones((count, len(users))))

    def _from_sites(self, sites: dict[str, Array]) -> tuple[Draws, NMFPosterior]:
        users, items = (
            np.dstack([sites[f"{side}_affinity"], sites[f"{side}_popularity"]])
            for side in ("user", "item")
        )
        draws = Draws(users, items, np.ones(users.shape[:2]))
        counts = None if self.binary else self._events(self.seen.values)
        return nmf_summary(
            draws, self.posterior, self.seen.user_codes, self.seen.item_codes, counts
        )

    def _pair_terms(self, left: Array, right: Array) -> Array:
        affinity = np.einsum("pk,pk->p", left[:, :-1], right[:, :-1])
        return np.asarray(np.maximum(affinity * left[:, -1] * right[:, -1], 1e-300))

    def _observed(self, values: Array, present: Array) -> Array:
        return present.astype(float) if self.binary else self._events(values).round() * present

    def _replicate(self, terms: Array, weights: Array, rng: np.random.Generator) -> Array:
        return np.minimum(rng.poisson(terms), 1 if self.binary else np.inf)

    def _log_likelihood(self, terms: Array, weights: Array, observed: Array) -> Array:
        if self.binary:
            return np.where(observed > 0, np.log(-np.expm1(-terms)), -terms)
        return np.asarray(observed * np.log(terms) - terms - gammaln(observed + 1))
