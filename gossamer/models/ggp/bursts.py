"""Telling counts that a Poisson model can explain from those that come in bursts."""

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.inference.shards import Shards

_BURSTY_SHARE = 0.05
# Taste may multiply a pair's rate by this much, and chance may add this many events.
_MOST_LIFT, _MOST_BY_CHANCE = 20, 4


def bursty(parts: Shards[Interactions]) -> bool:
    """Return whether repeats, such as one song on a loop, would dominate a Poisson fit."""
    item_events = parts.apply(_item_events)
    return bool(parts.apply(_excess_events, item_events) > _BURSTY_SHARE * item_events.sum())


def _item_events(part: Interactions) -> Array:
    return np.bincount(part.item_codes, part.values, part.n_items)


def _excess_events(part: Interactions, item_events: Array) -> float:
    """Return the events beyond what popularity and taste could plausibly put on their pairs.

    A pair's rate under independence comes from the *other* events of its user and item, so that an
    outlier cannot vouch for itself.
    """
    counts, user_events = part.values, part.matrix.sum(axis=1)[part.user_codes]
    rates = (user_events - counts) * (item_events[part.item_codes] - counts)
    rates /= np.maximum(item_events.sum() - counts, 1)
    return float(np.maximum(counts - _MOST_BY_CHANCE - _MOST_LIFT * rates, 0).sum())
