"""A chain's draws with their components in one order, and a guide that matches them."""

import numpy as np
import scipy

from gossamer.arrays import Array
from gossamer.inference.draws import Draws
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.simd import padded, padded_zeros
from gossamer.models.nmf.ascent import statistics
from gossamer.models.nmf.kernels import FLOOR
from gossamer.models.nmf.posterior import NMFPosterior, NMFSide


def masses(vertices: Array) -> Array:
    """Return popularity times affinity, given the affinities and then the popularity."""
    return np.asarray(np.maximum(vertices[:, :-1] * vertices[:, -1:], FLOOR))


def reordered(users: Array, items: Array, target: Array) -> tuple[Array, Array]:
    """Return a draw with its components in the order most like the items' masses `target`."""
    own, wanted = (np.sqrt(m / m.sum(axis=0)) for m in (masses(items[: len(target)]), target))
    order = np.append(scipy.optimize.linear_sum_assignment(wanted.T @ own, maximize=True)[1], -1)
    return users[:, order], items[:, order]


def aligned_draws(
    draws: Draws, start: NMFPosterior, edges: Edges, binary: bool, target: Array | None = None
) -> tuple[Draws, NMFPosterior]:
    """Order each draw in place like `start` or `target`, and match the events by component."""
    target = start.items.means if target is None else target
    for users, items in zip(draws.users, draws.items, strict=True):
        users[:], items[:] = reordered(users, items, target)
    rank, sides = target.shape[1], []
    for side, own, other, graph in (
        (start.users, draws.users, draws.items, edges),
        (start.items, draws.items, draws.users, edges.flipped),
    ):
        counts, other_mass = np.zeros((own.shape[1], rank)), np.zeros(rank)
        sums = padded_zeros(*counts.shape)
        for mine, theirs in zip(map(masses, own), map(masses, other), strict=True):
            statistics(graph, binary, padded(mine), padded(theirs), sums)
            counts += mine * sums[:, :rank] / len(own)
            other_mass += theirs.sum(axis=0, dtype=float) / len(own)
        popularity = own[..., -1].mean(axis=0, dtype=float)
        sides.append(NMFSide(side.prior, counts.astype(np.float32), popularity, other_mass))
    # Each side's mass so far lacks that of its unseen vertices.
    unseen = [side.leftover_mass for side in sides[::-1]]
    users, items = (
        NMFSide(side.prior, side.counts, side.popularity, side.other_mass + mass)
        for side, mass in zip(sides, unseen, strict=True)
    )
    return draws, NMFPosterior(users, items)
