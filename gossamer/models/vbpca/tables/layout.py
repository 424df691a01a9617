"""A user's own table: how its columns become items, and how its gaps are filled."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from pandas.api import types

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions, Schema
from gossamer.data.ids import id_text
from gossamer.data.tables import names
from gossamer.data.tables.exports import known_export
from gossamer.data.tables.layouts import names_ids
from gossamer.errors import GossamerError
from gossamer.io.archive import Record, Tree
from gossamer.serving.lookup import some_of

_EDGE_COLUMNS = 4  # user, item, value and time
_DISTINCT_PAIRS = 0.9  # of an edge list's rows, at least
# A column of text is modelled if at most so many labels, each this common, make up half of it.
_MOST_LABELS, _REPEATS = 30, 3
_MOSTLY_NUMBERS = 0.8
_NO_VALUE_CODES = (-9999, -999, -99, -9, 99, 999, 9999)


class ColumnCoding(NamedTuple):
    """A column that is modelled. One of text has `labels`.

    Ordered labels, and any two, are one item whose values count from 0. Otherwise the column is
    `split` into a yes/no item for each label.
    """

    name: str
    labels: tuple[Any, ...] = ()
    split: bool = False

    @property
    def items(self) -> list[str]:
        return [f"{self.name}={id_text(one)}" for one in self.labels] if self.split else [self.name]

    @classmethod
    def of(cls, name: str, column: pd.Series) -> "ColumnCoding | None":
        """Return None for a column that is left alone: dates, names or free text."""
        if isinstance(column.dtype, pd.CategoricalDtype):
            if column.cat.ordered:
                return cls(name, tuple(column.cat.categories))
        elif column.dtype.kind in "iuf":
            return cls(name)
        elif column.dtype.kind in "mM":
            return None
        elif types.infer_dtype(filled := column.dropna()) != "boolean" and (
            pd.to_numeric(filled.astype(str), errors="coerce").notna().sum()
            >= _MOSTLY_NUMBERS * len(filled)
        ):
            return cls(name)
        texts = column.dropna().astype(object).map(id_text)
        counts = texts.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        common = counts if len(counts) <= 2 else counts[counts >= _REPEATS][:_MOST_LABELS]
        if 2 * common.sum() <= len(texts):
            return None
        own = dict(zip(texts, column.dropna(), strict=True))
        return cls(name, tuple(own[text] for text in sorted(common.index)), len(counts) > 2)

    def numbers(self, column: pd.Series) -> Array:
        """Return the cells, shape (rows, items). A label that is new counts as a gap."""
        filled = column.notna().to_numpy()
        if self.labels:
            known = pd.Index(list(map(id_text, self.labels)), dtype=object)
            codes = known.get_indexer(column.astype(object).map(id_text))[:, None]
            if self.split:
                return np.where(filled[:, None], codes == np.arange(len(known)), np.nan)
            return np.where(filled[:, None] & (codes >= 0), codes, np.nan)
        plain = column if column.dtype.kind in "biuf" else column.astype(str)
        values = pd.to_numeric(plain, errors="coerce").to_numpy(float, na_value=np.nan)
        if (wrong := filled & ~(np.abs(values) < 1e100)).any():
            raise GossamerError(
                f"Column {self.name!r} holds numbers, but its row {wrong.argmax()} (counting from "
                f"0) holds {column.tolist()[wrong.argmax()]!r}. A gap must be NaN or None."
            )
        return np.asarray(values[:, None])

    def filled(self, column: pd.Series, numbers: Array) -> pd.Series:
        """Return the column with `numbers`, shape (rows, items), in its gaps and in its type."""
        if not (gaps := column.isna().to_numpy()).any():
            return column
        values: Any = numbers[gaps].argmax(axis=1) if self.split else numbers[gaps, 0]
        if self.labels:
            values = [self.labels[code] for code in np.rint(values).astype(int)]
            if isinstance(column.dtype, pd.CategoricalDtype):
                column = column.cat.add_categories(
                    pd.Index(values).difference(column.cat.categories)
                )
            elif gaps.all():
                column = column.astype(object)
        elif column.dtype.kind in "iu":
            limits = np.iinfo(column.dtype.type)
            values = np.rint(values).clip(limits.min, limits.max)
        elif column.dtype.kind == "f":
            values = values.astype(column.dtype.type)
        elif types.infer_dtype(column) == "string":
            values = list(map(id_text, values))
        column = column.copy()
        column.iloc[np.flatnonzero(gaps)] = values
        return column


def as_frame(table: Any) -> pd.DataFrame | None:
    """Return a dense matrix, or a pandas, polars or Arrow table, as a frame; else None."""
    if isinstance(table, np.ndarray):
        if table.ndim != 2 or table.dtype.kind not in "biufO":
            return None
        masked = np.ma.isMaskedArray(table)
        return pd.DataFrame(np.ma.filled(table.astype(float), np.nan) if masked else table)
    if hasattr(table, "to_pandas") and hasattr(table, "columns"):
        return pd.DataFrame(table.to_pandas())
    return table if isinstance(table, pd.DataFrame) else None


def lists_edges(frame: pd.DataFrame) -> bool:
    """Whether a frame has a user and an item in each row, by its headings or else its cells."""
    labels = [name for name in frame.index.names if name is not None and name not in frame]
    header = list(map(id_text, [*labels, *frame.columns]))
    if known_export(header).name:
        return True
    if len(header) < 2 or not (names_ids(header) or len(header) <= _EDGE_COLUMNS):
        return False
    whole = frame.reset_index(labels) if labels else frame
    if names_ids(header):
        user = next(at for at, name in enumerate(header) if "user" in names.roles_of(name))
        return len(header) <= _EDGE_COLUMNS + 1 or bool(whole.iloc[:, user].duplicated().any())
    named = [at for at, name in enumerate(header) if names.roles_of(name) & {"user", "item"}]
    others = [at for at, name in enumerate(header) if not names.roles_of(name)]
    pairs = whole.iloc[:, (named + others)[:2]]
    fractions = (pairs.select_dtypes("floating") % 1 > 0).to_numpy().any()
    if pairs.shape[1] < 2 or fractions or pairs.isna().to_numpy().any():
        return False
    if header == list(map(str, range(len(header)))):
        return True
    repeats = all(ids.duplicated().any() for _, ids in pairs.items())
    return repeats and bool(named or (~pairs.duplicated()).mean() >= _DISTINCT_PAIRS)


def _row_ids(frame: pd.DataFrame) -> tuple[Ids, Array]:
    """The rows go by their labels, or by their positions if those do not tell them apart."""
    if frame.index.nlevels == 1 and not frame.index.hasnans:
        ids, codes = Ids.encode(frame.index)
        if len(ids) == len(codes):
            return ids, codes
    return Ids.encode(np.arange(len(frame)))


def _by_name(frame: pd.DataFrame) -> dict[str, int]:
    """Return the position of each column."""
    header = pd.Index(list(map(id_text, frame.columns)), dtype=object)
    if header.has_duplicates:
        raise GossamerError(f"More than one column is called {header[header.duplicated()][0]!r}.")
    return {name: at for at, name in enumerate(header)}


def _warn_of_codes(name: str, values: Array) -> None:
    coded = np.isin(values, _NO_VALUE_CODES)
    rest = values[~coded & ~np.isnan(values)]
    if coded.sum() > 1 and len(rest) > coded.sum() and (span := np.ptp(rest)):
        apart = values[coded & ((values < rest.min() - span) | (values > rest.max() + span))]
        if len(apart) > 1:
            warnings.warn(
                f"Column {name!r} holds {apart[0]:g} far from its other values. If that stands "
                "for a gap, replace it by NaN.",
                stacklevel=6,
            )


@dataclass(frozen=True, eq=False)
class TableLayout:
    """The layout of a table.

    Attributes
    ----------
    codings : tuple of ColumnCoding
    rows : ndarray or None
        The users' codes in the table's order, unless it is their own.
    table : array, frame or None
        A copy of the table as it was given. It is not saved: a model file is no place for the
        names and notes that the model never read.
    """

    codings: tuple[ColumnCoding, ...]
    rows: Array | None = None
    table: Any = None

    @classmethod
    def of_table(cls, frame: pd.DataFrame) -> Self:
        codings = (ColumnCoding.of(name, frame.iloc[:, at]) for name, at in _by_name(frame).items())
        return cls(tuple(coding for coding in codings if coding))

    @classmethod
    def of_data(cls, data: Interactions) -> Self:
        """Return the layout of data that was read before. A wide table keeps its columns' order."""
        header = data.schema.header if data.schema.layout == "wide" else ()
        order = pd.unique(np.append(data.items.codes(list(header)), np.arange(data.n_items)))
        return cls(tuple(ColumnCoding(str(item)) for item in data.items[order[order >= 0]]))

    @property
    def items(self) -> list[str]:
        return [item for coding in self.codings for item in coding.items]

    def has_columns_of(self, frame: pd.DataFrame) -> bool:
        shared = {coding.name for coding in self.codings} & set(map(id_text, frame.columns))
        return bool(shared) and (len(shared) == len(self.codings) or not lists_edges(frame))

    def read(self, table: Any, frame: pd.DataFrame) -> tuple[Self, Interactions]:
        """Return the layout that holds a table, and its cells. An absent column is all gaps."""
        if frame.empty or not self.codings:
            raise GossamerError("The table has no row, or no column of numbers or of categories.")
        places, absent = _by_name(frame), pd.Series(np.nan, frame.index)
        numbers = [
            coding.numbers(frame.iloc[:, places[coding.name]] if coding.name in places else absent)
            for coding in self.codings
        ]
        for coding, values in zip(self.codings, numbers, strict=True):
            _warn_of_codes(coding.name, values[:, 0])
        cells, (users, rows) = np.hstack(numbers), _row_ids(frame)
        whole = frame.columns.dtype.kind in "iu" and not any(one.split for one in self.codings)
        items, columns = Ids.encode(self.items, parse_integers=whole)
        if len(items) < len(columns):
            twice = items[np.bincount(columns).argmax()]
            raise GossamerError(f"{twice!r} is both a column, and a label of another column.")
        row, column = np.nonzero(~np.isnan(cells))
        edges = rows[row], columns[column], cells[row, column]
        schema = Schema("ratings", "wide", tuple(self.items), named=True)
        data = replace(Interactions.from_codes(users, items, *edges, "ratings"), schema=schema)
        kept = table.copy() if isinstance(table, np.ndarray | pd.DataFrame) else table
        return replace(self, rows=rows, table=kept), data

    def order(self, data: Interactions) -> tuple[Array, Array]:
        """Return the codes of the table's rows and of its items."""
        rows = np.arange(data.n_users) if self.rows is None else self.rows
        return rows, data.items.codes(self.items)

    def filled(self, data: Interactions, numbers: Array) -> Any:
        """Return the table with its gaps filled from `numbers`, which are in `order`.

        A column whose numbers are NaN keeps its gaps. Without the table itself, the columns that
        were modelled are made from the numbers alone.
        """
        if (frame := as_frame(self.table)) is None:
            header = Ids(np.array([coding.name for coding in self.codings], object)).values
            header = header.astype(np.int64) if data.items.values.dtype == np.int64 else header
            frame = pd.DataFrame(np.nan, data.users[self.order(data)[0]], header)
        elif isinstance(self.table, np.ndarray) and frame.shape[1] == len(self.codings):
            frame = frame.set_axis([coding.name for coding in self.codings], axis=1)
        places, columns, first = _by_name(frame), [column for _, column in frame.items()], 0
        for coding in self.codings:
            some, first = numbers[:, first : first + len(coding.items)], first + len(coding.items)
            if coding.name in places and not np.isnan(some).any():
                columns[places[coding.name]] = coding.filled(columns[places[coding.name]], some)
        result = pd.concat(columns, axis=1).set_axis(frame.columns, axis=1)
        if isinstance(self.table, np.ndarray):
            return result.to_numpy()
        if self.table is None or isinstance(self.table, pd.DataFrame):
            return result
        return getattr(type(self.table), "from_pandas", type(self.table))(result)

    def warn_of_gaps(self, filled: Any) -> None:
        frame: Any = as_frame(filled)
        if (left := frame.isna().any()).any():
            warnings.warn(
                f"Some columns keep their gaps ({some_of(frame.columns[left])}). They are empty, "
                "or hold dates or text that seldom repeats.",
                stacklevel=4,
            )

    def saved(self) -> Tree:
        def plain(label: Any) -> Any:
            return (
                label if isinstance(label, int | float | np.bool_ | np.number) else id_text(label)
            )

        codings = [[name, list(map(plain, labels)), split] for name, labels, split in self.codings]
        return {"headings": codings, "rows": self.rows}

    @classmethod
    def restore(cls, record: Record) -> Self:
        codings = (
            ColumnCoding(name, tuple(labels), split) for name, labels, split in record["headings"]
        )
        rows = None if record["rows"] is None else record.array("rows", None, kinds="i")
        return cls(tuple(codings), rows)
