"""Choosing between a blend of events and its members, on held-out lists."""

from collections.abc import Iterable

import numpy as np

from gossamer.arrays import Array
from gossamer.models.blend.correction import CLEARLY, Correction
from gossamer.models.blend.events.examples import ListExamples, Shortlists
from gossamer.models.blend.events.members import Members
from gossamer.models.blend.events.scorer import EventBlendScorer
from gossamer.models.blend.network import Network

# The standard errors that each source must gain to stay, the costliest to serve first. The NMF
# makes a fold-in several times as slow. The lead's signals stay: its shortlist is needed anyway.
OPTIONAL = {"nmf": CLEARLY, "filter": 1.0, "knn": 1.0, "covariates": 1.0}
LEAST_RATE = 1e-30  # keeps the logarithm of a score finite
_LEAST_HITS = 30  # with fewer, nothing can be learned


def examples_of(parts: Iterable[Shortlists], lead: str, seed: int) -> ListExamples | None:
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
    errors = OPTIONAL.get(best, 1.0)
    lead = next(name for name in own if examples.sure_gain(own[best], own[name], errors) <= 0)
    return examples.alone(lead), lead, {}


def scorer_of(
    members: Members, base: Network, lead: str | None, corrections: dict[str, Correction[Network]]
) -> EventBlendScorer:
    hidden, edges = np.zeros(members.seen.n_items, bool), len(members.seen) if lead else 0
    given = {"members": members, "base": base, "lead": lead, "corrections": corrections}
    return EventBlendScorer(**given, hidden=hidden, learned_on=edges)  # type: ignore[arg-type]


def helps(examples: ListExamples, shifts: Array) -> bool:
    """Whether the lead, or its correction, surely beats each other member."""
    own, losses = dict(examples.members), examples.losses(shifts)
    lead = own.pop(examples.lead)
    return any(
        all(examples.sure_gain(ours, other, 1.0) > 0 for other in own.values())
        for ours in (lead, losses)
    )
