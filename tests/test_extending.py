"""A likelihood and a model from outside the package, as docs/contributing.md adds them."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import gossamer as gs
from gossamer.cli import main
from gossamer.estimators import MODELS
from gossamer.models.likelihoods import LIKELIHOODS, Logistic
from gossamer.models.likelihoods.base import Likelihood
from tests.builders import interactions

PAGE = (Path(__file__).parents[1] / "docs" / "contributing.md").read_text()


@pytest.fixture
def added(tmp_path, monkeypatch):
    """Run the page's examples, and take what they add out of the tables again."""
    monkeypatch.chdir(tmp_path)
    models, likelihoods, names = list(MODELS), dict(LIKELIHOODS), {"__name__": __name__}
    exec("\n".join(re.findall(r"^```python\n(.*?)^```", PAGE, re.M | re.S)), names)
    yield names
    MODELS[:] = models
    for name in LIKELIHOODS.keys() - likelihoods.keys():
        del LIKELIHOODS[name]


def survives_saving(fit, data):
    fit.save("model.nc")
    history = data.to_frame().head(20)
    loaded = gs.load("model.nc")
    pd.testing.assert_frame_equal(loaded.predict(data), fit.predict(data))
    pd.testing.assert_frame_equal(*(one.fold_in(history).recommend() for one in (loaded, fit)))


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_a_new_likelihood(added, covariance):
    data = interactions("counts", density=1.5)
    model = gs.VBPCA(3, "log-counts", covariance)
    fit = model.fit(data)
    assert np.corrcoef(fit.predict(data)["mean"], data.values)[0, 1] > 0.5
    survives_saving(fit, data)
    assert np.isfinite(fit.to_datatree(draws=5)["log_likelihood"]["value"]).all()
    ratings = gs.Interactions.from_frame(data.to_frame(), kind="ratings", missing=[])
    assert gs.evaluation.compare(ratings, [model, gs.ItemMean()]).index[0] == "VBPCA"


def test_a_new_likelihood_has_the_bound_of_its_pyro_model(added):
    from pyro.infer import TraceMeanField_ELBO

    fit = gs.VBPCA(2, "log-counts", exposure=False).fit(interactions("counts", users=40, items=20))
    elbo = -TraceMeanField_ELBO(num_particles=100).loss(fit.model(), fit.guide())
    assert elbo == pytest.approx(fit.bounds[-1], rel=0.02)


def test_the_general_edge_step_equals_a_kernel(monkeypatch):
    data, model = interactions("votes"), gs.VBPCA(3, exposure=False, max_sweeps=10, tol=0)
    fused = model.fit(data)
    monkeypatch.setattr(Logistic, "sum_edges", Likelihood.sum_edges)
    pd.testing.assert_frame_equal(model.fit(data).predict(data), fused.predict(data), atol=1e-3)


def test_a_new_model(added):
    data = interactions("ratings")
    assert "UserMean" in gs.evaluation.compare(data).index
    survives_saving(added["UserMean"](3.0).fit(data), data)
    gs.data.write_table(data, "ratings.csv")
    with pytest.raises(SystemExit) as stopped:
        main(["fit", "ratings.csv", "--model", "user-mean", "-o", "mine.nc"])
    assert not stopped.value.code
    assert gs.load("mine.nc").settings == added["UserMean"]()


@pytest.mark.parametrize("entry", MODELS, ids=lambda entry: entry.label)
def test_settings_can_be_cloned(entry):
    assert clone(entry.settings) == entry.settings


def test_a_members_settings_can_be_changed():
    assert gs.Blend().set_params(nmf__rank=3, nmf__starts=2) == gs.Blend(gs.SparseNMF(3, 2))
