"""VBPCA's side of the Pyro and ArviZ interfaces."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit, log_expit

from gossamer import models
from gossamer.arrays import Array
from gossamer.estimators.bayesian import BayesianFit
from gossamer.inference.loop import Trace
from gossamer.inference.nuts_summary import vbpca_summary
from gossamer.models.draws import Draws, gaussian_draws
from gossamer.models.vbpca_posterior import VBPCAPosterior, VBPCASide

# All factors at 0 is a local optimum. A narrow guide and little noise lead SVI away from it.
_FIRST_MEAN, _FIRST_VARIANCE, _FIRST_NOISE = 0.3, 1e-3, 0.1


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class VBPCABayes(BayesianFit):
    """Draws are on the scale of f: log odds, or standardised values."""

    posterior: VBPCAPosterior
    trace: Trace

    _names: ClassVar = "factors", "bias", "f"
    _observes_all_pairs: ClassVar = False

    def model(self, kind: Any = None) -> Any:
        """Return a new `gossamer.models.VBPCAModel` of this data, or one of the subclass `kind`."""
        return (kind or models.VBPCAModel)(self.posterior, self.seen)

    def guide(self) -> Any:
        """Return a new `gossamer.models.VBPCAGuide` that holds this posterior."""
        return models.VBPCAGuide(self.posterior)

    @property
    def _traces(self) -> tuple[Trace, ...]:
        return (self.trace,)

    def _with(self, posteriors: list[Any], traces: list[Trace]) -> Self:
        return replace(self, posterior=posteriors[0], trace=traces[0], _shared={})

    def _scrambled(self, rng: np.random.Generator) -> VBPCAPosterior:
        def side(old: VBPCASide) -> VBPCASide:
            size = old.mean.shape[1]
            spread = np.ones(size) if old.diagonal else np.eye(size)[np.tril_indices(size)]
            mean = rng.normal(0, _FIRST_MEAN, old.mean.shape)
            return replace(old, mean=mean, spread=np.tile(_FIRST_VARIANCE * spread, (len(mean), 1)))

        first = self.posterior
        weights = first.weights_with_prior()[-1] + self.seen.user_degrees[:, None] / 2
        likelihood = first.likelihood
        likelihood = likelihood if likelihood.logistic else replace(likelihood, noise=_FIRST_NOISE)
        return VBPCAPosterior(side(first.users), side(first.items), likelihood, weights)

    def _guide_draws(
        self, users: Array, items: Array, count: int, rng: np.random.Generator
    ) -> Draws:
        posterior, weights = self.posterior, np.ones((count, len(users)))
        left = gaussian_draws(posterior.users.take(users, features=False), count, rng)
        right = gaussian_draws(posterior.items.take(items, features=False), count, rng)
        if posterior.likelihood.weighted:
            shape, rate = posterior.weights[users].T
            weights = rng.standard_gamma(shape, weights.shape) / rate
        return Draws(left, right, weights)

    def _from_sites(self, sites: dict[str, Array]) -> tuple[Draws, VBPCAPosterior]:
        users = sites["user_vector"] * (self.posterior.users.prior.variances > 0)
        weights = sites.get("user_weight", np.ones(users.shape[:2]))
        return vbpca_summary(Draws(users, sites["item_vector"], weights), self.posterior)

    def _pair_terms(self, left: Array, right: Array) -> Array:
        product = np.einsum("pk,pk->p", left[:, :-1], right[:, :-1])
        return np.asarray(self.posterior.likelihood.offset + left[:, -1] + right[:, -1] + product)

    def _as_score(self, terms: Array) -> Array:
        return self.posterior.likelihood.center + self.posterior.likelihood.scale * terms

    def _noise_sd(self, weights: Array) -> Array:
        return self.posterior.likelihood.scale * np.sqrt(self.posterior.likelihood.noise / weights)

    def _observed(self, values: Array, present: Array) -> Array:
        return (values > 0).astype(float) if self.posterior.likelihood.logistic else values

    def _replicate(self, terms: Array, weights: Array, rng: np.random.Generator) -> Array:
        if self.posterior.likelihood.logistic:
            return np.asarray(rng.random(terms.shape) < expit(terms), float)
        return rng.normal(self._as_score(terms), self._noise_sd(weights))

    def _log_likelihood(self, terms: Array, weights: Array, observed: Array) -> Array:
        if self.posterior.likelihood.logistic:
            return np.asarray(log_expit((2 * observed - 1) * terms))
        sd = self._noise_sd(weights)
        errors = (observed - self._as_score(terms)) / sd
        return np.asarray(-(errors**2 + np.log(2 * np.pi)) / 2 - np.log(sd))
