"""Tables about users or about items, such as titles, covariates and candidates."""

import os
from contextlib import suppress
from typing import Any, Literal, Unpack

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gossamer.arrays import Array
from gossamer.data import IdsLike, TableLike
from gossamer.data.ids import Ids, as_column, is_text
from gossamer.data.schema import Options, check_options, remembered
from gossamer.data.tables import cells, names
from gossamer.data.tables.columns import best_named, counts_rows, is_index, named, position
from gossamer.data.tables.frames import has_own_index
from gossamer.data.tables.source import RowError, TableSource, shown
from gossamer.errors import GossamerError
from gossamer.io.formats import opened_table
from gossamer.io.reader import complete_ids

Side = Literal["user", "item"]

_NUMBERS = r"[\s\[({]*[-+\d.eE]+([\s,;|]+[-+\d.eE]+)+[\s\])}]*"


def read_attributes(
    source: TableLike,
    side: Side | None = None,
    known: Ids | None = None,
    *,
    unique: bool = True,
    search: bool = False,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Read a table about users or about items, such as titles or covariates.

    Parameters
    ----------
    source : path or frame
        One row for each id. The ids are in the column that has the schema's name for them or a
        usual one, else in a pandas frame's own index, else in the first column.
    side : {"user", "item"}, optional
    known : Ids, optional
        The ids of that side, by which their column is told from a column of row numbers.
    unique : bool
        Whether to refuse an id that has two different rows. If not, both are returned.
    search : bool
        Whether, if that column has few of the `known` ids, one that has many takes its place.
    **options
        As for `read`; `user` or `item` names the id column.

    Returns
    -------
    pandas.DataFrame
        Indexed by id. Numeric columns are float64 and the others text, with NaN for a blank. A
        list becomes "a|b", and a column `v` of vectors becomes `v[0]`, `v[1]` and so on.
    """
    check_options(options)
    with opened_table(source, options, known, with_index=has_own_index(source)) as table:
        key = _id_column(table, side, known, options)
        if search and known is not None:
            key = _column_holding(table, known, key)
        others = [
            at for at, name in enumerate(table.names) if at != key and not is_index(table, name)
        ]
        rows = table.load([key, *others])
        index = pd.Index(complete_ids(rows.columns[:1], rows.place, table), name=table.names[key])
        columns: list[tuple[str, Any]] = []
        for at, column in zip(others, rows.columns[1:], strict=True):
            name, values = table.names[at], _attribute(column, table, options)
            parts = (
                [(f"{name}[{k}]", one) for k, one in enumerate(values.T)] if values.ndim > 1 else []
            )
            columns += parts or [(name, values)]
        frame = pd.DataFrame(dict(enumerate(one for _, one in columns)), index=range(len(index)))
        frame = frame.set_axis(index).set_axis([name for name, _ in columns], axis=1)
        copies = frame.reset_index(allow_duplicates=True).duplicated().to_numpy()
        if unique and (clash := index.duplicated() & ~copies).any():
            place, label = rows.place(int(clash.argmax())), index[clash.argmax()]
            raise GossamerError(f"{place}: the id {shown(label)} has a second, different row.")
    return frame[~copies]


def read_ids(
    source: TableLike | IdsLike, side: Side, known: Ids, **options: Unpack[Options]
) -> pd.Series:
    """Return the ids in a table or a file, as `read_attributes` finds them, or in a collection."""
    if not isinstance(source, pd.DataFrame | os.PathLike):  # text is one id, and not a path
        return as_column(source)
    with opened_table(source, options, known, with_index=has_own_index(source)) as table:
        return ids_in(table, side, known, options)


def ids_in(table: TableSource, side: Side, known: Ids, options: Options) -> pd.Series:
    rows = table.load([_id_column(table, side, known, options)])
    return pd.Series(complete_ids(rows.columns, rows.place, table))


def _id_column(table: TableSource, side: Side | None, known: Ids | None, options: Options) -> int:
    for given in (options.get("item"), options.get("user")):
        if given is not None:
            return position(table, given)
    columns, sides = range(len(table.names)), [side] if side else ["item", "user"]
    earlier = (remembered(options, "columns") or {}).get(side) if table.named else None
    if isinstance(earlier, str) and earlier and (found := named(table, earlier, columns)):
        return found[0]
    usual = [at for role in sides for at in best_named(table, role, columns)]
    usual += named(table, "id", columns)
    # Titles, authors and places name items in a log of events, but here they describe them.
    if keys := [at for at in usual if names.is_key(table.names[at])]:
        return min(keys)
    numbered = all(map(str.isdecimal, table.sample[0]))
    if len(columns) == 1 or not (
        numbered and (is_index(table, table.names[0]) or counts_rows(table.sample[0]))
    ):
        return 0
    # The first column is either the ids, or the row numbers that pandas and R write.
    if known is None:
        return int(1 in usual and counts_rows(table.sample[0]))
    distinct = [len(set(sample)) == len(sample) for sample in table.sample]
    shares = [np.mean(known.codes(table.sample[at]) >= 0) * distinct[at] for at in columns]
    other = int(np.argmax(shares[1:])) + 1
    if shares[other] > shares[0] or (shares[other] and other in usual):
        return other
    if shares[other] == shares[0] > 0 or (shares[other] and len(columns) == 2):
        raise GossamerError(
            f"the ids may be in the first column, or in {shown(table.names[other])} if the "
            f"first only numbers the rows. Head the right one {side!r}."
        )
    return 0


def _column_holding(table: TableSource, known: Ids, usual: int) -> int:
    """Return the column with the most `known` ids, if the `usual` one has too few and it has not.

    Enough is half of the ids, or of the rows: small numbers of any sort match a few.
    """
    others = [at for at, one in enumerate(table.sample) if at != usual and not counts_rows(one)]
    rows, counts = table.load([usual, *others]), {usual: 0}
    enough = min(len(known), len(rows.columns[0])) / 2
    for at, column in zip([usual, *others], rows.columns, strict=True):
        with suppress(GossamerError):  # lists or long texts are no ids
            ids, _ = cells.encode_ids(column, rows.place, table)
            counts[at] = int(np.count_nonzero(known.codes(ids) >= 0))
        if counts[usual] >= enough:
            return usual
    best = max(counts, key=lambda at: counts[at])
    return best if counts[best] >= enough else usual


def _vectors(column: pa.ChunkedArray) -> Array | None:
    """Return a row for each cell, if the cells are lists of as many numbers, or spell those."""
    if is_text(column):
        column = cells.blanked(column, cells.matches(column, r"\s*"))
        if not cells.matches(column.drop_null()[:100], _NUMBERS).all():
            return None
        column = pc.split_pattern_regex(pc.utf8_trim(column, "[](){} \n"), r"\s*[\s,;|]\s*")
    try:
        lengths = pc.list_value_length(column).fill_null(0).to_numpy()
        numbers = pc.list_flatten(column).cast(pa.float64()).to_numpy()
    except pa.ArrowException:
        return None
    if len(widths := np.unique(lengths[lengths > 0])) != 1:
        return None
    vectors = np.full((len(column), widths[0]), np.nan)
    vectors[lengths > 0] = numbers.reshape(-1, widths[0])
    # Whole numbers that never come twice in a cell are the ids of tags.
    measured = (numbers % 1 > 0).any() or (np.diff(np.sort(vectors)) == 0).any(axis=1).mean() > 0.5
    return vectors if measured else None


def _attribute(
    column: pa.ChunkedArray, table: TableSource, options: Options
) -> Array | pd.api.extensions.ExtensionArray:
    """Return a column as numbers if it holds nothing else, and otherwise as text."""
    if pa.types.is_nested(column.type):
        if (vectors := _vectors(column)) is not None:
            return vectors
        lists = (one.items() if isinstance(one, dict) else one for one in column.to_pylist())
        joined = ["|".join(map(str, cell)) if cell else None for cell in lists]
        return pa.array(joined, pa.string()).to_pandas().array
    # A category or a typed text column is text by its owner's choice, even if it is all digits.
    declared = table.sep is None and (is_text(column) or pa.types.is_dictionary(column.type))
    labels, codes = cells.distinct(column)
    if pa.types.is_floating(labels.type) or pa.types.is_boolean(labels.type):
        return labels.cast(pa.float64()).to_numpy(zero_copy_only=False)[codes]
    text = labels.cast(pa.large_string())
    if not declared and not cells.matches(text, r"\s*0\d+\s*").any():
        with suppress(RowError):
            blanked = cells.blanked(text, cells.matches(text, "(?i)nan"))
            usual = remembered(options, "decimal")
            numbers, worded = cells.numbers(blanked, options.get("decimal"), usual=usual)
            if not worded:
                return numbers[codes]
    if (vectors := _vectors(text)) is not None:
        return vectors[codes]
    words = (cells.tidy(text) if table.sep else text).to_pandas()
    return words.mask(words == "").array.take(codes)
