"""How a text file is laid out: its separator, its header, and where its rows begin."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice, takewhile
from statistics import mode

from gossamer.data.ids import Ids
from gossamer.data.schema import Layout, Options, formatted_option, remembered
from gossamer.data.tables import cells, names
from gossamer.data.tables.columns import OTHER_LAYOUTS, ROLES
from gossamer.data.tables.exports import known_export
from gossamer.data.tables.layouts import layout_of
from gossamer.data.tables.names import names_ids
from gossamer.data.tables.source import SAMPLE_ROWS, shown
from gossamer.errors import GossamerError, NoRowsError
from gossamer.io.content import HEAD_SIZE
from gossamer.io.records import COMMENT, Row, records

SEPARATORS = {"\t": "tab", "::": "::", ";": "semicolon", "|": "pipe", ",": "comma", " ": "space"}
_SPELLINGS = {word: sep for sep, word in SEPARATORS.items()} | {"\\t": "\t", "\\s+": " "}
_SEPARATOR_INSIDE = re.compile(r"[\t;|]|::|,(?! \S)")
_MOST_TITLE_ROWS = 30
_LONG_ROW = 10_000
_LEAST_LINE = HEAD_SIZE // (SAMPLE_ROWS + 100)  # so that a few hundred short lines are enough

Test = Callable[[list[str]], bool]


@dataclass(frozen=True)
class Dialect:
    """What the first lines of a file show.

    The `rows` of data start after `skip` lines, of which `titles` are neither blank, comments nor
    the header. Each has `width` cells.
    """

    sep: str
    layout: Layout
    header: list[str] | None
    skip: int
    titles: int
    width: int
    rows: list[list[str]]

    def fits(self, row: list[str]) -> bool:
        """Whether some cells are as many as a row's, with numbers where the rows have them."""
        if len(row) != self.width or self.layout == "lists":
            return False
        return all(map(cells.is_number, cells.filled([row[at] for at in self._numeric])))

    @cached_property
    def _numeric(self) -> list[int]:
        columns = zip(*(row for row in self.rows if len(row) == self.width), strict=True)
        return [
            at for at, one in enumerate(columns) if all(map(cells.is_number, cells.filled(one)))
        ]

    def __str__(self) -> str:
        parts = [f"{SEPARATORS.get(self.sep, repr(self.sep))}-separated"]
        parts.append("header" if self.header else "no header")
        if self.titles:
            parts.append(f"{self.titles} title line{'s' * (self.titles > 1)} skipped")
        return ", ".join(parts)


def sniff(all_lines: Iterator[str], options: Options, known: Ids | None) -> Dialect:
    """Work out the dialect from the start of a file. A `known` id is no heading."""
    lines = _first_lines(all_lines)
    if len(lines) == 1 and len(lines[0]) > _LONG_ROW and layout_of(None, options) != "lists":
        raise GossamerError(
            f"its {len(lines[0]):,} characters have no line ends, so it has no rows."
        )
    given, heads = options.get("sep"), partial(_is_named_header, options)
    if given is not None and (not given or set(given) & set('"\r\n')):
        raise GossamerError(f"{given!r} cannot be a separator.")
    below = lines[len(list(takewhile(COMMENT.match, lines))) :]
    usual = remembered(options, "sep")
    sep = _SPELLINGS.get(given, given) if given else _separator(below, heads, usual)
    if not given and known is not None and _lists_ids(below, sep, known):
        sep = "\t"
    rows = _rows(lines, sep)
    if not rows:
        list(records(lines, sep))  # raises if there are rows, but they cannot be split
        raise NoRowsError("there are no rows.")

    has_header, layout = options.get("header"), options.get("layout") and layout_of(None, options)
    start = _named_header(rows, heads) if has_header is not False and layout != "wide" else None
    layout = layout_of(None if start is None else rows[start][1], options)
    has_header = has_header if start is None else True
    start = _table_start(rows, ragged=layout == "lists") if start is None else start
    line, first = rows[start]
    body = [row for _, row in rows[start + 1 :]]
    titles = sum(not _is_marked(row) for _, row in rows[:start])
    if has_header is None and options.get("layout") == "table":
        has_header = _heads_a_table(first, body)
    if has_header is None and layout != "wide":
        if header := _commented_header(lines[: line - 1], sep, len(first), heads):
            return Dialect(sep, layout, header, line - 1, titles, len(first), [first, *body])
        lists = layout == "lists"
        has_header = names.is_heading(first[0]) if lists else _is_header(first, body, line, known)
    if has_header is False:
        return Dialect(sep, layout, None, line - 1, titles, len(first), [first, *body])
    if not body:
        list(records(lines, sep))
        raise NoRowsError("there is a header, but no rows.")
    header = [first[0].lstrip("#% "), *first[1:]]
    # R leaves out the heading of its row names, and quotes the rest.
    if lines[line - 1][0] == '"' and all(len(row) == len(header) + 1 and row[-1] for row in body):
        labels = [row[0] for row in body]
        header = ["", *header] if len(set(labels)) == len(labels) else header
    skip = line + sum(cell.count("\n") for cell in first)
    return Dialect(sep, layout, header, skip, titles, len(header), body)


