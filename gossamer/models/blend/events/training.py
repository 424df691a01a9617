"""Fitting a blend to counts or binary data: the members, and then their base and its correction."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Interactions, periods
from gossamer.data.events import DAY, NEXT, as_seconds
from gossamer.data.splits import Split
from gossamer.inference.holdouts import by_order, by_users, last_periods
from gossamer.inference.source import Source
from gossamer.inference.validation import Validation
from gossamer.models.blend.correction import CLEARLY, Correction
from gossamer.models.blend.events.examples import ListExamples, Shortlists
from gossamer.models.blend.events.horizon import HorizonModel
from gossamer.models.blend.events.members import SOURCES, Members, MemberSettings
from gossamer.models.blend.events.scorer import EventBlendScorer
from gossamer.models.blend.network import Network
from gossamer.models.blend.signals.content import Content
from gossamer.models.blend.signals.order import MEMORIES, OrderFeatures
from gossamer.models.blend.signals.time import TimeFeatures
from gossamer.models.nmf.fit import NMFFit
from gossamer.serving.covariates import with_described

Refit = Callable[[Interactions], Members]

# The standard errors that each source must gain to stay, the costliest to serve first. The NMF
# makes a fold-in several times as slow. The lead's signals stay: its shortlist is needed anyway.
_OPTIONAL = {"nmf": CLEARLY, "filter": 1.0, "knn": 1.0, "covariates": 1.0}
# Two judged periods seldom show a small gain, so in a log the cheap ones stay unless they lose.
_TIMED_OPTIONAL = _OPTIONAL | {"filter": -1.0, "knn": -1.0}
_LEAST_HITS = 30  # with fewer, nothing can be learned
_PERIODS = 3
_NEXT_LISTS, _NEXT_TURNS = 45_000, 3  # so many next events are learned from, at most
_RECALLED = 50  # the length of the lists by which a memory is chosen
_TAUGHT_LISTS = 4500  # and as many misses as this many lists hold
_LENGTHS = np.array([1 / 14, 1 / 4, 1, _PERIODS])  # in periods, at which hazards are measured
_MOST_USERS, _LISTED = 3000, 10  # whose lists measure them
_MOST_EDGES_WITH_LISTS = 2_000_000  # beyond it, listing for all users takes longer than the fit
_LEAST_RATE, _SMOOTHING = 1e-30, 0.01  # keep the logarithms of the NMF's and k-NN's scores finite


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
    tuned = earlier.members.chosen if earlier else settings.validated(data, seed)
    members = settings.members(nmf.scorer, content, tuned, seed)
    listed = np.ones(seen.n_users, bool)
    if earlier is None:
        refitted = partial(_refitted, settings, nmf, members, seed)
        scorer = None
        if horizon == NEXT or (data.events and not data.dated):
            scorer = _by_order(members, seed)
        elif data.dated:
            sessions = not horizon and periods.holds_sessions(data)
            asked = as_seconds(horizon) if horizon else None
            scorer = (
                _by_order(members, seed) if sessions else _by_time(members, refitted, asked, seed)
            )
        scorer = scorer or _by_users(members, data, refitted, seed)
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
    settings: MemberSettings, nmf: NMFFit, whole: Members, seed: int, train: Interactions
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
    return settings.members(solved, whole.content.part(train), whole.chosen, seed)


def _examples(parts: Iterable[Shortlists], lead: str, seed: int) -> ListExamples | None:
    parts = list(parts)
    enough = sum(part.hits.any(axis=1).sum() for part in parts) >= _LEAST_HITS
    return ListExamples(parts, lead, seed) if enough else None


def chosen(
    examples: ListExamples, signals: list[str], shifts: Array, alone: Iterable[str]
) -> tuple[Network, str, dict[str, Correction[Network]]]:
    """Return the base, its member and its corrections.

    The lead is corrected if that beats each member that may serve `alone`. Otherwise the quickest
    of those does, of any that are as good as the best.
    """
    own = {name: examples.members[name] for name in alone}
    best = min(own, key=lambda name: own[name].mean())
    # Where it also gives the chances of what comes next, it need only not be surely worse.
    needed = 1.0 if examples.lead == "knn" else -1.0
    if correction := examples.correction(signals, shifts, own[best], needed):
        return examples.base, examples.lead, {"static": correction}
    errors = _OPTIONAL.get(best, 1.0)
    lead = next(name for name in own if examples.sure_gain(own[best], own[name], errors) <= 0)
    return examples.alone(lead), lead, {}


def _scorer(
    members: Members, base: Network, lead: str | None, corrections: dict[str, Correction[Network]]
) -> EventBlendScorer:
    hidden, edges = np.zeros(members.seen.n_items, bool), len(members.seen) if lead else 0
    given = {"members": members, "base": base, "lead": lead, "corrections": corrections}
    return EventBlendScorer(**given, hidden=hidden, learned_on=edges)  # type: ignore[arg-type]


def _by_users(whole: Members, data: Interactions, refitted: Refit, seed: int) -> EventBlendScorer:
    """Refit the members without some users, and ask them about those users."""

    def asked(splits: Iterable[Split]) -> list[Shortlists]:
        checks = [check for check in map(Validation.of, splits) if len(check.heldout)]
        members = refitted(checks[0].train) if checks else whole
        content = members.content.knowing(whole.content)
        folded = (members.fold(one.lookup, one.hidden, content.fold(one.lookup)) for one in checks)
        return [
            Shortlists.of(*pair, seed, list(SOURCES)) for pair in zip(folded, checks, strict=True)
        ]

    parts = (part for turn in by_users(data, seed) for part in asked(turn))
    if (examples := _examples(parts, whole.lead, seed)) is None:
        scales = {"nmf.score": _LEAST_RATE, "knn.score": _SMOOTHING / whole.knn.unit}
        bias = float(np.log(_LEAST_RATE * _SMOOTHING) / 2)
        return _scorer(whole, Network.geometric(scales, bias), None, {})
    optional = {source: errors for source, errors in _OPTIONAL.items() if source != whole.lead}
    return _scorer(whole, *chosen(examples, *examples.selected(optional), examples.members))


def _by_order(whole: Members, seed: int) -> EventBlendScorer | None:
    """Replay each user's last baskets. Return None if no user has more than one.

    The order's own signals hold what the other members know, so those are not asked.
    """
    data, parts, memory = whole.seen, list[Shortlists](), ""
    repeats, sources = data.occasions().repeating, ["degrees", "covariates", "order"]
    share = _TAUGHT_LISTS / min(_NEXT_LISTS, max(_NEXT_TURNS * data.n_users, _TAUGHT_LISTS))
    for split in by_order(data, _NEXT_TURNS):
        order = OrderFeatures.of(split.train, repeats, memory, seed)
        memory = memory or _best_memory(order, Validation.of(split, repeats=repeats))
        room = _NEXT_LISTS - sum(len(part.hits) for part in parts)
        check = Validation.of(split, repeats=repeats, most=room)
        content, order = whole.content.part(split.train), replace(order, memory=memory)
        then = Members(whole.nmf, whole.knn, whole.filter, content, order=order)
        parts.append(Shortlists.of(then, check, seed, sources, share))
        if room < 1.2 * len(check.users):
            break
    if not parts:
        return None
    members = replace(whole, order=OrderFeatures.of(data, repeats, memory, seed))
    if (examples := _examples(parts, "order", seed)) is None:
        base = Network.geometric({"order.score": _LEAST_RATE}, float(np.log(_LEAST_RATE / 10)))
        return _scorer(members, base, "order", {})
    examples.signals.remove("degrees.item")  # the order has a safer measure of that
    return _scorer(members, *chosen(examples, *examples.selected(_OPTIONAL), ["order"]))


def _best_memory(order: OrderFeatures, check: Validation) -> str:
    def recall(memory: str) -> int:
        lists = replace(order, memory=memory).top(*check.question(), _RECALLED)
        return int(check.hits(lists.codes).sum())

    return max(MEMORIES, key=recall)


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
    if (examples := _examples(parts, "time", seed)) is None:
        if not wanted:
            return None
        bias = float(np.log(_LEAST_RATE * time.visits_per_user))
        scorer = _scorer(members, Network.geometric({"time.score": _LEAST_RATE}, bias), "time", {})
    else:
        signals, shifts = examples.selected(_TIMED_OPTIONAL)
        if not (wanted or _times_help(examples, signals, shifts)):
            return None
        scorer = _scorer(members, *chosen(examples, signals, shifts, ["time"]))
    returns = returns or [(time.recency, time.recency.users["idle"] <= 1)]
    scorer = replace(scorer, horizon_model=HorizonModel.of(now, returns, asked, seed))
    return replace(scorer, horizon_model=_with_hazards(scorer, earliest)) if earliest else scorer


def _times_help(examples: ListExamples, signals: list[str], shifts: Array) -> bool:
    """Whether the mixture by time, or its correction, surely beats each other member."""
    own, losses = dict(examples.members), examples.losses(shifts)
    mixture = own.pop("time")
    return any(
        all(examples.sure_gain(timed, other, 1.0) > 0 for other in own.values())
        for timed in (mixture, losses)
    )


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
