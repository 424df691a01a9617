"""Between likelihoods and Pyro: any distribution on arrays, and that of censored values."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from pyro.distributions import Normal, TorchDistribution
from scipy.special import ndtri
from torch import Tensor
from torch.distributions import constraints
from torch.special import log_ndtr

from gossamer.arrays import Array, joined_columns
from gossamer.inference.draws import ENDS
from gossamer.inference.pyro.coding import moments_of
from gossamer.inference.pyro.modules import array, running, tensor
from gossamer.models.likelihoods.quadrature import gauss_hermite
from gossamer.threads import spans

_NODES, _DRAWS, _PAIRS_AT_ONCE = 15, 400, 2048


class ArrayLaw:
    """A likelihood's `distribution`, given f and the noise weights as arrays."""

    def __init__(
        self, make: Callable[..., Any], f: Array, weights: Array | float, given: dict[str, float]
    ) -> None:
        self.law = make(tensor(f), tensor(weights), **{n: tensor(one) for n, one in given.items()})
        self.binary = self.law.support is constraints.boolean

    def log_probability(self, observed: Array) -> Array:
        return array(self.law.log_prob(tensor(observed)))

    def draw(self, seed: int) -> Array:
        with running(seed, "cpu"):
            return array(self.law.sample())


def predicted(law: Callable[[Array], ArrayLaw], mean: Array, variance: Array) -> dict[str, Array]:
    """Return the columns of `predict`: moments by quadrature, and an interval from draws."""
    (nodes, weights), places = gauss_hermite(_NODES), ndtri((np.arange(_DRAWS) + 0.5) / _DRAWS)

    def columns(mean: Array, sd: Array) -> dict[str, Array]:
        with running(0, "cpu"):
            laws = [law(mean + sd * node) for node in nodes]
            means, variances = np.swapaxes([moments_of(one.law) for one in laws], 0, 1)
        value = weights @ means
        spread = np.sqrt(weights @ (variances + (means - value) ** 2))
        if laws[0].binary:
            return {"mean": 2 * value - 1, "sd": 2 * spread, "probability": value}
        drawn = law((mean + sd * places[:, None]).ravel()).draw(0).reshape(_DRAWS, -1)
        low, high = np.quantile(drawn, ENDS, axis=0)
        return {"mean": value, "sd": spread, "low": low, "high": high}

    parts = spans(len(mean), _PAIRS_AT_ONCE) or [slice(0)]
    return joined_columns([columns(mean[part], np.sqrt(variance[part])) for part in parts])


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
