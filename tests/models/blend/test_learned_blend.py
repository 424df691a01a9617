"""What a blend of implicit data learns, on data whose truth is known."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import gossamer as gs
from gossamer import metrics
from gossamer.evaluation.scoring import score_lists
from gossamer.models.blend import network
from gossamer.models.blend.correction import sources_of
from gossamer.models.blend.events.examples import ListExamples, Shortlists
from gossamer.models.blend.events.training import chosen
from tests.builders import clustered, interactions

QUICK = gs.Blend(gs.SparseNMF(4, 1), gs.ItemKNN(50, 1, 0.5, 0.1), gs.GraphFilter(8, 4, 0.15))


@pytest.fixture(scope="module")
def split():
    """The heldout edges are a quarter as many as the others, which is what `probability` means."""
    data = interactions("binary", users=500, items=300, density=0.08)
    later = np.random.default_rng(0).random(len(data)) < 0.2
    return gs.evaluation.Split(data.select(~later), data.select(later))


@pytest.fixture(scope="module")
def fit(split):
    return QUICK.fit(split.train)


def test_the_network_finds_odds_that_lie_in_the_difference_of_two_signals():
    rng = np.random.default_rng(0)
    shared, contrast, other = rng.normal(size=(3, 60_000))
    signals = dict(zip("abc", np.exp([shared, shared + 0.1 * contrast, other]), strict=True))
    truth = expit(contrast + np.abs(other) - 2)
    hits = rng.random(len(truth)) < truth
    given = signals, np.full(3, 1e-4, np.float32), hits
    fitted = network.train(*given, network.TrainingSettings(16, 700), 0)
    assert np.abs(expit(fitted(signals)) - truth).mean() < 0.02


def examples_where(useful, seed=0):
    """Lists whose hits follow the scores of the `useful` members, while the others' are noise."""
    rng, shape = np.random.default_rng(seed), (300, 40)
    scores = {name: rng.normal(size=shape) for name in ("nmf", "filter", "knn")}
    hits = rng.random(shape) < expit(sum(1.5 * scores[name] for name in useful) - 3)
    relevant = hits.sum(axis=1)
    own = {
        name: metrics.ndcg(np.take_along_axis(hits, np.argsort(-table)[:, :20], 1), relevant)
        for name, table in scores.items()
    }
    signals = {f"{name}.score": np.exp(table.ravel(), dtype="f4") for name, table in scores.items()}
    signals["degrees.user"] = np.ones(hits.size, np.float32)
    every = np.ones(shape, bool)
    lists = Shortlists(signals, own, every, hits, relevant, np.arange(len(hits)), every, 1.0)
    return ListExamples([lists], "knn", 0)


def learned(examples):
    return chosen(examples, *examples.selected({"nmf": 2, "filter": 1}), examples.members)


@pytest.mark.parametrize(("useful", "idle"), [("filter", "nmf"), ("nmf", "filter")])
@pytest.mark.usefixtures("short_training")
def test_a_member_that_adds_nothing_is_dropped(useful, idle):
    """Noise passes for a gain now and then, so a majority of data sets must do."""
    found = (learned(examples_where([useful, "knn"], seed))[2] for seed in range(5))
    kept = [sources_of(corrections["static"].signals) for corrections in found]
    assert all(useful in sources for sources in kept)
    assert sum(idle in sources for sources in kept) <= 2


@pytest.mark.usefixtures("short_training")
def test_a_member_that_cannot_be_improved_serves_alone():
    base, lead, corrections = learned(examples_where(["filter"]))
    assert (lead, corrections) == ("filter", {})
    rising = {"filter.score": np.geomspace(1e-6, 1e3, 50), "degrees.user": np.ones(50)}
    assert (np.diff(base(rising)) > 0).all()


def test_it_is_no_worse_than_its_members_beyond_noise(fit, split):
    def scores(one):
        return score_lists(one, split.scorable()[0], None, len(fit.items), 20)

    ours = scores(fit)
    for member in map(scores, (fit.nmf, fit.knn, fit.filter)):
        noise = np.linalg.norm(ours.influences["ndcg"] - member.influences["ndcg"])
        assert ours.values["ndcg"] > member.values["ndcg"] - 2 * noise


