from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest

import gossamer as gs
from gossamer.data.events import DAY
from gossamer.evaluation import ByTime

START = 1_700_000_000
NMF = gs.SparseNMF(4, 1, 0.0, 0.0, shape_users=1, shape_items=1, max_sweeps=10, tol=0)
QUICK = gs.Blend(NMF, gs.ItemKNN(50, 1, 0.5, 0.1), gs.GraphFilter(8, 4, 0.15))


def fashions(days=150, users=500, items=300, rows=15_000, seed=0):
    """Each item is in fashion for some weeks, and each user keeps to the odd or the even ones."""
    rng = np.random.default_rng(seed)
    day, user = rng.uniform(0, days, rows), rng.integers(users, size=rows)
    item = (day / days * items / 2 - rng.exponential(25, rows)).astype(int) * 2 + user % 2
    log = pd.DataFrame({"user": user, "item": item, "time": START + (day * DAY).astype(int)})
    return log[item >= 0].sort_values("time").drop_duplicates(["user", "item"])


def shop(days=150, users=400, items=200, rows=12_000, seed=0):
    """Most purchases are of five favourites. Some users come far more often than others."""
    rng = np.random.default_rng(seed)
    rates = rng.gamma(1, size=users)
    user = rng.choice(users, rows, p=rates / rates.sum())
    favourite = rng.integers(items, size=(users, 5))[user, rng.integers(5, size=rows)]
    item = np.where(rng.random(rows) < 0.7, favourite, rng.integers(items, size=rows))
    time = START + rng.integers(days * DAY, size=rows)
    return pd.DataFrame({"user": user, "item": item, "time": time})


SHOP = shop(days=200, rows=16_000)


def before(log, day):
    return log[log.time <= START + day * DAY]


@pytest.fixture(scope="module")
def shop_fit():
    return QUICK.fit(before(SHOP, 150))


@pytest.fixture(scope="module")
def refit(shop_fit):
    return QUICK.fit(before(SHOP, 155), start=shop_fit)


@pytest.mark.usefixtures("short_training")
def test_time_makes_better_lists_of_what_comes_next():
    models = {"timed": QUICK, "static": QUICK.set_params(time=False), "trend": gs.Trending()}
    ndcg = gs.evaluation.compare(fashions(users=200, rows=6000), models, ByTime(folds=1))["ndcg"]
    assert ndcg["timed"] > 1.15 * max(ndcg["static"], ndcg["trend"])


@pytest.mark.usefixtures("short_training")
def test_times_that_say_nothing_leave_the_lists_as_they_were():
    log = gs.simulate.graphex(size_users=22, size_items=22, seed=1).to_frame()[["user", "item"]]
    times = START + np.random.default_rng(0).integers(300 * DAY, size=len(log))
    fit = QUICK.fit(log.assign(time=times))
    pd.testing.assert_frame_equal(fit.recommend(), QUICK.fit(log).recommend())
    with pytest.raises(gs.GossamerError, match="log with times"):
        fit.predict(log[:3], horizon="7d")


@pytest.mark.usefixtures("short_training")
def test_nothing_after_the_cutoff_reaches_a_fit():
    log, protocol = shop(users=80, items=60, rows=1000), ByTime("14d", folds=1)
    late = log.time > log.time.max() - 14 * DAY
    changed = log.assign(item=np.where(late, log.item + 1000, log.item))
    changed["user"] = np.where(late, changed.user + 7, changed.user)
    one, other = (protocol.split(gs.Interactions.from_frame(x)).train for x in (log, changed))
    for model in (QUICK, gs.Trending(), gs.Repeat()):
        pd.testing.assert_frame_equal(model.fit(one).recommend(), model.fit(other).recommend())


def test_a_shop_gets_repeats_unless_told_otherwise(shop_fit):
    bought = shop_fit.seen.to_frame()[["user", "item"]]
    assert shop_fit.summary()["repeats"]
    assert len(shop_fit.recommend(n=1).merge(bought)) > 0.7 * len(shop_fit.users)
    assert shop_fit.recommend(repeats=False).merge(bought).empty
    assert not gs.Trending().fit(fashions()).summary()["repeats"]


@pytest.mark.parametrize("days", [5, 14, 40])
def test_chances_within_a_horizon_are_calibrated(shop_fit, days):
    log = before(SHOP, 150 + days)
    met = log[log.time > START + 150 * DAY][["user", "item"]].drop_duplicates().assign(met=1)
    table = shop_fit.predict(shop_fit.recommend()[["user", "item"]], horizon=f"{days}d")
    table = table.merge(met, how="left").fillna({"met": 0})
    halves = table.groupby(table.probability > table.probability.quantile(0.75))
    assert np.allclose(halves.probability.mean(), halves.met.mean(), rtol=0.25)
    assert (table.probability <= table.active).all()


