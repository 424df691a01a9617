"""Default settings on real data. No figure is a target."""

import pandas as pd
import pytest

import gossamer as gs
from gossamer import metrics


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


def dated_votes(folder, name):
    if name == "trust":
        paths = sorted(folder.glob("timed/bitcoin-alpha/*.csv.gz"))
        return pd.concat(map(pd.read_csv, paths))
    return gs.read(folder / "files/polis-votes.csv").events.to_frame().query("value != 0")


@pytest.mark.parametrize("name", ["trust", "conversation"])
@pytest.mark.parametrize("share", [0.21, 0.5, 0.7])
def test_dates_do_no_harm_to_later_votes(real_data, name, share):
    votes = dated_votes(real_data, name).sort_values("time", kind="stable")
    cut = int(share * len(votes))
    later = votes[cut : cut + len(votes) // 10]

    def log_loss(model):
        chances = model.fit(votes[:cut]).predict(later[["user", "item", "time"]])["probability"]
        return metrics.log_loss(later["value"].to_numpy(), chances.to_numpy())

    assert log_loss(gs.Blend()) < 1.05 * log_loss(gs.Blend(time=False))
