"""The generalized gamma process as a building block for Pyro models."""

from typing import Any, ClassVar

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.distributions.torch_distribution import TorchDistributionMixin
from torch import Tensor
from torch.distributions import constraints, register_kl
from torch.distributions.utils import broadcast_all

from gossamer.arrays import Array
from gossamer.inference.pyro.modules import LocalModule, tensor
from gossamer.models.ggp.process import GGP, GRID, STEP

Shape = torch.Size | list[int] | tuple[int, ...]


class LevyMeasure(dist.TorchDistribution):
    """The intensity ``size * x**(-1 - sigma) * exp(-tau * x) / Gamma(1 - sigma)`` of popularities.

    It is the prior term of a vertex that has an edge, and is no probability distribution. `sample`
    is a stand-in that lets Pyro trace and initialise a model: it draws the popularity at the end of
    a random event, not a process. For those, see `gossamer.simulate.graphex`.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {
        "sigma": constraints.less_than(1.0),
        "tau": constraints.positive,
        "size": constraints.positive,
    }
    support = constraints.positive

    def __init__(
        self,
        sigma: Tensor | float,
        tau: Tensor | float,
        size: Tensor | float,
        validate_args: bool | None = None,
    ) -> None:
        self.sigma, self.tau, self.size = broadcast_all(sigma, tau, size)
        super().__init__(self.sigma.shape, validate_args=validate_args)

    def expand(self, batch_shape: Shape, _instance: object = None) -> "LevyMeasure":
        sigma, tau, size = (each.expand(batch_shape) for each in (self.sigma, self.tau, self.size))
        return LevyMeasure(sigma, tau, size, validate_args=False)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        drawn: Tensor = dist.Gamma(1 - self.sigma, self.tau).sample(sample_shape)
        return drawn

    def log_prob(self, value: Tensor) -> Tensor:
        return self.log_intensity(value, value.log())

    def log_intensity(self, x: Tensor, log_x: Tensor) -> Tensor:
        """This is linear in x and log x, so it also takes their expectations."""
        constant = self.size.log() - torch.lgamma(1 - self.sigma)
        result: Tensor = constant - (1 + self.sigma) * log_x - self.tau * x
        return result


def expected_log(gamma: dist.Gamma) -> Tensor:
    return torch.digamma(gamma.concentration) - torch.log(gamma.rate)


@register_kl(dist.Gamma, LevyMeasure)  # type: ignore[untyped-decorator]
def _kl(guide: dist.Gamma, prior: LevyMeasure) -> Tensor:
    divergence: Tensor = -guide.entropy() - prior.log_intensity(guide.mean, expected_log(guide))
    return divergence


def expected_seen(
    mass: Tensor, sigma: Tensor, tau: Tensor, size: Tensor, shape: Tensor, rate: Tensor
) -> Tensor:
    """Return how many vertices get an edge: size times the psi of `GGP.unseen`, differentiably."""
    x = tensor(GRID) / tau
    weights = STEP * x * LevyMeasure(sigma, tau, size).log_prob(x).exp()
    terms = weights * -torch.expm1(-shape * torch.log1p(x[:, None] * mass / rate).sum(-1))
    return terms[1:].sum() + terms[0] / -torch.expm1(-(1 - sigma) * STEP)


class GGPVertices(LocalModule):
    """One side of a sparse graph: its seen vertices as sites, and the unseen ones integrated out.

    Calling it samples "<name>_popularity", shape (n,), and "<name>_affinity", shape (n, K), in the
    plate "<name>s". The unseen vertices are too many to sample. They have a mean-field posterior
    of their own, which is the prior thinned by the chance to miss all of `other_mass`.

    Parameters
    ----------
    name : str
    count : int
        The number of vertices that have an edge.
    prior : GGP
    other_mass : ndarray, shape (K,)
        The other side's expected total mass.

    Attributes
    ----------
    leftover_mass : Tensor, shape (K,)
        The unseen vertices' expected mass.
    """

    def __init__(self, name: str, count: int, prior: GGP, other_mass: Array) -> None:
        super().__init__()
        self.name, self.count = name, count
        self.reset(prior, other_mass)

    def reset(self, prior: GGP, other_mass: Array) -> None:
        """Set the prior, and the unseen vertices' posterior."""
        self.prior = prior
        psi, gradient = prior.unseen(other_mass)
        self.hold(
            process=[prior.sigma, prior.tau, prior.size],
            affinity=np.outer([prior.shape, prior.rate], np.ones(len(other_mass))),
            leftover_mass=prior.size * gradient,
            unseen_divergence=prior.size * (psi - gradient @ other_mass),
        )

    def affinity_distribution(self) -> TorchDistributionMixin:
        """Return the prior of a seen vertex's affinities. Override this to change it."""
        prior: TorchDistributionMixin = dist.Gamma(*self.affinity.unbind()).to_event(1)
        return prior

    def forward(self, rows: Tensor | None = None, exposure: Tensor | None = None) -> Tensor:
        """Return popularity times affinity for some vertices, shape (..., rows, K).

        With `exposure`, shape (..., 1, K), each vertex also pays for missing that mass.
        """
        pyro.factor(f"unseen_{self.name}s", -self.unseen_divergence)
        with pyro.plate(f"{self.name}s", self.count, subsample=rows, dim=-1):
            popularity = pyro.sample(f"{self.name}_popularity", LevyMeasure(*self.process.unbind()))
            affinity = pyro.sample(f"{self.name}_affinity", self.affinity_distribution())
            mass: Tensor = popularity[..., None] * affinity
            if exposure is not None:
                pyro.factor(f"{self.name}_silence", -(mass * exposure).sum(-1))
        return mass
