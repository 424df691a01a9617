"""Titles for ids."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any
from unicodedata import east_asian_width

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids, Schema
from gossamer.data.ids import id_text
from gossamer.errors import GossamerError
from gossamer.io import read_attributes
from gossamer.report.figures import literal
from gossamer.serving.lookup import matching_codes

_USUAL = "title", "name", "label"


def read_labels(source: Any, ids: Ids | None = None, schema: Schema | None = None) -> pd.Series:
    """Return a title for each id, from a path, a frame, a Series or a dict.

    A table's titles are in its column `title`, `name` or `label`, or else in its first of text.
    """
    if isinstance(source, Mapping | pd.Series):
        return pd.Series(source).dropna()
    table = read_attributes(source, "item" if schema else None, ids, schema=schema)
    if table.shape[1] == 0:
        raise GossamerError("The labels need two columns: the ids, and a title for each.")
    names = [str(name).lower() for name in table.columns]
    usual = [names.index(name) for name in _USUAL if name in names]
    texts = [at for at, kind in enumerate(table.dtypes) if kind != np.float64]
    return table.iloc[:, [*usual, *texts, 0][0]].dropna()


def titles(ids: Ids, labels: Any, codes: Array) -> list[str]:
    """Return the title of each of `codes`, or its id where `labels` has none."""
    found = {}
    if labels is not None:
        given = read_labels(labels, ids)
        known = ids.codes(given.index)
        wanted = np.isin(known, codes)
        found = dict(zip(known[wanted].tolist(), given[wanted], strict=True))
    return [id_text(found.get(code, ids[code])) for code in codes.tolist()]


def with_titles(
    table: pd.DataFrame, labels: Any, items: Ids, schema: Schema, columns: dict[str, str]
) -> pd.DataFrame:
    """Return a table with titles after its `columns` of items, under the names that they map to.

    An item without a title shows its id.
    """
    given = read_labels(labels, items, schema)
    matching_codes(items, given.index, "labelled items")
    every, table = np.array(titles(items, given, np.arange(len(items))), object), table.copy()
    for column, name in columns.items():
        table.insert(list(table).index(column) + 1, name, every[items.codes(table[column])])
    return table


def plot_label(title: str, width: int, *, flush_right: bool = False) -> str:
    """Return a title as `literal` text that is at most `width` narrow letters wide."""
    title = " ".join(title.split())
    wide = [east_asian_width(letter) in "WF" for letter in title]
    most = sum(used <= width for used in accumulate(1 + extra for extra in wide))
    # matplotlib's font lacks the wide letters, and would leave half the room that a browser needs.
    room = "\N{FIGURE SPACE}" * sum(wide[:most])
    return room + literal(title, most) if flush_right else literal(title, most) + room
