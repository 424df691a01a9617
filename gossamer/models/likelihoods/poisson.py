"""The sparse NMF's likelihoods: a pair has Poisson events, which are counted or only noticed."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import scipy

from gossamer.arrays import Array, Tensor
from gossamer.models.likelihoods.events import EventScale
from gossamer.stored import Stored


def log_expm1(rate: Tensor) -> Tensor:
    """Return log(e^rate - 1) of a tensor: the log odds that a Poisson count is above 0."""
    return rate + (-(-rate).expm1()).log()


@dataclass(frozen=True)
class Poisson(Stored):
    """An edge's value is its number of events."""

    binary: ClassVar[bool] = False
    """Whether the number of an edge's events is unknown."""
    literal: ClassVar[bool] = True
    """Whether the events really happened, so that they must also explain the degrees."""
    observes_all_pairs: ClassVar[bool] = True

    @property
    def burst(self) -> tuple[float, float]:
        """The mean and the mean square of the value that an edge, or here an event, brings."""
        return 1.0, 1.0

    def events(self, values: Array) -> Array:
        """Return the events that the solver sees on some edges."""
        return values

    def predict(self, rate: Array, variance: Array) -> dict[str, Array]:
        chance = any_event(rate, variance)
        return {"mean": rate, "sd": np.sqrt(rate + variance), "probability": chance}

    def at(self, items: Array) -> "Poisson":
        return self

    def as_score(self, terms: Array) -> Array:
        return terms

    def observed(self, values: Array, present: Array) -> Array:
        return np.asarray(self.events(values).round() * present, float)

    def distribution(self, rate: Tensor) -> Any:
        import pyro.distributions as dist

        return dist.Poisson(rate, validate_args=False)

    def draw(self, terms: Array, weights: Array, rng: np.random.Generator) -> Array:
        return rng.poisson(terms).astype(float)

    def log_probability(self, terms: Array, weights: Array, observed: Array) -> Array:
        return np.asarray(observed * np.log(terms) - terms - scipy.special.gammaln(observed + 1))


def any_event(rate: Array, variance: Array) -> Array:
    """Return the chance of at least one event, if the rate is gamma with these moments."""
    spread = np.maximum(variance / np.maximum(rate, 1e-300), 1e-12)
    return np.asarray(-np.expm1(-rate * np.log1p(spread) / spread))


def _value_if_present(chance: Array, mean: float, mean_square: float) -> dict[str, Array]:
    sd = np.sqrt(np.maximum(chance * mean_square - (chance * mean) ** 2, 0))
    return {"mean": chance * mean, "sd": sd, "probability": chance}


@dataclass(frozen=True)
class Presence(Poisson):
    """An edge shows only that there was an event. Its value has this `mean` and `mean_square`."""

    mean: float = 1.0
    mean_square: float = 1.0

    binary: ClassVar = True

    @property
    def burst(self) -> tuple[float, float]:
        return self.mean, self.mean_square

    def events(self, values: Array) -> Array:
        return np.ones(len(values), np.float32)

    def predict(self, rate: Array, variance: Array) -> dict[str, Array]:
        return _value_if_present(any_event(rate, variance), self.mean, self.mean_square)

    def distribution(self, rate: Tensor) -> Any:
        import pyro.distributions as dist

        return dist.Bernoulli(logits=log_expm1(rate))

    def draw(self, terms: Array, weights: Array, rng: np.random.Generator) -> Array:
        return np.minimum(super().draw(terms, weights, rng), 1)

    def log_probability(self, terms: Array, weights: Array, observed: Array) -> Array:
        return np.where(observed > 0, np.log(-np.expm1(-terms)), -terms)


@dataclass(frozen=True)
class Weighted(Poisson):
    """An edge's weight stands for events, by an `EventScale`. They come together, on one edge."""

    mean: float
    mean_square: float
    unit: float
    power: float
    events_per_edge: float = 1.0

    literal: ClassVar = False

    def events(self, values: Array) -> Array:
        return EventScale(self.unit, self.power).events(values)

    def predict(self, rate: Array, variance: Array) -> dict[str, Array]:
        chance = any_event(rate / self.events_per_edge, variance / self.events_per_edge**2)
        return _value_if_present(chance, self.mean, self.mean_square)
