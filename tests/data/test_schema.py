"""Data remembers how it was read, so that nobody repeats an option."""

import numpy as np
import pandas as pd
import pytest

import gossamer as gs
from gossamer.data import read_attributes, sampling, splits
from tests.builders import clustered

CODED = {
    "user": "who",
    "item": "what",
    "value": "q1",
    "codes": {2: "up", 1: "down"},
    "missing": [9],
}
DERIVED = {
    "itself": lambda data: data,
    "core": lambda data: sampling.k_core(data, 2),
    "thinned": lambda data: sampling.thin(data, 0.8),
    "train": lambda data: splits.LookupHeldout().split(data).train,
    "per user": lambda data: splits.PerUser().split(data).train,
}


def survey():
    frame = clustered("votes").set_axis(["who", "what", "q1"], axis=1)
    return frame.assign(q1=frame["q1"].map({1: 2, -1: 1}))[["q1", "what", "who"]]


def reloaded(fit, folder):
    fit.save(folder / "model.nc")
    return gs.load(folder / "model.nc")


@pytest.mark.parametrize("way", DERIVED)
def test_codes_and_columns_reach_a_saved_model(tmp_path, edges, way):
    data = DERIVED[way](gs.Interactions.from_frame(survey(), **CODED))
    fit = reloaded(gs.ItemMean().fit(data), tmp_path)
    assert fit.schema == data.schema
    history = pd.DataFrame({"q1": [1, 2, 9], "what": [7, 17, 27], "who": "new"})
    history.to_csv(tmp_path / "history.csv")
    for source in (history, tmp_path / "history.csv", [("new", 7, 1), ("new", 17, 2)]):
        assert edges(fit.fold_in(source).seen) == {("new", 7): -1, ("new", 17): 1}
    assert fit.predict(history)["item"].tolist() == [7, 17, 27]


@pytest.mark.parametrize("options", [CODED, CODED | {"codes": None, "kind": "votes"}])
def test_what_gossamer_wrote_is_read_as_it_was(tmp_path, edges, options):
    frame = survey() if options["codes"] else survey().assign(q1=lambda f: f["q1"] - 1)
    data = gs.Interactions.from_frame(frame, **options)
    fit, upvotes = gs.ItemMean().fit(data), data.select(data.values > 0)
    for part in (data, upvotes, data.select(data.values < 0)):
        gs.data.write_table(part, tmp_path / "part.csv")
        assert edges(fit.fold_in(tmp_path / "part.csv", replace=True).seen) == edges(part)
    assert edges(fit.fold_in(data.to_frame()).seen) == edges(data)


def test_the_dialect_serves_only_where_it_is_needed(read_text, tmp_path, edges):
    content = "user~item~rating~date\nЮля~1~1,250~13/01/2020\nЮля~2~2~14/01/2020\n"
    data = read_text(content.encode("cp1251"), sep="~", encoding="cp1251", decimal=",")
    alike = "user~item~rating~date\nЯля~1~3,500~01/02/2020\nЯля~1~4~02/01/2020\n"
    assert edges(read_text(alike.encode("cp1251"), schema=data.schema)) == {("Яля", 1): 3.5}
    plain = "user,item,rating,date\nЯля,1,3.5,2020-02-01\nЯля,1,4,2020-01-02\n"
    assert edges(read_text(plain, schema=data.schema)) == {("Яля", 1): 3.5}


def test_positions_hold_for_a_like_file_and_not_for_tuples(read_text, tmp_path, edges):
    fit = gs.ItemMean().fit(read_text("5,a1,u1\n4,a2,u2\n", user=2, item=1))
    (tmp_path / "new.csv").write_text("3,a2,u9\n")
    assert edges(fit.fold_in(tmp_path / "new.csv").seen) == {("u9", "a2"): 3}
    assert edges(fit.fold_in([("u9", "a2", 3)]).seen) == {("u9", "a2"): 3}


@pytest.mark.parametrize(
    ("layout", "training", "history"),
    [
        ("wide", "user,dune,emma\nann,5,\nbob,4,3\n", "user,dune,emma\ncy,,1\n"),
        ("wide", "user,dune,emma\nann,5,\nbob,4,3\n", "user,item,rating\ncy,emma,1\n"),
        ("wide", "user,dune,emma\nann,5,\nbob,4,3\n", "cy,emma,1\n"),
        ("lists", "ann dune emma\nbob dune\n", "cy emma unknown\n"),
        ("lists", "ann dune emma\nbob dune\n", "user,item\ncy,emma\n"),
    ],
)
def test_a_history_may_have_the_layout_or_be_plain(
    read_text, tmp_path, edges, layout, training, history
):
    fit = gs.Popularity().fit(read_text(training, layout=layout))
    (tmp_path / "new.csv").write_text(history)
    assert edges(fit.fold_in(tmp_path / "new.csv").seen) == {("cy", "emma"): 1}


def test_transposed_data_swaps_its_columns():
    data = gs.Interactions.from_frame(survey(), **CODED).transpose()
    fit = gs.ItemMean().fit(data)
    assert fit.predict(survey())["known_item"].all()
    assert fit.predict(data.to_frame())["known_item"].all()


@pytest.mark.parametrize("heading", ["item", "what", "in_stock"])
@pytest.mark.parametrize("rows", [slice(None), slice(1, None, 2)])
def test_a_row_index_is_not_taken_for_the_candidates(tmp_path, heading, rows):
    fit = gs.ItemMean().fit(gs.Interactions.from_frame(survey(), **CODED))
    stock = pd.DataFrame({heading: np.arange(107, 507, 10)})[rows]
    stock.to_csv(tmp_path / "stock.csv")
    for source in (stock, tmp_path / "stock.csv", pd.read_csv(tmp_path / "stock.csv")):
        assert set(fit.recommend(candidates=source)["item"]) <= set(stock[heading])


def test_known_ids_settle_the_header_and_the_column(read_text):
    known = gs.data.Ids.encode(["dune", "emma", 0, 1, 2])[0]
    options = {"reader": read_attributes, "side": "item", "known": known}
    assert read_text("dune\nemma\n", **options).index.tolist() == ["dune", "emma"]
    assert read_text("stock\nemma\n", **options).index.tolist() == ["emma"]
    assert read_text(",year\n0,1999\n1,2001\n", **options).index.tolist() == [0, 1]
    with pytest.raises(gs.GossamerError, match="Head the right one 'item'"):
        read_text(",shelf\n0,2\n1,0\n", **options)
    assert read_text(",item\n0,2\n1,0\n", **options).index.tolist() == [2, 0]


def test_row_numbers_without_a_header_are_not_users(read_text):
    content = "".join(f"{row},{row % 4},{row % 5}\n" for row in range(20))
    with pytest.raises(gs.GossamerError, match="--user and --item"):
        read_text(content)
    assert read_text(content, user=1, item=2, value=False).matrix.shape == (4, 5)


def test_a_scale_that_runs_up_to_nine_has_no_missing_codes():
    rows = [(user, item, 5 + (user + item) % 5) for user in range(20) for item in range(5)]
    assert set(gs.Interactions.from_frame(rows, kind="ratings").values) == {5, 6, 7, 8, 9}
