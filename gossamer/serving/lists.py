"""Lists of items, with ids in and ids out."""

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions
from gossamer.inference.graph import Edges
from gossamer.inference.ranking import Ranking
from gossamer.serving.scorer import Ranker, Scorer


def recommendations(
    scorer: Scorer, ranker: Ranker, seen: Interactions, user: Array, items: Array | None, n: int
) -> pd.DataFrame:
    """List each user's best unseen items by the `ranker`, with the `scorer`'s sd if it has one."""
    n = min(n, seen.n_items if items is None else len(items))
    if not n or not len(user):
        return ranking_table(
            Ranking.empty(len(user), 0), "user", seen.users[user], "item", seen.items
        )
    ranking = ranker.top(user, items, Edges.of(seen.matrix[user]), n)
    rows, places = np.nonzero(ranking.codes >= 0)
    spread = scorer.sd(user[rows], ranking.codes[rows, places])
    table = ranking_table(ranking, "user", seen.users[user], "item", seen.items)
    return table if spread is None else table.assign(sd=spread)


def ranking_table(
    ranking: Ranking, owner: str, owners: Array, listed: str, ids: Ids
) -> pd.DataFrame:
    """Return a row for each filled place. `owner` and `listed` name the two columns of ids."""
    filled = ranking.codes >= 0
    lengths, ranks = filled.sum(axis=1), np.arange(1, filled.shape[1] + 1)
    columns = {
        owner: np.repeat(owners, lengths),
        "rank": np.broadcast_to(ranks, filled.shape)[filled],
        listed: ids[ranking.codes[filled]],
        "score": ranking.scores[filled],
    }
    return pd.DataFrame(columns, copy=False)
