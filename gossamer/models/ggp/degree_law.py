"""Fitting the law of one side's degrees to their histogram. It is where sigma comes from.

The number of vertices in a bin of degrees is Poisson. Its mean is an integral, over a vertex's
expected degree, of the process's intensity times a fixed table of Poisson chances. The work thus
does not grow with the data.
"""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import scipy
from scipy.special import xlogy

from gossamer.arrays import Array
from gossamer.models.ggp.degrees import MOST_CONCENTRATION, Histogram, log_intensity, poisson_bins

# Nodes lie midway between the points at which wide bins begin, so that none is cut by a bin's edge.
_STEP = np.log(2) / 8
_FIRST_NODE = -12 * np.log(2) + _STEP / 2
_SINGLE_DEGREES = 16
SIGMA_RANGE = (-5.0, 0.97)
# The saturation curve's form is approximate, which in simulations moves sigma by over half a
# standard error.
_SATURATION_DOUBT = 1.15
_NO_VERTEX = 1e-3  # a bin that is expected to hold fewer is empty
# The p-samples that sigma is fitted to again. In smaller ones, the priors begin to decide it.
_SHARES = 0.5, 0.25, 0.1
_BY_CHANCE = 1.645  # standard errors that a p-sample's sigma may move while the law holds
_NOTABLE_DRIFT = 0.05


@cache
def _grid(octaves: int) -> tuple[Array, Array, Array]:
    """Return the bins' starts, log expected degrees, and each one's chance of each closed bin."""
    wide = np.round(2 ** np.arange(np.log2(_SINGLE_DEGREES), octaves + 0.25, 0.5))
    starts = np.append(np.arange(1, _SINGLE_DEGREES), wide)
    nodes = np.arange(_FIRST_NODE, (octaves + 1.5) * np.log(2), _STEP)
    return starts, nodes, poisson_bins(np.exp(nodes), starts)[:, :-1]


def saturation_guess(other: Histogram) -> float:
    """Return about the degree at which a vertex's events begin to repeat its edges.

    That is one over the chance that two events meet the same vertex of the `other` side. Taste
    raises that chance, by a factor that the fit corrects.
    """
    events, vertices = other.events.astype(float), other.vertices
    return float((events @ vertices) ** 2 / (events**2 @ vertices) / 4)


@dataclass(frozen=True, eq=False)
class DegreeLikelihood:
    """The likelihood of a degree histogram, with weak priors on all but sigma.

    A point is sigma, and the log of the rate at which the intensity is cut off. With `saturation`
    there follow the log of the degree from which edges lag behind events, and the power of the
    events that they then follow. Last, if it is unknown, is the log of the concentration's excess
    over max(-sigma, 0): a smaller concentration would pose as sigma.

    Attributes
    ----------
    histogram : Histogram
    saturation : float or None
        `saturation_guess`, if the histogram counts edges. None if it counts events.
    concentration : float or None
        Rank times shape, if it is known.
    """

    histogram: Histogram
    saturation: float | None = None
    concentration: float | None = None

    @cached_property
    def grid(self) -> tuple[Array, Array, Array]:
        return _grid(max(int(np.log2(self.histogram.events.max())) + 3, 6))

    @cached_property
    def observed(self) -> Array:
        return self.histogram.binned(self.grid[0])[:-1]

    @cached_property
    def _prior(self) -> Array:
        """Rows: the centre, the spread, the least and the greatest value of each parameter."""
        events, vertices = self.histogram.events.astype(float), self.histogram.vertices
        busy = np.log(events**2 @ vertices / (events @ vertices))
        columns = [(0.0, 3.0, *SIGMA_RANGE), (busy, 3.0, -8.0, 30.0)]
        if self.saturation is not None:
            columns += [(np.log(max(self.saturation, 3)), 1.2, 0.0, 30.0), (0.4, 0.3, 0.05, 1.0)]
        if self.concentration is None:
            most = MOST_CONCENTRATION + SIGMA_RANGE[0]
            columns.append((np.log(2), 1.2, np.log(0.1), np.log(most)))
        return np.array(columns).T

    @property
    def start(self) -> Array:
        return np.asarray(self._prior[0])

    def sampled(self, share: float) -> "DegreeLikelihood":
        """Return the likelihood of the histogram that a p-sample of the other side should leave."""
        starts = self.grid[0]
        vertices = self.histogram.thinned(share, starts)
        filled = vertices > _NO_VERTEX
        saturation = self.saturation and self.saturation * share
        histogram = Histogram(starts[filled], vertices[filled])
        return replace(self, histogram=histogram, saturation=saturation)

    def intensity(self, point: Array) -> Array:
        """Return the vertices at each node, up to a constant factor."""
        sigma, log_rates, log_slope = point[0], self.grid[1], 0.0
        if self.saturation is not None:
            # degree = (knee / power) ((1 + rate / knee) ** power - 1), solved for the rate.
            log_knee, power = point[2:4]
            load = np.exp(log_rates - log_knee)
            growth = np.log1p(power * load) / power
            log_share = np.log(-np.expm1(-growth))
            log_slope = np.log(load / (1 + power * load)) - log_share
            log_rates = log_knee + growth + log_share
        concentration = self.concentration or np.exp(point[-1]) - min(sigma, 0)
        logs = log_intensity(log_rates - point[1], sigma, concentration) + log_slope
        weights: Array = np.exp(logs - logs.max())
        # Below the grid a vertex has at most one edge, and their mass is a geometric series.
        weights[0] /= -np.expm1(-(1 - sigma) * _STEP)
        return weights

    def residuals(self, point: Array, dispersion: float) -> Array:
        """Return terms whose squares add up to the deviance, over `dispersion`, and the prior's."""
        expected = self.intensity(point) @ self.grid[2] + 1e-200
        expected = expected * (self.observed.sum() / expected.sum()) + 1e-9
        excess = self.observed - expected
        deviance = 2 * np.maximum(xlogy(self.observed, self.observed / expected) - excess, 0)
        centre, spread = self._prior[:2]
        return np.append(
            np.sign(excess) * np.sqrt(deviance / dispersion), (point - centre) / spread
        )

    def maximise(
        self, start: Array, sigma: float | None, dispersion: float = 1.0
    ) -> tuple[Array, "scipy.optimize.OptimizeResult"]:
        """Return the best point, at `sigma` if that is given, and the optimiser's result."""
        fixed = [] if sigma is None else [sigma]
        result = scipy.optimize.least_squares(
            lambda free: self.residuals(np.append(fixed, free), dispersion),
            start[len(fixed) :],
            bounds=self._prior[2:, len(fixed) :],
            ftol=1e-3,
            max_nfev=40,
        )
        return np.append(fixed, result.x), result

    def fit(self, sigma: float | None = None, start: Array | None = None) -> "DegreeLaw":
        """Fit every parameter, or all but `sigma`."""
        point, result = self.maximise(self.start if start is None else start, sigma)
        misfit = result.fun[: len(self.observed)]
        freedom = max(int(np.count_nonzero(self.observed)) - len(result.x), 3)
        return DegreeLaw(self, point, max(float(misfit @ misfit) / freedom, 1.0))


