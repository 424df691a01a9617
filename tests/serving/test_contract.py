"""What every model does."""

import multiprocessing
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import gossamer as gs
from gossamer import progress
from tests.builders import clustered, shorten_blend, shorten_chains

SMALL_NMF = gs.SparseNMF(rank=6, starts=2)
MODELS = {
    "vbpca votes": (gs.VBPCA(rank=4), "votes"),
    "vbpca ratings": (gs.VBPCA(rank=4), "ratings"),
    "vbpca ordinal": (gs.VBPCA(4, "ordinal", exposure=False), "ratings"),
    "vbpca diagonal": (gs.VBPCA(rank=4, covariance="diagonal"), "votes"),
    "vbpca paper": (gs.VBPCA.paper(rank=4), "votes"),
    "nmf counts": (SMALL_NMF, "counts"),
    "nmf binary": (SMALL_NMF, "binary"),
    "knn votes": (gs.ItemKNN(k=5), "votes"),
    "knn by user": (gs.ItemKNN.tuned(by="user"), "ratings"),
    "knn binary": (gs.ItemKNN(), "binary"),
    "graph filter": (gs.GraphFilter(), "binary"),
    "blend": (gs.Blend(SMALL_NMF), "counts"),
    "blend votes": (gs.Blend(vbpca=gs.VBPCA(rank=4)), "votes"),
    "always up": (gs.AlwaysUp(), "votes"),
    "random": (gs.Random(), "ratings"),
    "popularity": (gs.Popularity(), "binary"),
    "item mean": (gs.ItemMean(), "votes"),
}
BASELINES = ["always up", "random", "popularity", "item mean"]
BAYESIAN = [name for name in MODELS if name.startswith(("vbpca", "nmf", "blend"))]
PAIRS = [("u3", 17), ("u0", 7), ("nobody", 7), ("u3", -5), ("nobody", -5), ("u3", 17)]
every_model = pytest.mark.parametrize("name", MODELS)


def fit_frame(name, frame, seed=0, **changes):
    model, kind = MODELS[name]
    with pytest.MonkeyPatch.context() as monkeypatch:
        shorten_blend(monkeypatch)
        return model.set_params(**changes).fit(gs.Interactions.from_frame(frame, kind=kind), seed)


def hasty_fit(name, frame):
    """Fit with a few sweeps, where the answers need not be good."""
    member = {"blend": "nmf__", "blend votes": "vbpca__"}.get(name, "")
    changes = {f"{member}max_sweeps": 4, f"{member}tol": 0} if name in BAYESIAN else {}
    return fit_frame(name, frame, **changes)


@cache
def fitted(name):
    frame = clustered(MODELS[name][1])
    return fit_frame(name, frame), frame


def finite(table):
    return np.isfinite(table.select_dtypes("number").to_numpy(float)).all()


@every_model
def test_predict_keeps_the_order_and_flags_unknown_ids(name):
    table = fitted(name)[0].predict(PAIRS)
    assert list(zip(table["user"], table["item"], strict=True)) == PAIRS
    assert table["known_user"].tolist() == [True, True, False, True, False, True]
    assert table["known_item"].tolist() == [True, True, True, False, False, True]
    assert finite(table)
    assert table["mean"].iloc[0] == pytest.approx(table["mean"].iloc[-1], rel=1e-12)
    assert fitted(name)[0].predict([]).empty


@every_model
def test_ids_that_do_not_match_are_named(name):
    fit = fitted(name)[0]
    with pytest.raises(gs.GossamerError, match="ids do not match"):
        fit.predict([(7, "u0")])
    with pytest.raises(gs.GossamerError, match="ids do not match"):
        fit.recommend(candidates=["nothing"])


