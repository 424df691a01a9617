"""Each kernel against the plain NumPy version of its equation."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numba import njit
from scipy import sparse, special

from gossamer.inference.graph import Edges, cut
from gossamer.inference.kernels import elementary
from gossamer.inference.kernels.edges import rounded
from gossamer.inference.kernels.simd import LANES, load, padded, padded_zeros, store
from gossamer.inference.ranking import Catalogue, dots, top_of_pairs
from gossamer.models.ggp.process import GGP
from gossamer.models.likelihoods import Gaussian, Logistic
from gossamer.models.nmf import ascent as nmf
from gossamer.models.vbpca.ascent import gaussians
from gossamer.models.vbpca.gaussians import Step, Vertices
from gossamer.models.vbpca.gibbs import DrawnSide
from gossamer.models.vbpca.posterior import VertexPrior

seeds = st.integers(0, 10**6)


def graph(rng, rows, columns, values):
    """A dense table with empty and full rows, and its edges."""
    table = rng.choice(values, (rows, columns))
    table = table * (rng.random((rows, columns)) < rng.choice([0, 0.1, 0.5, 1], (rows, 1)))
    return table, Edges.of(sparse.csr_array(table))


def test_vector_functions_match_scipy():
    @njit
    def run(x, out):
        for at in range(0, x.shape[1], LANES):
            lanes, length = load(x, at), x.shape[1]
            digamma, lgamma = elementary.digamma_and_lgamma(lanes)
            store(out, at, digamma)
            store(out, length + at, lgamma)
            store(out, 2 * length + at, elementary.log(lanes))
            store(out, 3 * length + at, elementary.one_minus_exp(lanes))
            store(out, 4 * length + at, elementary.exp(elementary.log(lanes)))

    x, out = padded(np.geomspace(1e-4, 1e9, 1600)[None]), padded_zeros(5, 1600)
    run(x, out)
    x = x[0].astype(float)
    expected = special.digamma(x), special.gammaln(x), np.log(x)
    np.testing.assert_allclose(out[:3], expected, rtol=1e-6, atol=2e-6)
    np.testing.assert_allclose(out[3:], [-np.expm1(-x), x], rtol=3e-6)


@given(seeds, st.sampled_from([1, 5, 16, 40]), st.booleans())
def test_nmf_statistics(seed, rank, binary):
    rng = np.random.default_rng(seed)
    table, edges = graph(rng, 23, 70, [1.0] if binary else [1.0, 2.0, 9.0])
    own, other = rng.gamma(0.5, 0.3, (23, rank)) + 1e-4, rng.gamma(0.5, 1, (70, rank)) + 1e-4
    sums = padded_zeros(23, rank) + 5
    bound = nmf.statistics(edges, binary, padded(own), padded(other), sums)
    rate = own @ other.T
    weights = table / (-np.expm1(-rate) if binary else rate)
    terms = table * np.log(np.expm1(rate) if binary else rate)
    np.testing.assert_allclose(sums[:, :rank], weights @ other, rtol=1e-5)
    assert bound == pytest.approx(terms.sum(), rel=1e-5, abs=1e-3)


@pytest.mark.parametrize("rank", [5, 32, 40, 64, 75])
def test_rounded_neighbours_are_read_as_their_nearest_bfloat16(rank):
    import torch

    rng = np.random.default_rng(rank)
    _, edges = graph(rng, 23, 70, [1.0, 2.0])
    own, other = (padded(rng.gamma(0.5, 1, (count, rank)) + 1e-4) for count in (23, 70))
    nearest = padded(torch.tensor(other).bfloat16().float().numpy())
    sums, expected = padded_zeros(23, rank), padded_zeros(23, rank)
    bound = nmf.statistics(edges, False, own, rounded(other), sums)
    assert bound == pytest.approx(nmf.statistics(edges, False, own, nearest, expected), rel=1e-5)
    np.testing.assert_allclose(sums, expected, rtol=1e-5)


@pytest.mark.parametrize("users", [True, False])
@pytest.mark.parametrize("rank", [0, 3, 14, 16, 31])
def test_a_chains_vertices_are_drawn_about_their_conditional_means(rank, users):
    rng = np.random.default_rng(rank)
    table, edges = graph(rng, 23, 70, [-1.0, 0.5, 2.0])
    start, theirs = rng.normal(size=(23, rank + 1)), rng.normal(size=(70, rank + 1))
    features, weights = rng.normal(size=(23, 2)).astype("f4"), rng.gamma(4, 1, 23 if users else 70)
    given = rng.gamma(4, 0.1, rank + 1), rng.normal(size=(2, rank + 1)), np.ones((2, 2)), np.eye(2)
    prior, likelihood = VertexPrior(*given, widening=0.7), Gaussian(0.3, noise=2.0)
    sides = [DrawnSide(start, features, edges, users=users) for _ in range(2)]
    for side, relaxation in zip(sides, (0.6, -0.6), strict=True):  # the noise is the same
        side.relaxation, other = relaxation, Vertices(theirs, users=not users)
        squares, crosses, _ = side.draw(other, prior, likelihood, weights, np.random.default_rng(0))
    found = start - (sides[0].values() - sides[1].values()) / 1.2

    z = np.column_stack([theirs[:, :-1], np.ones(70)])
    edge = (table != 0) * (weights[:, None] if users else weights) / 2
    spreads = prior.spreads(side.thinness)
    pulls = 1 / (prior.variances * spreads)
    precision = np.einsum("ij,ja,jb->iab", edge, z, z) + pulls[..., None] * np.eye(rank + 1)
    linear = edge * (table - 0.3 - theirs[:, -1]) @ z + pulls * (features @ prior.coefficients)
    np.testing.assert_allclose(
        found, np.linalg.solve(precision, linear[..., None])[..., 0], atol=1e-3
    )
    np.testing.assert_allclose(squares, (side.values() ** 2 / spreads).sum(axis=0), rtol=1e-4)
    np.testing.assert_allclose(crosses, features.T @ (side.values() / spreads), atol=1e-3)


@given(seeds, st.sampled_from([1, 5, 33]), st.sampled_from([-1.0, 0.0, 0.6]), st.booleans())
def test_nmf_update(seed, rank, sigma, exact):
    rng = np.random.default_rng(seed)
    prior, mass = GGP(sigma, 1.3, 10.0, 0.2, 0.4), rng.gamma(2, 2, rank)
    counts = rng.dirichlet(np.full(rank, 0.3), 40) * rng.integers(1, 300, (40, 1))
    counts[::7] = 0
    vertices = nmf.Vertices.starting_from(np.full((40, rank), 2.0))
    vertices.counts[:, :rank] = counts / 2
    own_mass, bound = nmf.update(vertices, prior, mass, exact)

    counts[::7] = mass / mass.sum()
    x, alpha = vertices.popularity, counts.sum(axis=1) - sigma
    shape, rate = prior.shape + counts, prior.rate + np.outer(x, mass)
    np.testing.assert_allclose(x, alpha / (prior.tau + (shape / rate) @ mass), rtol=1e-3)
    np.testing.assert_allclose(own_mass, x @ (shape / rate), rtol=1e-5)
    log_x = special.digamma(alpha) - np.log(alpha / x)
    log_theta = special.digamma(shape) - np.log(rate)
    factors = np.exp(log_x[:, None] + log_theta) if exact else x[:, None] * shape / rate
    np.testing.assert_allclose(vertices.factors[:, :rank], factors, rtol=2e-5)
    assert not vertices.factors[:, rank:].any()

    def entropy(a, b):
        return a - np.log(b) + special.gammaln(a) + (1 - a) * special.digamma(a)

    popularity = -(1 + sigma) * log_x - prior.tau * x - special.gammaln(1 - sigma)
    affinity = (prior.shape - 1) * log_theta - prior.rate * shape / rate
    affinity += prior.shape * np.log(prior.rate) - special.gammaln(prior.shape)
    terms = (popularity + entropy(alpha, alpha / x)).sum() + (affinity + entropy(shape, rate)).sum()
    assert bound == pytest.approx(terms * exact, rel=1e-4, abs=0.02)


def random_side(rng, count, rank, users, diagonal):
    mean, root = rng.normal(size=(count, rank + 1)), rng.normal(0, 0.2, (count, rank + 1, rank + 1))
    covariance = root @ root.transpose(0, 2, 1) + 0.01 * np.eye(rank + 1)
    covariance *= np.eye(rank + 1) if diagonal else 1
    a, b = np.diag_indices(rank + 1) if diagonal else np.tril_indices(rank + 1)
    return gaussians(mean, covariance[:, a, b], users=users, diagonal=diagonal), mean, covariance


@given(
    seeds,
    st.sampled_from([1, 3, 15]),
    st.booleans(),
    st.booleans(),
    st.booleans(),
    st.sampled_from([1.0, 0.5]),
)
def test_vbpca_half_sweep(seed, rank, logistic, users, diagonal, share):
    rng, step = np.random.default_rng(seed), Step(share)
    table, edges = graph(rng, 19, 40, [-1.0, 1.0] if logistic else [-0.7, 0.2, 1.5])
    own, mean, covariance = random_side(rng, 19, rank, users, diagonal)
    other, their_mean, their_covariance = random_side(rng, 40, rank, not users, diagonal)
    likelihood, seen = (Logistic if logistic else Gaussian)(offset=0.3), table != 0
    features, variances = rng.normal(size=(19, 2)), rng.uniform(0.5, 2, rank + 1)
    prior = VertexPrior(variances, rng.normal(size=(2, rank + 1)), np.ones((2, 2)), np.eye(2))
    precisions, weights = (rng.uniform(0.5, 2, n) ** (not logistic) for n in (40, 19))

    # f = offset + their bias + z . phi, where z is our vector and phi their factors and 1.
    keep = np.append(np.ones(rank), 0)
    phi, bias = their_mean * keep + (1 - keep), their_mean[:, -1]
    phi_phi = their_covariance * np.outer(keep, keep) + phi[:, :, None] * phi[:, None]
    phi_bias = their_covariance[:, -1] * keep + phi * bias[:, None]
    f = mean @ phi.T + bias
    square = np.einsum("iab,jab->ij", covariance + mean[:, :, None] * mean[:, None], phi_phi)
    spread = square + 2 * mean @ phi_bias.T + bias**2 + their_covariance[:, -1, -1] - f**2
    rows, columns = np.indices(table.shape).reshape(2, -1)
    moments = own.pair_moments(rows, other, columns)
    np.testing.assert_allclose(moments, [f.ravel(), spread.ravel()], rtol=1e-4, atol=1e-4)

    if logistic:
        nodes = np.linspace(-7, 7, 281)
        mass = np.exp(-(nodes**2) / 2)
        points, mass = (f + 0.3)[..., None] + np.sqrt(spread)[..., None] * nodes, mass / mass.sum()
        p = seen * ((special.expit(points) * special.expit(-points)) @ mass)
        h = seen * ((table > 0) - special.expit(points) @ mass) + p * f
        misfit = seen * -(special.log_expit(table[..., None] * points) @ mass)
    else:
        p = seen * precisions * weights[:, None]
        h, misfit = p * (table - 0.3), seen * ((table - 0.3 - f) ** 2 + spread)
    precision = np.diag(1 / variances) + np.einsum("ij,jab->iab", p, phi_phi)
    linear = h @ phi - p @ phi_bias + features @ prior.coefficients / variances
    if users:
        plain = own.statistics(edges, other, likelihood, np.ones(40, np.float32), None)
        assert own.misfit(edges, likelihood, plain).sum() == pytest.approx(misfit.sum(), rel=1e-4)
    statistics = own.statistics(edges, other, likelihood, precisions.astype(np.float32), None)
    sums = own.update(statistics, weights.astype(np.float32), prior, features.astype("f4"), step)

    before = (1 - share) * np.linalg.inv(covariance)
    if diagonal:
        covariance = np.linalg.inv(before + share * precision * np.eye(rank + 1))
        gradient = linear - np.einsum("iab,ib->ia", precision, mean)
        way = np.einsum("iab,ib->ia", covariance, gradient)
        length = (gradient * way).sum(1) / np.einsum("ia,iab,ib->i", way, precision, way)
        mean = mean + share * length[:, None] * way
    else:
        covariance = np.linalg.inv(before + share * precision)
        linear = share * linear + np.einsum("iab,ib->ia", before, mean)
        mean = np.einsum("iab,ib->ia", covariance, linear)
    a, b = np.diag_indices(rank + 1) if diagonal else np.tril_indices(rank + 1)
    np.testing.assert_allclose(own.mean[:, own.slots], mean, rtol=2e-3, atol=2e-3)
    np.testing.assert_allclose(own.spread(), covariance[:, a, b], rtol=2e-3, atol=2e-4)
    squares = mean.T @ mean + covariance.sum(axis=0)
    np.testing.assert_allclose(sums[0][a, b], squares[a, b], rtol=2e-3, atol=2e-2)
    np.testing.assert_allclose(sums[1], features.T @ mean, rtol=2e-3, atol=2e-2)
    assert sums[2] == pytest.approx(np.linalg.slogdet(covariance)[1].sum(), abs=0.02)


@given(seeds, st.integers(0, 5), st.booleans())
def test_transform_maps_means_and_covariances(seed, new_rank, users):
    rng = np.random.default_rng(seed)
    side, mean, covariance = random_side(rng, 9, 5, users, False)
    whole = np.zeros((new_rank + 1, 6))
    whole[:-1, :-1], whole[-1, -1] = rng.normal(size=(new_rank, 5)), 1
    side.transform(whole[:-1, :-1])
    a, b = np.tril_indices(new_rank + 1)
    np.testing.assert_allclose(side.mean[:, side.slots], mean @ whole.T, atol=1e-5)
    np.testing.assert_allclose(side.spread(), (whole @ covariance @ whole.T)[:, a, b], atol=1e-4)


@given(seeds, st.integers(1, 9), st.integers(1, 40), st.booleans())
def test_top_lists_equal_a_full_sort_ties_included(seed, width, n, signed):
    rng = np.random.default_rng(seed)
    users, items = (padded(rng.integers(-3 * signed, 4, (rows, width))) for rows in (30, 100))
    table, seen = graph(rng, 30, 100, [1.0])
    offered, everyone = np.flatnonzero(rng.random(100) < 0.8).astype(np.int32), np.arange(30)
    rankings = (
        Catalogue(items, offered).top(users, everyone, seen, n),
        top_of_pairs(lambda u, i: dots(users, u, items, i), everyone, offered, seen, n),
    )
    for user, scores in enumerate(users @ items.T):
        best = sorted(offered[table[user, offered] == 0], key=lambda j: (-scores[j], j))[:n]
        for ranking in rankings:
            assert ranking.codes[user].tolist() == best + [-1] * (n - len(best))
            assert ranking.scores[user, : len(best)].tolist() == scores[best].tolist()


@given(st.lists(st.integers(0, 10**6), min_size=1), st.integers(1, 10**5))
def test_blocks_cover_every_row_once(costs, least):
    blocks = cut(np.append(0, np.cumsum(costs)), least)
    assert [row for block in blocks for row in range(block.start, block.stop)] == [
        *range(len(costs))
    ]