@pytest.mark.usefixtures("short_training")
def test_listed_items_are_taken_as_often_as_their_probability_says(split):
    """With so few users, one fit can be off by a third."""

    def stated_over_taken(seed):
        listed = (fit := QUICK.fit(split.train, seed)).recommend(n=20)[["user", "item"]]
        return fit.predict(listed)["probability"].sum() / len(
            listed.merge(split.heldout.to_frame())
        )

    assert np.mean(list(map(stated_over_taken, range(8)))) == pytest.approx(1, rel=0.15)


@pytest.mark.usefixtures("short_training")
def test_the_missing_volume_of_a_series_is_likelier_than_not():
    frame = clustered("binary", users=150, items=60, density=0.15)
    frame = pd.concat([frame.assign(item=frame["item"] + volume) for volume in range(5)])
    later = np.random.default_rng(0).random(len(frame)) < 0.2
    fit = QUICK.fit(frame[~later])
    listed = fit.recommend(n=3)[["user", "item"]]
    taken = len(listed.merge(frame[later])) / len(listed)
    assert taken > 0.8
    assert fit.predict(listed)["probability"].mean() > 0.55


def test_kept_lists_are_those_that_it_would_work_out(fit):
    afresh = replace(fit, scorer=replace(fit.scorer, listed=None))
    assert fit.scorer.listed is not None
    pd.testing.assert_frame_equal(fit.recommend(), afresh.recommend())


def test_the_shortlist_holds_nearly_all_of_the_exact_list(fit):
    users = fit.users[:50]
    short, exact = fit.recommend(users), fit.recommend(users, len(fit.items))
    exact = exact[exact["rank"] <= 10]
    assert len(short.merge(exact, on=["user", "item"])) > 0.9 * len(exact)


def test_a_contribution_is_what_the_score_loses_without_that_item(fit):
    user, item = fit.recommend(fit.users[0], 1).loc[0, ["user", "item"]]
    reasons = fit.explain(user, item)
    assert reasons["contribution"].is_monotonic_decreasing
    rest = fit.fold_in([("x", other) for other in reasons["neighbour"][1:]])
    with_it, without = fit.predict([(user, item)]), rest.predict([("x", item)])
    fall = np.log(with_it["score"][0] / without["score"][0])
    assert reasons["contribution"][0] == pytest.approx(fall, abs=1e-3)


def test_the_neighbour_signals_equal_brute_force():
    data = interactions("binary", users=60, items=25)
    scorer = gs.ItemKNN(data.n_items, 2, 0, 0).fit(data).scorer
    met = data.matrix.toarray()
    cosines = met.T @ met / np.sqrt(np.outer(met.sum(axis=0), met.sum(axis=0)))
    np.fill_diagonal(cosines, 0)
    signals = scorer.signals(*np.divmod(np.arange(met.size), data.n_items))
    discounts = np.cumsum(1 / (3 + np.arange(data.n_items)))
    assert_allclose(signals["score"], (met @ cosines**2).ravel(), rtol=1e-4, atol=1e-9)
    assert_allclose(signals["closest"], (met @ cosines**3).ravel(), rtol=1e-4)
    assert_allclose(signals["count"], (met @ (cosines > 0)).ravel())
    assert_allclose(signals["nearest"], (met[:, :, None] * cosines).max(axis=1).ravel(), rtol=1e-4)
    # Ties may take either place, which leaves a user's total as it is.
    totals = met @ discounts[(cosines > 0).sum(axis=1) - 1]
    assert_allclose(signals["ranked"].reshape(met.shape).sum(axis=1), totals, rtol=1e-4)


@pytest.mark.usefixtures("short_training")
def test_covariates_place_new_items_and_new_users(tmp_path):
    items = pd.DataFrame({"item": 10 * np.arange(62) + 7, "shelf": ["even", "odd"] * 31})
    users = pd.DataFrame({"user": [f"u{u}" for u in range(152)], "town": ["even", "odd"] * 76})
    fit = QUICK.fit(clustered("binary"), user_covariates=users, item_covariates=items)
    fit.save(tmp_path / "model.nc")
    fit = gs.load(tmp_path / "model.nc")
    assert fit.recommend(["u0", "u1"], 1, candidates=[607, 617])["item"].tolist() == [607, 617]
    stranger = fit.fold_in(None, users=["x"], user_covariates=users[1:2].assign(user="x"))
    for listed, side in ((fit.recommend("u150", 5), 0), (stranger.recommend(n=5), 1)):
        assert (listed["item"] // 10 % 2 == side).all()
