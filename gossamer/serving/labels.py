"""Titles for ids."""

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids, Schema, TableLike
from gossamer.data.ids import id_text
from gossamer.data.tables import names
from gossamer.errors import GossamerError
from gossamer.io import read_attributes
from gossamer.io.attributes import Side
from gossamer.serving.lookup import some_of

Labels: TypeAlias = TableLike | pd.Series | Mapping[object, object]

_USUAL = "title", "name", "label", "text", "body", "statement"
# A date in digits or a time of day, with no more around it than a weekday, a month and a zone.
_TIME = r"(\w{1,9},? ){0,4}(\d{1,4}[-/.]\d{1,2}[-/.]\d{2,4}|\d{1,2}:\d\d:\d\d)[-+:. \dA-Z]{0,24}"
_LEAST_TIMESTAMP = 1e8  # seconds since 1970
_AGREEING = 0.9  # the share of a log's rows with their item's first title: some get renamed


def read_labels(source: Labels, ids: Ids | None = None, schema: Schema | None = None) -> pd.Series:
    """Return a title for each id, from a path, a frame, a Series or a dict.

    A table is matched by the column that holds the `ids`. Its titles are in a column with a usual
    name, such as `title`, `bioname` or `comment-body`, or else in its first of text that tells the
    ids apart. A column of dates or times is never taken. If ids repeat, as in a log of sales, the
    column must be one that follows the id, and the first title counts.
    """
    if isinstance(source, Mapping | pd.Series):
        return pd.Series(source).dropna()
    side: Side | None = "item" if schema else None
    table = read_attributes(source, side, ids, unique=False, search=True, schema=schema)
    columns = [column.dropna() for _, column in table.items()]
    columns = [column for column in columns if len(column) and not _holds_times(column)]
    if not columns:
        raise GossamerError("The labels need two columns: the ids, and some text for each.")
    if not (columns := [column for column in columns if _follows_ids(column)]):
        raise GossamerError("The labels have several rows for an id, and those rows disagree.")
    chosen = min(columns, key=_unlike_titles)
    return chosen[~chosen.index.duplicated()]


def item_labels(source: Labels, items: Ids, schema: Schema) -> pd.Series:
    """Do as `read_labels`, and refuse labels of which none is for one of the `items`."""
    labels = read_labels(source, items, schema)
    if not (items.codes(labels.index) >= 0).any():
        raise GossamerError(
            f"The ids do not match: the labels are for {some_of(labels.index)}, and the items look "
            f"like {some_of(items)}."
        )
    return labels


def _follows_ids(column: pd.Series) -> bool:
    return bool((column == column.groupby(level=0).transform("first")).mean() >= _AGREEING)


def _holds_times(column: pd.Series) -> bool:
    if "time" in names.roles_of(str(column.name)):
        return True
    if column.dtype == np.float64:
        return bool(column.min() > _LEAST_TIMESTAMP)
    return bool(column[:100].astype(str).str.fullmatch(_TIME).all())


def _unlike_titles(column: pd.Series) -> tuple[int, ...]:
    name, last = names.plain(str(column.name)), names.last_word(str(column.name))
    return (
        [*_USUAL, name].index(name),
        column.dtype == np.float64,
        last not in _USUAL[3:],
        2 * column.nunique() <= column.index.nunique(),  # a category, such as a chamber or a party
        not name.endswith(_USUAL),
        last == "id",
    )


def titles(ids: Ids, labels: Labels | None, codes: Array) -> list[str]:
    """Return the title of each of `codes`, or its id where `labels` has none."""
    found = {}
    if labels is not None:
        given = read_labels(labels, ids)
        known = ids.codes(given.index)
        wanted = np.isin(known, codes)
        found = dict(zip(known[wanted].tolist(), given[wanted], strict=True))
    return [id_text(found.get(code, ids[code])) for code in codes.tolist()]


def with_titles(
    table: pd.DataFrame, labels: Labels | None, items: Ids, schema: Schema, columns: dict[str, str]
) -> pd.DataFrame:
    """Return a table with titles after its `columns` of items, under the names that they map to.

    An item without a title shows its id.
    """
    given = item_labels(labels, items, schema)
    every, table = np.array(titles(items, given, np.arange(len(items))), object), table.copy()
    for column, name in columns.items():
        table.insert(list(table).index(column) + 1, name, every[items.codes(table[column])])
    return table
