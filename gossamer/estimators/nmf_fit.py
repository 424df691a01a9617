"""A fitted sparse NMF."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.errors import require_count
from gossamer.estimators.inputs import known_codes
from gossamer.estimators.nmf_bayes import NMFBayes
from gossamer.inference import nmf
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.simd import padded_zeros
from gossamer.inference.ranking import Ranking
from gossamer.models.nmf_posterior import NMFPosterior, NMFSide
from gossamer.threads import each


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class NMFFit(NMFBayes):
    """The sparse NMF's posterior. A pair's score is its expected Poisson rate.

    Attributes
    ----------
    posteriors : tuple of NMFPosterior
        One for each start. They are separate optima, whose predictions are averaged.
    traces : tuple of Trace
    binary : bool
        Whether only the presence of an edge was fitted.
    burst : (float, float)
        The mean and the mean square of an edge's value.
    events_per_edge : float
        For weights, the mean of the events that stand for them.
    """

    burst: tuple[float, float]
    events_per_edge: float = 1.0

    @property
    def rank(self) -> int:
        return len(self.posteriors[0].items.other_mass)

    @property
    def converged(self) -> bool:
        return all(trace.converged for trace in self.traces)

    @property
    def bounds(self) -> Array:
        """The bound of `best_start` after each sweep that follows the warm start."""
        return self.traces[self.best_start].bounds

    def components(self, n: int = 10) -> pd.DataFrame:
        """Describe the components of `best_start`, the heaviest first.

        Returns
        -------
        pandas.DataFrame
            A row for each of a component's `n` top items: `component` (from 1), its `weight` (its
            share of all events), and the item's `rank`, id, and `share` of the component's events.
        """
        require_count("n", n)
        counts = self.posterior.items.counts.T[self._by_weight]
        events, n = counts.sum(axis=1, dtype=float), min(n, len(self.items))
        top = np.argpartition(-counts, n - 1, axis=1)[:, :n]
        top = np.take_along_axis(top, np.argsort(-np.take_along_axis(counts, top, 1), axis=1), 1)
        shares = np.take_along_axis(counts, top, 1) / np.maximum(events, 1e-300)[:, None]
        table = self._table("component", np.arange(1, self.rank + 1), "item", Ranking(top, shares))
        table.insert(1, "weight", np.repeat(events / events.sum(), n))
        return table.rename(columns={"score": "share"})

    def user_mix(self, users: Any = None) -> pd.DataFrame:
        """Return the share of each user's events in each of `components`; a row adds up to 1."""
        codes = known_codes(self.users, users, "user", "Use fold_in for new users.")
        counts = self.posterior.users.counts[codes][:, self._by_weight]
        columns = pd.RangeIndex(1, self.rank + 1, name="component")
        index = pd.Index(self.users[codes], name="user")
        return pd.DataFrame(counts / counts.sum(axis=1, keepdims=True), index, columns)

    def forecast(self, user_growth: float = 1.0, item_growth: float = 1.0, seed: int = 0) -> Any:
        """Forecast the graph with `user_growth` times the users, or `item_growth` times the items.

        Returns
        -------
        gossamer.estimators.forecast.Forecast
            `users`, `items` and `edges`, each with a `mean` and a 90% interval from `low` to
            `high`, and both sides' degree histograms.
        """
        from gossamer.estimators.forecast import forecast

        return forecast(self, user_growth, item_growth, seed)

    @property
    def _by_weight(self) -> Array:
        return np.argsort(-self.posterior.items.counts.sum(axis=0, dtype=float), kind="stable")

    def _sides(self, users: bool) -> list[NMFSide]:
        return [posterior.users if users else posterior.items for posterior in self.posteriors]

    def _vectors(self, users: bool, rng: np.random.Generator | None) -> Array:
        sides, rank = self._sides(users), self.rank
        vectors = padded_zeros(len(sides[0].popularity) + 1, rank * len(sides))
        # A draw from the average of the starts is a draw from one of them; users go first.
        weights = np.full(len(sides), 1 / len(sides) if users else 1, np.float32)
        if rng is not None and users:
            weights = (np.arange(len(sides)) == rng.integers(len(sides))).astype(np.float32)

        def fill(number: int) -> None:
            columns = vectors[:, number * rank : (number + 1) * rank]
            sides[number].write_means(columns[:-1], weights[number])
            columns[-1] = nmf.stranger(sides[number]).means * weights[number]

        each(fill, range(len(sides)))
        if rng is not None:
            for number, side in enumerate(sides):
                shape = side.affinity_shape
                draws = rng.standard_gamma(shape, dtype=np.float32) / shape
                vectors[:-1, number * rank : (number + 1) * rank] *= draws
        return vectors

    @cached_property
    def _user_doubts(self) -> Array:
        return self._doubts(True)

    def _doubts(self, users: bool) -> Array:
        """Return each entry's variance over its squared mean, with popularity held at its mean."""
        sides, rank = self._sides(users), self.rank
        doubts = padded_zeros(len(sides[0].popularity) + 1, rank * len(sides))

        def fill(number: int) -> None:
            columns, side = doubts[:, number * rank : (number + 1) * rank], sides[number]
            np.divide(1, side.affinity_shape, out=columns[:-1])
            columns[-1] = 1 / nmf.stranger(side).affinity_shape

        each(fill, range(len(sides)))
        return doubts

    def _rates(self, user: Array, item: Array) -> tuple[Array, Array]:
        """Return the mean and variance of each pair's rate, within and between the starts."""
        users = self._user_vectors, self._user_doubts
        items = self._item_vectors, self._once("item doubts", lambda: self._doubts(False))
        moments = nmf.rate_moments(users, user, items, item, self.rank, len(self.posteriors))
        return self._sampled_moments(user, item, *moments)

    def _score_sd(self, user: Array, item: Array) -> Array:
        return np.sqrt(self._rates(user, item)[1])

    def _predict(self, user: Array, item: Array) -> dict[str, Array]:
        rate, variance = self._rates(user, item)
        # The chance of no event, if the rate is gamma with these moments.
        spread = np.maximum(variance / np.maximum(rate, 1e-300), 1e-12)
        chance = -np.expm1(-rate / self.events_per_edge * np.log1p(spread) / spread)
        if not (self.binary or self.scale):
            return {"mean": rate, "sd": np.sqrt(rate + variance), "probability": chance}
        mean = chance * self.burst[0]
        sd = np.sqrt(np.maximum(chance * self.burst[1] - mean**2, 0))
        return {"mean": mean, "sd": sd, "probability": chance}

    def _fold(self, seen: Interactions, hidden: Array) -> Self:
        edges = Edges.of(seen.matrix, self._events(seen.values))
        mask = hidden if hidden.any() else None

        def folded(posterior: NMFPosterior) -> NMFPosterior:
            users = nmf.fold_in(edges, self.binary, posterior.users.prior, posterior.items, mask)
            return NMFPosterior(users, posterior.items)

        # Threads pay only once the kernels outweigh the Python between them.
        run = each if len(seen) > 2000 else map
        return replace(
            self, seen=seen, posteriors=tuple(run(folded, self.posteriors)), samples=None
        )
