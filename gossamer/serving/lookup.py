"""Finding the ids that users name among those of a fit."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids, IdsLike
from gossamer.data.ids import as_column
from gossamer.errors import GossamerError

_MANY = 10  # when so many ids are all unknown, they are likelier to be the wrong ids than new ones


def some_of(ids: IdsLike) -> str:
    """Quote a few ids, for a message."""
    first = as_column(ids).head(1000).drop_duplicates().head(4).tolist()
    return ", ".join([repr(label) for label in first[:3]] + ["..."] * (len(first) > 3))


def known_codes(ids: Ids, wanted: IdsLike | None, side: str, advice: str) -> Array:
    """Return the distinct codes of `wanted`, or of all ids, and refuse an unknown one."""
    if wanted is None:
        return np.arange(len(ids), dtype=np.int32)
    column = as_column(wanted)
    codes = ids.codes(column)
    if (codes < 0).any():
        unknown = some_of(column[codes < 0])
        raise GossamerError(f"The model does not know the {side} {unknown}. {advice}".strip())
    return np.asarray(pd.unique(codes))


def mismatch(ids: Ids, given: IdsLike, role: str) -> str:
    """Say that none of some ids is known."""
    return (
        f"The ids do not match: the model knows none of the {role} ({some_of(given)}). "
        f"Its own look like {some_of(ids)}."
    )


def matching_codes(ids: Ids, given: IdsLike, role: str) -> Array:
    """Return the codes of some ids, of which at least one must be known."""
    codes = ids.codes(given)
    if len(codes) and codes.max() < 0:
        raise GossamerError(mismatch(ids, given, role))
    return codes


class Asked(NamedTuple):
    """The distinct ids that a call names, in its order, and their codes, with -1 if unknown."""

    labels: Array
    codes: Array

    @classmethod
    def among(cls, ids: Ids, wanted: IdsLike | None, side: str) -> "Asked":
        """Find `wanted`, or take all `ids` if that is None."""
        if wanted is None:
            return cls(ids.values, np.arange(len(ids), dtype=np.int32))
        wanted = list(wanted) if isinstance(wanted, Iterator) else wanted
        codes = ids.codes(wanted)
        if codes.min(initial=0) >= 0:
            codes = codes if len(codes) < 2 else pd.unique(codes)
            return cls(ids[codes], codes)
        named, places = Ids.encode(wanted, parse_integers=ids.values.dtype == np.int64)
        if codes.max() < 0 and len(named) >= _MANY:
            if (named.integer_count() == len(named)) != (ids.integer_count() == len(ids)):
                raise GossamerError(mismatch(ids, wanted, f"{side}s"))
            warnings.warn(mismatch(ids, wanted, f"{side}s"), stacklevel=4)
        firsts = np.sort(np.unique(places, return_index=True)[1])
        labels = named[places[firsts]]
        as_text = ids.values.dtype != np.int64
        return cls(labels.astype(str).astype(object) if as_text else labels, codes[firsts])
