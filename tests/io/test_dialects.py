"""One vote file and one count file, saved in each ordinary way, are the same data."""

import bz2
import csv
import gzip
import io
import json
import lzma

import pytest

from gossamer import GossamerError, read

USERS = ["José", "NA", "007", "7", "null", "Zoë"]
SAMPLES = {
    "votes": (
        ["user_id", "link_id", "vote"],
        [[USERS[k % 6], f"t3_{k % 7}", (1, -1, 1, 0)[k % 4]] for k in range(30)],
    ),
    "counts": (
        ["userId", "Song", "plays"],
        [[USERS[k % 6], f"s{k % 7}", 1 + 1500 // (k + 1) ** 2] for k in range(30)],
    ),
}


def lines(rows, sep=",", end="\n"):
    return "".join(sep.join(map(str, row)) + end for row in rows)


def quoted(rows, sep=",", quoting=csv.QUOTE_ALL):
    file = io.StringIO()
    csv.writer(file, delimiter=sep, quoting=quoting).writerows(rows)
    return file.getvalue()


SAVES = {
    "crlf": lambda h, r: lines([h, *r], end="\r\n"),
    "cr": lambda h, r: lines([h, *r], end="\r"),
    "no last line end": lambda h, r: lines([h, *r]).rstrip(),
    "blank rows": lambda h, r: "\n" + lines([h, [], *r[:5], [""] * 3, ["  "], *r[5:], [], []]),
    "title": lambda h, r: "Export of user and item activity\n\n" + lines([h, *r]),
    "padded title": lambda h, r: lines([["Report", "", ""], ["", "", ""], h, *r], ";"),
    "title, no header": lambda h, r: "Our data, as of May\n" + lines(r),
    "sep line": lambda h, r: "sep=;\r\n" + lines([h, *r], ";"),
    "comments": lambda h, r: '# a, "b, c\n%x\n' + lines([h, *r[:9], ["# a", "b", "c"], *r[9:]]),
    "commented header": lambda h, r: "# made in May\n# " + lines([h, *r], "\t"),
    "hash on header": lambda h, r: "#" + lines([h, *r]),
    "spaces": lambda h, r: lines([h, *r], " , ", " \n"),
    "spaces and quotes": lambda h, r: quoted([h, *r]).replace(",", ", "),
    "aligned": lambda h, r: lines([[f"{cell:>9}" for cell in row] for row in [h, *r]], " "),
    "quoted": lambda h, r: quoted([h, *r]),
    "R": lambda h, r: quoted(
        [h, *[[str(k), *x] for k, x in enumerate(r)]], " ", csv.QUOTE_NONNUMERIC
    ),
    "pandas index": lambda h, r: lines([["", *h], *[[k, *row] for k, row in enumerate(r)]]),
    "trailing separator": lambda h, r: lines([h]) + lines(r, end=",\n"),
    "offset": lambda h, r: lines([["", *row, ""] for row in r]),
    "reordered, upper case": lambda h, r: lines([x[::-1] for x in [[c.upper() for c in h], *r]]),
    "two files joined": lambda h, r: lines([h, *r[:9], h, *r[9:]]),
    "totals": lambda h, r: lines([h, *r, ["Total", "", 12345]]),
    "plus signs": lambda h, r: lines([h, *[[u, i, f"{v:+}"] for u, i, v in r]]),
    "decimal commas": lambda h, r: lines([h, *[[u, i, f"{v},0"] for u, i, v in r]], ";"),
    "spaces, decimal commas": lambda h, r: lines([[u, i, f"{v},0"] for u, i, v in r], " "),
    "thousands": lambda h, r: quoted([h, *[[u, i, f"{v:,}"] for u, i, v in r]]),
    "RecBole": lambda h, r: lines([[f"{h[0]}:token", f"{h[1]}:token", f"{h[2]}:float"], *r], "\t"),
    "JSON Lines": lambda h, r: lines([[json.dumps(dict(zip(h, x, strict=True)))] for x in r]),
    "JSON": lambda h, r: json.dumps([dict(zip(h, row, strict=True)) for row in r], indent=1),
}
for _sep in [",", ";", "\t", "|", " ", "::"]:
    SAVES[f"{_sep!r}"] = lambda h, r, sep=_sep: lines([h, *r], sep)
    SAVES[f"{_sep!r}, no header"] = lambda h, r, sep=_sep: lines(r, sep)
for _encoding in ["utf-8-sig", "utf-16", "utf-32", "cp1252"]:
    SAVES[_encoding] = lambda h, r, to=_encoding: lines([h, *r], "\t", "\r\n").encode(to)
for _packer in [gzip, bz2, lzma]:
    SAVES[_packer.__name__] = lambda h, r, by=_packer: by.compress(lines([h, *r]).encode())


@pytest.mark.parametrize("kind", SAMPLES)
@pytest.mark.parametrize("way", SAVES)
def test_each_way_of_saving_gives_the_same_data(read_text, edges, kind, way):
    header, rows = SAMPLES[kind]
    data = read_text(SAVES[way](header, rows))
    assert data.kind == kind
    assert edges(data) == {(user, item): value for user, item, value in rows}


def test_cells_can_span_lines(read_text, edges):
    rows = [[f"u{k}", "two\n# lines, too" if k % 19 == 7 else f"i{k}", k + 0.5] for k in range(200)]
    content = quoted([["user", "item", "rating"], *rows], quoting=csv.QUOTE_MINIMAL)
    assert edges(read_text(content)) == {(user, item): value for user, item, value in rows}
    with pytest.raises(GossamerError, match=f"line {content.count(chr(10)) + 2}: the value 'x'"):
        read_text(content + "\nu,i,x\n")


@pytest.mark.parametrize(
    ("content", "options", "expected"),
    [
        ("ann,dune\nbob,emma\n", {"header": False}, [("ann", "dune"), ("bob", "emma")]),
        ("ann,dune\nann,emma\n", {}, [("ann", "dune"), ("ann", "emma")]),
        ("u1,i1\nu2,i2\n", {}, [("u1", "i1"), ("u2", "i2")]),
        ("ann,dune,yes\nbob,emma,no\n", {}, [("ann", "dune"), ("bob", "emma")]),
        ("u,i,1\nv,j,-1\n", {}, [("u", "i"), ("v", "j")]),
        ("student,movie,5\nann,dune,4\n", {}, [("ann", "dune"), ("student", "movie")]),
        ("#a,x,1\nb,x,1\n#c,x,1\n", {}, [("#a", "x"), ("#c", "x"), ("b", "x")]),
        (
            "Li, Bo\tUp, Up\t5\nYu, Al\tIt, Too\t3\n",
            {},
            [("Li, Bo", "Up, Up"), ("Yu, Al", "It, Too")],
        ),
        ("Bo Li,The Fly,5\nAl Yu,The Mask,3\n", {}, [("Al Yu", "The Mask"), ("Bo Li", "The Fly")]),
        ("1 2\t5\n3 4\t2\n", {}, [(1, 2), (3, 4)]),
        ('1::"A" B: C::5\n2::"D::4\n', {}, [(1, '"A" B: C'), (2, '"D')]),
        ("1~2\n3~4\n", {"sep": "~"}, [(1, 2), (3, 4)]),
        ("1<>2\n3<>4\n", {"sep": "<>"}, [(1, 2), (3, 4)]),
        ("user,item\n17850.0,1\n,2\n3.0,2\n", {}, [(3, 2), (17850, 1)]),
        ("1.0000e+00 2.5000e+01\n2.0000e+00 3.0000e+00\n", {}, [(1, 25), (2, 3)]),
        ("user,item\nЮля,1\n".encode("cp1251"), {"encoding": "cp1251"}, [("Юля", 1)]),
        ("user,item\né,1\n".encode("cp1252"), {}, [("é", 1)]),
        ("user,item\né,1\n", {}, [("é", 1)]),
    ],
)
def test_rows_that_could_be_mistaken(read_text, edges, content, options, expected):
    assert list(edges(read_text(content, **options))) == expected


@pytest.mark.parametrize("odd", ["0", "007", "+7", "-7", "0x7", "7e0", str(10**18), str(10**19)])
def test_an_id_far_down_a_column_of_integers_keeps_its_text(tmp_path, odd):
    users = [*map(str, range(1, 400)), odd]
    path = tmp_path / "edges.csv"
    path.write_text("user,item\n" + "".join(f"{user},{at}\n" for at, user in enumerate(users)))
    assert read(path).pairs().sort_values("item")["user"].astype(str).tolist() == users
