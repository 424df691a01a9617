"""Times, tables, covariates, chains, own models and refits, where two of them meet."""

import subprocess
import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest

import gossamer as gs
from tests.models.test_time import QUICK, drifting, fashions

pytestmark = [
    pytest.mark.filterwarnings("ignore::gossamer.errors.ConvergenceWarning"),
    pytest.mark.usefixtures("short_chains"),
]


class Same(gs.models.VBPCAModel):
    pass


@cache
def table():
    rng = np.random.default_rng(0)
    size = rng.normal(size=40)
    columns = {name: size + rng.normal(0, 0.2, 40) for name in "abc"}
    return pd.DataFrame(columns | {"size": np.where(size > 0, "large", "small")})


def test_rows_without_times_are_folded_in_as_of_now():
    folded = drifting("ratings").fold_in([("new", 3, 1.5), ("new", 4, -1.0)])
    undated = folded.predict(folded.seen.to_frame()[["user", "item"]])
    edges = folded.seen.user_codes, folded.seen.item_codes, folded.seen.edge_times
    assert np.allclose(folded.scorer.prediction(*edges).columns()["mean"], undated["mean"])
    with pytest.raises(gs.GossamerError, match="without times"):
        folded.forecast(horizon="7d")


def test_a_drift_in_log_odds_is_not_kept_for_ratings():
    ratings, votes = drifting("ratings"), drifting("votes")
    assert "drift" in votes.signals
    refit = votes.settings.fit(ratings.seen, start=votes)
    pairs = ratings.seen.pairs()[:200]
    assert np.allclose(refit.predict(pairs)["mean"], ratings.predict(pairs)["mean"], atol=0.2)


@pytest.mark.usefixtures("short_training")
def test_a_blend_with_times_ranks_new_items_by_their_covariates():
    log = fashions(users=100, rows=2500)
    items = pd.DataFrame({"item": range(302), "side": ["even", "odd"] * 151})
    timeless = QUICK.fit(log[["user", "item"]], item_covariates=items)
    fit = QUICK.fit(log, item_covariates=items, start=timeless)
    assert "horizon" in fit.summary()
    suited, other = fit.predict([(0, 300), (0, 301)]).score
    assert suited > max(2 * other, 1e-4)


def test_an_array_of_new_rows_takes_no_cells_from_the_fitted_rows():
    fit, rows = gs.VBPCA().fit(table().to_numpy()[:, :3].astype(float)), [[2, np.nan, np.nan]]
    assert np.allclose(fit.fold_in(np.array(rows)).impute(), fit.impute(np.array(rows)))


@pytest.mark.parametrize("model", [gs.VBPCA(2), gs.ItemKNN()])
@pytest.mark.parametrize("form", [list, pd.DataFrame])
def test_a_fit_to_a_matrix_reads_rows_of_user_item_and_value_as_edges(model, form):
    fit = model.fit(np.random.default_rng(0).integers(1, 6, (30, 10)) + 0.5)
    folded = fit.fold_in(form([("new", 7, 3.5)]))
    assert folded.seen.to_frame().to_numpy().tolist() == [["new", 7, 3.5]]


@pytest.mark.parametrize("model", [gs.ItemKNN(), gs.Blend()])
def test_the_rows_of_a_matrix_are_folded_in_as_new_users(model):
    fit = model.fit(table().to_numpy()[:, :3].astype(float))
    assert len(fit.fold_in(np.array([[0.5, np.nan, np.nan]])).seen) == 1


def test_numbered_rows_do_not_get_the_covariates_of_the_fitted_rows():
    cells = table()[list("bc")]
    fit = gs.VBPCA().fit(cells, user_covariates=table()[["a"]].rename_axis("user").reset_index())
    filled = fit.impute(pd.DataFrame({"b": [0.5, 0.5], "c": np.nan}))
    assert filled.c[0] == pytest.approx(filled.c[1])


def test_lists_and_intervals_of_a_table_are_in_its_own_units():
    cells = table()[list("abc")] + [0, 100, 50]
    fit = gs.VBPCA().fit(cells)
    for explore in (True, False):
        listed = fit.recommend(repeats=True, explore=explore)
        assert listed.item.tolist() == list("bca") * len(cells)
    found = fit.intervals(listed)
    assert np.allclose(found.score, fit.predict(listed)["mean"])
    assert found.score.between(found.score_low, found.score_high).mean() > 0.95


def test_an_own_model_of_a_table_imputes_its_labels():
    gapped = table().mask(np.eye(40, 4, dtype=bool))
    fit = gs.VBPCA().fit(gapped)
    filled = fit.refine(fit.model(Same), max_steps=3).impute()
    assert set(filled["size"]) == {"large", "small"}


def test_an_own_model_refuses_what_would_ignore_it():
    rng = np.random.default_rng(0)
    votes = np.sign(
        np.outer(rng.normal(size=40), rng.normal(size=20)) + rng.normal(0, 0.3, (40, 20))
    )
    fit = gs.VBPCA(2).fit(votes)
    own = fit.refine(fit.model(Same))
    for method in (own.ask_next, own.ideal_points, own.groups):
        with pytest.raises(gs.GossamerError, match="stock likelihood"):
            method()


def test_the_items_alone_do_not_take_a_history_for_the_rating_scale(tmp_path):
    stars = np.random.default_rng(0).integers(1, 6, (30, 10)).astype(float)
    gs.VBPCA(2, "gaussian").fit(stars).fold_in(None).save(tmp_path / "items.nc")
    folded = gs.load(tmp_path / "items.nc").fold_in([("new", 0, 3.0), ("new", 1, 5.0)])
    with pytest.raises(gs.GossamerError, match="training data"):
        folded.probabilities([("new", 2)])


@pytest.mark.parametrize("model", [gs.Blend, gs.ItemKNN, gs.GraphFilter, gs.Popularity])
def test_a_model_that_no_cluster_can_fit_names_those_that_one_can(model):
    with pytest.raises(gs.GossamerError, match=r"cannot be fitted on a cluster.*SparseNMF.*VBPCA"):
        model().fit("edges.parquet", client=object())
    with pytest.raises(gs.GossamerError, match="has no option engine"):
        model().fit("edges.parquet", engine="gibbs")


def test_opening_a_blend_of_clicks_loads_neither_vbpca_nor_the_training(tmp_path):
    QUICK.fit([("a", 1), ("b", 1), ("b", 2)]).save(tmp_path / "model.nc")
    script = "import sys, gossamer; gossamer.load(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "model.nc"], text=True
    )
    assert "blend.scorer" in loaded
    for unused in ("vbpca.scorer", "likelihoods.gaussian", "events.training", "blend.values"):
        assert unused not in loaded