def _first_lines(all_lines: Iterator[str]) -> list[str]:
    lines, size = [], 0
    for line in all_lines:
        lines.append(line)
        size += len(line) + _LEAST_LINE * (not line.isspace() and not COMMENT.match(line))
        if size > HEAD_SIZE and len(lines) > 2:
            break
    return lines


def _rows(lines: list[str], sep: str, most: int = SAMPLE_ROWS) -> list[Row]:
    rows: list[Row] = []
    with suppress(GossamerError):  # reading the whole file meets the fault again, if it is one
        rows.extend(islice((entry for entry in records(lines, sep) if entry[1]), most))
    return rows


def _separator(lines: list[str], heads: Test, usual: str | None) -> str:
    """Choose the separator that gives a usual header, even rows, and cells free of the others."""
    scores: dict[str, tuple[bool, bool, bool, float]] = {}
    lines = [line[:_LONG_ROW] for line in lines[:SAMPLE_ROWS]]
    start, widest = "".join(lines), 2
    if usual and usual not in SEPARATORS and all(usual in line for line in lines[-2:]):
        return usual
    if (present := [sep for sep in SEPARATORS if sep in start]) == [","]:
        return ","
    for sep in present:
        rows = _rows(lines, sep, 100)
        named = _named_header(rows, heads) is not None
        rows = [row for row in rows if not _is_marked(row[1])] or rows
        split = [row for _, row in rows if len(row) > 1]
        if not split or (not named and 2 * len(split) < len(rows)):
            continue
        width, count = Counter(map(len, split)).most_common(1)[0]
        even = count >= 0.8 * len(rows)
        found = [(at, cell) for row in split for at, cell in enumerate(row[:20])]
        # A comma within a number is a decimal mark, if two ids come before it.
        clean = sum(
            not _SEPARATOR_INSIDE.search(cell) or (at > 1 and cells.is_number(cell))
            for at, cell in found
        ) / len(found)
        if sep != " ":
            scores[sep] = (named, even, even and sep in ("\t", "::"), clean)
            widest = max(widest, width)
        # A space splits titles and dates too, so it beats the others only on strong evidence.
        elif scores:
            numbers = all(cells.is_number(cell) for row in split[1:] or split for cell in row)
            decimals = any("," in cell for _, cell in found)
            if even and clean == 1 and width > widest and (numbers or decimals):
                scores[sep] = (named, True, True, 2)
        elif named or len(rows[0][1]) > 1 or not names.is_heading(rows[0][1][0]):
            return sep
    return max(scores, key=lambda sep: scores[sep], default=",")


def _lists_ids(lines: list[str], sep: str, known: Ids) -> bool:
    """Whether each line is one id, such as a title, in which `sep` separates nothing."""
    whole, split = (
        sum((known.codes(row[:50]) >= 0).any() for _, row in _rows(lines, mark, 100))
        for mark in ("\t", sep)
    )
    return bool(2 * whole > split)


def _is_marked(row: list[str]) -> bool:
    return row[0].startswith(("#", "%"))


def _is_named_header(options: Options, row: list[str]) -> bool:
    """Whether a row has the columns that were asked for, a schema's, or the usual names of ids."""
    given, schema = (options.get(role) for role in ROLES), options.get("schema")
    asked = {names.plain(name) for name in given if isinstance(name, str) and not name.isdecimal()}
    if asked and asked <= set(map(names.plain, row)):
        return True
    if schema and schema.named:
        ids = {schema.columns.get(side) for side in ("user", "item")}
        wide = layout_of(row, options) == "wide" and row[0] in schema.header
        if wide or ids <= set(row):
            return True
    return names_ids(row) or bool(known_export(row).name)


def _named_header(rows: list[Row], heads: Test) -> int | None:
    """Find the row that names the user and item columns. A title may do so too, in passing."""
    width = _usual_width(rows)
    fits = {}
    for at, (_, row) in enumerate(rows[:_MOST_TITLE_ROWS]):
        if len(row) > 1 and heads(row):
            headings = sum(map(names.is_heading, row[:50])) / len(row)
            fits[at] = (abs(len(row) - width) <= 1 and headings > 0.9, len(row) == width, headings)
        elif len(row) == width and all(row) and (fits or at >= 10):
            break
    start = max(fits, key=lambda at: fits[at], default=None)
    if start:  # A row like the others above it means that it is data, or heads a second file.
        above, below = rows[start - 1][1], rows[-1][1]
        if len(above) == width and all(above) and _shape(above[-1]) == _shape(below[-1]):
            return None
    return start


def _usual_width(rows: list[Row]) -> int:
    return mode([len(row) for _, row in reversed(rows) if len(row) > 1] or [1])


