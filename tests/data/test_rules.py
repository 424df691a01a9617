"""Columns, kinds, repeated pairs and layouts."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gossamer import Interactions
from gossamer.data.tables import factorize
from gossamer.io import content as contents


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        (
            "timestamp,comment-id,Voter-ID,vote\n9,1,2,1",
            ["Voter-ID", "comment-id", "vote", "timestamp"],
        ),
        ("userId,userName,title,movieId,rating\n1,a,b,2,3", ["userId", "movieId", "rating"]),
        ("username,link_id,sr_id,vote\na,b,c,1", ["username", "link_id", "vote"]),
        ("customer,widget,qty\na,b,2", ["customer", "widget", "qty"]),
        ("user,item,genre,strength\na,b,c,2.5", ["user", "item", "strength"]),
        ("user,item,session_id\na,b,2", ["user", "item"]),
        ("ann\tt3_a\tt5_b\t-1\nbob\tt3_a\tt5_b\t1", ["0", "1", "3"]),
        ("1,2,1365029107\n1,3,1365029108", ["0", "1", "2"]),
    ],
)
def test_columns_are_found(read_text, content, columns):
    assert list(read_text(content).reading.columns.values()) == columns


def test_columns_can_be_given_by_position_or_in_any_case(read_text, edges):
    assert edges(read_text("5,a1,b1\n3,a2,b1", user=2, item="1")) == {
        ("b1", "a1"): 5,
        ("b1", "a2"): 3,
    }
    assert edges(read_text("Wer;Was\nx;y", user="wer", item="WAS")) == {("x", "y"): 1}


@pytest.mark.parametrize(
    ("name", "values", "options", "kind", "stored"),
    [
        ("value", "1 -1 0", {}, "votes", [1, -1, 0]),
        ("value", "1 0", {}, "votes", [1, -1]),
        ("value", "1 0", {"zero": "pass"}, "votes", [1, 0]),
        ("value", "UP down", {}, "votes", [1, -1]),
        ("value", "yes abstain", {}, "votes", [1, 0]),
        ("value", "TRUE false", {}, "votes", [1, -1]),
        ("vote", "1 1", {}, "votes", [1, 1]),
        ("value", "1", {"kind": "votes"}, "votes", [1]),
        ("value", "0 0", {"kind": "votes"}, "votes", [0, 0]),
        ("value", "0 0", {"kind": "votes", "zero": "down"}, "votes", [-1, -1]),
        ("value", "1 1", {}, "binary", [1, 1]),
        ("clicked", "1 0 1", {}, "binary", [1, 1]),
        ("clicked", "true false", {}, "binary", [1]),
        ("rating", "0 7", {"kind": "binary"}, "binary", [1, 1]),
        ("plays", "0 7", {"kind": "binary"}, "binary", [1]),
        ("rating", "0 1 1 1 200", {}, "ratings", [0, 1, 1, 1, 200]),
        ("vote", "4 5 3", {}, "ratings", [4, 5, 3]),
        ("value", "4 5 3 1 4", {}, "ratings", [4, 5, 3, 1, 4]),
        ("value", "80 65 100 20", {}, "ratings", [80, 65, 100, 20]),
        ("value", "-9.5 1.125", {}, "ratings", [-9.5, 1.125]),
        ("value", "1 1 1 2 0 40", {}, "counts", [1, 1, 1, 2, 40]),
        ("value", "1 1 1 2 2 3 4", {}, "counts", [1, 1, 1, 2, 2, 3, 4]),
        ("play_count", "5 4", {}, "counts", [5, 4]),
        ("plays", "5 1.200", {}, "counts", [5, 1200]),
        ("rating", "1,250", {"decimal": ","}, "ratings", [1.25]),
    ],
)
def test_kinds(read_text, name, values, options, kind, stored):
    rows = "".join(f"a;{item};{value}\n" for item, value in enumerate(values.split()))
    data = read_text(f"user;item;{name}\n{rows}", **options)
    assert (data.kind, data.values.tolist()) == (kind, stored)


@pytest.mark.parametrize(
    ("late", "early"),
    [
        ("1000", "999"),
        ("1700000000000001000", "1700000000000000000"),
        ("1 435 654 192", "999 654 192"),
        ("2021-01-01", "2020-12-31 23:59"),
        ("2021-01-01T09:00:00Z", "2021-01-01T10:00:00+02:00"),
        ("13/01/2021", "13/12/2020"),
        ("13/01/2021", "01/02/2020"),
        ("1/20/21 1:00 PM", "1/20/21 11:00 AM"),
        ("1/20/2021 1:00:00 PM", "1/20/2021 11:00:00 AM"),
        ("01.10.2020 08:00", "30.09.2020 09:00"),
        ("Fri Jul 03 15:49:52 WIB 2015", "Tue Jun 30 15:49:52 WIB 2015"),
        ("Apr 1, 2020", "Mar 2, 2020"),
        ("2020-01-01", ""),
    ],
)
def test_the_latest_wins(read_text, late, early):
    rows = [f"a;b;5;{late}\n", f"a;b;2;{early}\n"]
    for order in (rows, rows[::-1]):
        assert read_text("user;item;rating;date\n" + "".join(order)).values.tolist() == [5]


def test_day_and_month_are_settled_by_any_row_or_by_the_option(read_text):
    content = "user,item,rating,date\na,b,5,01/02/2020\na,b,2,02/01/2020\n"
    assert read_text(content + "c,d,3,25/01/2020").values[0] == 5
    assert read_text(content + "c,d,3,01/25/2020").values[0] == 2
    assert read_text(content, time_format="%d/%m/%Y").values[0] == 5
    assert read_text(content, time=False).values[0] == 2


def test_date_and_time_in_two_columns(read_text):
    content = "user,item,rating,Date,Time\na,b,5,2020-01-01,10:00\na,b,2,2020-01-01,09:00\n"
    assert read_text(content).values.tolist() == [5]


small = st.integers(0, 4)


@given(
    rows=st.lists(st.tuples(small, small, st.integers(1, 200), small), min_size=1, max_size=40),
    kind=st.sampled_from(["ratings", "counts", "binary"]),
    timed=st.booleans(),
)
def test_repeats_against_a_dict(edges, rows, kind, timed):
    expected = {}
    for user, item, value, _ in sorted(rows, key=lambda row: row[3] * timed):
        total = expected.get((user, item), 0) + value
        expected[user, item] = {"ratings": value, "counts": total, "binary": 1}[kind]
    frame = pd.DataFrame(rows, columns=["user", "item", "value", "time"])
    data = Interactions.from_frame(frame, kind=kind, time=None if timed else False)
    assert list(edges(data).items()) == sorted(expected.items())
    assert data.reading.merged == len(rows) - len(expected)
    assert (data.matrix.dtype, data.matrix.indices.dtype) == (np.float64, np.int32)


def test_many_parts_on_threads_give_what_one_does(read_text, monkeypatch):
    rows = np.random.default_rng(0).integers(1, 30, (2_000, 3))
    content = "".join(f"user_{user},item_{item},{value}\n" for user, item, value in rows)
    whole = read_text(content, kind="ratings").to_frame()
    monkeypatch.setattr(factorize, "_BATCH", 70)
    monkeypatch.setattr(factorize, "_LONG", 100)
    monkeypatch.setattr(factorize, "_FEW_DISTINCT", 5)
    monkeypatch.setattr(contents, "_MOST_IN_MEMORY", 3_000)
    pd.testing.assert_frame_equal(read_text(content, kind="ratings").to_frame(), whole)


def test_every_row_is_accounted_for(read_text, edges):
    data = read_text("user,item,plays\n1,x,2\n1,x,3\n,x,1\nTotal,,9\n2,y,\n3,y,NA\n4,z,0\n")
    assert edges(data) == {(1, "x"): 5}
    assert (list(data.users), list(data.items)) == ([1], ["x"])
    reading = data.reading
    assert (reading.rows, reading.merged, list(reading.set_aside.values())) == (7, 1, [2, 2, 1])
    assert "1 repeat merged (added up); 2 rows without an id set aside" in data.describe()
    assert data.binary().reading is None


@pytest.mark.parametrize(
    ("odd", "note"), [("9.78E+12", "rounded"), ('"1,000"', "formatted"), ("NA", "except for 'NA'")]
)
def test_odd_ids_among_integers_are_remarked_on(read_text, odd, note):
    data = read_text("user,item\n" + "".join(f"{user},1\n" for user in [*range(20), odd]))
    assert data.n_users == 21
    assert note in data.describe()


@pytest.mark.parametrize(
    "content",
    [
        "user,10,20,30\nann,5,,\nbob,NA,0,\ncy,,,\n",
        "Survey;;;\n;10;20;30\nann;5;;\nbob;NaN;0,0;\ncy;;;\n",
    ],
)
def test_wide(read_text, edges, content):
    data = read_text(content, layout="wide")
    assert edges(data) == {("ann", 10): 5, ("bob", 20): 0}
    assert data.matrix.shape == (3, 3)


@pytest.mark.parametrize(
    "content",
    [
        "1 10 11 12\n2\n3 11\n",
        "# lists\n1,10,11,12\n2,,,\n3,11,,\n",
        "1: 10 11 12\n3: 11\n",
        "user\titems\n1\t10,11,12\n3\t11\n",
        'user,items\n1,"[10, 11, 12]"\n3,[11]\n',
        '{"user": 1, "items": [10, 11, 12]}\n{"user": 2, "items": []}\n{"user": 3, "items": [11]}',
    ],
)
def test_lists(read_text, edges, content):
    data = read_text(content, layout="lists")
    assert list(edges(data)) == [(1, 10), (1, 11), (1, 12), (3, 11)]
    assert (data.kind, data.n_users) == ("binary", 2)


def test_summary(read_text):
    data = read_text("user,<b>item,vote\na,x,1\na,y,1\na,z,-1\nb,x,0\n", item="<b>item")
    summary = json.loads(json.dumps(data.summary(), allow_nan=False))
    assert summary == data.summary()
    assert summary["density"] == pytest.approx(4 / 6)
    assert summary["values"] == {"up": 2, "down": 1, "passes": 1, "share_up": pytest.approx(2 / 3)}
    degrees = {"mean": 2, "median": 2, "sd": 1, "min": 1, "max": 3, "share_one": 0.5}
    assert summary["user_degrees"] == degrees
    assert "&lt;b&gt;item" in data._repr_html_()
    assert "<b>" not in data._repr_html_()
    assert data.select(np.zeros(4, bool)).summary()["edges"] == 0
