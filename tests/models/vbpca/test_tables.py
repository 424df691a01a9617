"""VBPCA on tables with a column for each measurement."""

from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pandas.testing import assert_frame_equal
from scipy.special import expit

import gossamer as gs
from gossamer import metrics
from gossamer.io.reader import as_interactions
from tests.builders import clustered


def factors(rows, columns, rank=2, noise=0.3, seed=0):
    rng = np.random.default_rng(seed)
    loadings = rng.normal(size=(rank, columns))
    loadings /= np.linalg.norm(loadings, axis=0)
    return rng.normal(size=(rows, rank)) @ loadings + rng.normal(0, noise, (rows, columns))


def gaps(table, share=0.2):
    return np.random.default_rng(1).random(table.shape) < share


def error(truth, filled, hidden):
    """The RMSE over the hidden cells, in each column's standard deviations."""
    return np.sqrt((((filled - truth) / truth.std(axis=0))[hidden] ** 2).mean())


@cache
def survey():
    """Columns of every type, the same with gaps, and the fit to those."""
    z = factors(300, 9)
    truth = pd.DataFrame(
        {
            "weight": (70 + 12 * z[:, 0]).astype(np.float32),
            "income": np.exp(10 + z[:, 1]),
            "visits": pd.array(np.exp(1 + z[:, 2] / 2).astype(int), "Int64"),
            "smokes": np.where(z[:, 3] > 0.3, "yes", "no"),
            "insured": pd.array(z[:, 4] > 0, "boolean"),
            "health": pd.cut(z[:, 5], [-9, -0.5, 0.5, 9], labels=["poor", "fair", "good"]),
            "region": np.select([z[:, 0] > 0.4, z[:, 1] > 0], ["north", "east"], "south"),
            "wave": 3.0,
        },
        [f"row {number}" for number in range(300, 0, -1)],
    )
    table = truth.mask(gaps(truth))
    table.iloc[7] = None
    table = table.assign(name=[f"name {n}" for n in range(300)], day=pd.Timestamp("2020-01-01"))
    return truth, table, gs.Blend().fit(table)


def test_a_frame_comes_back_as_it_was_with_sensible_cells_in_its_gaps():
    truth, table, fit = survey()
    filled, hidden = fit.impute(), table.isna()
    assert_frame_equal(filled.mask(hidden), table)
    assert not filled.isna().any().any()
    assert (filled["wave"] == 3).all()
    assert (filled["income"] > 0).all()
    for name in ("smokes", "insured", "health", "region"):
        right = (filled[name] == truth[name])[hidden[name]].mean()
        assert right > truth[name].value_counts(normalize=True).max() + 0.1
    assert filled["weight"].iloc[7] == pytest.approx(truth["weight"].mean(), abs=2)
    whole = fit.complete()
    assert list(whole["user"]) == list(table.index)
    assert list(whole["item"][5:8]) == ["health", "region=east", "region=north"]


@pytest.mark.usefixtures("short_chains")
def test_draws_vary_as_the_hidden_cells_do():
    truth, table, fit = survey()
    tables, hidden = fit.impute(draws=40), table.isna()
    assert_frame_equal(tables[3].mask(hidden), table)
    (one,), (same,), (other,) = (fit.impute(draws=1, seed=seed) for seed in (0, 0, 1))
    assert one.equals(same)
    assert not one.equals(other)
    ranks = [
        np.mean([one[name] < truth[name] for one in tables], axis=0)[hidden[name]]
        for name in ("weight", "income")
    ]
    assert np.concatenate(ranks).std() == pytest.approx(12**-0.5, rel=0.15)  # as if uniform
    shares = pd.concat(tables)["region"].value_counts(normalize=True)
    assert (shares - truth["region"].value_counts(normalize=True)).abs().max() < 0.04


@pytest.mark.usefixtures("short_chains")
def test_new_rows_are_filled_as_fitted_ones_are_also_after_loading(tmp_path):
    _, table, fit = survey()
    fit.save(tmp_path / "model.nc")
    loaded, rows = gs.load(tmp_path / "model.nc"), table.iloc[[9, 7, 7, 20, 31, 44], ::-1]
    assert b"name 17" not in (tmp_path / "model.nc").read_bytes()
    assert_frame_equal(loaded.impute(rows), fit.impute(rows), check_exact=True)
    assert_frame_equal(loaded.impute(rows, draws=2)[1], fit.impute(rows, draws=2)[1])
    again, filled = fit.impute(table), fit.impute()
    np.testing.assert_allclose(again["weight"], filled["weight"], atol=0.6)
    np.testing.assert_allclose(loaded.impute()["income"], filled["income"])
    assert loaded.impute()["region"].tolist() == filled["region"].tolist()
    assert list(fit.impute(rows[["income", "weight"]])) == ["income", "weight"]


