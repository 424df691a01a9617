"""The scikit-learn transformer."""

import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator, check_transformer_general

import gossamer as gs


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_passes_the_estimator_checks():
    check_estimator(gs.sklearn.VBPCA(max_sweeps=3, tol=0))
    check_transformer_general("scores", gs.sklearn.VBPCA(2, max_sweeps=3, tol=0))


def test_it_serves_in_a_pipeline_with_gaps_and_names():
    table, kinds = load_wine(return_X_y=True, as_frame=True)
    table = table.mask(np.random.default_rng(0).random(table.shape) < 0.2).assign(empty=np.nan)
    pipeline = make_pipeline(gs.sklearn.VBPCA(3), LogisticRegression())
    assert pipeline.fit(table, kinds).score(table, kinds) > 0.9
    filled = (
        pipeline[0].set_params(n_components=None).set_output(transform="pandas").transform(table)
    )
    assert filled.where(table.notna()).equals(table)
    assert filled.notna().all().all()
