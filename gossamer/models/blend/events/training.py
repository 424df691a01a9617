"""Fitting a blend to counts or binary data: the members, and then their base and its correction."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from gossamer.data import Interactions, periods
from gossamer.data.events import DAY, NEXT, as_seconds
from gossamer.data.splits import Split
from gossamer.inference.holdouts import by_users, last_periods
from gossamer.inference.source import Source
from gossamer.inference.validation import Validation
from gossamer.models.blend.events.choice import (
    LEAST_RATE,
    OPTIONAL,
    chosen,
    examples_of,
    helps,
    scorer_of,
)
from gossamer.models.blend.events.examples import Shortlists
from gossamer.models.blend.events.horizon import HorizonModel
from gossamer.models.blend.events.members import SOURCES, UNFITTED, Fitted, Members, MemberSettings
from gossamer.models.blend.events.next_events import by_next_events
from gossamer.models.blend.events.scorer import EventBlendScorer
from gossamer.models.blend.network import Network
from gossamer.models.blend.signals.content import Content
from gossamer.models.blend.signals.order import OrderFeatures
from gossamer.models.blend.signals.time import TimeFeatures
from gossamer.models.nmf.fit import NMFFit
from gossamer.serving.covariates import with_described

Refit = Callable[..., Members]

# Two judged periods seldom show a small gain, so in a log the cheap ones stay unless they lose.
_TIMED_OPTIONAL = OPTIONAL | {"filter": -1.0, "knn": -1.0}
_PERIODS = 3
_LENGTHS = np.array([1 / 14, 1 / 4, 1, _PERIODS])  # in periods, at which hazards are measured
_MOST_USERS, _LISTED = 3000, 10  # whose lists measure them
_MOST_EDGES_WITH_LISTS = 2_000_000  # beyond it, listing for all users takes longer than the fit
_SMOOTHING = 0.01  # keeps the logarithm of k-NN's score finite
_MANY_EDGES, _TAUGHT_SHARE = 50_000, 0.25  # with so many, this share of the misses teaches as much


def blended(
    settings: MemberSettings,
    nmf: NMFFit,
    data: Interactions,
    seed: int,
    horizon: str | None,
    tables: tuple[pd.DataFrame | None, pd.DataFrame | None] = (None, None),
    earlier: EventBlendScorer | None = None,
) -> EventBlendScorer:
    """Fit the other members to the NMF's data, and learn their blend or keep the `earlier`."""
    seen = with_described(data, *tables)
    content = Content.learn(seen, tables, seed, earlier.members.content if earlier else None)
    tuned, held = (earlier.members.chosen, UNFITTED) if earlier else settings.validation(data, seed)
    members = settings.members(nmf.scorer, content, tuned, seed)
    listed = np.ones(seen.n_users, bool)
    if earlier is None:
        refitted = partial(_refitted, settings, nmf, members, seed)
        scorer, period = None, None if horizon in (None, NEXT) else as_seconds(str(horizon))
        if horizon == NEXT or (not horizon and periods.holds_sequences(data)):
            scorer = by_next_events(members, settings, seed, horizon == NEXT)
        if data.dated and not scorer:
            scorer = _by_time(members, refitted, period, seed)
        scorer = scorer or _by_users(members, data, refitted, held, seed)
    else:
        if then := earlier.members.time:
            now = TimeFeatures.of(
                seen, periods.span(seen)[1], then.recency.horizon, earlier.repeats
            )
            members = replace(members, time=now)
            listed = now.recency.users["idle"] <= 1  # lists for all would be most of a night's work
        if order := earlier.members.order:
            order = OrderFeatures.of(seen, earlier.repeats, order.memory, seed)
            members = replace(members, order=order)
        scorer = replace(
            earlier,
            members=members,
            hidden=np.zeros(seen.n_items, bool),
            listed=None,
            listed_scores=None,
        )
    if scorer.lead in (None, "order") or len(seen) > _MOST_EDGES_WITH_LISTS:
        return scorer
    return scorer.with_lists(listed)


def _refitted(
    settings: MemberSettings,
    nmf: NMFFit,
    whole: Members,
    seed: int,
    train: Interactions,
    fitted: Fitted = UNFITTED,
) -> Members:
    """Fit the members to part of the data."""
    # The same settings, but none of the parameters: those have seen the rest.
    users, items = nmf.posterior.users.prior, nmf.posterior.items.prior
    same = replace(
        settings.nmf,
        rank=nmf.rank,
        starts=1,
        sigma_users=users.sigma,
        sigma_items=items.sigma,
        shape_users=users.shape,
        shape_items=items.shape,
        likelihood="binary" if nmf.binary else "counts",
    )
    solved = same.solve(Source.local(train), seed)
    return settings.members(solved, whole.content.part(train), whole.chosen, seed, fitted)


