"""The Pyro models and guides, held against the closed forms of coordinate ascent."""

import subprocess
import sys
from functools import cache
from itertools import combinations

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from pyro.infer import SVI, Predictive, Trace_ELBO, TraceMeanField_ELBO
from scipy import integrate, stats

import gossamer as gs
from gossamer.inference.pyro import products
from gossamer.models.vbpca.distributions import IndependentNormal, ShearedNormal

USERS, ITEMS = 24, 16
VBPCA = {
    "gaussian full": {"kind": "ratings", "noise": "shared"},
    "gaussian diagonal weighted": {"kind": "ratings", "covariance": "diagonal"},
    "gaussian full weighted covariates": {"kind": "ratings", "covariates": True},
    "gaussian without user bias": {"kind": "ratings", "user_bias": False, "noise": "shared"},
    "logistic full exposure": {"kind": "votes", "exposure": True},
    "logistic diagonal": {"kind": "votes", "covariance": "diagonal", "user_bias": False},
}
CASES = [*VBPCA, "counts", "binary"]


@cache
def fitted(case):
    rng = np.random.default_rng(1)
    if case not in VBPCA:
        counts = rng.poisson(rng.gamma(0.6, 1, (USERS, 2)) @ rng.gamma(0.6, 1.5, (2, ITEMS)))
        data = gs.Interactions.from_matrix(np.where(counts, counts, np.nan), kind="counts")
        shapes = {"shape_users": 0.8, "shape_items": 0.6}
        return gs.SparseNMF(2, 1, 0.3, -0.2, likelihood=case, tol=0, **shapes).fit(data)
    options = {"exposure": False, **VBPCA[case]}
    kind, covariates = options.pop("kind"), options.pop("covariates", False)
    trait = rng.normal(size=ITEMS)
    f = 1.5 * rng.normal(size=(USERS, 2)) @ rng.normal(size=(2, ITEMS)) + trait
    f += rng.normal(size=(USERS, 1))
    if kind == "votes":
        values = np.sign(f + rng.logistic(size=f.shape)) * (rng.random(f.shape) < 0.95)
    else:
        values = 3 + 2 * f + rng.normal(size=f.shape) * rng.uniform(0.7, 2.5, (USERS, 1))
    values[rng.random(f.shape) < 0.2] = np.nan
    table = pd.DataFrame({"item": range(ITEMS), "trait": trait}) if covariates else None
    data = gs.Interactions.from_matrix(values, kind=kind)
    options["likelihood"] = "logistic" if kind == "votes" else "gaussian"
    return gs.VBPCA(2, max_sweeps=200, tol=0, **options).fit(data, item_covariates=table)


def pyro_pair(case):
    fit = fitted(case)
    return fit.model(), fit.guide() if case in VBPCA else fit.guide(allocate=True)


def elbo(model, guide, particles, *arguments, kind=TraceMeanField_ELBO):
    estimator = kind(particles, max_plate_nesting=1, vectorize_particles=True)
    return -estimator.differentiable_loss(model, guide, *arguments)


@pytest.fixture(autouse=True)
def _seeded():
    torch.set_num_threads(1)
    torch.manual_seed(0)


@pytest.mark.parametrize("case", CASES)
def test_every_site_has_its_shape(case):
    fit, (model, guide) = fitted(case), pyro_pair(case)
    users, items = fit.seen.n_users, fit.seen.n_items
    edges = ((len(fit.seen.without_passes()),), ())
    if case in VBPCA:
        size, posterior = fit.rank + 1, fit.posterior
        latent = {
            "user_coefficients": ((size,), posterior.users.features.shape[1:]),
            "user_vector": ((users,), (size,)),
            "item_coefficients": ((size,), posterior.items.features.shape[1:]),
            "item_vector": ((items,), (size,)),
        }
        latent |= {"user_weight": ((users,), ())} if posterior.likelihood.weighted else {}
        in_model, in_guide = {"f": edges, "value": edges}, {}
    else:
        latent = {"user_popularity": ((users,), ()), "user_affinity": ((users,), (2,))}
        latent |= {"item_popularity": ((items,), ()), "item_affinity": ((items,), (2,))}
        in_model = {"rate": edges, "value": edges, "not_silent": (edges[0], (0,))}
        in_model |= {"user_silence": ((users,), (0,)), "item_silence": ((items,), (0,))}
        in_model |= {f"unseen_{name}": ((), (0,)) for name in ("users", "items", "silence")}
        in_guide = {"allocation": (edges[0], (0,))}
    for program, own in ((model, in_model), (guide, in_guide)):
        trace = pyro.poutine.util.prune_subsample_sites(pyro.poutine.trace(program).get_trace())
        sites = {name: site for name, site in trace.nodes.items() if site["type"] == "sample"}
        shapes = {name: (s["fn"].batch_shape, s["fn"].event_shape) for name, s in sites.items()}
        assert shapes == latent | own


