"""How the columns of a user's own table become items, and how numbers go back into them."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from gossamer.arrays import Array
from gossamer.data.ids import id_text
from gossamer.errors import GossamerError
from gossamer.stored import Stored

# A column of text is modelled if at most so many labels, each this common, make up half of it.
MOST_LABELS, _REPEATS = 30, 3
MOSTLY_NUMBERS = 0.8
_LONG_ID = 1e15  # so many digits, written as text, are no amount
MOST_LEVELS = 11
"""Of an ordered column, such as 0 to 10."""
_REMARKS = re.compile(r"(\b|_)(note|remark|comment|memo|footnote|specify)s?(\b|_|\d)", re.I)
_LEAST_FILLED, _LEAST_TEXTS = 0.1, 20  # a share and a count, of a mostly blank column of text


def few_levels(values: Array) -> tuple[float, ...]:
    """Return a column's distinct values, if they are so few that it evidently has no others."""
    levels = np.unique(values)
    return tuple(levels.tolist()) if len(levels) <= min(MOST_LEVELS, len(values) / _REPEATS) else ()


def grain(values: Array) -> float:
    """Return the whole number that all values are evidently multiples of, or 0 if there is none."""
    if not len(values) or (values % 1).any() or np.abs(values).max() > 2**53:
        return 0.0
    levels = np.unique(values).astype(np.int64)
    return float(np.gcd.reduce(levels)) if len(levels) > MOST_LEVELS else 1.0


def rounded(values: Array, grains: Array | float) -> Array:
    """Return the nearest multiples of `grains`. One of 0 leaves its value as it is."""
    return np.where(grains, np.rint(values / np.where(grains, grains, 1)) * grains + 0.0, values)


@dataclass(frozen=True)
class ColumnCoding(Stored):
    """A column that is modelled. One of text has `labels`.

    Ordered labels, and any two, are one item whose values count from 0. Otherwise the column is
    `split` into a yes/no item for each label. The labels of `votes` are the words for -1 and 1.
    A column of whole numbers has a `grain`, and its `levels` if those are few. `ends` are the
    least and the most that the column held.
    """

    name: str
    labels: tuple[Any, ...] = ()
    split: bool = False
    votes: bool = False
    levels: tuple[float, ...] = ()
    grain: float = 0.0
    ends: tuple[float, ...] = ()

    @property
    def items(self) -> list[str]:
        return [f"{self.name}={id_text(one)}" for one in self.labels] if self.split else [self.name]

    @classmethod
    def of(cls, name: str, column: pd.Series) -> "ColumnCoding | None":
        """Return None for a column that is left alone: dates, names or free text."""
        if isinstance(column.dtype, pd.CategoricalDtype):
            if column.cat.ordered:
                return cls(name, tuple(map(_plain, column.cat.categories)))
        elif column.dtype.kind in "iuf":
            return cls._of_numbers(name, column)
        elif column.dtype.kind in "mM":
            return None
        elif column.dtype.kind != "b" and (amounts := _amounts(column.dropna())) is not None:
            return cls._of_numbers(name, amounts)
        elif _holds_remarks(name, column):
            return None
        texts = column.dropna().astype(object).map(id_text)
        spelled = texts.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        usual = spelled.index.to_series().groupby(_folded).transform("first")
        counts = spelled.groupby(usual.where(spelled < _REPEATS, usual.index)).sum()
        counts = counts.sort_values(ascending=False, kind="stable")
        common = counts if len(counts) <= 2 else counts[counts >= _REPEATS][:MOST_LABELS]
        if 2 * common.sum() <= len(texts):
            return None
        own = dict(zip(texts, column.dropna(), strict=True))
        return cls(name, tuple(_plain(own[text]) for text in sorted(common.index)), len(counts) > 2)

    @classmethod
    def _of_numbers(cls, name: str, column: pd.Series) -> "ColumnCoding":
        values = column.to_numpy(float, na_value=np.nan)
        step = grain(values := values[np.isfinite(values)])
        return cls(name, levels=few_levels(values) if step else (), grain=step)

    def _whole(self, values: Array, column: pd.Series) -> Array:
        """Return the nearest whole numbers that the column can hold."""
        if not self.levels:
            return rounded(values, self.grain or 1.0)
        levels = np.union1d(self.levels, self.numbers(column.dropna()))
        return np.asarray(levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, values)])

    def numbers(self, column: pd.Series) -> Array:
        """Return the cells, shape (rows, items). A label that is new counts as a gap."""
        filled = column.notna().to_numpy()
        if self.labels:
            known = pd.Index(list(map(id_text, self.labels)), dtype=object)
            alike = {_folded(label): label for label in known}
            rows, texts = pd.factorize(column.astype(object).map(id_text))
            labels = [text if text in known else alike.get(_folded(text)) for text in texts]
            codes = known.get_indexer(labels)[rows, None]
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
            had = column.cat.categories if column.dtype == "category" else column.dropna().unique()
            own = {id_text(label): label for label in had}
            labels = [own.get(id_text(label), label) for label in self.labels]
            values = (values + 1) / 2 if self.votes else values
            values = [labels[code] for code in np.rint(values).astype(int)]
            if isinstance(column.dtype, pd.CategoricalDtype):
                column = column.cat.add_categories(pd.Index(values).difference(had))
            elif gaps.all():
                column = column.astype(object)
        elif column.dtype.kind in "iu":
            limits = np.iinfo(column.dtype.type)
            values = self._whole(values, column).clip(limits.min, limits.max)
        elif column.dtype.kind == "f":
            values = values.astype(column.dtype.type)
        elif (held := types.infer_dtype(column)) in ("string", "integer"):
            values = self._whole(values, column) if self.grain else values
            values = list(map(id_text if held == "string" else round, values))
        column = column.copy()
        column.iloc[np.flatnonzero(gaps)] = values
        return column


def _amounts(cells: pd.Series) -> pd.Series | None:
    """Return some objects as numbers, if most of them are."""
    numbers = pd.to_numeric(cells.astype(str), errors="coerce")
    return numbers if (numbers.abs() < _LONG_ID).sum() >= MOSTLY_NUMBERS * len(cells) else None


def _holds_remarks(name: str, column: pd.Series) -> bool:
    """Whether text is mostly blank because there was nothing to say."""
    texts = column.dropna()
    if 2 * len(texts) >= len(column) or types.infer_dtype(texts) != "string":
        return False
    rare = len(texts) < max(_LEAST_FILLED * len(column), _LEAST_TEXTS) or texts.nunique() == 1
    return bool(rare or _REMARKS.search(name))


def _folded(label: str) -> str:
    """Return what a label shares with its spellings in other cases, spacings and Unicode forms."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".\0")


def _plain(label: object) -> object:
    """Return a label in a form that a saved file can hold."""
    return label if isinstance(label, int | float | np.bool_ | np.number) else id_text(label)


def columns_by_name(frame: pd.DataFrame) -> dict[str, pd.Series]:
    """Return a frame's columns in order, under the text of their labels."""
    header = pd.Index(list(map(id_text, frame.columns)), dtype=object)
    if header.has_duplicates:
        raise GossamerError(f"More than one column is called {header[header.duplicated()][0]!r}.")
    return {id_text(label): column for label, column in frame.items()}
