"""The Gaussians of VBPCA's Pyro model and guide, and the exact KL between them."""

import math
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple, cast

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints, register_kl
from torch.distributions.utils import lazy_property

from gossamer.inference.pyro.products import shear_sums

_LOG_TWO_PI = math.log(2 * math.pi)


class IndependentNormal(dist.Independent):
    """`Normal.to_event(1)`, with an exact KL. For the stock class, Pyro silently samples it."""


class _Drawn(NamedTuple):
    """A draw for a gradient step. Pyro then asks for its density, and the KL for the variance."""

    value: Tensor
    noise: Tensor
    squared_shears: Tensor


class ShearedNormal(dist.MultivariateNormal):
    """Gaussians that take a step of SVI without building their Cholesky roots.

    Parameters
    ----------
    loc, scale : Tensor, shape (..., size)
        The mean, and the root's diagonal.
    shear : Tensor, shape (..., size * (size - 1) / 2)
        The entries below the diagonal, row by row, each over its row's `scale`.
    """

    arg_constraints: ClassVar[dict[str, Any]] = {"loc": constraints.real_vector}  # type: ignore[misc]

    def __init__(self, loc: Tensor, scale: Tensor, shear: Tensor) -> None:
        self.loc, self.scale, self.shear = loc, scale, shear
        torch.distributions.Distribution.__init__(self, loc.shape[:-1], loc.shape[-1:], False)
        self._last: _Drawn | None = None

    def expand(self, batch_shape: Sequence[int], _instance: object = None) -> "ShearedNormal":
        return ShearedNormal(self.loc.expand(*batch_shape, -1), self.scale, self.shear)

    @lazy_property
    def _unbroadcasted_scale_tril(self) -> Tensor:
        size = self.loc.shape[-1]
        a, b = torch.tril_indices(size, size, -1, device=self.loc.device)
        unit = torch.eye(size).to(self.scale).flatten().expand(*self.scale.shape[:-1], -1)
        unit = unit.index_copy(-1, a * size + b, self.shear).unflatten(-1, (size, size))
        return torch.mul(self.scale[..., None], unit)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        noise = self.loc.new_empty(self._extended_shape(tuple(sample_shape))).normal_()
        if (sums := shear_sums(self.shear, noise)) is None:
            return self.loc + (self._unbroadcasted_scale_tril @ noise[..., None])[..., 0]
        value = self.loc + self.scale * (noise + sums[0])
        self._last = _Drawn(value, noise, sums[1]) if value.requires_grad else None
        return value

    def log_prob(self, value: Tensor) -> Tensor:
        if self._last is None or value is not self._last.value:
            return cast(Tensor, super().log_prob(value))  # type: ignore[no-untyped-call]
        return (1 - self._last.noise.square()).sum(-1) / 2 - self.entropy()

    @property
    def variance(self) -> Tensor:
        if self._last is None:
            return super().variance
        return self.scale.square() * (1 + self._last.squared_shears)

    def entropy(self) -> Tensor:
        return (self.scale.log() + (1 + _LOG_TWO_PI) / 2).sum(-1).expand(self.batch_shape)


@register_kl(dist.MultivariateNormal, IndependentNormal)  # type: ignore[untyped-decorator]
def _kl(guide: dist.MultivariateNormal, prior: IndependentNormal) -> Tensor:
    normal = prior.base_dist
    squares = (guide.variance + (guide.loc - normal.loc).square()) / normal.scale.square()
    divergence: Tensor = (normal.scale.log() + (squares + _LOG_TWO_PI) / 2).sum(-1)
    return torch.sub(divergence, guide.entropy())
