"""Newton's steps and Hamiltonian Monte Carlo, for a few global numbers and many local ones."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from gossamer.arrays import Array

Target = Callable[[Array], tuple[float, Array]]
"""Gives a log density and its gradient."""

_LEAST_CURVATURE = 1e-6
_ACCEPTED, _TRAJECTORY = 0.8, 1.5  # the trajectory is in posterior sds
ADAPTING = 45
"""The moves during which a sampler tunes itself. The shortest usual warm-up has more."""


@dataclass(frozen=True, eq=False)
class Metric:
    """The root R of a covariance R R', under which local numbers depend on the global ones alone.

    Attributes
    ----------
    shared : ndarray of int, shape (g,)
        The places of the global numbers.
    columns : ndarray, shape (size, g)
        The columns of R at those places.
    scales : ndarray, shape (size,)
        The rest of its diagonal, and 0 at those places.
    alone : ndarray, shape (size,)
        Each number's sd, given all the others.
    """

    shared: Array
    columns: Array
    scales: Array
    alone: Array

    @classmethod
    def diagonal(cls, scales: Array) -> Self:
        return cls(np.zeros(0, int), np.zeros((len(scales), 0)), scales, scales)

    @classmethod
    def of(cls, shared: Array, columns: Array, diagonal: Array) -> Self:
        """Invert a precision, definite or not, given its global columns and its diagonal."""
        alone = np.maximum(np.abs(diagonal), _LEAST_CURVATURE) ** -0.5
        (scales := alone.copy())[shared] = 0
        following = -(scales**2)[:, None] * columns
        schur = columns[shared] + columns.T @ following
        units = np.maximum(np.abs(np.diag(schur)), _LEAST_CURVATURE) ** -0.5
        values, axes = np.linalg.eigh(units[:, None] * (schur + schur.T) / 2 * units)
        following[shared] = np.eye(len(shared))
        root = units[:, None] * axes / np.sqrt(np.maximum(np.abs(values), 1e-4))
        return cls(shared, following @ root, scales, alone)

    def coloured(self, white: Array) -> Array:
        return np.asarray(self.scales * white + self.columns @ white[self.shared])

    def whitened(self, gradient: Array) -> Array:
        white = self.scales * gradient
        white[self.shared] = gradient @ self.columns
        return np.asarray(white)

    @property
    def sds(self) -> Array:
        return np.asarray(np.sqrt(self.scales**2 + (self.columns**2).sum(axis=1)))


class Hamiltonian:
    """Moves of at most so many leapfrog steps. The first moves tune the length of a step."""

    def __init__(self, metric: Metric, most_steps: int, rng: np.random.Generator) -> None:
        self.metric, self.most_steps, self.rng = metric, most_steps, rng
        self.step, self.moves = max(len(metric.scales), 1) ** -0.25, 0

    def move(self, target: Target, start: Array) -> Array:
        metric, step = self.metric, self.step * self.rng.uniform(0.7, 1.2)
        momentum, now = self.rng.standard_normal(len(start)), start
        height, gradient = target(now)
        energy = momentum @ momentum / 2 - max(height, -1e300)
        for _ in range(min(int(np.ceil(_TRAJECTORY / self.step)), self.most_steps)):
            momentum += step / 2 * metric.whitened(gradient)
            now = now + step * metric.coloured(momentum)
            height, gradient = target(now)
            if not height > -energy - 1000:  # it has diverged
                height = -np.inf
                break
            momentum += step / 2 * metric.whitened(gradient)
        chance = np.exp(np.fmin(energy + height - momentum @ momentum / 2, 0))
        self.moves += 1
        if self.moves <= ADAPTING:
            self.step = min(self.step * np.exp(1.5 * (chance - _ACCEPTED) / self.moves**0.5), 1.6)
        return now if self.rng.random() < chance else start
