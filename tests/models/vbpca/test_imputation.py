"""Drawn tables keep the relations that people estimate, and their analyses are pooled."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gossamer as gs
from experiments.benchmarks import pooled
from gossamer.cli import main


@pytest.mark.parametrize("design", [one for one in pooled.DESIGNS if one != "skewed x, gaps in x"])
def test_an_analysis_of_drawn_tables_agrees_with_that_of_the_whole(design, monkeypatch):
    monkeypatch.setattr("gossamer.models.vbpca.imputation.tables._THIN", (3, 3))
    whole, table = pooled.simulated(design, np.random.default_rng(0), 3000)
    found = [pooled.analysed(design, one) for one in pooled.by_gossamer(table, 0)]
    true, variance = pooled.analysed(design, whole)
    result = gs.pool(*zip(*found, strict=True)).iloc[0]
    assert abs(result["estimate"] - true) < 2.5 * variance**0.5
    assert variance**0.5 < result["se"] < 2 * variance**0.5


def test_draws_of_a_regression_have_its_posterior_predictive_law():
    rng = np.random.default_rng(0)
    x = rng.normal(size=40)
    y, gaps = x + rng.normal(size=40), np.arange(40) < 10
    fit = gs.VBPCA(likelihood="table").fit(pd.DataFrame({"x": x, "y": np.where(gaps, np.nan, y)}))
    drawn = np.array([one["y"][gaps] for one in fit.impute(draws=300)])
    line = stats.linregress(x[~gaps], y[~gaps])
    sd = np.std((y - line.slope * x - line.intercept)[~gaps], ddof=2)
    np.testing.assert_allclose(drawn.mean(axis=0), line.slope * x[gaps] + line.intercept, atol=0.3)
    assert 1 < drawn.std(axis=0).mean() / sd < 1.15


def test_the_training_table_is_not_counted_twice_when_it_is_given_again(monkeypatch):
    monkeypatch.setattr("gossamer.models.vbpca.imputation.tables._THIN", (3, 3))
    _, table = pooled.simulated("yes/no x, gaps in y", np.random.default_rng(0), 60)
    fit = gs.VBPCA(likelihood="table").fit(table)
    own, again = (fit.impute(one, draws=1)[0] for one in (None, table))
    pd.testing.assert_frame_equal(own, again, atol=0.1)


def test_rubins_rules_by_hand():
    """The mean is 2, the variance within 0.5 and that between 1."""
    found = gs.pool([1.0, 2.0, 3.0], [0.4, 0.5, 0.6], df=10).iloc[0]
    total = 0.5 + 4 / 3
    share = 4 / 3 / total
    large, small = 2 / share**2, 11 / 13 * 10 * (1 - share)
    df = large * small / (large + small)
    assert found[["estimate", "se", "df"]].tolist() == pytest.approx([2, total**0.5, df])
    assert found["high"] == pytest.approx(stats.t(df, 2, total**0.5).ppf(0.975))
    assert gs.pool([1.0, 2.0, 3.0], [0.4, 0.5, 0.6])["df"][0] == pytest.approx(large)


def test_pool_takes_results_and_covariances_and_matches_terms_by_name():
    terms = [pd.Series({"a": 1.0, "b": 5.0}), pd.Series({"b": 7.0, "a": 2.0})]
    results = [SimpleNamespace(params=one, bse=one / 10, df_resid=20) for one in terms]
    covariances = [pd.DataFrame(np.diag(one**2 / 100), one.index, one.index) for one in terms]
    pd.testing.assert_frame_equal(found := gs.pool(results), gs.pool(terms, covariances, df=20))
    assert found["estimate"].to_dict() == {"a": 1.5, "b": 6}
    for wrong in ([terms], [results[:1]], [[terms[0], terms[1][:1]], terms]):
        with pytest.raises(gs.GossamerError):
            gs.pool(*wrong)


@pytest.mark.parametrize("draws", [[], ["--draws", "2"]])
def test_the_command_changes_only_the_gaps(tmp_path, draws):
    _, table = pooled.simulated("category, gaps in x", np.random.default_rng(0), 50)
    table = table.round(2).assign(y=table["y"].round(2).mask(table.index < 5))
    table.insert(0, "id", [f"{row:04}" for row in table.index])
    table.assign(note=[f"=note {row}" for row in table.index]).to_csv(
        tmp_path / "in.csv", index=False
    )
    with pytest.raises(SystemExit, match="0"):
        main(["impute", str(tmp_path / "in.csv"), "-o", str(tmp_path / "out.csv"), *draws])
    filled = pd.read_csv(tmp_path / "out.csv", dtype={"id": str})
    assert filled.notna().all(axis=None)
    assert filled["note"][0] == "'=note 0"
    assert len(filled) == (100 if draws else 50)
    pd.testing.assert_frame_equal(filled[list(table)][:50].mask(table.isna()), table)


@pytest.mark.parametrize("code", ["-999", "."])
def test_the_command_keeps_each_known_cell_as_it_is_spelled(tmp_path, code):
    rng, rows = np.random.default_rng(0), np.arange(60)
    table = pd.DataFrame({name: [f"{x:.2f}" for x in rng.normal(size=60)] for name in "abc"})
    table["place"], table["key"] = rng.choice(["NA", "EU"], 60), (10**17 + rows).astype(str)
    gaps = pd.DataFrame({"a": rows % 3 == 0}).reindex(columns=list(table), fill_value=False)
    table.mask(gaps, code).to_csv(tmp_path / "in.csv", index=False)
    with pytest.raises(SystemExit, match="0"):
        main(["impute", str(tmp_path / "in.csv"), "-o", str(tmp_path / "o.csv"), "--missing", code])
    filled = pd.read_csv(tmp_path / "o.csv", dtype=str, keep_default_na=False)
    assert ((filled == table) | gaps).all(axis=None)
    assert filled["a"].astype(float).abs().max() < 4


def test_a_panel_whose_persons_determine_some_columns():
    rng, person = np.random.default_rng(0), np.arange(240) // 4
    base, age = rng.lognormal(3, 0.7, 60)[person].round(), rng.integers(18, 45, 60)[person]
    y = np.where(rng.random(240) < 0.25, np.nan, rng.poisson(base / 4))
    table = pd.DataFrame({"y": y, "base": base, "age": age, "subject": person})
    table = table.assign(log_base=np.log(base), log_age=np.log(age))
    fit = gs.VBPCA(likelihood="table").fit(table)
    assert np.abs(fit.posterior.users.mean).max() < 500
    assert (fit.impute()["y"] - base / 4)[np.isnan(y)].std() < 2


def test_draws_of_a_skewed_column_keep_to_the_tail_that_it_shows():
    """The bulk looks lognormal, but no amount is above e cubed."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"amount": np.exp(rng.uniform(0, 3, 400)), "x": rng.normal(size=400)})
    table.loc[:99, "amount"] = np.nan
    tables = gs.VBPCA(likelihood="table").fit(table).impute(draws=20)
    assert table["amount"].max() < max(one["amount"].max() for one in tables) < 2 * np.exp(3)
