"""VBPCA with its hyperpriors: the Pyro model that the Gibbs chains sample."""

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor

from gossamer.data import Interactions
from gossamer.inference.pyro.modules import Pairs, rows_of, tensor
from gossamer.models.likelihoods import Table
from gossamer.models.likelihoods.gaussian import SHAPE_LIMITS
from gossamer.models.vbpca.hyperprior import Hyperprior
from gossamer.models.vbpca.model import GaussianVertices, VBPCAModel
from gossamer.models.vbpca.posterior import VBPCAPosterior, VBPCASide, thinness
from gossamer.models.vbpca.prior import first_relevance


class HierarchicalVertices(GaussianVertices):
    """`GaussianVertices` whose variances and relevance are sites, and whose thin ones vary more."""

    def __init__(self, name: str, side: VBPCASide, edge_ends: Tensor, law: Hyperprior) -> None:
        super().__init__(name, side, ard=name == "item")
        del self.variances, self.relevance
        degrees, gram = np.bincount(edge_ends, minlength=len(side.mean)), side.prior.gram
        self.law, units = law, first_relevance(gram[0, 0], gram)[1:, None]
        self.hold(spreads=side.prior.spreads(thinness(degrees)), units=units)

    def _log_normal(self, site: str, median: float) -> Tensor:
        drawn: Tensor = pyro.sample(site, dist.LogNormal(tensor(median).log(), self.law.log_sd))
        return drawn[None]

    def hyperparameters(self) -> tuple[Tensor, Tensor]:
        law, factors, bias = self.law, self.first_variances[:-1], self.first_variances[-1:]
        if self.learned[:-1].any():
            shares = dist.Dirichlet(torch.full_like(factors, law.concentration / len(factors)))
            total = self._log_normal("factor_variance", law.factor_median)
            factors = total * pyro.sample("factor_shares", shares)
        if self.learned[-1]:
            bias = self._log_normal(f"{self.name}_bias_variance", law.bias_median)
        shape, mean = tensor(law.relevance)
        belief = dist.Gamma(shape, shape / mean).expand([2]).to_event(1)
        shared = pyro.sample(f"{self.name}_relevance_scale", belief)
        scales = torch.vstack([mean.expand(2), self.units * shared])
        scales[len(scales) - self.first.covariates :, 1] = law.covariate_scale
        belief = dist.InverseGamma(shape, scales)
        return torch.cat([factors, bias]), pyro.sample(f"{self.name}_relevance", belief.to_event(2))

    def sds(self, variances: Tensor, rows: Tensor | None) -> Tensor:
        return (variances * rows_of(self.spreads, rows)).sqrt()


class HierarchicalVBPCAModel(VBPCAModel):
    """`VBPCAModel` without parameters. Get one from `fit.chain_model()`. These sites are new:

    ================================================  ==================================
    Site                                              Shape
    ================================================  ==================================
    "factor_variance", "factor_shares"                (), (rank,)
    "user_bias_variance", "item_bias_variance"        ()
    "user_relevance", "item_relevance"                (F, 2)
    "user_relevance_scale", "item_relevance_scale"    (2,)
    "noise", "log_noise_shape", if there is noise     ()
    "column_weight", in a table                       (columns,)
    ================================================  ==================================
    """

    def __init__(self, posterior: VBPCAPosterior, data: Interactions) -> None:
        super().__init__(posterior, data)
        self.law = Hyperprior.of(self.first)
        self.users = HierarchicalVertices("user", posterior.users, self.edge_user, self.law)
        self.items = HierarchicalVertices("item", posterior.items, self.edge_item, self.law)
        for name in self._noise_names():
            delattr(self, name)

    def _noise_names(self) -> set[str]:
        return self.first.parameters().keys() & {"noise", "noise_shape"}

    def forward(self, users: Tensor | None = None, pairs: Pairs | None = None) -> Tensor:
        table = isinstance(self.first, Table)
        if table or "noise" in self._noise_names():
            self.noise = pyro.sample("noise", dist.InverseGamma(*tensor(self.law.noise)))
        if table or self.first.weighted:
            belief = dist.Uniform(*tensor(SHAPE_LIMITS).log())
            self.noise_shape = shape = pyro.sample("log_noise_shape", belief).exp()
        if table:
            with pyro.plate("columns", self.n_items, dim=-1):
                self.column_weights = pyro.sample("column_weight", dist.Gamma(shape, shape))
        return super().forward(users, pairs)

    def distribution(self, f: Tensor, weight: Tensor | float) -> TorchDistributionMixin:
        if isinstance(fitted := self._likelihood(), Table):
            # The weight takes out the columns' fitted noise, and puts in the drawn one.
            precisions = rows_of(self.column_weights, self.pair_item) / self.noise
            weight = precisions * tensor(fitted.latent_variances())
        return super().distribution(f, weight)
