"""k-NN against brute force."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gossamer as gs
from tests.builders import interactions

seeds = st.integers(0, 10**6)


def table_of(seed, levels, density=0.5, shape=(9, 12)):
    rng = np.random.default_rng(seed)
    table = np.where(rng.random(shape) < density, rng.choice(levels, shape), np.nan)
    table[np.arange(max(shape)) % shape[0], np.arange(max(shape)) % shape[1]] = levels[-1]
    return table


def all_pairs(table):
    return list(np.ndindex(table.shape))


def equation_2(table, user, item, k, alpha=1):
    """The paper's rule. Neighbours are ordered in exact arithmetic, ties by item."""
    raw, means = np.nan_to_num(table), np.nanmean(table, axis=0)
    products = raw.T @ raw

    def order(j):
        dot = Fraction(products[item, j])
        return -dot * abs(dot) / Fraction(products[j, j] or 1), j

    voted = [j for j in np.flatnonzero(~np.isnan(table[user])) if j != item]
    near = sorted(voted, key=order)[:k]
    cosines = products[item, near] / np.sqrt(
        products[item, item] * np.diag(products)[near] + 1e-300
    )
    weights = np.sign(cosines) * np.abs(cosines) ** alpha
    shift = weights @ (table[user, near] - means[near]) / (np.abs(weights).sum() or 1)
    return np.clip(means[item] + shift, np.nanmin(table), np.nanmax(table))


@given(seeds, st.sampled_from(["votes", "ratings"]), st.sampled_from([1, 2.5]), st.booleans())
def test_predictions_equal_brute_force(seed, kind, alpha, by_user):
    table = table_of(seed, [-1.0, 1.0] if kind == "votes" else [0.0, 0.5, 2.0, 5.0])
    model = gs.ItemKNN(k=[1, 3, 51], alpha=alpha, by="user" if by_user else "item")
    found = model.fit(gs.Interactions.from_matrix(table, kind=kind)).predict(all_pairs(table))
    for k in (1, 3, 51):
        expected = [
            equation_2(table.T, i, u, k, alpha) if by_user else equation_2(table, u, i, k, alpha)
            for u, i in all_pairs(table)
        ]
        np.testing.assert_allclose(found[f"mean_{k}"], expected, atol=1e-9)


@pytest.mark.parametrize("k", [1, 4])
def test_long_histories_of_common_and_rare_items_equal_brute_force(k):
    table = table_of(k, [-1.0, 1.0], np.linspace(0.02, 0.9, 200), (20, 200))
    pairs = all_pairs(table)[::13]
    found = gs.ItemKNN(k=k).fit(gs.Interactions.from_matrix(table, kind="votes")).predict(pairs)
    np.testing.assert_allclose(found["mean"], [equation_2(table, *p, k) for p in pairs], atol=1e-9)


@given(seeds, st.sampled_from([0, 1]), st.sampled_from([0.1, 0.6]), st.booleans())
def test_implicit_scores_equal_brute_force(seed, damping, density, by_user):
    met = np.nan_to_num(table_of(seed, [1.0], density, (14, 20)))
    rows = met.T if by_user else met
    products = rows.T @ (rows / rows.sum(axis=1, keepdims=True) ** damping)
    cosines = products / np.sqrt(np.outer(np.diag(products), np.diag(products)))
    np.fill_diagonal(cosines, 0)
    expected = (cosines**2 @ met if by_user else met @ cosines**2) * met.sum(axis=0) ** 0.5
    model = gs.ItemKNN(50, 2, damping, 0.5, by="user" if by_user else "item")
    fit = model.fit(gs.Interactions.from_frame(np.argwhere(met).tolist(), kind="binary"))
    np.testing.assert_allclose(fit.predict(all_pairs(met))["mean"], expected.ravel(), 1e-5, 1e-9)


@given(seeds, st.integers(1, 6))
def test_similar_items_equal_brute_force(seed, n):
    met = np.nan_to_num(table_of(seed, [1.0], 0.2))
    data = gs.Interactions.from_frame(np.argwhere(met).tolist(), kind="binary")
    found, products = gs.ItemKNN(5, 1, 0, 0).fit(data).similar_items(n=n, shrinkage=0), met.T @ met
    for item, row in enumerate(products):
        others = [j for j in np.flatnonzero(row) if j != item]
        best = sorted(others, key=lambda j: (-Fraction(int(row[j]) ** 2, int(products[j, j])), j))[
            :n
        ]
        listed = found[found["item"] == item]
        assert listed["similar_item"].tolist() == best
        np.testing.assert_allclose(
            listed["score"], row[best] / np.sqrt(row[item] * np.diag(products)[best])
        )


def test_the_fallback_replaces_the_upvote_for_a_user_without_votes():
    rows = [("a", "x", -1), ("b", "x", -1), ("b", "y", 1), ("c", "z", -1), ("d", "z", 1)]
    data, pairs = gs.Interactions.from_frame(rows, kind="votes"), [("nobody", "x"), ("c", "y")]
    assert gs.ItemKNN().fit(data).predict(pairs)["mean"].tolist() == [1, 1]
    assert gs.ItemKNN(fallback=True).fit(data).predict(pairs)["mean"].tolist() == [-1, 0]


@pytest.mark.parametrize("by", ["item", "user"])
@pytest.mark.parametrize("kind", ["ratings", "binary"])
def test_an_explanation_adds_up_to_the_prediction(kind, by):
    data = interactions(kind)
    fit, frame = gs.ItemKNN(k=20, by=by).fit(data), data.to_frame()
    pair = {"user": "u4", "item": fit.recommend("u4", 9)["item"].iloc[-1]}
    reasons = fit.explain(**pair)
    base = frame["value"][frame[by] == pair[by]].mean() if kind == "ratings" else 0
    assert len(reasons) > 1
    assert reasons["similarity"].is_monotonic_decreasing
    predicted = fit.predict([tuple(pair.values())])["mean"][0]
    assert base + reasons["contribution"].sum() == pytest.approx(predicted)


def test_validation_finds_that_a_high_power_helps():
    # Twelve tight groups of items: all cosines are near 1, and only the highest mean anything.
    rng = np.random.default_rng(0)
    table = 5 + 2 * rng.normal(size=(200, 12)).repeat(4, axis=1) + rng.normal(0, 0.1, (200, 48))
    table[rng.random(table.shape) < 0.05] = np.nan
    assert (
        gs.ItemKNN(alpha="auto").fit(gs.Interactions.from_matrix(table, kind="ratings")).alpha > 2
    )


def test_a_crawler_counts_in_every_cosine(monkeypatch):
    table = np.nan_to_num(table_of(0, [1.0], 0.05, (150, 400)))
    table[:2] = 1
    data = gs.Interactions.from_matrix(table, kind="binary")
    exact = gs.ItemKNN(k=5).fit(data).similar_items(n=3, shrinkage=0)
    monkeypatch.setattr("gossamer.models.knn.similarity._LEAST_HUB", 100)
    monkeypatch.setattr("gossamer.models.knn.similarity._HUB_LEADS", 20)
    fit = gs.ItemKNN(k=5).fit(data)
    found = fit.similar_items(n=3, shrinkage=0)
    assert fit.scorer._item_cosine._without_hubs[1].shape == (400, 2)
    np.testing.assert_allclose(found["score"], exact["score"], rtol=1e-5)
