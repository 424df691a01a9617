"""Fitting a blend to counts or binary data: the members, and then their combination."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions, periods
from gossamer.data.events import as_seconds
from gossamer.errors import GossamerError
from gossamer.inference.source import Source
from gossamer.inference.validation import folds
from gossamer.models.blend.backtest import Refit, backtested
from gossamer.models.blend.combination import Combination
from gossamer.models.blend.covariates import CovariateFeatures
from gossamer.models.blend.fit import BlendFit
from gossamer.models.blend.learning import Examples, learned, pooled
from gossamer.models.blend.members import Members
from gossamer.models.blend.nmf_member import NMFMember
from gossamer.models.blend.refits import still_holds
from gossamer.models.blend.scorer import BlendScorer
from gossamer.models.nmf.fit import NMFFit
from gossamer.models.nmf.scorer import NMFScorer
from gossamer.models.nmf.settings import SparseNMF
from gossamer.progress import task
from gossamer.serving.covariates import read_covariates, with_described
from gossamer.threads import serial_blas

# Beside the other members, a larger NMF than this added nothing on validation splits.
_NMF_RANK, _NMF_STARTS = 64, 1
_UNVALIDATED = {"weight": 0.5, "smoothing": 0.01}
_MOST_EDGES_WITH_LISTS = 2_000_000  # beyond it, listing for all users takes longer than the fit


def fit_implicit(
    settings: Any,
    data: Interactions,
    seed: int,
    start: Any,
    checkpoint: Any,
    user_covariates: Any,
    item_covariates: Any,
) -> BlendFit:
    """Return `Blend.fit` of counts, weights or binary data."""
    users = read_covariates(user_covariates, "user", data)
    items = read_covariates(item_covariates, "item", data)
    nmf = _fitted_nmf(settings.nmf, data, seed, start, checkpoint)
    return blended(settings, nmf, seed, users, items, _kept(start, settings, data, users, items))


def blended(
    settings: Any,
    nmf: NMFFit,
    seed: int,
    users: pd.DataFrame | None = None,
    items: pd.DataFrame | None = None,
    earlier: BlendScorer | None = None,
) -> BlendFit:
    """Fit the other members to the NMF's data, and learn a combination or keep the `earlier`."""
    data = nmf.seen if nmf.seen.implicit else nmf.seen.binary()
    data = data if settings.time else data.without_times()
    seen = with_described(data, users, items)
    with serial_blas(), task("blending"):
        of_users = _described(users, seen.users, seen.user_degrees, "user")
        of_items = _described(items, seen.items, seen.item_degrees, "item")
        if earlier is None:
            chosen = settings.knn.validated(data, seed), settings.filter.validated(data, seed)
        else:
            chosen = earlier.members.chosen
        members = _members(settings, nmf.scorer, seen, chosen, seed).described(of_users, of_items)
        if earlier is None:
            refitted = partial(_refitted, settings, nmf, members, seed)
            scorer = _learned(members, data, settings.horizon, refitted, seed)
        else:
            scorer = earlier.continued(members)
        if scorer.combination.lead is None or len(seen) > _MOST_EDGES_WITH_LISTS:
            return BlendFit(settings, seen, scorer)
        listed, time = np.ones(seen.n_users, bool), scorer.members.time
        if earlier and time:  # lists for all would be most of a nightly refit's work
            listed = time.habits.users["idle"] <= 1
        return BlendFit(settings, seen, scorer.with_lists(listed))


def _fitted_nmf(
    settings: SparseNMF, data: Interactions, seed: int, start: Any, checkpoint: Any
) -> NMFFit:
    if not isinstance(start, BlendFit | NMFFit | None):
        raise GossamerError(
            f"start must be an earlier fit of Blend or of SparseNMF to {data.kind}."
        )
    if start is None:
        usual = settings.sized(len(data), data.n_users + data.n_items)
        rank = settings.rank or min(usual.rank or 1, _NMF_RANK)
        settings = replace(settings, rank=rank, starts=settings.starts or _NMF_STARTS)
    earlier = start.nmf if isinstance(start, BlendFit) else start
    return settings.fit(data, seed, start=earlier, checkpoint=checkpoint)


def _kept(
    start: Any, settings: Any, data: Interactions, users: Any, items: Any
) -> BlendScorer | None:
    """Return the scorer of an earlier blend, if what it learned still holds."""
    if not isinstance(start, BlendFit) or not still_holds(start, settings, data):
        return None
    members, horizon_model = start.scorer.members, start.scorer.horizon_model
    # A whole new period is a third of what there is to learn from.
    if (
        members.time
        and horizon_model
        and periods.span(data)[1] > horizon_model.learned_at + members.time.habits.ahead
    ):
        return None
    alike = (users is None, items is None) == (members.users is None, members.items is None)
    return start.scorer if alike else None


def _described(
    table: pd.DataFrame | None, ids: Ids, degrees: Array, side: str
) -> CovariateFeatures | None:
    return None if table is None else CovariateFeatures.learn(table, ids, degrees, side)


def _members(settings: Any, nmf: NMFScorer, train: Interactions, chosen: Any, seed: int) -> Members:
    knn = settings.knn.scorer(train, train, chosen[0])
    return Members(
        NMFMember.of(nmf, train, train), knn, settings.filter.scorer(train, chosen[1], seed)
    )


def _refitted(
    settings: Any, nmf: NMFFit, whole: Members, seed: int, train: Interactions
) -> Members:
    """Fit the members to part of the data."""
    # The same settings, but none of the parameters: those have seen the rest.
    users, items = nmf.posterior.users.prior, nmf.posterior.items.prior
    same = replace(
        settings.nmf,
        rank=nmf.rank,
        starts=_NMF_STARTS,
        sigma_users=users.sigma,
        sigma_items=items.sigma,
        shape_users=users.shape,
        shape_items=items.shape,
        likelihood="binary" if nmf.binary else "counts",
    )
    members = _members(settings, same.solve(Source.local(train), seed), train, whole.chosen, seed)
    of_items = whole.items and whole.items.taken(whole.seen.items.codes(train.items))
    return members.described(whole.users_of(train), of_items)


def _learned(
    members: Members, data: Interactions, horizon: str | None, refitted: Refit, seed: int
) -> BlendScorer:
    if data.events is not None:
        first, last = periods.span(data)
        ahead = as_seconds(horizon) if horizon else periods.usual_horizon(last - first) or 1.0
        if scorer := backtested(members, refitted, ahead, seed):
            return replace(scorer, learned_on=len(data))
    examples = pooled(_examples(members, data, refitted, seed))
    combination = examples and learned(examples, seed)
    return BlendScorer(
        members=members,
        combination=combination or Combination.geometric(**_UNVALIDATED, knn_unit=members.knn.unit),
        hidden=np.zeros(members.seen.n_items, bool),
        learned_on=len(data) if combination else 0,
    )


def _examples(whole: Members, data: Interactions, refitted: Refit, seed: int) -> Iterator[Examples]:
    """Refit the members without some users, and ask them about those users."""
    for train, checks in folds(data, seed):
        members = refitted(train)
        for check in checks:
            folded = members.fold(check.lookup, check.hidden, whole.users_of(check.lookup))
            yield Examples.of(folded, check, seed)
