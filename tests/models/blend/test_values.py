"""The blend of votes and ratings, on items that come in pairs, which no low rank can hold."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.special import softmax
from scipy.stats import multivariate_normal

import gossamer as gs
from gossamer import metrics
from gossamer.models.blend.ridge import Moments
from gossamer.models.blend.signals import neighbours
from gossamer.models.blend.signals.neighbours import Neighbours, Residuals, most_edges
from tests.builders import interactions

BLEND = gs.Blend(vbpca=gs.VBPCA(rank=2, exposure=False))
both_kinds = pytest.mark.parametrize("kind", ["votes", "ratings"])


def twins(kind, local=1.0, users=400, items=60):
    """Return training rows, and held-out rows of the first 300 users and of the others."""
    rng = np.random.default_rng(0)
    taste = np.outer(rng.normal(size=users), rng.normal(size=items))
    taste += local * rng.normal(size=(users, items // 2)).repeat(2, axis=1)
    taste += rng.normal(0, 0.4, taste.shape)
    user, item = np.indices(taste.shape).reshape(2, -1)
    values = np.sign(taste) if kind == "votes" else 50 + 10 * taste
    frame = pd.DataFrame({"user": user, "item": item, "value": values.ravel()})
    held = rng.random(len(frame)) < 0.3
    return frame[~held], frame[held & (user < 300)], frame[held & (user >= 300)]


@cache
def fitted(kind, local=1.0):
    rows = twins(kind, local)[0]
    return BLEND.fit(gs.Interactions.from_frame(rows[rows["user"] < 300], kind=kind))


def loss(fit, rows):
    predicted = fit.predict(rows)
    if "probability" in predicted:
        return metrics.log_loss(rows["value"], predicted["probability"])
    return metrics.rmse(rows["value"], predicted["mean"])


@pytest.mark.parametrize("side", ["items", "users"])
@pytest.mark.parametrize("density", [0.02, 0.3])
def test_the_sums_are_those_of_dense_similarities(side, density):
    data = interactions("ratings", users=200, items=150, density=density)
    errors = np.random.default_rng(0).normal(size=len(data))
    met, values, residuals = np.zeros((3, *data.matrix.shape))
    cells, sd = (data.user_codes, data.item_codes), data.values.std()
    met[cells], residuals[cells] = 1, errors / sd
    values[cells] = (data.values - data.values.mean()) / sd
    user, item = np.indices(met.shape).reshape(2, -1)[:, ::37]
    row, voter = user, item
    if side == "items":
        met, values, residuals, row, voter = met.T, values.T, residuals.T, item, user

    def cosine(x):
        norms = np.sqrt((x**2).sum(axis=1) + 3 * (x**2).sum() / len(data))
        return x @ x.T / np.outer(norms, norms)

    agreement = values @ values.T / ((values**2 @ met.T + met @ values.T**2) / 2 + 10)
    similar = [cosine(met * met.sum(axis=0) ** -0.25), cosine(values), cosine(residuals), agreement]
    similar = (np.array(similar) * (1 - np.eye(len(met))))[:, row] * met.T[voter]
    weights = np.array([np.sign(s) * np.abs(s) ** p for s in similar for p in (1, 2, 4, 8)])
    terms = np.abs(weights), weights * residuals.T[voter], weights * values.T[voter]
    found = Neighbours.of(Residuals(data, errors), side).sums(user, item, np.asarray)
    np.testing.assert_allclose(found, np.sum(terms, axis=3).transpose(2, 0, 1), 1e-3, 3e-4)


def test_the_busiest_voters_are_sampled_down_to_the_budget(monkeypatch):
    data = interactions("votes", users=60, items=900, density=0.5)
    assert most_edges(data.user_degrees) == np.inf
    monkeypatch.setattr(neighbours, "_EXACT_STEPS", 0)
    budget, most = 50 * len(data), most_edges(data.user_degrees)
    assert (np.minimum(data.user_degrees, most) ** 2).sum() == pytest.approx(budget)
    train = Residuals(data, data.values / 2)
    near = Neighbours.of(train, "items")
    assert (near.index.degrees**2).sum() == pytest.approx(budget, rel=0.05)
    np.testing.assert_array_equal(near.fold(train, np.arange(60)).voted.ends, near.voted.ends)


def test_the_penalty_is_the_mean_of_its_logarithm_under_the_marginal_likelihood():
    rng = np.random.default_rng(0)
    x, weights = rng.normal(size=(60, 4)).astype(np.float32), rng.gamma(3, 1 / 3, 60)
    y = x @ rng.normal(0, 0.4, 4) + rng.normal(0, weights**-0.5)

    def height(penalty):
        shape = np.diag(1 / weights) + x.astype(float) @ x.T / penalty
        return multivariate_normal.logpdf(y, cov=shape * (y @ np.linalg.solve(shape, y)) / len(y))

    penalties, moments = np.geomspace(0.5, 1e7, 40), Moments.of(x, y, weights)
    expected = softmax(list(map(height, penalties))) @ np.log(penalties)
    assert np.log(moments.penalty(0)) == pytest.approx(expected, abs=1e-3)
    used = np.array([True, False, True, True])
    ridge = np.linalg.solve(
        x.T[used] * weights @ x[:, used] + 2 * np.eye(3), x.T[used] @ (weights * y)
    )
    np.testing.assert_allclose(moments.weights(used, 2), np.insert(ridge, 1, 0), rtol=1e-4)


@both_kinds
def test_neighbours_find_what_the_factors_miss_for_old_and_new_users(kind):
    (rows, old, new), fit = twins(kind), fitted(kind)
    assert "items" in fit.sides
    assert loss(fit, old) < 0.9 * loss(fit.vbpca, old)
    folded = fit.fold_in(rows[rows["user"] >= 300])
    assert loss(folded, new) < 0.9 * loss(folded.vbpca, new)


@both_kinds
@pytest.mark.parametrize("answers", [0, 2, 10])
def test_a_history_shorter_than_any_in_training_does_no_harm(kind, answers):
    rows, _, new = twins(kind)
    history = rows[rows["user"] >= 300].sample(frac=1, random_state=0).groupby("user").head(answers)
    folded = fitted(kind).fold_in(history, users=new["user"].unique())
    assert loss(folded, new) < 1.01 * loss(folded.vbpca, new)


@both_kinds
def test_without_local_structure_the_blend_is_as_good_as_vbpca(kind):
    fit, old = fitted(kind, 0.0), twins(kind, 0.0)[1]
    assert loss(fit, old) < 1.003 * loss(fit.vbpca, old)


def test_probabilities_and_intervals_are_calibrated():
    old = twins("votes")[1]
    chance = fitted("votes").predict(old)["probability"]
    assert metrics.calibration_error(old["value"], chance, 5) < 0.03
    old = twins("ratings")[1].reset_index()
    predicted = fitted("ratings").predict(old)
    assert 0.88 < old["value"].between(predicted["low"], predicted["high"]).mean() < 0.93
    assert 0.9 < ((old["value"] - predicted["mean"]) / predicted["sd"]).std() < 1.07


def test_the_unit_of_the_values_changes_nothing():
    rows, old, _ = twins("ratings")
    rows = rows[rows["user"] < 300].eval("value = value * 1000")
    scaled = BLEND.fit(gs.Interactions.from_frame(rows, kind="ratings")).predict(old)
    columns = ["mean", "sd", "low", "high"]
    assert_frame_equal(scaled[columns] / 1000, fitted("ratings").predict(old)[columns], atol=0.1)


def test_the_first_reason_is_the_twin_item():
    rows, old, _ = twins("ratings")
    pairs = old.merge(rows.assign(item=rows["item"] ^ 1), on=["user", "item"])[:20]
    firsts = [fitted("ratings").explain(*pair).iloc[0] for pair in pairs[["user", "item"]].values]
    assert np.mean([first["neighbour"] for first in firsts] == pairs["item"] ^ 1) > 0.8


@both_kinds
def test_a_correction_saves_lists_and_ignores_batches_and_threads(kind, tmp_path):
    (rows, old, _), fit = twins(kind), fitted(kind)
    for each in (fit, fit.fold_in(rows[rows["user"] % 7 == 0], replace=True)):
        each.save(tmp_path / "model.nc")
        loaded = gs.load(tmp_path / "model.nc")
        assert_frame_equal(loaded.predict(old), each.predict(old), check_exact=True)
        assert_frame_equal(
            loaded.fold_in(rows[-50:]).recommend(), each.fold_in(rows[-50:]).recommend()
        )
    try:
        gs.set_threads(1)
        assert_frame_equal(fit.predict(old[:9]), fit.predict(old)[:9])
    finally:
        gs.set_threads(None)
    best = fit.predict(old).sort_values(["user", "mean"], ascending=[True, False]).groupby("user")
    assert fit.recommend(n=1, by="value")["item"].tolist() == best.head(1)["item"].tolist()


def test_a_refit_keeps_the_correction_and_the_member_answers_the_rest():
    fit = fitted("votes")
    refit = BLEND.fit(gs.Interactions.from_frame(twins("votes")[0]), start=fit)
    assert refit.scorer.corrections is fit.scorer.corrections
    assert_frame_equal(refit.explained_variance, refit.vbpca.explained_variance)
    with pytest.raises(AttributeError, match="no member nmf"):
        _ = fit.nmf
    with pytest.raises(gs.GossamerError, match=r"data\.binary"):
        gs.Blend(gs.SparseNMF(4)).fit(fit.seen)


def test_the_chances_of_the_stars_have_the_blends_mean():
    rows, old, _ = (
        part.assign(value=(part["value"] / 10 - 2).round().clip(1, 5)) for part in twins("ratings")
    )
    fit, stars = BLEND.fit(gs.Interactions.from_frame(rows, kind="ratings")), np.arange(1.0, 6)
    chances, plain = (one.probabilities(old)[stars].to_numpy() for one in (fit, fit.vbpca))
    np.testing.assert_allclose(chances @ stars, fit.predict(old)["mean"], atol=0.021)
    given = np.arange(len(old)), old["value"].to_numpy(int) - 1
    assert np.log(chances[given]).mean() > np.log(plain[given]).mean()


def test_a_table_is_corrected_by_its_other_columns():
    table = twins("ratings")[0].pivot(index="user", columns="item", values="value").iloc[:, :12]
    fit = BLEND.fit(gs.Interactions.from_matrix(table * np.geomspace(1, 1e4, 12), kind="ratings"))
    assert fit.signals == ("columns",)
    assert fit.ask_next("new", 3)["gain"].gt(0).all()
