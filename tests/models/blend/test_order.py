"""Lists of the next event, on sequences whose rule is known."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import gossamer as gs
from gossamer.models.blend.signals.order import History
from gossamer.models.blend.signals.transitions import Steps, Transitions

MEMBERS = gs.SparseNMF(4, 1), gs.ItemKNN(20, 1, 0.5, 0.1), gs.GraphFilter(8, 4, 0.15)
QUICK, NEXT = gs.Blend(*MEMBERS), gs.Blend(*MEMBERS, horizon="next")
RING, START = 60, pd.Timestamp("2025-01-01")


def walks(users=500, seed=0):
    """Seven steps in ten go one item further round a ring, and the others go anywhere."""
    rng = np.random.default_rng(seed)
    steps = np.where(rng.random((users, 5)) < 0.7, 1, rng.integers(1, RING, (users, 5)))
    items = (rng.integers(RING, size=(users, 1)) + steps.cumsum(axis=1)) % RING
    user, time = np.indices(items.shape).reshape(2, -1)
    return pd.DataFrame({"user": user, "item": items.ravel(), "time": time + 1})


def dated(log, gap):
    return log.assign(
        time=START + log["user"] * pd.Timedelta("2h") + log["time"] * pd.Timedelta(gap)
    )


def first(fit, history):
    return fit.fold_in(history).recommend(n=1)["item"].tolist()


@pytest.fixture(scope="module")
def fit():
    return QUICK.fit(walks())


def test_a_session_is_in_order_however_it_is_given(fit, tmp_path):
    rows = [("new", 30), ("new", 10), ("new", 20)]
    frame = pd.DataFrame(rows, columns=["user", "item"])
    frame.to_csv(tmp_path / "visit.csv", index=False)
    shuffled = frame.assign(time=[1, 2, 3]).iloc[::-1]
    clocked = shuffled.assign(time=START + pd.to_timedelta(shuffled["time"], "s"))
    for history in (rows, frame, shuffled, clocked, tmp_path / "visit.csv"):
        assert first(fit, history) == [21]
    assert first(fit, rows[::-1]) == [31]
    assert first(fit, [("a", 5), ("b", 9), ("a", 2), ("b", 40)]) == [3, 41]
    assert first(fit.fold_in(rows), [("new", 7)]) == [8]


def test_a_returning_users_positions_may_start_again(fit):
    item = next(i for i in range(50) if not fit.seen.matrix[[0]][:, i : i + 2].nnz)
    assert first(fit, pd.DataFrame({"user": 0, "item": [item], "time": [1]})) == [item + 1]


def test_the_chance_of_the_next_event_is_near_the_true_one(fit):
    log = walks(seed=1).query("time < 5").assign(user=lambda t: t["user"] + 1000)
    folded = fit.fold_in(log)
    assert folded.predict(folded.recommend(n=1))["probability"].mean() == pytest.approx(
        0.7, abs=0.1
    )


def test_clicks_that_are_seconds_apart_are_in_order():
    for model, gap in ((QUICK, "3s"), (NEXT, "2D")):
        fit = model.fit(dated(walks(), gap))
        assert (fit.summary()["horizon"], fit.summary()["order"]) == ("next", "in use")
        assert first(fit, [("new", 30), ("new", 10)]) == [11]


def test_the_summary_says_why_order_is_not_in_use(fit):
    assert fit.summary()["time"] == "not in use: the times are no dates"
    assert "no times" in QUICK.fit(walks(40).drop(columns="time")).summary()["order"]
    with pytest.raises(gs.GossamerError, match="needs dates"):
        gs.Blend(horizon="7d").fit(walks(40))


def test_a_saved_model_and_a_refit_keep_the_order(fit, tmp_path):
    fit.save(tmp_path / "model.nc")
    loaded = gs.load(tmp_path / "model.nc")
    pd.testing.assert_frame_equal(loaded.recommend(range(9)), fit.recommend(range(9)))
    later = gs.Interactions.from_frame(pd.DataFrame({"user": -1, "item": [30, 10], "time": [1, 2]}))
    again = QUICK.fit(gs.concat(loaded.seen, later), start=loaded)
    assert again.scorer.corrections is loaded.scorer.corrections
    assert again.recommend(-1, n=1)["item"].tolist() == [11]


def test_staples_are_listed_as_the_users_own_and_a_novelty_as_trending():
    rng = np.random.default_rng(0)
    staples = rng.integers(200, size=(200, 3))
    rows = [
        (user, item, basket)
        for user in range(200)
        for basket in range(6)
        for item in [*staples[user, rng.random(3) < 0.7], rng.integers(200)]
    ]
    rows += [
        (user, 200 + basket // 3, basket) for basket in range(6) for user in rng.choice(200, 30)
    ]
    log = pd.DataFrame(rows, columns=["user", "item", "time"])
    fit = QUICK.fit(log)
    for model in (fit, gs.Repeat().fit(log)):
        top = model.recommend(n=2)
        assert (staples[top["user"]] == top[["item"]].to_numpy()).any(axis=1).mean() > 0.85
    assert fit.explain(0, staples[0, 0])["reason"].iloc[0] == "own"
    stranger = next(user for user in range(200) if log[log["user"] == user]["item"].max() < 200)
    reasons = [set(fit.explain(stranger, item)["reason"]) for item in (200, 201)]
    assert ["trending" in one for one in reasons] == [False, True]


def test_a_handful_of_rows_still_gives_the_next_item():
    log = pd.DataFrame({"user": list("aabbc"), "item": list("xyxyz"), "time": [1, 2, 1, 2, 1]})
    assert first(gs.Blend().fit(log), [("new", "x")]) == ["y"]
    assert "not in use" in gs.Blend().fit(log.assign(time=1)).summary()["order"]


@given(st.lists(st.tuples(*map(st.integers, (0, 0, 0), (3, 5, 12))), min_size=2, unique=True))
def test_transitions_are_the_counts_of_a_plain_loop(rows):
    data = gs.Interactions.from_frame(pd.DataFrame(rows, columns=["user", "item", "time"]))
    later, counts = np.zeros((data.n_items,) * 2), np.zeros(data.matrix.shape)
    for code, user in enumerate(data.users):
        times = sorted({t for u, _, t in rows if u == user})
        bought = [data.items.codes([i for u, i, t in rows if (u, t) == (user, at)]) for at in times]
        for at, basket in enumerate(bought):
            counts[code, basket] += 0.6 ** (len(times) - 1 - at)
            for gap, then in enumerate(bought[at + 1 : at + 9]):
                later[np.ix_(basket, then)] += 0.7**gap / np.sqrt(len(basket) * len(then))
    later *= len(data) / max(later.sum(), 1)
    np.fill_diagonal(later, 0)
    history, found = History(data), Transitions.of(data, Steps.of(data), 0)
    user, item = np.indices(counts.shape).reshape(2, -1)
    sums = found.sums(history.edges, history.counts.astype("f4"), user, item)
    assert_allclose(sums[:, 1, 1], (counts @ later).ravel() / 5, rtol=1e-4, atol=1e-6)


def test_a_negative_value_is_never_a_like(fit):
    with pytest.raises(gs.GossamerError, match="value -1 is negative"):
        fit.fold_in([("new", 3, 1), ("new", 4, -1)])


@pytest.mark.parametrize("times", [{"time": [1, 2]}, {}])
def test_added_rows_follow_a_history_as_those_of_a_fold_in_do(fit, times):
    night = pd.DataFrame({"user": 0, "item": [30, 10]} | times)
    both = gs.concat(fit.seen, gs.Interactions.from_frame(night, schema=fit.schema))
    for data in (both, fit.fold_in(night).seen):
        log = data.events.to_frame().query("user == 0").sort_values("time")
        assert log["time"].is_unique
        assert log["item"].tolist()[-2:] == [30, 10]


def test_an_order_that_means_nothing_gives_the_lists_without_it():
    rng = np.random.default_rng(0)
    rows = [
        (user, 5 * item + user % 5, at)
        for user in range(400)
        for at, item in enumerate(rng.choice(30, 12, replace=False))
    ]
    log = pd.DataFrame(rows, columns=["user", "item", "time"])
    fit = QUICK.fit(log)
    assert "did not help" in fit.summary()["order"]
    assert fit.recommend().equals(QUICK.fit(log.drop(columns="time")).recommend())


def test_a_first_click_gets_a_true_chance_though_all_histories_were_longer(fit):
    firsts = fit.fold_in([(f"new {item}", item) for item in range(RING)])
    assert firsts.predict(firsts.recommend(n=1))["probability"].mean() == pytest.approx(
        0.7, abs=0.15
    )


def test_a_crawler_neither_turns_on_repeats_nor_teaches_its_order():
    crawl = pd.DataFrame({"user": -1, "item": -np.arange(6000) % RING, "time": np.arange(6000)})
    fit = QUICK.fit(pd.concat([walks(), crawl]))
    assert not fit.summary()["repeats"]
    assert fit.fold_in([("new", 30)]).predict([("new", 29)])["probability"][0] < 0.03


def test_sessions_keep_their_order_when_some_visitors_return():
    log = dated(walks(), "3s").assign(user=lambda t: t["user"] % 440)
    assert first(QUICK.fit(log), [("new", 30), ("new", 10)]) == [11]


def test_lists_of_news_hold_what_is_fresh_at_the_logs_end():
    rng = np.random.default_rng(0)
    log = walks(800).assign(item=lambda t: t["user"] // 4 + rng.integers(12, size=len(t)))
    top = QUICK.fit(dated(log, "3s")).recommend(["nobody"], n=3)
    assert top["item"].min() > 195
