"""A fitted k-NN."""

import pandas as pd

from gossamer.models.knn.scorer import NeighbourScorer
from gossamer.serving.fit import Fit, from_scorer
from gossamer.serving.lookup import known_codes
from gossamer.threads import serial_blas


class NeighbourFit(Fit[NeighbourScorer]):
    """Similarities come from `train` alone.

    `k`, `alpha`, `damping` and, for implicit data, `popularity` are the values in use.
    """

    train = from_scorer("train")
    k = from_scorer("k")
    alpha = from_scorer("alpha")
    damping = from_scorer("damping")
    popularity = from_scorer("popularity")

    def explain(self, user: str | int, item: str | int) -> pd.DataFrame:
        """Return the neighbours behind one prediction, nearest first.

        Returns
        -------
        pandas.DataFrame
            `neighbour` (an item, or a user), its `similarity`, the `value` on its edge, and its
            `contribution`. For votes and ratings the contributions add up to the prediction less
            the item's (or user's) mean; for counts and binary data, to the score.
        """
        neighbours = self.items if self.scorer.by_item else self.train.users
        row = known_codes(self.users, [user], "user", "Use fold_in for a new user.")
        with serial_blas():
            codes, *columns = self.scorer.reasons(row, known_codes(self.items, [item], "item", ""))
        names = "neighbour", "similarity", "value", "contribution"
        return pd.DataFrame(dict(zip(names, (neighbours[codes], *columns), strict=True)))
