"""Gaussian expectations of the logistic function, in closed form.

The logistic distribution is a scale mixture of normals, and four of them match its distribution
function to 3e-5 (the constants are a least-squares fit on [0, 16]). Adding Gaussian noise to such a
mixture only widens its parts. Unlike a quadrature rule, this is as accurate for any variance.
"""

import numpy as np
from scipy.special import ndtr

from gossamer.arrays import Array

WEIGHTS = np.array([0.1627114, 0.5025655, 0.2992726, 0.0354505])
VARIANCES = np.array([1.071016, 2.369553, 5.136992, 10.924024])


def expected_sigmoid(mean: Array, variance: Array) -> Array:
    """Return E[sigmoid(f)] for f ~ N(mean, variance)."""
    parts = zip(WEIGHTS, VARIANCES, strict=True)
    chance = sum(w * ndtr(mean / np.sqrt(variance + v)) for w, v in parts)
    return np.asarray(np.clip(chance, 1e-9, 1 - 1e-9))
