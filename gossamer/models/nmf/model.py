"""The sparse NMF as a Pyro model."""

from typing import Any, ClassVar, Self

import numpy as np
import pyro
import torch
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.errors import GossamerError
from gossamer.inference.draws import Draw
from gossamer.inference.pyro.modules import EdgeModel, Pairs
from gossamer.inference.pyro.products import pair_products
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

    owners: ClassVar = {
        "user_popularity": "user",
        "user_affinity": "user",
        "item_popularity": "item",
        "item_affinity": "item",
    }

    def __init__(self, posterior: NMFPosterior, data: Interactions, binary: bool) -> None:
        likelihood = Presence() if binary else Poisson()
        super().__init__(data, likelihood.events(data.values))
        users, items = posterior.users, posterior.items
        self.likelihood, self.binary = likelihood, binary
        self.users = GGPVertices("user", data.n_users, users.prior, users.other_mass)
        self.items = GGPVertices("item", data.n_items, items.prior, items.other_mass)
        self.stock_sides = [self.users, self.items]  # to tell if a subclass replaces one

    def distribution(self, rate: Tensor) -> TorchDistributionMixin:
        """Return the distribution of the pairs' values."""
        values: TorchDistributionMixin = self.likelihood.distribution(rate)
        return values

    def masses(self, users: Tensor | None) -> tuple[Tensor, Tensor]:
        """Sample both sides' popularities and affinities, and return their products."""
        item_mass = self.items(exposure=self.users.leftover_mass)
        user_mass = self.users(users, item_mass.sum(-2, keepdim=True) + self.items.leftover_mass)
        pyro.factor("unseen_silence", -self.users.leftover_mass @ self.items.leftover_mass)
        return user_mass, item_mass

    def forward(self, users: Tensor | None = None, pairs: Pairs | None = None) -> Tensor:
        masses = self.masses(users) if self.given_f is None else None
        with self.edges(users, pairs) as (user, item, value):
            rate = pair_products(masses[0], user, masses[1], item) if masses else self.given_f
            assert rate is not None
            rate = pyro.deterministic("rate", rate + LEAST_RATE, event_dim=0)
            if value is not None:
                pyro.factor("not_silent", rate)
            drawn: Tensor = pyro.sample("value", self.distribution(rate), obs=value)
        return drawn

    def for_users(self, posterior: NMFPosterior, data: Interactions, values: Array) -> Self:
        model = super().for_users(posterior, data, values)
        model.users.count = data.n_users
        return model

    def sites(self, draw: Draw, posterior: NMFPosterior) -> dict[str, Array]:
        users, items = (
            np.maximum(side, LEAST_RATE, dtype=float) for side in (draw.users, draw.items)
        )
        return {
            "user_popularity": users[:, -1],
            "user_affinity": users[:, :-1],
            "item_popularity": items[:, -1],
            "item_affinity": items[:, :-1],
        }

    def check(self, nodes: dict[str, Any]) -> None:
        drawn = nodes["value"]
        silence = drawn["fn"].log_prob(torch.zeros_like(drawn["value"]))
        if not torch.allclose(silence, -nodes["rate"]["value"], rtol=1e-3, atol=1e-6):
            raise GossamerError(
                "This likelihood does not give 0 the chance exp(-rate). The pairs without an edge "
                "are summed by that rule, so the fit would be wrong."
            )

    def hide(self, sites: dict[str, Tensor], hidden: Array) -> dict[str, Tensor]:
        popularity = sites["item_popularity"].masked_fill(torch.tensor(hidden), LEAST_RATE)
        return sites | {"item_popularity": popularity}
