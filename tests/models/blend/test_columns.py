"""A blend of a table: what its trees find, and that its answers stay one prediction."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from sklearn.tree import ExtraTreeRegressor

import gossamer as gs
from gossamer.models.blend.forest import Forest, grown

GROUPS = ["young", "middle", "old"]


def people(count, seed):
    rng = np.random.default_rng(seed)
    age, noise = rng.uniform(20, 80, count), rng.normal(size=(3, count))
    columns = {
        "age": age,
        "group": np.array(GROUPS)[np.digitize(age, [40, 60])],
        "wage": np.maximum(40 - (age - 50) ** 2 / 15 + 2 * noise[0], 0),
        "dose": 2 * age + 3 * noise[1],
        "works": np.where(np.abs(age - 50) < 15, "yes", "no"),
        "luck": noise[2],
    }
    return pd.DataFrame(columns)


@cache
def fitted():
    truth = people(400, 0)
    table = truth.mask(np.random.default_rng(1).random(truth.shape) < 0.15)
    return truth, table, gs.Blend().fit(table)


def test_steps_and_bends_are_found_in_new_rows():
    fit, truth = fitted()[2], people(200, 2)
    for name in ("group", "works"):
        assert (fit.impute(truth.assign(**{name: None}))[name] == truth[name]).mean() > 0.95
    rows = truth.assign(wage=np.nan)
    ours, straight = (one.impute(rows)["wage"] - truth["wage"] for one in (fit, fit.vbpca))
    assert ours.std() < 0.7 * straight.std()
    assert (ours + truth["wage"]).min() >= 0


def test_noise_is_not_corrected():
    table = np.random.default_rng(0).normal(size=(300, 8))
    assert len(gs.Blend().fit(np.where(table > 2, np.nan, table)).scorer.columns) <= 1


def test_all_answers_come_from_one_prediction_in_any_batch():
    _, table, fit = fitted()
    rows = table.index[table["wage"].isna()]
    found = fit.predict([(row, "wage") for row in rows])
    np.testing.assert_allclose(found["mean"], fit.impute()["wage"][rows])
    np.testing.assert_allclose(found["mean"], fit.complete()["mean"].sel(user=rows, item="wage"))
    assert_frame_equal(fit.predict([(rows[0], "wage")]), found[:1])
    truth = fitted()[0]["wage"][rows].to_numpy()
    assert ((found["low"] <= truth) & (truth <= found["high"])).mean() > 0.8


def test_the_chances_of_labels_add_up_to_1():
    _, table, fit = fitted()
    chances = fit.complete()["mean"].sel(item=[f"group={label}" for label in GROUPS])
    np.testing.assert_allclose(chances.sum("item"), 1, atol=1e-5)
    assert (chances[table["group"].isna().to_numpy()] > 0).all()
    likeliest = np.array(GROUPS)[chances.to_numpy().argmax(axis=1)]
    assert (fit.impute()["group"] == likeliest).all()


def test_a_straight_relation_goes_on_beyond_the_fitted_range():
    rng = np.random.default_rng(0)
    x, kind = rng.normal(size=400), rng.normal(size=400)
    table = pd.DataFrame(
        {"x": x, "kind": kind, "y": 2 * x + np.abs(kind) + rng.normal(0, 0.1, 400)}
    )
    fit = gs.Blend().fit(table)
    far = fit.impute(pd.DataFrame({"x": [6.0, 8.0], "kind": 0.0, "y": np.nan}))["y"]
    assert fit.signals == ("columns",)
    np.testing.assert_allclose(far, [12, 16], rtol=0.2)


def test_a_saved_blend_answers_exactly_as_before(tmp_path):
    _, table, fit = fitted()
    fit.save(tmp_path / "model.nc")
    assert_frame_equal(gs.load(tmp_path / "model.nc").impute(table), fit.impute(table))
    assert (tmp_path / "model.nc").stat().st_size < 2e6


def test_copied_trees_answer_as_scikit_learn_does():
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(2, 90, 3)).astype("f4"), rng.normal(size=(90, 2))
    trees = [ExtraTreeRegressor(random_state=seed).fit(features[0], targets) for seed in range(3)]
    expected = np.mean([tree.predict(features[1]) for tree in trees], axis=0)
    forest = Forest.of([tree.tree_ for tree in trees])
    np.testing.assert_allclose(forest(features[1]), expected, atol=1e-6)
    for wrong in (0, len(forest.right), -(10**6)):
        with pytest.raises(ValueError, match="no leaf"):
            replace(forest, right=np.append(wrong, forest.right[1:])).check()


def test_out_of_bag_rows_are_unseen():
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(500, 3)).astype("f4"), rng.normal(size=(500, 1))
    forest, unseen = grown(features, targets, [0])
    assert np.corrcoef(unseen.T, targets.T)[0, 1] < 0.15
    assert np.corrcoef(forest(features).T, targets.T)[0, 1] > 0.5
