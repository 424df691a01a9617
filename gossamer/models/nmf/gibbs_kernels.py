"""The sparse NMF's two steps with draws in place of expectations."""

import math

import numpy as np

from gossamer.arrays import Array, Graph
from gossamer.inference.kernels.compiling import inlined, kernel
from gossamer.inference.kernels.edges import clear
from gossamer.inference.kernels.elementary import maximum
from gossamer.inference.kernels.simd import LANES, load, prefetch, splat, store, total
from gossamer.inference.kernels.variates import Stream, gamma, one_uniform
from gossamer.models.nmf.kernels import FLOOR

_AHEAD = 8  # edges between asking for a neighbour's row and using it
_MOST_RATE = 700.0  # whose exponential is finite


@inlined
def _at_least_one(rate: float, stream: Stream) -> int:
    """Draw a Poisson count, given that it is not 0, by inverting its upper tail."""
    events, level, rate = 1, one_uniform(stream), min(rate, _MOST_RATE)
    if level < rate / 2:  # which is above the chance of more than one
        chance = rate / math.expm1(rate)
        while chance > 0 and (level := level + chance) < 1:
            events, chance = events + 1, chance * rate / (events + 1)
    return events


@inlined
def _component(own: Array, other: Array, lanes: Array, place: float, rank: int) -> int:
    """Return the k at which the sum of own[k] other[k] passes `place`, given each lane's sum."""
    k, left = 0, place
    for lane in range(LANES - 1):  # this counts, as the processor could not guess an exit
        left -= lanes[lane]
        k, place = k + (left >= 0), left if left >= 0 else place
    k = min(k, rank - 1)
    while k + LANES < rank and place >= own[np.uintp(k)] * other[np.uintp(k)]:
        place, k = place - own[np.uintp(k)] * other[np.uintp(k)], k + LANES
    return k


@kernel
def allocate(
    graph: Graph,
    first: int,
    stop: int,
    binary: bool,
    rank: int,
    own: Array,
    other: Array,
    stream: Stream,
    lanes: Array,
    counts: Array,
) -> None:
    """Draw each event's component, and set counts[i, k] to how many of row i's events k has."""
    starts, ends, values = graph
    width = own.shape[1]
    clear(counts, first, stop)
    for row in range(first, stop):
        for edge in range(starts[row], starts[row + 1]):
            mine, theirs, sums = own[row], other[ends[edge]], splat(0.0)
            coming = ends[min(edge + _AHEAD, len(ends) - 1)] * width
            for k in range(0, width, LANES):
                prefetch(other, coming + k)
                sums += load(mine, k) * load(theirs, k)
            store(lanes, 0, sums)
            rate = np.float64(total(sums))
            events = float(_at_least_one(rate, stream) if binary else values[edge])
            while events > 0:  # a weight's last event may be a fraction
                k = _component(mine, theirs, lanes, np.float32(one_uniform(stream) * rate), rank)
                counts[row, k] += min(events, 1.0)
                events -= 1


@inlined
def _along_ridge(x: float, weights: float, prior: Array, stream: Stream) -> float:
    """Move popularity by Metropolis, with its products with the affinities held at a sum `weights`.

    The data fixes those products, so the two conditionals alone would hardly move a busy vertex.
    """
    sigma, tau, shape, rate, rank = prior[0], prior[1], prior[2], prior[3], prior[4]
    step = (2 * one_uniform(stream) - 1) * 4 / math.sqrt(1 + rank * shape + abs(sigma))
    new = x * math.exp(step)
    gain = -(sigma + rank * shape) * step - tau * (new - x) - rate * weights * (1 / new - 1 / x)
    return new if one_uniform(stream) < math.exp(gain) else x


@kernel
def along_ridges(
    rows: Array, prior: Array, factors: Array, popularity: Array, stream: Stream
) -> None:
    for row in rows:
        popularity[row] = _along_ridge(popularity[row], factors[row].sum(), prior, stream)


@kernel
def draw_vertices(
    first: int,
    stop: int,
    prior: Array,
    mass: Array,
    real: Array,
    counts: Array,
    factors: Array,
    popularity: Array,
    stream: Stream,
    scratch: Array,
) -> None:
    """Draw some vertices' affinities, and then their popularity. `factors` get the product.

    `prior` is (sigma, tau, shape, rate, rank), `mass` the other side's, and `real` is 1 in the
    columns that are not padding.
    """
    sigma, tau, shape, rate = prior[0], prior[1], prior[2], prior[3]
    width, shapes, rates, sums = counts.shape[1], scratch[0], scratch[1], scratch[2]
    for low in range(first, stop, LANES):
        used = min(LANES, stop - low)
        shapes[:] = 1.0
        for lane in range(used):
            at, x = (low + lane) * width, popularity[low + lane]
            events, exposure, affinities = splat(0.0), splat(0.0), splat(0.0)
            for k in range(0, width, LANES):
                n = load(counts, at + k)
                affinity = gamma(stream, shape + n) / (rate + x * load(mass, k)) * load(real, k)
                store(factors, at + k, affinity)
                events += n
                exposure += affinity * load(mass, k)
                affinities += affinity
            shapes[lane], rates[lane] = total(events) - sigma, tau + total(exposure)
            sums[lane] = total(affinities)
        store(shapes, 0, gamma(stream, load(shapes, 0)))
        for lane in range(used):
            at, x = (low + lane) * width, max(np.float64(shapes[lane]) / rates[lane], FLOOR)
            for k in range(0, width, LANES):
                store(factors, at + k, maximum(x * load(factors, at + k), FLOOR) * load(real, k))
            popularity[low + lane] = _along_ridge(x, x * sums[lane], prior, stream)
