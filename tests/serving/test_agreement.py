"""Whatever fitted it, and whatever the data, a fit's methods give one answer."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gossamer as gs
from tests.builders import shorten_blend, shorten_chains

VALUED = ["votes", "ratings", "stars", "dated votes", "dated ratings", "table"]
EVENTS = ["counts", "binary", "weights", "dated binary"]
OPTIONS = {
    "cavi": {},
    "gibbs": {"chains": 1, "draws": 40, "warmup": 10, "thin": 1},
    "svi": {"max_steps": 10},
    "nuts": {"chains": 1, "draws": 20, "warmup": 5, "max_tree_depth": 2},
}
ENGINES = [*OPTIONS, "subclass", "blend"]

pytestmark = pytest.mark.filterwarnings("ignore::gossamer.ConvergenceWarning")


@pytest.fixture(autouse=True)
def _short(monkeypatch):
    shorten_blend(monkeypatch)
    shorten_chains(monkeypatch)
    monkeypatch.setattr("gossamer.inference.chains._DRAWS", 20)


@cache
def sample(kind):
    """Items come in twins, and users drift, which a blend finds and one factor does not."""
    rng = np.random.default_rng(0)
    taste = np.outer(rng.normal(size=130), rng.normal(size=24))
    taste += rng.normal(size=(130, 12)).repeat(2, axis=1) + rng.normal(0, 0.3, taste.shape)
    known = rng.random(taste.shape) < (0.7 if kind in VALUED else (taste > 0.5) / 2)
    if kind == "table":
        table = pd.DataFrame(taste[:, :6] * np.geomspace(1, 1e3, 6), columns=list("abcdef"))
        return gs.Interactions.from_frame(table.where(known[:, :6]))
    rows = pd.DataFrame(np.argwhere(known), columns=["user", "item"])
    if kind.startswith("dated"):
        rows["time"] = 1_700_000_000 + rng.integers(10**7, size=len(rows))
    f, kind = taste[known], kind.removeprefix("dated ").replace("stars", "ratings")
    values = {"votes": np.sign(f), "ratings": (3 + f).round().clip(1, 5), "counts": np.ceil(f)}
    rows["value"] = (values | {"binary": 1, "weights": np.abs(f)})[kind]
    return gs.Interactions.from_frame(rows, kind=kind)


def model_for(kind):
    if kind in EVENTS:
        return gs.SparseNMF(2, 1)
    return gs.VBPCA(1, "ordinal" if kind == "stars" else None, exposure=False)


@cache
def fitted(kind, engine):
    model, data = model_for(kind), sample(kind)
    if engine == "blend":
        return (gs.Blend(model) if kind in EVENTS else gs.Blend(vbpca=model)).fit(data)
    if engine == "cavi":
        return model.fit(data)
    start = fitted(kind, "cavi")
    if engine == "subclass":
        same = type("Same", (type(start.model()),), {})
        return start.refine(start.model(same), **OPTIONS["svi"])
    return model.fit(data, start=start, engine=engine, **OPTIONS[engine])


def gaps(fit):
    user, item = np.nonzero(fit.seen.matrix.toarray() == 0)
    return pd.DataFrame({"user": fit.users[user], "item": fit.items[item]})


def every(kinds):
    return lambda test: pytest.mark.parametrize("kind", kinds)(
        pytest.mark.parametrize("engine", ENGINES)(test)
    )


@every(VALUED)
def test_whole_tables_hold_what_predict_says(kind, engine):
    predicted = (fit := fitted(kind, engine)).predict(gaps(fit))
    cells = list(zip(predicted["user"], predicted["item"], strict=True))
    whole = fit.complete().to_dataframe().loc[cells]
    assert_allclose(whole[["mean", "sd"]], predicted[["mean", "sd"]], rtol=1e-4, atol=1e-5)
    assert_allclose(fit.impute().stack().loc[cells], predicted["mean"], rtol=1e-4, atol=1e-5)


@every(["ratings", "stars", "dated ratings"])
def test_the_chances_of_the_ratings_have_the_predicted_mean(kind, engine):
    pairs, stars = gaps(fit := fitted(kind, engine)), np.arange(1.0, 6)
    if engine == "subclass":
        with pytest.raises(gs.GossamerError, match="stock likelihood"):
            fit.probabilities(pairs)
        return
    chances = fit.probabilities(pairs)[stars]
    assert_allclose(chances.sum(axis=1), 1)
    assert_allclose(chances @ stars, fit.predict(pairs)["mean"], atol=0.021)


@every(VALUED + EVENTS)
def test_lists_intervals_and_a_file_have_the_same_scores(kind, engine, tmp_path):
    fit = fitted(kind, engine)
    listed = fit.recommend(fit.users[:40], 3, by="value")
    predicted = fit.predict(listed)
    if engine == "blend" and kind in EVENTS:
        assert_allclose(predicted["score"], listed["score"], rtol=1e-4)
    else:
        found = fit.intervals(listed)
        assert_allclose(found["score"], listed["score"], rtol=1e-3, atol=1e-4)
        assert found["score"].between(found["score_low"], found["score_high"]).mean() > 0.8
        assert predicted["mean"].corr(listed["score"], method="spearman") > 0.97
    fit.save(tmp_path / "model.nc")
    loaded = gs.load(tmp_path / "model.nc", type(fit.model()) if engine == "subclass" else None)
    pd.testing.assert_frame_equal(loaded.predict(listed), predicted)


@pytest.mark.parametrize("kind", VALUED + EVENTS)
def test_an_unchanged_subclass_answers_as_the_stock_model(kind):
    stock, same = (fitted(kind, engine) for engine in ("cavi", "subclass"))
    ours, theirs = (fit.predict(gaps(stock)) for fit in (stock, same))
    assert ((ours["mean"] - theirs["mean"]) / ours["sd"]).abs().mean() < 0.05


@pytest.mark.parametrize("kind", ["votes", "dated ratings", "table"])
def test_a_blends_drawn_tables_vary_about_its_own_fills(kind):
    fit = fitted(kind, "blend")
    drawn = np.mean(fit.impute(draws=100), axis=0)
    ours, members = (np.abs((one.impute() - drawn) / drawn.std(axis=0)) for one in (fit, fit.vbpca))
    assert fit.signals
    assert ours.mean().mean() < 0.7 * members.mean().mean()


def test_times_never_change_vbpca():
    data = sample("dated votes")
    dated, plain = fitted("dated votes", "cavi"), model_for("votes").fit(data.without_times())
    pd.testing.assert_frame_equal(dated.predict(data.pairs()), plain.predict(data.pairs()))


@pytest.mark.parametrize(
    ("make", "kind", "cause"),
    [
        (lambda: gs.VBPCA(time=True), "dated votes", "Use Blend"),
        (lambda: gs.Blend(horizon="7d"), "binary", "horizon needs a log"),
        (lambda: gs.Blend(horizon="7d", time=False), "dated binary", "horizon needs times"),
        (lambda: gs.Blend(horizon="7d"), "dated votes", "or horizon to set"),
        (lambda: gs.Blend(vbpca=gs.VBPCA(3)), "binary", "no VBPCA"),
    ],
)
def test_a_setting_that_cannot_be_used_is_refused(make, kind, cause):
    with pytest.raises(gs.GossamerError, match=cause):
        make().fit(sample(kind))