class SigmaDrift(NamedTuple):
    """On a `share` of the other side the estimate is `sigma`, which is `size` beyond chance."""

    size: float
    share: float
    sigma: float

    def remark(self, other: str) -> str:
        """Return a sentence on a notable drift. `other` is "user" or "item"."""
        if self.size < _NOTABLE_DRIFT:
            return ""
        return (
            f"Sigma moves to {self.sigma:.2f} in samples of {self.share:.0%} of the {other}s, "
            "which the model does not explain, so the interval is wider."
        )


@dataclass(frozen=True, eq=False)
class DegreeLaw:
    """A fitted `DegreeLikelihood`.

    Attributes
    ----------
    dispersion : float
        The deviance for each degree of freedom, and at least 1. It is large where the law is wrong.
    """

    likelihood: DegreeLikelihood
    point: Array
    dispersion: float

    @property
    def sigma(self) -> float:
        return float(self.point[0])

    def vertices(self) -> tuple[Array, Array]:
        """Return a grid of expected degrees, and how many vertices, seen or not, have each."""
        _, nodes, chances = self.likelihood.grid
        weights = self.likelihood.intensity(self.point)
        return np.exp(nodes), weights * self.likelihood.observed.sum() / (weights @ chances).sum()

    def drift(self) -> SigmaDrift:
        """Return the greatest move of sigma under p-sampling. If the law holds, there is none."""
        drifts = []
        for share in _SHARES:
            sampled = self.likelihood.sampled(share)
            point, free = sampled.maximise(sampled.start, None)
            # The likelihood ratio gives the move's square in standard errors.
            square = 2 * (sampled.maximise(point, self.sigma)[1].cost - free.cost)
            beyond = np.sqrt(1 - _BY_CHANCE**2 / max(square, _BY_CHANCE**2))
            drifts.append(
                SigmaDrift(float(beyond * abs(point[0] - self.sigma)), share, float(point[0]))
            )
        return max(drifts)

    def interval(self, z: float) -> tuple[float, float, float]:
        """Return sigma, and its profile interval at `z` standard errors, given `dispersion`."""
        z *= 1 if self.likelihood.saturation is None else _SATURATION_DOUBT
        centre, best = self.likelihood.maximise(self.point, None, self.dispersion)
        error = np.sqrt(np.linalg.inv(best.jac.T @ best.jac)[0, 0])

        def end(limit: float) -> float:
            room = abs(limit - centre[0])
            step, point, inside, outside = min(z * error, room), centre, 0.0, np.inf
            for _ in range(8):
                sigma = centre[0] + np.copysign(step, limit - centre[0])
                point, result = self.likelihood.maximise(point, sigma, self.dispersion)
                reached = np.sqrt(max(2 * (result.cost - best.cost), 1e-2))
                inside, outside = (step, outside) if reached < z else (inside, step)
                step = min(step * z / reached, room)
                if abs(reached / z - 1) < 0.05 or inside == room:
                    break
                step = step if inside < step < outside else (inside + outside) / 2
            return float(centre[0] + np.copysign(step, limit - centre[0]))

        return float(centre[0]), end(SIGMA_RANGE[0]), end(SIGMA_RANGE[1])


def likelihood_of(
    own: Histogram, other: Histogram, binary: bool, concentration: float | None = None
) -> DegreeLikelihood:
    """Return one side's likelihood. The histograms count edges if `binary`, and else events."""
    return DegreeLikelihood(own, saturation_guess(other) if binary else None, concentration)
