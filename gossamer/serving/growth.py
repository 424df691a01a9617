"""How many users, items and edges a log will have by a date, judged by its own past."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

from gossamer.arrays import Array
from gossamer.data import Interactions, periods
from gossamer.data.events import LATEST, as_dates, in_words
from gossamer.errors import GossamerError
from gossamer.printing import Printable

_WINDOW = 0.25  # the share of a log's length over which a rate of arrivals is taken
# The rate goes on as a power of time: half of the power that it had, within these limits.
_DAMPING, _POWERS = 0.5, (-1.5, 1.0)
# How many back-tests there are, and the first one's past as a share of the last one's.
_ORIGINS, _FIRST_ORIGIN = 24, 0.5
# Before any back-test, a log's rate is in doubt by this factor's logarithm, over a horizon as long
# as the log. That belief has the weight of so many independent back-tests.
_PRIOR_SD, _PRIOR_TESTS = 0.25, 4.0
_STEPS, _FURTHEST = 12, 5  # points on the curve, and the longest horizon in lengths of the log


@dataclass(frozen=True)
class Estimate:
    """A count as it is `now`, its forecast `mean`, and a 90% interval from `low` to `high`."""

    now: int
    mean: float
    low: float
    high: float

    def readable(self) -> tuple[str, str, str]:
        return f"{self.now:,}", f"{self.mean:,.0f}", f"{self.low:,.0f} to {self.high:,.0f}"


@dataclass(frozen=True, eq=False, repr=False)
class Counts(Printable):
    """A forecast of the `users`, `items` and `edges`. Only vertices with an edge are counted."""

    users: Estimate
    items: Estimate
    edges: Estimate
    curve: pd.DataFrame

    _column_width = 11

    @property
    def counts(self) -> dict[str, Estimate]:
        return {"users": self.users, "items": self.items, "edges": self.edges}

    def to_dict(self) -> dict[str, Any]:
        """Return the forecast, ready for JSON."""
        return {name: dict(vars(estimate)) for name, estimate in self.counts.items()}

    def _rows(self) -> dict[str, tuple[str, str, str]]:
        return {name: count.readable() for name, count in self.counts.items()}

    def _captions(self) -> tuple[str, str]:
        """Return what stands above the table, and what below it."""
        raise NotImplementedError

    def _blocks(self) -> list[str | pd.DataFrame]:
        (above, below), columns = self._captions(), ["now", "forecast", "90% interval"]
        return [above, pd.DataFrame.from_dict(self._rows(), "index", columns=columns), below]


@dataclass(frozen=True, eq=False, repr=False)
class CalendarForecast(Counts):
    """The log as it will be at the date `until`.

    Attributes
    ----------
    users, items, edges : Estimate
    curve : pandas.DataFrame
        The way there, from the log's start: `time`, `count` ("users", "items" or "edges"), `mean`,
        `low` and `high`. Up to the log's end, all three are what was observed.
    """

    until: pd.Timestamp

    def to_dict(self) -> dict[str, Any]:
        return {"until": self.until.isoformat()} | super().to_dict()

    def _captions(self) -> tuple[str, str]:
        return f"By {self.until:%Y-%m-%d}:", ""


def calendar_forecast(data: Interactions, horizon: float) -> CalendarForecast:
    """Forecast the counts `horizon` seconds after a log's end."""
    first, last = periods.span(data)
    if last >= LATEST:
        raise GossamerError("Some rows were folded in without times. Forecast from the whole fit.")
    if horizon > _FURTHEST * (length := last - first):
        raise GossamerError(
            f"The log covers {in_words(length)}, which says too little of the next "
            f"{in_words(horizon)}. The longest horizon is {_FURTHEST} times the log's length."
        )
    past, steps = np.linspace(0, length, 8 * _STEPS), np.linspace(0, horizon, _STEPS + 1)[1:]
    estimates, curves = {}, []
    for name, arrivals in _arrivals(data).items():
        arrivals = np.sort(arrivals[np.isfinite(arrivals)]) - first
        observed = np.tile(np.searchsorted(arrivals, past, "right")[:, None], 3)
        future = len(arrivals) + np.array([_gain(arrivals, length, step) for step in steps])
        estimates[name] = Estimate(len(arrivals), *future[-1].tolist())
        curve = pd.DataFrame(np.vstack([observed, future]), columns=["mean", "low", "high"])
        curves.append(
            curve.assign(count=name, time=as_dates(np.append(first + past, last + steps)))
        )
    curve = pd.concat(curves, ignore_index=True)[["time", "count", "mean", "low", "high"]]
    return CalendarForecast(**estimates, curve=curve, until=as_dates(last + horizon))


def _arrivals(data: Interactions) -> dict[str, Array]:
    """Return when each user, item and edge was first seen."""
    visits = data.visits
    vertices = {"users": data.user_codes[visits.edge], "items": data.item_codes[visits.edge]}
    return {
        name: pd.Series(visits.time).groupby(codes).min().to_numpy()
        for name, codes in (vertices | {"edges": visits.edge}).items()
    }


def _between(arrivals: Array, start: Array, stop: Array) -> Array:
    """Count the arrivals in some periods, and a half more, which keeps logarithms finite."""
    return (
        np.searchsorted(arrivals, stop, "right") - np.searchsorted(arrivals, start, "right") + 0.5
    )


def _extrapolated(arrivals: Array, now: Array, ratio: float) -> Array:
    """Return the arrivals to expect from each `now` until `1 + ratio` times that."""
    late, early = (
        _between(arrivals, now * (1 - _WINDOW * (back + 1)), now * (1 - _WINDOW * back))
        for back in (0, 1)
    )
    middles = 1 - _WINDOW / 2, 1 - 3 * _WINDOW / 2
    power = 1 + _DAMPING * np.clip(np.log(late / early) / np.log(middles[0] / middles[1]), *_POWERS)
    return np.asarray(late * ((1 + ratio) ** power - 1) / (1 - (1 - _WINDOW) ** power))


def _gain(arrivals: Array, length: float, horizon: float) -> Array:
    """Return the arrivals to expect within `horizon`, and the ends of their 90% interval.

    Each back-test looks as far ahead, as a share of its own past, as the forecast does.
    """
    ratio = horizon / length
    origins = length / (1 + ratio) * np.geomspace(_FIRST_ORIGIN, 1, _ORIGINS)
    met = _between(arrivals, origins, origins * (1 + ratio))
    errors = np.log(met / _extrapolated(arrivals, origins, ratio))
    # Back-tests overlap, in the periods that they foresee and in those that they go by.
    tests = 1 - np.log(_FIRST_ORIGIN) / (np.log1p(ratio) - np.log1p(-_WINDOW))
    belief, weight = _PRIOR_SD**2 * np.sqrt(ratio), tests + _PRIOR_TESTS
    gain = float(_extrapolated(arrivals, np.array([length]), ratio)[0])
    # By the median, since a launch or a holiday throws a few back-tests far out.
    measured = (np.median(np.abs(errors)) / scipy.special.ndtri(0.75)) ** 2
    variance = (tests * measured + _PRIOR_TESTS * belief) / weight
    spread = scipy.special.stdtrit(weight, 0.95) * np.sqrt(variance + 1 / (gain + 1))
    mean, low, high = gain * np.exp([0, -spread, spread])
    return np.array([mean, np.floor(low), np.ceil(high)])
