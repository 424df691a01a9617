"""Tables about users or items: reading them, and turning them into features."""

import re
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions, TableLike
from gossamer.data.ledger import Attributes
from gossamer.data.tables.names import last_word
from gossamer.data.tables.source import shown
from gossamer.errors import GossamerError
from gossamer.io import read_attributes
from gossamer.io.attributes import Side
from gossamer.serving.encodings import Column, VectorColumn, as_text, encodings, is_whole
from gossamer.serving.lookup import some_of
from gossamer.stored import Stored

_MOST_NUMBERS = {True: 15, False: 64}  # for sparse features or not; more columns are one vector

Tables = tuple[pd.DataFrame | None, pd.DataFrame | None]
"""About users, and about items."""


def read_covariates(
    source: TableLike | None, side: Side, data: Interactions
) -> pd.DataFrame | None:
    """Read a table about one side of some data, with a row for each id, in the order of the ids."""
    if source is None:
        return None
    known = data.users if side == "user" else data.items
    table = read_attributes(source, side, known, unique=False, schema=data.schema)
    if len(twice := table.columns[table.columns.duplicated()]):
        raise GossamerError(f"The {side} covariates have two columns named {shown(twice[0])}.")
    codes = Ids.encode(table.index)[1]
    table = table.iloc[np.argsort(codes, kind="stable")]
    codes = np.sort(codes)
    several = bool((repeated := np.diff(codes, prepend=-1) == 0).any())
    for name, column in table.items():
        is_id = last_word(str(name)) in ("id", "ids") or (several and table.shape[1] == 1)
        if is_id and is_whole(column):
            table[name] = as_text(column)
    if not several:
        return table
    # A row for each tag. Numbers beside the tags, such as their weights, are averaged.
    by_id, numbers = table.groupby(codes), table.select_dtypes("number").columns
    clashes = by_id.nunique() > 1
    if clashes.any(axis=None) and not clashes.drop(columns=numbers).any(axis=None):
        label = table.index[~repeated][clashes.any(axis=1).argmax()]
        raise GossamerError(f"The {side} {shown(label)} has two rows with different numbers.")
    merged = by_id.first().set_axis(table.index[~repeated])
    for name in table.columns[clashes.any()]:
        merged[name] = by_id[name].agg("mean" if name in numbers else _joined).to_numpy()
    return merged


def _joined(tags: pd.Series) -> str | None:
    return "|".join(sorted({tag for tag in tags.to_numpy() if isinstance(tag, str)})) or None


def covariates_of_refit(
    sources: tuple[TableLike | None, TableLike | None], data: Interactions, start: Any
) -> Tables:
    """Read the covariates of both sides. Ids that they lack keep the rows that `start` had."""

    def merged(at: int, side: Side) -> pd.DataFrame | None:
        given = read_covariates(sources[at], side, data)
        if not (hasattr(start, "scorer") and start.scorer.covariates[at]):
            return given
        kept = start.seen.ledger.covariates[at]
        if given is None and kept is None:
            raise GossamerError(
                f"The earlier model has no copy of its {side} covariates. Give them."
            )
        if kept is None or (given is not None and not set(kept.columns) <= set(map(str, given))):
            return given
        table = kept.to_frame().rename_axis(side)
        if given is None:
            return table
        others = table[Ids.encode(given.index)[0].codes(table.index) < 0]
        return pd.concat([given.rename(columns=str), others]) if len(others) else given

    return merged(0, "user"), merged(1, "item")


def with_described(
    data: Interactions, users: pd.DataFrame | None, items: pd.DataFrame | None
) -> Interactions:
    """Add the users and the items that only the covariates name, and keep the columns in use."""
    if users is None and items is None:
        return data
    user_ids, user = data.users.joined([] if users is None else users.index)
    item_ids, item = data.items.joined([] if items is None else items.index)
    edges = user[data.user_codes], item[data.item_codes], data.values
    kept = _kept(users, data, "user"), _kept(items, data, "item")
    ledger = replace(data.ledger, covariates=kept)
    described = data.with_edges(user_ids, item_ids, *edges)
    return replace(described, events=data.events, original=data.original, ledger=ledger)


def _kept(table: pd.DataFrame | None, data: Interactions, side: Side) -> Attributes | None:
    if table is None:
        return None
    ids = data.users if side == "user" else data.items
    covariates = Covariates.learn(table, ids, side, sparse=data.implicit)
    if covariates.unused:
        warnings.warn(f"Left out of the {side} covariates: {_unusable(covariates)}", stacklevel=2)
    return Attributes.of(table.rename(columns=str)[covariates.names])


def _unusable(covariates: "Covariates") -> str:
    names = ", ".join(map(repr, covariates.unused)) or "there are only ids"
    return f"{names}. A column needs numbers that vary, or levels or words that several ids share."


@dataclass(frozen=True)
class Covariates(Stored):
    """How a table becomes features. A missing row or cell has features of 0."""

    columns: tuple[Column | VectorColumn, ...]
    unused: tuple[str, ...] = ()

    @classmethod
    def learn(
        cls, table: pd.DataFrame, ids: Ids, side: str, *, sparse: bool = False
    ) -> "Covariates":
        """Learn a few features from the rows among `ids`, or from all rows many `sparse` ones."""
        if not (known := ids.codes(table.index) >= 0).any():
            raise GossamerError(
                f"The ids do not match: the {side} covariates are for {some_of(table.index)}, and "
                f"the data's {side}s look like {some_of(ids)}."
            )
        table = (table if sparse else table[known]).rename(columns=str)
        groups: dict[str, list[str]] = {}
        for name in table:
            groups.setdefault(re.sub(r"\[\d+\]$", "", name), []).append(name)
        numbers = [name for name in table.select_dtypes("number") if name in groups]
        if (
            len(pooled := [name for name in numbers if not is_whole(table[name])])
            > _MOST_NUMBERS[sparse]
        ):
            groups = {name: parts for name, parts in groups.items() if name not in pooled}
            groups[f"{pooled[0]} to {pooled[-1]}"] = pooled
        found = {name: encodings(name, table[parts], sparse) for name, parts in groups.items()}
        columns = tuple(column for some in found.values() for column in some)
        learned = cls(columns, tuple(name for name, some in found.items() if not some))
        if not columns:
            raise GossamerError(
                f"No column of the {side} covariates can be used: {_unusable(learned)}"
            )
        return learned

    @property
    def names(self) -> list[str]:
        """The table's columns that are read."""
        return list(dict.fromkeys(name for column in self.columns for name in column.parts))

    @property
    def width(self) -> int:
        """The number of features."""
        return sum(column.width for column in self.columns)

    def features(self, source: pd.DataFrame | None, ids: Ids) -> list[Array]:
        """Return the features of `ids`, from a table or from None."""
        table = self.rows(source, ids)
        return [column.encode(table).toarray() for column in self.columns]

    def rows(self, source: pd.DataFrame | None, ids: Ids) -> pd.DataFrame:
        """Return a row for each of `ids`, which is empty if the table has none."""
        names = self.names
        table = pd.DataFrame(columns=names) if source is None else source
        table = table.rename(columns=str)
        if missing := [name for name in names if name not in table]:
            raise GossamerError(f"The covariates lack the column {missing[0]!r}.")
        codes = ids.codes(table.index)
        return table[codes >= 0].set_axis(codes[codes >= 0]).reindex(np.arange(len(ids)))
