"""Frames, matrices, pairs and attributes."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import io, sparse

from gossamer import GossamerError, Interactions, read
from gossamer.data import read_attributes, read_pairs

COLUMNS = {
    "Movie": ["b", "a", "a", "a", ""],
    "user_id": [2**60 + 1, 7, 7, None, 7],
    "rating": [0.0, 4.0, 2.0, 1.0, 1.0],
    "time": list(pd.date_range("2020-01-01", periods=5)[::-1].to_pydatetime()),
}
NULLABLE = pd.DataFrame(COLUMNS | {"user_id": pd.array(COLUMNS["user_id"], "Int64")})
FRAMES = {
    "dict": COLUMNS,
    "pandas": NULLABLE,
    "categories": NULLABLE.astype({"Movie": "category", "user_id": "category"}),
    "objects": NULLABLE.astype(object),
    "index": NULLABLE.set_index(["user_id", "Movie"]),
    "polars": pl.DataFrame(COLUMNS),
    "polars categories": pl.DataFrame(COLUMNS).cast({"Movie": pl.Categorical}),
    "lazy polars": pl.LazyFrame(COLUMNS),
    "Arrow": pa.table(COLUMNS),
    "Arrow batch": pa.record_batch(COLUMNS),
}


@pytest.mark.parametrize("name", FRAMES)
def test_frames_follow_the_same_rules(edges, name):
    data = Interactions.from_frame(FRAMES[name])
    assert edges(data) == {(7, "a"): 4, (2**60 + 1, "b"): 0}
    assert (data.kind, data.reading.set_aside) == ("ratings", {"without an id": 2})


def test_a_folder_of_parquet_files(tmp_path, edges):
    NULLABLE[:3].to_parquet(tmp_path, partition_cols=["Movie"])
    assert edges(read(tmp_path)) == {(7, "a"): 4, (2**60 + 1, "b"): 0}


def test_ids_of_mixed_types(edges):
    rows = [(7, 1.0), ("7", 2.0), ("007", 2.0), (10**30, 2.0)]
    assert list(edges(Interactions.from_frame(rows))) == [
        ("7", 1),
        ("7", 2),
        ("007", 2),
        (str(10**30), 2),
    ]


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (pd.DataFrame({"user": [], "item": []}), "no rows"),
        (pd.DataFrame(COLUMNS), "row 0 .*stored as a float"),
        ({"user": [1, 2], "item": [1, 2], "rating": [3, "x"]}, "row 1 .*'x'"),
        ({"user": [1, 2], "item": [1, 2], "rating": [3, np.inf]}, "row 1 .*'inf'"),
        ({"user": [1, 2], "item": [1]}, "not a table"),
        (pl.DataFrame({"user": [1], "item": [1], "rating": [np.nan]}), "'NaN'"),
        ("votes.csv", "Use read for a file"),
        (3, "not a table"),
    ],
)
def test_bad_frames(frame, message):
    with pytest.raises(GossamerError, match=message):
        Interactions.from_frame(frame)


DENSE = np.array([[4, np.nan, 0], [np.nan, np.nan, np.nan], [np.nan, 2.5, np.nan]])
SPARSE = sparse.coo_array(([4, 0, 2.5], ([0, 0, 2], [0, 2, 1])), shape=(3, 3))


@pytest.mark.parametrize(
    "matrix",
    [DENSE, np.ma.masked_invalid(DENSE), SPARSE, SPARSE.tocsc(), sparse.csr_matrix(SPARSE)],
)
def test_matrices_keep_stored_zeros_and_empty_rows(edges, matrix):
    data = Interactions.from_matrix(matrix)
    assert edges(data) == {(0, 0): 4, (0, 2): 0, (2, 1): 2.5}
    assert data.matrix.shape == (3, 3)


def test_matrix_files(tmp_path, edges):
    sparse.save_npz(tmp_path / "m.npz", SPARSE.tocsr())
    io.mmwrite(tmp_path / "m.mtx", SPARSE)
    assert edges(read(tmp_path / "m.npz")) == {(0, 0): 4, (0, 2): 0, (2, 1): 2.5}
    assert edges(read(tmp_path / "m.mtx")) == {(1, 1): 4, (1, 3): 0, (3, 2): 2.5}


def test_a_wide_frame_keeps_its_labels(edges):
    frame = pd.DataFrame(DENSE, index=["z", "y", "x"], columns=[30, 20, 10])
    expected = {("z", 30): 4, ("z", 10): 0, ("x", 20): 2.5}
    assert edges(Interactions.from_matrix(frame)) == expected
    assert edges(Interactions.from_frame(frame, layout="wide")) == expected
    with_column = frame.reset_index(names="user").iloc[::-1]
    assert edges(Interactions.from_frame(with_column, layout="wide")) == expected


def test_repeats_in_a_matrix_leave_the_callers_copy_alone():
    matrix = sparse.coo_array(([3.0, 5.0], ([0, 0], [0, 0])))
    assert Interactions.from_matrix(matrix, kind="ratings").values.tolist() == [5]
    assert Interactions.from_matrix(matrix, kind="counts").values.tolist() == [8]
    assert matrix.data.tolist() == [3, 5]


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        (np.ones(3), "two dimensions"),
        (np.full((2, 2), np.nan), "no rows"),
        (np.array([["a"]]), "must hold numbers"),
        (np.array([[1j]]), "not real numbers"),
        (sparse.csr_array([[1, np.nan]]), "row 0, column 1: the value 'NaN'"),
        (sparse.coo_array(([1], ([0], [0])), shape=(10**12, 2)), "absurd"),
        (pd.DataFrame([[1], [2]], index=[7, "7"]), "more than one row has the label '7'"),
    ],
)
def test_bad_matrices(matrix, message):
    with pytest.raises(GossamerError, match=message):
        Interactions.from_matrix(matrix)


def test_pairs_keep_their_order_and_repeats(read_text):
    columns = {"item": ["b", "NA", "b"], "user": [2, 1, 2]}
    for users, items in (
        read_text("item,user,vote\nb,2,x\nNA,1,\nb,2,1\n", reader=read_pairs),
        read_pairs(columns),
        read_pairs(pl.DataFrame(columns)),
        read_pairs(list(zip(columns["user"], columns["item"], strict=True))),
    ):
        assert {"item": items.tolist(), "user": users.tolist()} == columns
    with pytest.raises(GossamerError, match="line 3: an id is missing"):
        read_text("user,item\n1,2\n,3\n", reader=read_pairs)


def test_attributes_from_a_file(read_text):
    content = "title;movieId;price;zip\nUp;7;1,5;01\n1984;3;;02\n;4;NaN;10\n;4;NaN;10\n"
    frame = read_text(content, reader=read_attributes)
    assert frame.index.tolist() == [7, 3, 4]
    assert frame["title"].fillna("?").tolist() == ["Up", "1984", "?"]
    np.testing.assert_array_equal(frame["price"], [1.5, np.nan, np.nan])
    assert frame["zip"].tolist() == ["01", "02", "10"]
    with pytest.raises(GossamerError, match="line 3: the id '1' has a second, different row"):
        read_text("id,title\n1,a\n1,b\n", reader=read_attributes)
    assert read_text("item\nThe Fly\nBig Fish\n", reader=read_attributes).shape == (2, 0)


def test_attributes_from_frames():
    frame = pd.DataFrame({"code": ["a", "b"], "title": ["x", "y"], "year": [1999, 2001]})
    for source in (frame, frame.set_index("code"), frame.set_index("code").rename_axis(None)):
        found = read_attributes(source)
        assert found.to_dict("index") == frame.set_index("code").to_dict("index")
    shuffled = frame.rename(columns={"code": "item"}).iloc[::-1]
    assert read_attributes(shuffled).index.tolist() == ["b", "a"]
