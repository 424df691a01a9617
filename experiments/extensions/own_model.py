"""Compare a model of your own with Gossamer's: here implicit's ALS (pip install implicit)."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

import gossamer as gs
from experiments.harness import Experiment, fixed_split


def over_items(history, items):
    """Return a history's binary matrix in the columns of `items`, without unknown items."""
    column = items.codes(history.items)[history.item_codes]
    cells = history.user_codes[column >= 0], column[column >= 0]
    return sparse.csr_matrix((np.ones(len(cells[0]), "f4"), cells), (history.n_users, len(items)))


def ranked(users, items, scores):
    """Return lists of equal length, shape (users, n), as `recommend` should."""
    count, n = items.shape
    columns = {"user": np.repeat(users, n), "rank": np.tile(np.arange(1, n + 1), count)}
    return pd.DataFrame({**columns, "item": items.ravel(), "score": scores.ravel()})


@dataclass(frozen=True)
class ALS:
    rank: int = 128
    penalty: float = 30.0
    weight: float = 2.0

    def fit(self, data, seed):
        from implicit.cpu.als import AlternatingLeastSquares
        from threadpoolctl import threadpool_limits

        seen = over_items(data, data.items)
        with threadpool_limits(1, "blas"):  # as implicit asks
            model = AlternatingLeastSquares(self.rank, self.penalty, self.weight, random_state=seed)
            model.fit(seen, show_progress=False)
        return FittedALS(model, data.users, data.items, seen, folded=False)


@dataclass(frozen=True)
class FittedALS:
    model: object
    users: gs.data.Ids
    items: gs.data.Ids
    seen: sparse.csr_matrix
    folded: bool

    def fold_in(self, history, hidden_items):
        return replace(self, users=history.users, seen=over_items(history, self.items), folded=True)

    def recommend(self, users, n, candidates):
        rows = self.users.codes(users)
        offered = None if candidates is None else self.items.codes(candidates)
        codes, scores = self.model.recommend(
            rows, self.seen[rows], n, items=offered, recalculate_user=self.folded
        )
        return ranked(np.asarray(users), self.items[codes], scores)


if __name__ == "__main__":
    run = Experiment("own_model", __doc__)
    data = (
        gs.simulate.graphex(size_users=60, size_items=60)
        if run.quick
        else fixed_split("implicit/anime")
    )
    models = [ALS(), gs.SparseNMF(), gs.Blend(), gs.Popularity()]
    run.table("scores", gs.evaluation.compare(data, models, seed=run.seed))
