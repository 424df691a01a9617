"""Properties: writing and reading keeps everything, and the order of rows changes nothing."""

import csv
import io

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gossamer import GossamerError, Interactions, read
from gossamer.data import Ids, write_table
from gossamer.data.tables import factorize

AWKWARD = [
    "NA",
    "null",
    "007",
    "7",
    "-7",
    str(2**63),
    str(2**63 - 1),
    "1.0",
    "1.5e+01",
    "=1+1",
    "'=x",
    "# a",
    "-",
    "a ",
    '"',
]
ids = st.one_of(
    st.sampled_from(AWKWARD),
    st.text("'\"=-#,;|: \t\r\n\0a1\xa0\ufeff", min_size=1, max_size=4),
    st.text(min_size=1, max_size=12),
    st.integers().map(str),
)
tables = st.dictionaries(st.tuples(ids, ids), st.floats(-1e99, 1e99), min_size=1, max_size=8)


def as_frame(table):
    rows = [(user, item, value) for (user, item), value in table.items()]
    return pd.DataFrame(rows, columns=["user", "item", "value"])


@pytest.mark.parametrize("suffix", ["csv", "tsv.gz", "jsonl", "parquet"])
@given(table=tables)
def test_any_ids_and_values_come_back(tmp_path_factory, edges, suffix, table):
    path = tmp_path_factory.getbasetemp() / f"table.{suffix}"
    write_table(as_frame(table), path)
    found = edges(read(path, kind="ratings"))
    assert {(str(user), str(item)): value for (user, item), value in found.items()} == table


@given(table=tables, random=st.randoms(use_true_random=True))
def test_row_order_changes_nothing(table, random):
    frame = as_frame(table)
    shuffled = frame.iloc[random.sample(range(len(frame)), len(frame))]
    first, second = (Interactions.from_frame(rows, kind="ratings") for rows in (frame, shuffled))
    pd.testing.assert_frame_equal(first.to_frame(), second.to_frame())


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("votes", [1, 0]),
        ("votes", [1, 1]),
        ("ratings", [1, 500]),
        ("counts", [5, 4]),
        ("binary", [1, 1]),
    ],
)
def test_the_kind_comes_back(tmp_path, kind, values):
    users, items = Ids(np.arange(2)), Ids(np.arange(2))
    data = Interactions.from_codes(users, items, np.arange(2), np.arange(2), np.array(values), kind)
    write_table(data, tmp_path / "data.csv")
    again = read(tmp_path / "data.csv")
    assert (again.kind, again.values.tolist()) == (kind, values)


def test_no_cell_is_a_formula(capsys):
    risky = ["=1+1", "+x", "-1+1", "@SUM(A1)", "\t=1", "\r=1", " =1"]
    write_table(pd.DataFrame({"=item": risky, "score": -1.5}))
    rows = list(csv.reader(capsys.readouterr().out.split("\n")[:-1]))
    assert rows == [["'=item", "score"], *[["'" + cell, "-1.5"] for cell in risky]]


def test_standard_output_is_utf8_in_any_locale(monkeypatch):
    monkeypatch.setattr("sys.stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
    write_table(pd.DataFrame({"user": ["Zoë"]}))
    assert terminal.buffer.getvalue() == "user\nZoë\n".encode()


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("earlier")
    with pytest.raises(GossamerError):
        write_table(pd.DataFrame({"item": [[1, 2]]}), path)
    with pytest.raises(GossamerError, match=r"must end in \.csv"):
        write_table(pd.DataFrame({"item": [1]}), tmp_path / "table.xlsx")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [
        (path.name, "earlier")
    ]


@given(labels=st.lists(ids, max_size=12))
def test_ids_are_in_numeric_then_code_point_order(labels):
    def key(label):
        integer = label.lstrip("-").isascii() and label.lstrip("-").isdecimal()
        plain = (
            integer and "--" not in label and str(int(label)) == label and abs(int(label)) < 2**63
        )
        return (0, int(label)) if plain else (1, label)

    found, codes = Ids.encode(pd.Series(labels, dtype=object))
    assert list(found) == sorted(set(labels), key=key)
    assert found[codes].tolist() == labels
    assert found.codes(labels).tolist() == codes.tolist()


@pytest.mark.parametrize("longest", [8, 90])
def test_a_long_column_is_numbered_in_groups(monkeypatch, longest):
    monkeypatch.setattr(factorize, "_LONG", 50)
    monkeypatch.setattr(factorize, "_BATCH", 300)
    random = np.random.default_rng(longest)
    cells = [
        ("\0é" * longest)[: random.integers(1 + row * longest // 15_000)] + str(number)[1:]
        for row, number in enumerate(random.integers(0, 1_000 + np.arange(10_000) // 3))
    ]
    cells[::97] = [""] * len(cells[::97])
    monkeypatch.setattr(factorize, "_FEW_DISTINCT", 20)
    parts = [pa.array(cells)[start : start + 700] for start in range(0, len(cells), 700)]
    labels, codes = factorize.factorize(pa.chunked_array(parts))
    assert labels.take(codes).to_pylist() == cells
    assert len(labels) == len(set(cells))
