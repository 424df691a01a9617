"""Any likelihood in the compiled sweep and in the chains, with what a user adds to it."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import gossamer as gs
from gossamer.inference.hamiltonian import Hamiltonian, Metric
from gossamer.models.likelihoods import LIKELIHOODS, Likelihood
from gossamer.models.likelihoods.quadrature import expected_terms
from tests.builders import shorten_chains


@given(st.floats(-2, 2), st.floats(0.01, 0.5), st.integers(0, 20))
def test_quadrature_gives_the_poissons_closed_forms(mean, variance, count):
    found = expected_terms(lambda f: count * f - np.exp(f), np.array([mean]), np.array([variance]))
    rate = np.exp(mean + variance / 2)
    np.testing.assert_allclose(
        np.ravel(found), [count - rate, rate, rate - count * mean], 1e-5, 1e-5
    )


def test_hamiltonian_moves_sample_a_gaussian_whose_metric_is_exact():
    precision = np.diag([9.0, 1, 2, 3])
    precision[0, 1:] = precision[1:, 0] = 1.5, -2, 2
    metric = Metric.of(np.array([0]), precision[:, :1], np.diag(precision))
    root, covariance = np.array([metric.coloured(e) for e in np.eye(4)]).T, np.linalg.inv(precision)
    np.testing.assert_allclose(root @ root.T, covariance, atol=1e-9)
    sampler, draws = Hamiltonian(metric, 8, np.random.default_rng(0)), [np.zeros(4)]
    for _ in range(3000):
        draws.append(sampler.move(lambda x: (-x @ precision @ x / 2, -precision @ x), draws[-1]))
    np.testing.assert_allclose(np.cov(np.transpose(draws)), covariance, rtol=0.12)


class Votes(Likelihood):
    unit = "log odds"

    @classmethod
    def start(cls, values, user_noise):
        return cls(LIKELIHOODS["logistic"].start(values, user_noise).offset)

    def distribution(self, f, weight):
        return dist.Bernoulli(logits=f)


def test_a_distribution_alone_fits_and_samples_as_the_logistic_kernels_do(monkeypatch):
    monkeypatch.setitem(LIKELIHOODS, "votes", Votes)
    data = gs.simulate.votes(size_users=40, size_items=40, factors=1, exposure=0, rank=2)
    fits = [gs.VBPCA(2, likelihood=one, exposure=False).fit(data) for one in ("votes", "logistic")]
    ours, theirs = (fit.predict(data)["probability"] for fit in fits)
    assert (ours - theirs).abs().max() < 0.02
    history = data.to_frame()[:30].assign(user="new")
    for asked, pairs in ((fits, data), ([fit.fold_in(history) for fit in fits], history[:9])):
        ours, theirs = (fit.intervals(pairs) for fit in asked)
        assert (ours["score_sd"] / theirs["score_sd"]).median() == pytest.approx(1, abs=0.15)
        assert ((ours["score_low"] - theirs["score_low"]) / theirs["score_sd"]).abs().mean() < 0.35


def planted(noise=None):
    """Odd items are 0.5 higher. Each item has so many ratings that its bias could hide that."""
    rng = np.random.default_rng(0)
    biases = rng.normal(0, 0.3, 40)
    sds = 0.3 if noise is None else noise
    values = rng.normal(0, 0.5, (150, 1)) + biases + sds * rng.normal(size=(150, 40))
    values += 0.5 * (odd := np.arange(40) % 2)
    rows = pd.DataFrame(values).stack().rename_axis(["user", "item"]).rename("rating").reset_index()
    fit = gs.VBPCA(1, likelihood="gaussian", exposure=False, noise="shared").fit(rows)
    return fit, stats.linregress(odd, values.mean(axis=0))


@pytest.mark.parametrize("latent", [True, False])
@pytest.mark.parametrize("law", [dist.Normal, dist.Laplace])
def test_an_added_effect_is_what_a_regression_on_the_items_means_gives(latent, law):
    class Odd(gs.models.VBPCAModel):
        def forward(self, users=None, pairs=None):
            zero = torch.tensor(0.0)
            self.gap = pyro.sample("gap", dist.Normal(zero, 9)) if latent else pyro.param("p", zero)
            return super().forward(users, pairs)

        def distribution(self, f, weight):
            normal = super().distribution(f, weight)
            return law(normal.loc + self.gap * (self.pair_item % 2), normal.scale)

    fit, regression = planted()
    own = fit.refine(fit.model(Odd))
    estimate = own.scorer.own.new["gap"].mean() if latent else own.model().p.item()
    assert own.converged
    assert estimate == pytest.approx(regression.slope, abs=0.03)
    if latent and law is dist.Normal:
        drawn = own.diagnostics().loc["gap"]
        assert drawn["mean"] == pytest.approx(regression.slope, abs=0.04)
        assert drawn["sd"] == pytest.approx(regression.stderr, rel=0.35)


def test_a_parameter_for_each_item_converges_with_the_rest():
    class Noisy(gs.models.VBPCAModel):
        def distribution(self, f, weight):
            sds = pyro.param("sds", torch.ones(self.n_items), dist.constraints.positive)
            return dist.Normal(super().distribution(f, weight).loc, sds[self.pair_item])

    fit, _ = planted(true := np.geomspace(0.1, 1, 40))
    own = fit.refine(fit.model(Noisy))
    assert own.converged
    np.testing.assert_allclose(own.model().sds.detach(), true, rtol=0.25)


class Centred(gs.models.VBPCAModel):
    def distribution(self, f, weight):
        return super().distribution(f - f.mean(), weight)


class HeavyUsers(gs.models.GaussianVertices):
    def distribution(self, mean, sd):
        return dist.StudentT(3.0, mean, sd).to_event(1)


class Heavy(gs.models.VBPCAModel):
    def __init__(self, posterior, data):
        super().__init__(posterior, data)
        self.users = HeavyUsers("user", posterior.users, ard=False)


class Shrunk(gs.models.VBPCAModel):
    def distribution(self, f, weight):
        pyro.param("share", torch.tensor(0.9), constraint=dist.constraints.unit_interval)
        return dist.Normal(super().distribution(f, weight).loc, 0.1 * pyro.param("share"))


class Subsampled(gs.models.VBPCAModel):
    def forward(self, users=None, pairs=None):
        with pyro.plate("extra", 97, subsample_size=10):
            pyro.sample("z", dist.Normal(0.0, 1.0))
        return super().forward(users, pairs)


@pytest.mark.filterwarnings("ignore::gossamer.errors.ConvergenceWarning")
def test_each_model_gets_the_engine_that_can_take_it():
    fit, _ = planted()
    refined = [fit.refine(fit.model(one), max_steps=8) for one in (Centred, Heavy, Shrunk)]
    assert [one.engine for one in refined] == ["svi", "svi", "cavi"]
    assert 0.9 < refined[2].model().share <= 1
    with pytest.raises(gs.GossamerError, match="subsample"):
        fit.refine(fit.model(Subsampled))


@pytest.mark.filterwarnings("ignore::gossamer.errors.ConvergenceWarning")
def test_a_changed_prior_has_effects_by_either_sampler(monkeypatch):
    shorten_chains(monkeypatch)
    plain, regression = planted()
    items = pd.DataFrame({"item": range(40), "odd": np.arange(40) % 2})
    fit = plain.settings.fit(plain.seen, item_covariates=items)
    own = fit.refine(fit.model(Heavy), max_steps=8)
    for one in (own, own.sample(draws=8, warmup=4, max_tree_depth=2)):
        assert one.effects()["mean"].item() == pytest.approx(regression.slope, abs=0.08)
    assert "item_effect" in own.to_datatree(users=[0])["posterior"]
    with pytest.raises(gs.GossamerError, match="the fit that it came from"):
        own.fold_in([], users=["idle"]).effects()


def test_a_hierarchy_of_users_slopes_keeps_its_spread():
    rng = np.random.default_rng(0)
    x, slopes = rng.normal(size=(120, 20)), rng.normal(0.5, 0.3, (120, 1))
    rows = pd.DataFrame(slopes * x + rng.normal(0, 0.5, x.shape)).stack().rename("rating")
    fit = gs.VBPCA(1, likelihood="gaussian", exposure=False, noise="shared").fit(
        rows.rename_axis(["user", "item"]).reset_index()
    )

    class Slopes(gs.models.VBPCAModel):
        def __init__(self, posterior, data):
            super().__init__(posterior, data)
            self.usual = pyro.nn.PyroSample(dist.Normal(0.0, 1.0))  # first read among the edges

        def forward(self, users=None, pairs=None):
            spread = pyro.sample("spread", dist.HalfNormal(1.0))
            with pyro.plate("people", self.n_users):
                self.slope = pyro.sample("slope", dist.Normal(0.0, spread))
            return super().forward(users, pairs)

        def distribution(self, f, weight):
            normal, user = super().distribution(f, weight), self.pair_user
            shift = (self.usual + self.slope[user]) * torch.tensor(x)[user, self.pair_item]
            return dist.Normal(normal.loc + shift, normal.scale)

    drawn = fit.refine(fit.model(Slopes)).to_datatree(draws=50)["posterior"]
    assert drawn["spread"].mean() == pytest.approx(slopes.std(), abs=0.04)
    assert drawn["usual"].mean() == pytest.approx(slopes.mean(), abs=0.04)
