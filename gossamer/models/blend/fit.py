"""A fitted blend."""

from typing import Any, Self

import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.errors import GossamerError
from gossamer.io.archive import Record
from gossamer.models.blend.members import Members
from gossamer.models.blend.scorer import BlendScorer
from gossamer.models.graph_filter.settings import FilterFit
from gossamer.models.knn.fit import NeighbourFit, reasons_table
from gossamer.models.nmf.fit import NMFFit
from gossamer.serving.fit import Fit, from_scorer


class BlendFit(Fit[BlendScorer]):
    """A fitted blend, whose members are the fits `nmf`, `knn` and `filter`.

    `predict` gives the `score` that lists are ordered by, and the `probability` that the user takes
    the item by the time that their history has grown by a quarter. For an item that a fold-in hid,
    it is the probability that they have taken it. `mean` and `sd` are the sparse NMF's.

    Attributes
    ----------
    signals : tuple of str
        The signals that the blend kept, such as "knn.score".
    """

    signals = from_scorer("combination.signals")
    converged = from_scorer("members.nmf.fitted.converged")

    @property
    def nmf(self) -> NMFFit:
        factors = self.scorer.members.nmf
        return NMFFit(self.settings.nmf, factors.edges, factors.scorer)

    @property
    def knn(self) -> NeighbourFit:
        return NeighbourFit(self.settings.knn, self.seen, self.scorer.members.knn)

    @property
    def filter(self) -> FilterFit:
        if (scorer := self.scorer.members.filter) is None:
            raise GossamerError("This blend was saved without a graph filter. Fit it again.")
        return FilterFit(self.settings.filter, self.seen, scorer)

    def explain(self, user: Any, item: Any) -> pd.DataFrame:
        """Say which items of a user's history speak for an item, the strongest first.

        Returns
        -------
        pandas.DataFrame
            A row for each of the user's 100 items that are nearest to `item`: the `neighbour`, its
            `similarity`, the `value` on its edge, and its `contribution`, which is how far the
            logarithm of the score would fall without it.
        """
        return reasons_table(self, user, item, self.items)

    def _folded(self, seen: Interactions, hidden: Array, table: pd.DataFrame | None) -> BlendScorer:
        if self.scorer.members.users is None:
            return super()._folded(seen, hidden, table)
        return self.scorer.fold(seen, hidden, table)

    def to_datatree(self, *arguments: Any, **options: Any) -> Any:
        """Return the sparse NMF's posterior for ArviZ; see `NMFFit.to_datatree`."""
        return self.nmf.to_datatree(*arguments, **options)

    @classmethod
    def restore(cls, settings: Any, seen: Interactions, record: Record) -> Self:
        return cls(
            settings, seen, BlendScorer.restore(record, Members.restore(settings, seen, record))
        )
