"""Finding the ids that users name among those of a fit."""

import warnings
from collections.abc import Sized
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions
from gossamer.data.ids import as_column
from gossamer.errors import GossamerError
from gossamer.inference.inputs import as_interactions
from gossamer.io import read_ids
from gossamer.io.formats import is_path


def some_of(ids: Any) -> str:
    """Quote a few ids, for a message."""
    first = as_column(ids).head(1000).drop_duplicates().head(4).tolist()
    return ", ".join([repr(label) for label in first[:3]] + ["..."] * (len(first) > 3))


def known_codes(ids: Ids, wanted: Any, side: str, advice: str) -> Array:
    """Return the distinct codes of `wanted`, or of all ids, and refuse an unknown one."""
    if wanted is None:
        return np.arange(len(ids), dtype=np.int32)
    wanted = as_column(wanted)
    codes = ids.codes(wanted)
    if (codes < 0).any():
        unknown = some_of(wanted[codes < 0])
        raise GossamerError(f"The model does not know the {side} {unknown}. {advice}".strip())
    return np.asarray(pd.unique(codes))


def joined(ids: Ids, more: Any) -> tuple[Ids, Array]:
    """Return `ids` together with `more`, and the new code of each of the old ids."""
    parts = [part for part in (as_column(ids), as_column(more)) if len(part)]
    if len({part.dtype for part in parts}) > 1:
        parts = [part.astype(object) for part in parts]
    both, codes = Ids.encode(pd.concat(parts), parse_integers=ids.values.dtype == np.int64)
    return both, codes[: len(ids)]


def matching_items(model: Interactions, items: Any, role: str) -> Array:
    """Return the sorted codes of the known ones among some items, if there is any."""
    items = read_ids(items, "item", model.items, schema=model.schema)
    codes = model.items.codes(items)
    if len(codes) and codes.max() < 0:
        raise GossamerError(
            f"The ids do not match: the model knows none of the {role} ({some_of(items)}). "
            f"Its items look like {some_of(model.items)}."
        )
    return np.unique(codes[codes >= 0])


def hidden_mask(model: Interactions, hidden_items: Any) -> Array:
    hidden = np.zeros(model.n_items, bool)
    if hidden_items is not None:
        hidden[matching_items(model, hidden_items, "hidden items")] = True
    if hidden.all():
        raise GossamerError("Every item is hidden, so no history can say anything.")
    return hidden


def read_history(model: Interactions, source: Any, hidden: Array, extra: Any) -> Interactions:
    """Return new users' edges over a `model`'s items. The `extra` users have none."""
    sized = isinstance(source, Sized) and not is_path(source) and not sparse.issparse(source)
    if source is None or (sized and not len(source)):
        users = Ids.encode(["new"] if extra is None else extra)[0]
        none = np.zeros(0, np.int32)
        return model.with_edges(users, model.items, none, none, none)
    history = as_interactions(source, model.items, schema=model.schema)
    if model.kind == "binary":
        history = history.binary()
    elif history.kind != model.kind and not (history.implicit and model.implicit):
        raise GossamerError(
            f"The model was fitted to {model.kind}, but the history holds {history.kind}. "
            f'It needs a column of values, read with kind="{model.kind}".'
        )
    users, user = history.users, history.user_codes
    if extra is not None:
        users, moved = joined(users, extra)
        user = moved[user]
    item = model.items.codes(history.items)[history.item_codes]
    kept = (item >= 0) & ~hidden[item]
    edges = user[kept], item[kept], history.values[kept]
    if item.max() < 0:
        warnings.warn(
            f"The model knows none of the history's items ({some_of(history.items)}), so it "
            f"answers from the prior. Its items look like {some_of(model.items)}.",
            stacklevel=3,
        )
    return model.with_edges(users, model.items, *edges)
