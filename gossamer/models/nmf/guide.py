"""The sparse NMF's mean-field guide in Pyro."""

from dataclasses import replace

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from gossamer.arrays import Array
from gossamer.inference.pyro.modules import (
    Guide,
    LocalModule,
    Pairs,
    array,
    parameter,
    rows_of,
    tensor,
)
from gossamer.models.ggp.model import GGPVertices, expected_log
from gossamer.models.likelihoods.poisson import log_expm1
from gossamer.models.nmf.model import LEAST_RATE, NMFModel
from gossamer.models.nmf.posterior import NMFPosterior, NMFSide


class GammaGuide(LocalModule):
    """Independent gamma distributions for a side's popularities and affinities.

    The parameters `counts`, `popularity` and `other_mass` are those of `NMFSide`. A vertex's counts
    must add up to more than sigma, so they are learned through their `excess` over a floor.
    """

    def __init__(self, name: str, side: NMFSide) -> None:
        super().__init__()
        self.name, self.prior, self.count = name, side.prior, len(side.popularity)
        # Halfway from sigma to the one event that every vertex has. Nearer to sigma, noisy steps
        # reach popularities that underflow, and never come back.
        self.floor = max((1 + side.prior.sigma) / 2, 0.0)
        excess = side.counts * np.maximum(1 - self.floor / (side.events + 1e-12), 1e-3)[:, None]
        self.excess = parameter(np.maximum(excess, 1e-12), constraints.positive)
        self.popularity = parameter(side.popularity, constraints.positive)
        self.other_mass = parameter(side.other_mass, constraints.positive)

    @property
    def counts(self) -> Tensor:
        return self._counts(None)

    def _counts(self, rows: Tensor | None) -> Tensor:
        excess = rows_of(self.excess, rows)
        return excess * (1 + self.floor / excess.sum(-1, keepdim=True))

    def forward(self, rows: Tensor | None = None) -> tuple[Tensor, dist.Gamma, Tensor, dist.Gamma]:
        """Return the popularities and their distribution, and then the same for the affinities."""
        counts, mean = self._counts(rows), rows_of(self.popularity, rows)
        shape = counts.sum(-1) - self.prior.sigma
        popularity = dist.Gamma(shape, shape / mean)
        rate = self.prior.rate + mean[:, None] * self.other_mass
        affinity = dist.Gamma(self.prior.shape + counts, rate)
        with pyro.plate(f"{self.name}s", self.count, subsample=rows, dim=-1):
            x = pyro.sample(f"{self.name}_popularity", popularity)
            theta = pyro.sample(f"{self.name}_affinity", affinity.to_event(1))
        return x, popularity, theta, affinity

    def side(self, vertices: GGPVertices) -> NMFSide:
        counts, popularity, other_mass = map(array, (self.counts, self.popularity, self.other_mass))
        return NMFSide(vertices.prior, counts.astype(np.float32), popularity, other_mass)

    @torch.no_grad()
    def settle(self, vertices: GGPVertices, other_mass: Array, learn_size: bool) -> None:
        """Follow the other side's mass, and let the model's unseen vertices do the same."""
        prior = vertices.prior
        if learn_size:
            prior = replace(prior, size=self.count / prior.unseen(other_mass)[0])
        vertices.reset(prior, other_mass)
        self.other_mass_unconstrained.copy_(tensor(np.log(other_mass)))


class NMFGuide(Guide):
    """The guide of `NMFModel`, with the same arguments and latent sites.

    Attributes
    ----------
    users, items : GammaGuide
    learn_sizes : (bool, bool)
        Whether `settle` may change the size of the users' and of the items' process.
    """

    def __init__(
        self,
        posterior: NMFPosterior,
        allocate: NMFModel | None = None,
        learn_sizes: tuple[bool, bool] = (True, True),
    ) -> None:
        """With `allocate`, also divide that model's events among the components.

        Coordinate ascent does so. It lowers the ELBO by a divergence, and makes it conjugate.
        """
        super().__init__()
        self.users = GammaGuide("user", posterior.users)
        self.items = GammaGuide("item", posterior.items)
        self.learn_sizes = learn_sizes
        self._allocated = [] if allocate is None else [allocate]  # a list hides it from torch

    def forward(self, users: Tensor | None = None, pairs: Pairs | None = None) -> None:
        items, people = self.items(), self.users(users)
        for model in self._allocated if pairs is None else ():
            with model.edges(users, None) as (user, item, value):
                drawn, expected = (
                    left.index_select(-2, user) + right.index_select(-2, item)
                    for left, right in zip(_log_masses(*people), _log_masses(*items), strict=True)
                )
                divergence = _allocation_divergence(
                    drawn, expected, None if model.binary else value
                )
                pyro.factor("allocation", divergence, has_rsample=True)

    def draw_users(self) -> None:
        self.users()

    def settled(self) -> list[Tensor]:
        return [side.other_mass_unconstrained for side in (self.users, self.items)]

    def settle(self, model: NMFModel) -> None:
        self.users.settle(model.users, self.items.side(model.items).mass, self.learn_sizes[0])
        self.items.settle(model.items, self.users.side(model.users).mass, self.learn_sizes[1])

    def posterior(self, model: NMFModel) -> NMFPosterior:
        return NMFPosterior(self.users.side(model.users), self.items.side(model.items))


def _log_masses(
    x: Tensor, popularity: dist.Gamma, theta: Tensor, affinity: dist.Gamma
) -> tuple[Tensor, Tensor]:
    """Return log(x theta) as drawn, and its expectation."""
    expected = expected_log(popularity)[..., None] + expected_log(affinity)
    return x.log()[..., None] + theta.log(), expected


def _allocation_divergence(drawn: Tensor, expected: Tensor, counts: Tensor | None) -> Tensor:
    """Return each edge's KL from the guide's events by component to their exact conditional.

    Both are independent Poisson counts given their total, or given that it is above 0 if `counts`
    is None. `expected` holds the guide's log rates and `drawn` the exact ones, shape (edges, K).
    """
    log_rate, log_guess = drawn.logsumexp(-1), expected.logsumexp(-1)
    per_event = (expected.softmax(-1) * (expected - drawn)).sum(-1)
    if counts is not None:
        return counts * (per_event + log_rate - log_guess)
    rate, guess = log_rate.exp() + LEAST_RATE, log_guess.exp() + LEAST_RATE
    odds: Tensor = log_expm1(rate) - log_expm1(guess)
    return guess / -torch.expm1(-guess) * per_event + odds
