"""Forecasts of the graph with more users or more items.

With t times the users, an item's expected degree is t times as high, whatever its factors. So the
forecast needs only the law of those expected degrees, which the degree histogram gives.
"""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import stdtrit

from gossamer.arrays import Array
from gossamer.data import DataLike, Interactions
from gossamer.data.events import as_seconds
from gossamer.errors import GossamerError, require_count
from gossamer.inference.inputs import training_data
from gossamer.models.ggp.degree_filters import filters
from gossamer.models.ggp.degree_law import DegreeLaw, SigmaDrift, likelihood_of
from gossamer.models.ggp.degrees import Histogram, gamma_poisson_bins, log2_starts, poisson_bins
from gossamer.models.ggp.process import require_sigma
from gossamer.progress import task
from gossamer.serving.fit import Fit
from gossamer.serving.growth import Counts, Estimate, calendar_forecast

_BACKTESTS, _LEAST_SAMPLE, _LEAST_SHARE = 16, 30, 0.1
_LEAST_GROWTH, _MOST_GROWTH = 0.01, 1000.0
_Z = float(stdtrit(_BACKTESTS - 1, 0.95))
_CURVE_POINTS, _RESOLVED_DEGREE = 25, 64
_STEADY = SigmaDrift(size=0.0, share=1.0, sigma=0.0)


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Counts):
    """The graph after growth. Only vertices with an edge are counted.

    Attributes
    ----------
    user_growth, item_growth : float
    users, items, edges : Estimate
    user_degrees, item_degrees : pandas.DataFrame
        The vertices `now`, and their forecast `mean`, in bins that begin at `degree_from`.
    curve : pandas.DataFrame
        The way there: `user_growth`, `item_growth`, `count` ("users", "items" or "edges"), `mean`,
        `low` and `high`.
    caution : str or None
        What to know if the data was filtered by degree, or if sigma moves under p-sampling.
    """

    user_growth: float
    item_growth: float
    user_degrees: pd.DataFrame
    item_degrees: pd.DataFrame
    caution: str | None

    @property
    def scenario(self) -> str:
        """The growth in words, such as "5 times the users"."""
        growths = ("users", self.user_growth), ("items", self.item_growth)
        parts = [f"{growth:g} times the {name}" for name, growth in growths if growth != 1]
        return " and ".join(parts) or "no growth"

    def to_dict(self) -> dict[str, Any]:
        """Return the counts and the degree histograms, ready for JSON."""
        return {
            "user_growth": self.user_growth,
            "item_growth": self.item_growth,
            **super().to_dict(),
            "caution": self.caution,
            "user_degrees": self.user_degrees.to_dict("list"),
            "item_degrees": self.item_degrees.to_dict("list"),
        }

    def _rows(self) -> dict[str, tuple[str, str, str]]:
        rows = super()._rows()
        for name, degrees in (("users", self.user_degrees), ("items", self.item_degrees)):
            now, then = (degrees[when].iloc[0] / degrees[when].sum() for when in ("now", "mean"))
            rows[f"{name} of degree 1"] = f"{now:.1%}", f"{then:.1%}", ""
        return rows

    def _captions(self) -> tuple[str, str]:
        return f"With {self.scenario}:", self.caution or ""


