"""A chain's draws in the basis of the fit that it started from, and a guide that matches them.

A chain drifts through rotations of the components that all predict the same. Unless it is turned
back, its mean is no vertex at all.
"""

from dataclasses import replace

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.draws import Draws
from gossamer.models.vbpca.posterior import VBPCAPosterior, VBPCASide


def aligned_draws(draws: Draws, start: VBPCAPosterior) -> tuple[Draws, VBPCAPosterior]:
    """Rotate each draw towards the items of `start`, and match the means and covariances."""
    left, _, right = np.linalg.svd(draws.items[..., :-1].mT @ start.items.mean[:, :-1])
    users, items = (
        np.dstack([side[..., :-1] @ left @ right, side[..., -1]])
        for side in (draws.users, draws.items)
    )

    def matched(side: VBPCASide, vectors: Array) -> VBPCASide:
        mean, size = vectors.mean(axis=0), vectors.shape[2]
        errors = (vectors - mean).swapaxes(0, 1)
        a, b = np.diag_indices(size) if side.diagonal else np.tril_indices(size)
        spread = (errors.mT @ errors)[:, a, b] / len(vectors)
        return replace(side, mean=mean.astype(np.float32), spread=spread.astype(np.float32))

    weights = start.weights
    if start.likelihood.weighted:
        mean = draws.weights.mean(axis=0)
        shape = np.clip(mean**2 / (draws.weights.var(axis=0) + 1e-12), 1.5, 1e6)
        weights = np.column_stack([shape, shape / mean])
    sides = matched(start.users, users), matched(start.items, items)
    return Draws(users, items, draws.weights), VBPCAPosterior(*sides, start.likelihood, weights)
