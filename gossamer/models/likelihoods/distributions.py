"""The Pyro distribution of censored values."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import torch
from pyro.distributions import Normal, TorchDistribution
from torch import Tensor
from torch.distributions import constraints
from torch.special import log_ndtr

from gossamer.arrays import Array


class CensoredNormal(TorchDistribution):
    """A rising function of a normal variable. The last three arguments are those of `Censored`."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.real

    def __init__(
        self,
        mean: Tensor,
        sd: Tensor,
        ends: Array,
        placed: Callable[[Array], tuple[Array, Array, Array]],
        decoded: Callable[[Array], Array],
    ) -> None:
        self.latent, self.ends, self.placed, self.decoded = Normal(mean, sd), ends, placed, decoded
        super().__init__(self.latent.batch_shape, validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> "CensoredNormal":
        """Pyro's own would hide `icdf`, and leave a plate's means to be estimated by sampling."""
        latent = self.latent.expand(batch_shape)
        return CensoredNormal(latent.loc, latent.scale, self.ends, self.placed, self.decoded)

    def _values(self, latent: Tensor) -> Tensor:
        return latent.new_tensor(self.decoded(latent.numpy(force=True)))

    def sample(self, sample_shape: torch.Size | list[int] | tuple[int, ...] = ()) -> Tensor:
        return self._values(self.latent.sample(sample_shape))

    def icdf(self, value: Tensor) -> Tensor:
        return self._values(self.latent.icdf(value))

    def log_prob(self, value: Tensor) -> Tensor:
        ranges, latent, log_slopes = self.placed(value.numpy(force=True))
        mean, sd, first = self.latent.loc, self.latent.scale, ranges.clip(0)
        low, high = ((mean.new_tensor(self.ends[at]) - mean) / sd for at in (first, first + 1))
        # On the lower side of the mean, small tails keep their digits.
        upper = low + high > 0
        near = log_ndtr(torch.where(upper, -low, high))
        far = log_ndtr(torch.where(upper, -high, low))
        within = near + torch.log(-torch.expm1(far - near))
        density = self.latent.log_prob(mean.new_tensor(latent)) + mean.new_tensor(log_slopes)
        return torch.where(mean.new_tensor(ranges) < 0, density, within)