@pytest.mark.parametrize(
    ("case", "kind"),
    [(case, TraceMeanField_ELBO) for case in CASES] + [(case, Trace_ELBO) for case in CASES[::2]],
)
def test_the_closed_form_bound_is_pyros_elbo(case, kind):
    model, guide = pyro_pair(case)
    with torch.no_grad():
        estimates = [elbo(model, guide, 200, kind=kind).item() for _ in range(12)]
    error = stats.sem(estimates)
    assert error < 0.5
    # The logistic bound takes f as normal, which a product of uncertain factors only nearly is.
    slack = 0.005 * len(fitted(case).seen) * case.startswith("logistic")
    assert abs(np.mean(estimates) - fitted(case).bounds[-1]) < 4.5 * error + slack


def largest_gradient(model, guide, slack=0.02):
    """Return the largest entry of the gradient, in standard errors beyond `slack` nats."""
    parameters = list(guide.parameters())
    parts = [torch.autograd.grad(elbo(model, guide, 40), parameters) for _ in range(20)]
    gradients = np.array([torch.cat([each.flatten() for each in part]) for part in parts])
    return ((np.abs(gradients.mean(axis=0)) - slack) / (stats.sem(gradients) + 1e-9)).max()


@pytest.mark.parametrize("case", CASES)
def test_the_gradient_vanishes_at_the_fit_and_not_beside_it(case):
    model, guide = pyro_pair(case)
    assert largest_gradient(model, guide, 0.1 if case.startswith("logistic") else 0.02) < 5.5
    with torch.no_grad():
        for parameter in guide.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    assert largest_gradient(model, guide) > 11


@pytest.mark.parametrize("case", ["gaussian diagonal weighted", "logistic full exposure", "binary"])
def test_the_minibatch_elbo_is_unbiased(case):
    model, guide = pyro_pair(case)
    draw = pyro.poutine.trace(guide).get_trace()
    latent = {name: draw.nodes[name]["value"] for name in draw.stochastic_nodes}
    latent = {name: value for name, value in latent.items() if value.is_floating_point()}
    local = {"user_vector", "user_weight", "user_popularity", "user_affinity"}

    def estimate(users):
        rows = slice(None) if users is None else users
        values = {name: value[rows] if name in local else value for name, value in latent.items()}
        joint, own = (
            pyro.poutine.trace(pyro.condition(program, values)).get_trace(users).log_prob_sum()
            for program in (model, guide)
        )
        return (joint - own).item()

    # With the draw held fixed, the mean over equally likely batches is exact.
    order = torch.randperm(model.n_users)
    batches = [estimate(order.roll(shift)[:5]) for shift in range(model.n_users)]
    assert np.std(batches) > 1
    assert np.mean(batches) == pytest.approx(estimate(None), rel=1e-9)


