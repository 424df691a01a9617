"""Ideal points for pooled terms, detached chambers and small councils, from simulated votes."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.special import expit

import gossamer as gs
from gossamer.models.vbpca.opinions.item_response import item_response
from gossamer.report.answers.opinions import standing
from gossamer.report.section import Section

QUICK = {"draws": 100}


def fitted(votes):
    return gs.VBPCA(1, exposure=False).fit(gs.Interactions.from_matrix(votes, kind="votes"))


def cast(log_odds, rng):
    return np.where(rng.random(log_odds.shape) < expit(log_odds), 1.0, -1.0)


def legislature(terms, seats, kept, calls, dimensions=1, seed=0):
    """Return the votes and the positions of two parties, of whom `kept` stay for the next term."""
    rng, count = np.random.default_rng(seed), kept + terms * (seats - kept)
    truth = rng.normal(size=(count, dimensions))
    truth[:, 0] = np.resize([-1, 1], count) + 0.4 * truth[:, 0]
    votes = np.full((count, terms, calls), np.nan)
    for term in range(terms):
        sitting = np.arange(seats) + term * (seats - kept)
        slopes = rng.normal(size=(dimensions, calls)) * [[3.0], [1.7]][:dimensions]
        votes[sitting, term] = cast(truth[sitting] @ slopes + rng.normal(0, 2, calls), rng)
    return votes.reshape(count, -1), truth


def agreement(points, truth):
    """Return the least multiple correlation of a true dimension with those found."""
    found = np.column_stack([points.users.filter(like="position"), np.ones(len(truth))])
    errors = truth - found @ np.linalg.lstsq(found, truth)[0]
    return np.sqrt(1 - errors.var(axis=0) / truth.var(axis=0)).min()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "shape", [(4, 30, 15, 60, 1), (8, 30, 2, 60, 1), (50, 20, 6, 30, 1), (6, 40, 10, 80, 2)]
)
def test_pooled_terms_share_one_space(shape, seed):
    votes, truth = legislature(*shape, seed)
    assert agreement(fitted(votes).ideal_points(shape[-1], draws=40), truth) > 0.9


def test_intervals_hold_the_positions_of_pooled_terms():
    votes, truth = legislature(4, 30, 15, 60)
    truth = (truth[:, 0] - truth.mean()) / truth.std()
    points = fitted(votes).ideal_points(anchor=truth.argmax())
    assert np.mean((points.low < truth) & (truth < points.high)) > 0.8


@pytest.mark.parametrize("bridge", [np.nan, 0, 1], ids=["none", "passes", "unanimous"])
def test_chambers_without_a_contested_vote_in_common_are_refused_by_name(bridge):
    votes, _ = legislature(2, 20, 0, 30)
    fit = fitted(np.column_stack([votes, np.full(40, bridge)]))
    for ask in (fit.ideal_points, fit.groups):
        with pytest.raises(gs.GossamerError, match=r"2 groups that share .* 0, 1, 2.* 20, 21, 22"):
            ask()


def test_the_report_names_no_member_of_a_detached_chamber():
    data = gs.Interactions.from_matrix(legislature(2, 20, 0, 30)[0], kind="votes")
    with pytest.raises(gs.GossamerError, match=r"^\D*share\D*$"):
        standing(Section("Where do the users stand?"), data, None)


def test_a_stray_pair_is_left_in_doubt_and_does_not_stop_the_rest():
    votes = np.pad(legislature(1, 30, 0, 60)[0], ((0, 2), (0, 1)), constant_values=np.nan)
    votes[-2:, -1] = 1, -1
    sds = fitted(votes).ideal_points(**QUICK).sd.to_numpy()
    assert np.median(sds) < 0.3 < 0.7 < sds[-2:].min()


def test_unanimous_votes_move_nobody_and_keep_their_rows():
    votes, truth = legislature(1, 9, 0, 20)
    routine = np.tile(np.resize([1.0, 1, 1, -1], 100), (9, 1))
    plain, padded = fitted(votes), fitted(np.hstack([routine, votes]))
    points = padded.ideal_points(**QUICK)
    assert agreement(points, truth) > 0.9
    columns = ["position", "low", "high"]
    assert_frame_equal(points[columns], plain.ideal_points(**QUICK)[columns])
    assert_frame_equal(*(fit.groups(**QUICK).users[["group", "x"]] for fit in (plain, padded)))
    items = points.items[:100]
    assert (np.sign(items["intercept"]) == routine[0]).all()
    assert (items["discrimination_low"] * items["discrimination_high"] < 0).all()
    history = pd.DataFrame({"user": "new", "item": range(120), "vote": [*routine[0], *votes[0]]})
    new = padded.fold_in(history).ideal_points(**QUICK)
    assert new.low.item() < points.position[0] < new.high.item()


@pytest.mark.parametrize(
    ("users", "items", "blocs", "log_odds"),
    [(4, 6, 2, 30), (6, 6, 2, 30), (10, 12, 2, 2.5), (9, 9, 3, 30)],
)
def test_small_blocs_are_found(users, items, blocs, log_odds):
    bloc = np.arange(users) % blocs
    sides = np.where(bloc[:, None] == np.arange(items) % blocs, log_odds, -log_odds)
    for seed in range(3):
        groups = fitted(cast(sides, np.random.default_rng(seed))).groups(**QUICK)
        assert (pd.factorize(groups.users["group"])[0] == bloc).all()


def test_noise_is_seldom_taken_for_a_line():
    rng, refusals = np.random.default_rng(0), []
    for users, items in [(6, 6), (9, 15), (20, 10), (40, 40)] * 10:
        votes = cast(np.tile(rng.normal(size=items), (users, 1)), rng)
        try:
            item_response(gs.Interactions.from_matrix(votes, kind="votes"), 1)
        except gs.GossamerError as error:
            refusals.append("no line" in str(error))
    assert sum(refusals) >= 39
