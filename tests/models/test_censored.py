"""Likelihoods whose values stand for ranges: stars, and the columns of a table."""

import numpy as np
import pandas as pd
import pytest
import torch
from pyro.infer import TraceMeanField_ELBO
from scipy.stats import kstest, norm, truncnorm

import gossamer as gs
from gossamer.inference.graph import Edges
from gossamer.models.likelihoods import Ordinal, Table
from gossamer.models.likelihoods.base import ValueSummary
from gossamer.models.likelihoods.censored import FAR, Latents
from gossamer.models.vbpca import choosing
from tests.builders import clustered

STARS = Ordinal(levels=(1.0, 2.0, 3.0, 4.0), cuts=(-1.0, -0.9, 1.5), noise=0.5)


def latents(levels):
    count = len(levels)
    codes = (FAR + levels).astype(np.float32)
    return Latents(Edges(np.array([0, count]), np.arange(count, dtype=np.int32), codes, count))


def test_latent_values_have_the_moments_and_draws_of_truncated_normals():
    rng = np.random.default_rng(0)
    level, f = rng.integers(4, size=1000), rng.normal(0, 3, 1000).astype(np.float32)
    precisions = rng.uniform(0.3, 9, 1000).astype(np.float32)
    sd, ends = precisions.astype(float) ** -0.5, STARS.ends
    law = truncnorm((ends[level] - f) / sd, (ends[level + 1] - f) / sd, f, sd)
    expected = latents(level).expected(STARS, f, precisions)
    np.testing.assert_allclose(expected.edges.values, law.mean(), atol=2e-3)
    np.testing.assert_allclose(expected.variances, law.var(), atol=2e-3)
    drawn = latents(level).drawn(STARS, f, precisions, rng).values
    assert kstest(law.cdf(drawn), "uniform").pvalue > 0.01
    assert expected.entropy == pytest.approx(-law.logpdf(drawn).sum(), abs=90)


def mixed_table():
    z = np.random.default_rng(0).normal(size=200)
    cells = [5 + z, np.exp(z), np.maximum(z, 0), 1.0 * (z > 0.5), np.round(z).clip(-1, 2), 0 * z]
    return Table.of(cells, ValueSummary("ratings", 1200, 0, 1, np.zeros(0)), curved=True)


@pytest.mark.parametrize("column", ["stars", *range(6)])
def test_draws_predictions_probabilities_and_pyro_agree(column):
    count, rng = 20_000, np.random.default_rng(0)
    whole = STARS if column == "stars" else mixed_table().with_noises(np.full(7, 0.5))
    many, f = whole.at(np.full(count, 0 if column == "stars" else column)), np.full(count, 0.3)
    drawn, ones = many.draw(f, np.ones(count), rng), np.ones(count)
    logs = many.log_probability(f, ones, drawn)
    pyro_law = many.distribution(torch.tensor(f), 1.0)
    np.testing.assert_allclose(pyro_law.log_prob(torch.tensor(drawn)), logs, atol=1e-6)
    assert pyro_law.sample().mean() == pytest.approx(drawn.mean(), abs=0.05)
    values, first, counts = np.unique(drawn, return_index=True, return_counts=True)
    chances, atoms = np.exp(logs[first]), counts > 10
    np.testing.assert_allclose(chances[atoms], counts[atoms] / count, atol=0.01)
    rest = np.trapezoid(chances[~atoms], values[~atoms])
    assert chances[atoms].sum() + rest == pytest.approx(1, abs=0.01)
    # The columns' noise is in doubt, and twice as large on average as its precision says.
    noise = 0.5 if column == "stars" else 1.0
    spread = many.draw(rng.normal(f, np.sqrt(noise - 0.5 + 0.2)), ones, rng)
    predicted = many.at([0]).predict(f[:1], np.array([0.2]), np.ones((1, 2)))
    # In the mean, a value counts as at most its column's range from the median.
    median, most = np.median(spread), np.inf if column == "stars" else whole.columns.ranges[column]
    expected = spread.clip(median - most, median + most).mean()
    assert predicted["mean"] == pytest.approx(expected, abs=0.04)
    assert predicted["sd"] == pytest.approx(spread.std(), rel=0.06)


def stars(cuts, size=250):
    rng = np.random.default_rng(0)
    f = rng.normal(size=(size, 2)) @ rng.normal(size=(2, size)) + rng.normal(size=size)
    frame = pd.DataFrame(np.argwhere(np.ones(f.shape)), columns=["user", "item"])
    frame["rating"] = 1 + np.searchsorted(cuts, rng.normal(f, 0.7).ravel())
    chances = np.diff(norm.cdf([-np.inf, *cuts, np.inf], f.reshape(-1, 1), 0.7))
    return frame, rng.random(len(frame)) < 0.2, chances


