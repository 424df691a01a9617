"""Turning a table about users or items into columns of numbers."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions, TableLike
from gossamer.data.ledger import Attributes
from gossamer.errors import GossamerError
from gossamer.io import read_attributes
from gossamer.io.attributes import Side
from gossamer.serving.lookup import some_of
from gossamer.stored import Stored

_MOST_LEVELS = 64  # each is a feature, and the regression costs the cube of those
_LEAST_MEMBERS = 3  # a rarer level only names its own vertices
_MOST_DEVIATIONS = 6.0  # so that a mistyped number cannot make a wild prior

Tables = tuple[pd.DataFrame | None, pd.DataFrame | None]
"""About users, and about items."""


def read_covariates(
    source: TableLike | None, side: Side, data: Interactions
) -> pd.DataFrame | None:
    """Read a table about one side of some data, by the data's schema."""
    if source is None:
        return None
    known = data.users if side == "user" else data.items
    return read_attributes(source, side, known, schema=data.schema)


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
    ledger = replace(
        data.ledger, covariates=(_kept(users, data.users, "user"), _kept(items, data.items, "item"))
    )
    described = data.with_edges(user_ids, item_ids, *edges)
    return replace(described, events=data.events, original=data.original, ledger=ledger)


def _kept(table: pd.DataFrame | None, ids: Ids, side: Side) -> Attributes | None:
    if table is None:
        return None
    used = [column.name for column in Covariates.learn(table, ids, side).columns]
    return Attributes.of(table.rename(columns=str)[used])


def _labels(column: pd.Series) -> pd.Series:
    """Return a category column's labels, indexed by row. "a|b" is in both a and b."""
    labels = column.reset_index(drop=True).dropna().astype(str).str.split("|").explode()
    return labels.astype(str).str.strip()


@dataclass(frozen=True)
class Column(Stored):
    """A number, as a standard score and whether it is there; or a category, as its `levels`."""

    name: str
    levels: tuple[str, ...] = ()
    center: float = 0.0
    scale: float = 0.0

    def encode(self, column: pd.Series) -> Array:
        if self.levels:
            labels = _labels(column)
            level = pd.Index(self.levels).get_indexer(labels)
            flags = np.zeros((len(column), len(self.levels)), np.float32)
            flags[labels.index[level >= 0], level[level >= 0]] = 1
            return flags
        if not pd.api.types.is_numeric_dtype(column) and column.notna().any():
            raise GossamerError(f"The covariate {self.name!r} held numbers, and now holds text.")
        scores = (column.to_numpy(float, na_value=np.nan) - self.center) / self.scale
        limited = np.clip(np.nan_to_num(scores), -_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        return np.column_stack([limited, np.isfinite(scores)]).astype(np.float32)

    def regressors(self, column: pd.Series) -> tuple[Array, pd.DataFrame]:
        """Return which rows lack the covariate, and a named regressor for each of its effects."""
        if not self.levels:
            numbers = column.to_numpy(float, na_value=np.nan) - self.center
            lacking = ~np.isfinite(numbers)
            return lacking, pd.DataFrame({self.name: np.where(lacking, 0, numbers)})
        flags, lacking = self.encode(column), np.zeros(len(column), bool)
        if len(self.levels) > 1 and flags.sum(axis=1).max() == 1:
            # Levels that exclude each other are identified only as contrasts: with the commonest.
            lacking, flags[:, 0] = ~flags.any(axis=1), 0
        return lacking, pd.DataFrame(flags, columns=[f"{self.name}={one}" for one in self.levels])


@dataclass(frozen=True)
class Covariates(Stored):
    """How a table becomes features. A missing row or cell has features of 0."""

    columns: tuple[Column, ...]

    @classmethod
    def learn(cls, table: pd.DataFrame, ids: Ids, side: str) -> "Covariates":
        """Learn the scales and levels from the rows of `table` that are among `ids`."""
        known = table[ids.codes(table.index) >= 0]
        if not len(known):
            raise GossamerError(
                f"The ids do not match: the {side} covariates are for {some_of(table.index)}, and "
                f"the data's {side}s look like {some_of(ids)}."
            )
        columns = []
        for name, column in known.items():
            if pd.api.types.is_numeric_dtype(column):
                numbers = np.sort(column[np.isfinite(column)].to_numpy(float))
                if len(numbers) and numbers.std() > 0:
                    columns.append(Column(str(name), (), numbers.mean(), numbers.std()))
                continue
            members = _labels(column).value_counts().sort_index()
            common = members[members >= _LEAST_MEMBERS].nlargest(_MOST_LEVELS)
            if len(common):
                columns.append(Column(str(name), tuple(common.index)))
        if not columns:
            raise GossamerError(
                f"No column of the {side} covariates can be used: none is a number that varies, or "
                f"a category with a level that {_LEAST_MEMBERS} {side}s share."
            )
        return cls(tuple(columns))

    @property
    def width(self) -> int:
        """The number of features."""
        return sum(len(column.levels) or 2 for column in self.columns)

    def features(self, source: pd.DataFrame | None, ids: Ids) -> list[Array]:
        """Return the features of `ids`, from a table or from None."""
        table = self.rows(source, ids)
        return [column.encode(table[column.name]) for column in self.columns]

    def rows(self, source: pd.DataFrame | None, ids: Ids) -> pd.DataFrame:
        """Return a row for each of `ids`, which is empty if the table has none."""
        names = [column.name for column in self.columns]
        table = pd.DataFrame(columns=names) if source is None else source
        table = table.rename(columns=str)
        if missing := [name for name in names if name not in table]:
            raise GossamerError(f"The covariates lack the column {missing[0]!r}.")
        codes = ids.codes(table.index)
        return table[codes >= 0].set_axis(codes[codes >= 0]).reindex(np.arange(len(ids)))
