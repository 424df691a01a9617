"""The sparse NMF's answers for coded pairs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, ClassVar, Self

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.inference.draws import Draw, Draws
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.simd import padded, padded_zeros
from gossamer.inference.loop import Trace
from gossamer.inference.ranking import Ranking
from gossamer.models.likelihoods.poisson import Poisson
from gossamer.models.nmf import ascent
from gossamer.models.nmf.alignment import aligned_draws, masses
from gossamer.models.nmf.chain import NMFChain
from gossamer.models.nmf.gibbs import STOCK_SIDES, NMFFoldInSampler, SideMaker
from gossamer.models.nmf.posterior import NMFPosterior, NMFSide
from gossamer.serving.bayesian.scorer import PosteriorScorer
from gossamer.serving.scorer import ItemCache
from gossamer.serving.vectors import Vectors, by_cosine
from gossamer.threads import each

_THREADED_EDGES = 2000  # below this, the Python between a fold-in's kernels outweighs them


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NMFScorer(PosteriorScorer):
    """The starts are separate optima, whose rates are averaged. Pyro gets the best one.

    `fixed` names the settings that a chain must leave as they are.
    """

    posteriors: Annotated[tuple[NMFPosterior, ...], "rank"]
    traces: tuple[Trace, ...]
    likelihood: Poisson
    fixed: tuple[str, ...] = ()

    names: ClassVar = "affinity", "popularity", "rate"

    @property
    def observation(self) -> Poisson:
        return self.likelihood

    @property
    def rank(self) -> int:
        return len(self.posteriors[0].items.other_mass)

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.posterior.users.popularity), len(self.posterior.items.popularity)

    @property
    def starts(self) -> list[tuple[Any, Trace]]:
        return list(zip(self.posteriors, self.traces, strict=True))

    @property
    def posterior(self) -> NMFPosterior:
        return self.posteriors[self.best_start]

    def facts(self) -> dict[str, Any]:
        return {"rank": self.rank, "converged": self.converged}

    def with_starts(self, starts: list[tuple[Any, Trace]]) -> Self:
        posteriors, traces = zip(*starts, strict=True)
        fitted = replace(self, posteriors=posteriors, traces=traces)
        return replace(fitted, origin=None, hidden=None, cache=ItemCache())

    def with_users(self, posterior: NMFPosterior) -> Self:
        return replace(self, posteriors=(replace(posterior, items=self.posterior.items),))

    def of_users(self, rows: Array) -> Self:
        starts = tuple(replace(start, users=start.users.take(rows)) for start in self.posteriors)
        return replace(self, posteriors=starts, seen=None)

    def _edges(self, seen: Interactions | None) -> Edges:
        assert seen is not None
        return Edges.of(seen.matrix, self.likelihood.events(seen.values))

    def new_chain(self) -> NMFChain:
        best_first = sorted(self.starts, key=lambda start: -start[1].bounds[-1])
        starts = [posterior for posterior, _ in best_first]
        edges, binary = self._edges(self.seen), self.likelihood.binary
        return NMFChain(starts, edges, binary, frozenset(self.fixed), self._side_makers)

    def own_chain(self) -> NMFChain | None:
        from gossamer.models.nmf.metropolis import has_stock_priors

        model = self.changed.model
        added = self.changed.owners.keys() - model.owners.keys()
        return self.new_chain() if has_stock_priors(model) and not added else None

    @cached_property
    def _side_makers(self) -> tuple[SideMaker, SideMaker]:
        if self.changed is None:
            return STOCK_SIDES
        from gossamer.models.nmf.metropolis import side_makers

        model = self.changed.model
        return side_makers(model, self.guide_moments(*(ends.numpy() for ends in model.pairs))[0])

    def fold_in_sampler(self, start: Draw, rng: np.random.Generator) -> NMFFoldInSampler:
        given = self._edges(self.seen), self.likelihood.binary, self.hidden
        return NMFFoldInSampler(*given, start, rng, self._side_makers[0])

    def _side_by_side(self, users: bool, write: Callable[[NMFSide, Array], None]) -> Array:
        """Return a side's rows, and last an unknown id's. `write` fills one start's columns."""
        sides = [posterior.users if users else posterior.items for posterior in self.posteriors]
        rows, rank = padded_zeros(len(sides[0].popularity) + 1, self.rank * len(sides)), self.rank
        each(lambda at: write(sides[at], rows[:, at * rank : (at + 1) * rank]), range(len(sides)))
        return rows

    def side_vectors(self, users: bool) -> Array:
        weight = 1 / len(self.posteriors) if users else 1.0

        def write(side: NMFSide, columns: Array) -> None:
            side.write_means(columns[:-1], weight)
            columns[-1] = ascent.unknown_vertex(side).means * weight

        return self._side_by_side(users, write)

    def draw_vectors(self, draw: Draw) -> Vectors:
        return Vectors(padded(masses(draw.users)), padded(masses(draw.items)))

    @cached_property
    def _user_relative_variances(self) -> Array:
        return self._relative_variances(True)

    def _relative_variances(self, users: bool) -> Array:
        """Return each entry's variance over its squared mean, with popularity held at its mean."""

        def write(side: NMFSide, columns: Array) -> None:
            np.divide(1, side.affinity_shape, out=columns[:-1])
            columns[-1] = 1 / ascent.unknown_vertex(side).affinity_shape

        return self._side_by_side(users, write)

    def guide_moments(self, user: Array, item: Array) -> tuple[Array, Array]:
        """Return the mean and variance of each pair's rate, within and between the starts."""
        users = self.vectors.users, self._user_relative_variances
        variances = self.cache.once("variances", lambda: self._relative_variances(False))
        items = self.item_vectors, variances
        return ascent.rate_moments(users, user, items, item, self.rank, len(self.posteriors))

    def predict(self, user: Array, item: Array) -> dict[str, Array]:
        return self.likelihood.predict(*self.moments(user, item))

    def similar(self, item: Array, n: int, shrinkage: float) -> Ranking:
        def degrees() -> Array:
            return self.posterior.items.events if self.train is None else self.train.item_degrees

        return by_cosine(lambda: self.item_vectors[:-1], degrees, self.cache, item, n, shrinkage)

    def fold(self, seen: Interactions, hidden: Array) -> Self:
        edges = self._edges(seen)
        binary, mask = self.likelihood.binary, hidden if hidden.any() else None

        def folded(posterior: NMFPosterior) -> NMFPosterior:
            users = ascent.fold_in(edges, binary, posterior.users.prior, posterior.items, mask)
            return NMFPosterior(users, posterior.items)

        run = each if len(seen) > _THREADED_EDGES else map
        return self.folded(seen, hidden, posteriors=tuple(run(folded, self.posteriors)))

    def random_initialisation(self, seen: Interactions, rng: np.random.Generator) -> NMFPosterior:
        def side(old: NMFSide) -> NMFSide:
            shares = rng.uniform(0.2, 1.8, old.counts.shape)  # as mild as `ascent.random_start`
            return replace(old, counts=shares * (old.events / shares.sum(axis=1))[:, None])

        return NMFPosterior(side(self.posterior.users), side(self.posterior.items))

    def guide_draws(
        self, users: Array, items: Array, count: int, rng: np.random.Generator
    ) -> Draws:
        def drawn(side: NMFSide, codes: Array) -> Array:
            draws = side.take(codes).draws(count, rng)
            draws[:, codes < 0] = ascent.unknown_vertex(side).draws(count, rng)
            return draws

        left, right = drawn(self.posterior.users, users), drawn(self.posterior.items, items)
        return Draws(left, right, np.ones((count, len(users))))

    def from_sites(self, sites: dict[str, Array], seen: Interactions) -> tuple[Draws, NMFPosterior]:
        users, items = (
            np.dstack([sites[f"{side}_affinity"], sites[f"{side}_popularity"]])
            for side in ("user", "item")
        )
        draws = Draws(users, items, np.ones(users.shape[:2]))
        return aligned_draws(draws, self.posterior, self._edges(seen), self.likelihood.binary)

    def pair_terms(self, left: Array, right: Array) -> Array:
        affinity = np.einsum("pk,pk->p", left[:, :-1], right[:, :-1])
        return np.asarray(np.maximum(affinity.astype(float) * left[:, -1] * right[:, -1], 1e-300))
