"""Elementary and special functions on vectors, to float32 accuracy.

Numba's own `exp` and `log` work on one number at a time.
"""

import math
from typing import Any

from gossamer.inference.kernels.compiling import inlined
from gossamer.inference.kernels.simd import exponent, from_bits, where_less

_LOG2_HIGH = 0.693359375  # few bits, so that its multiples are exact
_LOG2_LOW = math.log(2) - _LOG2_HIGH
_ROUNDER = 1.5 * 2**23  # adding this drops a float32's fraction


@inlined
def maximum(a: Any, b: Any) -> Any:
    return where_less(b, a, a, b)


@inlined
def minimum(a: Any, b: Any) -> Any:
    return where_less(a, b, a, b)


@inlined
def _power_of_two(n: Any) -> Any:
    return from_bits((n + 127.0) * 2.0**23)


@inlined
def _expm1_near_zero(r: Any) -> Any:
    return r + r * r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720)))))


@inlined
def exp(x: Any) -> Any:
    """Return e^x, with x held to [-80, 80] so that nothing is subnormal or infinite."""
    x = minimum(maximum(x, -80.0), 80.0)
    n = (x * (1 / math.log(2)) + _ROUNDER) - _ROUNDER
    return (1.0 + _expm1_near_zero(x - n * _LOG2_HIGH - n * _LOG2_LOW)) * _power_of_two(n)


@inlined
def one_minus_exp(x: Any) -> Any:
    """Return 1 - e^-x for x >= 0, without cancellation."""
    return where_less(x, 0.3, 0.0 - _expm1_near_zero(0.0 - minimum(x, 0.3)), 1.0 - exp(0.0 - x))


@inlined
def log(x: Any) -> Any:
    """Return the logarithm of positive lanes."""
    n = exponent(x * math.sqrt(2))
    mantissa = x * _power_of_two(0.0 - n)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    t = s * s
    return n * math.log(2) + s * (2.0 + t * (2 / 3 + t * (2 / 5 + t * (2 / 7))))


@inlined
def digamma_and_lgamma(x: Any) -> tuple[Any, Any]:
    """Return both functions by Stirling's series at x + 3, and the recurrence back to x."""
    z = x + 3.0
    # Ratios to z keep the product of the three skipped terms in range for any x.
    inverse = 1.0 / z
    first, second, third = x * inverse, (x + 1.0) * inverse, (x + 2.0) * inverse
    product = first * second * third
    skipped = inverse * (first * (second + third) + second * third) / product
    log_z, t = log(z), inverse * inverse
    digamma = log_z - 0.5 * inverse - t * (1 / 12 - t * (1 / 120 - t * (1 / 252))) - skipped
    series = inverse * (1 / 12 - t * (1 / 360 - t * (1 / 1260)))
    lgamma = (x - 0.5) * log_z - z + 0.5 * math.log(2 * math.pi) + series - log(product)
    return digamma, lgamma


@inlined
def normal_density_and_tail(z: Any) -> tuple[Any, Any]:
    """Return the standard normal density at z and P(Z > z), by Abramowitz and Stegun's 26.2.17."""
    density = exp(maximum(-0.5 * z * z, -40.0)) * (1 / math.sqrt(2 * math.pi))
    t = 1.0 / (1.0 + 0.2316419 * maximum(z, 0.0 - z))
    series = 1.781477937 + t * (-1.821255978 + t * 1.330274429)
    tail = density * t * (0.319381530 + t * (-0.356563782 + t * series))
    return density, where_less(z, 0.0, 1.0 - tail, tail)
