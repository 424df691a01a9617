"""Adding new rows to data that has been read."""

from dataclasses import replace

import numpy as np
import pandas as pd

from gossamer.data import periods
from gossamer.data.events import Events
from gossamer.data.interactions import Interactions
from gossamer.errors import GossamerError


def concat(earlier: Interactions, later: Interactions) -> Interactions:
    """Return the data that the rows of both would have given in one file.

    Amounts add up, a return cancels an earlier purchase, and a pair's latest vote or rating wins.
    A row with a time that `earlier` has already is left out, so adding a day twice does no harm.
    """
    later = later.binary() if earlier.kind == "binary" else later
    if later.kind != earlier.kind:
        raise GossamerError(
            f"The earlier data holds {earlier.kind}, and the later {later.kind}. Read the later "
            "with the schema of the earlier."
        )
    timed = earlier.events is not None
    old = earlier.events or _rows(earlier, 0)
    new = periods.require_events(later) if timed else _rows(later, 1)
    log = old.joined(new)
    overlap = np.flatnonzero(log.time >= new.time.min(initial=np.inf))
    some = log.take(overlap)
    rows = pd.MultiIndex.from_arrays([some.user, some.item, some.time, some.value])
    is_new = overlap >= len(old.time)
    log = log.take(np.delete(np.arange(len(log.time)), overlap[is_new & rows.isin(rows[~is_new])]))
    both = periods.between(replace(earlier, events=log), -np.inf, np.inf)
    return both if timed else both.without_times()


def _rows(data: Interactions, time: float) -> Events:
    times = np.full(len(data), time, float)
    return Events(data.users, data.items, data.user_codes, data.item_codes, times, data.values)
