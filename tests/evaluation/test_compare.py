import numpy as np
import pandas as pd
import pytest

import gossamer as gs
from gossamer.evaluation import compare, comparison
from tests.builders import interactions


@pytest.mark.parametrize(
    ("kind", "protocol"),
    [
        ("votes", "lookup-heldout"),
        ("ratings", "per-user"),
        ("counts", "per-user"),
        ("binary", "lookup-heldout"),
    ],
)
def test_models_beat_baselines_under_both_protocols(kind, protocol):
    result = comparison(interactions(kind, users=300, items=100), protocol=protocol, n=5)
    table = result.table
    baselines = table.index.isin(["ItemMean", "AlwaysUp", "Random", "Popularity"])
    assert not baselines[:3].any()
    assert (table["difference"].abs() > 2 * table["difference_se"])[baselines].all()
    assert table.attrs["unscored"] == result.unscored
    edges = result.by_degree.groupby(["model", "side"])["edges"].sum()
    assert (edges == len(result.heldout)).all()


def test_standard_errors_match_a_bootstrap_over_users():
    result = comparison(interactions("ratings", users=600), [gs.ItemMean(), gs.ItemKNN()])
    users, rng = result.heldout.user_codes, np.random.default_rng(0)
    weights = rng.poisson(1, (2000, result.heldout.n_users))[:, users]
    mean, knn = (
        np.sqrt(weights @ each.scores.losses / weights.sum(axis=1))
        for each in result.results.values()
    )
    row = result.table.loc["ItemMean"]
    assert row["rmse_se"] == pytest.approx(mean.std(), rel=0.1)
    assert row["difference_se"] == pytest.approx((mean - knn).std(), rel=0.1)


def test_a_table_is_scored_on_hidden_cells_in_the_units_of_their_columns(tmp_path):
    rng = np.random.default_rng(0)
    cells = (3 + rng.normal(size=(400, 1)) + rng.normal(0, 0.5, (400, 4))) * [0.01, 1, 10, 1000]
    pd.DataFrame(cells, columns=list("abcd")).to_csv(tmp_path / "table.csv", index=False)
    result = gs.evaluation.evaluate(gs.read(tmp_path / "table.csv", layout="wide"))
    assert (len(result.comparison.heldout), result.check) == (400, None)
    # Three cells of a row leave a variance of 1 / 13 in its factor, and the noise adds 1 / 4.
    expected = dict.fromkeys(("Blend", "VBPCA"), np.sqrt((1 / 13 + 0.25) / 1.25)) | {"ItemMean": 1}
    assert result.comparison.table["scaled_rmse"].to_dict() == pytest.approx(expected, rel=0.1)


class Oracle:
    """A model of one's own, which knows the answers."""

    def __init__(self, heldout):
        self.heldout = heldout.to_frame()

    def fit(self, data, seed):
        return self

    def fold_in(self, history, hidden_items):
        return self

    def recommend(self, users, n, candidates):
        table = self.heldout[
            self.heldout["user"].isin(users) & self.heldout["item"].isin(candidates)
        ]
        table = table.assign(rank=table.groupby("user").cumcount() + 1)
        return pd.DataFrame(table[table["rank"] <= n])


def test_a_model_of_ones_own_is_scored_like_any_other():
    split = gs.evaluation.LookupHeldout().split(interactions("binary"))
    table = compare(split, [gs.Popularity(), Oracle(split.heldout)], n=3)
    assert table.index.tolist() == ["Oracle", "Popularity"]
    assert table["ndcg"].iloc[0] == pytest.approx(1)


def test_comparisons_that_make_no_sense_are_refused():
    with pytest.raises(gs.GossamerError, match="does not predict votes"):
        compare(interactions("votes"), [gs.SparseNMF()])
    with pytest.raises(gs.GossamerError, match="too little data"):
        compare(gs.Interactions.from_frame([(1, 2)]))
    with pytest.raises(gs.GossamerError, match="protocol must"):
        compare(interactions("votes"), protocol="random")
