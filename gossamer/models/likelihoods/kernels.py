"""The edge step of VBPCA's sweep, for the built-in likelihoods.

The logistic distribution is a scale mixture of normals, and four of them match its distribution
function to 3e-5 (the constants are a least-squares fit on [0, 16]). Adding Gaussian noise to such a
mixture only widens its parts. Unlike a quadrature rule, this is as accurate for any variance.
"""

from typing import Any

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.kernels.compiling import inlined, kernel
from gossamer.inference.kernels.edges import (
    TILE,
    clear,
    copy_tile,
    edge_dots,
    edge_sums,
    fetch_tile,
    sum_tile,
)
from gossamer.inference.kernels.elementary import maximum, normal_density_and_tail
from gossamer.inference.kernels.simd import LANES, load, splat, sqrt, store
from gossamer.inference.kernels.variates import Stream, polya_gamma

WEIGHTS = np.array([0.1627114, 0.5025655, 0.2992726, 0.0354505])
VARIANCES = np.array([1.071016, 2.369553, 5.136992, 10.924024])


@inlined
def _logistic(vote: Any, mean: Any, variance: Any) -> tuple[Any, Any, Any]:
    """Return the expected slope, curvature and value of log sigmoid(vote * f)."""
    margin, variance = vote * mean, maximum(variance, 0.0)
    wrong, curvature, spread = splat(0.0), splat(0.0), splat(0.0)
    for part in range(len(WEIGHTS)):
        deviation = sqrt(variance + VARIANCES[part])
        inverse = 1.0 / deviation
        density, tail = normal_density_and_tail(margin * inverse)
        wrong += WEIGHTS[part] * tail
        curvature += WEIGHTS[part] * density * inverse
        spread += WEIGHTS[part] * density * deviation
    return vote * wrong, curvature, margin * wrong - spread


@kernel
def logistic_terms(votes: Array, means: Array, variances: Array, out: Array) -> None:
    """Fill out[0], out[1] and out[2] with each edge's slope, curvature and log likelihood."""
    length = out.shape[1]
    for at in range(0, length, LANES):
        terms = _logistic(load(votes, at), load(means, at), load(variances, at))
        for row in range(3):
            store(out, row * length + at, terms[row])


@kernel
def logistic_precisions(f: Array, stream: Stream, out: Array) -> None:
    """Draw PolyaGamma(1, f) for padded log odds. Given it, a vote is a Gaussian term in f."""
    for at in range(0, len(f), LANES):
        store(out, at, polya_gamma(stream, load(f, at)))


@kernel
def logistic_statistics(
    graph: tuple[Array, Array, Array],
    first: int,
    stop: int,
    offset: float,
    own: tuple[Array, Array],
    other: tuple[Array, Array],
    sums: tuple[Array, Array],
    scratch: Array,
) -> float:
    """Do as `Likelihood.sum_edges`, and return the expected log likelihood."""
    starts, ends, votes = graph
    linear, quadratic, terms = scratch[0], scratch[1], scratch[2]
    clear(sums[0], first, stop)
    clear(sums[1], first, stop)
    bound, row = 0.0, first
    for low in range(starts[first], starts[stop], TILE):
        high = min(low + TILE, starts[stop])
        edge_dots(starts, ends, row, low, high, own[0], other[0], linear)
        edge_dots(starts, ends, row, low, high, own[1], other[1], quadratic)
        copy_tile(votes, low, high, terms)
        for lane in range(0, TILE, LANES):
            mean = load(linear, lane)
            variance = load(quadratic, lane) - mean * mean
            slope, curvature, value = _logistic(load(terms, lane), mean + offset, variance)
            store(linear, lane, slope + curvature * mean)
            store(quadratic, lane, curvature)
            store(terms, lane, value)
        bound += sum_tile(terms, high - low)
        edge_sums(starts, ends, row, low, high, linear, other[0], sums[0])
        row = edge_sums(starts, ends, row, low, high, quadratic, other[1], sums[1])
    return bound


@kernel
def gaussian_statistics(
    graph: tuple[Array, Array, Array],
    first: int,
    stop: int,
    offset: float,
    precisions: Array,
    other: tuple[Array, Array],
    sums: tuple[Array, Array],
    scratch: Array,
) -> None:
    """As `logistic_statistics`, with p the neighbour's precision and h = p (value - offset)."""
    starts, ends, values = graph
    linear, quadratic = scratch[0], scratch[1]
    clear(sums[0], first, stop)
    clear(sums[1], first, stop)
    row = first
    for low in range(starts[first], starts[stop], TILE):
        high = min(low + TILE, starts[stop])
        fetch_tile(ends, low, high, other[1])
        for at in range(high - low):
            edge = np.uintp(low + at)
            quadratic[at] = precision = precisions[np.uintp(ends[edge])]
            linear[at] = precision * (values[edge] - np.float32(offset))
        edge_sums(starts, ends, row, low, high, linear, other[0], sums[0])
        row = edge_sums(starts, ends, row, low, high, quadratic, other[1], sums[1])
