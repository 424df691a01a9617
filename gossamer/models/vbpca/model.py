"""VBPCA as a Pyro model."""

from dataclasses import replace
from typing import ClassVar, Self

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor
from torch.distributions import constraints

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.inference.draws import Draw
from gossamer.inference.pyro.modules import (
    EdgeModel,
    LocalModule,
    Pairs,
    array,
    parameter,
    rows_of,
)
from gossamer.inference.pyro.products import pair_products
from gossamer.models.likelihoods.base import Likelihood
from gossamer.models.vbpca.distributions import IndependentNormal
from gossamer.models.vbpca.posterior import VBPCAPosterior, VBPCASide, VertexPrior


class GaussianVertices(LocalModule):
    """The prior of the users, or of the items: a regression on their features.

    A variance or a relevance of 0 means that a term is absent. Its place in the site is then kept
    by a standard normal, which nothing depends on.

    Attributes
    ----------
    variances : Tensor, shape (rank + 1,)
    relevance : Tensor, shape (F, 2)
        Both are learned, and are as in `VertexPrior`, with 1 in the place of 0. Without `ard`, the
        factors' variances stay as they are: only their product across the sides is identified.
    """

    def __init__(self, name: str, side: VBPCASide, *, ard: bool) -> None:
        super().__init__()
        features = side.features.astype(float)
        self.name, self.first = name, replace(side.prior, gram=features.T @ features)
        variances, relevance = side.prior.variances, side.prior.relevance
        self.variances = parameter(variances + (variances == 0), constraints.positive)
        self.relevance = parameter(relevance + (relevance == 0), constraints.positive)
        self.hold(
            features=features,
            first_variances=variances + (variances == 0),
            learned=side.prior.learned(ard),
            free=variances > 0,
            present=side.prior.present,
        )

    def distribution(self, mean: Tensor, sd: Tensor) -> TorchDistributionMixin:
        """Return the prior of each vertex's factors and bias. Override this to change it."""
        return IndependentNormal(dist.Normal(mean, sd), 1)

    def _variances(self) -> Tensor:
        return torch.where(self.learned > 0, self.variances, self.first_variances)

    def hyperparameters(self) -> tuple[Tensor, Tensor]:
        """Return the variances and the relevance."""
        return self._variances(), self.relevance

    def sds(self, variances: Tensor, rows: Tensor | None) -> Tensor:
        """Return the prior sds of some vertices' coordinates."""
        return variances.sqrt()

    def forward(self, rows: Tensor | None = None) -> Tensor:
        """Return the factors and the bias of some vertices, shape (..., rows, rank + 1)."""
        variances, relevance = self.hyperparameters()
        with pyro.plate(f"{self.name}_coordinates", len(variances), dim=-1):
            sd = (variances[:, None] * relevance.T[self.first.groups]) ** (self.present / 2)
            prior = IndependentNormal(dist.Normal(torch.zeros_like(sd), sd), 1)
            coefficients = pyro.sample(f"{self.name}_coefficients", prior) * self.present
        with pyro.plate(f"{self.name}s", len(self.features), subsample=rows, dim=-1):
            mean = rows_of(self.features, rows) @ coefficients.mT
            sds = self.sds(variances, rows)
            vectors = pyro.sample(f"{self.name}_vector", self.distribution(mean, sds))
        result: Tensor = vectors * self.free
        return result

    def prior(self) -> VertexPrior:
        """Return the learned variances and relevance as arrays, with the first coefficients."""
        variances = array(self._variances() * self.free)
        relevance = array(self.relevance) * (self.first.relevance > 0)
        return replace(self.first, variances=variances, relevance=relevance)


