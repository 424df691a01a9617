"""A fitted VBPCA."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import ndtr, ndtri, stdtrit

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions
from gossamer.errors import GossamerError
from gossamer.estimators import pca
from gossamer.estimators.covariates import Covariates, read_covariates
from gossamer.estimators.exposure import Exposure
from gossamer.estimators.vbpca_bayes import VBPCABayes
from gossamer.estimators.vectors import side_by_side
from gossamer.inference import vbpca
from gossamer.inference.gaussians import Gaussians
from gossamer.inference.graph import Edges
from gossamer.models.draws import gaussian_draws
from gossamer.models.logistic import expected_sigmoid
from gossamer.models.vbpca_posterior import Likelihood, VBPCASide
from gossamer.threads import serial_blas

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

INTERVAL = 0.9


def observations(data: Interactions, likelihood: Likelihood) -> Edges:
    """Return the edges that have a value, on the likelihood's scale."""
    valued = data.without_passes(keep_ids=True)
    return Edges.of(valued.matrix, (valued.values - likelihood.center) / likelihood.scale)


@dataclass(frozen=True, eq=False)
class Design:
    """How one side's exposure columns and covariates become its features."""

    center: Array
    covariates: Covariates | None

    def matrix(self, columns: list[Array], count: int) -> Array:
        """Return the constant 1 and then the centred columns, shape (count, F)."""
        features = np.concatenate([np.ones((count, 1)), *columns], axis=1, dtype=np.float32)
        features -= self.center
        return features


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class VBPCAFit(VBPCABayes):
    """VBPCA's posterior. A pair's score is its expected value, or for votes its expected log odds.

    Attributes
    ----------
    posterior : VBPCAPosterior
    trace : Trace
    exposure : Exposure or None
    designs : (Design, Design)
        The users' and the items'.
    limits : (float, float)
        The ends of the rating scale, to which predictions are held; infinite for measurements.
    """

    exposure: Exposure | None
    designs: tuple[Design, Design]
    limits: tuple[float, float]

    @property
    def rank(self) -> int:
        """The components that ARD has not dropped. See also `effective_rank`."""
        return int(self.posterior.items.mean.shape[1] - 1)

    @property
    def converged(self) -> bool:
        return self.trace.converged

    @property
    def bounds(self) -> Array:
        """The bound after each sweep, but for those that dropped a component."""
        return self.trace.bounds

    @property
    def scores(self) -> "xr.Dataset":
        """The users' `mean` and `sd` on each principal component, their `bias` and `bias_sd`."""
        return pca.coordinates(self._principal, self.posterior, self.users, users=True)

    @property
    def loadings(self) -> "xr.Dataset":
        """The same for the items, in the units of the values, or in log odds."""
        return pca.coordinates(self._principal, self.posterior, self.items, users=False)

    @property
    def explained_variance(self) -> "pd.DataFrame":
        """By component: the `variance` that it adds to a pair, its `share`, and its `relevance`."""
        return pca.explained_variance(self._principal, self.posterior)

    @property
    def effective_rank(self) -> int:
        """How many components carry at least 1% of the variance that all of them explain."""
        return pca.effective_rank(self._principal)

    @property
    def _principal(self) -> pca.Principal:
        return self._once("principal", lambda: pca.Principal.of(self.posterior))

    def complete(self) -> "xr.Dataset":
        """Fill in the whole matrix, if it has at most 50 million cells.

        Returns
        -------
        xarray.Dataset
            `mean`, `sd` and `observed` over (user, item). An observed cell keeps its value, with
            an sd of 0.
        """
        return pca.completed(self.seen, self._predict)

    def fold_in(
        self,
        history: Any,
        hidden_items: Any = None,
        *,
        users: Any = None,
        user_covariates: Any = None,
    ) -> Self:
        """As `Fit.fold_in`. `user_covariates` describes the new users, as it did in `fit`."""
        if user_covariates is not None and self.designs[0].covariates is None:
            raise GossamerError("The model was fitted without user covariates.")
        seen, hidden = self._history(history, hidden_items, users)
        with serial_blas():
            return self._fold(seen, hidden, read_covariates(user_covariates, "user", seen))

    def _fold(self, seen: Interactions, hidden: Array, covariates: Any = None) -> Self:
        columns = self.exposure.fold_in(seen, hidden) if self.exposure else []
        features = self._features(True, columns, seen.users, covariates)
        edges = observations(seen, self.posterior.likelihood)
        users, weights = vbpca.fold_in(edges, features, self.posterior)
        posterior = replace(self.posterior, users=users, weights=weights)
        return replace(self, seen=seen, posterior=posterior, samples=None)

    def _features(self, users: bool, columns: list[Array], ids: Ids, table: Any) -> Array:
        design = self.designs[not users]
        given = design.covariates.features(table, ids) if design.covariates else []
        return design.matrix(columns + given, len(ids))

    def _edgeless_features(self, users: bool, ids: Ids, table: Any) -> Array:
        return self._features(
            users, self.exposure.blank(users, len(ids)) if self.exposure else [], ids, table
        )

    def _side(self, users: bool, rows: Array | slice) -> VBPCASide:
        """Return some vertices, and after them the one that stands for an unknown id."""
        side = self.posterior.users if users else self.posterior.items
        name = "unknown user" if users else "unknown item"
        unknown = self._once(
            name, lambda: self._edgeless_features(users, Ids(np.zeros(1, int)), None)
        )
        return side.take(rows, features=False).extended(unknown)

    def _moments(self, user: Array, item: Array) -> tuple[Array, Array]:
        """Return the mean and variance of f."""

        def gathered(users: bool, codes: Array) -> tuple[Gaussians, Array]:
            used = np.bincount(codes[codes >= 0], minlength=1) > 0
            side = self._side(users, np.flatnonzero(used))
            rows = np.append(np.cumsum(used) - 1, -1)[codes]
            return vbpca.gaussians(
                side.mean, side.spread, users=users, diagonal=side.diagonal
            ), rows

        (users, rows), (items, columns) = gathered(True, user), gathered(False, item)
        mean, variance = users.pair_moments(rows, items, columns)
        return self._sampled_moments(user, item, mean + self.posterior.likelihood.offset, variance)

    def _predict(self, user: Array, item: Array) -> dict[str, Array]:
        likelihood = self.posterior.likelihood
        mean, variance = self._moments(user, item)
        if likelihood.logistic:
            chance = expected_sigmoid(mean.astype(float), variance)
            sd = 2 * np.sqrt(chance * (1 - chance))
            return {"mean": 2 * chance - 1, "sd": sd, "probability": chance}
        noise, reach = self._noise
        mean = likelihood.center + likelihood.scale * mean
        sd = likelihood.scale * np.sqrt(variance + noise[user])
        if self.seen.kind == "votes":
            return {"mean": np.clip(mean, -1, 1), "sd": sd, "probability": ndtr(mean / sd)}
        low, high = mean - reach[user] * sd, mean + reach[user] * sd
        mean, low, high = (np.clip(column, *self.limits) for column in (mean, low, high))
        return {"mean": mean, "sd": sd, "low": low, "high": high}

    @cached_property
    def _noise(self) -> tuple[Array, Array]:
        """Each user's noise variance, and how many sds an interval reaches; last, an unknown's."""
        likelihood, tail = self.posterior.likelihood, (1 + INTERVAL) / 2
        shape, rate = self.posterior.weights_with_prior().T
        if not likelihood.weighted:
            return np.full(len(shape), likelihood.noise), np.full(len(shape), ndtri(tail))
        # With its weight integrated out, a user's noise is Student's t.
        shapes, which = np.unique(shape, return_inverse=True)
        reach = stdtrit(2 * shapes, tail) * np.sqrt(1 - 1 / shapes)
        return likelihood.noise * rate / (shape - 1), reach[which]

    def _score_sd(self, user: Array, item: Array) -> Array:
        return np.asarray(self.posterior.likelihood.scale * np.sqrt(self._moments(user, item)[1]))

    def _vectors(self, users: bool, rng: np.random.Generator | None) -> Array:
        side, likelihood = self._side(users, slice(None)), self.posterior.likelihood
        values = side.mean if rng is None else gaussian_draws(side, 1, rng)[0]
        factors, bias, one = values[:, :-1], values[:, -1:], np.ones((len(values), 1))
        if users:
            return side_by_side([factors, bias, one])
        level = likelihood.center + likelihood.scale * (likelihood.offset + bias)
        return side_by_side([likelihood.scale * factors, likelihood.scale * one, level])

    def _directions(self) -> Array:
        if not self.rank:
            raise GossamerError("ARD dropped every component, so no item is nearer than another.")
        return self.posterior.items.mean[:, :-1]
