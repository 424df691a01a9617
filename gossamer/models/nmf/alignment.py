"""A chain's draws with their components in the order of the fit that it started from."""

from dataclasses import replace

import numpy as np
from scipy.optimize import linear_sum_assignment

from gossamer.arrays import Array
from gossamer.inference.draws import Draws
from gossamer.models.nmf.posterior import NMFPosterior


def aligned_draws(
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
