"""Choosing settings on a p-sampled split inside the training data."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gossamer import metrics
from gossamer.arrays import Array
from gossamer.data import Ids, Interactions
from gossamer.data.sampling import SPLIT_USERS, id_keys, id_uniforms
from gossamer.data.splits import LookupHeldout
from gossamer.inference.graph import Edges
from gossamer.progress import task

LIST_LENGTH = 20
# With fewer test users a choice is noise, and more would not change it.
_LEAST_USERS, _MOST_USERS = 30, 2000
_MOST_EDGES = 2_000_000  # more are sampled by their users
# `folds` holds out a fifth of the users at a time, until it has enough or has refitted on so many
# edges. It hides each fifth of the items from them in turn.
_PARTS, _ENOUGH_USERS, _REFITTED_EDGES = 5, 3000, 500_000
HIDDEN_SHARE = 1 / _PARTS
_USER_STREAM, _ITEM_STREAM = 5, 6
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


@dataclass(frozen=True, eq=False)
class Validation:
    """A lookup/heldout split in the codes of `train`. `lookup` and `heldout` share their users."""

    train: Interactions
    lookup: Interactions
    heldout: Interactions
    hidden: Array

    @classmethod
    def of(cls, data: Interactions, seed: int) -> "Validation | None":
        """Split `data`. Return None if too few users can be scored."""
        split = LookupHeldout().split(data, inner_seed(seed))
        heldout, train = split.scorable()[0], split.train
        if heldout.n_users < _LEAST_USERS or split.lookup is None:
            return None
        users = Ids(heldout.users[:: -(-heldout.n_users // _MOST_USERS)])

        def coded(part: Interactions) -> Interactions:
            kept = (users.codes(part.users) >= 0)[part.user_codes]
            return _over_items(part.select(kept), train)

        hidden = np.zeros(train.n_items, bool)
        hidden[train.items.codes(split.candidates)] = True
        return cls(train, coded(split.lookup), coded(heldout), hidden)

    @classmethod
    def within(cls, data: Interactions, seed: int) -> "Validation | None":
        """As `of`, at a cost that does not grow with huge data."""
        return cls.of(sampled(data, _MOST_EDGES / len(data), seed), seed)

    @property
    def user_keys(self) -> Array:
        return id_keys(self.lookup.users)

    def question(self) -> tuple[Array, Array, Edges]:
        """Return the users, the candidates and the seen edges, as `Scorer.top` takes them."""
        users, items = np.arange(self.lookup.n_users), np.flatnonzero(self.hidden)
        return users.astype(np.int32), items.astype(np.int32), Edges.of(self.lookup.matrix)

    def hits(self, codes: Array) -> Array:
        """Return whether each listed item, shape (users, n), is heldout for its user."""
        return self.heldout.edge_positions(np.arange(len(codes))[:, None], codes) >= 0

    def ndcg(self, hits: Array) -> float:
        return float(metrics.ndcg(hits, self.heldout.user_degrees).mean())

    def tuned(
        self,
        label: str,
        scorer: Any,
        grids: Mapping[str, Sequence[Any]],
        start: Mapping[str, Any],
    ) -> dict[str, Any]:
        """Return the fields under which a scorer of the lookup users makes the best lists."""

        def score(**settings: Any) -> float:
            advance()
            lists = replace(scorer, **settings).top(*self.question(), LIST_LENGTH)
            return self.ndcg(self.hits(lists.codes))

        with task(label) as advance:
            return coordinate_search(score, grids, start)


def folds(data: Interactions, seed: int) -> Iterator[tuple[Interactions, list[Validation]]]:
    """Yield training parts, each with splits of its other users that hold out every edge once.

    A user needs a lookup edge, and may have no heldout one: leaving those out would overstate how
    often a listed item is taken.
    """
    data = sampled(data, _MOST_EDGES / len(data), seed)
    share = min(1 / _PARTS, _ENOUGH_USERS / data.n_users)
    count = min(_PARTS, round(_ENOUGH_USERS / (share * data.n_users)), _REFITTED_EDGES // len(data))
    user_parts = id_uniforms(data.users, inner_seed(seed), _USER_STREAM) // share
    for part in range(max(count, 1)):
        held = (user_parts == part)[data.user_codes]
        if held.all() or not held.any():
            continue
        train = data.select(~held)
        others = _over_items(data.select(held), train)
        item_parts = id_uniforms(train.items, inner_seed(seed), _ITEM_STREAM) // HIDDEN_SHARE
        checks = [_hiding(item_parts == number, others, train) for number in range(_PARTS)]
        if usable := [check for check in checks if len(check.heldout)]:
            yield train, usable


def _over_items(data: Interactions, train: Interactions) -> Interactions:
    """Return the edges to the items that `train` knows, in its codes."""
    item = train.items.codes(data.items)[data.item_codes]
    edges = (column[item >= 0] for column in (data.user_codes, item, data.values))
    return train.with_edges(data.users, train.items, *edges)


def _hiding(hidden: Array, others: Interactions, train: Interactions) -> Validation:
    informed = np.bincount(others.user_codes, ~hidden[others.item_codes], others.n_users) > 0
    others = replace(others, users=Ids(others.users[informed]), matrix=others.matrix[informed])
    held = hidden[others.item_codes]
    lookup, heldout = (others.select(edges, keep_ids=True) for edges in (~held, held))
    return Validation(train, lookup, heldout, hidden)


def coordinate_search(
    score: Callable[..., float], grids: Mapping[str, Sequence[Any]], start: Mapping[str, Any]
) -> dict[str, Any]:
    """Step along each setting's grid of values while `score(**settings)` rises."""
    best, tried = dict(start), {}

    def value(settings: dict[str, Any]) -> float:
        key = tuple(settings.values())
        if key not in tried:
            tried[key] = score(**settings)
        return tried[key]

    for _ in range(2):
        for name, grid in grids.items():
            for step in (1, -1):
                while 0 <= (at := grid.index(best[name]) + step) < len(grid):
                    if value(best | {name: grid[at]}) <= value(best):
                        break
                    best[name] = grid[at]
    return best
