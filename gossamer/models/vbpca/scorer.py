"""VBPCA's answers for coded pairs."""

from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions
from gossamer.errors import GossamerError
from gossamer.inference.draws import Draws
from gossamer.inference.graph import Edges
from gossamer.inference.loop import Trace
from gossamer.inference.ranking import Ranking
from gossamer.io.archive import Record, Tree
from gossamer.models.likelihoods import LIKELIHOODS
from gossamer.models.likelihoods.base import Likelihood
from gossamer.models.vbpca import ascent
from gossamer.models.vbpca.alignment import aligned_draws
from gossamer.models.vbpca.exposure import Exposure
from gossamer.models.vbpca.features import Design
from gossamer.models.vbpca.gaussians import Gaussians
from gossamer.models.vbpca.pca import Principal, effective_rank
from gossamer.models.vbpca.posterior import VBPCAPosterior, VBPCASide
from gossamer.serving.posterior import PosteriorScorer
from gossamer.serving.scorer import ItemCache
from gossamer.serving.vectors import by_cosine, side_by_side

# All factors at 0 is a local optimum. A narrow guide at small random means leads SVI away from it.
_FIRST_MEAN, _FIRST_VARIANCE = 0.3, 1e-3


def observations(data: Interactions, likelihood: Likelihood) -> Edges:
    """Return the edges that have a value, on the likelihood's scale."""
    valued = data.without_passes(keep_ids=True)
    return Edges.of(valued.matrix, (valued.values - likelihood.center) / likelihood.scale)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class VBPCAScorer(PosteriorScorer):
    """`designs` are the users' and the items'. A fold-in keeps the `principal` basis of its fit."""

    posterior: VBPCAPosterior
    trace: Trace
    exposure: Exposure | None
    designs: tuple[Design, Design]
    principal: Principal

    names: ClassVar = "factors", "bias", "f"

    @property
    def observation(self) -> Likelihood:
        return self.posterior.likelihood

    @property
    def rank(self) -> int:
        return int(self.posterior.items.mean.shape[1] - 1)

    @property
    def starts(self) -> list[tuple[Any, Trace]]:
        return [(self.posterior, self.trace)]

    def facts(self) -> dict[str, Any]:
        ranks = {"rank": self.rank, "effective_rank": effective_rank(self.principal)}
        return ranks | {"converged": self.converged}

    def with_starts(self, starts: list[tuple[Any, Trace]]) -> Self:
        ((posterior, trace),) = starts
        principal = Principal.of(posterior)
        return replace(
            self, posterior=posterior, trace=trace, principal=principal, cache=ItemCache()
        )

    def of_users(self, rows: Array) -> Self:
        whole = self.posterior
        some = replace(whole, users=whole.users.take(rows), weights=whole.weights[rows])
        return replace(self, posterior=some)

    def fold(self, seen: Interactions, hidden: Array, table: pd.DataFrame | None = None) -> Self:
        columns = self.exposure.fold_in(seen, hidden) if self.exposure else []
        features = self.designs[0].features(columns, seen.users, table)
        edges = observations(seen, self.posterior.likelihood)
        users, weights = ascent.fold_in(edges, features, self.posterior)
        posterior = replace(self.posterior, users=users, weights=weights)
        return replace(self, posterior=posterior, samples=None)

    def edgeless_features(self, users: bool, ids: Ids, table: pd.DataFrame | None) -> Array:
        columns = self.exposure.blank(users, len(ids)) if self.exposure else []
        return self.designs[not users].features(columns, ids, table)

    def _side(self, users: bool, rows: Array | slice) -> VBPCASide:
        """Return some vertices, and after them the one that stands for an unknown id."""
        side = self.posterior.users if users else self.posterior.items
        name = "unknown user" if users else "unknown item"
        unknown = self.cache.once(
            name, lambda: self.edgeless_features(users, Ids(np.zeros(1, int)), None)
        )
        return side.take(rows, features=False).extended(unknown)

    def guide_moments(self, user: Array, item: Array) -> tuple[Array, Array]:
        def gathered(users: bool, codes: Array) -> tuple[Gaussians, Array]:
            used = np.bincount(codes[codes >= 0], minlength=1) > 0
            side = self._side(users, np.flatnonzero(used))
            rows = np.append(np.cumsum(used) - 1, -1)[codes]
            return ascent.gaussians(
                side.mean, side.spread, users=users, diagonal=side.diagonal
            ), rows

        (users, rows), (items, columns) = gathered(True, user), gathered(False, item)
        mean, variance = users.pair_moments(rows, items, columns)
        return mean + self.posterior.likelihood.offset, variance

    @cached_property
    def _weights(self) -> Array:
        return self.posterior.weights_with_prior()

    def predict(self, user: Array, item: Array) -> dict[str, Array]:
        return self.posterior.likelihood.predict(*self.moments(user, item), self._weights[user])

    def score_sd(self, user: Array, item: Array) -> Array:
        return np.asarray(self.posterior.likelihood.scale * np.sqrt(self.moments(user, item)[1]))

    def side_vectors(self, users: bool, rng: np.random.Generator | None) -> Array:
        side, likelihood = self._side(users, slice(None)), self.posterior.likelihood
        values = side.mean if rng is None else side.draws(1, rng)[0]
        factors, bias, one = values[:, :-1], values[:, -1:], np.ones((len(values), 1))
        if users:
            return side_by_side([factors, bias, one])
        level = likelihood.center + likelihood.scale * (likelihood.offset + bias)
        return side_by_side([likelihood.scale * factors, likelihood.scale * one, level])

    def similar(self, item: Array, n: int) -> Ranking:
        if not self.rank:
            raise GossamerError("ARD dropped every component, so no item is nearer than another.")
        return by_cosine(lambda: self.posterior.items.mean[:, :-1], self.cache, item, n)

    def scrambled(self, seen: Interactions, rng: np.random.Generator) -> VBPCAPosterior:
        def side(old: VBPCASide) -> VBPCASide:
            size = old.mean.shape[1]
            spread = np.ones(size) if old.diagonal else np.eye(size)[np.tril_indices(size)]
            mean = rng.normal(0, _FIRST_MEAN, old.mean.shape)
            return replace(old, mean=mean, spread=np.tile(_FIRST_VARIANCE * spread, (len(mean), 1)))

        first = self.posterior
        weights = first.weights_with_prior()[-1] + seen.user_degrees[:, None] / 2
        likelihood = first.likelihood.restarted()
        return VBPCAPosterior(side(first.users), side(first.items), likelihood, weights)

    def guide_draws(
        self, users: Array, items: Array, count: int, rng: np.random.Generator
    ) -> Draws:
        posterior, weights = self.posterior, np.ones((count, len(users)))
        left = posterior.users.take(users, features=False).draws(count, rng)
        right = posterior.items.take(items, features=False).draws(count, rng)
        if posterior.likelihood.weighted:
            shape, rate = posterior.weights[users].T
            weights = rng.standard_gamma(shape, weights.shape) / rate
        return Draws(left, right, weights)

    def from_sites(
        self, sites: dict[str, Array], seen: Interactions
    ) -> tuple[Draws, VBPCAPosterior]:
        users = sites["user_vector"] * (self.posterior.users.prior.variances > 0)
        weights = sites.get("user_weight", np.ones(users.shape[:2]))
        return aligned_draws(Draws(users, sites["item_vector"], weights), self.posterior)

    def pair_terms(self, left: Array, right: Array) -> Array:
        product = np.einsum("pk,pk->p", left[:, :-1], right[:, :-1])
        return np.asarray(self.posterior.likelihood.offset + left[:, -1] + right[:, -1] + product)

    def saved(self) -> Tree:
        posterior, likelihood = self.posterior, self.posterior.likelihood
        name = next(name for name, kind in LIKELIHOODS.items() if kind is type(likelihood))
        return super().saved() | {
            "users": posterior.users.saved() | self.designs[0].saved(),
            "items": posterior.items.saved() | self.designs[1].saved(),
            "likelihood": [name, *astuple(likelihood)],
            "weights": posterior.weights,
            "trace": self.trace.saved(),
            "exposure": self.exposure and self.exposure.saved(),
            "principal": self.principal.saved(),
        }

    @classmethod
    def restore(cls, record: Record, seen: Interactions, diagonal: bool) -> Self:
        users = VBPCASide.restore(record.part("users"), seen.n_users, None, diagonal)
        rank, (name, *numbers) = users.mean.shape[1] - 1, record["likelihood"]
        items = VBPCASide.restore(record.part("items"), seen.n_items, rank + 1, diagonal)
        weights = record.array("weights", seen.n_users, 2)
        posterior = VBPCAPosterior(users, items, LIKELIHOODS[name](*numbers), weights)
        exposure = record["exposure"] and Exposure.restore(record.part("exposure"), seen.n_items)
        width = len(exposure.for_users.typical) if exposure else 0
        principal = record["principal"] and Principal.restore(record.part("principal"), rank)
        return cls(
            posterior=posterior,
            trace=Trace.restore(record.part("trace")),
            exposure=exposure,
            designs=(
                Design.restore(record.part("users"), width),
                Design.restore(record.part("items"), width),
            ),
            principal=principal or Principal.of(posterior),
            **cls.restored_fields(record, seen, rank),
        )
