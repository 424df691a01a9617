"""What a blend knows of a pair. To add a signal, write a function and name it in `SOURCES`.

A function gets known pairs, none twice and each user's together, and returns named numbers for
each. They should mean the same in a sample of the users, because that is where they are learned.
"""

from collections.abc import Callable, Sequence

import numpy as np

from gossamer.arrays import Array
from gossamer.models.blend.members import Members

Signals = dict[str, Array]


def _degrees(members: Members, user: Array, item: Array) -> Signals:
    return {"user": members.user_degrees[user], "item": members.item_shares[item]}


def _nmf(members: Members, user: Array, item: Array) -> Signals:
    return {"score": members.nmf.score(user, item)}


def _filter(members: Members, user: Array, item: Array) -> Signals:
    return members.filter.signals(user, item) if members.filter else {}


def _knn(members: Members, user: Array, item: Array) -> Signals:
    return members.knn.signals(user, item)


def _time(members: Members, user: Array, item: Array) -> Signals:
    return members.time.signals(user, item) if members.time else {}


def _covariates(members: Members, user: Array, item: Array) -> Signals:
    lifts = {"user": members.user_lifts, "item": members.item_lifts}
    return {side: lift.score(user, item) for side, lift in lifts.items() if lift}


# After the degrees, which always stay, the costliest to serve come first and are dropped first.
SOURCES: dict[str, Callable[[Members, Array, Array], Signals]] = {
    "degrees": _degrees,
    "nmf": _nmf,
    "filter": _filter,
    "knn": _knn,
    "covariates": _covariates,
    "time": _time,
}


def source_of(name: str) -> str:
    return name.partition(".")[0]


def measured(members: Members, user: Array, item: Array, sources: Sequence[str]) -> Signals:
    """Return all the signals of some sources, under names such as "knn.score"."""
    return {
        f"{source}.{name}": values
        for source in sources
        for name, values in SOURCES[source](members, user, item).items()
    }


def stacked(signals: Signals, names: Sequence[str]) -> Array:
    return np.array([signals[name] for name in names], np.float32)
