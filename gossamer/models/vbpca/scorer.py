"""VBPCA's answers for coded pairs."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Any, ClassVar, Self

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions
from gossamer.errors import GossamerError
from gossamer.inference.chains import ROUGH_DRAWS, Chain, FoldInSampler
from gossamer.inference.draws import Draw, Draws
from gossamer.inference.graph import Edges
from gossamer.inference.loop import Trace
from gossamer.inference.ranking import Ranking, top_rescored
from gossamer.models.likelihoods import LIKELIHOODS, Table
from gossamer.models.likelihoods.base import Likelihood
from gossamer.models.vbpca import ascent
from gossamer.models.vbpca.alignment import aligned_draws
from gossamer.models.vbpca.effects import effect_draws
from gossamer.models.vbpca.exposure import Exposure
from gossamer.models.vbpca.features import Design
from gossamer.models.vbpca.gaussians import Gaussians
from gossamer.models.vbpca.pca import Principal, coordinate_sds, effective_rank
from gossamer.models.vbpca.posterior import VBPCAPosterior, VBPCASide
from gossamer.models.vbpca.prediction import LatentPrediction
from gossamer.models.vbpca.propensity import item_degrees, item_directions, propensity
from gossamer.serving.bayesian.scorer import PosteriorScorer
from gossamer.serving.bayesian.uncertainty import every_draw
from gossamer.serving.scorer import ByPairs, ItemCache, Propensity, Ranker
from gossamer.serving.vectors import Vectors, by_cosine, side_by_side

# All factors at 0 is a local optimum. A narrow guide at small random means leads SVI away from it.
_FIRST_MEAN, _FIRST_VARIANCE = 0.3, 1e-3
# Doubt about f draws an expected rating to the middle of the scale, which reorders near neighbours.
_SHORTLIST = 30


def observations(data: Interactions, likelihood: Likelihood) -> Edges:
    """Return the edges that have a value, on the likelihood's scale."""
    valued = data.without_passes(keep_ids=True)
    coded = likelihood.at(valued.item_codes).coded(valued.values)
    if not (telling := ~np.isnan(coded)).all():
        valued, coded = valued.select(telling, keep_ids=True), coded[telling]
    return Edges.of(valued.matrix, coded)


