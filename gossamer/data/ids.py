"""The one place where users' ids become codes, and codes become ids."""

import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike

from gossamer.arrays import Array
from gossamer.errors import GossamerError
from gossamer.stored import Stored

IdsLike: TypeAlias = str | int | Iterable[object] | pd.Series
"""Ids as users give them: one, or a list, an array or a column of any library."""

# Text that an int64 prints as. "007" and "+7" are not the integer 7.
_INTEGER = r"^(0|-?[1-9][0-9]{0,18})$"
_INTEGER_LIMIT = 2**63
# So few ids of these types are found sooner one by one than by way of a pandas column.
_FEW, _PLAIN = 200, (str, int, np.int64, np.int32)


class Ids(Stored):
    """The distinct ids of one side of the graph; an id's code is its position.

    An id is its text, so the integer 7 and the text "7" are one id. Integers come first in numeric
    order, then other text in code-point order. The order of two ids thus never depends on the
    order of the rows or on which other ids are present.

    Attributes
    ----------
    values : ndarray, shape (n,)
        int64 if the ids came as integers, else Python strings.
    """

    def __init__(self, values: Array | pa.Array) -> None:
        self._labels = values

    @cached_property
    def values(self) -> Array:
        # Text stays in Arrow until it is needed: as Python strings it takes five times the memory.
        if isinstance(self._labels, pa.Array):
            self._labels = self._labels.to_numpy(zero_copy_only=False)
        return np.asarray(self._labels)

    def state(self) -> dict[str, Array]:
        return {"values": self.values}

    @classmethod
    def of_state(cls, state: dict[str, Array]) -> "Ids":
        if state["values"].ndim != 1 or state["values"].dtype.kind not in "iO":
            raise ValueError("ids must be integers or text")
        return cls(state["values"])

    def last_texts(self, n: int) -> list[str]:
        """Return the last `n` ids if the ids are text, and none if they are integers."""
        numeric = isinstance(self._labels, np.ndarray) and self._labels.dtype == np.int64
        return [] if numeric else list(self._labels[-n:].tolist())

    @classmethod
    def encode(cls, column: IdsLike, *, parse_integers: bool = False) -> tuple["Ids", Array]:
        """Return the ids in `column`, and an int32 code for each of its entries.

        With `parse_integers`, text that is all plain integers is handed back as integers.
        """
        codes, distinct = pd.factorize(as_column(column))
        if (codes < 0).any():
            raise GossamerError(f"The id in position {np.argmax(codes < 0)} is missing.")
        # Different objects can be one id, such as 7 and "7".
        ids, merged = cls.from_labels(_as_arrow(distinct), parse_integers=parse_integers)
        return ids, merged[codes]

    @classmethod
    def from_labels(cls, labels: pa.Array, *, parse_integers: bool = False) -> tuple["Ids", Array]:
        """Do as `encode` for an Arrow array without nulls, in which few ids repeat."""
        if not is_text(labels):
            labels = _as_arrow(pd.Index(labels.to_pandas()))
        if not is_text(labels):
            values, codes = np.unique(labels.to_numpy(), return_inverse=True)
            return cls(values), codes.astype(np.int32)
        integer = _is_integer_text(labels)
        numbers = np.asarray(labels.filter(integer).cast(pa.int64()))
        codes = np.empty(len(labels), np.int32)
        values, codes[integer] = np.unique(numbers, return_inverse=True)
        if parse_integers and integer.all():
            return cls(values), codes
        codes[~integer] = len(values) + _ranks(labels.filter(~integer))
        holders = np.empty(codes.max(initial=-1) + 1, np.int64)
        holders[codes] = np.arange(len(codes))
        return cls(labels.take(holders)), codes

    def codes(self, column: IdsLike) -> Array:
        """Return the int32 code of each entry of `column`, and -1 for an id that is not here."""
        few = [column] if isinstance(column, _PLAIN) else column
        if isinstance(few, list) and len(few) <= _FEW and all(type(one) in _PLAIN for one in few):
            return np.array([self._code(label) for label in few], np.int32)
        codes, distinct = pd.factorize(as_column(column))
        labels = _canonical(distinct)
        found = np.full(len(labels) + 1, -1, np.int32)  # the last slot serves missing entries
        if self.values.dtype == np.int64:
            integer = np.flatnonzero(_is_integer(labels))
            found[integer] = self._index.get_indexer(labels[integer].astype(np.int64))
        else:
            found[:-1] = self._index.get_indexer(labels.astype("string").astype(object))
        result: Array = found[codes]
        return result

    def _code(self, label: str | int) -> int:
        if self.values.dtype != np.int64:
            label = str(label)
        elif not isinstance(label, str) or re.fullmatch(_INTEGER, label):
            label = int(label)
        try:
            return int(self._index.get_loc(label))
        except (KeyError, OverflowError):
            return -1

    def joined(self, more: IdsLike) -> tuple["Ids", Array]:
        """Return these ids together with `more`, and the new code of each of these."""
        parts = [part for part in (as_column(self), as_column(more)) if len(part)]
        if len({part.dtype for part in parts}) > 1:
            parts = [part.astype(object) for part in parts]
        both, codes = Ids.encode(pd.concat(parts), parse_integers=self.values.dtype == np.int64)
        return both, codes[: len(self)]

    def integer_count(self) -> int:
        """Return how many of the ids are integers; they come first."""
        return bisect_left(self.values, True, key=lambda one: not re.fullmatch(_INTEGER, str(one)))

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.values, dtype=self.values.dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return Ids, (self._labels,)  # without what is cached

    def __len__(self) -> int:
        return len(self._labels)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.values, dtype=dtype, copy=copy)

    def __iter__(self) -> Iterator[int | str]:
        ids: list[int | str] = self.values.tolist()
        return iter(ids)

    def __getitem__(self, codes: Array | slice | int | np.integer) -> Any:
        return self.values[codes]

    def __repr__(self) -> str:
        return f"Ids({np.array2string(self.values, threshold=8, separator=', ')})"


