import json

import numpy as np
import pytest
import xarray as xr

import gossamer as gs
from gossamer.data.sampling import SPLIT_USERS, id_uniforms, k_core
from gossamer.evaluation.degrees import degree_check, heldout_degree_check


def fitted(data, sigma=None):
    return gs.SparseNMF(10, 1, sigma, sigma, shape_users=0.1, shape_items=0.1).fit(data)


@pytest.fixture(scope="module", params=["counts", "binary"])
def halves(request):
    data = gs.simulate.graphex(0.3, 0.5, 200, 150, kind=request.param)
    first = id_uniforms(data.users, 0, SPLIT_USERS)[data.user_codes] < 0.5
    return data.select(first), data.select(~first)


@pytest.fixture(scope="module")
def small():
    return fitted(gs.simulate.votes(size_users=40, size_items=40))


def test_the_true_model_passes_both_checks(halves):
    fit = fitted(halves[0])
    replicate, heldout = degree_check(fit), heldout_degree_check(fit, halves[1])
    assert replicate.passed
    assert heldout.passed
    assert heldout.items.distance < (0.08 if fit.binary else 0.05)
    np.testing.assert_allclose(replicate.table["mean"], replicate.table["observed"], rtol=0.05)
    if fit.binary:
        assert heldout.items.predicted_edges.mean() == pytest.approx(len(halves[1]), rel=0.002)


def test_the_dense_model_fails_both_checks_on_sparse_data(halves):
    fit = fitted(halves[0], sigma=-0.1)
    for check in (degree_check(fit), heldout_degree_check(fit, halves[1])):
        assert not check.passed
        assert "items have degree 1" in check.verdict
        assert check.table.loc["item_share_degree_1", "tail"] < 0.01


def test_the_dense_model_passes_on_dense_data():
    assert degree_check(fitted(gs.simulate.graphex(-0.5, -0.5, 100, 100), sigma=-0.5)).passed


def test_a_core_fails_and_the_verdict_names_the_filter():
    check = degree_check(fitted(k_core(gs.simulate.graphex(0.5, 0.5, 80, 80, kind="binary"), 3)))
    assert not check.passed
    assert "degree below 3 are missing" in check.verdict


def test_the_result_goes_to_netcdf_arviz_json_and_text(small, tmp_path):
    import arviz_stats

    check = degree_check(small, draws=50)
    check.datatree.to_netcdf(tmp_path / "check.nc", engine="h5netcdf")
    tree = xr.open_datatree(tmp_path / "check.nc", engine="h5netcdf")
    assert tree["observed_data"]["item_degrees"].sum() == small.seen.n_items
    assert tree["observed_data"]["edges"] == len(small.seen)
    interval = arviz_stats.eti(tree, prob=0.9, group="posterior_predictive")
    np.testing.assert_allclose(interval["items"], check.table.loc["items", ["low", "high"]])
    assert json.loads(json.dumps(check.to_dict(), allow_nan=False))["passed"] is check.passed
    assert str(check).splitlines()[0] == check.verdict
    assert "<table" in check._repr_html_()


def test_the_seed_sets_the_draws(small, tmp_path):
    small.save(tmp_path / "fit.nc")
    first = degree_check(small).to_dict()
    assert first == degree_check(gs.load(tmp_path / "fit.nc")).to_dict()
    assert first != degree_check(small, seed=1).to_dict()


@pytest.mark.parametrize("shape", [(1, 1), (1, 50), (4, 3)])
def test_tiny_data_says_how_little_it_shows(shape):
    check = degree_check(gs.SparseNMF().fit(np.ones(shape)))
    assert np.isfinite(check.table.to_numpy()).all()
    assert "so little data" in check.verdict or not check.passed


def test_what_cannot_be_checked_is_refused(small):
    with pytest.raises(gs.GossamerError, match="SparseNMF"):
        degree_check(gs.Popularity().fit(small.seen.binary()))
    with pytest.raises(gs.GossamerError, match="fold_in"):
        degree_check(small.fold_in([("new", 0, 1)]))
    with pytest.raises(gs.GossamerError, match="must be new"):
        heldout_degree_check(small, small.seen)
    with pytest.raises(gs.GossamerError, match="draws"):
        degree_check(small, draws=3)
