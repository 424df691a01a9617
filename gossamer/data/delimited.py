"""Delimited text: Arrow parses each block that is plain, and the csv module each that is not."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from gossamer.arrays import Array
from gossamer.data.columns import OTHER_LAYOUTS
from gossamer.data.dialect import Dialect, sniff
from gossamer.data.options import Options
from gossamer.data.parts import thread_pool
from gossamer.data.records import Records
from gossamer.data.strings import Numbering
from gossamer.data.table import Rows, Table
from gossamer.data.text import Text, split_lines
from gossamer.errors import GossamerError

_MOST_COLUMNS = 5_000
_LIST_MARKS = re.compile(r"[\s,;|\[\]'\"]+")


def delimited_table(text: Text, options: Options) -> Table:
    """Look at the start of a delimited file."""
    dialect = sniff(text.head, options)
    form = f"{dialect}, {text.encoding}"
    if options.get("layout") == "lists":
        load = partial(_load_lists, text, dialect)
        return Table(form, ["user", "items"], True, [[], []], load, dialect.sep)
    if dialect.width > _MOST_COLUMNS and options.get("layout") != "wide":
        raise GossamerError(f"a row has {dialect.width:,} fields. {OTHER_LAYOUTS}")
    sample = [
        [row[at] if at < len(row) else "" for row in dialect.rows] for at in range(dialect.width)
    ]
    if options.get("layout") != "wide":  # uneven rows explain more than unclear columns would
        lines = islice(split_lines(text.head), dialect.skip, dialect.skip + len(dialect.rows))
        if '"' not in (start := "".join(lines)):
            _parse_untidy(
                Records(split_lines(start), dialect.sep, dialect.skip), dialect, [], Counter()
            )
    names = dialect.header or [str(at) for at in range(dialect.width)]
    load = partial(_load, text, dialect)
    return Table(form, names, bool(dialect.header), sample, load, dialect.sep)


class _Lines:
    """The line of each row, kept as a range wherever rows and lines go together."""

    def __init__(self) -> None:
        self._starts = [0]
        self._runs: list[range | Array] = []

    def extend(self, lines: range | Array) -> None:
        self._runs.append(lines)
        self._starts.append(self._starts[-1] + len(lines))

    def __call__(self, row: int) -> str:
        run = bisect_right(self._starts, row) - 1
        return f"line {self._runs[run][row - self._starts[run]]}"


def _first_block(text: Text, dialect: Dialect) -> str:
    block = text.block()
    return block[sum(map(len, islice(split_lines(block), dialect.skip))) :]


def _load(text: Text, dialect: Dialect, wanted: Sequence[int], repeating: int = 0) -> Rows:
    lines, set_aside = _Lines(), Counter[str]()
    numberings = [Numbering() for _ in range(repeating)]
    chunks: list[list[pa.Array]] = [[] for _ in wanted[repeating:]]
    with thread_pool() as pool:
        # One block is numbered while the next is parsed, and its text is then let go.
        numbered: Iterable[None] = ()
        for columns in _blocks(text, dialect, wanted, lines, set_aside):
            list(numbered)
            numbered = pool.map(Numbering.add, numberings, columns)
            for parts, column in zip(chunks, columns[repeating:], strict=True):
                parts.extend(column.chunks)
        list(numbered)
    coded = [
        pa.chunked_array([pa.DictionaryArray.from_arrays(codes, labels, safe=False)])
        for labels, codes in map(Numbering.finish, numberings)
    ]
    return Rows(
        coded + [pa.chunked_array(parts, pa.string()) for parts in chunks], lines, set_aside
    )


def _blocks(
    text: Text, dialect: Dialect, wanted: Sequence[int], lines: _Lines, set_aside: Counter[str]
) -> Iterator[list[pa.ChunkedArray]]:
    """Yield the columns of each block, and note the line of each row."""
    line, block = dialect.skip, _first_block(text, dialect)
    while block:
        if plain := _parse_plain(block, dialect, wanted):
            columns, n_lines = plain
            lines.extend(range(line + 1, line + 1 + len(columns[0])))
            line += n_lines
        else:
            records = Records(split_lines(block), dialect.sep, line, text.line)
            columns, numbers = _parse_untidy(records, dialect, wanted, set_aside)
            lines.extend(numbers)
            line = records.line
        yield columns
        block = text.block()


def _parse_plain(
    block: str, dialect: Dialect, wanted: Sequence[int]
) -> tuple[list[pa.ChunkedArray], int] | None:
    """Return the columns and the number of lines if each line is one full row, else None."""
    sep, step = dialect.sep, len(dialect.sep)
    if len(set(sep)) > 1 or not sep.isascii() or (sep == " " and "\t" in block):
        return None
    if any(mark in block and re.search(rf"\n[ \t]*{mark}", "\n" + block) for mark in "#%"):
        return None
    if '"' in block and (step > 1 or block.count('"') % 2 or _has_padded_quote(block, sep)):
        return None
    # To Arrow, "::" is two colons around an empty column.
    names = [str(at) for at in range(step * (dialect.width - 1) + 1)]
    spacers = [name for at, name in enumerate(names) if at % step]
    kept = [names[step * at] for at in wanted]
    encoded = block.encode()
    try:
        table = arrow_csv.read_csv(
            pa.BufferReader(encoded),
            arrow_csv.ReadOptions(
                column_names=names, use_threads=False, block_size=len(encoded) + 1
            ),
            arrow_csv.ParseOptions(delimiter=sep[0], quote_char='"' in block and '"'),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(kept + spacers, pa.string()),
                include_columns=kept + spacers,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    n_lines = int(np.count_nonzero(np.frombuffer(encoded, np.uint8) == ord("\n")))
    n_lines += not block.endswith("\n")
    tail = block[-100:]
    blank_at_end = max(tail[len(tail.rstrip("\r\n")) :].count("\n") - 1, 0)
    if table.num_rows != n_lines - blank_at_end:
        return None
    if any(pc.any(pc.not_equal(table[name], "")).as_py() for name in spacers):
        return None
    columns = table.columns[: len(kept)]
    for row in ([""] * dialect.width, dialect.header):
        if row and _holds(columns, [row[at] for at in wanted]):
            return None
    return columns, n_lines


def _has_padded_quote(block: str, sep: str) -> bool:
    """Arrow takes a quote that follows a space for part of the cell."""
    return any(mark in block for mark in (f'{sep} "', '  "', '\n "')) or block.startswith(" ")


def _holds(columns: list[pa.ChunkedArray], row: list[str]) -> bool:
    if not pc.any(pc.equal(columns[0], row[0])).as_py():
        return False
    return bool(pc.any(reduce(pc.and_, map(pc.equal, columns, row))).as_py())


def _parse_untidy(
    records: Records, dialect: Dialect, wanted: Sequence[int], set_aside: Counter[str]
) -> tuple[list[pa.ChunkedArray], Array]:
    """Return the columns, and the line of each row."""
    width, header = dialect.width, dialect.header
    # A separator at the end of a line opens a last column that holds nothing.
    least = max(at + 1 for row in [header or [], *dialect.rows] for at, c in enumerate(row) if c)
    least = min(least, width)
    lines: list[int] = []
    flat: list[str] = []
    for line, row in records:
        if len(row) != width:
            if row[0][:1] in ("#", "%"):
                records.comments += 1
                continue
            if len(row) < least or any(row[width:]):
                raise GossamerError(
                    f"line {line} has {len(row)} field{'s' * (len(row) > 1)}, but the "
                    f"{'header' if header else 'first row'} has {width}. Correct the line, and put "
                    f"quotes around a cell that holds the separator. {OTHER_LAYOUTS}"
                )
            row = (row + [""] * width)[:width]
        if header and row[-1] == header[-1] and [row[0].lstrip("\ufeff"), *row[1:]] == header:
            set_aside["repeating the header"] += 1
            continue
        lines.append(line)
        flat += row
    set_aside["marked as a comment"] += records.comments
    columns = [pa.chunked_array([pa.array(flat[at::width], pa.string())]) for at in wanted]
    return columns, np.array(lines)


def _load_lists(text: Text, dialect: Dialect, _: Sequence[int], repeating: int = 0) -> Rows:
    """Read lines that hold a user and all their items, as a column of ids and one of lists."""
    users: list[str] = []
    lists: list[pa.Array] = []
    lines, line = _Lines(), dialect.skip
    # The items may share one cell, with a separator of their own.
    packed = all(len(row) <= 2 for row in dialect.rows)
    block = _first_block(text, dialect)
    while block:
        records = Records(split_lines(block), dialect.sep, line, text.line)
        rows = list(records)
        users += [row[0].removesuffix(":") for _, row in rows]
        items = [
            _LIST_MARKS.split(row[1]) if packed and len(row) == 2 else row[1:] for _, row in rows
        ]
        lists.append(pa.array([[*filter(None, row)] for row in items], pa.list_(pa.string())))
        lines.extend(np.array([number for number, _ in rows]))
        line, block = records.line, text.block()
    return Rows([pa.chunked_array([pa.array(users, pa.string())]), pa.chunked_array(lists)], lines)
