"""Choosing settings on a p-sampled split inside the training data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gossamer import metrics
from gossamer.arrays import Array
from gossamer.data import Ids, Interactions
from gossamer.data.sampling import sample_users
from gossamer.data.splits import LookupHeldout, edge_positions
from gossamer.inference.graph import Edges

LIST_LENGTH = 20
# With fewer test users a choice is noise, and more would not change it.
_LEAST_USERS, _MOST_USERS = 30, 2000
# Keeps an inner split apart from an outer one with the same seed, which would leave it no test.
_INNER_SEED = 1_000_003


def inner_seed(seed: int) -> int:
    return 3 * seed + _INNER_SEED


def sampled(data: Interactions, share: float, seed: int) -> Interactions:
    """Return a p-sample of the users, which bounds a validation's cost; all from a `share` of 1."""
    return data if share >= 1 else sample_users(data, share, inner_seed(seed) + 1)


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
            part = part.select((users.codes(part.users) >= 0)[part.user_codes])
            item = train.items.codes(part.items)[part.item_codes]
            edges = (column[item >= 0] for column in (part.user_codes, item, part.values))
            return train.with_edges(part.users, train.items, *edges)

        hidden = np.zeros(train.n_items, bool)
        hidden[train.items.codes(split.candidates)] = True
        return cls(train, coded(split.lookup), coded(heldout), hidden)

    def question(self) -> tuple[Array, Array, Edges]:
        """Return the users, the candidates and the seen edges, as `Scorer.top` takes them."""
        users, items = np.arange(self.lookup.n_users), np.flatnonzero(self.hidden)
        return users.astype(np.int32), items.astype(np.int32), Edges.of(self.lookup.matrix)

    def hits(self, codes: Array) -> Array:
        """Return whether each listed item, shape (users, n), is heldout for its user."""
        return edge_positions(self.heldout, np.arange(len(codes))[:, None], codes) >= 0

    def ndcg(self, hits: Array) -> float:
        return float(metrics.ndcg(hits, self.heldout.user_degrees).mean())


def climb(
    score: Callable[..., float], ladders: Mapping[str, Sequence[Any]], start: Mapping[str, Any]
) -> dict[str, Any]:
    """Step along each setting's ladder of values while `score(**settings)` rises."""
    best, tried = dict(start), {}

    def value(settings: dict[str, Any]) -> float:
        key = tuple(settings.values())
        if key not in tried:
            tried[key] = score(**settings)
        return tried[key]

    for _ in range(2):
        for name, ladder in ladders.items():
            for step in (1, -1):
                while 0 <= (at := ladder.index(best[name]) + step) < len(ladder):
                    if value(best | {name: ladder[at]}) <= value(best):
                        break
                    best[name] = ladder[at]
    return best
