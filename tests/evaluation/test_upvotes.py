import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import gossamer as gs
from gossamer.evaluation import upvotes
from gossamer.evaluation.upvotes import upvote_check
from gossamer.report import plot_upvote_check
from tests.builders import shorten_chains


@pytest.fixture(autouse=True)
def short_chains(monkeypatch):
    shorten_chains(monkeypatch)


@cache
def fitted():
    """Users differ a lot in how often they vote up; items do not."""
    rng = np.random.default_rng(0)
    votes = np.sign(rng.normal(0, 2, (300, 1)) + rng.logistic(size=(300, 80)))
    votes[rng.random(votes.shape) < 0.5] = np.nan
    return gs.VBPCA(2, exposure=False).fit(gs.Interactions.from_matrix(votes, kind="votes"))


def test_the_right_model_passes_and_its_shares_are_the_datas():
    check = upvote_check(fitted(), 40)
    assert check.passed
    assert json.loads(json.dumps(check.to_dict()))["users"]["checked"] == 300
    frame = fitted().seen.to_frame()
    for side in ("user", "item"):
        shares = (frame["value"] > 0).groupby(frame[side]).mean()
        np.testing.assert_allclose(check.datatree["observed_data"][f"{side}_share"], shares)
    drawn = check.datatree["posterior_predictive"]["user_share"].mean(["chain", "draw"])
    assert np.corrcoef(drawn, check.sides["user"].observed)[0, 1] > 0.99
    titles = [panel.get_title() for panel in plot_upvote_check(check).axes]
    assert [title.split(",")[0] for title in titles] == ["Users: fits", "Items: fits"]


def test_a_model_without_the_users_differences_fails_on_that_side():
    fit = fitted()
    users = replace(fit.posterior.users, mean=0 * fit.posterior.users.mean)
    scorer = replace(fit.scorer, posterior=replace(fit.posterior, users=users), seen=None)
    check = upvote_check(replace(fit, scorer=scorer))
    assert not check.passed
    assert not check.sides["user"].passed
    assert "does not reproduce" in check.verdict
    assert "of users have" in check.verdict


def test_large_data_is_sampled(monkeypatch):
    monkeypatch.setattr(upvotes, "_MOST_VOTES", 2000)
    monkeypatch.setattr(upvotes, "_MOST_VOTES_EACH", 50)
    check = upvote_check(fitted())
    assert len(check.sides["item"].ids) == 40
    assert check.passed


def test_what_cannot_be_checked_is_refused():
    with pytest.raises(gs.GossamerError, match="VBPCA to votes"):
        upvote_check(gs.ItemMean().fit(fitted().seen))
    few = gs.VBPCA(1, exposure=False, tol=0, max_sweeps=3).fit([(0, 0, 1), (0, 1, -1), (1, 1, 1)])
    with pytest.raises(gs.GossamerError, match="has 5 votes"):
        upvote_check(few)
