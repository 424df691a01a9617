"""Adding tonight's rows to a saved model's data equals reading all the rows."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gossamer as gs
from gossamer.stored import from_tree, to_tree

START, DAY = 1_600_000_123, 86_400
KINDS = {"votes": [-1, 0, 1], "ratings": [1, 2, 5], "counts": [-2, 0, 1, 3]}
KINDS |= {"weights": [-0.5, 0.25, 2], "binary": [-1, 1, 2]}
small = st.integers(0, 3)


def read(rows, **options):
    return gs.Interactions.from_frame(rows, **options)


def log(rows=600, seed=0, name="rating"):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.integers(40, size=(rows, 2)), columns=["user", "item"])
    times = START + np.sort(rng.integers(90 * DAY, size=rows))
    return frame.assign(**{name: rng.integers(1, 6, rows)}, time=times)


@pytest.mark.parametrize("times", ["dates", "aside", "order", "none"])
@pytest.mark.parametrize("kind", KINDS)
@given(
    rows=st.lists(st.tuples(small, small, st.integers(0, 11), st.integers(1, 9)), max_size=25),
    cuts=st.lists(st.integers(1, 26), max_size=3),
)
def test_adding_equals_reading_all(edges, kind, times, rows, cuts):
    """Days may be empty, hold only returns, or come late."""
    frame = pd.DataFrame([(9, 9, -1, 0), *rows], columns=["user", "item", "qty", "time"])
    frame["qty"] = np.take(KINDS[kind], frame["qty"], mode="wrap")
    frame["time"] = 100 * frame["time"] + frame.index + START * (times != "order")
    frame = frame.drop(columns="time") if times == "none" else frame
    first, *days = (frame[a:b] for a, b in pairwise([0, *sorted(cuts), 99]))
    data = read(first, kind=kind, missing=[], zero="pass")
    for day in days:
        data = from_tree(to_tree(data.with_times_aside() if times == "aside" else data))
        today = read(day, schema=data.schema)
        data = gs.concat(data, today)
        data = data if times == "none" else gs.concat(data, today)
    whole = read(frame, kind=kind, missing=[], zero="pass")
    assert edges(data) == edges(whole)
    if times == "dates":
        pd.testing.assert_frame_equal(data.events.to_frame(), whole.events.to_frame())


def test_a_file_without_times_counts_once():
    rows = log(name="count").drop(columns="time")
    data = read(rows[:500])
    today = read(rows[500:], schema=data.schema)
    both = from_tree(to_tree(gs.concat(data, today)))
    for again in (today, data):
        with pytest.warns(UserWarning, match="added before"):
            assert gs.concat(both, again).values.sum() == rows["count"].sum()


def test_two_files_of_one_date_may_have_like_rows():
    rows = log(name="count").assign(time=pd.Timestamp("2025-01-01"), count=1)
    both = gs.concat(read(rows[:300]), read(rows[300:]))
    assert both.values.sum() == gs.concat(both, read(rows[300:])).values.sum() == 600


@pytest.mark.parametrize("options", [{"layout": "wide", "user": False}, {"layout": "table"}])
def test_rows_without_ids_are_numbered_on(read_text, edges, options):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 3)), columns=list("xyz"))
    old = read_text(table[:30].to_csv(index=False), **options)
    today = read_text(table[30:].to_csv(index=False), schema=old.schema)
    assert edges(both := gs.concat(old, today)) == edges(
        read_text(table.to_csv(index=False), **options)
    )
    with pytest.warns(UserWarning, match="added before"):
        assert gs.concat(both, today).n_users == 40


@pytest.mark.parametrize(
    ("name", "wild"), [("rating", 99), ("rating", 45), ("rating", -999), ("count", 4006381333931)]
)
def test_a_wild_value_stops_both_ways_of_reading(name, wild):
    rows = log(name=name)
    rows.loc[595, name] = wild
    with pytest.raises(gs.GossamerError, match=f"row 595.*{wild}"):
        read(rows)
    old = read(rows[:590])
    with pytest.raises(gs.GossamerError, match=f"user '{rows.user[595]}'.*{wild}"):
        gs.concat(old, read(rows[590:], schema=old.schema))
    assert wild in gs.concat(old, read(rows[590:], schema=old.schema, missing=[])).events.value


@pytest.mark.parametrize("model", [gs.VBPCA(2), gs.Blend(vbpca=gs.VBPCA(2)), gs.SparseNMF(2)])
def test_a_refit_to_the_new_rows_alone_is_refused(model):
    rows = log()
    with pytest.raises(gs.GossamerError, match="--add"):
        model.fit(rows[550:], start=model.fit(rows[:550]))


@pytest.mark.parametrize(("model", "name"), [(gs.VBPCA(2), "rating"), (gs.Blend(), "count")])
def test_a_refit_keeps_the_covariates(tmp_path, model, name):
    rows = log(name=name)
    shelves = pd.DataFrame({"item": range(45), "shelf": ["a", "b", None] * 15, "price": range(45)})
    model.fit(rows[:550], item_covariates=shelves[:43]).save(tmp_path / "model.nc")
    start = gs.load(tmp_path / "model.nc")
    for given_now, count in ((None, 43), (shelves[42:], 45)):
        kept = model.fit(rows, start=start, item_covariates=given_now)
        whole = model.fit(rows, start=start, item_covariates=shelves[:count])
        assert len(kept.items) == count
        pairs = [(0, item) for item in range(count)]
        pd.testing.assert_frame_equal(kept.predict(pairs), whole.predict(pairs))


def test_a_wild_cell_of_a_table_is_named():
    table = pd.DataFrame(np.random.default_rng(0).normal(50, 3, (90, 3)), columns=list("xyz"))
    table.loc[85, "y"] = 4006381333931
    old = read(table[:80], layout="table")
    with pytest.raises(gs.GossamerError, match="row '85', column 'y' holds 4006381333931"):
        read(table, layout="table")
    with pytest.raises(gs.GossamerError, match="row '85', column 'y'"):
        gs.concat(old, read(table[80:], schema=old.schema))
    with pytest.raises(gs.GossamerError, match="--add"):
        gs.VBPCA(1).fit(table[:60].add(1), start=gs.VBPCA(1).fit(old))