def _table_start(rows: list[Row], *, ragged: bool) -> int:
    """Pass over titles and comments, but never over something that may be a faulty row."""
    width = _usual_width(rows)
    marked = [_is_marked(row) for _, row in rows]
    marks_are_ids = all(marked) or any(marked[marked.index(False) :])
    shapes = {_shape(row[0]) for _, row in rows[len(rows) // 2 :]}
    for at, (_, row) in enumerate(rows[:-1]):
        if marked[at] and not (marks_are_ids and (ragged or len(row) == width)):
            continue
        shape = _shape(row[0])
        like_data = shape in shapes and ("9" in shape or len(row) < width)
        # The header of a wide table, whose corner is empty or left out, or else a ragged row.
        near = not row[0] or (abs(len(row) - width) == 1 and " " not in row[0])
        if sum(map(bool, row)) < min(width, 2) and not (near and len(row) == width == 2):
            if like_data and "9" in shape:
                return at
        elif ragged or like_data or near or len(row) == width or names.is_heading(row[0]):
            return at
        if at >= _MOST_TITLE_ROWS and not marked[at]:
            return 0
    return len(rows) - 1


def _commented_header(above: list[str], sep: str, width: int, heads: Test) -> list[str] | None:
    """Find a header such as "# FromNodeId ToNodeId Sign" among the comments."""
    for line in reversed(above):
        if COMMENT.match(line):
            for splitter in (sep, " "):
                for _, row in _rows([line.lstrip().lstrip("#% ")], splitter):
                    if len(row) == width and heads(row):
                        return row
    return None


def _shape(cell: str) -> str:
    """Return "u9" for u123, and "a" for any one word: what ids of one family have in common."""
    if re.search(r"\d", cell):
        return "9" if cells.is_number(cell) else re.sub(r"\d+", "9", cell)
    return re.sub(r"\w+", "a", cell)


def _is_header(first: list[str], body: list[list[str]], line: int, known: Ids | None) -> bool:
    """Decide whether a first row without both usual id names is a header, or ask."""
    verdict = _header_evidence(first[:50], body)
    if (not verdict or len(first) == 1) and known is not None and first[0]:
        seen = [(known.codes(row[:50]) >= 0).any() for row in (first, *body[:20])]
        verdict = False if seen[0] else True if verdict is None and any(seen) else verdict
    if verdict is None:
        raise GossamerError(
            f"cannot tell whether line {line} ({', '.join(map(shown, first[:4]))}) is a header or "
            f"a row of data. Say which: --header (header=True in Python), or "
            f"{formatted_option('header', False)}. {OTHER_LAYOUTS}"
        )
    return verdict


def _heads_a_table(first: list[str], body: list[list[str]]) -> bool:
    """A table's headings may be numbers, such as years, if they rise and are unlike its values."""
    numbers = {at: cell for at, cell in enumerate(first) if cells.is_number(cell)}
    rising = [int(cell) for cell in numbers.values() if cell.isdecimal()]
    recur = any(row[at : at + 1] == [cell] for row in body for at, cell in numbers.items())
    if len(numbers) > 1 and all(first[1:]) and len(rising) == len(numbers) and not recur:
        return rising == sorted(set(rising))
    return _header_evidence(first[:50], body) is not False


def _header_evidence(first: list[str], body: list[list[str]]) -> bool | None:
    columns = [cells.filled([row[at] for row in body if at < len(row)]) for at in range(len(first))]
    pairs = list(zip(first, columns, strict=True))
    keys = [names.is_key(cell) and names.is_heading(cell) for cell in first]
    if body and not first[0] and all(first[1:]) and all(row[0] for row in body):
        return True  # the empty corner of a wide table, or of pandas' row numbers
    if body and first == [str(at) for at in range(len(first))]:
        # pandas heads unnamed columns 0, 1, 2, which could be a row of data too.
        words = any(column and not any(map(cells.is_number, column)) for column in columns)
        votes = len(first) == 3 and set(columns[2]) in ({"1", "-1"}, {"1", "0"})
        return None if words or votes else False
    if any(cells.is_number(cell) or cells.is_time(cell) for cell in first):
        return None if keys[0] and first[0] not in columns[0] else False
    numeric = [column for cell, column in pairs if cell and column]
    if sum(all(map(cells.is_number, column)) for column in numeric) > 2:
        return True  # more words above numbers than two odd ids could explain
    if any(cell in column or _same_family(cell, column) for cell, column in pairs):
        return False
    if any(keys):
        return True
    if any(cell.lower() in cells.VOTE_WORDS and not names.is_heading(cell) for cell in first[2:]):
        return False
    if any(cell and column and all(map(_has_digit_or_vote, column)) for cell, column in pairs):
        return True
    return None if body else all(map(names.is_heading, first))


def _same_family(cell: str, column: list[str]) -> bool:
    """Whether a cell has a digit, as ids do and headings seldom do, like the cells below it."""
    shapes = {_shape(other) for other in column}
    return "9" in _shape(cell) and (_shape(cell) in shapes or len(shapes) > 3 or not column)


def _has_digit_or_vote(cell: str) -> bool:
    return "9" in _shape(cell) or cell.lower() in cells.VOTE_WORDS