def forecast(
    source: Fit[Any] | DataLike,
    user_growth: float = 1.0,
    item_growth: float = 1.0,
    seed: int = 0,
    *,
    sigma_users: float | None = None,
    sigma_items: float | None = None,
    backtest: bool = True,
    horizon: str | timedelta | None = None,
) -> Any:
    """Forecast the graph with `user_growth` times the users and `item_growth` times the items.

    The newcomers are taken to be like those already there.

    Parameters
    ----------
    source : NMFFit, Interactions, or anything that they can be read from
        A fit gives its data, and any sigma that was fixed in its settings.
    user_growth, item_growth : float
        From 0.01 to 1,000. Below 1, the graph is a p-sample of this one.
    seed : int
        Of the back-tests' samples.
    sigma_users, sigma_items : float, optional
        Learned by default. A negative one gives the dense model.
    backtest : bool
        Forecast the data at hand from p-samples of it. Their errors correct the forecast, and set
        its intervals, which also allow for a sigma that moves as the data grows. Without this, the
        intervals hold only the noise of counting.
    horizon : str or timedelta, optional
        Such as "90d". For a log with times, forecast in calendar time in place of a growth.

    Returns
    -------
    Forecast, or with a horizon CalendarForecast
    """
    if isinstance(source, Fit):
        fixed, source = source.settings.get_params(), source.seen
        sigma_users = fixed.get("sigma_users") if sigma_users is None else sigma_users
        sigma_items = fixed.get("sigma_items") if sigma_items is None else sigma_items
    require_count("seed", seed, least=0)
    growths = {"user": user_growth, "item": item_growth}
    for (name, growth), sigma in zip(growths.items(), (sigma_users, sigma_items), strict=True):
        if not _LEAST_GROWTH <= growth <= _MOST_GROWTH:
            raise GossamerError(f"{name}_growth must be from 0.01 to 1,000, not {growth!r}.")
        require_sigma(f"sigma_{name}s", sigma or 0)
    data = training_data(source, seed, "events")
    if horizon is not None:
        if (user_growth, item_growth) != (1, 1):
            raise GossamerError("Give a horizon or a growth, and not both.")
        return calendar_forecast(data, as_seconds(horizon))
    for (name, growth), count in zip(growths.items(), (data.n_users, data.n_items), strict=True):
        if backtest and growth > 1 and count < 2 * _LEAST_SAMPLE:
            raise GossamerError(
                f"A forecast of more {name}s is back-tested on samples, and needs at least "
                f"{2 * _LEAST_SAMPLE} {name}s. The data has {count}."
            )
    graph = data.binary().matrix
    rngs = [np.random.default_rng([seed, side]) if backtest else None for side in (0, 1)]
    users = _SideForecast.of(graph.T.tocsr(), item_growth, sigma_users, rngs[0])
    items = _SideForecast.of(graph, user_growth, sigma_items, rngs[1])

    def at(share: float) -> dict[str, Estimate]:
        """The forecast when a `share` of the growth, in logs, has happened."""
        by_users, by_items = user_growth**share, item_growth**share
        variance = users.edge_variance(by_users) + items.edge_variance(by_items)
        limits = (len(data), np.inf) if min(by_users, by_items) >= 1 else (0, np.inf)
        return {
            "users": users.estimate(by_users, by_items),
            "items": items.estimate(by_items, by_users),
            "edges": _estimate(len(data), len(data) * by_users * by_items, variance, *limits),
        }

    curve = [
        {"user_growth": user_growth**share, "item_growth": item_growth**share, "count": name}
        | {"mean": estimate.mean, "low": estimate.low, "high": estimate.high}
        for share in np.linspace(0, 1, _CURVE_POINTS)
        for name, estimate in at(share).items()
    ]
    final = at(1.0)
    return Forecast(
        **final,
        curve=pd.DataFrame(curve),
        user_growth=float(user_growth),
        item_growth=float(item_growth),
        user_degrees=users.degrees(item_growth, final["users"].mean),
        item_degrees=items.degrees(user_growth, final["items"].mean),
        caution=_caution(data, users, items),
    )


def _caution(data: Interactions, users: "_SideForecast", items: "_SideForecast") -> str | None:
    if found := list(filter(None, filters(data).values())):
        return (
            f"The data was filtered: {'; '.join(found)}. "
            "What the filter removed is left out of the forecast too."
        )
    remarks = {"Users": users.drift.remark("item"), "Items": items.drift.remark("user")}
    return " ".join(f"{name}: {remark}" for name, remark in remarks.items() if remark) or None


def _estimate(now: int, mean: float, log_variance: float, least: float, most: float) -> Estimate:
    ends = mean * np.exp(_Z * log_variance**0.5 * np.array([0, -1, 1]))
    return Estimate(now, *np.clip(ends, least, most).tolist())


def _law(rows: sparse.csr_array, sigma: float | None, start: Array | None = None) -> DegreeLaw:
    """Fit the law of the columns' degrees."""
    own, other = Histogram.of(np.bincount(rows.indices)), Histogram.of(np.diff(rows.indptr))
    return likelihood_of(own, other, binary=True).fit(sigma, start)


def _expected(law: DegreeLaw, growth: float) -> float:
    """Return how many vertices have an edge, when the other side grows by `growth`."""
    histogram = law.likelihood.histogram
    if growth <= 1:
        return float(histogram.surviving(growth))
    means, intensity = law.vertices()
    found = intensity @ (np.exp(-means) * -np.expm1((1 - growth) * means))
    return float(histogram.vertices.sum() + found)