def _by_users(
    whole: Members, data: Interactions, refitted: Refit, first: Fitted, seed: int
) -> EventBlendScorer:
    """Refit the members without some users, and ask them about those users."""
    share = _TAUGHT_SHARE if len(data) > _MANY_EDGES else 1.0

    def asked(splits: Iterable[Split], fitted: Fitted) -> list[Shortlists]:
        checks = [check for check in map(Validation.of, splits) if len(check.heldout)]
        members = refitted(checks[0].train, fitted) if checks else whole
        content = members.content.knowing(whole.content)
        folded = (members.fold(one.lookup, one.hidden, content.fold(one.lookup)) for one in checks)
        return [
            Shortlists.of(*pair, seed, list(SOURCES), share)
            for pair in zip(folded, checks, strict=True)
        ]

    turns = enumerate(by_users(data, seed))
    parts = (part for at, turn in turns for part in asked(turn, UNFITTED if at else first))
    if (examples := examples_of(parts, whole.lead, seed)) is None:
        scales = {"nmf.score": LEAST_RATE, "knn.score": _SMOOTHING / whole.knn.unit}
        bias = float(np.log(LEAST_RATE * _SMOOTHING) / 2)
        return scorer_of(whole, Network.geometric(scales, bias), None, {})
    optional = {source: errors for source, errors in OPTIONAL.items() if source != whole.lead}
    return scorer_of(whole, *chosen(examples, *examples.selected(optional), examples.members))


def _by_time(
    members: Members, refitted: Refit, asked: float | None, seed: int
) -> EventBlendScorer | None:
    """Replay the last periods. Return None if times do not help, and none were `asked` for."""
    data, now = members.seen, periods.span(members.seen)[1]
    horizon, repeats = periods.last_cutoffs(data, asked, 0)[0] or 1.0, data.visits.repeating
    parts, returns, earliest = [], [], None
    for split in last_periods(data, horizon, _PERIODS):
        if not len((check := Validation.of(split, repeats=repeats)).users):
            continue
        time = TimeFeatures.of(split.train, split.cutoff or 0.0, horizon, repeats)
        then = replace(refitted(split.train), time=time)
        parts.append(Shortlists.of(then, check, seed, list(SOURCES)))
        returns.append((time.recency, split.heldout.users.codes(split.train.users) >= 0))
        earliest = earliest or then
    time = TimeFeatures.of(data, now, horizon, repeats)
    members, wanted = replace(members, time=time), repeats or asked is not None
    if (examples := examples_of(parts, "time", seed)) is None:
        if not wanted:
            return None
        bias = float(np.log(LEAST_RATE * time.visits_per_user))
        scorer = scorer_of(members, Network.geometric({"time.score": LEAST_RATE}, bias), "time", {})
    else:
        signals, shifts = examples.selected(_TIMED_OPTIONAL)
        if not (wanted or helps(examples, shifts)):
            return None
        scorer = scorer_of(members, *chosen(examples, signals, shifts, ["time"]))
    returns = returns or [(time.recency, time.recency.users["idle"] <= 1)]
    scorer = replace(scorer, horizon_model=HorizonModel.of(now, returns, asked, seed))
    return replace(scorer, horizon_model=_with_hazards(scorer, earliest)) if earliest else scorer


def _with_hazards(scorer: EventBlendScorer, then: Members) -> HorizonModel:
    """See how soon the pairs were met that would have been listed `then`."""
    assert scorer.horizon_model is not None
    assert then.time is not None
    data, train, now, horizon = (
        scorer.members.seen,
        then.seen,
        then.time.recency.now,
        then.time.recency.horizon,
    )
    earlier = replace(scorer, members=then, hidden=np.zeros(train.n_items, bool))
    users = np.arange(0, train.n_users, -(-train.n_users // _MOST_USERS), dtype=np.int32)
    codes = earlier.top(users, None, earlier.left_out(users), min(_LISTED, train.n_items)).codes
    user, item = np.repeat(users, (codes >= 0).sum(axis=1)), codes[codes >= 0]
    visits, first = data.visits, np.full(len(data) + 1, np.inf)
    later = visits.time > now
    np.minimum.at(first, visits.edge[later], visits.time[later])
    pairs = data.users.codes(train.users)[user], data.items.codes(train.items)[item]
    # Time is counted in users' days, so a closed day or a coarse date is as long as it is busy.
    came = pd.Series(visits.time[later])
    times = np.sort(came.groupby([data.user_codes[visits.edge[later]], came // DAY]).min())
    per_period = len(times) * horizon / (times[-1] - now)
    waits = np.searchsorted(times, met := first[data.edge_positions(*pairs)], "right") / per_period
    ends = times[np.minimum(_LENGTHS * per_period, len(times) - 1).astype(int)]
    lengths = np.unique(np.searchsorted(times, ends, "right")) / per_period
    chances = earlier.prediction(user, item).in_one_period()["probability"]
    return scorer.horizon_model.measured(chances, np.where(met < np.inf, waits, np.inf), lengths)
