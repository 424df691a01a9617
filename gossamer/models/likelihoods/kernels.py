"""The edge step of VBPCA's sweep, for the built-in likelihoods.

The logistic distribution is a scale mixture of normals, and four of them match its distribution
function to 3e-5 (the constants are a least-squares fit on [0, 16]). Adding Gaussian noise to such a
mixture only widens its parts. Unlike a quadrature rule, this is as accurate for any variance.
"""

from typing import Any

import numpy as np
from scipy.special import erfcx

from gossamer.arrays import Array, Graph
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
from gossamer.inference.kernels.elementary import (
    exp,
    log,
    maximum,
    minimum,
    normal_density_and_tail,
)
from gossamer.inference.kernels.simd import LANES, load, splat, sqrt, store, where_less
from gossamer.inference.kernels.variates import Stream, polya_gamma

WEIGHTS = np.array([0.1627114, 0.5025655, 0.2992726, 0.0354505])
VARIANCES = np.array([1.071016, 2.369553, 5.136992, 10.924024])
_ROOT_2PI = float(np.sqrt(2 * np.pi))
# Mills' ratio at z, over t = 1 / (1 + z / 3), as a polynomial in 2 t - 1. Unlike a formula for the
# tail itself, it has the same relative accuracy however far out z is.
_MILLS = np.polynomial.chebyshev.cheb2poly(
    np.polynomial.chebyshev.chebinterpolate(
        lambda s: _ROOT_2PI * erfcx((6 / (s + 1) - 3) / np.sqrt(2)) / (s + 1), 10
    )
)[::-1].copy()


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
    graph: Graph,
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
    graph: Graph,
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


@inlined
def _mills_ratio(z: Any) -> Any:
    """Return P(Z > z) over the density at z, for z >= 0."""
    t, series = 3.0 / (3.0 + z), splat(0.0)
    for power in range(len(_MILLS)):
        series = series * (2.0 * t - 1.0) + _MILLS[power]
    return t * series


@inlined
def _truncated(low: Any, high: Any) -> tuple[Any, Any, Any]:
    """Return the log of a standard normal's mass in a range, and its ends' densities over that."""
    mirrored = low + high
    near, far = where_less(mirrored, 0.0, 0.0 - high, low), maximum(high, 0.0 - low)
    # All is in units of the greatest density in the range, so that nothing underflows.
    peak = maximum(near, 0.0)
    at_near = exp(maximum(0.5 * (peak - near) * (peak + near), -30.0))
    at_far = exp(maximum(0.5 * (peak - far) * (peak + far), -30.0))
    tail = at_near * _mills_ratio(maximum(near, 0.0 - near))
    mass = maximum(where_less(near, 0.0, _ROOT_2PI - tail, tail) - at_far * _mills_ratio(far), 1e-7)
    at_low = where_less(mirrored, 0.0, at_far, at_near) / mass
    at_high = where_less(mirrored, 0.0, at_near, at_far) / mass
    return log(mass * (1 / _ROOT_2PI)) - 0.5 * peak * peak, at_low, at_high


@kernel
def truncated_moments(
    edges: Array,
    ranges: Array,
    ends: Array,
    f: Array,
    precisions: Array,
    means: Array,
    variances: Array,
    sums: Array,
    scratch: Array,
) -> float:
    """Set the means and variances of some edges' N(f, 1 / precision), each held to its range.

    Returns their total entropy. A range's row of `sums` gains the derivatives of its edges' log
    masses: minus the slope in the low end, the slope in the high end, minus the second derivative
    in each, and the mixed one.
    """
    entropy = 0.0
    for first in range(0, len(edges), TILE):
        used = min(TILE, len(edges) - first)
        for lane in range(TILE):
            at = np.uintp(first + min(lane, used - 1))
            edge, number = np.uintp(edges[at]), ranges[at]
            scratch[0, lane], scratch[1, lane] = ends[number], ends[number + 1]
            scratch[2, lane], scratch[3, lane] = f[edge], precisions[edge]
        for lane in range(0, TILE, LANES):
            least, most = load(scratch, lane), load(scratch, TILE + lane)
            center, precision = load(scratch, 2 * TILE + lane), load(scratch, 3 * TILE + lane)
            root = sqrt(precision)
            low, high = (least - center) * root, (most - center) * root
            log_mass, at_low, at_high = _truncated(low, high)
            shift, second = at_low - at_high, 1.0 + low * at_low - high * at_high
            results = (
                at_low * root,
                at_high * root,
                at_low * (at_low - low) * precision,
                at_high * (at_high + high) * precision,
                at_low * at_high * precision,
                minimum(maximum(center + shift / root, least), most),
                maximum(second - shift * shift, 0.0) / precision,
                log_mass + 0.5 * second + log(_ROOT_2PI / root),
            )
            for row in range(len(results)):
                store(scratch, row * TILE + lane, results[row])
        for lane in range(used):
            edge, number = np.uintp(edges[first + lane]), np.uintp(ranges[first + lane])
            means[edge], variances[edge] = scratch[5, lane], scratch[6, lane]
            for row in range(5):
                sums[number, row] += scratch[row, lane]
        entropy += sum_tile(scratch[7], used)
    return entropy
