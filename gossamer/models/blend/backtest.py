"""Learning a blend from the last periods of a log, each foreseen from what came before it."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gossamer.data import Interactions, periods
from gossamer.inference.backtest import Period, last_periods
from gossamer.models.blend.combination import Combination
from gossamer.models.blend.horizon import HorizonModel
from gossamer.models.blend.learning import Examples, cheapest, pooled
from gossamer.models.blend.members import Members
from gossamer.models.blend.scorer import BlendScorer
from gossamer.models.blend.signals import SOURCES, source_of
from gossamer.models.blend.timeline import Timeline

Refit = Callable[[Interactions], Members]

_PERIODS = 3
_CLEARLY = 2  # standard errors
_LENGTHS = np.array([1 / 14, 1 / 4, 1, _PERIODS])  # in periods, at which hazards are measured
_MOST_USERS, _LISTED = 3000, 10  # whose lists measure them


def backtested(
    members: Members,
    refitted: Refit,
    ahead: float,
    seed: int,
) -> BlendScorer | None:
    """Return the blend of `members` for the next `ahead` seconds, or None if time does not help."""
    data = members.seen
    repeats = data.visits.repeating
    examples, traits, active = [], [], []
    for period in last_periods(data, ahead, _PERIODS, repeats):
        timeline = Timeline.of(period.train, period.now, ahead, repeats)
        then = replace(refitted(period.train), time=timeline)
        examples.append(Examples.of(then, period, seed))
        traits.append(timeline.habits.user_traits)
        active.append(period.active)
    combination = _learned(pooled(examples), repeats, seed)
    if not (repeats or combination):
        return None
    now = Timeline.of(data, periods.span(data)[1], ahead, repeats)
    if not examples:
        traits, active = [now.habits.user_traits], [now.habits.users["idle"] <= 1]
    scorer = BlendScorer(
        members=replace(members, time=now),
        combination=combination or Combination.of_time(now.visits_per_user),
        hidden=np.zeros(data.n_items, bool),
        horizon_model=HorizonModel.of(now.habits.now, traits, active, seed),
    )
    if not examples:
        return scorer
    earliest = replace(scorer, members=then, hidden=period.hidden)
    return replace(scorer, horizon_model=_with_hazards(earliest, period, data, ahead))


def _learned(examples: Examples | None, repeats: bool, seed: int) -> Combination | None:
    """Return the combination, unless the log has no repeats and its times do not clearly help."""
    if examples is None:
        return None
    names, scores = cheapest(examples, [s for s in SOURCES if s not in ("degrees", "time")], seed)
    # Time drew up the shortlists, so it can help although its signals add nothing to their order.
    own = dict(examples.members)
    mixture, timeless = own.pop("time"), [name for name in names if source_of(name) != "time"]
    helps = (
        repeats
        or all(examples.ahead(mixture, other, _CLEARLY) for other in own.values())
        or (
            examples.ahead(scores, examples.cross_validated(timeless, seed), _CLEARLY)
            and all(examples.ahead(scores, other) for other in own.values())
        )
    )
    return examples.combination(names, "time", seed) if helps else None


def _with_hazards(
    scorer: BlendScorer, period: Period, data: Interactions, ahead: float
) -> HorizonModel:
    """See how soon the pairs that were listed at the start of `period` were met."""
    assert scorer.horizon_model is not None
    train = period.train
    users = np.arange(0, train.n_users, -(-train.n_users // _MOST_USERS), dtype=np.int32)
    codes = scorer.top(users, None, scorer.left_out(users), min(_LISTED, train.n_items)).codes
    user, item = np.repeat(users, (codes >= 0).sum(axis=1)), codes[codes >= 0]
    visits, first = data.visits, np.full(len(data) + 1, np.inf)
    later = visits.time > period.now
    np.minimum.at(first, visits.edge[later], visits.time[later] - period.now)
    pairs = data.users.codes(train.users)[user], data.items.codes(train.items)[item]
    waits = first[data.edge_positions(*pairs)] / ahead
    covered = (periods.span(data)[1] - period.now) / ahead + 1e-9 >= _LENGTHS
    chances = scorer.chances(user, item, ahead)["probability"]
    return scorer.horizon_model.measured(chances, waits, _LENGTHS[covered])
