"""Default settings on the fixed splits of real data. The limits are the project's targets."""

import pytest

import gossamer as gs
from experiments.harness import fixed_split

pytestmark = pytest.mark.usefixtures("real_data")


@pytest.mark.parametrize(
    ("name", "limits"),
    [
        ("votes/epinions", {"error": 0.049, "log_loss": 0.140, "calibration_error": 0.015}),
        ("votes/wiki-rfa", {"error": 0.128, "log_loss": 0.289, "calibration_error": 0.015}),
        ("votes/vtaiwan", {"error": 0.153, "log_loss": 0.341}),
        ("ratings/movielens-small", {"rmse": 0.815}),
    ],
)
def test_vbpca(name, limits):
    row = gs.evaluation.compare(fixed_split(name), [gs.VBPCA()]).iloc[0]
    assert {key: row[key] for key in limits if row[key] > limits[key]} == {}


def test_the_papers_knn_on_epinions():
    row = gs.evaluation.compare(fixed_split("votes/epinions"), [gs.ItemKNN(k=51)]).iloc[0]
    assert row["error"] == pytest.approx(0.067, abs=0.002)


def test_ranking_on_movietweetings():
    table = gs.evaluation.compare(
        fixed_split("implicit/movietweetings"), [gs.SparseNMF(), gs.Blend()]
    )
    assert table["ndcg"]["SparseNMF"] >= 0.372
    assert table["ndcg"]["Blend"] >= 0.385