@every_model
def test_users_own_ids_go_in_and_come_out(name):
    frame = fitted(name)[1]
    odd = {"u0": "7", "u1": "007", "u2": "NA", "u3": "null"}
    fit = hasty_fit(
        name, frame.assign(user=frame["user"].replace(odd), item=frame["item"] * 10**14)
    )
    table = fit.predict([(7, 7 * 10**14), ("7", str(7 * 10**14)), ("07", 7 * 10**14)])
    assert table["known_user"].tolist() == [True, True, False]
    assert table["mean"][0] == table["mean"][1]
    listed = fit.recommend(list(odd.values()), 1)
    assert listed["user"].tolist() == list(odd.values())
    assert set(listed["item"]) <= set(frame["item"] * 10**14)


@every_model
def test_recommend_lists_the_best_unseen_items(name):
    fit, frame = fitted(name)
    whole, short = fit.recommend(n=1000), fit.recommend(n=3)
    assert len(whole) == frame["user"].nunique() * frame["item"].nunique() - len(frame)
    assert whole.merge(frame, on=["user", "item"]).empty
    assert not whole.duplicated(["user", "item"]).any()
    assert finite(whole)
    lists = whole.groupby("user", sort=False)
    assert (whole["rank"] == lists.cumcount() + 1).all()
    assert (lists["score"].diff().dropna() <= 0).all()
    assert_frame_equal(short, lists.head(3).reset_index(drop=True))
    some = fit.recommend(["u5", "u1"], 4, candidates=[7, 17, 27, 37, 47, 57, 17, -5])
    for user in ("u5", "u1"):
        expected = whole[(whole["user"] == user) & (whole["item"] <= 57)]["item"][:4]
        assert some[some["user"] == user]["item"].tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["vbpca votes", "nmf binary", "knn binary", "blend", "popularity"])
