"""Lists and similar items of a blend of votes or ratings, on items that come in small circles."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import sparse

import gossamer as gs
from gossamer.inference.graph import Edges
from gossamer.models.blend.values import exposure, scorer
from gossamer.models.blend.values.exposure import FilterExposure, ItemFilter
from gossamer.serving.scorer import ItemCache
from tests.builders import interactions

CIRCLES, SIZE, BESTSELLERS, NEW_ITEM = 60, 6, 10, 5000
BEST, WORST = {"votes": 1, "ratings": 5}, {"votes": -1, "ratings": 1}
both_kinds = pytest.mark.parametrize("kind", ["votes", "ratings"])


@cache
def fitted(kind):
    """Each user meets most of one circle, and some bestsellers, whose ids are negative."""
    rng = np.random.default_rng(0)
    rows = [
        (user, item)
        for user in range(20 * CIRCLES)
        for item in (
            *(user % CIRCLES * SIZE + rng.choice(SIZE, 4, replace=False)),
            *(-1 - rng.choice(BESTSELLERS, 2, replace=False)),
        )
    ]
    frame = pd.DataFrame(rows, columns=["user", "item"])
    frame["value"] = np.where(rng.random(len(frame)) < 0.8, BEST[kind], WORST[kind])
    shelves = pd.DataFrame({"item": [*range(CIRCLES * SIZE), NEW_ITEM]})
    shelves["shelf"] = np.resize(["a", "b"], len(shelves))
    data = gs.Interactions.from_frame(frame, kind=kind)
    return gs.Blend(vbpca=gs.VBPCA(rank=2)).fit(data, item_covariates=shelves)


def after_one_value(kind, value):
    """Return a fit whose user c gave a value to the first item of circle c."""
    return fitted(kind).fold_in([(c, c * SIZE, value) for c in range(CIRCLES)], replace=True)


def test_the_filter_is_a_ridge_regression_if_the_vectors_span_the_graph():
    rng = np.random.default_rng(0)
    met = (rng.random((5, 40)) < 0.5).repeat(8, axis=0) * 1.0
    met[0] = 1
    edges, lifts = Edges.of(sparse.csr_array(met)), rng.uniform(0.5, 2, 41)
    shared, chances = ItemFilter.of(edges, lifts), met[::8] * rng.random((5, 40))
    given = Edges.of(sparse.csr_array(chances))
    user, item = np.indices(chances.shape).reshape(2, -1)
    found = FilterExposure.of(shared, given, ItemCache()).score(user, item).reshape(chances.shape)

    scaled = met / np.outer(met.sum(axis=1), met.sum(axis=0)) ** 0.25
    paths, neutral = scaled.T @ scaled, exposure._NEUTRAL_CHANCE
    largest, *_, least = np.linalg.eigvalsh(paths)[::-1][:6]
    for likes, scores in zip(met[::8] * (chances - neutral) / (1 - neutral), found, strict=True):
        ridge = least * (exposure._LEAST_RIDGE + exposure._FIRST_RIDGE / (1 + abs(likes).sum()))
        history = likes * shared.history_scales[:-1] * (1 + ridge / largest)
        filtered = paths @ np.linalg.solve(paths + ridge * np.eye(40), history)
        expected = filtered * shared.lifts[:-1] + shared.prior[:-1]
        np.testing.assert_allclose(scores, expected, atol=2e-4)  # the vectors have 16 bits


@both_kinds
def test_one_like_brings_its_circle(kind):
    listed = after_one_value(kind, BEST[kind]).recommend(n=3)
    assert (listed["item"] // SIZE == listed["user"]).mean() > 0.9
    assert (fitted(kind).recommend("stranger", BESTSELLERS)["item"] < 0).all()


@both_kinds
def test_a_dislike_sinks_its_circle(kind):
    listed = after_one_value(kind, WORST[kind]).recommend(n=1000)
    own = listed["item"] // SIZE == listed["user"]
    assert listed["rank"][own].min() > 0.9 * CIRCLES * SIZE
    assert (listed["score"] > 0).all()


def test_the_shortlist_finds_circles_that_the_vectors_miss(monkeypatch):
    monkeypatch.setattr(exposure, "_RANK", 2)
    fit = after_one_value("ratings", 5)
    fit = replace(fit, scorer=replace(fit.scorer, cache=ItemCache()))
    whole = fit.recommend(n=1000).query("rank <= 3").reset_index(drop=True)
    assert (whole["item"] // SIZE == whole["user"]).mean() > 0.9
    assert_frame_equal(fit.recommend(n=3), whole)


@both_kinds
def test_similar_items_are_of_the_circle_and_a_new_item_has_some(kind):
    fit = fitted(kind)
    table = fit.similar_items(range(CIRCLES * SIZE), n=3)
    assert (table["item"] // SIZE == table["similar_item"] // SIZE).mean() > 0.95
    assert len(fit.similar_items([NEW_ITEM], n=3)) == 3


def test_vbpca_compares_items_by_their_users_where_values_say_nothing():
    data = interactions("ratings").to_frame()
    data["value"] = np.random.default_rng(0).integers(1, 6, len(data))
    table = gs.VBPCA(rank=2).fit(data).similar_items(n=3)
    assert (table["item"] // 10 % 2 == table["similar_item"] // 10 % 2).mean() > 0.85


def test_a_loaded_fit_gives_the_same_lists(tmp_path):
    fit = after_one_value("ratings", 5)
    fit.save(tmp_path / "fit.nc")
    loaded = gs.load(tmp_path / "fit.nc")
    assert_frame_equal(loaded.recommend(), fit.recommend(), check_exact=True)
    assert_frame_equal(loaded.similar_items(), fit.similar_items(), check_exact=True)


def test_a_fold_in_needs_only_the_similarities_to_its_own_items():
    fit = fitted("ratings")
    folded = fit.fold_in([("new", 0, 5), ("new", -1, 1), ("other", 7, 5)]).scorer
    whole = fit.scorer.neighbours("items").fold(folded._history, np.full(2, -1))
    narrow, pairs = scorer._narrowed(whole), np.indices((2, len(fit.items))).reshape(2, -1)
    assert len(narrow.index.ends) < len(whole.index.ends) / 10
    np.testing.assert_array_equal(narrow.sums(*pairs, np.asarray), whole.sums(*pairs, np.asarray))
