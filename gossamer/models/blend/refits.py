"""When a refit may keep what an earlier blend learned."""

from typing import Any

from gossamer.data import Interactions

_MOST_GROWTH = 1.5  # of the edges, after which a blend learns its combination again


def still_holds(earlier: Any, settings: Any, data: Interactions) -> bool:
    """Whether an `earlier` blend had these settings, and data of this kind and about this size."""
    seen = earlier.seen
    alike = (seen.kind, seen.events is None) == (data.kind, data.events is None)
    recent = len(data) <= _MOST_GROWTH * earlier.scorer.learned_on
    return bool(earlier.settings == settings and alike and recent)