class VBPCAModel(EdgeModel):
    """A value depends on ``f = offset + user bias + item bias + user factors . item factors``.

    Get one from `fit.model()`, and call it as `EdgeModel` says. To change the likelihood, override
    `distribution`.

    ================================================  ==================================
    Site                                              Shape
    ================================================  ==================================
    "user_coefficients", "item_coefficients"          (rank + 1, F)
    "user_vector", "item_vector"                      (n, rank + 1): factors, then bias
    "user_weight", if each user has a noise level     (users,)
    "f", "value"                                      (edges,); an upvote is 1, else 0
    ================================================  ==================================

    Parameters
    ----------
    posterior : VBPCAPosterior
        It gives the features, and the first values of the hyperparameters.
    data : Interactions
    """

    owners: ClassVar = {
        "user_coefficients": "all",
        "item_coefficients": "all",
        "user_vector": "user",
        "user_weight": "user",
        "item_vector": "item",
    }

    def __init__(self, posterior: VBPCAPosterior, data: Interactions) -> None:
        valued, first = data.without_passes(keep_ids=True), posterior.likelihood
        super().__init__(valued, first.observed(valued.values, np.ones(len(valued), bool)))
        self.first, self.builds_on_stock = first, False  # if so, f is in the stock units
        self.users = GaussianVertices("user", posterior.users, ard=False)
        self.items = GaussianVertices("item", posterior.items, ard=True)
        for name, least in first.parameters().items():
            setattr(self, name, parameter(getattr(first, name), constraints.greater_than(least)))

    def distribution(self, f: Tensor, weight: Tensor | float) -> TorchDistributionMixin:
        """Return the distribution of the edges' values, given f and their users' noise weights."""
        self.builds_on_stock = True
        learned = {name: getattr(self, name) for name in self.first.parameters()}
        values: TorchDistributionMixin = self._likelihood().distribution(f, weight, **learned)
        return values

    def _likelihood(self) -> Likelihood:
        """Return that of the edges in the plate, or outside it that of all edges."""
        item = self.edge_item if self.pair_item is None else self.pair_item
        return self.first.at(item.numpy(force=True))

    def forward(self, users: Tensor | None = None, pairs: Pairs | None = None) -> Tensor:
        vectors = (self.users(users), self.items()) if self.given_f is None else None
        weights = None
        if self.first.weighted:
            with pyro.plate("user_noise", self.n_users, subsample=users, dim=-1):
                weights = pyro.sample("user_weight", dist.Gamma(self.noise_shape, self.noise_shape))
        with self.edges(users, pairs) as (user, item, value):
            f = self.given_f
            if vectors is not None:
                f = self.first.offset + _products(vectors[0], user, vectors[1], item)
                f = pyro.deterministic("f", f, event_dim=0)
            assert f is not None
            weight = 1.0 if weights is None else weights.index_select(-1, user)
            drawn: Tensor = pyro.sample("value", self.distribution(f, weight), obs=value)
        return drawn

    def for_users(self, posterior: VBPCAPosterior, data: Interactions, values: Array) -> Self:
        model = super().for_users(posterior, data, values)
        model.users.hold(features=posterior.users.features)
        return model

    def sites(self, draw: Draw, posterior: VBPCAPosterior) -> dict[str, Array]:
        return {
            "user_coefficients": posterior.users.prior.coefficients.T,
            "item_coefficients": posterior.items.prior.coefficients.T,
            "user_vector": draw.users,
            "user_weight": draw.weights,
            "item_vector": draw.items,
        }

    def closed_form_sds(self, posterior: VBPCAPosterior) -> dict[str, Array]:
        def sds(prior: VertexPrior) -> Array:
            units = 1 / (np.diag(prior.gram) + 1 / np.maximum(prior.relevance.T, 1e-12))
            return np.where(prior.present, prior.variances[:, None] * units[prior.groups], 1) ** 0.5

        users, items = posterior.users.prior, posterior.items.prior
        return {"user_coefficients": sds(users), "item_coefficients": sds(items)}

    def learned_likelihood(self) -> Likelihood:
        """Return the likelihood with the present values of its parameters."""
        learned = {name: getattr(self, name).item() for name in self.first.parameters()}
        return replace(self.first, **learned)


def _products(users: Tensor, user: Tensor, items: Tensor, item: Tensor) -> Tensor:
    """Return (factors, bias, 1) . (factors, 1, bias) for each pair."""
    left = torch.cat([users, torch.ones_like(users[..., :1])], -1)
    right = torch.cat([items[..., :-1], torch.ones_like(items[..., :1]), items[..., -1:]], -1)
    return pair_products(left, user, right, item)