def test_recommend_builds_no_users_x_items_array(name, monkeypatch):
    monkeypatch.setattr("gossamer.inference.holdouts.MOST_USERS", 500)
    size, rng = 9000, np.random.default_rng(0)
    item = np.append(np.arange(size), (size * rng.random(2 * size) ** 4).astype(int))
    frame = pd.DataFrame({"user": np.tile(np.arange(size), 3), "item": item, "value": 1})
    fit = hasty_fit(
        name, frame.assign(value=np.where(item % 2, 1, -1)) if "votes" in name else frame
    )
    fit.recommend(0)
    tracemalloc.start()
    listed = fit.recommend(n=2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(listed) == 2 * size
    assert peak < 2 * size * size


@every_model
def test_a_seed_settles_the_result(name):
    fit, frame = fitted(name)
    shuffled = frame.sample(frac=1, random_state=1)
    before, again = shuffled.copy(), fit_frame(name, shuffled)
    assert_frame_equal(again.predict(frame), fit.predict(frame), check_exact=True)
    assert_frame_equal(shuffled, before)
    if name in [*BAYESIAN, "random"]:
        assert not fit_frame(name, frame, seed=1).predict(frame).equals(fit.predict(frame))


@pytest.mark.parametrize(
    "name", ["vbpca votes", "vbpca ratings", "vbpca diagonal", "nmf counts", "blend", "knn votes"]
)
def test_the_thread_count_changes_nothing(name):
    users, items = (600, 150) if name == "blend" else (1500, 400)  # enough for several blocks
    frame = clustered(MODELS[name][1], users, items)
    results = []
    try:
        for threads in (1, 3):
            gs.set_threads(threads)
            fit = hasty_fit(name, frame)
            results.append(pd.concat([fit.predict(frame[::9]), fit.recommend(fit.users[:300], 3)]))
    finally:
        gs.set_threads(None)
    assert_frame_equal(*results, check_exact=True)


@every_model
@pytest.mark.parametrize("shape", [(1, 1), (1, 6), (6, 1), (4, 3)])
def test_degenerate_data_gives_a_sensible_fit(name, shape):
    user, item = np.indices(shape).reshape(2, -1)
    data = gs.Interactions.from_frame(
        {"user": user, "item": item, "value": 0 * user + 1}, kind=MODELS[name][1]
    )
    values = data.values.copy()
    fit = MODELS[name][0].fit(data)
    table = fit.predict([(0, 0), (0, 99), (99, 0)])
    assert finite(table)
    # With every degree 1, a sparse model rightly sees a few of very many rare vertices.
    rare = (data.implicit and 1 in shape) or name == "graph filter"
    assert table["mean"][0] > (0 if rare else 0.2)
    assert fit.recommend().empty
    assert len(fit.fold_in([]).recommend()) == shape[1]
    assert (data.values == values).all()


@every_model
def test_fold_in_of_a_users_own_history_gives_nearly_their_predictions(name):
    fit, frame = fitted(name)
    pairs = pd.MultiIndex.from_product([fit.users, fit.items], names=["user", "item"]).to_frame(
        False
    )
    before = fit.predict(pairs)
    old, new = before["mean"], fit.fold_in(frame, replace=True).predict(pairs)["mean"]
    # User-wise, a returning user finds their old self as the nearest neighbour.
    assert (
        np.sqrt(((new - old) ** 2).mean()) <= (0.6 if name == "knn by user" else 0.15) * old.std()
    )
    assert_frame_equal(fit.predict(pairs), before, check_exact=True)


@every_model
def test_fold_in_takes_an_empty_history_and_unknown_items(name):
    fit, frame = fitted(name)
    nobody = fit.fold_in(frame[:0])
    assert nobody.recommend(n=3)["user"].tolist() == ["new"] * 3
    with pytest.warns(UserWarning, match="none of the history's items"):
        lost = fit.fold_in([("x", -5, 1)], users=["y"])
    assert finite(lost.recommend())
    assert list(lost.users) == ["x", "y"]
    assert 7 not in set(fit.fold_in([("x", 7, 1), ("x", -5, 1)]).recommend(n=99)["item"])


@every_model
def test_no_heldout_edge_can_change_a_fit_or_a_fold_in(name):
    kind = MODELS[name][1]
    frame, protocol = clustered(kind), gs.evaluation.LookupHeldout(0.7)
    split = protocol.split(gs.Interactions.from_frame(frame, kind=kind))
    heldout = split.heldout.to_frame()
    # Other heldout edges: every test user meets every other heldout item, with the value 1.
    others = pd.merge(
        heldout[["user"]].drop_duplicates(), heldout[["item"]].drop_duplicates()[::2], "cross"
    )
    changed = pd.concat([split.train.to_frame(), split.lookup.to_frame(), others.assign(value=1)])
    second = protocol.split(gs.Interactions.from_frame(changed, kind=kind))
    assert len(second.heldout) == len(others)
    fit, other = (hasty_fit(name, each.train.to_frame()) for each in (split, second))
    first = fit.fold_in(split.lookup, split.candidates)
    second = other.fold_in(second.lookup, second.candidates)
    assert_frame_equal(first.predict(heldout), second.predict(heldout), check_exact=True)
    # Edges to hidden items are not used even when they are handed over.
    leaky = fit.fold_in(pd.concat([split.lookup.to_frame(), heldout]), split.candidates)
    assert_frame_equal(leaky.recommend(first.users), first.recommend())


@pytest.mark.parametrize("name", [name for name in MODELS if name not in BASELINES])
def test_similar_items_share_a_taste(name):
    table = fitted(name)[0].similar_items(n=3)
    assert (table["item"] != table["similar_item"]).all()
    assert (table["item"] // 10 % 2 == table["similar_item"] // 10 % 2).mean() > 0.85


@pytest.mark.parametrize("name", BAYESIAN)
def test_bayesian_models_give_uncertainty_and_explore(name, monkeypatch):
    shorten_chains(monkeypatch)
    fit = pickle.loads(pickle.dumps(fitted(name)[0]))  # so that no other test gets these chains
    assert name == "blend" or (fit.recommend(n=2)["sd"] > 0).all()
    draws = [fit.recommend(n=2, explore=True, seed=seed) for seed in (0, 0, 1)]
    assert_frame_equal(draws[0], draws[1])
    assert not draws[0]["item"].equals(draws[2]["item"])


@pytest.mark.parametrize("name", ["vbpca ratings", "nmf counts"])
def test_exploration_draws_from_the_reported_interval(name, monkeypatch):
    monkeypatch.setattr("gossamer.inference.chains._MOST_THIN", 1)
    fit = fitted(name)[0]
    best = fit.intervals(fit.recommend("u0", 1, by="value")).iloc[0]
    draw = partial(fit.recommend, "u0", 1, [best["item"]], by="value", explore=True)
    scores = [draw(seed=seed)["score"][0] for seed in range(200)]
    distance = np.sqrt(np.mean((scores - best["score"]) ** 2))
    assert distance == pytest.approx(best["score_sd"], rel=0.25)
    assert 0.8 < pd.Series(scores).between(best["score_low"], best["score_high"]).mean() < 0.97


@pytest.mark.parametrize("name", ["vbpca ratings", "nmf binary", "blend"])
def test_a_refit_on_grown_data_can_start_from_an_earlier_fit(name):
    (fit, frame), (model, kind) = fitted(name), MODELS[name]
    earlier = fit_frame(name, frame[frame["item"] < 500][:1200])
    refit = model.fit(gs.Interactions.from_frame(frame, kind=kind), start=earlier)
    assert refit.predict(frame)["mean"].corr(fit.predict(frame)["mean"]) > 0.9


@every_model
def test_a_saved_model_answers_exactly_as_before(name, tmp_path):
    fit, frame = fitted(name)
    for each in (fit, fit.fold_in(frame[:30])):
        each.save(tmp_path / "model.nc")
        loaded = gs.load(tmp_path / "model.nc")
        assert loaded.settings == fit.settings
        assert_frame_equal(loaded.predict(PAIRS), each.predict(PAIRS), check_exact=True)
        assert_frame_equal(loaded.recommend(), each.recommend(), check_exact=True)
        answers = [one.fold_in(frame[:9]).recommend() for one in (loaded, each)]
        assert_frame_equal(*answers, check_exact=True)


@every_model
def test_serving_from_threads_is_safe(name):
    fit, frame = fitted(name)
    with ThreadPoolExecutor(4) as pool:
        tables = list(pool.map(lambda _: fit.fold_in(frame[:200]).recommend(), range(4)))
    for table in tables:
        assert_frame_equal(table, tables[0], check_exact=True)


def recommend_in_child(results):
    results.put(len(fitted("nmf binary")[0].recommend(n=1)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_can_use_a_fit():
    expected = len(fitted("nmf binary")[0].recommend(n=1))
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    context.Process(target=recommend_in_child, args=[results], daemon=True).start()
    assert results.get(timeout=60) == expected


@pytest.mark.parametrize("name", ["vbpca votes", "nmf binary", "knn by user"])
def test_long_work_shows_progress(name, capsys, monkeypatch):
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    fit_frame(name, fitted(name)[1])
    captured = capsys.readouterr()
    assert " 2" in captured.err
    assert not captured.out


@pytest.mark.parametrize("ask", [lambda fit: fit.intervals(PAIRS), lambda fit: fit.scores])
def test_the_first_question_to_the_chains_shows_their_progress(ask, capsys, monkeypatch):
    shorten_chains(monkeypatch)
    fit = gs.VBPCA(1, exposure=False).fit(clustered("votes", users=20, items=10))
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0)
    ask(fit)
    assert "sampling the posterior: sweep 2/" in capsys.readouterr().err


def test_ctrl_c_stops_a_fit_that_would_never_end():
    script = """
import _thread, threading, gossamer as gs
from tests.builders import interactions
data = interactions("binary", users=2000)
gs.SparseNMF
threading.Timer(0.5, _thread.interrupt_main).start()
try:
    gs.SparseNMF(max_sweeps=10**9, tol=0).fit(data)
except KeyboardInterrupt:
    print("stopped")
"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, timeout=120
    )
    assert result.stdout == "stopped\n"
