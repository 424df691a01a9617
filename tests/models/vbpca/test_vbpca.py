"""VBPCA on data simulated from known parameters."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import gossamer as gs
from gossamer import memory, metrics
from tests.builders import interactions, planted


@pytest.mark.parametrize("size", [600, 6000], ids=["5%", "0.5%"])
def test_ard_finds_a_planted_rank(size):
    fit = gs.VBPCA(rank=16).fit(planted(size, 30, rank=4)[0])
    assert fit.effective_rank == 4
    assert fit.converged


@pytest.mark.parametrize(("rank", "widest"), [(3, 14), (20, 30)])
def test_a_rank_grows_until_ard_stops_it(rank, widest, tmp_path):
    fit = gs.VBPCA(rank="auto", exposure=False).fit(planted(200, 200, rank)[0])
    fit.save(tmp_path / "model.nc")
    assert (fit.effective_rank, gs.load(tmp_path / "model.nc").scorer.most_rank) == (rank, widest)
    assert fit.converged


@pytest.mark.parametrize(
    "model", [gs.VBPCA(8), gs.VBPCA.paper(8), gs.VBPCA(8, covariance="diagonal")]
)
def test_predictions_recover_the_matrix_and_intervals_cover(model):
    data, truth = planted(400, 40, rank=3)
    table = model.fit(data).predict(list(np.ndindex(truth.shape)))
    assert metrics.rmse(truth.ravel(), table["mean"]) < 0.27
    fresh = truth.ravel() + np.random.default_rng(1).normal(0, 0.5, truth.size)
    assert 0.87 < metrics.interval_coverage(fresh, table["low"], table["high"]) < 0.93


def test_probabilities_are_calibrated():
    rng = np.random.default_rng(0)
    chance = expit(rng.normal(size=(300, 2)) @ rng.normal(size=(2, 200)) + rng.normal(1, 1, 200))
    votes, seen = (
        np.where(rng.random(chance.shape) < chance, 1.0, -1.0),
        rng.random(chance.shape) < 0.2,
    )
    fit = gs.VBPCA().fit(np.where(seen, votes, np.nan))
    predicted = fit.predict(np.argwhere(~seen).tolist())["probability"]
    assert metrics.calibration_error(votes[~seen], predicted) < 0.02
    assert metrics.log_loss(votes[~seen], predicted) < 1.15 * metrics.log_loss(
        votes[~seen], chance[~seen]
    )


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
@pytest.mark.parametrize("rule", [np.add, lambda user, item: item], ids=["parties", "unanimous"])
def test_votes_without_any_noise_converge(rule, covariance):
    user, item = np.nonzero(np.random.default_rng(0).random((300, 200)) < 0.1)
    frame = pd.DataFrame({"user": user, "item": item, "value": 1 - 2 * (rule(user, item) % 2)})
    fit = gs.VBPCA(covariance=covariance).fit(frame)
    assert fit.converged
    for each in (fit, fit.fold_in(frame)):
        assert metrics.log_loss(frame["value"], each.predict(frame)["probability"]) < 0.03


@pytest.mark.usefixtures("short_chains")
def test_scores_and_loadings_are_principal_and_rebuild_the_predictions():
    fit = gs.VBPCA(rank=5).fit(planted(300, 40, rank=3)[0])
    scores, loadings = fit.scores, fit.loadings
    rebuilt = scores["mean"] @ loadings["mean"] + scores["bias"] + loadings["bias"]
    whole = fit.complete()
    missing = ~whole["observed"].values
    np.testing.assert_allclose(rebuilt.values[missing], whole["mean"].values[missing], atol=1e-3)
    np.testing.assert_allclose((scores["mean"] ** 2 + scores["sd"] ** 2).mean("user"), 1, rtol=0.05)
    products = (loadings["mean"].values.T @ loadings["mean"].values)[:3, :3]
    np.testing.assert_allclose(products, np.diag(np.diag(products)), atol=0.01)
    explained = fit.explained_variance
    assert explained["variance"].is_monotonic_decreasing
    assert explained["variance"].sum() == pytest.approx(
        (scores["mean"] @ loadings["mean"]).values.var(), rel=0.05
    )


def test_a_dense_frame_is_completed_under_its_own_labels():
    rng = np.random.default_rng(0)
    truth = 1000 + 50 * np.outer(rng.normal(size=60), rng.normal(size=8))
    noisy = np.where(rng.random(truth.shape) < 0.2, np.nan, truth + rng.normal(size=truth.shape))
    frame = pd.DataFrame(noisy, [f"row{n}" for n in range(60)], list("hgfedcba"))
    whole = gs.VBPCA().fit(gs.Interactions.from_matrix(frame)).complete()
    whole = whole.sel(user=list(frame.index), item=list(frame.columns))
    missing = np.isnan(noisy)
    assert (whole["mean"].values[~missing] == noisy[~missing]).all()
    assert metrics.rmse(truth[missing], whole["mean"].values[missing]) < 3
    assert ((whole["sd"].values > 0) == missing).all()


@pytest.mark.parametrize("degree", [1, 40])
def test_vertices_with_fewer_edges_than_any_in_training_are_not_extrapolated(degree):
    # The least active users are the harshest, but no user's chance of an upvote is below 0.7.
    rng = np.random.default_rng(0)
    extra = rng.integers(2, size=4000 // degree + 300)
    user = np.repeat(np.arange(len(extra)), degree * (1 + extra))
    item = np.concatenate([rng.choice(200, degree * (1 + e), replace=False) for e in extra])
    votes = np.where(rng.random(len(user)) < 0.7 + 0.25 * extra[user], 1, -1)
    fit = gs.VBPCA().fit(pd.DataFrame({"user": user, "item": item, "vote": votes}))
    for each in (fit, fit.fold_in([("x", 0, 0)])):
        chances = each.predict([("x", item) for item in range(200)])["probability"]
        assert 0.62 < chances.mean() < 0.8


def test_passes_inform_a_new_user_through_exposure_only():
    data = interactions("votes", users=400)
    history, pairs = [("x", 20 * n + 7, 0) for n in range(2, 14)], [("x", 7), ("x", 17)]
    liked, disliked = gs.VBPCA().fit(data).fold_in(history).predict(pairs)["probability"]
    assert liked > 0.7 > 0.3 > disliked
    plain = gs.VBPCA(exposure=False).fit(data)
    nobody = plain.fold_in([], users=["x"]).predict(pairs)
    pd.testing.assert_frame_equal(plain.fold_in(history).predict(pairs), nobody)


def test_covariates_inform_items_and_users_without_votes(tmp_path):
    data = interactions("ratings")
    items = pd.DataFrame({"item": 10 * np.arange(62) + 7, "genre": ["even|all", "odd|all"] * 31})
    items.to_csv(tmp_path / "items.csv", index=False)
    users = pd.DataFrame({"user": [f"u{n}" for n in range(152)], "age": [20.0, 60.0] * 76})
    users.loc[9, "age"] = np.nan
    fit = gs.VBPCA().fit(data, item_covariates=tmp_path / "items.csv", user_covariates=users)
    assert (len(fit.users), len(fit.items), len(fit.seen)) == (152, 62, len(data))
    fit.save(tmp_path / "model.nc")
    newcomer = pd.DataFrame({"user": ["x"], "age": [20.0]})
    folded = gs.load(tmp_path / "model.nc").fold_in([], users=["x"], user_covariates=newcomer)
    for each, user in ((fit, "u0"), (fit, "u150"), (folded, "x")):
        even, odd = each.predict([(user, 607), (user, 617)])["mean"]
        assert even - odd > 0.3
    with pytest.raises(gs.GossamerError, match="ids do not match"):
        gs.VBPCA().fit(data, item_covariates=users)


def test_a_history_reads_zero_as_the_training_data_did():
    frame = interactions("votes").to_frame()
    fit = gs.VBPCA(rank=2).fit(frame.assign(value=(frame["value"] > 0).astype(int)))
    assert fit.fold_in([("x", 7, 0)]).seen.values.tolist() == [-1]
    assert gs.VBPCA(rank=2).fit(frame).fold_in(
        [("x", 7, 0), ("x", 17, 1)]
    ).seen.values.tolist() == [0, 1]


def test_a_fit_that_cannot_fit_in_memory_names_one_that_would(monkeypatch):
    monkeypatch.setattr(memory, "available", lambda: 1e8)
    data = planted(600, 5, rank=2)[0]
    with pytest.raises(gs.GossamerError, match=r'Use rank=\d\d or less, or covariance="diagonal"'):
        gs.VBPCA(rank=500).fit(data)
    with pytest.raises(gs.GossamerError, match=r"Use rank=\d+ or less"):
        gs.SparseNMF(rank=10**6).fit(data)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: gs.VBPCA(rank=0), "rank must"),
        (lambda: gs.VBPCA(covariance="banded"), "covariance must"),
        (lambda: gs.SparseNMF(sigma_items=1), "below 1"),
        (lambda: gs.ItemKNN(k=0), "k must"),
        (lambda: gs.VBPCA().fit(interactions("binary")), "binary data has none"),
        (lambda: gs.VBPCA(likelihood="logistic").fit(interactions("ratings")), "needs votes"),
        (lambda: gs.VBPCA().fit(interactions("votes"), seed=-1), "seed must"),
    ],
)
def test_bad_settings_name_their_cause(make, cause):
    with pytest.raises(gs.GossamerError, match=cause):
        make()
