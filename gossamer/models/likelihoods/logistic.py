"""Votes, whose log odds are f."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import expit, log_expit, ndtr

from gossamer.arrays import Array, Tensor
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.edges import TILE
from gossamer.inference.kernels.simd import padded
from gossamer.inference.kernels.variates import Stream, each_with_stream
from gossamer.models.likelihoods import kernels
from gossamer.models.likelihoods.base import Likelihood, Moments, ValueSummary
from gossamer.threads import spans


def expected_sigmoid(mean: Array, variance: Array) -> Array:
    """Return E[sigmoid(f)] for f ~ N(mean, variance), by the mixture that `kernels` explains."""
    parts = zip(kernels.WEIGHTS, kernels.VARIANCES, strict=True)
    chance = sum(w * ndtr(mean / np.sqrt(variance + v)) for w, v in parts)
    return np.asarray(np.clip(chance, 1e-9, 1 - 1e-9))


def vote_columns(chance: Array) -> dict[str, Array]:
    """Return the columns of `predict`, given the chance of an upvote."""
    return {"mean": 2 * chance - 1, "sd": 2 * np.sqrt(chance * (1 - chance)), "probability": chance}


@dataclass(frozen=True)
class Logistic(Likelihood):
    """The solver sees votes as +1 and -1. For Pyro and ArviZ an upvote is 1, and a downvote 0."""

    kinds: ClassVar = ("votes",)
    unit: ClassVar = "log odds"
    conjugate: ClassVar = True

    @classmethod
    def start(cls, values: ValueSummary, user_noise: bool) -> Self:
        lead = values.mean * values.size
        return cls(float(np.log((values.size + lead + 1) / (values.size - lead + 1))))

    def edge_terms(self, values: Array, mean: Array, variance: Array) -> tuple[Array, Array, Array]:
        given = padded(np.stack([values, mean, variance]))
        terms = np.empty_like(given)
        kernels.logistic_terms(*given, terms)
        slope, curvature, log_likelihood = terms[:, : len(values)]
        return slope, curvature, -log_likelihood

    def sum_edges(
        self,
        edges: Edges,
        rows: slice,
        own: Moments,
        other: Moments,
        precisions: Array,
        sums: Moments,
    ) -> float:
        given = edges.arrays, rows.start, rows.stop, float(self.offset), own, other
        return -float(kernels.logistic_statistics(*given, sums, np.zeros((3, TILE), np.float32)))

    def draw_terms(
        self, values: Array, f: Callable[[], Array], rng: np.random.Generator
    ) -> tuple[Array, Array]:
        log_odds = padded(f()[None])[0]
        precisions = np.empty_like(log_odds)

        def block(part: slice, stream: Stream) -> None:
            kernels.logistic_precisions(log_odds[part], stream, precisions[part])

        each_with_stream(block, spans(len(log_odds), 2**15), rng)
        return precisions[: len(values)], values / 2

    def predict(self, mean: Array, variance: Array, weights: Array) -> dict[str, Array]:
        return vote_columns(expected_sigmoid(mean.astype(float), variance))

    def observed(self, values: Array, present: Array) -> Array:
        return (values > 0).astype(float)

    def distribution(self, f: Tensor, weight: "Tensor | float", **parameters: Tensor) -> Any:
        from pyro.distributions import Bernoulli

        return Bernoulli(logits=f)

    def draw(self, terms: Array, weights: Array, rng: np.random.Generator) -> Array:
        return np.asarray(rng.random(terms.shape) < expit(terms), float)

    def log_probability(self, terms: Array, weights: Array, observed: Array) -> Array:
        return np.asarray(log_expit((2 * observed - 1) * terms))
