"""Capped lists, and the choice of similar items, against a walk down the whole ranking."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import gossamer as gs
from tests.builders import interactions, shorten_blend
from tests.serving.test_contract import BASELINES, MODELS, every_model, fitted

SOME = ["u5", "stranger", "u1"]


def genres(fit):
    """Most items share one genre, so that lists must go deep. Some have two, and one has none."""
    names = ["a"] * 12 + ["b", "b|c", "c", "d|a"]
    return pd.Series([names[at % 16] for at in range(len(fit.items) - 1)], list(fit.items)[1:])


def walked(whole, owner, listed, genre, most, n):
    rows = []
    for _, ranking in whole.groupby(owner, sort=False):
        taken, own = [], []
        for row, item in ranking[listed].items():
            tags = genre[item].split("|") if item in genre else []
            if all(taken.count(tag) < most for tag in tags):
                taken, own = taken + tags, [*own, row]
        rows += own[:n]
    return whole.loc[rows]


def assert_same(found, expected, owner):
    assert len(found)
    assert found[owner].tolist() == expected[owner].tolist()
    assert found["rank"].tolist() == (found.groupby(owner).cumcount() + 1).tolist()
    np.testing.assert_allclose(found["score"], expected["score"], rtol=1e-4, atol=1e-6)


@every_model
@pytest.mark.parametrize(("most", "n"), [(1, 3), (2, 20)])
def test_a_capped_list_is_the_whole_list_without_the_excess(name, most, n):
    fit = fitted(name)[0]
    genre, gone = genres(fit), list(fit.items)[::7]
    whole = fit.recommend(SOME, 1000, exclude=gone)
    found = fit.recommend(SOME, n, exclude=gone, cap=(genre, most))
    assert_same(found, walked(whole, "user", "item", genre, most, n), "user")


@pytest.mark.parametrize("name", [name for name in MODELS if name not in BASELINES])
def test_similar_items_are_chosen_from_the_whole_ranking(name):
    fit = fitted(name)[0]
    items, genre = list(fit.items), genres(fit)
    whole = fit.similar_items(n=1000)
    offered = whole[whole["similar_item"].isin(items[::9]) & (whole["similar_item"] != items[9])]
    found = fit.similar_items(None, 2, items[::9], exclude=items[9])
    assert_same(found, offered.groupby("item").head(2), "item")
    assert_same(fit.similar_items(n=2, candidates=offered), found, "item")
    second_page = fit.similar_items(n=3, exclude=fit.similar_items(n=3))
    assert_same(second_page, whole[whole["rank"].between(4, 6)], "item")
    capped = walked(whole, "item", "similar_item", genre, 1, 3)
    assert_same(fit.similar_items(n=3, cap=(genre, 1)), capped, "item")
    with pytest.raises(gs.GossamerError, match="`item` and `similar_item`"):
        fit.similar_items(exclude=fit.recommend(SOME))


def test_every_form_of_a_cap_means_the_same(tmp_path, monkeypatch):
    shorten_blend(monkeypatch)
    data = interactions("binary")
    genre = genres(data)
    table = pd.DataFrame({"item": genre.index, "genre": genre.values, "year": genre.index % 3})
    table.to_csv(tmp_path / "items.csv", index=False)
    model = gs.Blend(gs.SparseNMF(rank=2, starts=1))
    model.fit(data, item_covariates=table).save(tmp_path / "fit.nc")
    fit = gs.load(tmp_path / "fit.nc").fold_in([("visitor", 7)])
    expected = fit.recommend(cap=("genre", 1))
    assert 0 < len(expected) < 10
    tags = genre.str.split("|")
    forms = [genre], [genre.to_dict()], [tags], [tags.explode()], [table[["item", "genre"]]]
    for form in (*forms, [table, "genre"], [str(tmp_path / "items.csv"), "genre"]):
        assert_frame_equal(fit.recommend(cap=(*form, 1)), expected)
    wrong = {
        "a covariate and a number": "genre",
        "at least 1": ("genre", 0),
        "one of 'genre', 'year', not 'brand'": ("brand", 1),
        "The cap's column": (table, 1),
        "ids do not match": ({"x": "a"}, 1),
    }
    for message, cap in wrong.items():
        with pytest.raises(gs.GossamerError, match=message):
            fit.recommend(cap=cap)
    with pytest.raises(gs.GossamerError, match="no item covariates"):
        fitted("popularity")[0].recommend(cap=("genre", 1))
