"""Checking what users hand to an estimator or a fit."""

import warnings
from collections.abc import Sized
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions
from gossamer.data.ids import as_column
from gossamer.errors import ConvergenceWarning, GossamerError, require_count
from gossamer.inference.loop import Trace
from gossamer.io import read
from gossamer.io.formats import is_path


def as_interactions(source: Any, known: Ids | None = None, **options: Any) -> Interactions:
    """Return Interactions as they are, and read a path, a matrix or a frame."""
    if isinstance(source, Interactions):
        return source
    if is_path(source):
        return read(source, known, **options)
    if isinstance(source, np.ndarray) or sparse.issparse(source):
        return Interactions.from_matrix(source, **options)
    return Interactions.from_frame(source, **options)


def training_data(source: Any, seed: int, *, keep_empty: bool = False) -> Interactions:
    """Return the data to fit.

    A vertex without an edge was not observed, and is dropped unless `keep_empty`.
    """
    require_count("seed", seed, least=0)
    data = as_interactions(source)
    if not len(data):
        raise GossamerError("There are no edges to fit.")
    if not (keep_empty or (data.user_degrees.all() and data.item_degrees.all())):
        data = data.select(np.ones(len(data), bool))
    return data


def require_values(data: Interactions, model: str) -> Interactions:
    """Return the edges that have a value to learn from, over the same ids."""
    valued = data.without_passes(keep_ids=True)
    if not len(valued):
        raise GossamerError(f"Every vote is a pass, so {model} has nothing to learn from.")
    return valued


def check_stopping(max_sweeps: int, tol: float) -> None:
    require_count("max_sweeps", max_sweeps)
    if not tol >= 0:
        raise GossamerError(f"tol must be 0 or more, not {tol!r}.")


def warn_unless_converged(model: str, traces: tuple[Trace, ...], tol: float) -> None:
    """A `tol` of 0 asks for every sweep, and so draws no warning."""
    if tol and not all(trace.converged for trace in traces):
        sweeps = max(trace.sweeps for trace in traces)
        message = f"{model} had not converged after {sweeps} sweeps. Raise max_sweeps."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)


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


def history_for(
    model: Interactions, source: Any, hidden: Array, extra: Any
) -> tuple[Interactions, Ids | None]:
    """Return new users' edges over a `model`'s items, and the history's items if none is known."""
    sized = isinstance(source, Sized) and not is_path(source) and not sparse.issparse(source)
    if source is None or (sized and not len(source)):
        users = Ids.encode(["new"] if extra is None else extra)[0]
        none = np.zeros(0, np.int32)
        return model.with_edges(users, model.items, none, none, none), None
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
    seen = model.with_edges(users, model.items, *edges)
    return seen, history.items if item.max() < 0 else None


def describe(settings: Any) -> str:
    """Write an estimator as the call that makes it, without its defaults."""
    given = {each.name: getattr(settings, each.name) for each in fields(settings)}
    changed = [each.name for each in fields(settings) if given[each.name] != each.default]
    return f"{type(settings).__name__}({', '.join(f'{name}={given[name]!r}' for name in changed)})"
