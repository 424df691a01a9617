"""How a text file is laid out: its separator, its header, and where its rows begin."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

from gossamer.data import cells, names
from gossamer.data.options import Options, spelled
from gossamer.data.records import COMMENT, Records
from gossamer.data.table import SAMPLE_ROWS, shown
from gossamer.data.text import split_lines
from gossamer.errors import GossamerError

SEPARATORS = {"\t": "tab", "::": "::", ";": "semicolon", "|": "pipe", ",": "comma", " ": "space"}
_SPELLINGS = {word: sep for sep, word in SEPARATORS.items()} | {"\\t": "\t", "\\s+": " "}
_SEPARATOR_INSIDE = re.compile(r"[\t;|]|::|,(?! \S)")
_MOST_TITLE_ROWS = 30

Row = tuple[int, list[str]]


@dataclass(frozen=True)
class Dialect:
    """What the first lines of a file show.

    Attributes
    ----------
    header : list of str or None
    skip : int
        The number of lines before the first row of data.
    titles : int
        How many of those are neither blank, comments nor the header.
    width : int
        The number of cells in a row.
    rows : list of list of str
        The first rows of data.
    """

    sep: str
    header: list[str] | None
    skip: int
    titles: int
    width: int
    rows: list[list[str]]

    def __str__(self) -> str:
        parts = [f"{SEPARATORS.get(self.sep, repr(self.sep))}-separated"]
        parts.append("header" if self.header else "no header")
        if self.titles:
            parts.append(f"{self.titles} title line{'s' * (self.titles > 1)} skipped")
        return ", ".join(parts)


def sniff(head: str, options: Options) -> Dialect:
    """Work out the dialect from the start of a file."""
    lines = list(islice(split_lines(head), 20 * SAMPLE_ROWS))
    given = options.get("sep")
    if given is not None and (not given or set(given) & set('"\r\n')):
        raise GossamerError(f"{given!r} cannot be a separator.")
    asked = {str(options.get(role)) for role in ("user", "item", "value", "time")} - {"None"}
    asked = {names.plain(name) for name in asked if not name.isdecimal()}
    sep = _SPELLINGS.get(given, given) if given else _separator(lines, asked)
    rows = _rows(lines, sep)
    if not rows:
        list(Records(lines, sep))  # raises if there are rows, but they cannot be split
        raise GossamerError("there are no rows.")

    layout, has_header = options.get("layout"), options.get("header")
    start = _named_header(rows, asked) if has_header is not False and layout != "wide" else None
    if start is not None:
        has_header = True
    else:
        start = _table_start(rows, ragged=layout == "lists")
    line, first = rows[start]
    body = [row for _, row in rows[start + 1 :]]
    titles = sum(row[0][:1] not in ("#", "%") for _, row in rows[:start])
    if has_header is None and layout == "wide":
        has_header = True
    if has_header is None:
        if header := _commented_header(lines[: line - 1], sep, len(first), asked):
            return Dialect(sep, header, line - 1, titles, len(first), [first, *body])
        lists = layout == "lists"
        has_header = names.is_heading(first[0]) if lists else _is_header(first, body, line)
    if not has_header:
        width = len(first)
        return Dialect(sep, None, line - 1, titles, width, [first, *body])
    if not body:
        list(Records(lines, sep))
        raise GossamerError("there is a header, but no rows.")
    header = [first[0].lstrip("#% "), *first[1:]]
    # R leaves out the heading of its row names, and quotes the rest.
    if lines[line - 1][0] == '"' and all(len(row) == len(header) + 1 and row[-1] for row in body):
        labels = [row[0] for row in body]
        header = ["", *header] if len(set(labels)) == len(labels) else header
    return Dialect(sep, header, rows[start + 1][0] - 1, titles, len(header), body)


def _rows(lines: list[str], sep: str) -> list[Row]:
    rows: list[Row] = []
    with suppress(GossamerError):  # reading the whole file meets the fault again, if it is one
        rows.extend(islice(Records(lines, sep), SAMPLE_ROWS))
    return rows


def _separator(lines: list[str], asked: set[str]) -> str:
    """Choose the separator that gives a usual header, even rows, and cells free of the others."""
    scores = {}
    start = "".join(lines[:SAMPLE_ROWS] + lines[-1:])
    for sep in SEPARATORS:
        rows = _rows(lines, sep)[:100] if sep in start else []
        unmarked = [row for row in rows if row[1][0][:1] not in ("#", "%")]
        split = [row for _, row in unmarked or rows if len(row) > 1]
        named = _named_header(rows, asked) is not None
        if not named and 2 * len(split) < max(len(unmarked or rows), 1):
            continue
        even = max(Counter(map(len, split)).values(), default=0) >= 0.8 * len(unmarked or rows)
        found = [cell for row in split for cell in row[:20]] or [""]
        clean = sum(not _SEPARATOR_INSIDE.search(cell) for cell in found)
        if sep != "," and all(len(row) > 2 for row in split):  # decimal commas
            clean += sum("," in row[-1] and cells.is_number(row[-1]) for row in split)
        if sep == " ":
            if clean < 0.9 * len(found) and scores:
                continue
            if not named and rows and len(rows[0][1]) == 1 and names.roles_of(rows[0][1][0]):
                continue  # one column of titles
            # A space splits titles and dates too, so only plain numbers let it beat the others.
            numeric = all(cells.is_number(cell) for cell in found) and len(split[-1]) > 2
            scores[sep] = (named and not scores, even and numeric, numeric, 2.0 * numeric)
        else:
            scores[sep] = (named, even, even and sep in ("\t", "::"), clean / len(found))
    return max(scores, key=lambda sep: scores[sep], default=",")


def _names_the_ids(row: list[str], asked: set[str]) -> bool:
    if asked and asked <= {names.plain(cell) for cell in row}:
        return True
    roles = [names.roles_of(cell) for cell in row[:50] if not cells.is_number(cell)]
    return {"user", "item"} <= set().union(*roles)


def _named_header(rows: list[Row], asked: set[str]) -> int | None:
    """Find the row that names the user and item columns. A title may do so too, in passing."""
    width = _usual_width(rows)
    named = []
    for at, (_, row) in enumerate(rows[:_MOST_TITLE_ROWS]):
        if len(row) > 1 and _names_the_ids(row, asked):
            named.append(at)
        elif len(row) == width and all(row) and (named or at >= 10):
            break
    start = next((at for at in named if len(rows[at][1]) == width), named[0] if named else None)
    # Rows of the same shape above it mean that it is data, or the header of a second file.
    if start and sum(len(row) == width and all(row) for _, row in rows[:start]) > 0:
        above, below = rows[start - 1][1], rows[-1][1]
        if _shape(above[0]) == _shape(below[0]) and _shape(above[-1]) == _shape(below[-1]):
            return None
    return start


def _usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row) for _, row in reversed(rows) if len(row) > 1)
    return widths.most_common(1)[0][0] if widths else 1


def _table_start(rows: list[Row], *, ragged: bool) -> int:
    """Pass over titles and comments, but never over something that may be a faulty row."""
    width = _usual_width(rows)
    marked = [row[0][:1] in ("#", "%") for _, row in rows]
    marks_are_ids = all(marked) or any(marked[marked.index(False) :])
    shapes = {_shape(row[0]) for _, row in rows[len(rows) // 2 :]}
    for at, (_, row) in enumerate(rows[:-1]):
        if marked[at] and not (marks_are_ids and (ragged or len(row) == width)):
            continue
        like_data = _shape(row[0]) in shapes and (row[0][-1:].isdigit() or len(row) < width)
        if sum(map(bool, row)) < min(width, 2):
            if like_data and "9" in _shape(row[0]):
                return at
        elif (
            len(row) == width
            or ragged
            or like_data
            or names.is_heading(row[0])
            or not row[0]
            or (len(row) == width - 1 and " " not in row[0])
        ):
            return at
        if at >= _MOST_TITLE_ROWS and not marked[at]:
            return 0
    return len(rows) - 1


def _commented_header(above: list[str], sep: str, width: int, asked: set[str]) -> list[str] | None:
    """Find a header such as "# FromNodeId ToNodeId Sign" among the comments."""
    for line in reversed(above):
        if COMMENT.match(line):
            for splitter in (sep, " "):
                for _, row in _rows([line.lstrip().lstrip("#% ")], splitter):
                    if len(row) == width and _names_the_ids(row, asked):
                        return row
    return None


def _shape(cell: str) -> str:
    """Return "u9" for u123, and "a" for any one word: what ids of one family have in common."""
    if any(character.isdigit() for character in cell):
        return "9" if cells.is_number(cell) else re.sub(r"\d+", "9", cell)
    return re.sub(r"[^\W\d]+", "a", cell)


def _is_header(first: list[str], body: list[list[str]], line: int) -> bool:
    """Decide whether a first row without the usual id names is a header, or ask."""
    columns = [[row[at] for row in body if at < len(row)] for at in range(min(len(first), 50))]
    pairs = [(cell, cells.filled(column)) for cell, column in zip(first, columns, strict=False)]
    recurs = any(cell in column for cell, column in pairs)
    if names.is_heading(first[0]) and not recurs and (len(first[0]) > 1 or len(body) > 0):
        if not any(cells.is_value(cell) for cell in first[1:]) or len(first[0]) > 1:
            return True
    if not first[0] and all(first[1:]) and body and all(row[0] for row in body):
        return True  # the empty corner of a wide table, or of pandas' row numbers
    # pandas heads unnamed columns 0, 1, 2, which could be a row of data too.
    counted = first == [str(at) for at in range(len(first))] and len(body) > 0
    if counted:
        words = any(column and not any(map(cells.is_number, column)) for _, column in pairs)
        if not words and not (len(first) > 2 and {*pairs[2][1]} == {"1", "-1"}):
            return False
    elif (
        any(cells.is_value(cell) or cells.is_time(cell) for cell in first if len(cell) != 1)
        or any(cell.isdigit() for cell in first)
        or recurs
        or any("9" in _shape(cell) and _shape(cell) in map(_shape, rest) for cell, rest in pairs)
    ):
        return False
    elif any(names.is_heading(cell) and len(cell) > 1 for cell in first):
        return True
    elif not body or any(cell.lower() in ("y", "n", "t", "f") for cell in first[2:]):
        return False
    elif any(rest and all(map(cells.is_value, rest)) and cell for cell, rest in pairs):
        return True
    elif all(any(character.isdigit() for character in cell) for cell in first):
        return False
    raise GossamerError(
        f"cannot tell whether line {line} ({', '.join(map(shown, first[:4]))}) is a header or a "
        f"row of data. Say which with --no-header or {spelled('header')}."
    )
