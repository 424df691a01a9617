"""The sparse NMF as a Pyro model."""

import pyro
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor

from gossamer.data import Interactions
from gossamer.inference.pyro_modules import (
    EdgeModel,
    Pairs,
)
from gossamer.models.ggp.model import GGPVertices
from gossamer.models.likelihoods.poisson import Poisson, Presence
from gossamer.models.nmf.posterior import NMFPosterior

LEAST_RATE = 1e-200  # keeps the logarithm of a rate finite when draws underflow


class NMFModel(EdgeModel):
    """Every pair has ``Poisson(rate)`` events, where the rate is the dot product of their masses.

    Get one from `fit.model()`, and call it as `EdgeModel` says. The pairs without an edge are never
    listed: all pairs pay ``-rate`` through each side's total mass, and the edges get theirs back.
    An override of `distribution` must therefore keep the chance of 0 at ``exp(-rate)``.

    =======================================  ========
    Site                                     Shape
    =======================================  ========
    "user_popularity", "item_popularity"     (n,)
    "user_affinity", "item_affinity"         (n, K)
    "rate", "value"                          (edges,)
    =======================================  ========

    Parameters
    ----------
    posterior : NMFPosterior
        It gives the priors, and the posterior of the unseen vertices.
    data : Interactions
        Every vertex must have an edge, or its posterior is improper.
    binary : bool
        Whether only the presence of events is observed.
    """

    def __init__(self, posterior: NMFPosterior, data: Interactions, binary: bool) -> None:
        likelihood = Presence() if binary else Poisson()
        super().__init__(data, likelihood.events(data.values))
        users, items = posterior.users, posterior.items
        self.likelihood, self.binary = likelihood, binary
        self.users = GGPVertices("user", data.n_users, users.prior, users.other_mass)
        self.items = GGPVertices("item", data.n_items, items.prior, items.other_mass)

    def distribution(self, rate: Tensor) -> TorchDistributionMixin:
        """Return the distribution of the pairs' values."""
        values: TorchDistributionMixin = self.likelihood.distribution(rate)
        return values

    def forward(self, users: Tensor | None = None, pairs: Pairs | None = None) -> Tensor:
        item_mass = self.items(exposure=self.users.leftover_mass)
        user_mass = self.users(users, item_mass.sum(-2, keepdim=True) + self.items.leftover_mass)
        pyro.factor("unseen_silence", -self.users.leftover_mass @ self.items.leftover_mass)
        with self.edges(users, pairs) as (user, item, value):
            parts = user_mass.index_select(-2, user) * item_mass.index_select(-2, item)
            rate = pyro.deterministic("rate", parts.sum(-1) + LEAST_RATE, event_dim=0)
            if value is not None:
                pyro.factor("not_silent", rate)
            drawn: Tensor = pyro.sample("value", self.distribution(rate), obs=value)
        return drawn