@dataclass(frozen=True, eq=False)
class _Shortlisted(ByPairs):
    """Ranks by expected values, among the items with the highest f."""

    by_f: Callable[[], Vectors]

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        return top_rescored(self.by_f().top, self.score, user, items, seen, 2 * n + _SHORTLIST, n)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class VBPCAScorer(PosteriorScorer):
    """`designs` are the users' and the items'. A fold-in keeps the `principal` basis of its fit.

    A chain may have up to `most_rank` components, which is the most that ARD had.
    """

    posterior: Annotated[VBPCAPosterior, "rank"]
    trace: Trace
    exposure: Exposure | None
    designs: tuple[Design, Design]
    principal: Principal
    most_rank: int

    own_solver: ClassVar = "gossamer.models.vbpca.own.ascent"
    names: ClassVar = "factors", "bias", "f"

    def check(self) -> None:
        exposed = len(self.exposure.for_users.typical) if self.exposure else 0
        for side, design in zip(
            (self.posterior.users, self.posterior.items), self.designs, strict=True
        ):
            width = 1 + exposed + (design.covariates.width if design.covariates else 0)
            width += len(design.panel.columns) if design.panel else 0
            if not side.features.shape[1] == len(design.center) == width:
                raise ValueError("the features are not those of the exposure and the covariates")

    @property
    def observation(self) -> Likelihood:
        return self.posterior.likelihood

    @property
    def rank(self) -> int:
        return int(self.posterior.items.mean.shape[1] - 1)

    @property
    def sizes(self) -> tuple[int, int]:
        return len(self.posterior.users.mean), len(self.posterior.items.mean)

    @property
    def starts(self) -> list[tuple[Any, Trace]]:
        return [(self.posterior, self.trace)]

    @property
    def likelihood_name(self) -> str:
        return next(name for name, kind in LIKELIHOODS.items() if kind is type(self.observation))

    def facts(self) -> dict[str, Any]:
        ranks = {"rank": self.rank, "effective_rank": effective_rank(self.principal)}
        return {"likelihood": self.likelihood_name, **ranks, "converged": self.converged}

    def with_starts(self, starts: list[tuple[Any, Trace]]) -> Self:
        ((posterior, trace),) = starts
        principal = Principal.of(posterior, self.principal.joined)
        fitted = replace(self, posterior=posterior, trace=trace, principal=principal)
        return replace(fitted, origin=None, hidden=None, cache=ItemCache())

    def with_users(self, posterior: VBPCAPosterior) -> Self:
        return replace(self, posterior=replace(posterior, items=self.posterior.items))

    def of_users(self, rows: Array) -> Self:
        whole = self.posterior
        some = replace(whole, users=whole.users.take(rows), weights=whole.weights[rows])
        return replace(self, posterior=some, seen=None)

    @property
    def covariates(self) -> tuple[bool, bool]:
        return self.designs[0].covariates is not None, self.designs[1].covariates is not None

    def effects(self, count: int | None) -> dict[str, pd.DataFrame]:
        if self.train is None or not (any(self.covariates) and self.observation.shared_scale):
            return {}
        drawn = effect_draws(self.designs, self.train, every_draw(self.origin or self, count))
        own_link = self.changed is not None and not self.changed.model.builds_on_stock
        return {
            side: (1 if own_link else self.observation.scale) * table
            for side, table in drawn.items()
        }

    def fold(self, seen: Interactions, hidden: Array) -> Self:
        return self.fold_described(seen, hidden, None, np.full(seen.n_users, -1))

    def fold_described(
        self, seen: Interactions, hidden: Array, table: pd.DataFrame | None, earlier: Array
    ) -> Self:
        columns = self.exposure.fold_in(seen, hidden) if self.exposure else []
        design, kept = self.designs[0], earlier >= 0
        if design.panel:
            columns = [design.panel.features(self.observation, seen, self.train)]
        features = design.features(columns, seen.users, table)
        described = design.covariates.width if design.covariates else 0
        described += len(design.panel.columns) if design.panel and seen.original is None else 0
        if described:
            features[kept, -described:] = self.posterior.users.features[earlier[kept], -described:]
        edges = observations(seen, self.observation)
        users, weights = ascent.fold_in(edges, features, self.posterior)
        posterior = replace(self.posterior, users=users, weights=weights)
        return self.folded(seen, hidden, posterior=posterior)

    def edgeless_features(self, users: bool, ids: Ids, table: pd.DataFrame | None) -> Array:
        columns = self.exposure.blank(users, len(ids)) if self.exposure else []
        if panel := self.designs[not users].panel:
            columns = [np.zeros((len(ids), len(panel.columns)))]
        return self.designs[not users].features(columns, ids, table)

    def _side(self, users: bool, rows: Array | slice, features: bool = False) -> VBPCASide:
        """Return some vertices, and after them the one that stands for an unknown id."""
        side = self.posterior.users if users else self.posterior.items
        name = "unknown user" if users else "unknown item"
        unknown = self.cache.once(
            name, lambda: self.edgeless_features(users, Ids(np.zeros(1, int)), None)
        )
        return side.take(rows, features=features).extended(unknown)

    def _gathered(self, users: bool, codes: Array) -> tuple[VBPCASide, Array]:
        """Return the vertices that some codes name, and each code's row among them."""
        used = np.bincount(codes[codes >= 0], minlength=1) > 0
        return self._side(users, np.flatnonzero(used)), np.append(np.cumsum(used) - 1, -1)[codes]

    def guide_moments(self, user: Array, item: Array) -> tuple[Array, Array]:
        def gathered(users: bool, codes: Array) -> tuple[Gaussians, Array]:
            side, rows = self._gathered(users, codes)
            guide = ascent.gaussians(side.mean, side.spread, users=users, diagonal=side.diagonal)
            return guide, rows

        (users, rows), (items, columns) = gathered(True, user), gathered(False, item)
        mean, variance = users.pair_moments(rows, items, columns)
        return mean + self.observation.offset, variance

    @cached_property
    def _weights(self) -> Array:
        return self.posterior.weights_with_prior()

    def predict(self, user: Array, item: Array) -> dict[str, Array]:
        return self.prediction(user, item).columns()

    def prediction(self, user: Array, item: Array, time: Array | None = None) -> LatentPrediction:
        likelihood, (mean, variance) = self.observation.at(item), self.moments(user, item)
        if isinstance(self.observation, Table):
            mean = self._with_categories(self.observation, user, item, mean.astype(float))
        weights = self._weights[user]
        if self._panel_variances is not None:
            ratios = self._panel_variances[user, item]
            variance, weights = variance * ratios, weights * ratios[:, None] ** [0, 1]
        return LatentPrediction(self, user, item, likelihood, mean, variance, weights)

    @cached_property
    def _panel_variances(self) -> Array | None:
        panel, seen, train = self.designs[0].panel, self.seen, self.train
        if panel is None or seen is None or train is None or seen.original is None:
            return None
        return panel.variances(self.observation, seen, train)

    def _with_categories(self, table: Table, user: Array, item: Array, mean: Array) -> Array:
        """Give each label the f at which it has its share of the chances of its row's labels."""
        if table.categories is None:
            return mean
        categories = table.categories[table.item]
        for category in np.setdiff1d(categories[item], -1):
            pairs, labels = categories[item] == category, np.flatnonzero(categories == category)
            rows, row = np.unique(user[pairs], return_inverse=True)
            users, items = np.repeat(rows, len(labels)), np.tile(labels, len(rows))
            given = *self.moments(users, items), self._weights[users], len(labels)
            place = row * len(labels) + np.searchsorted(labels, item[pairs])
            mean[pairs] = table.at(items).among_labels(*given)[place]
        return mean

    def score(self, user: Array, item: Array) -> Array:
        if self.observation.linear:
            return super().score(user, item)
        return self.prediction(user, item).score()

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        if self.observation.linear:
            return super().top(user, items, seen, n)
        return self._by_expected_value(self.score, lambda: self.vectors).top(user, items, seen, n)

    def ranker_at(self, draw: Draw) -> Ranker:
        if self.observation.linear:
            return self.draw_vectors(draw)

        def expected(user: Array, item: Array) -> Array:
            return self.prediction(user, item).score_at(draw)

        return self._by_expected_value(expected, partial(self.draw_vectors, draw))

    def _by_expected_value(
        self, score: Callable[[Array, Array], Array], by_f: Callable[[], Vectors]
    ) -> Ranker:
        return _Shortlisted(score, by_f) if self.observation.shared_scale else ByPairs(score)

    def _edges(self) -> Edges:
        """Return the edges of `seen`, among vertices that include the unknown ones."""
        assert self.seen is not None
        return observations(self.seen, self.observation).with_unknown()

    @property
    def _conjugate(self) -> bool:
        return self.observation.conjugate and self.changed is None

    def new_chain(self) -> Chain:
        from gossamer.models.vbpca.chain import VBPCAChain
        from gossamer.models.vbpca.metropolis import MetropolisChain

        users, items = (self._side(users, slice(None), features=True) for users in (True, False))
        posterior = VBPCAPosterior(users, items, self.observation, self._weights)
        given = posterior, self._edges(), self.most_rank
        if self._conjugate:
            return VBPCAChain(*given)
        return MetropolisChain(*given, partial(self._edge_state, False))

    def own_chain(self) -> Chain | None:
        return self.new_chain() if self.changed.swept else None

    def _edge_state(self, new: bool, rng: np.random.Generator) -> Any:
        """Return the edges of `seen` for Metropolis steps of all vertices, or of `new` users."""
        from gossamer.models.vbpca.metropolis import EdgeState

        assert self.seen is not None
        seen = self.seen.without_passes(keep_ids=True)
        moments = self.guide_moments(seen.user_codes, seen.item_codes)
        if self.changed is None:
            return EdgeState.of(seen, self.observation, moments)
        from gossamer.models.vbpca.own.chain import OwnEdgeState

        return OwnEdgeState(self.changed, self.posterior, moments, new, rng)

    @cached_property
    def _followed(self) -> tuple[Edges, Array]:
        return self._edges(), self._side(True, slice(None), features=True).features

    def fold_in_sampler(self, start: Draw, rng: np.random.Generator) -> FoldInSampler:
        from gossamer.models.vbpca.gibbs import NewUsers

        if not self._conjugate:
            from gossamer.models.vbpca.metropolis import MetropolisUsers

            return MetropolisUsers(self._edge_state(True, rng), self._followed[1], start.users, rng)
        return NewUsers(*self._followed, self.observation, start.users, rng)

    def side_vectors(self, users: bool) -> Array:
        return self._vectors(users, self._side(users, slice(None)).mean)

    def draw_vectors(self, draw: Draw) -> Vectors:
        return Vectors(self._vectors(True, draw.users), self._vectors(False, draw.items))

    @cached_property
    def coordinate_sds(self) -> tuple[Array, Array]:
        """The users' and the items', in the `principal` basis."""
        return coordinate_sds(self.principal, self.posterior, every_draw(self), self._level)

    def rough_coordinate_sds(self) -> tuple[Array, Array]:
        """Return `coordinate_sds` well enough for a picture, in a third of the time."""
        draws = every_draw(self, ROUGH_DRAWS)
        return coordinate_sds(self.principal, self.posterior, draws, self._level)

    @property
    def _level(self) -> float | None:
        """The training users' mean bias, unless draws are the guide's and so cannot drift."""
        if self.samples is None and not self.chain:
            return None
        return float((self.origin or self).posterior.users.mean[:, -1].mean(dtype=float))

    def _vectors(self, users: bool, values: Array) -> Array:
        likelihood = self.observation
        factors, bias, one = values[:, :-1], values[:, -1:], np.ones((len(values), 1))
        if users:
            return side_by_side([factors, bias, one])
        level = likelihood.center + likelihood.scale * (likelihood.offset + bias)
        return side_by_side([likelihood.scale * factors, likelihood.scale * one, level])

    @cached_property
    def _propensity(self) -> Propensity | None:
        if self.exposure is None:
            return None
        return propensity(self.exposure, self.designs[0], self.posterior, self.cache)

    def propensity(self) -> Propensity | None:
        return self._propensity

    def similar(self, item: Array, n: int, shrinkage: float) -> Ranking:
        if not self.rank and self.exposure is None:
            raise GossamerError("The fit kept no component, so no item is nearer than another.")
        items = self.posterior.items
        degrees = partial(item_degrees, items, self.designs[1], self.exposure is not None)
        directions = partial(item_directions, self.exposure, items)
        return by_cosine(directions, degrees, self.cache, item, n, shrinkage)

    def random_initialisation(self, seen: Interactions, rng: np.random.Generator) -> VBPCAPosterior:
        def side(old: VBPCASide) -> VBPCASide:
            spread = np.equal(*old.entries)
            mean = rng.normal(0, _FIRST_MEAN, old.mean.shape)
            return replace(old, mean=mean, spread=np.tile(_FIRST_VARIANCE * spread, (len(mean), 1)))

        first = self.posterior
        weights = first.weights_with_prior()[-1] + seen.user_degrees[:, None] / 2
        likelihood = first.likelihood.restarted()
        return VBPCAPosterior(side(first.users), side(first.items), likelihood, weights)

    def guide_draws(
        self, users: Array, items: Array, count: int, rng: np.random.Generator
    ) -> Draws:
        (left, rows), (right, columns) = self._gathered(True, users), self._gathered(False, items)
        drawn = left.draws(count, rng)[:, rows], right.draws(count, rng)[:, columns]
        weights = np.ones((count, len(users)))
        if self.observation.weighted:
            shape, rate = self._weights[users].T
            weights = rng.standard_gamma(shape, weights.shape) / rate
        return Draws(*drawn, weights)

    def from_sites(
        self, sites: dict[str, Array], seen: Interactions
    ) -> tuple[Draws, VBPCAPosterior]:
        users = sites["user_vector"] * (self.posterior.users.prior.variances > 0)
        weights = sites.get("user_weight", np.ones(users.shape[:2]))
        return aligned_draws(Draws(users, sites["item_vector"], weights), self.posterior)

    def pair_terms(self, left: Array, right: Array) -> Array:
        product = np.einsum("pk,pk->p", left[:, :-1], right[:, :-1])
        return np.asarray(self.observation.offset + left[:, -1] + right[:, -1] + product)
