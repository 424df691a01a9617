import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gossamer import metrics


def test_vote_metrics_on_a_worked_example():
    votes, predicted = [1, 1, 1, -1, -1], [0.9, 0.0, -0.2, -0.5, 0.1]
    assert metrics.classification_error(votes, predicted) == pytest.approx(2 / 5)
    assert metrics.up_accuracy(votes, predicted) == pytest.approx(2 / 3)
    assert metrics.down_accuracy(votes, predicted) == 1 / 2
    assert metrics.class_average_accuracy(votes, predicted) == pytest.approx(7 / 12)
    assert metrics.log_loss([1, -1], [0.5, 0.75]) == pytest.approx(1.5 * np.log(2))
    assert metrics.calibration_error([1, -1, 1], [0.61, 0.69, 1.0]) == pytest.approx(0.1)
    assert metrics.rmse([1, 5], [4, 1]) == pytest.approx(12.5**0.5)
    assert np.isnan([metrics.auc([1], [0.3]), metrics.down_accuracy([1], [1])]).all()


@given(st.lists(st.integers(0, 4), min_size=1), st.lists(st.integers(0, 4), min_size=1))
def test_auc_counts_pairs(ups, downs):
    expected = np.mean([(up > down) + (up == down) / 2 for up in ups for down in downs])
    assert metrics.auc([1] * len(ups) + [-1] * len(downs), ups + downs) == pytest.approx(expected)


def test_ranking_metrics_on_a_worked_example():
    hits, relevant = np.array([[0, 0, 1], [1, 1, 1], [1, 0, 1]], bool), np.array([1, 9, 2])
    np.testing.assert_allclose(metrics.ndcg(hits, relevant), [0.5, 1, 1.5 / (1 + 1 / np.log2(3))])
    np.testing.assert_allclose(metrics.recall(hits, relevant), [1, 1 / 3, 1])
    np.testing.assert_allclose(metrics.precision(hits), [1 / 3, 1, 2 / 3])