def test_a_timed_blend_saves_folds_in_and_explains(shop_fit, tmp_path):
    shop_fit.save(tmp_path / "model.nc")
    loaded, user = gs.load(tmp_path / "model.nc"), shop_fit.users[3]
    pairs = shop_fit.recommend(user, 30)[["user", "item"]]
    for ask in (
        lambda fit: fit.predict(pairs, horizon="30d"),
        lambda fit: fit.fold_in([("new", 5), (user, 5)]).recommend(n=25),
        lambda fit: fit.explain(user, pairs.item[0]),
        lambda fit: fit.recommend("unknown"),
    ):
        pd.testing.assert_frame_equal(ask(loaded), ask(shop_fit))
    same = loaded.fold_in(None, users=[user]).recommend(user, 30)
    assert same.item.tolist() == pairs.item.tolist()
    last = [(user, pairs.item.iloc[-1])]
    assert loaded.fold_in(last).predict(last).score[0] > loaded.predict(last).score[0]


@pytest.mark.usefixtures("short_training")
def test_a_refit_keeps_what_was_learned_for_one_period(shop_fit, refit):
    assert refit.scorer.base is shop_fit.scorer.base
    assert refit.summary()["as_of"] > shop_fit.summary()["as_of"]
    later = QUICK.fit(before(SHOP, 170), start=refit)
    assert later.scorer.base is not refit.scorer.base


def test_a_timed_blend_keeps_the_lists_that_it_would_work_out(shop_fit, refit):
    log = before(SHOP, 155)
    lately = log.user[log.time >= log.time.max() - 14 * DAY].unique()
    for fit, users in ((shop_fit, shop_fit.users), (refit, lately)):
        assert set(fit.users[fit.scorer.listed_scores[:, 0] > 0]) == set(users)
        afresh = replace(fit, scorer=replace(fit.scorer, listed=None))
        for asked in ({}, {"users": users}, {"repeats": False}):
            pd.testing.assert_frame_equal(fit.recommend(**asked), afresh.recommend(**asked))


def test_a_refit_puts_rows_without_times_at_the_end_of_the_log(shop_fit):
    rows = shop_fit.fold_in([("new", 5)]).seen
    data = gs.concat(shop_fit.seen, rows)
    values = gs.Blend(vbpca=gs.VBPCA(1, exposure=False)).fit(replace(data, kind="ratings"))
    for refit in (QUICK.fit(data, start=shop_fit), values):
        assert refit.summary()["as_of"] == shop_fit.summary()["as_of"]
    assert gs.Trending("7d").fit(data).scorer.now == shop_fit.seen.events.time.max()
    assert "as_of" not in QUICK.fit(rows).summary()


def test_the_baselines_count_faded_visits():
    days = [0, 0, 0, 8, 9, 10, 10]
    log = pd.DataFrame({"user": list("abcaabd"), "item": list("xxxyyzy")})
    log["time"] = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    scores = gs.Trending("1d").fit(log).predict([("d", item) for item in "xyz"])["mean"]
    visits = np.array([3 / 1024, 1 / 4 + 1 / 2 + 1, 1])
    assert np.allclose(scores, visits / visits.sum())
    assert gs.Repeat("1d").fit(log).recommend("b").item.tolist() == list("zxy")


@pytest.mark.parametrize("rows", [1, 5, 60])
@pytest.mark.usefixtures("short_training")
def test_a_tiny_log_gives_lists(rows):
    log = shop(users=3, items=8, rows=rows)
    for model in (QUICK, gs.Trending(), gs.Repeat()):
        assert np.isfinite(model.fit(log).recommend(repeats=True).score).all()


