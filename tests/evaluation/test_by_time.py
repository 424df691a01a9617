import json

import numpy as np
import pandas as pd
import pytest

import gossamer as gs
from gossamer.cli import main
from gossamer.evaluation import ByTime
from tests.builders import clustered, shorten_blend

START, DAY = 1_700_000_000, 86_400


@pytest.fixture(scope="module")
def log():
    """A new item comes into fashion every other day, and new users keep arriving."""
    rng = np.random.default_rng(0)
    day = np.sort(rng.uniform(0, 200, 4000))
    item = (50 + day / 2 - rng.exponential(8, len(day))).astype(int)
    columns = {"user": rng.integers(100 + day), "item": item}
    return pd.DataFrame(columns | {"time": START + (day * DAY).astype(int)})


def run(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main([str(argument) for argument in arguments])
    assert not stopped.value.code


def test_the_advice_follows_what_happens_next(log, monkeypatch):
    monkeypatch.setattr("gossamer.report.section._panels", lambda figure: [])  # saves the layout
    page = gs.report.report(log, models=[gs.Popularity(), gs.ItemKNN(k=20)])
    assert page.findings["forecast_by_date"].edges.low > len(log.groupby(["user", "item"]))
    result = page.evaluation
    assert len(result.by_time.by_period) == 3
    assert "choose by what happens next" in repr(result)
    assert json.dumps(result.to_dict(), allow_nan=False)
    assert gs.evaluation.evaluate(log.drop(columns="time"), [gs.Popularity()]).by_time is None


def test_newcomers_are_counted_apart(log):
    found = gs.evaluation.comparison(log, [gs.Trending(), gs.Popularity()], ByTime("20d", folds=1))
    later = log.time > log.time.max() - 20 * DAY
    for side in ("user", "item"):
        assert found.unscored[f"new_{side}s"] == len(set(log[later][side]) - set(log[~later][side]))
    assert found.table.index[0] == "Trending"


def test_the_commands_split_fit_and_add_a_period(log, tmp_path, monkeypatch):
    shorten_blend(monkeypatch)
    log.to_csv(tmp_path / "log.csv", index=False)
    run("split", tmp_path / "log.csv", "--protocol", "time", "-o", tmp_path / "parts")
    train, heldout = (tmp_path / "parts" / f"{part}.csv" for part in ("train", "heldout"))
    assert gs.read(train).events.time.max() < gs.read(heldout).events.time.min()
    model = tmp_path / "model.nc"
    run("fit", train, "--rank", 2, "--starts", 1, "-o", model)
    run("fit", heldout, "--start", model, "--add", "-o", model)
    fit = gs.load(model)
    assert fit.seen.to_frame().equals(gs.read(tmp_path / "log.csv").to_frame())
    assert fit.settings.nmf.rank == 2
    run("predict", model, heldout, "--horizon", "7d", "-o", tmp_path / "chances.csv")
    assert pd.read_csv(tmp_path / "chances.csv").probability.between(0, 1).all()
    run("forecast", model, "--horizon", "30d")


def test_advice_does_not_rest_on_the_last_stragglers_of_a_log():
    log = clustered("votes")
    day = [0] * (len(log) - 20) + list(range(360, 400, 2))
    log["time"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(day, "D")
    result = gs.evaluation.evaluate(log, [gs.ItemMean(), gs.AlwaysUp()])
    assert result.by_time is None
    assert "too little to judge the models by time" in result.winner()
