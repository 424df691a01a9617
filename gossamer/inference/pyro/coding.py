"""The values that a changed Pyro model draws, in the units of the data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch.distributions import Distribution

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.errors import GossamerError
from gossamer.inference.pyro.modules import array

_POINTS = 32  # stand in for a distribution whose moments have no closed form


@dataclass(frozen=True, eq=False)
class Coding:
    """How a model reads the data: as it is, a vote as 1 or 0, stars as the number of their level.

    Attributes
    ----------
    values, codes : ndarray
        The data's distinct values, and what the model observes for each.
    events : (float, float, float) or None
        If pairs without an edge are observed too: an edge's mean code, its mean value, and the
        mean square of that.
    """

    values: Array
    codes: Array
    events: tuple[float, float, float] | None

    @classmethod
    def of(cls, data: Interactions, observed: Array, all_pairs: bool) -> Self:
        """Learn the coding from what a model has `observed` on the edges of its data."""
        given = data.values.astype(float)
        values, first, places = np.unique(given, return_index=True, return_inverse=True)
        if observed.shape != given.shape or (observed[first][places] != observed).any():
            raise GossamerError(
                "The model's edge_value must hold one number for each edge, and the same number "
                "for the same value. Otherwise its predictions cannot be turned back into values."
            )
        codes = observed[first]
        if data.kind == "votes" and np.array_equal(codes, values > 0):  # one may be absent
            values, codes = np.array([-1.0, 1.0]), np.array([0.0, 1.0])
        events = observed.mean(), given.mean(), np.square(given).mean()
        return cls(values, codes, events if all_pairs else None)

    @property
    def literal(self) -> bool:
        return np.array_equal(self.values, self.codes)

    def encode(self, values: Array) -> Array:
        if self.literal:
            return values.astype(float)
        codes = np.interp(values, self.values, self.codes)
        return np.asarray(codes if (self.codes % 1).any() else codes.round())

    def decode(self, codes: Array) -> Array:
        if self.literal:
            return codes
        distinct, places = np.unique(self.codes, return_inverse=True)
        means = np.bincount(places, self.values) / np.bincount(places)
        return np.asarray(np.interp(codes, distinct, means))

    def any_event(self, site: dict[str, Any]) -> Array:
        """Return the chance that each pair has an edge, given a trace's site "value"."""
        silence = array(site["fn"].log_prob(torch.zeros_like(site["value"])))
        # Where weights stand for events, those come together on one edge.
        together = 1 if self.literal or self.events is None else self.events[0]
        return np.asarray(-np.expm1(silence / together))

    def moments(self, site: dict[str, Any]) -> tuple[Array, Array]:
        """Return the mean and the variance of each pair's value, given a trace's site "value"."""
        if self.events and not self.literal:
            chance, (_, size, square) = self.any_event(site), self.events
            return chance * size, chance * square - (chance * size) ** 2
        return moments_of(site["fn"], None if self.literal else self.decode)


def moments_of(law: Any, decode: Callable[[Array], Array] | None = None) -> tuple[Array, Array]:
    """Return the mean and the variance of a batch of distributions, or of their decoded values."""
    chances = np.asarray(1 / _POINTS)
    if law.has_enumerate_support:
        points = law.enumerate_support(expand=False)
        chances = array(law.log_prob(points).exp())
    elif decode is None and (exact := _closed_form(law)):
        return exact
    else:
        points = _typical(law)
    values = decode(array(points)) if decode else array(points)
    mean = (chances * values).sum(axis=0)
    return mean, (chances * (values - mean) ** 2).sum(axis=0)


def _closed_form(law: Distribution) -> tuple[Array, Array] | None:
    try:
        mean, variance = array(law.mean), array(law.variance)
    except NotImplementedError:
        return None
    # Tails may be too heavy for a variance, and yet leave the mean exact.
    if not np.isfinite(mean).all():
        return None
    if not np.isfinite(variance).all():
        variance = np.where(np.isfinite(variance), variance, array(_typical(law)).var(axis=0))
    return mean, variance


def _typical(law: Distribution) -> torch.Tensor:
    """Return evenly spaced quantiles of each pair's distribution, or failing that some draws."""
    shares = (torch.arange(_POINTS, dtype=torch.float64)[:, None] + 0.5) / _POINTS
    try:
        points: torch.Tensor = law.icdf(shares)
    except NotImplementedError:
        points = law.sample((_POINTS,))
    return points
