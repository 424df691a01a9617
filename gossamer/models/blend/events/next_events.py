"""Learning a blend of each user's next event, by replaying their last baskets."""

from dataclasses import replace

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions, periods
from gossamer.inference.holdouts import by_order
from gossamer.inference.validation import Validation
from gossamer.models.blend.correction import CLEARLY, source_of
from gossamer.models.blend.events.choice import (
    LEAST_RATE,
    OPTIONAL,
    chosen,
    examples_of,
    scorer_of,
)
from gossamer.models.blend.events.examples import ListExamples, Shortlists
from gossamer.models.blend.events.members import Members, MemberSettings
from gossamer.models.blend.events.scorer import EventBlendScorer
from gossamer.models.blend.network import Network
from gossamer.models.blend.signals.order import MEMORIES, History, OrderFeatures
from gossamer.serving.scorer import Ranker

_LISTS, _TURNS = 45_000, 3  # so many next events are learned from, at most
_TAUGHT_LISTS = 9000  # and as many misses as this many lists hold
_FEW = ["degrees", "covariates", "order"]
_ALL = [*_FEW, "filter", "knn"]
_JUDGED = 50  # the length of the lists by which a memory is chosen
_RIVAL = 0.85  # members that ignore order are not asked if the filter's lists are less good than so
# The shares of the users whose histories are cut to one, two and four baskets, as a newcomer's is.
_CUT = {1: 0.05, 2: 0.04, 4: 0.03}


def by_next_events(
    whole: Members, settings: MemberSettings, seed: int, asked: bool
) -> EventBlendScorer | None:
    """Return None if no user has two baskets, or if the order is no help and not `asked` for."""
    data, parts, memory = whole.seen, list[Shortlists](), ""
    repeats, sources = periods.repeats_next(data), _ALL
    share = _TAUGHT_LISTS / min(_LISTS, max(_TURNS * data.n_users, _TAUGHT_LISTS))
    for split in by_order(data, _TURNS):
        order = OrderFeatures.of(split.train, repeats, memory, seed)
        content = whole.content.part(split.train)
        then = Members(whole.nmf, whole.knn, whole.filter, content)
        if sources == _ALL:
            then = settings.members(whole.nmf.fitted, content, whole.chosen, seed)
        if not parts:
            # As a fold-in, each user is asked as of their last event, and not of the log's end.
            check, order = Validation.of(split, repeats=repeats), order.fold(replace(split.train))
            ours, memory = max(
                (_quality(replace(order, memory=one), check), one) for one in MEMORIES
            )
            sources = _ALL if _quality(then.filter, check) > _RIVAL * ours else _FEW
        lookup, room = _cut(split.train, seed), _LISTS - sum(len(part.hits) for part in parts)
        check = Validation.of(replace(split, train=lookup), repeats=repeats, most=room)
        then = replace(then, order=replace(order, memory=memory)).fold(lookup, check.hidden)
        parts.append(Shortlists.of(then, check, seed, sources, share))
        if room < 1.2 * len(check.users):
            break
    if not parts:
        return None
    members = replace(whole, order=OrderFeatures.of(data, repeats, memory, seed))
    if (examples := examples_of(parts, "order", seed)) is None:
        base = Network.geometric({"order.score": LEAST_RATE}, float(np.log(LEAST_RATE)))
        return scorer_of(members, base, "order", {})
    examples.signals.remove("degrees.item")  # the order has a safer measure of that
    signals, shifts = examples.selected(OPTIONAL)
    if sources == _ALL and not (asked or repeats or _order_helps(examples, shifts)):
        return None
    return scorer_of(members, *chosen(examples, signals, shifts, ["order"]))


def _order_helps(examples: ListExamples, shifts: Array) -> bool:
    """Whether some shifts surely beat those by the members that ignore order."""
    static = [name for name in examples.signals if source_of(name) != "order"]
    without = examples.unseen_shifts([*static, "order.score"])
    return examples.sure_gain(examples.losses(shifts), examples.losses(without), CLEARLY) > 0


def _cut(train: Interactions, seed: int) -> Interactions:
    """Leave a few users only their last baskets, as lists are also asked after a first click."""
    chances = [*_CUT.values(), 1 - sum(_CUT.values())]
    kept = np.random.default_rng(seed).choice([*_CUT, np.inf], train.n_users, p=chances)
    return train.select(History(train).back < kept[train.user_codes], keep_ids=True)


def _quality(ranker: Ranker, check: Validation) -> float:
    return check.ndcg(check.hits(ranker.top(*check.question(), _JUDGED).codes))
