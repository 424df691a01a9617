"""VBPCA's mean-field guide in Pyro."""

from dataclasses import replace

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from gossamer.inference.pyro.modules import (
    Guide,
    LocalModule,
    Pairs,
    array,
    parameter,
    rows_of,
    tensor,
)
from gossamer.models.vbpca.distributions import ShearedNormal
from gossamer.models.vbpca.model import GaussianVertices, VBPCAModel
from gossamer.models.vbpca.posterior import VBPCAPosterior, VBPCASide, VertexPrior


class GaussianGuide(LocalModule):
    """One Gaussian for each vertex of a side, and one for each coordinate's coefficients.

    Attributes
    ----------
    mean, spread : Tensor
        As in `VBPCASide`. A full `spread` is learned through its Cholesky root, whose diagonal is
        `scale` and whose other entries are `shear` times their row's scale.
    coefficients : Tensor, shape (F, rank + 1)
        As in `VertexPrior`, which also gives their covariance.
    """

    def __init__(self, name: str, side: VBPCASide) -> None:
        super().__init__()
        self.name, self.diagonal, self.features = name, side.diagonal, side.features
        free = side.prior.variances > 0
        self.mean = parameter(side.mean * free)
        if side.diagonal:
            scale = np.sqrt(np.where(free, side.spread, 1.0))
        else:
            root = np.where(free[:, None], side.cholesky(), np.eye(len(free)))
            scale = np.diagonal(root, axis1=1, axis2=2)
            below = np.tril_indices(len(free), -1)
            self.shear = parameter((root / scale[..., None])[:, below[0], below[1]])
        self.scale = parameter(scale, constraints.positive)
        self.coefficients = parameter(side.prior.coefficients)
        self._hold_coefficient_root(side.prior)

    def _hold_coefficient_root(self, prior: VertexPrior) -> None:
        # An absent term's place is kept by a standard normal, as in the model.
        absent = np.eye(len(prior.gram)) * (prior.relevance.T == 0)[:, None]
        unit = np.linalg.cholesky(prior.coefficient_posterior()[0] + absent)[prior.groups]
        root = np.sqrt(prior.variances)[:, None, None] * unit
        root = np.where(prior.present[..., None], root, np.eye(len(prior.gram)))
        self.hold(coefficient_root=root)

    def _full(self, rows: Tensor | None) -> ShearedNormal:
        return ShearedNormal(*(rows_of(part, rows) for part in (self.mean, self.scale, self.shear)))

    @property
    def spread(self) -> Tensor:
        if self.diagonal:
            return torch.square(self.scale)
        root = self._full(None).scale_tril
        a, b = torch.tril_indices(*root.shape[1:])
        return (root @ root.mT)[:, a, b]

    def forward(self, rows: Tensor | None = None) -> None:
        with pyro.plate(f"{self.name}_coordinates", len(self.coefficient_root), dim=-1):
            guide = dist.MultivariateNormal(self.coefficients.T, scale_tril=self.coefficient_root)
            pyro.sample(f"{self.name}_coefficients", guide)
        with pyro.plate(f"{self.name}s", len(self.features), subsample=rows, dim=-1):
            if self.diagonal:
                mean, scale = rows_of(self.mean, rows), rows_of(self.scale, rows)
                vertices = dist.Normal(mean, scale).to_event(1)
            else:
                vertices = self._full(rows)
            pyro.sample(f"{self.name}_vector", vertices)

    @torch.no_grad()
    def settle(self, vertices: GaussianVertices) -> None:
        """Regress the means on the features."""
        prior = vertices.prior()
        crosses = array(vertices.features.T @ (self.mean * vertices.free))
        best = np.einsum("kfg,gk->fk", prior.coefficient_posterior()[0][prior.groups], crosses)
        self.coefficients_unconstrained.copy_(tensor(best))
        self._hold_coefficient_root(prior)

    @torch.no_grad()
    def side(self, vertices: GaussianVertices) -> VBPCASide:
        free = array(vertices.free)
        kept = free if self.diagonal else np.outer(free, free)[np.tril_indices(len(free))]
        coefficients = array(self.coefficients * vertices.present.T)
        mean, spread = array(self.mean) * free, array(self.spread) * kept
        prior = replace(vertices.prior(), coefficients=coefficients)
        return VBPCASide(prior, self.features, mean.astype(np.float32), spread.astype(np.float32))


class VBPCAGuide(Guide):
    """The guide of `VBPCAModel`, with the same arguments and latent sites.

    Attributes
    ----------
    users, items : GaussianGuide
    weights : Tensor, shape (users, 2)
        The gamma shape and rate of each user's noise weight, if the model has those.
    """

    def __init__(self, posterior: VBPCAPosterior) -> None:
        super().__init__()
        self.users = GaussianGuide("user", posterior.users)
        self.items = GaussianGuide("item", posterior.items)
        self.weighted = posterior.likelihood.weighted
        if self.weighted:
            self.weights = parameter(posterior.weights, constraints.positive)
        else:
            self.hold(weights=posterior.weights)

    def forward(self, users: Tensor | None = None, pairs: Pairs | None = None) -> None:
        self.users(users)
        self.items()
        self._draw_weights(users)

    def draw_users(self) -> None:
        self.users(None)
        self._draw_weights(None)

    def _draw_weights(self, users: Tensor | None) -> None:
        if self.weighted:
            with pyro.plate("user_noise", len(self.users.features), subsample=users, dim=-1):
                pyro.sample("user_weight", dist.Gamma(*rows_of(self.weights, users).T))

    def settled(self) -> list[Tensor]:
        # Features are nearly collinear, which gradient steps handle badly.
        return [side.coefficients_unconstrained for side in (self.users, self.items)]

    def settle(self, model: VBPCAModel) -> None:
        self.users.settle(model.users)
        self.items.settle(model.items)

    def posterior(self, model: VBPCAModel) -> VBPCAPosterior:
        weights = array(self.weights)
        if self.weighted:  # the predictive variance needs a shape above 1
            weights *= np.maximum(1.5 / weights[:, :1], 1)
        sides = self.users.side(model.users), self.items.side(model.items)
        return VBPCAPosterior(*sides, model.learned_likelihood(), weights)
