"""Containers, known exports, wide tables, stray quotes and Parquet folders."""

import gzip
import io
import zipfile

import pandas as pd
import pyarrow as pa
import pytest

from gossamer import GossamerError, Interactions, read
from gossamer.data import read_pairs
from gossamer.io import content as contents

TABLE = pd.DataFrame({"user": ["007", "NA", "Zoë"], "item": [1, 2, 2], "rating": [4.5, 1.125, 3]})
EDGES = {("007", 1): 4.5, ("NA", 2): 1.125, ("Zoë", 2): 3}
CSV = TABLE.to_csv(index=False).encode()


def written(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def zipped(**members):
    def write(file):
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in members.items():
                archive.writestr(name, content)

    return written(write)


def workbook(startrow=0, **sheets):
    def write(file):
        with pd.ExcelWriter(file, engine="openpyxl") as book:
            for name, sheet in sheets.items():
                sheet.to_excel(book, sheet_name=name, index=False, startrow=startrow)

    return written(write)


CONTAINERS = {
    "workbook": lambda: workbook(Empty=pd.DataFrame(), Votes=TABLE),
    "workbook, lower down": lambda: workbook(3, Votes=TABLE),
    "zip": lambda: zipped(**{"a/r.csv": CSV, "__MACOSX/a/._r.csv": "x", "README.txt": "x"}),
    "zipped Parquet": lambda: zipped(r=TABLE.to_parquet()),
    "zstd": lambda: pa.compress(CSV, "zstd", asbytes=True),
    "two gzip members": lambda: gzip.compress(CSV[:30]) + gzip.compress(CSV[30:]),
    "Feather": lambda: written(TABLE.to_feather),
}


@pytest.mark.parametrize("name", CONTAINERS)
def test_containers(read_text, edges, monkeypatch, name):
    content = CONTAINERS[name]()
    assert edges(read_text(content)) == EDGES
    monkeypatch.setattr(contents, "_MOST_IN_MEMORY", 40)
    assert edges(read_text(content)) == EDGES
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert edges(read("-")) == EDGES
    with pytest.raises(GossamerError, match="damaged or cut short"):
        read_text(content[:-12])


def test_several_tables_in_one_file(read_text, edges):
    with pytest.raises(GossamerError, match=r"'Old', 'New'.*--sheet"):
        read_text(book := workbook(Old=TABLE[:1], New=TABLE))
    assert edges(read_text(book, sheet="New")) == EDGES
    with pytest.raises(GossamerError, match=r"'a', 'b'. Unpack it"):
        read_text(zipped(a=CSV, b=CSV))


def test_voteview_keeps_congresses_and_chambers_apart(read_text, edges):
    content = (
        "congress,chamber,rollnumber,icpsr,cast_code,prob\n1,House,1,7.0,1,99.1\n"
        "1,Senate,1,7.0,6,80\n2,House,1,7.0,9,\n2,House,1,8.0,0,\n2,House,2,8.0,3,50\n"
    )
    expected = {
        (7, "1-House-1"): 1,
        (7, "1-Senate-1"): -1,
        (7, "2-House-1"): 0,
        (8, "2-House-2"): 1,
    }
    assert edges(read_text(content)) == expected
    assert edges(Interactions.from_frame(pd.read_csv(io.StringIO(content)))) == expected
    assert read_text(content, reader=read_pairs)[1][1] == "1-Senate-1"


def test_polis_without_a_disagreement(read_text, edges):
    head = "participant,xid,group-id,n-comments,n-votes,n-agree,n-disagree,0,1\n"
    assert edges(read_text(head + "4,x,,0,2,1,0,1,0\n")) == {(4, 0): 1, (4, 1): 0}
    assert read_text("comment-id,voter-id,vote\n0,0,1\n1,0,0\n").values.tolist() == [1, 0]


def test_community_notes_in_both_rating_forms(read_text, edges):
    head = "noteId raterParticipantId createdAtMillis agree helpful notHelpful helpfulnessLevel\n"
    head = head.replace(" ", "\t")
    rows = ["1\tA\t9\t0\t0\t0\tSOMEWHAT_HELPFUL", "1\tA\t5\t0\t0\t0\tHELPFUL"]
    rows += ["2\tA\t1\t0\t1\t0\t", "3\tA\t1\t1\t0\t1\t", "4\tA\t1\t1\t0\t0\t"]
    assert edges(read_text(head + "\n".join(rows))) == {("A", 1): 0.5, ("A", 2): 1, ("A", 3): 0}


@pytest.mark.parametrize(
    ("content", "users", "items"),
    [
        ("a,b\n0.5,1\n1.5,4\n", [0, 1], ["a", "b"]),
        ("q1,q2\n5,2\n5,4\n", [0, 1], ["q1", "q2"]),
        ("q1,q2\nyes,no\nno,\n", [0, 1], ["q1", "q2"]),
        (",a,b\n3,0.5,1\n7,1.5,4\n", [3, 7], ["a", "b"]),
        (",user,a\n0,x,0.5\n1,y,1.5\n", ["x", "y"], ["a"]),
        ("subject,a\n101,0.5\n102,1.5\n", [101, 102], ["a"]),
        ("icpsr,a,b\n902,1,-1\n101,-1,1\n", [101, 902], ["a", "b"]),
    ],
)
def test_a_wide_table_with_or_without_ids(read_text, content, users, items):
    data = read_text(content, layout="wide")
    assert (list(data.users), list(data.items)) == (users, items)


def test_a_first_column_that_may_be_ids_or_values(read_text):
    content = "income,rent\n" + "".join(f"{k * 7919 % 1000},{k * 31.5}\n" for k in range(1, 20))
    with pytest.raises(GossamerError, match=r"--user income .* --no-user"):
        read_text(content, layout="wide")
    assert read_text(content, layout="wide", user=False).n_items == 2
    assert read_text(content, layout="wide", user="income").n_items == 1


TITLES = ['"Weird Al', "Abba", '"Heroes" (live)', 'Twelve 12"', '"', "Devo"]


@pytest.mark.parametrize("ending", ["", "# the end\n"])
@pytest.mark.parametrize("sep", ["\t", "::"])
def test_stray_quotes_are_text(read_text, edges, sep, ending):
    rows = [("user", "item", "plays"), *((f"u{n}", t, str(n + 1)) for n, t in enumerate(TITLES))]
    content = "".join(sep.join(row) + "\n" for row in [*rows, ("u6", '"A ""B"""', "7")]) + ending
    assert [item for _, item in edges(read_text(content))] == [*TITLES, 'A "B"']


def test_proper_quotes_in_a_tab_separated_file(read_text, edges):
    content = 'user\titem\tplays\nu\t"a\tb"\t1\nv\t"c\nd"\t2\nw\t"e\t3\n'
    assert edges(read_text(content)) == {("u", "a\tb"): 1, ("v", "c\nd"): 2, ("w", '"e'): 3}


def test_quotes_around_whole_rows_swallow_none(read_text):
    content = (
        "user,item,plays\n" + "".join(f"a{n},b,1\n" for n in range(9)) + 'u,"Al,1\nv,x,2\nw,12",3\n'
    )
    assert len(read_text(content)) == 12


def test_a_marked_line_is_a_row_if_it_looks_like_one(read_text, edges):
    data = read_text("user,item,count\nann,x,1\n# 1 fan,x,2\n# a, b, c\n%% end\n")
    assert edges(data) == {("# 1 fan", "x"): 2, ("ann", "x"): 1}
    assert data.reading.set_aside == {"marked as a comment": 2}


def test_a_parquet_folder(tmp_path, edges):
    parts = {
        "user=007/part-0.parquet": {"item": pd.array([1], "int32")},
        "user=8/000000_0": {"item": [2**40], "rating": [4.0]},
        "user=007/part-1.parquet": {"item": [2], "rating": [5]},
        "_temporary/0/part-0.parquet": {"item": [3], "rating": [1]},
        "user=8/.part-2.parquet": {"item": [3], "rating": [1]},
    }
    for name, columns in parts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pd.DataFrame(columns).to_parquet(tmp_path / name)
    (tmp_path / "notes.txt").write_text("not data")
    assert edges(read(tmp_path)) == {("8", 2**40): 4, ("007", 2): 5}
    (tmp_path / "cut.parquet").touch()
    with pytest.raises(GossamerError, match="damaged"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/x", "Hudi"),
        ("metadata/1.metadata.json", "Iceberg"),
    ],
)
def test_a_table_with_a_log_is_refused_by_name(tmp_path, log, name):
    (tmp_path / log).parent.mkdir()
    (tmp_path / log).touch()
    TABLE.to_parquet(tmp_path / "part.parquet")
    with pytest.raises(GossamerError, match=f"this is an? {name} table"):
        read(tmp_path)
