"""How the columns of a user's own table become items, and how numbers go back into them."""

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


@dataclass(frozen=True)
class ColumnCoding(Stored):
    """A column that is modelled. One of text has `labels`.

    Ordered labels, and any two, are one item whose values count from 0. Otherwise the column is
    `split` into a yes/no item for each label. The labels of `votes` are the words for -1 and 1.
    """

    name: str
    labels: tuple[Any, ...] = ()
    split: bool = False
    votes: bool = False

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
            return cls(name)
        elif column.dtype.kind in "mM":
            return None
        elif types.infer_dtype(filled := column.dropna()) != "boolean" and (
            pd.to_numeric(filled.astype(str), errors="coerce").notna().sum()
            >= MOSTLY_NUMBERS * len(filled)
        ):
            return cls(name)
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


def _folded(label: str) -> str:
    """Return what a label shares with its spellings in other cases, spacings and Unicode forms."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".\0")


def _plain(label: object) -> object:
    """Return a label in a form that a saved file can hold."""
    return label if isinstance(label, int | float | np.bool_ | np.number) else id_text(label)


def positions_by_name(frame: pd.DataFrame) -> dict[str, int]:
    header = pd.Index(list(map(id_text, frame.columns)), dtype=object)
    if header.has_duplicates:
        raise GossamerError(f"More than one column is called {header[header.duplicated()][0]!r}.")
    return {name: at for at, name in enumerate(header)}