@pytest.mark.parametrize("case", CASES)
def test_the_guide_has_the_fits_parameters_under_their_names(case):
    fit, (model, guide) = fitted(case), pyro_pair(case)
    back = guide.posterior(model)
    names = ("mean", "spread") if case in VBPCA else ("counts", "popularity", "other_mass")
    for side in ("users", "items"):
        sources = [getattr(holder, side) for holder in (fit.posterior, back, guide)]
        pinned = side == "users" and not VBPCA.get(case, {}).get("user_bias", True)
        for name in names:
            arrays = [torch.as_tensor(getattr(each, name)).detach() for each in sources]
            for one, other in combinations(arrays[: 2 if pinned else 3], 2):
                np.testing.assert_allclose(one, other, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("case", ["gaussian full weighted covariates", "counts"])
def test_stock_pyro_tools_work_and_leave_the_parameter_store_alone(case):
    model, guide = fitted(case).model(), fitted(case).guide()
    with pyro.get_param_store().scope():
        pyro.param("mine", torch.ones(1))
        before = [each.clone() for each in guide.parameters()]
        SVI(model, guide, pyro.optim.Adam({"lr": 0.01}), TraceMeanField_ELBO()).step()
        assert not any(map(torch.equal, before, guide.parameters()))
        drawn = Predictive(model, guide=guide, num_samples=50)(pairs=model.pairs)["value"]
        assert "user_silence" in (source := pyro.render_model(model).source) or "user_v" in source
        assert list(pyro.get_param_store()) == ["mine"]
    assert drawn.std(0).median() > 0.3
    assert np.corrcoef(drawn.mean(0), model.edge_value)[0, 1] > 0.7


def test_pairs_of_unknown_ids_are_refused():
    with pytest.raises(gs.GossamerError, match="that the fit knows"):
        pyro.poutine.trace(fitted("counts").model())(pairs=([0, -1], [0, 0]))


def test_the_exact_divergences_equal_independent_ones():
    root, sd = torch.randn(3, 3).tril() + 3 * torch.eye(3), torch.rand(3) + 0.5
    guide = dist.MultivariateNormal(torch.randn(3), scale_tril=root)
    ours = torch.distributions.kl_divergence(
        guide, IndependentNormal(dist.Normal(torch.ones(3), sd), 1)
    )
    stock = torch.distributions.kl_divergence(
        guide, dist.MultivariateNormal(torch.ones(3), torch.diag(sd**2))
    )
    assert ours.item() == pytest.approx(stock.item(), rel=1e-5)

    def integrand(x):
        intensity = 7 * stats.gamma.pdf(x, 0.6, scale=1 / 2) / x / 2**0.6
        return stats.gamma.pdf(x, 3, scale=2) * np.log(stats.gamma.pdf(x, 3, scale=2) / intensity)

    ours = torch.distributions.kl_divergence(
        dist.Gamma(3.0, 0.5), gs.models.LevyMeasure(0.4, 2.0, 7.0)
    )
    assert ours.item() == pytest.approx(integrate.quad(integrand, 0, 100)[0], rel=1e-4)


def test_a_plain_fit_and_its_data_tree_load_no_torch():
    script = (
        "import sys, numpy as np, gossamer as gs, gossamer.models.ggp;"
        "from gossamer.serving.bayesian import old_arviz;"
        "old_arviz.accept_trees = lambda: None;"  # ArviZ takes seconds to load
        "gs.VBPCA(2, tol=0, max_sweeps=3).fit(np.random.default_rng(0).normal(size=(9, 8)))"
        ".to_datatree(); assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_sheared_normal_is_torchs_multivariate_normal(monkeypatch):
    monkeypatch.setattr(products, "_LEAST_NUMBERS", 0)
    loc, scale, shear = parts = (torch.rand(3, 5, 3, dtype=torch.float64) + 0.3).requires_grad_()
    root = torch.eye(3).repeat(5, 1, 1).double()
    root[:, [1, 2, 2], [0, 0, 1]] = shear

    def answers(law):
        torch.manual_seed(0)
        drawn, several = law.rsample(), law.expand([2, 5]).rsample()
        values = [drawn, several, *map(law.log_prob, (drawn, several)), law.variance, law.entropy()]
        return values, [
            torch.autograd.grad(v.sin().sum(), parts, retain_graph=True) for v in values
        ]

    theirs = dist.MultivariateNormal(loc, scale_tril=scale[..., None] * root)
    torch.testing.assert_close(answers(ShearedNormal(loc, scale, shear)), answers(theirs))


def test_compiled_products_have_the_values_and_derivatives_of_gathered_rows(monkeypatch):
    monkeypatch.setattr(products, "_LEAST_NUMBERS", 0)
    torch.manual_seed(0)
    left, right = (torch.randn(n, 3, dtype=torch.float64, requires_grad=True) for n in (6, 4))
    rows, columns = torch.randint(6, [15]), torch.randint(4, [15])

    def across(left, right):
        return products.pair_products(left, rows, right, columns)

    torch.testing.assert_close(across(left, right), (left[rows] * right[columns]).sum(-1))
    assert torch.autograd.gradcheck(across, (left, right))
    assert torch.autograd.gradgradcheck(across, (left, right))
    with pytest.raises(IndexError):
        across(left[:2], right)
