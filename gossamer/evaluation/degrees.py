"""Posterior-predictive checks of the sparse NMF's degrees."""

from collections.abc import Callable

import numpy as np

from gossamer.data import DataLike, Interactions
from gossamer.errors import GossamerError, require_count
from gossamer.evaluation.degrees_result import DegreeCheck, SideCheck
from gossamer.io.reader import as_interactions
from gossamer.models.ggp.degree_filters import filters
from gossamer.models.ggp.degrees import Histogram, log2_starts
from gossamer.models.nmf.degrees import DegreeDraws, DegreeModel
from gossamer.models.nmf.fit import NMFFit
from gossamer.serving.lookup import some_of
from gossamer.threads import serial_blas


def degree_check(fit: NMFFit, *, draws: int = 400, seed: int = 0) -> DegreeCheck:
    """Compare the fitted graph's degrees with those of replicates drawn from the posterior.

    A degree is a number of edges, whatever their values. Replicates include the vertices that the
    data did not show.

    Parameters
    ----------
    fit : NMFFit
    draws : int
        At least 20.
    seed : int
    """
    models, rng = _prepare(fit, draws, seed)
    with serial_blas():
        users, items = (
            _side(fit.seen, name, model.again, 1.0, draws, rng)
            for name, model in zip(("user", "item"), models, strict=True)
        )
    return DegreeCheck("replicate", users, items)


def heldout_degree_check(
    fit: NMFFit, heldout: DataLike, *, draws: int = 400, seed: int = 0
) -> DegreeCheck:
    """Predict the degrees in the graph of users whom the fit has not seen, given its size.

    This is the harder check: the new users come from the prior alone. It is given how many they
    are, and their events for a fit of counts, or else their edges.

    Parameters
    ----------
    fit : NMFFit
        Fitted to a p-sample of the users.
    heldout : Interactions, or anything that they can be read from
        All edges of other users, those to items that the fit does not know included.
    draws, seed : int
        As for `degree_check`.
    """
    (user_model, item_model), rng = _prepare(fit, draws, seed)
    heldout = as_interactions(heldout, None, "events")
    if not len(heldout):
        raise GossamerError("The held-out data has no edges.")
    fitted = (fit.users.codes(heldout.users) >= 0) & (heldout.user_degrees > 0)
    if fitted.any():
        raise GossamerError(
            f"The held-out users must be new, but the fit knows {some_of(heldout.users[fitted])}. "
            "Split the data by users, not by edges."
        )
    newcomers = int(np.count_nonzero(heldout.user_degrees)) / fit.seen.n_users
    growth = len(heldout) / item_model.edges
    if not fit.binary and heldout.kind == "counts":
        # Events measure the new users' mass directly, where edges saturate.
        growth = float(heldout.values.sum() / fit.seen.values.sum())
    with serial_blas():
        users = _side(heldout, "user", user_model.newcomers, newcomers, draws, rng)
        items = _side(heldout, "item", item_model.again, growth, draws, rng)
    return DegreeCheck("heldout", users, items)


def _prepare(fit: NMFFit, draws: int, seed: int) -> tuple[list[DegreeModel], np.random.Generator]:
    require_count("draws", draws, least=20)
    require_count("seed", seed, least=0)
    if not isinstance(fit, NMFFit):
        raise GossamerError("A degree check needs a fit of SparseNMF, which models who met what.")
    if not fit.scorer.stock.likelihood.literal:
        raise GossamerError("A degree check needs a fit of events, not weights. Fit data.binary().")
    posterior, seen = fit.posterior, fit.seen
    if _folded_in(fit):
        raise GossamerError("A degree check needs the original fit, not the result of fold_in.")
    sides = (posterior.users, seen.user_degrees), (posterior.items, seen.item_degrees)
    return [DegreeModel.of(*side) for side in sides], np.random.default_rng(seed)


def _folded_in(fit: NMFFit) -> bool:
    """A fold-in keeps the items of the original users, whose edges it no longer holds."""
    users, items = fit.posterior.users.events.sum(), fit.posterior.items.events.sum()
    whole = fit.seen.user_degrees.all() and fit.seen.item_degrees.all()
    return not (whole and 0.8 < users / items < 1.25)


def _side(
    data: Interactions,
    name: str,
    predict: Callable[..., DegreeDraws],
    growth: float,
    draws: int,
    rng: np.random.Generator,
) -> SideCheck:
    degrees = data.user_degrees if name == "user" else data.item_degrees
    histogram, starts = Histogram.of(degrees), log2_starts(2 * degrees.max())
    observed, drawn = histogram.binned(starts).astype(np.int64), predict(growth, starts, draws, rng)
    return SideCheck(starts, observed, len(data), drawn.histogram, drawn.edges, filters(data)[name])
