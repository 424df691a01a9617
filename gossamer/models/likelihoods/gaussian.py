"""Ratings and measurements, with Gaussian noise whose level may differ between users."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import scipy
from scipy.special import digamma, gammaln, ndtr, ndtri, stdtrit

from gossamer.arrays import Array, Tensor
from gossamer.inference.chains import METROPOLIS_STEP, metropolis
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.edges import TILE
from gossamer.models.likelihoods import kernels
from gossamer.models.likelihoods.base import InverseGamma, Likelihood, Moments, ValueSummary

INTERVAL = 0.9
# At first half of the variance is noise, and users' levels differ by about half.
_FIRST_NOISE, _FIRST_SHAPE = 0.5, 5.0
# All factors at 0 is a local optimum, and little noise leads SVI away from it.
_RESTART_NOISE = 0.1
# Below 2 the noise has no finite variance to speak of, and at 1,000 all users are alike.
SHAPE_LIMITS = 2.0, 1e3
LEAST_NOISE = 1e-4  # float32 moments resolve no less


def mean_weights(weights: Array) -> Array:
    """Return the means of gamma laws. Under a shared noise they are 1, unless a blend sets it."""
    return np.asarray(weights[:, 0] / weights[:, 1])


def student_noise(noise: float, weights: Array) -> tuple[Array, Array]:
    """Return the variance of noise whose gamma weight is integrated out, which is Student's t.

    The second result is how many of its sds an interval reaches.
    """
    shapes, which = np.unique(weights[:, 0], return_inverse=True)
    critical = stdtrit(2 * shapes, (1 + INTERVAL) / 2) * np.sqrt(1 - 1 / shapes)
    return noise * weights[:, 1] / (weights[:, 0] - 1), critical[which]


@dataclass(frozen=True)
class Gaussian(Likelihood):
    """``(value - center) / scale`` is Gaussian about f, with the variance ``noise / weight``.

    Attributes
    ----------
    noise_shape : float
        Of the users' weights.
    low, high : float
        The ends of the rating scale, to which predictions are held; infinite for measurements.
    votes : bool
        Whether the values are +1 and -1, whose sign is what to predict.
    """

    noise: float = 1.0
    noise_shape: float = np.inf
    low: float = -np.inf
    high: float = np.inf
    votes: bool = False

    quadratic: ClassVar = True
    conjugate: ClassVar = True

    @classmethod
    def start(cls, values: ValueSummary, user_noise: bool) -> Self:
        scale = values.sd if values.sd > 1e-9 * abs(values.mean) else 1.0
        low, high = values.levels[[0, -1]].tolist() if len(values.levels) else (-np.inf, np.inf)
        shape = _FIRST_SHAPE if user_noise else np.inf
        return cls(0.0, values.mean, scale, _FIRST_NOISE, shape, low, high, values.kind == "votes")

    def edge_terms(self, values: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        """As in the base class, at a precision of 1, and with the squared error as the misfit."""
        return values - mean, np.ones_like(mean), (values - mean) ** 2 + variance

    def sum_edges(
        self,
        edges: Edges,
        rows: slice,
        own: Moments,
        other: Moments,
        precisions: Array,
        sums: Moments,
    ) -> float:
        given = edges.arrays, rows.start, rows.stop, float(self.offset), precisions
        kernels.gaussian_statistics(*given, other, sums, np.zeros((3, TILE), np.float32))
        return 0.0  # the solver finds each row's squared error from the sums

    @property
    def limits(self) -> tuple[float, float]:
        return self.low, self.high

    @property
    def weight_shape(self) -> float:
        return self.noise_shape

    @property
    def noise_level(self) -> float:
        return self.noise

    def draw_terms(
        self, values: Array, f: Callable[[], Array], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """As in the base class, at a precision of 1."""
        return np.ones_like(values), values

    def draw_noise(
        self, errors: Array, degrees: Array, law: InverseGamma, rng: np.random.Generator
    ) -> Self:
        """The weights are integrated out, and their shape is uniform in its logarithm."""
        (prior_shape, prior_scale), count, halves = law, degrees.sum(), degrees / 2
        if not self.weighted:
            noise = (prior_scale + errors.sum() / 2) / rng.standard_gamma(prior_shape + count / 2)
            return replace(self, noise=max(float(noise), LEAST_NOISE))
        lowest = np.log([min(LEAST_NOISE, self.noise), min(SHAPE_LIMITS[0], self.noise_shape)])
        highest = np.log(max(SHAPE_LIMITS[1], self.noise_shape))

        def log_density(logs: Array) -> float:
            if (logs < lowest).any() or logs[1] > highest:
                return -np.inf
            noise, shape = np.exp(logs)
            users = gammaln(shape + halves) - gammaln(shape)
            users -= (shape + halves) * np.log1p(errors / (2 * noise * shape))
            belief = -prior_shape * logs[0] - prior_scale / noise
            return float(belief + users.sum() - count / 2 * logs.sum())

        # Rough posterior variances. The noise is in doubt by the errors, and by the mean weight.
        variances = np.array([2 / count + 1 / (len(degrees) * self.noise_shape), 20 / len(degrees)])
        now = np.log([self.noise, self.noise_shape])
        logs = metropolis(log_density, now, METROPOLIS_STEP * np.sqrt(variances), rng)
        return replace(self, noise=float(np.exp(logs[0])), noise_shape=float(np.exp(logs[1])))

    def measure(self, misfit: Array, degrees: Array, weights: Array) -> tuple[Array, Array]:
        """The further sums are of weighted squared errors, and of E[log weight] - E[weight]."""
        terms = -degrees.sum() * np.log(2 * np.pi * self.noise * self.scale**2) / 2
        if not self.weighted:
            return np.array([terms - misfit.sum() / (2 * self.noise), misfit.sum(), 0]), weights
        prior = self.noise_shape
        shape, rate = prior + degrees / 2, prior + misfit / (2 * self.noise)
        terms += (gammaln(shape) - shape * np.log(rate)).sum()
        terms += len(degrees) * (prior * np.log(prior) - gammaln(prior))
        log_less_mean = digamma(shape) - np.log(rate) - shape / rate
        sums = np.array([terms, (misfit * shape / rate).sum(), log_less_mean.sum()])
        return sums, np.column_stack([shape, rate])

    def learned(self, sums: Array, n_users: int, n_edges: int) -> Self:
        shape, (low, high) = self.noise_shape, SHAPE_LIMITS
        if self.weighted:
            gap = np.clip(-1 - sums[2] / n_users, *(np.log([high, low]) - digamma([high, low])))
            shape = scipy.optimize.brentq(
                lambda value: np.log(value) - digamma(value) - gap, low / 2, high * 2
            )
        noise = max(sums[1] / n_edges, LEAST_NOISE)
        return replace(self, noise=float(noise), noise_shape=float(shape))

    def precisions(self, weights: Array) -> Array:
        return np.asarray(mean_weights(weights) / self.noise, np.float32)

    def predict(self, mean: Array, variance: Array, weights: Array) -> dict[str, Array]:
        noise, critical = self.noise / mean_weights(weights), ndtri((1 + INTERVAL) / 2)
        if self.weighted:
            noise, critical = student_noise(self.noise, weights)
        mean, sd = self.as_score(mean), self.scale * np.sqrt(variance + noise)
        if self.votes:
            return {"mean": np.clip(mean, -1, 1), "sd": sd, "probability": ndtr(mean / sd)}
        mean, low, high = np.clip(
            [mean, mean - critical * sd, mean + critical * sd], self.low, self.high
        )
        return {"mean": mean, "sd": sd, "low": low, "high": high}

    def parameters(self) -> dict[str, float]:
        # Above a shape of 1, the noise has a variance.
        return {"noise": 0.0} | ({"noise_shape": 1.5} if self.weighted else {})

    def observed(self, values: Array, present: Array) -> Array:
        return values

    def restarted(self) -> Self:
        return replace(self, noise=_RESTART_NOISE)

    def distribution(self, f: Tensor, weight: "Tensor | float", **parameters: Tensor) -> Any:
        from pyro.distributions import Normal

        return Normal(
            self.center + self.scale * f, self.scale * (parameters["noise"] / weight) ** 0.5
        )

    def _noise_sd(self, weights: Array) -> Array:
        return self.scale * np.sqrt(self.noise / weights)

    def draw(self, terms: Array, weights: Array, rng: np.random.Generator) -> Array:
        return rng.normal(self.as_score(terms), self._noise_sd(weights))

    def log_probability(self, terms: Array, weights: Array, observed: Array) -> Array:
        sd = self._noise_sd(weights)
        errors = (observed - self.as_score(terms)) / sd
        return np.asarray(-(errors**2 + np.log(2 * np.pi)) / 2 - np.log(sd))
