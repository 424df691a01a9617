"""Lists of items or of users, and the tables that show them."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids
from gossamer.inference.graph import Edges
from gossamer.inference.ranking import Ranking, top_of_pairs
from gossamer.serving.choices import Choices
from gossamer.serving.interest import ByInterest
from gossamer.serving.lookup import Asked
from gossamer.serving.scorer import Ranker, Scorer


class Lists(NamedTuple):
    """Lists laid end to end. An entry has its list's number, a place, a code, and `columns`."""

    rows: Array
    places: Array
    codes: Array
    columns: dict[str, Array]

    @classmethod
    def of(cls, ranking: Ranking) -> "Lists":
        filled = ranking.codes >= 0
        return cls(*np.nonzero(filled), ranking.codes[filled], {"score": ranking.scores[filled]})

    def table(self, owner: str, owners: Asked | Array, listed: str, ids: Ids) -> pd.DataFrame:
        """Return a row for each entry. `owner` and `listed` name the two columns of ids."""
        labels = owners.labels if isinstance(owners, Asked) else owners
        table = {owner: labels[self.rows], "rank": self.places + 1, listed: ids[self.codes]}
        table |= self.columns
        if isinstance(owners, Asked):
            table[f"known_{owner}"] = owners.codes[self.rows] >= 0
        return pd.DataFrame(table, copy=False)


def ranking_table(
    ranking: Ranking, owner: str, owners: Array, listed: str, ids: Ids
) -> pd.DataFrame:
    """Return `Lists.table` of a ranking."""
    return Lists.of(ranking).table(owner, owners, listed, ids)


def best(scorer: Scorer, ranker: Ranker, user: Array, choices: Choices, n: int) -> Lists:
    """List each user's best items by the `ranker`, with what the `scorer` has to say of them."""
    found = Lists.of(choices.best(ranker, user, n))
    pairs = user[found.rows], found.codes
    if isinstance(ranker, ByInterest):
        predicted = scorer.predict(*pairs)
        found.columns.update({key: predicted[key] for key in ("mean", "sd") if key in predicted})
    elif (spread := scorer.sd(*pairs)) is not None:
        found.columns["sd"] = spread
    return found


def interleaved(parts: list[Lists], numbers: list[Array]) -> Lists:
    """Join the lists of several groups, given the `numbers` that each group's lists are to have."""
    rows = np.concatenate([own[part.rows] for part, own in zip(parts, numbers, strict=True)])
    order = np.argsort(rows, kind="stable")

    def joined(arrays: list[Array]) -> Array:
        return np.concatenate(arrays)[order]

    columns = {name: joined([part.columns[name] for part in parts]) for name in parts[0].columns}
    places, codes = joined([part.places for part in parts]), joined([part.codes for part in parts])
    return Lists(rows[order], places, codes, columns)


def audience(ranker: Ranker, item: Array, met: Edges, n: int) -> Lists:
    """List the users with the highest scores for each item, leaving out those who met it."""

    def score(items: Array, users: Array) -> Array:
        order = np.argsort(users, kind="stable")  # a model may work out one user at a time
        scores = np.empty(len(users))
        scores[order] = ranker.score(users[order], items[order])
        return scores

    users = np.arange(met.columns, dtype=np.int32)
    return Lists.of(top_of_pairs(score, item, users, met, min(n, len(users))))
