"""Telling counts that a Poisson model can explain from those that come in bursts."""

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.graph import Edges

BURSTY_SHARE = 0.05


def excess_events(edges: Edges, item_events: Array) -> float:
    """Return the events beyond what popularity and taste could plausibly put on their pairs.

    A pair's rate under independence comes from the *other* events of its user and item, so that an
    outlier cannot vouch for itself. Taste may multiply that by 20, and chance add a few events.
    """
    counts, total = edges.values.astype(float), item_events.sum()
    user_events = np.repeat(edges.row_totals(edges.values), edges.degrees)
    rates = (user_events - counts) * (item_events[edges.ends] - counts)
    rates /= np.maximum(total - counts, 1)
    return float(np.maximum(counts - 4 - 20 * rates, 0).sum())


def bursty(edges: Edges) -> bool:
    """Return whether repeats, such as one song on a loop, would dominate a Poisson fit."""
    item_events = np.bincount(edges.ends, edges.values, edges.columns)
    return bool(excess_events(edges, item_events) > BURSTY_SHARE * item_events.sum())