def test_uneven_steps_are_learned_and_each_star_gets_its_chance():
    cuts = np.array([-2.0, -1.8, -0.6, -0.2])
    frame, seen, chances = stars(cuts)
    fit = gs.VBPCA(exposure=False).fit(frame[seen])
    learned = np.diff(fit.posterior.likelihood.cuts)
    np.testing.assert_allclose(learned / learned.sum(), np.diff(cuts) / 1.8, atol=0.03)
    assert np.diff(fit.bounds).min() > -1
    plain = gs.VBPCA(likelihood="gaussian", exposure=False).fit(frame[seen])
    ordinal, rounded = (one.probabilities(frame)[[1, 2, 3, 4, 5]] for one in (fit, plain))
    np.testing.assert_allclose(ordinal @ np.arange(1, 6), fit.predict(frame)["mean"])
    assert (
        np.abs(ordinal.to_numpy() - chances).mean()
        < 0.7 * np.abs(rounded.to_numpy() - chances).mean()
    )
    np.testing.assert_allclose(rounded.sum(axis=1), 1)
    np.testing.assert_allclose(ordinal.mean(), chances.mean(axis=0), atol=0.015)


@pytest.mark.usefixtures("short_chains")
@pytest.mark.filterwarnings("ignore::gossamer.errors.ConvergenceWarning")
def test_an_ordinal_fit_scores_by_the_expected_rating():
    frame, seen, _ = stars(np.array([-2.0, -1.8, -0.6, -0.2]), 100)
    fit = gs.VBPCA(2, "ordinal", exposure=False).fit(frame[seen])
    for one in (fit, fit.gibbs(draws=8, chains=1, warmup=5, thin=1)):
        best = one.predict(frame[~seen]).groupby("user")["mean"].nlargest(3)
        np.testing.assert_allclose(one.recommend(n=3, by="value")["score"], best)
    for listed in (one.audience(0, by="value"), one.recommend(candidates=frame[["user", "item"]])):
        pairs = listed[["user", "item"]]
        np.testing.assert_allclose(listed["score"], one.predict(pairs)["mean"])
    assert one.recommend(explore=True)["score"].between(1, 5).all()
    found = one.intervals(pairs)[["score_low", "score", "score_high"]]
    assert found.stack().between(1, 5).all()


def test_ratings_that_do_not_pile_up_stay_gaussian_without_a_trial(monkeypatch):
    monkeypatch.setattr(choosing, "_best", None)
    frame, seen, _ = stars([-3, -1, 1, 3])
    assert gs.VBPCA(exposure=False).fit(frame[seen]).summary()["likelihood"] == "gaussian"


def test_what_is_no_short_scale_is_refused():
    frame = clustered("ratings")
    with pytest.raises(gs.GossamerError, match="no short scale"):
        gs.VBPCA(likelihood="ordinal").fit(frame.assign(value=np.linspace(0, 1, len(frame))))
    with pytest.raises(gs.GossamerError, match="For votes, predict gives"):
        gs.VBPCA(rank=1).fit(clustered("votes")).probabilities([("u0", 7)])


@pytest.mark.usefixtures("short_chains")
@pytest.mark.parametrize("likelihood", ["ordinal", "table"])
def test_the_bound_rises_to_near_pyros_and_the_chain_agrees_with_the_guide(likelihood):
    frame = stars(np.array([-2.5, -1.5, -1, 0, 0.5, 1, 2]), 50)[0]
    if likelihood == "table":
        frame["rating"] += (frame["item"] % 2) * np.random.default_rng(0).gamma(2, 0.2, len(frame))
    fit = gs.VBPCA(3, likelihood, exposure=False).fit(gs.Interactions.from_frame(frame))
    assert np.diff(fit.bounds).min() > -0.1
    torch.manual_seed(0)
    elbo = -TraceMeanField_ELBO(num_particles=20).loss(fit.model(), fit.guide())
    # Pyro integrates the latent values out, and holds a table's noise. Both raise its bound.
    assert 0 < elbo - fit.bounds[-1] < 0.04 * len(frame)
    tree = fit.to_datatree(draws=20)
    observed, drawn = tree["observed_data"]["value"], tree["posterior_predictive"]["value"]
    assert drawn.std().item() == pytest.approx(observed.std().item(), rel=0.03)
    predicted = fit.predict(
        zip(*(observed[f"pair_{s}"].values for s in ("user", "item")), strict=True)
    )
    assert np.abs(drawn.mean(["chain", "draw"]) - predicted["mean"]).mean() < 0.2
