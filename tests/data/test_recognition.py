"""A table is the same table, whatever holds it and whoever is given it."""

import numpy as np
import pandas as pd
import pytest

import gossamer as gs


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(80, 1)) * [1, 10, -3, 2] + rng.normal(0, 0.5, (80, 4))
    frame = pd.DataFrame(numbers.round(3), columns=["height", "weight", "loss", "span"])
    frame["garage"] = np.array(["None", "single", "double"])[(numbers[:, 0] > [[0], [1]]).sum(0)]
    return frame.mask(rng.random(frame.shape) < 0.15)


WRITERS = {
    "plain.csv": lambda frame, path: frame.to_csv(path, index=False),
    "indexed.csv": lambda frame, path: frame.to_csv(path, na_rep="NA"),
    "ids.csv": lambda frame, path: frame.rename_axis("id").to_csv(path),
    "german.csv": lambda frame, path: frame.to_csv(path, index=False, sep=";", decimal=","),
    "table.parquet": lambda frame, path: frame.to_parquet(path),
    "table.xlsx": lambda frame, path: frame.to_excel(path, index=False),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_gives_the_table_that_its_frame_does(table, tmp_path, edges, name):
    WRITERS[name](table, tmp_path / name)
    read, given = gs.read(tmp_path / name), gs.Interactions.from_frame(table)
    assert read.is_table
    assert "garage=None" in read.items.values
    assert edges(read) == edges(given)


def test_a_part_of_a_table_is_a_table_however_thin(table):
    assert gs.evaluation.thin(gs.Interactions.from_frame(table), 0.2).is_table


def test_a_fit_reads_more_rows_of_its_table_from_a_file(table, tmp_path):
    fit = gs.VBPCA().fit(table)
    table[:3].to_csv(tmp_path / "rows.csv", index=False)
    from_file, from_frame = (fit.impute(rows) for rows in (tmp_path / "rows.csv", table[:3]))
    pd.testing.assert_frame_equal(from_file, from_frame, check_dtype=False)


def test_a_table_is_compared_as_it_is_fitted(table):
    scores = gs.evaluation.compare(table)["scaled_rmse"]
    assert scores["VBPCA"] < 0.8 * scores["ItemMean"]


@pytest.mark.parametrize(
    "header", [["cust_id", "sku_id", "a", "b", "c"], ["customer", "Artikel", "a", "b", "c"]]
)
def test_a_log_with_unusual_headings_is_not_taken_for_a_table(header):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.integers(200, size=(500, 5)), columns=header)
    log[header[1]] = "p" + log[header[1]].astype(str)
    with pytest.raises(gs.GossamerError, match="which column"):
        gs.Blend().fit(log)


def test_a_split_may_be_made_of_frames():
    rows = gs.simulate.ratings(size_users=30, size_items=30).to_frame()
    split = gs.evaluation.Split(rows[rows.index % 5 > 0], rows[::5])
    assert len(gs.evaluation.evaluate(split, [gs.ItemMean()]).comparison.heldout) == len(rows[::5])


def test_the_labels_of_a_cell_are_held_out_together(table):
    heldout = gs.evaluation.PerUser().split(gs.Interactions.from_frame(table)).heldout.to_frame()
    labels = heldout[heldout["item"].str.startswith("garage")].groupby("user").size()
    assert set(labels) == {3}


def test_headings_that_could_be_votes_are_still_headings(tmp_path):
    frame = pd.DataFrame(
        np.random.default_rng(0).normal(size=(40, 4)), columns=["x", "t", "y", "n"]
    )
    frame[::-1].to_csv(tmp_path / "table.csv", index=False)
    frame.sample(30, random_state=0).to_parquet(tmp_path / "table.parquet")
    for name in ("table.csv", "table.parquet"):
        assert set(gs.read(tmp_path / name).items) == set(frame)


@pytest.mark.parametrize("more", [[], ["note"], ["note", "datum", "geraet"]])
def test_a_log_of_numbered_ids_is_not_taken_for_a_table(more, tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame(rng.integers(50, size=(2000, 2)), columns=["kunde", "artikel"])
    log = log.assign(note=rng.integers(1, 6, 2000), datum="2025-01-31", geraet="web")
    log[["kunde", "artikel", *more]].to_csv(tmp_path / "log.csv", index=False)
    for source in (tmp_path / "log.csv", pd.read_csv(tmp_path / "log.csv")):
        with pytest.raises(gs.GossamerError, match="which column"):
            gs.Blend().fit(source)


def test_a_table_as_a_european_spreadsheet_saves_it(table, tmp_path, edges):
    table = table.assign(weight=table["weight"] + 5000)
    typed = table.assign(
        weight=table["weight"].map("{:,.3f}".format, "ignore").str.translate({44: " ", 46: ","}),
        seen=pd.date_range("2024-01-01", periods=len(table)).strftime("%d.%m.%Y"),
    )
    typed.to_csv(tmp_path / "t.csv", index=False, sep=";", decimal=",", lineterminator=";\n")
    expected = gs.Interactions.from_frame(table.round(3))
    assert edges(gs.read(tmp_path / "t.csv")) == edges(expected)
