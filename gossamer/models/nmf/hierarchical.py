"""The sparse NMF with its hyperpriors: the Pyro model that the Gibbs chains sample."""

from collections.abc import Container

import numpy as np
import pyro
import pyro.distributions as dist
from torch import Tensor

from gossamer.data import Interactions
from gossamer.errors import GossamerError
from gossamer.inference.pyro.modules import array, tensor
from gossamer.models.ggp.model import GGPVertices, LevyMeasure, expected_seen
from gossamer.models.ggp.process import GGP, LEAST_SIGMA
from gossamer.models.nmf.gibbs import SampledFields
from gossamer.models.nmf.model import NMFModel
from gossamer.models.nmf.posterior import NMFPosterior

_ROUNDS = 50  # in which the two leftover masses settle on each other


def _hyperparameters(side: GGPVertices, learned: Container[str]) -> dict[str, Tensor]:
    """Sample the `learned` fields of a side's `GGP`, and keep the others."""
    usual = {name: tensor(value) for name, value in vars(side.prior).items()}
    priors = {
        "sigma": dist.Uniform(tensor(LEAST_SIGMA), tensor(1)),
        "tau": dist.LogNormal(usual["tau"].log(), 1.0),
        "size": dist.LogNormal(usual["size"].log(), 1.0).mask(False),
        "shape": dist.LogNormal(usual["shape"].log(), 1.0),
    }
    drawn = {
        name: pyro.sample(f"{side.name}_{name}", prior) if name in learned else usual[name]
        for name, prior in priors.items()
    }
    # These make sigma a truncated normal, and log size flat.
    belief = dist.Normal(usual["sigma"], 1.0).log_prob(drawn["sigma"]) - drawn["size"].log()
    pyro.factor(f"{side.name}_hyperprior", belief)
    return drawn | {"rate": drawn["shape"]}


class HierarchicalNMFModel(NMFModel):
    """`NMFModel`, with the `learned` fields of each side's process as sites, such as "user_sigma".

    Sigma, log tau and log shape have normal priors of sd 1 about the values in `posterior`, and log
    size has a flat one. The unseen vertices' mean-field posterior follows the sites.
    """

    def __init__(
        self, posterior: NMFPosterior, data: Interactions, binary: bool, learned: SampledFields
    ) -> None:
        super().__init__(posterior, data, binary)
        self.learned, self.rank = learned, len(posterior.items.other_mass)

    def _vertices(self, side: GGPVertices, law: dict[str, Tensor]) -> Tensor:
        popularity = LevyMeasure(law["sigma"], law["tau"], law["size"])
        affinity = dist.Gamma(law["shape"], law["rate"]).expand([self.rank]).to_event(1)
        with pyro.plate(f"{side.name}s", side.count, dim=-1):
            x: Tensor = pyro.sample(f"{side.name}_popularity", popularity)
            return x[:, None] * pyro.sample(f"{side.name}_affinity", affinity)

    def masses(self, users: Tensor | None) -> tuple[Tensor, Tensor]:
        if users is not None:
            raise GossamerError("The model with hyperpriors takes no minibatch of users.")
        laws = list(map(_hyperparameters, (self.users, self.items), self.learned))
        user_mass, item_mass = map(self._vertices, (self.users, self.items), laws)
        seen, leftover = (user_mass.sum(0), item_mass.sum(0)), np.zeros((2, self.rank))
        priors = [GGP(**{name: value.item() for name, value in law.items()}) for law in laws]
        for own, other in ((0, 1), (1, 0)) * _ROUNDS:
            gradient = priors[own].unseen(array(seen[other]) + leftover[other])[1]
            leftover[own] = priors[own].size * gradient
        # The factor is stationary in the leftover masses, so they need no gradient.
        unseen = tensor(leftover)
        unseen_users = expected_seen(seen[1] + unseen[1], **laws[0])
        unseen_items = expected_seen(seen[0] + unseen[0], **laws[1])
        pairs = seen[0] @ seen[1] - unseen[0] @ unseen[1]  # the unseen ones are in both terms above
        pyro.factor("silence", -(unseen_users + unseen_items + pairs))
        return user_mass, item_mass
