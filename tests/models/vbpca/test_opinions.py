"""Ideal points, groups and questions, against the truth of simulated votes."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.special import expit

import gossamer as gs
from gossamer import metrics
from gossamer.cli import main
from gossamer.models.vbpca.opinions.fit import OpinionsFit
from gossamer.models.vbpca.opinions.groups import silhouette
from gossamer.models.vbpca.opinions.questions import greedy
from gossamer.serving.labels import read_labels
from tests.builders import interactions

PLAIN = gs.VBPCA(3, exposure=False)
QUICK = {"draws": 100}


def cast(log_odds, share=0.8):
    rng = np.random.default_rng(1)
    votes = np.where(rng.random(log_odds.shape) < expit(log_odds), 1, -1)
    user, item = np.nonzero(rng.random(log_odds.shape) < share)
    return pd.DataFrame({"user": user, "item": item, "vote": votes[user, item]})


@cache
def chamber():
    """Return the fit to the first 100 of 130 users, all votes, the positions and the items."""
    rng = np.random.default_rng(0)
    position, slope, cut = rng.normal(size=130), rng.normal(0, 2.5, 80), rng.normal(0, 0.7, 80)
    position = (position - position[:100].mean()) / position[:100].std()
    votes = cast(slope * (position[:, None] - cut))
    return PLAIN.fit(votes[votes["user"] < 100]), votes, position, slope, cut


@cache
def conversation():
    """Three camps of 90, 60 and 30. All are for item 0, and all against item 1."""
    camp = np.repeat([0, 1, 2], [90, 60, 30])
    leanings = np.random.default_rng(0).choice([-2.0, 2.0], (3, 40))
    leanings[:, :2] = 4, -4
    return PLAIN.fit(cast(leanings[camp], 0.6)), camp, expit(leanings)


def covered(truth, low, high):
    return np.mean((low <= truth) & (truth <= high))


def test_intervals_hold_the_true_positions_ranks_and_items():
    fit, _, position, slope, cut = chamber()
    points, position = fit.ideal_points(anchor=position[:100].argmax(), **QUICK), position[:100]
    assert np.corrcoef(points.position, position)[0, 1] > 0.97
    assert 0.82 < covered(position, points.low, points.high) < 0.98
    assert covered(position.argsort().argsort() + 1, points.rank_low, points.rank_high) > 0.82
    assert sorted(points["rank"]) == list(range(1, 101))
    items = points.items
    assert covered(slope, items["discrimination_low"], items["discrimination_high"]) > 0.8
    assert covered(cut, items["cut_low"], items["cut_high"]) > 0.8


def test_an_anchor_turns_the_line_and_moves_no_vote():
    fit, _, position, _, _ = chamber()
    ends = position[:100].argmax(), position[:100].argmin()
    one, other = (fit.ideal_points(anchor=end, **QUICK) for end in ends)
    assert one.position[ends[0]] > 0 < other.position[ends[1]]
    np.testing.assert_allclose(one.low, -other.high)
    np.testing.assert_allclose(one.items["cut_point"], -other.items["cut_point"])
    np.testing.assert_allclose(one.items["intercept"], other.items["intercept"])
    with pytest.warns(UserWarning, match="too near the middle"):
        fit.ideal_points(anchor=one.position.abs().idxmin(), **QUICK)


def test_folded_in_users_are_placed_on_the_same_line_after_loading_too(tmp_path):
    fit, votes, position, _, _ = chamber()
    folded, options = fit.fold_in(votes[votes["user"] >= 100]), {"anchor": position[:100].argmax()}
    points = folded.ideal_points(**options, **QUICK)
    assert covered(position[100:], points.low, points.high) > 0.75
    assert (
        np.abs(points["rank"] - 1 - np.searchsorted(np.sort(position[:100]), position[100:])).mean()
        < 8
    )
    folded.save(tmp_path / "new.nc")
    loaded = gs.load(tmp_path / "new.nc").ideal_points(**options, **QUICK)
    assert_frame_equal(loaded.users, points.users)


@pytest.mark.usefixtures("short_chains")
def test_a_lean_towards_yes_is_one_of_the_two_components():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(120, 2))
    fit = PLAIN.fit(cast(np.outer(truth[:, 0], rng.normal(0, 2.5, 90)) + 1.5 * truth[:, 1:]))
    points, scores, loadings = fit.ideal_points(2, **QUICK), fit.scores, fit.loadings
    for found in (scores["mean"].values[:, :2], points[["position", "position_2"]].to_numpy()):
        assert (np.abs(np.corrcoef(found.T, truth.T).diagonal(2)) > 0.9).all()
    rebuilt = scores["mean"] @ loadings["mean"] + scores["bias"] + loadings["bias"]
    expected = fit.vectors.users.to_numpy() @ fit.vectors.items.to_numpy().T
    np.testing.assert_allclose(rebuilt, expected, atol=1e-3)
    assert fit.effective_rank == 2


def test_groups_find_the_camps_and_their_support():
    fit, camp, support = conversation()
    groups = fit.groups(**QUICK)
    assert (groups.users["group"] == camp + 1).mean() > 0.97
    np.testing.assert_allclose(groups.users.filter(like="chance_").sum(axis=1), 1)
    np.testing.assert_allclose(groups.sizes["users"], [90, 60, 30], atol=3)
    assert covered(support.T.ravel(), groups.support["low"], groups.support["high"]) > 0.82
    agreed, alike = groups.agreed(40), np.ptp(support, axis=0) == 0
    assert alike[agreed.index].all()
    assert len(agreed) > 0.8 * alike.sum()
    assert agreed["agreed"][[0, 1]].tolist() == ["for", "against"]
    assert set(groups.divisive(int((~alike).sum())).index) == set(np.flatnonzero(~alike))
    assert fit.fold_in(None).groups(**QUICK).users["chance"].item() < 0.7
    assert len(fit.groups(2, **QUICK).sizes) == 2


def test_the_silhouette_of_two_pairs():
    points, group = np.array([[0.0], [1], [5], [7]]), np.array([0, 0, 1, 1])
    assert silhouette(points, group) == pytest.approx(np.mean([5 / 6, 4 / 5, 2.5 / 4.5, 4.5 / 6.5]))


def test_each_greedy_reading_is_the_best_by_brute_force():
    rng = np.random.default_rng(0)
    vectors, noise, root = rng.normal(size=(12, 3)), rng.gamma(2, size=12), rng.normal(size=(3, 3))

    def loss(rows):
        precision = np.eye(3) / 2 + (vectors[rows].T / noise[rows]) @ vectors[rows]
        return np.trace(root @ root.T @ np.linalg.inv(precision))

    rows, gains = greedy(2 * np.eye(3), vectors, noise, root @ root.T, 4)
    for step in range(4):
        earlier = list(rows[:step])
        least = min(loss([*earlier, row]) for row in range(12) if row not in earlier)
        assert loss(rows[: step + 1]) == pytest.approx(least)
        assert gains[step] == pytest.approx(loss(earlier) - least)


def test_chosen_questions_tell_more_than_twice_as_many_random_ones():
    fit, votes, _, _, _ = chamber()
    new = votes[votes["user"] >= 100].sample(frac=1, random_state=0)
    pool, rest, users = new[::2], new[1::2], new["user"].unique()
    asked = pool[:0]
    for _ in range(4):
        questions = fit.fold_in(asked, users=users).ask_next(candidates=pool[["user", "item"]])
        asked = pd.concat([asked, pool.merge(questions[["user", "item"]])])
    assert len(asked.drop_duplicates()) == 4 * len(users)
    chosen, random = (
        metrics.log_loss(rest["vote"], fit.fold_in(history).predict(rest)["probability"])
        for history in (asked, pool.groupby("user").head(8))
    )
    assert chosen < random


@pytest.mark.parametrize("kind", ["votes", "ratings"])
def test_questions_keep_to_the_choices(kind):
    fit = gs.Blend(vbpca=gs.VBPCA(2)).fit(interactions(kind, users=60))
    table = fit.ask_next(["u0", "nobody"], 100, exclude=[7])
    assert table.merge(fit.seen.to_frame(), on=["user", "item"]).empty
    assert sorted(table["item"][~table["known_user"]]) == list(fit.items)[1:]
    assert table.groupby("user")["gain"].sum().between(0, 1).all()


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda fit: fit.ideal_points(anchor="nobody", **QUICK), "does not know the anchor"),
        (lambda fit: fit.ideal_points(anchor=[0, 1], **QUICK), "one user for each dimension"),
        (lambda fit: fit.ideal_points(4, **QUICK), "support no more than dimensions=1"),
        (lambda fit: fit.groups(1), "count must be"),
        (lambda fit: fit.groups(500, **QUICK), "Too few users"),
        (lambda _: PLAIN.fit(interactions("ratings")).groups(), "need votes"),
        (lambda _: PLAIN.fit(cast(np.full((20, 20), 30.0))).ideal_points(), "no line"),
    ],
)
def test_what_cannot_be_answered_names_its_cause(ask, message):
    with pytest.raises(gs.GossamerError, match=message):
        ask(chamber()[0])


def test_labels_are_text_and_never_times():
    table = pd.DataFrame(
        {
            "timestamp": [1435654192085, 1435656324267],
            "posted": ["Tue Jun 30 15:49:52 WIB 2015", "Wed Jul 01 16:25:24 WIB 2015"],
            "seen": ["2015-06-30T15:49:52Z", "2015-07-01"],
            "comment-id": [0, 1],
            "agrees": [5, 9],
            "moderator": ["ann", "bo"],
            "comment-body": ["Tax them from 1.1.2016 on", "Insure them"],
        }
    )
    assert read_labels(table)[1] == "Insure them"
    assert read_labels(table.iloc[:, :-1])[1] == "bo"
    with pytest.raises(gs.GossamerError, match="some text"):
        read_labels(table.iloc[:, :4])


def test_the_commands_write_their_tables_and_plots(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for method in (OpinionsFit.ideal_points, OpinionsFit.groups):
        monkeypatch.setitem(method.__kwdefaults__, "draws", 20)
    conversation()[0].seen.to_frame().to_csv("votes.csv", index=False)
    pd.DataFrame({"item": [0, 1], "text": ["$all^for$", "none"]}).to_csv("text.csv", index=False)
    for line in ("ideal-points --dimensions 2 --anchor 0", "groups --items --labels text.csv"):
        with pytest.raises(SystemExit) as stopped:
            main([*line.split(), "votes.csv", "-o", f"{line[0]}.csv", "--plot", f"{line[0]}.svg"])
        assert not stopped.value.code
        assert (tmp_path / f"{line[0]}.svg").stat().st_size
    assert pd.read_csv("i.csv", index_col="user")["position"][0] > 0
    assert pd.read_csv("g.csv", index_col="item")["title"][0] == "$all^for$"
