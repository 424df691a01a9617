"""Holding out part of the training data: by users, by edges, by time or by order."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions, periods
from gossamer.data.sampling import SPLIT_ITEMS, SPLIT_USERS, edge_uniforms, id_uniforms
from gossamer.data.splits import Split

_PARTS = 5
HIDDEN_SHARE = 1 / _PARTS
MOST_USERS = 3000
"""Of a holdout. More would cost time, and change no choice."""

_MOST_EDGES = 2_000_000  # more are sampled by their users
_REFITTED_EDGES = 500_000  # small data takes further turns, until it has refitted on so many
_EDGE_STREAM = 4
# Keeps an inner split apart from an outer one with the same seed, which would leave it no test.
_INNER_SEED = 1_000_003


def inner_seed(seed: int) -> int:
    return 3 * seed + _INNER_SEED


def sampled(data: Interactions, share: float, seed: int) -> Interactions:
    """Return a p-sample of the users, which bounds a validation's cost; all from a `share` of 1."""
    if share >= 1:
        return data
    draws = id_uniforms(data.users, inner_seed(seed) + 1, SPLIT_USERS)
    return data.select(draws[data.user_codes] < share)


def item_parts(items: Ids, seed: int) -> Array:
    """Return the fifth of the items, from 0, with which each is held out."""
    return np.asarray((1 - id_uniforms(items, inner_seed(seed), SPLIT_ITEMS)) // HIDDEN_SHARE)


def by_users(data: Interactions, seed: int) -> Iterator[Iterator[Split]]:
    """Hold out a fifth of the users at a time, and hide each fifth of the items from them in turn.

    The splits of one turn share their training part.
    """
    data = sampled(data.without_times(), _MOST_EDGES / max(len(data), 1), seed)
    share = min(1 / _PARTS, MOST_USERS / max(data.n_users, 1))
    turns = min(_PARTS, round(MOST_USERS / (share * data.n_users or 1)))
    user_parts = (1 - id_uniforms(data.users, inner_seed(seed), SPLIT_USERS)) // share

    def hiding(train: Interactions, others: Interactions) -> Iterator[Split]:
        known, met = item_parts(train.items, seed), item_parts(others.items, seed)
        for part in range(_PARTS):
            held, candidates = (met == part)[others.item_codes], Ids(train.items[known == part])
            yield Split(train, others.select(held), others.select(~held), candidates)

    for turn in range(max(min(turns, _REFITTED_EDGES // max(len(data), 1)), 1)):
        if (held := (user_parts == turn)[data.user_codes]).any() and not held.all():
            yield hiding(data.select(~held), data.select(held))


def by_edges(data: Interactions, seed: int, share: float, turns: int) -> Iterator[Split]:
    """Hold out another `share` of the values in each turn. Training keeps all ids, and passes."""
    turn_of = edge_uniforms(data, inner_seed(seed), _EDGE_STREAM) // share
    for turn in range(turns):
        held = data.valued & (turn_of == turn)
        yield Split(data.select(~held, keep_ids=True), data.select(held, keep_ids=True))


def by_time(data: Interactions, bounds: Sequence[float]) -> Iterator[Split]:
    """Hold out the period between each two of some rising times, and train on all before it."""
    for cutoff, end in pairwise(bounds):
        train, later = periods.between(data, -np.inf, cutoff), periods.between(data, cutoff, end)
        if len(train) and len(later):
            yield Split(train, later, cutoff=float(cutoff))


def by_order(data: Interactions, turns: int) -> Iterator[Split]:
    """Hold out each user's last basket, and in each further turn the one before."""
    for _ in range(turns):
        data, last = periods.last_events(data)
        if len(last):
            yield Split(data, last)


def last_periods(data: Interactions, length: float, count: int) -> Iterator[Split]:
    """Do as `by_time` for the log's last periods of one length, the earliest first."""
    return by_time(data, periods.last_cutoffs(data, length, count)[1].tolist())
