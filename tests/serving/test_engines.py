"""SVI and NUTS give the same kind of fit as coordinate ascent, and much the same answers."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pyro
import pytest
import torch

import gossamer as gs
from gossamer.inference.draws import Draws
from gossamer.inference.graph import Edges
from gossamer.inference.pyro.svi import window_of_batches
from gossamer.models.nmf.alignment import aligned_draws as nmf_summary
from gossamer.models.vbpca.alignment import aligned_draws as vbpca_summary

pytestmark = pytest.mark.filterwarnings("ignore::gossamer.errors.ConvergenceWarning")
MODELS = {
    "ratings": gs.VBPCA(2, likelihood="gaussian", exposure=False),
    "counts": gs.SparseNMF(2, 1, shape_users=0.5, shape_items=0.5, likelihood="counts"),
}


@cache
def fitted(kind, engine="cavi"):
    torch.set_num_threads(1)
    rng = np.random.default_rng(0)
    if kind == "counts":
        values = rng.poisson(rng.gamma(0.5, 2, (16, 2)) @ rng.gamma(0.5, 2, (2, 12))).astype(float)
        values[values == 0] = np.nan
    else:
        values = rng.normal(3 + rng.normal(size=(16, 2)) @ rng.normal(size=(2, 12)), 0.4)
        values[rng.random(values.shape) < 0.2] = np.nan
    options = {
        "cavi": {},
        "svi": {"max_steps": 120},
        "nuts": {"draws": 10, "warmup": 10, "max_tree_depth": 3},
    }
    data = gs.Interactions.from_matrix(values, kind=kind)
    return MODELS[kind].fit(data, engine=engine, **options[engine])


def means(fit):
    pairs = [(user, item) for user in fit.users for item in fit.items]
    return fit.predict(pairs)["mean"]


@pytest.mark.parametrize("engine", ["svi", "nuts"])
@pytest.mark.parametrize("kind", MODELS)
def test_an_engine_agrees_with_coordinate_ascent_and_serves_alike(kind, engine, tmp_path):
    fast, fit = fitted(kind), fitted(kind, engine)
    assert (type(fit), fit.engine) == (type(fast), engine)
    assert 0.95 < means(fit).corr(means(fast)) < 1 - 1e-6

    history = fast.seen.to_frame().query("user < 6").assign(user=lambda rows: rows["user"] + 100)
    assert means(fit.fold_in(history)).corr(means(fast.fold_in(history))) > 0.95
    assert np.isfinite(fit.predict([(0, "unknown"), ("unknown", 0)])[["mean", "sd"]]).all(axis=None)
    listed = fit.recommend(n=2)
    np.testing.assert_allclose(listed["score"], fit.predict(listed)["mean"], rtol=1e-4, atol=1e-5)

    fit.save(tmp_path / "fit.nc")
    pd.testing.assert_series_equal(
        means(gs.load(tmp_path / "fit.nc")), means(fit), check_exact=True
    )


@pytest.mark.parametrize("kind", MODELS)
def test_nuts_predicts_from_its_chains(kind):
    fit = fitted(kind, "nuts")
    tree = fit.to_datatree()
    drawn = tree["posterior"]["rate" if kind == "counts" else "f"]
    assert drawn.shape[:2] == tree["sample_stats"]["diverging"].shape == (2, 10)
    pairs = pd.DataFrame({side: tree["posterior"][f"pair_{side}"] for side in ("user", "item")})
    mean = fit.scorer.observation.as_score(drawn.mean(["chain", "draw"]).values)
    np.testing.assert_allclose(fit.predict(pairs)["mean"], mean, rtol=1e-5)


def test_draws_are_turned_back_before_they_are_averaged():
    posterior = fitted("ratings").posterior
    flipped = [np.stack([s.mean, s.mean * [-1, 1, 1]]) for s in (posterior.users, posterior.items)]
    matched = vbpca_summary(Draws(*flipped, np.ones((2, 16))), posterior)[1]
    np.testing.assert_allclose(matched.users.mean, posterior.users.mean, atol=1e-5)

    fit = fitted("counts")
    sides, seen = (fit.posterior.users, fit.posterior.items), fit.seen
    vectors = [np.column_stack([s.affinity_shape / s.affinity_rate, s.popularity]) for s in sides]
    swapped = Draws(*(np.stack([each, each[:, [1, 0, 2]]]) for each in vectors), np.ones(1))
    draws, _ = nmf_summary(swapped, fit.posterior, Edges.of(seen.matrix), binary=False)
    np.testing.assert_array_equal(draws.items[1], vectors[1])


@pytest.mark.parametrize("kind", MODELS)
def test_minibatch_svi_continues_a_fit_reproducibly_and_touches_nothing_global(kind):
    fast, state, before = fitted(kind), torch.get_rng_state(), means(fitted(kind))
    with pyro.get_param_store().scope():
        first, again, other = (
            means(
                MODELS[kind].fit(fast.seen, s, start=fast, engine="svi", max_steps=8, batch_size=5)
            )
            for s in (0, 0, 1)
        )
        assert not list(pyro.get_param_store())
    assert first.equals(again)
    assert not first.equals(other)
    assert first.corr(before) > 0.98
    assert means(fast).equals(before)
    assert torch.equal(state, torch.get_rng_state())


def test_batches_are_whole_passes_over_the_users():
    visits = np.bincount(torch.cat(window_of_batches(23, 4)))
    assert len(visits) == 23
    assert len(set(visits)) == 1


def test_svi_stops_by_its_rule_or_says_that_it_did_not(monkeypatch):
    monkeypatch.setattr("gossamer.inference.pyro.svi._WINDOW", 3)
    fast = fitted("counts")
    assert replace(fast, settings=replace(fast.settings, tol=1.0)).refine().converged
    with pytest.warns(gs.ConvergenceWarning, match="Raise max_steps"):
        assert not fast.refine(max_steps=2).converged


def test_svi_takes_covariates_exposure_and_users_with_only_passes():
    data = gs.simulate.votes(size_users=15, size_items=15, rank=2).to_frame()
    data.loc[data["user"] == 0, "value"] = 0
    table = pd.DataFrame({"item": [*range(40), 9999], "length": np.arange(41.0) % 7})
    model = gs.VBPCA(2, covariance="diagonal", user_bias=False)
    fit = model.fit(data, item_covariates=table, engine="svi", max_steps=6, batch_size=60)
    predicted = fit.predict([(0, 9999), (1, 1)])
    assert predicted["known_item"].all()
    assert predicted["probability"].between(0.01, 0.99).all()
    assert not fit.posterior.users.mean[:, -1].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"engine": "abacus"}, "engine must be one of"),
        ({"device": "cpu"}, 'engine="cavi" has no option device'),
        ({"engine": "nuts", "batch_size": 3}, "It takes draws, warmup"),
        ({"engine": "svi", "device": "abacus"}, "torch cannot use device='abacus'"),
        ({"engine": "svi", "batch_size": 0}, "batch_size must be"),
        ({"engine": "svi", "learning_rate": 1e6}, "Lower learning_rate"),
        ({"engine": "nuts", "draws": 1}, "draws must be"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(gs.GossamerError, match=message):
        MODELS["ratings"].fit(fitted("ratings").seen, **options)


def test_a_start_keeps_its_engine_or_is_refused():
    fast = fitted("ratings")
    refined, more = fast.refine(max_steps=5), fast.seen.to_frame()[5:]
    for model in (gs.VBPCA(), gs.Blend()):
        with pytest.raises(gs.GossamerError, match='engine="svi", which this fit would drop'):
            model.fit(more, start=refined)
    assert gs.VBPCA().fit(more, start=refined, engine="cavi").engine == "cavi"
    again = gs.VBPCA(tol=0).fit(more, start=refined, engine="svi", max_steps=5)
    assert (again.engine, len(again.seen)) == ("svi", len(more))

    class Changed(gs.models.VBPCAModel):
        pass

    own = fast.refine(fast.model(Changed), max_steps=5)
    for options in ({}, {"engine": "cavi"}, {"engine": "svi"}):
        with pytest.raises(gs.GossamerError, match="your own Pyro model"):
            gs.VBPCA().fit(more, start=own, **options)


def test_a_start_must_be_of_this_model():
    fast = fitted("ratings")
    with pytest.raises(gs.GossamerError, match="covariance='full'"):
        gs.VBPCA(covariance="diagonal").fit(fast.seen, start=fast, engine="svi")
    with pytest.raises(gs.GossamerError, match="earlier fit of SparseNMF"):
        gs.SparseNMF().fit(fast.seen, start=fast, engine="nuts")
    with pytest.raises(gs.GossamerError, match="a fold-in lacks"):
        fitted("counts").fold_in([("new", 0, 1)]).model()
