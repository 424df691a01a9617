"""A fitted blend of votes or ratings."""

from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.io.archive import Record
from gossamer.models.blend.values.scorer import ValueBlendScorer, degrees_of
from gossamer.models.vbpca.fit import VBPCAFit
from gossamer.serving.fit import Fit, from_scorer
from gossamer.serving.lookup import known_codes
from gossamer.threads import serial_blas

if TYPE_CHECKING:
    import xarray as xr


_LEAST_CHANCE, _END_MARGIN = 1e-12, 0.005  # the margin is a share of the scale's length
_MOST_TILT, _HALVINGS = 64.0, 30


def tilted(chances: Array, levels: Array, means: Array) -> Array:
    """Multiply each row of `chances` by exp(t level), with the t that gives it its mean."""
    places, logs = (levels - levels[0]) / np.ptp(levels), np.log(chances + _LEAST_CHANCE)
    wanted = np.clip((means - levels[0]) / np.ptp(levels), _END_MARGIN, 1 - _END_MARGIN)
    tilt = np.zeros(len(means))
    for step in _MOST_TILT / 2.0 ** np.arange(1, _HALVINGS):
        tilt += step * np.sign(wanted - softmax(logs + np.outer(tilt, places), axis=1) @ places)
    return np.asarray(softmax(logs + np.outer(tilt, places), axis=1))


class ValueBlendFit(Fit[ValueBlendScorer]):
    """VBPCA, corrected by what the nearest items and users say about its errors.

    A pair's score is the log odds of an upvote, or the mean rating. Whatever a `VBPCAFit` has
    besides, such as `scores`, `ideal_points` and `intervals`, is that of the member `vbpca`.

    Attributes
    ----------
    sides : tuple of str
        Whose neighbours helped on held-out edges: "items", "users", both or neither.
    """

    sides = from_scorer("sides")

    @cached_property
    def vbpca(self) -> VBPCAFit:
        return VBPCAFit(self.settings.vbpca, self.seen, self.scorer.vbpca)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(VBPCAFit, name):
            raise AttributeError(f"A blend of votes or ratings has no attribute {name!r}.")
        return getattr(self.vbpca, name)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *(n for n in dir(VBPCAFit) if not n.startswith("_"))})

    def complete(self) -> "xr.Dataset":
        """Fill in the whole matrix with the blend's predictions; see `VBPCAFit.complete`."""
        return self.vbpca._completed(self.scorer.predict)

    def probabilities(self, pairs: Any) -> pd.DataFrame:
        """Give `VBPCAFit.probabilities`, changed as little as will give them the blend's mean."""
        table = self.vbpca.probabilities(pairs)
        levels = [name for name in table if isinstance(name, float)]
        if self.scorer.correction is not None and len(table):
            means = self.predict(pairs)["mean"].to_numpy()
            table[levels] = tilted(table[levels].to_numpy(), np.array(levels), means)
        return table

    def explain(self, user: Any, item: Any) -> pd.DataFrame:
        """Say which neighbours move a prediction away from VBPCA's, the strongest first.

        Returns
        -------
        pandas.DataFrame
            The `side`, which is "items" for an item that the user met and "users" for a user who
            met the item; that `neighbour`; the `value` on its edge; and its `contribution`, which
            is how far the score would fall without it.
        """
        scorer, correction = self.scorer, self.scorer.correction
        user = known_codes(self.users, [user], "user", "Use fold_in for a new user.")
        item = known_codes(self.items, [item], "item", "")
        tables = []
        for side, near in scorer.neighbours.items():
            assert correction is not None
            codes, terms = near.terms(user[0], item[0])
            whole = terms.sum(axis=0, keepdims=True)
            rest = whole - terms
            rest[:, 0] = np.maximum(rest[:, 0], 0)  # rounding can leave a sum of sizes below 0
            falls = correction.of_sums(side, whole) - correction.of_sums(side, rest)
            falls *= correction.trust(degrees_of(scorer.history, scorer.train, user, item))
            if side == "items":
                ids, values = self.items, self.seen.matrix[user].toarray()
            else:
                ids, values = scorer.train.edges.users, scorer.train.edges.matrix[:, item].toarray()
            columns = {"side": side, "neighbour": ids[codes], "value": values.ravel()[codes]}
            tables.append(pd.DataFrame(columns | {"contribution": falls[:, 0]})[terms.any((1, 2))])
        if not tables:
            return pd.DataFrame(columns=["side", "neighbour", "value", "contribution"])
        by_size = {"key": np.abs, "ascending": False, "kind": "stable", "ignore_index": True}
        return pd.concat(tables).sort_values("contribution", **by_size)

    def fold_in(self, history: Any, hidden_items: Any = None, **options: Any) -> Self:
        """Do as `VBPCAFit.fold_in`, and correct the new users' predictions too."""
        folded = self.vbpca.fold_in(history, hidden_items, **options)
        with serial_blas():
            return type(self)(
                self.settings, folded.seen, self.scorer.around(folded.scorer, folded.seen)
            )

    @classmethod
    def restore(cls, settings: Any, seen: Interactions, record: Record) -> Self:
        vbpca = settings.vbpca.restore(seen, record.part("vbpca")).scorer
        return cls(settings, seen, ValueBlendScorer.restore(record, seen, vbpca))
