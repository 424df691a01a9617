"""Files as spreadsheets, archivers, Spark and legislatures save them."""

import datetime
import io
import os
import subprocess
import sys
import tarfile
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import gossamer as gs
from gossamer import GossamerError
from gossamer.data import Ids
from gossamer.io import read_ids
from gossamer.io.workbooks import sheet_text
from gossamer.serving.labels import read_labels
from tests.io.test_formats import CSV, EDGES, written, zipped

RATINGS = [["user", "item", "rating"], ["ann", 1, 4], ["ann", 2, 2.5], ["bo", 1, 5]]


def workbook(rows, merged=(), **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for span in merged:
        book.active.merge_cells(span)
    for place, value in cells.items():
        book.active[place] = value
    return written(book.save)


def test_a_merged_cell_counts_in_each_of_its_rows(read_text, edges):
    expected = {("ann", 1): 4, ("ann", 2): 2.5, ("bo", 1): 5}
    assert edges(read_text(workbook(RATINGS, ["A2:A3"]))) == expected
    tall = [["Ratings"], [], RATINGS[0], [], *RATINGS[1:]]
    merged = ["A1:C2", "A3:A4", "B3:B4", "C3:C4", "A5:A6", "A7:A500"]
    assert edges(read_text(workbook(tall, merged))) == expected


def test_a_value_merged_across_counts_in_each_column(read_text, edges):
    rows = [["Council"], ["member", "a", "b"], ["ann", "yes"], ["bo", "no", "yes"]]
    data = read_text(workbook(rows, ["A1:C1", "B3:C3"]), layout="wide")
    assert edges(data) == {("ann", "a"): 1, ("ann", "b"): 1, ("bo", "a"): -1, ("bo", "b"): 1}


@pytest.mark.parametrize("place", ["XFD1", "XFD3", "IV9", "A1048576", "XFD1048576"])
def test_a_far_cell_is_named_unless_it_is_blank(read_text, place):
    with pytest.raises(GossamerError, match=f"the cell {place} holds 'x'"):
        read_text(workbook(RATINGS, **{place: "x"}))
    assert len(read_text(workbook(RATINGS, **{place: " "}))) == 3


def test_a_sheet_as_text():
    day, hour = datetime.date(2024, 1, 2), datetime.time(9)
    rows = [[], [day, hour, datetime.datetime.combine(day, hour), 1e15, True, "#DIV/0!", "a,b"]]
    assert sheet_text(workbook(rows), None)[1].decode().splitlines() == [
        ",,,,,,",
        '2024-01-02 00:00:00,09:00:00,2024-01-02 09:00:00,1000000000000000,True,,"a,b"',
    ]


def tarred(members, mode="w:gz", form=tarfile.PAX_FORMAT):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode, format=form) as archive:
        for name, content in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return file.getvalue()


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT])
@pytest.mark.parametrize("mode", ["w", "w:gz", "w:xz"])
def test_a_tar_archive_of_one_table(read_text, edges, mode, form):
    members = {"./._r.csv": b"x", "./r.csv": CSV, "./README": b"x"}
    assert edges(read_text(tarred(members, mode, form))) == EDGES


def test_archives_that_are_refused(read_text):
    with pytest.raises(GossamerError, match=r"a tar archive .* 'a', 'b'. Unpack it"):
        read_text(tarred({"a": CSV, "b": CSV}))
    with pytest.raises(GossamerError, match="cut short"):
        read_text(tarred({"a": CSV}, "w", tarfile.GNU_FORMAT)[:530])
    content = bytearray(zipped(r=CSV))
    content[8] = content[content.index(b"PK\x01\x02") + 10] = 9  # the method, in both headers
    with pytest.raises(GossamerError, match=r"Deflate64.*Unpack it"):
        read_text(bytes(content))


def test_lz4(read_text, edges):
    assert edges(read_text(pa.compress(CSV, "lz4", asbytes=True))) == EDGES


@pytest.mark.parametrize(
    ("spelled", "users"),
    [
        ("14226 14226.0 7.00 1.422600e+04", [7, 14226]),
        ("14226 15.0", [15, 14226]),
        ("14226 14226.0 A1", ["14226", "A1"]),
        ("2 2.0 2.5", ["2", "2.0", "2.5"]),
        ("2.0 beta", ["2.0", "beta"]),
        ("2 '2.0", ["2", "2.0"]),
    ],
)
def test_an_integer_id_in_several_spellings(read_text, spelled, users):
    rows = [f"{user},i{at}" for at, user in enumerate(spelled.split())]
    assert list(read_text("\n".join(["user,item", *rows])).users) == users


def test_those_who_take_no_side_pass(read_text):
    words = ["Yea", "Nay", "Present", "Absent", "Not Voting"]
    rows = [f"m{at},bill,{word}" for at, word in enumerate(words)]
    assert read_text("\n".join(["user,item,vote", *rows])).values.tolist() == [1, -1, 0, 0, 0]
    with pytest.raises(GossamerError, match="--codes"):
        read_text("user,item,value\nann,1,present\nbo,1,absent\n")


@pytest.fixture(scope="module")
def ballots():
    signs = np.outer(np.resize([1, -1], 12), np.resize([1, 1, -1], 9))
    words = pd.DataFrame(np.where(signs > 0, "y", "n"), [f"m{at:02}" for at in range(12)])
    return words.add_prefix("bill")


@pytest.mark.parametrize("heading", [None, "", "name", "member"])
def test_a_table_of_vote_words_is_votes(ballots, read_text, edges, heading):
    words = ballots.copy()
    words.iloc[0, :4] = ["?", None, "Not Voting", "No"]
    text = words.to_csv(index_label=heading)
    data = gs.Interactions.from_frame(words) if heading is None else read_text(text)
    expected = (2 * (ballots == "y") - 1).stack().to_dict()
    del expected["m00", "bill0"], expected["m00", "bill1"]
    assert data.kind == "votes"
    assert edges(data) == expected | {("m00", "bill2"): 0, ("m00", "bill3"): -1}


