"""Draws of NUTS in the basis of the fit that they started from, and a guide that matches them.

A chain drifts through rotations, or orders, of the components that all predict the same. Unless it
is turned back, its mean is no vertex at all.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from gossamer.arrays import Array
from gossamer.models.draws import Draws
from gossamer.models.nmf_posterior import NMFPosterior
from gossamer.models.vbpca_posterior import VBPCAPosterior, VBPCASide


def vbpca_summary(draws: Draws, start: VBPCAPosterior) -> tuple[Draws, VBPCAPosterior]:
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


def nmf_summary(
    draws: Draws, start: NMFPosterior, user: Array, item: Array, counts: Array | None
) -> tuple[Draws, NMFPosterior]:
    """Order each draw's components as in `start`, and match the events in each component.

    `user`, `item` and `counts` are the edges; `counts` is None for binary data.
    """
    users, items = draws.users.copy(), draws.items.copy()
    events = np.zeros((len(user), users.shape[2] - 1))
    for left, right in zip(users, items, strict=True):
        mass = right[:, :-1] * right[:, -1:]
        likeness = np.sqrt(start.items.means / start.items.mass).T @ np.sqrt(
            mass / mass.sum(axis=0)
        )
        order = linear_sum_assignment(likeness, maximize=True)[1]
        left[:, :-1], right[:, :-1] = left[:, order], right[:, order]
        parts = (left[:, :-1] * left[:, -1:])[user] * mass[:, order][item] + 1e-300
        rate = parts.sum(axis=1)
        events += parts * (1 / -np.expm1(-rate) if counts is None else counts / rate)[:, None]
    sides = []
    for side, vectors, codes in ((start.users, users, user), (start.items, items, item)):
        own = np.column_stack([np.bincount(codes, column) for column in events.T]) / len(vectors)
        popularity = vectors[..., -1].mean(axis=0)
        sides.append(replace(side, counts=own.astype(np.float32), popularity=popularity))
    return Draws(users, items, draws.weights), NMFPosterior(*sides)
