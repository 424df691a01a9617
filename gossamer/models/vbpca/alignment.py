"""A chain's draws in the basis of the fit that it started from, and a guide that matches them.

A chain drifts through rotations of the components that all predict the same. Unless it is turned
back, its mean is no vertex at all.
"""

from dataclasses import replace

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.draws import Draws
from gossamer.models.vbpca.posterior import VBPCAPosterior, VBPCASide
from gossamer.threads import each, spans

# Of a matched noise weight: the noise has a variance, and nothing overflows.
_SHAPE_LIMITS = 1.5, 1e6


def nearest_orthogonal(matrix: Array) -> Array:
    """Solve the Procrustes problem. The result's columns are orthonormal."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(left @ right)


def rotation(items: Array, target: Array) -> Array:
    """Return what turns some items' factors nearest to the target's, and else leaves them be."""
    overlap = (items.T @ target)[:-1, :-1].astype(float)
    tie_break = 1e-6 * (np.abs(overlap).sum() + 1) * np.eye(len(overlap))
    turn = np.eye(items.shape[1], dtype=items.dtype)  # the bias stays
    turn[:-1, :-1] = nearest_orthogonal(overlap + tie_break)
    return turn


def _matched(side: VBPCASide, vectors: Array) -> VBPCASide:
    (count, length, size), (a, b) = vectors.shape, side.entries
    mean, spread = (np.empty((length, width), np.float32) for width in (size, len(a)))

    def block(rows: slice) -> None:
        mean[rows] = vectors[:, rows].mean(axis=0, dtype=float)
        errors = (vectors[:, rows] - mean[rows]).swapaxes(0, 1)
        spread[rows] = (errors.mT @ errors)[:, a, b] / count

    each(block, spans(length, 2**20 // (size * max(count, size))))
    return replace(side, mean=mean, spread=spread)


def aligned_draws(draws: Draws, start: VBPCAPosterior) -> tuple[Draws, VBPCAPosterior]:
    """Rotate each draw in place towards the items of `start`, and match means and covariances."""
    for users, items in zip(draws.users, draws.items, strict=True):
        turn = rotation(items, start.items.mean)
        users[:], items[:] = users @ turn, items @ turn
    weights = start.weights
    if start.likelihood.weighted:
        mean = draws.weights.mean(axis=0, dtype=float)
        shape = np.clip(mean**2 / (draws.weights.var(axis=0) + 1e-12), *_SHAPE_LIMITS)
        weights = np.column_stack([shape, shape / mean])
    sides = _matched(start.users, draws.users), _matched(start.items, draws.items)
    return draws, VBPCAPosterior(*sides, start.likelihood, weights)
