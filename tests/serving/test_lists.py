"""Who gets a list, what it may hold, and what it is ordered by."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.special import expit

import gossamer as gs
from gossamer.serving import choices
from tests.builders import clustered
from tests.serving.test_contract import every_model, fitted

SOME = ["u5", "stranger", "u1"]


def pairs_of(table):
    return list(zip(table["user"], table["item"], strict=True))


def assert_same_lists(found, expected):
    """Scores that tie but for rounding may come in either order."""
    assert found["user"].tolist() == expected["user"].tolist()
    np.testing.assert_allclose(found["score"], expected["score"], rtol=1e-4, atol=1e-6)


def heads(table, n):
    return table.groupby("user", sort=False).head(n)


@every_model
def test_an_unknown_user_gets_the_list_of_an_empty_history(name):
    fit = fitted(name)[0]
    listed = fit.recommend(["u5", "stranger", "u1", 12, "stranger"], 3)
    assert listed["user"].tolist() == np.repeat(["u5", "stranger", "u1", "12"], 3).tolist()
    assert listed["known_user"].tolist() == np.repeat([True, False, True, False], 3).tolist()
    newcomer = fit.fold_in([]).recommend(n=3)
    assert listed["item"][~listed["known_user"]].tolist() == 2 * newcomer["item"].tolist()
    known = listed[listed["known_user"]].reset_index(drop=True)
    assert_frame_equal(known, fit.recommend(["u5", "u1"], 3))
    assert fit.recommend([]).columns.equals(listed.columns)


def test_many_unknown_users_are_taken_for_the_wrong_ids():
    fit = fitted("popularity")[0]
    with pytest.raises(gs.GossamerError, match="ids do not match"):
        fit.recommend(range(20))
    with pytest.warns(UserWarning, match="ids do not match"):
        assert len(fit.recommend([f"user {number}" for number in range(20)], 1)) == 20


@every_model
def test_exclusions_and_candidates_filter_the_whole_list(name, monkeypatch):
    fit = fitted(name)[0]
    whole = fit.recommend(SOME, 1000)
    barred = heads(whole, 5)[::2]
    found = fit.recommend(SOME, 4, exclude=barred)
    assert_same_lists(found, heads(whole.drop(barred.index), 4))
    assert found.merge(barred, on=["user", "item"]).empty

    offered = whole[::3]
    seen = fitted(name)[1].query("user == 'u5'")
    table = pd.concat([offered, offered, seen, pd.DataFrame({"user": ["u5"], "item": [-5]})])
    found = fit.recommend(n=4, candidates=table[["item", "user"]])
    assert_same_lists(found, heads(offered, 4))
    assert set(pairs_of(found)) <= set(pairs_of(offered))

    gone = barred["item"].tolist()
    left = offered[~offered["item"].isin(gone)]
    assert_same_lists(fit.recommend(SOME, 4, offered, exclude=gone), heads(left, 4))
    for most in (0, 1000):
        monkeypatch.setattr(choices, "_MOST_REPEATED", most)
        found = fit.recommend(SOME, 4, exclude=[*gone, -5])
        assert_same_lists(found, heads(whole[~whole["item"].isin(gone)], 4))
        assert not found["item"].isin(gone).any()
    assert fit.recommend(SOME, exclude=fit.items).empty


@every_model
def test_repeats_bring_back_what_was_seen(name):
    fit, frame = fitted(name)
    whole = fit.recommend("u5", 1000, repeats=True)
    assert sorted(whole["item"]) == list(fit.items)
    # As many exclusions as the user has edges must not pass for their history.
    gone = whole["item"][: (frame["user"] == "u5").sum()].tolist()
    found = fit.recommend("u5", 5, exclude=gone, repeats=True)
    assert_same_lists(found, whole[len(gone) :][:5])


def test_every_form_of_a_selection_means_the_same(tmp_path):
    fit = fitted("nmf binary")[0]
    first = fit.recommend(["u5", "u1"], 3)[["user", "item"]]
    first.to_csv(tmp_path / "named.csv", index=False)
    first.to_csv(tmp_path / "bare.csv", index=False, header=False)
    renamed = first.set_axis(["customer_id", "product"], axis=1)
    forms = [pairs_of(first), zip(first["user"], first["item"], strict=True), first.to_dict("list")]
    forms += [renamed, first.set_index("user"), first.to_numpy(), gs.Interactions.from_frame(first)]
    for form in (*forms, tmp_path / "named.csv", tmp_path / "bare.csv"):
        listed = fit.recommend(["u5", "u1"], 9, form)
        assert pairs_of(listed) == pairs_of(first)
    about_items = pd.DataFrame({"item": [7, 27], "author": ["u5", "u1"]})
    about_items.to_csv(tmp_path / "items.csv", index=False, header=False)
    for form in (about_items, tmp_path / "items.csv", {7, 27}, np.array([7, 27]), ["7", 27.0]):
        assert sorted(fit.recommend("stranger", 9, form)["item"]) == [7, 27]
    for nothing in ([], first[:0]):
        assert pairs_of(fit.recommend(["u5", "u1"], 3, exclude=nothing)) == pairs_of(first)
        assert fit.recommend("u5", 3, nothing).empty
    with pytest.warns(UserWarning, match="none of the items to exclude"):
        fit.recommend("u5", exclude=["nothing"])
    with pytest.raises(gs.GossamerError, match="columns `user` and `item`"):
        fit.recommend(exclude={"u5": [7], "u1": [27]})


@pytest.mark.parametrize("name", ["vbpca votes", "vbpca ratings", "knn votes", "knn by user"])
def test_values_rank_alone_if_asked(name):
    fit = fitted(name)[0]
    listed = fit.recommend(["u5", "u1"], 1000, by="value")
    means = fit.predict(listed).groupby("user")["mean"]
    assert means.corr(listed["score"], method="spearman").min() > 0.95
    usual = fit.recommend(["u5", "u1"], 5)
    np.testing.assert_allclose(usual["mean"], fit.predict(usual)["mean"])
    with pytest.raises(gs.GossamerError, match="by must be"):
        fit.recommend(by="rating")


@pytest.mark.parametrize("model", [gs.VBPCA(rank=2), gs.ItemKNN()])
def test_a_list_holds_neither_the_obscure_nor_the_disliked(model):
    frame = clustered("ratings")
    obscure = pd.DataFrame({"user": [f"fan {fan}" for fan in range(8)], "item": 1, "value": 5})
    disliked = pd.DataFrame({"user": frame["user"].unique()[:100], "item": 2, "value": 1})
    fit = model.fit(pd.concat([frame, obscure, obscure.assign(item=3, value=3), disliked]))
    users = frame["user"].unique()[100:]
    assert (fit.recommend(users, 3, by="value")["item"] == 1).sum() > len(users) / 2
    listed = fit.recommend(users, 3)
    assert not listed["item"].isin([1, 2]).any()
    assert (listed["user"].str[1:].astype(int) % 2 == listed["item"] // 10 % 2).mean() > 0.9


def test_a_users_looks_add_up_to_about_their_edges():
    fit = fitted("vbpca votes")[0]
    looks = fit.vectors.looks
    totals = (looks.users @ looks.items.T).sum(axis=1)
    assert np.median(totals / fit.seen.user_degrees) == pytest.approx(1, abs=0.05)


@every_model
def test_an_audience_is_a_column_of_the_lists(name):
    fit = fitted(name)[0]
    whole = fit.recommend(n=1000, candidates=[27, 7])
    found = fit.audience([27, -5, 7], 6)
    assert found["known_item"].tolist() == np.repeat([True, False, True], 6).tolist()
    for item in (27, 7):
        scores = whole[whole["item"] == item].set_index("user")["score"]
        own = found[found["item"] == item]
        np.testing.assert_allclose(own["score"], scores.nlargest(6), rtol=1e-4, atol=1e-6)
        np.testing.assert_allclose(own["score"], scores[own["user"]], rtol=1e-4, atol=1e-6)
    assert len(fit.audience(7, 1000, repeats=True)) == len(fit.users)


@pytest.mark.parametrize("name", ["vbpca ratings", "vbpca paper", "nmf counts", "blend"])
def test_vectors_give_the_scores(name):
    fit = fitted(name)[0]
    vectors, source = fit.vectors, fit.nmf if name == "blend" else fit
    listed = source.recommend(["u5", "u1"], 4, by="value")
    products = vectors.users.loc[listed["user"]].values * vectors.items.loc[listed["item"]].values
    np.testing.assert_allclose(products.sum(axis=1), listed["score"], rtol=1e-4)
    first = source.recommend("stranger", 1, by="value")["item"][0]
    assert (vectors.items @ vectors.newcomer).rank(ascending=False)[first] <= 2
    vectors.items.iloc[:] = 0
    assert fit.vectors.items.any(axis=None)


def test_vectors_rebuild_a_list_of_votes():
    fit = fitted("vbpca votes")[0]
    looks, values = (one.items @ one.users.loc["u5"] for one in (fit.vectors.looks, fit.vectors))
    best = (looks * expit(values)).nlargest(5)
    assert fit.recommend("u5", 5, repeats=True)["item"].tolist() == best.index.tolist()
    with pytest.raises(gs.GossamerError, match="has no vectors"):
        _ = fitted("knn votes")[0].vectors


@pytest.mark.parametrize("name", ["nmf binary", "knn binary", "vbpca ratings"])
def test_similar_items_are_shrunk_by_their_users(name):
    fit = fitted(name)[0]
    if name == "knn binary":
        fit = gs.ItemKNN(damping=0).fit(fit.seen)
    plain, shrunk = (
        fit.similar_items(n=1000, shrinkage=users).set_index(["item", "similar_item"])["score"]
        for users in (0, 6)
    )
    degrees = pd.Series(fit.seen.item_degrees, list(fit.items))
    first, second = (degrees[plain.index.get_level_values(side)].values for side in (0, 1))
    expected = plain * np.sqrt(first / (first + 6) * second / (second + 6))
    np.testing.assert_allclose(shrunk[plain.index], expected, atol=1e-4)
    assert_frame_equal(fit.fold_in([]).similar_items(), fit.similar_items())
    with pytest.raises(gs.GossamerError, match="shrinkage must be"):
        fit.similar_items(shrinkage=-1)