def test_units_and_order_change_no_answer():
    truth = factors(200, 6)
    table = pd.DataFrame(np.where(gaps(truth), np.nan, truth), columns=list("fedcba"))
    units = np.array([1e6, 1, 1e-6, 1, 1, 1])
    moved = gs.VBPCA().fit((table * units).iloc[::-1, ::-1]).impute()
    assert_frame_equal(moved.iloc[::-1, ::-1] / units, gs.VBPCA().fit(table).impute(), atol=1e-3)


SHAPES = {
    "skewed": (np.exp(factors(400, 10)), 0.6),
    "zero-inflated": (np.maximum(factors(400, 10), 0), 0.5),
    "sums of skewed parts": (np.exp(factors(400, 2, noise=1)) @ [range(6), range(6, 0, -1)], 0.2),
    "two columns": (factors(400, 2, rank=1), 0.65),
    "more columns than rows": (factors(20, 150), 0.42),
    "a scale of five": (np.clip(np.round(3 + factors(300, 10)), 1, 5), 0.55),
    "more factors than the first rank": (factors(400, 60, rank=20, noise=0.2), 0.35),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_other_shapes_are_filled_well_by_default(shape):
    truth, most = SHAPES[shape]
    fit = gs.VBPCA().fit(np.where(hidden := gaps(truth), np.nan, truth))
    assert error(truth, fit.impute(), hidden) < most
    cells = fit.predict(np.argwhere(hidden).tolist())
    assert 0.84 < metrics.interval_coverage(truth[hidden], cells["low"], cells["high"]) < 0.99


def test_each_column_has_its_own_noise():
    noises = np.geomspace(0.1, 1.5, 10)
    truth = factors(2000, 10, noise=noises)
    fit = gs.VBPCA().fit(np.where(hidden := gaps(truth), np.nan, truth))
    cells = fit.predict(np.argwhere(hidden).tolist())
    inside = (cells["low"] < truth[hidden]) & (truth[hidden] < cells["high"])
    assert inside.groupby(cells["item"]).mean().between(0.85, 0.95).all()
    assert fit.effective_rank == 2


def test_a_curved_relation_is_found_and_says_nothing_of_an_empty_row():
    x, noise = np.random.default_rng(0).normal(size=(2, 500, 3))
    truth = np.column_stack([x[:, 0], x[:, 1], x[:, 0] * x[:, 1]]) + 0.1 * noise
    hidden = gaps(truth) & [False, False, True]
    table = np.where(hidden, np.nan, truth)
    table[0] = np.nan
    fit = gs.Blend().fit(table)
    assert error(truth[1:], fit.impute()[1:], hidden[1:]) < 0.6
    assert fit.predict([(0, 2)])["sd"][0] > 0.7


@pytest.mark.parametrize("shape", [(1, 1), (1, 4), (5, 1), (3, 3), (30, 4)])
def test_a_rank_above_the_size_is_safe(shape):
    table = factors(*shape)
    fit = gs.VBPCA(rank=50).fit(table)
    assert np.isfinite(fit.impute(np.full((2, shape[1]), np.nan))).all()
    np.testing.assert_array_equal(fit.impute(), table)


def test_a_measured_zero_is_a_value_also_in_data_that_was_read_before():
    truth = pd.DataFrame(np.exp(factors(300, 6)).astype(int), columns=list("fedcba"))
    table = truth.mask(gaps(truth))
    filled = gs.VBPCA().fit(gs.Interactions.from_matrix(table)).impute()
    assert_frame_equal(
        filled, gs.VBPCA().fit(table).impute(), check_index_type=False, check_column_type=False
    )
    assert gs.Interactions.from_matrix(truth).kind == "counts"


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_other_frames_come_back_in_their_own_type(convert):
    table = convert(survey()[1][["weight", "income", "smokes"]][:30].reset_index(drop=True))
    filled = gs.VBPCA().fit(table).impute()
    assert type(filled) is type(table)
    assert not filled.to_pandas().isna().any().any()


def test_only_tables_are_taken_for_tables():
    def likelihood(data):
        return gs.VBPCA(max_sweeps=3, tol=0).fit(data).summary()["likelihood"]

    edges = clustered("ratings")
    assert likelihood(edges.set_axis(range(3), axis=1)) == "gaussian"
    assert likelihood(edges.pivot(index="user", columns="item", values="value")) == "gaussian"
    assert likelihood(np.sign(factors(30, 5))) == "logistic"
    assert likelihood(pd.DataFrame(factors(30, 3), columns=["age", "score", "time"])) == "table"
    with pytest.raises(gs.GossamerError, match="cannot tell which column"):
        likelihood(edges.set_axis(["who", "what", "stars"], axis=1))


@pytest.mark.parametrize("form", [np.asarray, gs.Interactions.from_matrix])
def test_a_blend_fills_in_a_table_of_whole_numbers(form):
    truth = np.round([40, 170, 70, 3000, 120] + factors(40, 5) * [10, 9, 12, 500, 10])
    table = np.where(gaps(truth), np.nan, truth)
    blend, alone = (model.fit(form(table)) for model in (gs.Blend(), gs.VBPCA()))
    assert type(blend.impute()) is type(alone.impute())
    np.testing.assert_array_equal(blend.impute(), alone.impute())
    rows = pd.DataFrame(table[:3])
    assert_frame_equal(blend.fold_in(rows).recommend(), alone.fold_in(rows).recommend())


def test_a_blend_tells_a_matrix_of_events_from_a_table():
    def kind(source):
        return as_interactions(source).kind

    plays = np.random.default_rng(0).poisson(np.exp(2 * factors(60, 30) - 2))
    for events in (plays, pd.DataFrame(plays), np.where(plays, plays, np.nan)):
        assert kind(events) == "counts"
    assert gs.Interactions.from_matrix(plays + 1).kind == "ratings"
    assert kind(np.where(plays, 1, np.nan)) == "binary"
    assert kind(gs.Interactions.from_matrix(plays + 1, kind="counts")) == "counts"
    for table in (np.where(gaps(plays), np.nan, plays), plays + np.arange(30), survey()[1]):
        assert kind(table) == "ratings"


@pytest.mark.usefixtures("short_chains")
def test_a_matrix_of_ones_and_zeros_is_filled_in_its_own_coding():
    truth = (factors(100, 12) > 0).astype(float)
    fit = gs.VBPCA().fit(np.where(hidden := gaps(truth), np.nan, truth))
    assert (fit.impute().round() == truth)[hidden].mean() > 0.75
    assert set(fit.impute(draws=1)[0].ravel()) == {0, 1}


def test_what_cannot_be_read_or_filled_is_named():
    table = pd.DataFrame(factors(40, 5), columns=list("abcde"))
    with pytest.warns(UserWarning, match="keep their gaps .'f', 'g'"):
        gs.VBPCA().fit(table.assign(f=np.nan, g=[None, *map("note {}".format, range(39))])).impute()
    for wrong, cause in [
        (table.assign(b=["?", *table["b"][1:]]), r"'b' holds numbers, but its row 0 .* '\?'"),
        (table.assign(a=[-9, -999, *table["a"][2:]]), "column 'a' holds -9, and the rest"),
        (table.assign(a=[99, *np.arange(39) % 5]), "column 'a' holds 99, and the rest"),
        (table.assign(b=np.inf), "holds inf"),
        (table.set_axis(list("abcda"), axis=1), "More than one column is called 'a'"),
        (table * np.nan, "no edges"),
    ]:
        with pytest.raises(gs.GossamerError, match=cause):
            gs.VBPCA().fit(wrong)
    with pytest.raises(gs.GossamerError, match="needs a table with the fitted columns"):
        survey()[2].impute(table)


@pytest.mark.usefixtures("short_chains")
def test_fills_are_values_that_their_column_can_hold():
    z = factors(400, 6)
    truth = pd.DataFrame(z).set_axis(["share", "percent", "count", "dose", "fives", "free"], axis=1)
    truth = truth.assign(
        share=expit(2 * z[:, 0]),
        percent=100 * expit(2 * z[:, 1]),
        count=np.floor(np.exp(1.5 + z[:, 2])),
        dose=pd.array(50 * np.digitize(z[:, 3], [-0.5, 0.5]), "Int64"),
        fives=pd.array(5 * np.rint(50 + 6 * z[:, 4]), "Int64"),
    )
    fit = gs.VBPCA().fit(truth.mask(gaps(truth)))
    best, drawn = fit.impute(), pd.concat(fit.impute(draws=5))
    for table in (best, drawn, fit.impute(truth[:9].assign(dose=truth["dose"].mask([True] * 400)))):
        assert table["share"].between(0, 1).all()
        assert table["percent"].between(0, 100).all()
        assert set(table["dose"]) <= {0, 50, 100}
        assert not (table["fives"] % 5).any()
    assert not (drawn["count"] % 1).any()
    assert (best["count"] % 1).any()


def test_a_straight_relation_goes_on_beyond_the_fitted_range():
    x, noise = np.random.default_rng(0).normal(size=(2, 200))
    fit = gs.VBPCA().fit(np.column_stack([x, 3 * x + 0.1 * noise]))
    filled = fit.impute(np.array([[40, np.nan], [-25, np.nan]]))
    np.testing.assert_allclose(filled[:, 1], [120, -75], rtol=0.03)


@pytest.mark.parametrize(
    ("name", "texts"), [("a", ["late", "redo"] * 4), ("a", ["x"] * 60), ("Notes", [*"abc"] * 20)]
)
def test_mostly_blank_remarks_are_not_filled(name, texts):
    table = pd.DataFrame(factors(200, 4), columns=list("wxyz")).assign(**{name: pd.Series(texts)})
    with pytest.warns(UserWarning, match="keep their gaps"):
        assert gs.VBPCA().fit(table).impute()[name].count() == len(texts)


def test_intervals_on_ten_rows_hold_what_they_should():
    inside = []
    for seed in range(20):
        truth, hidden = factors(10, 6, seed=seed), np.random.default_rng(seed).random((10, 6)) < 0.2
        fit = gs.VBPCA().fit(np.where(hidden, np.nan, truth))
        cells = fit.predict(np.argwhere(hidden).tolist())
        inside += list((cells["low"] < truth[hidden]) & (truth[hidden] < cells["high"]))
    assert 0.85 < np.mean(inside) < 0.96


def test_the_chances_of_a_categorys_labels_add_up_to_one():
    table = survey()[1]
    fit, hidden = gs.VBPCA().fit(table), table["region"].isna()
    chances = fit.complete()["mean"].to_pandas().filter(like="region=")
    np.testing.assert_allclose(chances.sum(axis=1), 1, atol=1e-5)
    alone = fit.predict([(row, "region=north") for row in table.index[hidden]])["mean"]
    np.testing.assert_allclose(alone, chances["region=north"][hidden], atol=1e-5)


def test_a_panels_fills_use_each_persons_level_also_in_later_rows(tmp_path):
    rng, person = np.random.default_rng(0), np.repeat(np.arange(60), 6)
    x, noise = rng.normal(size=(2, 360))
    y = 1.5 * rng.normal(size=60)[person] + 0.5 * x + 0.5 * noise
    truth = pd.DataFrame({"id": person, "wave": np.arange(360) % 6, "x": x, "y": y})
    table = truth.assign(y=truth["y"].mask(gaps(y) | (truth["wave"] == 5)))
    first, last = table[table["wave"] < 5], table[table["wave"] == 5]
    (fit := gs.VBPCA().fit(first)).save(tmp_path / "model.nc")
    assert (fit.impute()["y"] - truth["y"])[table["y"].isna()].std() < 0.8
    assert (gs.load(tmp_path / "model.nc").impute(last)["y"] - truth["y"]).std() < 0.8
    np.testing.assert_allclose(fit.impute(first)["y"], fit.impute()["y"], atol=0.02)
    assert fit.impute(last.assign(id=99))["y"].std() < 0.8


@pytest.mark.parametrize("fault", ["times ten", "a tenth", "totals", "totals of known cells"])
def test_a_wild_cell_or_a_row_of_totals_does_no_harm(fault):
    truth = pd.DataFrame(20 + factors(60, 5), columns=list("abcde"))
    if "totals" in fault:
        truth = np.exp(truth - 20)[:25]
    table = truth.mask(hidden := gaps(truth))
    spoiled = table.copy()
    if "totals" in fault:
        spoiled.loc[99] = (table if "known" in fault else truth).sum()
    else:
        spoiled.loc[table["a"].first_valid_index(), "a"] *= 10 if fault == "times ten" else 0.1
    with pytest.warns(UserWarning, match="column 'a' holds .* leaves them out"):
        filled = gs.VBPCA().fit(spoiled).impute()
    assert_frame_equal(filled.mask(spoiled.isna()), spoiled)
    clean = error(truth.to_numpy(), gs.VBPCA().fit(table).impute().to_numpy(), hidden)
    assert error(truth.to_numpy(), filled.to_numpy()[: len(truth)], hidden) < 1.1 * clean
    kept = gs.Interactions.from_frame(spoiled, layout="table", missing=[])
    assert len(kept) == spoiled.count().sum()


def test_a_code_in_one_new_row_is_named():
    with pytest.raises(gs.GossamerError, match="column 'weight' holds -999"):
        survey()[2].impute(survey()[1][:1].assign(weight=-999))


def test_a_panels_intervals_hold_for_a_person_with_one_row_and_for_one_with_many():
    rng = np.random.default_rng(0)
    person = np.append(np.repeat(np.arange(120), 5), np.arange(120, 420))
    truth = 2 * rng.normal(size=(420, 4))[person] + rng.normal(size=(len(person), 4))
    row, column = np.arange(len(person)), rng.integers(4, size=len(person))
    table = pd.DataFrame(truth, columns=list("abcd")).mask(column[:, None] == np.arange(4))
    cells = (
        gs.VBPCA()
        .fit(table.assign(subject=person))
        .predict(list(zip(row, table.columns[column], strict=True)))
    )
    held = (cells["low"] < truth[row, column]) & (truth[row, column] < cells["high"])
    assert held.groupby(person >= 120).mean().to_numpy() == pytest.approx(0.9, abs=0.05)
