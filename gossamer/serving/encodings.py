"""How one covariate becomes features: a number, labels or words, or a vector."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from gossamer.arrays import Array
from gossamer.errors import GossamerError
from gossamer.stored import Stored

# Dense features cost the cube of their number, and a level of two vertices only names them.
_MOST_LEVELS, _LEAST_MEMBERS, _DENSE_COMPONENTS = 64, 3, 16
_SPARSE_COMPONENTS, _KNOTS = 128, 11
_FREE_TEXT = 0.99  # if more of a column's labels are rare, only its words can be shared
_MOST_DEVIATIONS = 6.0  # so that a mistyped number cannot make a wild prior
_SEPARATORS = {"levels": r"\|", "tags": r"[|,;/>\t\n]", "words": r"[^\pL\pM\pN]+"}


def is_whole(column: pd.Series) -> bool:
    return pd.api.types.is_numeric_dtype(column) and bool((column.dropna() % 1 == 0).all())


def as_text(column: pd.Series) -> pd.Series:
    """Spell the cells, with 7 for 7.0, and keep the gaps."""
    spell = "{:.17g}".format if pd.api.types.is_numeric_dtype(column) else str
    return column.map(spell, na_action="ignore").astype(object)


def split_labels(column: pd.Series, split: str) -> tuple[Array, pa.Array]:
    """Return the row of each label in a column, and the labels."""
    text = pa.array(as_text(column), pa.large_string(), from_pandas=True)
    text = pc.utf8_lower(text) if split == "words" else text
    lists = pc.split_pattern_regex(text, _SEPARATORS[split])
    labels = pc.utf8_trim(lists.flatten(), " \t\r\n" + "[]{}'\"" * (split == "tags"))
    filled = pc.not_equal(labels, "")
    return lists.value_parent_indices().filter(filled).to_numpy(), labels.filter(filled)


def _numbers(table: pd.DataFrame, parts: tuple[str, ...]) -> Array:
    """Return some columns, with NaN for all that is not finite."""
    for name in parts:
        if not pd.api.types.is_numeric_dtype(table[name]) and table[name].notna().any():
            raise GossamerError(f"The covariate {name!r} held numbers, and now holds text.")
    numbers = table[list(parts)].to_numpy(float, na_value=np.nan)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def _limited(scores: Array) -> Array:
    return np.asarray(np.clip(np.nan_to_num(scores), -_MOST_DEVIATIONS, _MOST_DEVIATIONS))


@dataclass(frozen=True)
class Column(Stored):
    """Text, as the `levels` that it holds when it is `split`; or a number.

    A number is shared out between the two `knots` around it. Without knots, it is a standard score
    and a flag for whether it is there.
    """

    name: str
    levels: tuple[str, ...] = ()
    center: float = 0.0
    scale: float = 0.0
    split: str = "levels"
    knots: tuple[float, ...] = ()

    @property
    def parts(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def width(self) -> int:
        return len(self.levels or self.knots) or 2

    def encode(self, table: pd.DataFrame) -> csr_array:
        if self.levels:
            rows, labels = split_labels(table[self.name], self.split)
            level = pc.index_in(labels, pa.array(self.levels, labels.type)).fill_null(-1).to_numpy()
            places = rows[level >= 0], level[level >= 0]
            counts = csr_array((np.ones(len(places[0]), "f4"), places), (len(table), self.width))
            return counts.sign()
        numbers = _numbers(table, self.parts)[:, 0]
        if self.knots:
            columns = [np.interp(numbers, self.knots, hat) for hat in np.eye(self.width)]
        else:
            columns = [_limited((numbers - self.center) / self.scale), np.isfinite(numbers)]
        return csr_array(np.nan_to_num(np.column_stack(columns)).astype(np.float32))

    def regressors(self, table: pd.DataFrame) -> tuple[Array, pd.DataFrame]:
        """Return which rows lack the covariate, and a named regressor for each of its effects."""
        if not self.levels:
            numbers = _numbers(table, self.parts)[:, 0] - self.center
            return np.isnan(numbers), pd.DataFrame({self.name: np.nan_to_num(numbers)})
        flags, lacking = self.encode(table).toarray(), np.zeros(len(table), bool)
        if len(self.levels) > 1 and flags.sum(axis=1).max() == 1:
            # Levels that exclude each other are identified only as contrasts: with the commonest.
            lacking, flags[:, 0] = ~flags.any(axis=1), 0
        return lacking, pd.DataFrame(flags, columns=[f"{self.name}={one}" for one in self.levels])


@dataclass(frozen=True, eq=False)
class VectorColumn(Stored):
    """An embedding whose `parts` are columns, as the principal components of their scores."""

    name: str
    parts: tuple[str, ...]
    center: Annotated[Array, "parts"]
    scale: Annotated[Array, "parts"]
    axes: Annotated[Array, "parts", None]

    @property
    def width(self) -> int:
        return int(self.axes.shape[1])

    def encode(self, table: pd.DataFrame) -> csr_array:
        scores = _limited((_numbers(table, self.parts) - self.center) / self.scale)
        return csr_array((scores @ self.axes).astype(np.float32))

    def regressors(self, table: pd.DataFrame) -> tuple[Array, pd.DataFrame]:
        scores = pd.DataFrame(self.encode(table).toarray()).add_prefix(f"{self.name} component ")
        return ~scores.any(axis=1).to_numpy(), scores


def encodings(name: str, table: pd.DataFrame, sparse: bool) -> list[Column | VectorColumn]:
    """Return the best dense way to read a covariate, or all `sparse` ways. There may be none."""
    if table.shape[1] > 1:
        return _of_vector(name, table, _SPARSE_COMPONENTS if sparse else _DENSE_COMPONENTS)
    name, column = table.columns[0], table.iloc[:, 0]
    if not pd.api.types.is_numeric_dtype(column):
        return _of_text(name, column, sparse)
    numbers = np.sort(column[np.isfinite(column)].to_numpy(float))
    if not len(numbers) or numbers[0] == numbers[-1]:
        return []
    if not sparse:
        return [Column(name, (), numbers.mean(), numbers.std())]
    knots = np.unique(np.quantile(numbers, np.linspace(0, 1, _KNOTS)))
    # Whole numbers may be amounts or the ids of something, and only the edges can tell.
    as_ids = _of_text(name, column, sparse)[:1] if is_whole(column) and len(knots) > 2 else []
    return [Column(name, knots=tuple(knots.tolist())), *as_ids]


def _of_text(name: str, column: pd.Series, sparse: bool) -> list[Column | VectorColumn]:
    members = {}
    for split in ("tags", "words") if sparse else _SEPARATORS:
        rows, labels = split_labels(column, split)
        coded = labels.dictionary_encode()
        held = pd.unique(coded.indices.to_numpy().astype(np.int64) * len(column) + rows)
        counts = np.bincount(held // len(column))
        members[split] = pd.Series(counts, coded.dictionary.to_pylist()).sort_index()
    if sparse:
        if members["tags"].sum() == members["words"].sum():
            del members["words"]
        shared = {split: counts[counts > 1] for split, counts in members.items()}
    else:
        # Splitting "a, b" leaves fewer distinct labels, and splitting "Austin, Texas" more.
        split = min(members, key=lambda one: len(members[one]) * (1 + (one == "words")))
        if (members[split] < _LEAST_MEMBERS).mean() > _FREE_TEXT:
            split = "words"
        shared = {split: members[split][members[split] >= _LEAST_MEMBERS].nlargest(_MOST_LEVELS)}
    return [Column(name, tuple(one.index), split=how) for how, one in shared.items() if len(one)]


def _of_vector(name: str, table: pd.DataFrame, most: int) -> list[Column | VectorColumn]:
    numbers = pd.DataFrame(_numbers(table, parts := tuple(table)))
    center, scale = numbers.mean().fillna(0).to_numpy(), numbers.std().fillna(0).to_numpy()
    if not scale.any():
        return []
    scale = np.where(scale > 0, scale, 1)
    scores = _limited((numbers.to_numpy() - center) / scale)
    variances, axes = np.linalg.eigh(scores.T @ scores / len(scores))
    kept = np.flatnonzero(variances > 1e-6 * variances[-1])[::-1][:most]
    return [VectorColumn(name, parts, center, scale, axes[:, kept] / np.sqrt(variances[-1]))]
