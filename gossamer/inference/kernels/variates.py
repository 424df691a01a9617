"""Random numbers for kernels, a vector at a time.

A stream is a counter that SplitMix64 hashes, so the lanes of a vector do not wait for each other.
Each block of work has a stream of its own, and the number of threads changes no draw.
"""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from gossamer.arrays import Array, splitmix
from gossamer.inference.kernels.compiling import inlined
from gossamer.inference.kernels.elementary import exp, log, maximum, one_minus_exp
from gossamer.inference.kernels.simd import LANES, any_less, load, splat, sqrt, where_less
from gossamer.threads import each

Result = TypeVar("Result")
Stream = tuple[Array, Array]
"""The counter, and room for one vector."""

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # the increment of SplitMix64
_hashed = inlined(splitmix)
# Later terms of the Polya-Gamma series hold under 0.1% of its variance at a tilt of 0.
_EXACT_TERMS = 3


def each_with_stream(
    work: Callable[[slice, Stream], Result], blocks: list[slice], rng: np.random.Generator
) -> list[Result]:
    """Return `work` of every block, with a stream that starts at a random place of the 2^64."""
    jobs = list(zip(blocks, rng.bit_generator.random_raw(len(blocks)), strict=True))
    return each(lambda job: work(job[0], (np.array([job[1]]), np.empty(LANES, np.float32))), jobs)


@inlined
def one_uniform(stream: Stream) -> float:
    """Draw a single float64 from [0, 1)."""
    stream[0][0] += _GOLDEN
    return float(np.int64(_hashed(stream[0][0]) >> np.uint64(11))) * 2.0**-53


@inlined
def uniform(stream: Stream) -> Any:
    """Draw from (0, 1), without either end."""
    counter, lanes = stream
    first = counter[0]
    for lane in range(len(lanes)):
        lanes[lane] = np.int32(_hashed(first + np.uint64(lane + 1) * _GOLDEN) >> np.uint64(41))
    counter[0] = first + np.uint64(LANES) * _GOLDEN
    return (load(lanes, 0) + 0.5) * 2.0**-23


@inlined
def normal(stream: Stream) -> Any:
    """Draw standard normals by Box and Muller, with the sine from its Taylor series."""
    radius = sqrt(-2.0 * log(uniform(stream)))
    angle = math.pi * (uniform(stream) - 0.5)
    t = angle * angle
    return radius * angle * (1 - t / 6 * (1 - t / 20 * (1 - t / 42 * (1 - t / 72 * (1 - t / 110)))))


@inlined
def gamma(stream: Stream, shape: Any) -> Any:
    """Draw Gamma(shape, 1) by Marsaglia and Tsang. Draws below e^-80 are raised to about that."""
    d, factor = shape - 1 / 3, splat(1.0)
    if any_less(shape, 3.0):  # few draws of a larger shape are rejected, and these scale it back
        powers = splat(0.0)
        for more in range(3):
            powers += log(uniform(stream)) / (shape + more)
        d, factor = d + 3, exp(powers)
    width, result = 1.0 / sqrt(9.0 * d), splat(-1.0)
    while any_less(result, 0.0):
        z = normal(stream)
        root = maximum(1.0 + width * z, 1e-10)  # so low that it is never accepted
        cube = root * root * root
        limit = 0.5 * z * z + d * (1.0 - cube + log(cube))
        proposal = where_less(limit, log(uniform(stream)), -1.0, d * cube)
        result = where_less(result, 0.0, proposal, result)
    return result * factor


@inlined
def polya_gamma(stream: Stream, tilt: Any) -> Any:
    """Draw PolyaGamma(1, tilt): the sum over k of exponentials / (2 pi^2 (k - 1/2)^2 + tilt^2 / 2).

    One gamma stands for the terms after the first few. It has their exact mean, and their variance
    to a few percent.
    """
    size = maximum(maximum(tilt, 0.0 - tilt), 1e-6)
    gap = one_minus_exp(size)
    rest, head = gap / (2.0 - gap) / (2.0 * size), splat(0.0)  # tanh(size / 2) / (2 size)
    for k in range(_EXACT_TERMS):
        weight = 1.0 / (2 * math.pi**2 * (k + 0.5) ** 2 + 0.5 * size * size)
        head -= weight * log(uniform(stream))
        rest -= weight
    shape = sqrt(9 * _EXACT_TERMS**2 + 0.25 * size * size)
    return head + rest * gamma(stream, shape) / shape