def moods(kind, rows=20_000, seed=0):
    """Each user's level moves from one month to the next. Few come often, and those rate low."""
    rng = np.random.default_rng(seed)
    rates = rng.gamma(0.5, size=900)
    user, item = rng.choice(900, rows, p=rates / rates.sum()), rng.integers(400, size=rows)
    day = rng.uniform(rng.uniform(-150, 150, 900).clip(0)[user], 165)
    level = np.cumsum(rng.normal(0, 0.8, (900, 6)), axis=1)[user, (day // 30).astype(int)]
    value = level - 0.4 * np.log(rates[user]) + rng.normal(size=400)[item] + rng.normal(size=rows)
    value = value.round(2) if kind == "ratings" else np.sign(value)
    log = pd.DataFrame({"user": user, "item": item, "value": value})
    log["time"] = pd.to_datetime(START + day * DAY, unit="s").round("s")
    return log.drop_duplicates(["user", "item"])


@pytest.mark.parametrize("kind", ["ratings", "votes"])
def test_drifting_biases_predict_better_within_the_log_and_after_it(kind):
    log = moods(kind)
    later, hidden = log.time > log.time.max() - pd.Timedelta(days=14), log.index % 10 == 0
    train = gs.Interactions.from_frame(log[~later & ~hidden], kind=kind)
    timed, static = (
        gs.Blend(vbpca=gs.VBPCA(2, exposure=False), time=time).fit(train) for time in (True, False)
    )
    for test in (log[later], log[~later & hidden]):
        errors = [fit.predict(test)["mean"] - test.value.to_numpy() for fit in (timed, static)]
        assert (errors[0] ** 2).mean() < 0.99 * (errors[1] ** 2).mean()


@cache
def drifting(kind):
    return gs.Blend(vbpca=gs.VBPCA(2)).fit(gs.Interactions.from_frame(moods(kind, 6000), kind=kind))


def test_pairs_without_times_are_now_however_they_are_given(tmp_path):
    log = moods("ratings", 6000)
    fit, pairs = drifting("ratings"), log[:20].drop(columns="value")
    fit.save(tmp_path / "model.nc")
    pairs.to_csv(tmp_path / "pairs.csv", index=False)
    then, now = fit.predict(pairs), fit.predict(pairs[["user", "item"]])
    assert not np.allclose(then["mean"], now["mean"])
    loaded = gs.load(tmp_path / "model.nc")
    pd.testing.assert_frame_equal(loaded.predict(tmp_path / "pairs.csv"), then)
    pd.testing.assert_frame_equal(fit.predict(pairs.assign(time=log.time.max())), now)
    mixed = fit.predict(pairs.assign(time=pairs.time.where(np.arange(20) < 10)))
    assert np.allclose(mixed["mean"], np.append(then["mean"][:10], now["mean"][10:]))
    listed = loaded.fold_in([(log.user[0], 3, 9.0)]).recommend(by="value")
    folded = fit.fold_in([(log.user[0], 3, 9.0)])
    assert np.allclose(listed.score, folded.predict(listed[["user", "item"]])["mean"], atol=1e-4)
    with pytest.raises(gs.GossamerError, match="times"):
        fit.predict(pairs.assign(time=np.arange(20)))


def test_lists_of_ratings_follow_what_is_watched_now():
    log = fashions(rows=6000)
    log = log.assign(rating=np.random.default_rng(0).integers(1, 6, len(log)))
    timed, static = (
        gs.Blend(vbpca=gs.VBPCA(2), time=on).fit(log).recommend().item for on in (True, False)
    )
    assert timed.median() > log.item[-300:].quantile(0.25) > static.median()


@cache
def slump():
    """Ratings that are far lower from 55% to 72% of the way through a log."""
    rng, n = np.random.default_rng(0), 8000
    log = pd.DataFrame({"user": rng.integers(300, size=n), "item": rng.integers(150, size=n)})
    log["share"] = np.sort(rng.random(n))
    level = 3.5 + rng.normal(0, 0.5, 150)[log.item] - 1.7 * log.share.between(0.55, 0.72)
    log["rating"] = rng.normal(level, 0.7).round().clip(1, 5)
    return log.assign(time=(START + 730 * DAY * log.share).round()).set_index("share")


def later_error(fit, first, last):
    later = slump().loc[first:last]
    return np.sqrt(np.mean((fit.predict(later)["mean"] - later.rating.to_numpy()) ** 2))


def test_a_level_is_followed_while_it_lasts_also_from_night_to_night():
    model, rows = gs.Blend(vbpca=gs.VBPCA(2, exposure=False)), slump().reset_index(drop=True)

    def fitted(share, model=model, **options):
        return model.fit(rows[slump().index < share], **options)

    during, timeless = fitted(0.68, start=fitted(0.55)), model.set_params(time=False)
    assert later_error(during, 0.68, 0.72) < 0.7 * later_error(fitted(0.68, timeless), 0.68, 0.72)
    after = fitted(0.74, start=during)
    assert later_error(after, 0.74, 0.9) < 1.03 * later_error(fitted(0.74, timeless), 0.74, 0.9)
