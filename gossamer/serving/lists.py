"""Lists of items or of users, and the tables that show them."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from gossamer.arrays import Array
from gossamer.data import Ids
from gossamer.inference.graph import BLOCK_NUMBERS, Edges
from gossamer.inference.ranking import Ranking, top_of_pairs
from gossamer.serving.caps import Cap
from gossamer.serving.choices import Choices
from gossamer.serving.lookup import Asked
from gossamer.serving.propensity import PropensityRanker
from gossamer.serving.scorer import Ranker, Scorer
from gossamer.threads import spans

_DEEPER = 4  # a ranking that leaves a list short is made this many times as long
_HAS_BLOCKS = int(pd.__version__.partition(".")[0]) >= 3


@cache
def _header(names: tuple[str, ...]) -> pd.Index:
    return pd.Index(names, pd.StringDtype("pyarrow", np.nan))


def _frame(columns: dict[str, Array]) -> pd.DataFrame:
    """Return a table of numbers and text.

    Pandas' own checks take longer than finding one user's list, and from version 3 it has a way
    around them.
    """
    if not _HAS_BLOCKS:
        return pd.DataFrame(columns, copy=False)
    from pandas.api.internals import create_dataframe_from_blocks

    header = _header(tuple(columns))

    def block(values: Array) -> Any:
        if values.dtype != object:
            return values[None]
        text = pa.array(values, pa.large_string())
        return pd.arrays.ArrowStringArray(text, dtype=header.dtype)

    blocks = [(block(values), np.array([at])) for at, values in enumerate(columns.values())]
    index = pd.RangeIndex.from_range(range(len(next(iter(columns.values())))))
    return create_dataframe_from_blocks(blocks, index, header.view())


class Lists(NamedTuple):
    """Lists laid end to end. An entry has its list's number, a place, a code, and `columns`."""

    rows: Array
    places: Array
    codes: Array
    columns: dict[str, Array]

    @classmethod
    def of(cls, ranking: Ranking) -> "Lists":
        filled = ranking.codes >= 0
        rows, places = np.nonzero(filled)
        return cls(rows, places, ranking.codes[filled], {"score": ranking.scores[filled]})

    def table(self, owner: str, owners: Asked | Array, listed: str, ids: Ids) -> pd.DataFrame:
        """Return a row for each entry. `owner` and `listed` name the two columns of ids."""
        labels = owners.labels if isinstance(owners, Asked) else owners
        table = {owner: labels[self.rows], "rank": self.places + 1, listed: ids[self.codes]}
        table |= self.columns
        if isinstance(owners, Asked):
            table[f"known_{owner}"] = owners.codes[self.rows] >= 0
        return _frame(table)


def ranking_table(
    ranking: Ranking, owner: str, owners: Array, listed: str, ids: Ids
) -> pd.DataFrame:
    """Return `Lists.table` of a ranking."""
    return Lists.of(ranking).table(owner, owners, listed, ids)


def sifted(
    top: Callable[[Array, int], Ranking], choices: Choices, cap: Cap | None, n: int
) -> Ranking:
    """Return the first `n` items of each row's whole ranking that the `choices` and a `cap` allow.

    `top(rows, depth)` gives the start of some rankings. They are deepened until a list is full.
    """
    count, pending = choices.left_out.columns, np.arange(choices.left_out.rows)
    depth = n = min(n, count if cap is None else cap.longest)
    result = Ranking.empty(len(pending), n)
    while len(pending):
        depth, short = min(depth * _DEEPER, count), []
        for part in spans(len(pending), BLOCK_NUMBERS // depth):
            rows = pending[part]
            found = top(rows, depth)
            allowed = choices.of_users(rows).allow(found.codes)
            for row, codes, scores, mask in zip(rows, *found, allowed, strict=True):
                kept = np.flatnonzero(mask)
                kept = kept[:n] if cap is None else kept[cap.places(codes[kept], n)]
                result.codes[row], result.scores[row] = -1, -np.inf
                result.codes[row, : len(kept)] = codes[kept]
                result.scores[row, : len(kept)] = scores[kept]
                if len(kept) < n and np.count_nonzero(codes >= 0) == depth < count:
                    short.append(row)
        pending = np.array(short, int)
    return result


def best(
    scorer: Scorer, ranker: Ranker, user: Array, choices: Choices, cap: Cap | None, n: int
) -> Lists:
    """List each user's best items by the `ranker`, with what the `scorer` has to say of them."""

    def top(rows: Array, depth: int) -> Ranking:
        return choices.of_users(rows).best(ranker, user[rows], depth)

    found = Lists.of(choices.best(ranker, user, n) if cap is None else sifted(top, choices, cap, n))
    pairs = user[found.rows], found.codes
    if isinstance(ranker, PropensityRanker):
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