def test_vote_words_are_filled_with_words(ballots, tmp_path):
    gaps = ballots.mask(np.eye(*ballots.shape, dtype=bool))
    gs.VBPCA().fit(gaps).save(tmp_path / "m.nc")
    pd.testing.assert_frame_equal(gs.load(tmp_path / "m.nc").impute(gaps), ballots)


def test_vote_words_beside_other_values_are_labels(ballots):
    assert gs.Interactions.from_frame(ballots.assign(age=np.arange(12) / 2)).kind == "ratings"
    assert gs.Interactions.from_frame(ballots, layout="table").kind == "ratings"


@pytest.mark.parametrize("labels", [["Côte", "hill"], ["Côte", "hill", "Aa", "AA"]])
@pytest.mark.parametrize("odd", ["CÔTE", "Côte.", unicodedata.normalize("NFD", "Côte")])
def test_a_rare_spelling_of_a_label_is_that_label(edges, labels, odd):
    table = pd.DataFrame({"size": np.arange(40) / 3, "site": np.resize(labels, 40)})
    clean = gs.Interactions.from_frame(table)
    table.loc[0, "site"] = odd
    assert edges(gs.Interactions.from_frame(table)) == edges(clean)
    assert clean.n_items == (2 if len(labels) == 2 else 5)


def test_a_last_separator_opens_no_column_of_a_table(read_text):
    rows = [f"{at / 3},{at / 7},{at / 9},," for at in range(30)]
    assert list(read_text("\n".join(["a,b,c,,", *rows])).items) == ["a", "b", "c"]


@pytest.mark.parametrize("header", ["", "title\n"])
@pytest.mark.parametrize(
    "titles",
    [
        ["The Fly", "Big Fish", "Alien"],
        ["Alien", "Rocky 2", "Toy Story 3"],
        ["Fly, The (1986)", "Big Fish (2003)"],
        ["Big Fish"],
    ],
)
def test_a_list_of_titles(read_text, header, titles):
    known, _ = Ids.encode([*titles, "Big"])
    found = read_text(header + "\n".join(titles), reader=read_ids, side="item", known=known)
    assert found.tolist() == titles


def test_labels_are_matched_by_the_column_that_holds_the_ids(tmp_path):
    members = pd.DataFrame({"congress": np.arange(800) // 8 + 1, "chamber": "Senate"})
    members["icpsr"] = np.arange(800) // 2 + 9000
    for name in ("state_name", "bioguide_id", "bioname"):
        members[name] = name + (members.icpsr % (5 if name == "state_name" else 999)).astype(str)
    members.to_csv(tmp_path / "members.csv", index=False)
    known, _ = Ids.encode([9390, 9391, 9399, 3])
    assert read_labels(tmp_path / "members.csv", known)[9391] == "bioname400"


def test_a_few_matches_do_not_make_a_column_the_ids():
    films = pd.DataFrame({"item": list("abcde"), "year": [3, 2001, 2002, 2003, 2004], "title": "t"})
    assert read_labels(films, Ids.encode(range(100))[0]).index.tolist() == list("abcde")


@pytest.mark.parametrize("folder", [False, True])
@pytest.mark.parametrize(
    ("odd", "zone", "int96"),
    [
        ("9999-12-31", None, True),
        ("9999-12-31T23:59", "Asia/Tokyo", False),
        ("20000-01-01", None, False),
    ],
)
def test_parquet_times_that_stand_for_none(tmp_path, folder, odd, zone, int96):
    times = np.datetime64("2024-01-01", "us") + np.arange(40) * np.timedelta64(1, "D")
    times[3] = np.datetime64(odd)
    columns = {"user": np.arange(40) % 7, "item": np.arange(40)}
    table = pa.table(columns | {"time": pa.array(times).cast(pa.timestamp("us", zone))})
    parquet.write_table(table, path := tmp_path / "a", use_deprecated_int96_timestamps=int96)
    read = gs.read(tmp_path if folder else path).events.to_frame()
    assert set(read.time.dropna().dt.year) == {2024}


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_output_that_cannot_hold_every_character(tmp_path, encoding):
    (tmp_path / "r.csv").write_text("用户,item\nann,a\nann,b\nbo,a\n", "utf-8")
    line = [sys.executable, "-m", "gossamer", "info", tmp_path / "r.csv"]
    environment = os.environ | {"PYTHONIOENCODING": encoding}
    assert rb"\u7528" in subprocess.check_output(line, env=environment)


@pytest.mark.parametrize(("first", "rows"), [("a", 5), ("id", 3)])
def test_a_table_without_ids_keeps_its_empty_rows(read_text, first, rows):
    data = read_text(f"{first},b,c\n,,\n1,2.5,3\n\n,,\n2,,4\n3,1.5,\n,,\n", layout="table")
    assert data.n_users == rows
    assert data.original.table["c"].dropna().tolist() == [3, 4]


@pytest.mark.parametrize(("first", "rows"), [("2001,2002,2003", 2), ("0.5,7,9", 3), ("1,2,3", 3)])
def test_a_first_row_of_numbers_heads_a_table_only_if_it_is_unlike_the_rest(read_text, first, rows):
    assert read_text(f"{first}\n1,5,6\n4,,2\n", layout="table").n_users == rows


def test_a_table_can_be_written_without_its_header(tmp_path):
    gs.io.write_table(pd.DataFrame({"a": [1], "b": ["x"]}), tmp_path / "out.csv", header=False)
    assert (tmp_path / "out.csv").read_text() == "1,x\n"
