"""Checking the data and the stopping rule that a fit is given."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from gossamer.data import DataLike, Interactions
from gossamer.data.periods import with_ends
from gossamer.data.schema import Expected
from gossamer.errors import ConvergenceWarning, GossamerError, require_count
from gossamer.inference.loop import Trace
from gossamer.io.reader import as_interactions


def training_data(
    source: DataLike, seed: int, expected: Expected | None = None, timed: bool = False
) -> Interactions:
    """Return the data to fit, for a model that may be `timed`.

    A vertex without an edge was not observed, and is dropped. A model of values predicts for it.
    """
    require_count("seed", seed, least=0)
    data = as_interactions(source, None, expected)
    keep_empty = expected in ("values", "table")
    if not len(data):
        raise GossamerError("There are no edges to fit.")
    if not (keep_empty or (data.user_degrees.all() and data.item_degrees.all())):
        data = data.select(np.ones(len(data), bool))
    return with_ends(data, warn=timed)


def refuse_lost_edges(start: object, data: object) -> None:
    """Stop a refit that lacks most of what its `start` saw, as when a day is not added to a log."""
    seen = getattr(start, "seen", None)
    if not (isinstance(seen, Interactions) and isinstance(data, Interactions)) or seen is data:
        return
    user, item = data.users.codes(seen.users), data.items.codes(seen.items)
    found = data.edge_positions(user[seen.user_codes], item[seen.item_codes])
    kept = found >= 0
    if seen.schema.layout == "wide":  # other rows may have the same numbers
        kept &= np.isclose(data.values[found], seen.values)
    if 2 * (lost := np.count_nonzero(~kept)) > len(seen):
        raise GossamerError(
            f"The data lacks {lost:,} of the {len(seen):,} edges of the model to start from. If it "
            "holds only new rows, give --add (gs.concat(start.seen, data) in Python). If the "
            "others are to be forgotten, fit without a start."
        )


def refuse_options(settings: object, options: dict[str, Any]) -> None:
    """Refuse the `options` of other models' `fit`, and say which models take a cluster's."""
    model, given = type(settings).__name__, [name for name in options if options[name] is not None]
    if {"client", "shards", "reading"} & set(given):
        raise GossamerError(
            f"{model} needs all edges in one process, and so cannot be fitted on a cluster. Leave "
            "out client=, or give it to SparseNMF for clicks and counts, or to VBPCA for votes "
            "and ratings."
        )
    if given:
        raise GossamerError(f"{model}.fit has no option {given[0]}.")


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


def warn_unless_converged(model: str, traces: Sequence[Trace], tol: float) -> None:
    """A `tol` of 0 asks for every sweep, and so draws no warning."""
    if tol and not all(trace.converged for trace in traces):
        sweeps = max(trace.sweeps for trace in traces)
        message = f"{model} had not converged after {sweeps} sweeps. Raise max_sweeps."
        warnings.warn(message, ConvergenceWarning, stacklevel=3)
