"""A fitted sparse NMF."""

from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import IdsLike, Interactions
from gossamer.errors import GossamerError, require_count
from gossamer.inference.ranking import Ranking
from gossamer.models.nmf.chain import NMFChain
from gossamer.models.nmf.scorer import NMFScorer
from gossamer.serving.bayesian.fit import BayesianFit
from gossamer.serving.fit import from_scorer
from gossamer.serving.lists import ranking_table
from gossamer.serving.lookup import known_codes


class NMFFit(BayesianFit[NMFScorer]):
    """The sparse NMF's posterior. A pair's score is its expected Poisson rate.

    Attributes
    ----------
    posteriors : tuple of NMFPosterior
        One for each start. They are separate optima, whose predictions are averaged.
    traces : tuple of Trace
    best_start : int
        The start with the highest bound, which is the one that Pyro and ArviZ get.
    binary : bool
        Whether only the presence of an edge was fitted.
    burst : (float, float)
        For a binary fit, the mean and the mean square of an edge's value.
    """

    posteriors = from_scorer("stock.posteriors")
    traces = from_scorer("stock.traces")
    best_start = from_scorer("stock.best_start")
    binary = from_scorer("stock.likelihood.binary")
    burst = from_scorer("stock.likelihood.burst")

    def _model(self, kind: Any) -> Any:
        from gossamer.models.nmf.model import NMFModel

        return (kind or NMFModel)(self.posterior, self._events(), self.binary)

    def chain_model(self) -> Any:
        """Return the Pyro model that the Gibbs chains sample: at their rank, with hyperpriors."""
        from gossamer.models.nmf.hierarchical import HierarchicalNMFModel

        if self.scorer is not self.scorer.stock:
            raise GossamerError("Only a stock fit has a chain_model. Yours is fit.model().")
        events, chain = self._events(), self.scorer.stock.chain
        assert isinstance(chain, NMFChain)
        return HierarchicalNMFModel(chain.beginning(0), events, self.binary, chain.learned)

    def _events(self) -> Interactions:
        if not (self.seen.user_degrees.all() and self.seen.item_degrees.all()):
            raise GossamerError(
                "The Pyro model needs an edge at every user and item, which a fold-in lacks. "
                "Use the fit that it was made from."
            )
        seen, likelihood = self.seen, self.scorer.stock.likelihood
        if not likelihood.literal:
            events = likelihood.observed(seen.values, np.ones(len(seen), bool))
            seen = seen.with_edges(seen.users, seen.items, seen.user_codes, seen.item_codes, events)
        return seen

    def guide(self, *, allocate: bool = False) -> Any:
        """Return a new `gossamer.models.NMFGuide` that holds this posterior.

        With `allocate`, its ELBO is the bound of coordinate ascent. Without, it is higher.
        """
        from gossamer.models.nmf.guide import NMFGuide

        learn_sizes = self.settings.size_users is None, self.settings.size_items is None
        return NMFGuide(self.posterior, self.model() if allocate else None, learn_sizes)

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
        table = ranking_table(
            Ranking(top, shares), "component", np.arange(1, self.rank + 1), "item", self.items
        )
        table.insert(1, "weight", np.repeat(events / events.sum(), n))
        return table.rename(columns={"score": "share"})

    def user_mix(self, users: IdsLike | None = None) -> pd.DataFrame:
        """Return the share of each user's events in each of `components`; a row adds up to 1."""
        codes = known_codes(self.users, users, "user", "Use fold_in for new users.")
        counts = self.posterior.users.counts[codes][:, self._by_weight]
        columns = pd.RangeIndex(1, self.rank + 1, name="component")
        index = pd.Index(self.users[codes], name="user")
        return pd.DataFrame(counts / counts.sum(axis=1, keepdims=True), index, columns)

    def forecast(
        self,
        user_growth: float = 1.0,
        item_growth: float = 1.0,
        seed: int = 0,
        *,
        horizon: str | timedelta | None = None,
    ) -> Any:
        """Forecast the graph with `user_growth` times the users, or `item_growth` times the items.

        With a `horizon` in their place, forecast in calendar time, as `Fit.forecast` does.

        Returns
        -------
        Forecast
            `users`, `items` and `edges`, each with a `mean` and a 90% interval from `low` to
            `high`, and both sides' degree histograms.
        """
        from gossamer.models.ggp.forecast import forecast

        return forecast(self, user_growth, item_growth, seed, horizon=horizon)

    @property
    def _by_weight(self) -> Array:
        return np.argsort(-self.posterior.items.counts.sum(axis=0, dtype=float), kind="stable")