@dataclass(frozen=True, eq=False)
class _SideForecast:
    """One side's forecast.

    Attributes
    ----------
    law : DegreeLaw
    bias, variance : float
        Of the log of the forecast, for each unit of `_distance` that the other side grows.
    drift : SigmaDrift
        Of a learned sigma, if the other side grows.
    """

    law: DegreeLaw
    bias: float = 0.0
    variance: float = 0.0
    drift: SigmaDrift = _STEADY

    @classmethod
    def of(
        cls,
        rows: sparse.csr_array,
        growth: float,
        sigma: float | None,
        rng: np.random.Generator | None,
    ) -> "_SideForecast":
        """Model the columns of a graph whose rows grow by `growth`."""
        law, count = _law(rows, sigma), rows.shape[0]
        if growth == 1 or rng is None:
            return cls(law)
        if growth < 1:
            kept = [rows[rng.random(count) < growth].indices for _ in range(_BACKTESTS)]
            left = [max(int(np.count_nonzero(np.bincount(ends))), 1) for ends in kept]
            return cls(law, 0.0, float(np.var(np.log(left), ddof=1) / _distance(growth) ** 2))
        share = max(min(1 / growth, 0.9), _LEAST_SHARE, _LEAST_SAMPLE / count)
        errors = []
        with task("back-test", _BACKTESTS) as advance:
            for _ in range(_BACKTESTS):
                advance()
                sample = _law(rows[rng.random(count) < share], sigma, law.point)
                errors.append(np.log(_expected(sample, 1 / share) / rows.shape[1]))
        bias, scatter = np.mean(errors), np.var(errors, ddof=1)
        # The samples are smaller than the data: they scatter more, and only part of their bias
        # carries over. So half of it is corrected, and all of it counts as doubt.
        span = _distance(1 / share)
        variance = (scatter * share**0.5 + bias**2) / span**2
        drift = law.drift() if sigma is None else _STEADY
        return cls(law, float(bias / 2 / span), float(variance), drift)

    def _drift_error(self, other: float) -> float:
        """Return the error in the log of the forecast, if sigma drifts with each tenfold growth.

        Vertices grow to the power sigma, or not at all while it is below 0. Its steady drift makes
        an error that grows as the square of the log of the growth, and so outruns the back-tests'.
        """
        size, sigma, log = self.drift.size, self.law.sigma, np.log(max(other, 1))
        moves = size * np.linspace(0, log, _CURVE_POINTS) / -np.log(_LEAST_SHARE)
        return float(log * np.mean(np.maximum(sigma + moves, 0) - max(sigma, 0)))

    def estimate(self, own: float, other: float) -> Estimate:
        """Forecast the vertices when this side grows by `own`, and the other by `other`."""
        now, span = int(self.law.likelihood.histogram.vertices.sum()), _distance(other)
        mean = _expected(self.law, other) * np.exp(-self.bias * span)
        variance = self.variance * span**2 + (self._drift_error(other) / _Z) ** 2
        variance += abs(mean - now) / mean**2 + abs(1 - 1 / own) / now
        least, most = now if min(own, other) >= 1 else 0, now if max(own, other) <= 1 else np.inf
        return _estimate(now, own * mean, variance, least, most)

    def edge_variance(self, own: float) -> float:
        """Return the variance of the log of the edges, when this side grows by `own`."""
        degrees, vertices = self.law.likelihood.histogram
        return float(abs(1 - 1 / own) * (degrees**2.0 @ vertices) / (degrees @ vertices) ** 2.0)

    def degrees(self, other: float, total: float) -> pd.DataFrame:
        """Return the histogram when the other side grows by `other`, scaled to `total` vertices."""
        histogram = self.law.likelihood.histogram
        degrees, vertices = histogram
        starts = log2_starts(degrees.max() * max(other, 1))
        if other <= 1:
            future = histogram.thinned(other, starts)
        else:
            means, intensity = self.law.vertices()
            chances = gamma_poisson_bins(*self._posterior(other - 1), starts, degrees)
            unseen = (intensity * np.exp(-means)) @ poisson_bins((other - 1) * means, starts)
            future = vertices @ chances + unseen
        now = histogram.binned(starts).astype(np.int64)
        return pd.DataFrame(
            {"degree_from": starts, "now": now, "mean": future * total / future.sum()}
        )

    def _posterior(self, scale: float) -> tuple[Array, Array]:
        """Return the gamma shape, and `scale` times the mean, of each degree's expected degree."""
        degrees = self.law.likelihood.histogram.events.astype(float)
        shape, mean, low = degrees.copy(), degrees.copy(), degrees <= _RESOLVED_DEGREE
        means, intensity = self.law.vertices()
        logs = np.log(intensity + 1e-300) + degrees[low, None] * np.log(means) - means
        weights = np.exp(logs - logs.max(axis=1, keepdims=True))
        first, second = (weights @ means**power / weights.sum(axis=1) for power in (1, 2))
        shape[low], mean[low] = first**2 / np.maximum(second - first**2, 1e-9), first
        return shape, scale * mean


def _distance(growth: float) -> float:
    """Errors grow as the root of a small growth, and as the log of a large one."""
    log = abs(np.log(growth))
    return float(max(log, log**0.5))
