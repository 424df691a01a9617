"""Delimited text. Arrow parses a file whose lines are its rows, and the csv module any other."""

import mmap
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import islice, zip_longest
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from gossamer.arrays import Array
from gossamer.data.ids import Ids
from gossamer.data.schema import Options
from gossamer.data.tables.columns import OTHER_LAYOUTS
from gossamer.data.tables.names import is_row_number, names_rows
from gossamer.data.tables.source import Rows, TableSource
from gossamer.errors import GossamerError
from gossamer.io.content import HEAD_SIZE, Content
from gossamer.io.dialect import Dialect, sniff
from gossamer.io.records import QUOTED, Row, lines_of, quotes_are_optional, records
from gossamer.threads import each, spans

_MOST_COLUMNS = 5_000
_LEAST_BLOCK, _MOST_BLOCK = 1 << 20, 1 << 22
_BATCH_CELLS = 1 << 20
_LIST_MARKS = re.compile(r"[\s,;|\[\]'\"]+")
_COMMENT_BELOW = re.compile(rb"\n[ \t]*[#%][ #%\r\n]")
_STAND_IN = "\x1f"  # for a separator of several characters, which Arrow does not take


def delimited_table(
    text: Content, encoding: str, options: Options, known: Ids | None
) -> TableSource:
    """Look at the start of UTF-8 text, which had the given `encoding`."""
    dialect = sniff(lines_of(text), options, known)
    names = dialect.header or [str(at) for at in range(dialect.width)]
    columns = zip_longest(names, *dialect.rows, fillvalue="")
    sample = [list(column[1:]) for column in islice(columns, len(names))]
    if dialect.layout == "edges" and dialect.width > _MOST_COLUMNS:
        raise GossamerError(f"a row has {dialect.width:,} fields. {OTHER_LAYOUTS}")
    # Uneven rows explain more than unclear columns would.
    if dialect.layout == "edges" and set(map(len, dialect.rows)) != {dialect.width}:
        list(_even(islice(_records(text, dialect), len(dialect.rows)), dialect, Counter()))
    load = partial(_load_lists if dialect.layout == "lists" else _load, text, dialect)
    if options.get("layout") == "table" and not (names_rows(names[0]) or is_row_number(names[0])):
        load = partial(_load, text, dialect, empty_too=True)  # a case without an id may be all gaps
    facts: dict[str, Any] = {"sep": dialect.sep, "encoding": encoding, "layout": dialect.layout}
    return TableSource(f"{dialect}, {encoding}", names, bool(dialect.header), sample, load, **facts)


def _records(text: Content, dialect: Dialect) -> Iterator[Row]:
    lines = islice(lines_of(text), dialect.skip, None)
    return records(lines, dialect.sep, dialect.skip, dialect.fits)


