"""The kernels' random numbers, against their exact laws."""

import numpy as np
import pytest
from scipy import stats

from gossamer.inference.kernels.compiling import kernel
from gossamer.inference.kernels.simd import LANES, load, store
from gossamer.inference.kernels.variates import each_with_stream, gamma, normal, polya_gamma

COUNT = 1 << 16
PARAMETERS = np.resize(np.float32([0.1, 0.9, 1, 2.5, 8, 30, 1000, 1e5]), LANES)


@kernel
def fill(stream, parameters, normals, gammas, precisions):
    for at in range(0, normals.size, LANES):
        store(normals, at, normal(stream))
        store(gammas, at, gamma(stream, load(parameters, 0)))
        store(precisions, at, polya_gamma(stream, load(parameters, 0)))


@pytest.fixture(scope="module")
def drawn():
    out = np.empty((3, COUNT, LANES), np.float32)
    blocks, rng = [slice(0, COUNT // 2), slice(COUNT // 2, COUNT)], np.random.default_rng(0)
    each_with_stream(lambda rows, stream: fill(stream, PARAMETERS, *out[:, rows]), blocks, rng)
    return out.astype(float)


def test_normals_are_normal_and_independent_between_lanes_and_blocks(drawn):
    assert stats.kstest(drawn[0].ravel(), "norm").pvalue > 0.01
    columns = np.hstack(np.split(drawn[0], 2))
    np.testing.assert_allclose(np.corrcoef(columns.T), np.eye(2 * LANES), atol=0.025)


def test_gammas_follow_each_lanes_own_shape(drawn):
    for shape, column in zip(PARAMETERS, drawn[1].T, strict=True):
        assert stats.kstest(column, stats.gamma(float(shape)).cdf).pvalue > 1e-3


def test_polya_gammas_have_their_laplace_transform(drawn):
    def log_cosh(x):
        return np.logaddexp(x, -x)

    tilt = PARAMETERS.astype(float)
    for reach in (0.3, 1, 3):
        t = reach * 2 * tilt / np.tanh(tilt / 2)  # in units of one over the mean
        exact = np.exp(log_cosh(tilt / 2) - log_cosh(np.sqrt(tilt**2 / 4 + t / 2)))
        np.testing.assert_allclose(np.exp(-t * drawn[2]).mean(axis=0), exact, rtol=0.015)