def is_text(cells: pa.Array | pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def as_column(ids: IdsLike) -> pd.Series:
    """Return one id, or any collection of ids, as a pandas column."""
    if isinstance(ids, Ids):
        ids = ids.values
    if isinstance(ids, pd.Series | pd.Index | np.ndarray | pd.api.extensions.ExtensionArray):
        return pd.Series(ids, copy=False)
    if hasattr(ids, "to_pandas"):
        return pd.Series(ids.to_pandas())
    many = ids if isinstance(ids, Iterable) and not isinstance(ids, str | bytes) else [ids]
    return pd.Series(list(many), dtype=object).infer_objects()


def _canonical(distinct: pd.Index) -> pd.Index:
    """Return ids as int64 if they are all whole numbers in range, else as text."""
    if isinstance(distinct, pd.CategoricalIndex):
        distinct = distinct.astype(distinct.categories.dtype)
    kind = pd.api.types.infer_dtype(distinct)
    if kind == "string":
        return distinct.astype("string")
    if kind in ("integer", "floating", "mixed-integer-float", "empty"):
        numbers = distinct.to_numpy()
        if ((numbers % 1 == 0) & (numbers > -_INTEGER_LIMIT) & (numbers < _INTEGER_LIMIT)).all():
            return distinct.astype(np.int64)
    return pd.Index([id_text(label) for label in distinct], dtype="string")


def id_text(label: object) -> str:
    """Return an id as text: 7, 7.0 and b"7" are all "7"."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    return label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)


def _is_integer(labels: pd.Index) -> Array:
    if labels.dtype == np.int64:
        return np.ones(len(labels), bool)
    return _is_integer_text(_as_arrow(labels))


def _is_integer_text(labels: pa.Array) -> Array:
    integer = np.array(pc.ascii_is_decimal(pc.ascii_ltrim(labels, "-")), bool)  # a quick first cut
    if not len(digits := labels.filter(integer)):
        return integer
    # Padded to one length, digits compare as their numbers do.
    fits = pc.less(pc.ascii_lpad(pc.ascii_ltrim(digits, "-"), 19, "0"), str(_INTEGER_LIMIT))
    integer[integer] = pc.and_(pc.match_substring_regex(digits, _INTEGER), fits)
    return integer


def _ranks(text: pa.Array) -> Array:
    """Return each string's position among the distinct strings, in code-point order."""
    # Arrow sorts three times as fast what NumPy has ordered by the first 8 bytes that differ.
    least, most = ((end or "").encode() for end in pc.min_max(text).as_py().values())
    shared = next((at for at, byte in enumerate(least) if byte != most[at]), len(least))
    padded = pc.ascii_rpad(text, shared + 8, "\0").cast(pa.large_binary())
    keys = pc.binary_slice(padded, shared, shared + 8).cast(pa.binary(8)).buffers()[1]
    order, ranks = np.argsort(np.frombuffer(keys, ">u8", len(text))), np.empty(len(text), np.int64)
    ranks[order] = pc.rank(text.take(order), tiebreaker="dense")
    return ranks - 1


def _as_arrow(distinct: pd.Index) -> pa.Array:
    labels = pa.array(_canonical(distinct))
    return labels.combine_chunks() if isinstance(labels, pa.ChunkedArray) else labels
