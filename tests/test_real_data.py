"""Default settings on real data. Only training parts are read, and no figure is a target."""

import pytest

import gossamer as gs


@pytest.mark.parametrize("name", ["votes/wiki-rfa", "votes/vtaiwan", "ratings/movielens-small"])
def test_vbpca_clearly_beats_the_items_mean(real_data, name):
    data = gs.read(real_data / name / "train.csv.gz")
    table = gs.evaluation.compare(data, [gs.VBPCA(), gs.ItemMean()], "per-user")
    assert table.loc["ItemMean", "difference"] > 2 * table.loc["ItemMean", "difference_se"]


def test_lists_clearly_beat_popularity(real_data):
    data = gs.read(real_data / "implicit/citeulike-a/train.csv.gz")
    models = [gs.Blend(gs.SparseNMF(32, 1)), gs.Popularity()]
    table = gs.evaluation.compare(gs.evaluation.sample_users(data, 0.3, seed=1), models)
    assert -table.loc["Popularity", "difference"] > 2 * table.loc["Popularity", "difference_se"]