def _load(text: Content, dialect: Dialect, wanted: Sequence[int], empty_too: bool = False) -> Rows:
    set_aside = Counter[str]()
    lines: range | Array
    if columns := _parse_plain(text, dialect, wanted):
        lines = range(dialect.skip + 1, dialect.skip + 1 + len(columns[0]))
    else:
        columns, lines = _parse_untidy(text, dialect, wanted, set_aside)
    if isinstance(text, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        text.madvise(mmap.MADV_DONTNEED)  # its pages would count towards the memory in use
    headings = [dialect.header[at] for at in wanted] if dialect.header else []
    for unwanted in filter(None, ([""] * len(wanted), headings)):
        if not pc.any(pc.equal(columns[0], unwanted[0])).as_py():
            continue
        kept = pc.invert(reduce(pc.and_, map(pc.equal, columns, unwanted)))
        set_aside["repeating the header"] += (len(kept) - pc.sum(kept).as_py()) * any(unwanted)
        columns, lines = [one.filter(kept) for one in columns], np.asarray(lines)[kept.to_numpy()]
    if empty_too and len(lines):
        filled, lines = lines, np.union1d(lines, _empty_rows(text, dialect, lines[-1]))
        places = pa.array(np.searchsorted(filled, lines), mask=~np.isin(lines, filled))
        columns = [one.take(places).fill_null("") for one in columns]
    return Rows(columns, lambda row: f"line {lines[row]}", set_aside)


def _empty_rows(text: Content, dialect: Dialect, last: int) -> Array:
    """Return the lines of separators alone. Those after the `last` row are a sheet's leftovers."""
    empty = dialect.sep * (dialect.width - 1)
    lines = islice(enumerate(lines_of(text), 1), dialect.skip, last)
    return np.array([number for number, line in lines if line.rstrip("\r\n") == empty], int)


def _parse_plain(text: Content, dialect: Dialect, wanted: Sequence[int]) -> list[pa.ChunkedArray]:
    """Return the columns if each line is one full row, and else none."""
    start = sum(len(line.encode()) for line in islice(lines_of(text), dialect.skip))

    def holds(*marks: str) -> bool:
        return any(text.find(mark.encode(), start) >= 0 for mark in marks)

    sep, has_quotes = dialect.sep, holds('"')
    quoting = has_quotes and not quotes_are_optional(sep)
    untidy = not sep.isascii() or (holds("\t", "  ") if sep == " " else holds(_STAND_IN))
    untidy |= quoting and holds(f'{sep} "', '  "', '\n "')  # Arrow would keep such a quote
    if untidy or (holds("#", "%") and _COMMENT_BELOW.search(text, start)):
        return []
    body = pa.py_buffer(text)[start:]
    if len(sep) > 1:
        body, sep = pa.py_buffer(text[start:].replace(sep.encode(), _STAND_IN.encode())), _STAND_IN
    names, kept = list(map(str, range(dialect.width))), list(map(str, wanted))
    # Small blocks share out evenly among threads, but a line must fit in one.
    block = _MOST_BLOCK if dialect.layout == "wide" else max(_LEAST_BLOCK, len(body) // 8)
    block, shared = min(block, _MOST_BLOCK), len(body) > _LEAST_BLOCK
    try:
        columns: list[pa.ChunkedArray] = arrow_csv.read_csv(
            pa.BufferReader(body),
            arrow_csv.ReadOptions(use_threads=shared, block_size=block, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=sep, quote_char=quoting and '"', ignore_empty_lines=False
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(kept, pa.string()), include_columns=kept
            ),
        ).columns
    except pa.ArrowInvalid:
        return []
    if quoting and (len(columns[0]) != _count_lines(body) or _ends_in_open_quote(text)):
        return []
    if dialect.sep == " " and any(pc.any(pc.equal(column, "")).as_py() for column in columns[:2]):
        return []
    return list(map(_unquoted, columns)) if has_quotes and not quoting else columns


def _ends_in_open_quote(text: Content) -> bool:
    """Whether the last line leaves a quote open, which Arrow would close without a word."""
    return text[-HEAD_SIZE:].rstrip().rpartition(b"\n")[2].count(b'"') % 2 == 1


def _count_lines(body: pa.Buffer) -> int:
    content = np.frombuffer(body, np.uint8)
    ends = each(lambda part: np.count_nonzero(content[part] == 10), spans(len(body), HEAD_SIZE))
    return int(sum(ends) + (content[-1] != 10))


def _unquoted(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pc.any(pc.match_substring(column, '"')).as_py():
        return column
    inner = pc.struct_field(pc.extract_regex(column, f"^ *{QUOTED} *$"), 0)
    return pc.coalesce(pc.replace_substring(inner, '""', '"'), column)


def _even(rows: Iterable[Row], dialect: Dialect, set_aside: Counter[str]) -> Iterator[Row]:
    """Yield rows of the table's width, without comments."""
    width, header = dialect.width, dialect.header
    # A separator at the end of a line opens a last column that holds nothing.
    least = max(at + 1 for row in [header or [], *dialect.rows] for at, c in enumerate(row) if c)
    for line, row in rows:
        if len(row) == width:
            yield line, row
        elif not row or row[0][:1] in ("#", "%"):
            set_aside["marked as a comment"] += 1
        elif len(row) < min(least, width) or any(row[width:]):
            raise GossamerError(
                f"line {line} has {len(row)} field{'s' * (len(row) > 1)}, but the "
                f"{'header' if header else 'first row'} has {width}. Correct the line, and put "
                f"quotes around a cell that holds the separator. {OTHER_LAYOUTS}"
            )
        else:
            yield line, (row + [""] * width)[:width]


def _parse_untidy(
    text: Content, dialect: Dialect, wanted: Sequence[int], set_aside: Counter[str]
) -> tuple[list[pa.ChunkedArray], Array]:
    """Return the columns, and the line of each row."""
    rows = _even(_records(text, dialect), dialect, set_aside)
    lines, chunks = [np.empty(0, int)], []
    while batch := list(islice(rows, 1 + _BATCH_CELLS // dialect.width)):
        lines.append(np.array([line for line, _ in batch]))
        chunks.append([pa.array([row[at] for _, row in batch], pa.string()) for at in wanted])
    columns = [pa.chunked_array([c[at] for c in chunks], pa.string()) for at in range(len(wanted))]
    return columns, np.concatenate(lines)


def _load_lists(text: Content, dialect: Dialect, _: Sequence[int]) -> Rows:
    """Read lines that hold a user and all their items, as a column of ids and one of lists."""
    # The items may share one cell, with a separator of their own.
    packed = all(len(row) <= 2 for row in dialect.rows)
    lines, users, lists = [], [], []
    for line, row in (entry for entry in _records(text, dialect) if entry[1]):
        items = _LIST_MARKS.split(row[1]) if packed and len(row) == 2 else row[1:]
        lines.append(line)
        users.append(row[0].removesuffix(":"))
        lists.append([*filter(None, items)])
    columns = pa.chunked_array([users]), pa.chunked_array([lists], pa.list_(pa.string()))
    return Rows(list(columns), lambda row: f"line {lines[row]}")
