"""Leave-last-out, the group of new users, and a user's own files."""

import json

import numpy as np
import pandas as pd
import pytest

import gossamer as gs
from gossamer.evaluation import comparison
from tests.builders import clustered, interactions, shorten_blend
from tests.evaluation.test_by_time import run


@pytest.fixture(scope="module")
def baskets():
    """Baskets of two, with repeats. Some items occur only once, and some users have one basket."""
    rng = np.random.default_rng(0)
    lengths = 2 * rng.integers(1, 6, 150)
    log = pd.DataFrame({"user": np.repeat(np.arange(150), lengths)})
    log["item"] = rng.zipf(1.5, len(log)) % 500
    return log.assign(time=1 + log.groupby("user").cumcount() // 2)


def cut(log):
    last = log.groupby("user")["time"].transform("max")
    held = (log["time"] == last) & (last > 1)
    return log[~held], log[held]


def by_hand(listed, test):
    """Return the hit rate and the MRR."""
    firsts = listed.merge(test, on=["user", "item"]).groupby("user")["rank"].min()
    return pytest.approx(np.array([len(firsts), (1 / firsts).sum()]) / test["user"].nunique())


def test_positions_are_judged_by_each_users_last_basket(baskets):
    result = comparison(baskets, ["popularity"], n=3)
    train, test = cut(baskets)
    assert result.protocol == "leave-last-out"
    assert set(test["item"]) - set(train["item"])
    assert len(result.heldout) == len(test.drop_duplicates())
    listed = gs.Popularity().fit(train).recommend(n=3, repeats=True)
    assert result.table.loc["Popularity", ["hit_rate", "mrr"]].to_numpy() == by_hand(listed, test)
    own = gs.compare(gs.Split(train, test), ["Popularity"], n=3)
    assert own["ndcg"].equals(result.table["ndcg"])
    assert comparison(baskets.assign(time=1), ["popularity"]).protocol == "lookup-heldout"
    with pytest.raises(gs.GossamerError, match="needs the events' times"):
        gs.compare(interactions("binary"), protocol=gs.LeaveLastOut())


def test_a_blend_of_a_dated_log_is_asked_for_the_next_event(baskets, monkeypatch):
    shorten_blend(monkeypatch)
    log = baskets.assign(time=pd.Timestamp("2025-01-01") + pd.to_timedelta(baskets["time"], "D"))
    result = comparison(log, ["blend"], "leave-last-out")
    assert result.results["Blend"].fit.settings.horizon == "next"


def test_new_users_get_the_newcomers_list_and_leave_the_main_scores_alone(baskets):
    train, test = cut(baskets)
    train, new = train[train["user"] >= 40], test["user"] < 40
    both, old = (comparison(gs.Split(train, one), ["knn"], n=3) for one in (test, test[~new]))
    assert old.new_users is None
    assert both.table["ndcg"].equals(old.table["ndcg"])
    listed = gs.ItemKNN().fit(train).recommend("nobody", 3).drop(columns="user")
    listed = test.loc[new, ["user"]].drop_duplicates().merge(listed, "cross")
    assert both.new_users.table.iloc[0][["hit_rate", "mrr"]].to_numpy() == by_hand(
        listed, test[new]
    )
    assert both.table["new_users"].iloc[0] == both.new_users.table["ndcg"].iloc[0]
    assert f"{test['user'][new].nunique()} new users" in both.describe()


@pytest.mark.parametrize("protocol", [gs.LookupHeldout(0.5), gs.PerUser()])
def test_new_users_ratings_are_scored_from_the_prior(protocol):
    data = interactions("ratings", users=400, density=0.04)
    split = protocol.split(data)
    history, heldout = split.lookup or split.train, split.heldout.to_frame()
    new = heldout[~heldout["user"].isin(list(history.users))]
    if split.lookup is not None:  # as in the main scores
        new = new[new["item"].isin(list(split.train.items))]
    errors = gs.ItemMean().fit(split.train).predict(new)["mean"] - new["value"].to_numpy()
    found = gs.compare(data, ["item-mean"], protocol)["new_users"].iloc[0]
    assert found == pytest.approx(np.sqrt((errors**2).mean()))


def test_the_command_takes_own_files_and_a_choice_of_models(baskets, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    baskets.to_csv("log.csv", index=False)
    run("split", "log.csv", "--protocol", "leave-last-out", "-o", "parts")
    train, test = cut(baskets)
    late = (train["time"] > 2) & (train["user"] < 75)
    for name, part in {"early": train[~late], "late": train[late], "test": test}.items():
        part.to_csv(f"{name}.csv", index=False)

    def scores(line):
        capsys.readouterr()
        run("evaluate", *line.split(), "--model", "knn,popularity", "--json")
        rows = json.loads(capsys.readouterr().out)["scores"]
        return {row["model"]: row["mrr"] for row in rows}

    assert scores("parts/train.csv --test parts/heldout.csv") == scores("log.csv")
    fit = gs.ItemKNN().fit(train[~late]).fold_in(train[late], users=test["user"])
    expected = by_hand(fit.recommend(n=20, repeats=True), test).expected[1]
    found = scores("early.csv --test test.csv --history late.csv")
    assert found.keys() == {"ItemKNN", "Popularity"}
    assert found["ItemKNN"] == pytest.approx(expected)
    for wrong in "--history late.csv", "--test test.csv --protocol time", "--model nothing":
        with pytest.raises(AssertionError, match="Error: "):
            scores(f"log.csv {wrong}")


def test_new_items_are_ranked_by_the_models_that_take_covariates(monkeypatch):
    shorten_blend(monkeypatch)
    frame = clustered("binary", users=300, items=100)
    items = pd.DataFrame({"item": 10 * np.arange(100) + 7, "taste": ["a", "b"] * 50})
    new = frame["item"] > 800
    split = gs.Split(frame[~new], frame[new], None, items["item"][80:], item_covariates=items)
    table = gs.compare(split, ["blend", "knn"], n=10)
    assert table.loc["ItemKNN", "recall"] == 0
    fit, test = gs.Blend().fit(frame[~new], item_covariates=items), frame[new]
    listed = fit.recommend(n=10, candidates=items["item"][80:])
    test = test[test["user"].isin(frame[~new]["user"])]
    assert table.loc["Blend", ["hit_rate", "mrr"]].to_numpy() == by_hand(listed, test)


def test_the_report_explains_the_next_event_and_the_new_users(baskets, monkeypatch):
    monkeypatch.setattr("gossamer.report.section._panels", lambda figure: [])
    models, (train, test) = ["knn", "popularity"], cut(baskets)
    assert "last event or basket" in gs.report.report(baskets, models=models).html
    page = gs.report.report(gs.Split(train[train["user"] >= 40], test), models=models)
    assert "new users, with" in page.html
    assert json.loads(json.dumps(page.to_dict(), allow_nan=False))["new_users"]
