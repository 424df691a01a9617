import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit, gammaincc

import gossamer as gs
from gossamer.data.sampling import sample_items, sample_users
from gossamer.models.ggp.process import GGP
from gossamer.models.simulate.atoms import Envelope


def statistics(data):
    ones = (data.user_degrees == 1).sum(), (data.item_degrees == 1).sum()
    return data.n_users, data.n_items, len(data), data.values.sum(), *ones, data.item_degrees.max()


def least_p_value(first, second):
    return stats.ks_2samp(first, second, axis=0, method="asymp").pvalue.min()


@pytest.mark.parametrize(("side", "sample"), [("users", sample_users), ("items", sample_items)])
def test_a_p_sample_is_distributed_as_a_smaller_graph(side, sample):
    def draw(size, seed):
        sizes = {"size_users": 20, "size_items": 20, f"size_{side}": size}
        return gs.simulate.graphex(0.3, 0.1, rank=3, seed=seed, **sizes)

    sampled = [statistics(sample(draw(50, seed), 0.4, seed)) for seed in range(150)]
    smaller = [statistics(draw(20, 1000 + seed)) for seed in range(150)]
    wrong = [statistics(draw(26, 2000 + seed)) for seed in range(150)]
    assert least_p_value(sampled, smaller) > 0.005
    assert least_p_value(sampled, wrong) < 1e-4


def test_a_dense_process_matches_a_pair_by_pair_simulation():
    def by_pairs(rng):
        def side(sigma, tau, size):
            count = rng.poisson(size * tau**sigma / -sigma)
            return rng.gamma(-sigma, 1 / tau, (count, 1)) * rng.gamma(0.5, 2, (count, 2))

        counts = rng.poisson(side(-0.5, 2, 30) @ side(-1, 1, 25).T).astype(float)
        counts = counts[counts.any(1)][:, counts.any(0)]
        return gs.Interactions.from_matrix(np.where(counts > 0, counts, np.nan), kind="counts")

    rng, shapes = np.random.default_rng(0), {"shape_users": 0.5, "shape_items": 0.5}
    ours = [
        statistics(gs.simulate.graphex(-0.5, -1, 30, 25, 2, seed=seed, tau_users=2, **shapes))
        for seed in range(200)
    ]
    assert least_p_value(ours, [statistics(by_pairs(rng)) for _ in range(200)]) > 0.005


@pytest.mark.parametrize("sigma", [-3, -0.001, 0, 0.4, 0.9])
def test_atoms_and_dust_have_the_levy_measure(sigma):
    prior = GGP(sigma, 2.0, 20_000, 1.0, 1.0)
    atoms = Envelope(prior, GGP(0, 1, 1, 1, 1), 1).draw(np.random.default_rng(0))
    total = prior.size * 2.0 ** (sigma - 1)
    assert atoms.mass[0] == pytest.approx(total, rel=0.1)
    above = atoms.popularity[atoms.popularity > 0.25].sum()
    assert above == pytest.approx(total * gammaincc(1 - sigma, 0.5), rel=0.06)


@pytest.mark.parametrize("sigma", [-0.5, 0.0, 0.7])
def test_the_vertices_seen_are_as_many_as_the_process_expects(sigma):
    data, truth = gs.simulate.graphex(sigma, -2, 1000, 10, 2, shape_items=5, return_truth=True)
    expected = 1000 * truth.users.prior.unseen(truth.items.weights.sum(axis=0))[0]
    assert abs(data.n_users - expected) < 4 * expected**0.5


@pytest.mark.parametrize("simulate", [gs.simulate.graphex, gs.simulate.graphon])
def test_the_truth_lines_up_with_the_ids(simulate):
    sizes = (0.2, 0.2, 30, 30) if simulate is gs.simulate.graphex else (200, 100, 0.5)
    data, truth = simulate(*sizes, kind="counts", return_truth=True)
    rates, counts = truth.users.weights @ truth.items.weights.T, data.matrix.toarray()
    busy = rates > 1
    assert np.mean((counts - rates)[busy] ** 2 / rates[busy]) == pytest.approx(1, abs=0.12)
    same = simulate(*sizes, kind="counts")
    assert (same.matrix != data.matrix).nnz == 0
    assert (truth.users.popularity > 0).all()


def test_a_graphon_keeps_its_density_as_it_grows_and_a_sparse_graph_does_not():
    def density(data):
        return len(data) / data.n_users / data.n_items

    small, large = (density(gs.simulate.graphon(n, n)) for n in (400, 1600))
    assert large == pytest.approx(small, rel=0.1)
    small, large = (density(gs.simulate.graphex(0.5, 0.5, size, size)) for size in (20, 80))
    assert large < small / 2


@given(st.floats(-3, 0.9), st.floats(-3, 0.9), st.integers(1, 4), st.integers(0, 99))
def test_any_graph_is_well_formed(sigma_users, sigma_items, rank, seed):
    shapes = {"shape_users": 1, "shape_items": 1}
    data = gs.simulate.graphex(sigma_users, sigma_items, 30, 30, rank, "binary", seed, **shapes)
    assert data.user_degrees.all()
    assert data.item_degrees.all()
    assert data.matrix.has_canonical_format
    assert (data.values == 1).all()


def test_votes_follow_their_planted_odds():
    data, truth = gs.simulate.votes(size_users=100, size_items=100, share_up=0.7, return_truth=True)
    chances, up = expit(truth.scores(data.user_codes, data.item_codes)), data.values > 0
    assert set(data.values) == {-1, 1}
    assert up.mean() == pytest.approx(0.7, abs=0.01)
    for part in (chances < 0.3, chances > 0.9):
        assert up[part].mean() == pytest.approx(chances[part].mean(), abs=0.015)


def test_ratings_are_their_planted_scores_plus_noise():
    sizes = {"size_users": 60, "size_items": 60}
    data, truth = gs.simulate.ratings(scale=None, noise=0.3, return_truth=True, **sizes)
    errors = data.values - truth.scores(data.user_codes, data.item_codes)
    assert errors.std() == pytest.approx(0.3, rel=0.03)
    assert set(gs.simulate.ratings(**sizes).values) == {1, 2, 3, 4, 5}


@pytest.mark.parametrize(
    ("simulate", "settings", "cause"),
    [
        ("graphex", {"sigma_users": 1}, "sigma_users"),
        ("graphex", {"sigma_items": float("nan")}, "sigma_items"),
        ("graphex", {"size_items": 0}, "size_items"),
        ("graphex", {"kind": "votes"}, "kind"),
        ("graphex", {"seed": -1}, "seed"),
        ("graphex", {"size_users": 1e9, "size_items": 1e9}, "memory"),
        ("graphex", {"size_users": 1e-6, "size_items": 1e-6}, "no edges"),
        ("graphon", {"n_users": 0}, "n_users"),
        ("votes", {"share_up": 1}, "share_up"),
        ("votes", {"exposure": 2}, "exposure"),
        ("ratings", {"mean": 9}, "mean"),
    ],
)
def test_bad_settings_are_named(simulate, settings, cause):
    with pytest.raises(gs.GossamerError, match=cause):
        getattr(gs.simulate, simulate)(**settings)
