"""Bad or ambiguous input gets one message that names the cause."""

import gzip
import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from gossamer import GossamerError, read

GOOD = "".join(f"u{k % 5},i{k},{1 - 2 * (k % 2)}\n" for k in range(30))
HEADED = "user,item,vote\n" + GOOD
MARKET = "%%MatrixMarket matrix coordinate real general\n"


def npz(**arrays):
    file = io.BytesIO()
    np.savez(file, **arrays)
    return file.getvalue()


FAULTS = {
    "empty": ("", "no rows"),
    "blank": ("\n\n# nothing\n", "no rows"),
    "header only": ("user,item,rating\n", "a header, but no rows"),
    "no values": ("user,item,rating\na,b,\n", r"no rows to use \(1 without a value"),
    "one column": ("user\n1\n2\n", "only one column.*--sep"),
    "text": (HEADED + "a,b,maybe\n", "line 32: the value 'maybe' is not a finite number"),
    "text first": ("u1,i1,oops\nu2,i2,3\nu3,i3,4\n", "line 1: the value 'oops'"),
    "unknown word": ("user,item,vote\na,b,up\na,c,sideways\n", "line 3.*'sideways' is not a vote"),
    "NaN": (HEADED + "\n# note\na,b,nan\n", "line 34: the value 'NaN'"),
    "infinite": ("user,item,rating\na,b,1e999\n", "line 2.*not a finite number"),
    "stray vote": (HEADED + "a,b,2\n", "line 32: the value 2 is not a vote.*--kind"),
    "negative count": ("user,item,plays\na,b,3\na,c,-2\n", "line 3: the value -2 is negative"),
    "fractional count": ("user,item,count\na,b,2.5\n", "line 2.*not a whole number"),
    "comma either way": ("user;item;rating\na;b;1,250\n", "line 2.*'1,250'.*--decimal"),
    "two decimal marks": ("user;item;rating\na;b;1,5\na;c;2,5\na;d;3.5\n", "line 4.*'3.5'"),
    "long row": (HEADED + "a,b,1,1\n" + GOOD, "line 32 has 4 fields, but the header has 3"),
    "short last row": (HEADED + "a,b", "line 32 has 2 fields"),
    "short first row": ("u1,i1\n" + GOOD, "line 2 has 3 fields, but the first row has 2"),
    "late ragged row": (HEADED + GOOD * 20 + "a\n", "line 632 has 1 field,"),
    "open quote": (HEADED + 'a,"b,1\n' + GOOD, "line 32: a quote is opened"),
    "two stray quotes": (HEADED + 'a,"b,1\nc,"d,1\n', "line 32: a quote is opened"),
    "all text": ("ann,dune\nbob,emma\n", "line 1 .* header or a row of data.*--no-header"),
    "all text, a noun": ("ann,book\nbob,lamp\n", "header or a row of data"),
    "pandas' numbers": ("0,1,2\n" + GOOD, "header or a row of data"),
    "unknown names": ("a,b,c\n" + GOOD, "columns are 'a', 'b', 'c'.*--user and --item"),
    "two values": ("user,item,x,y\na,b,1,2\n", "holds the value.*--value"),
    "two users": ("user_id,voter_id,item\n1,2,3\n", "holds the user"),
    "wide": ("user,dune,emma\nann,5,\nbob,,3\n", "--layout wide"),
    "wide, numbered": ("user,101,102\n1,5,4\n2,2,3\n", "--layout wide"),
    "wide, no corner": (",101,102\n1,5,4\n2,2,3\n", "--layout wide"),
    "wide, no header": ("1,5,\n2,,3\n3,4,4\n", "--layout wide"),
    "lists": ("1 10 11 12\n2 10\n3 11 12\n", "--layout lists"),
    "even lists": ("1 10 11 12\n2 10 13 14\n", "--layout lists"),
    "lists of two": ("1 10 11\n2 10 12\n3 11 14\n", "--layout lists"),
    "lists of two texts": ("u1 i1 i2\nu2 i1 i3\n", "--layout lists"),
    "one long line": ("a,b," * 10_000, "no line ends"),
    "absurd row": (("1," * 10_000 + "\n") * 2, "a row has 10,001 fields"),
    "lists in one cell": ("u1\ti1,i2\nu2\ti3\nu3\ti1,i4,i5\n", "--layout lists"),
    "lists in JSON": ('{"user": 1, "items": [1, 2]}\n', "--layout lists"),
    "bad time": ("user,item,vote,date\na,b,1,2020-01-02\na,b,-1,soon\n", "line 3: the time 'soon'"),
    "day or month": ("user,item,vote,date\na,b,1,01/02/2020\na,b,-1,02/01/2020\n", "--time-format"),
    "bad JSON": ('{"user": 1, "item": 2}\n{"user": 1,\n', "line 2 is not a whole JSON record"),
    "NaN in JSON": ('{"user": 1, "item": 2, "rating": NaN}\n', "line 1: the value 'NaN'"),
    "web page": ("<!DOCTYPE html>\n<p>Not found, sorry</p>\n", "web page"),
    "binary": (bytes(range(256)) * 4, "not Parquet.* or text"),
    "cut gzip": (gzip.compress(HEADED.encode())[:-20], "cut short"),
    "cut Parquet": (pd.DataFrame({"user": [1], "item": [2]}).to_parquet()[:-30], "cut short"),
    "late encoding": ((HEADED + GOOD * 4000 + "é,b,1\n").encode("cp1252"), "--encoding"),
    "no line ends": (gzip.compress(b"a,b," * 4_000_000, 1), "no line ends"),
    "absurd field": (HEADED + "a," + "b" * 200_000 + ",1\n", "line 32: a field of 200,000 bytes"),
    "absurd id": (HEADED + GOOD * 20 + "b" * 20_000 + ",a,1\n", "line 632.*too long for an id"),
    "absurd entries": (MARKET + "5 5 99999999999\n1 1 1\n", "declares 99,999,999,999 entries"),
    "absurd shape": (MARKET + "2000000000 5 1\n1 1 1\n", "declared size .* is absurd"),
    "cut Matrix Market": (MARKET + "5 5 3\n1 1 1\n", "not valid Matrix Market"),
    "entry outside": (MARKET + "5 5 1\n9 1 1\n", "Line 3"),
    "foreign npz": (npz(x=np.ones(3)), "not a sparse matrix saved by SciPy"),
    "pickle in npz": (npz(format=np.array([{}])), "not a sparse matrix saved by SciPy"),
    "index outside npz": (
        npz(format="csr", shape=(1, 2), data=[1.0], indices=[99], indptr=[0, 1]),
        "not a sparse matrix saved by SciPy",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_named(read_text, fault):
    content, message = FAULTS[fault]
    with pytest.raises(GossamerError, match=rf"^Cannot read \S+data.csv: .*{message}"):
        read_text(content)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kind": "stars"}, "kind must be one of"),
        ({"users": "user"}, "must be one of 'user'"),
        ({"user": "who"}, "no column 'who'. The columns are 'user', 'item', 'vote'"),
        ({"user": "item", "item": "item"}, "one column is given for two"),
        ({"encoding": "klingon"}, "no text encoding"),
        ({"sep": ""}, "cannot be a separator"),
        ({"kind": "counts"}, "line 3: the value -1 is negative"),
        ({"kind": "ratings", "value": False}, "need a column of values"),
        ({"layout": "wide"}, "line 7: the user 'u0' has a second row"),
    ],
)
def test_a_wrong_option_is_named(read_text, options, message):
    with pytest.raises(GossamerError, match=message):
        read_text(HEADED, **options)


def test_what_is_not_a_file(tmp_path):
    with pytest.raises(GossamerError, match=r"absent\.csv: there is no such file"):
        read(tmp_path / "absent.csv")
    with pytest.raises(GossamerError, match="a folder with no Parquet files"):
        read(tmp_path)
    with pytest.raises(GossamerError, match="from_matrix"):
        read(sparse.eye_array(2))


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_paths_and_column_names_are_literal(tmp_path, edges, suffix):
    odd = ['."); DROP TABLE t; --', "a.b[0]*"]
    for name, user in (("[ab]*'?", 1), ("a'x", 2)):
        frame = pd.DataFrame([[user, 5]], columns=odd)
        getattr(frame, f"to_{suffix}")(tmp_path / f"{name}.{suffix}", index=False)
    data = read(tmp_path / f"[ab]*'?.{suffix}", user=odd[0], item=odd[1])
    assert edges(data) == {(1, 5): 1}
