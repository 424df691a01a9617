"""Splitting lines into cells, exactly and with line numbers."""

import csv
import io
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain

import pyarrow as pa

from gossamer.errors import GossamerError
from gossamer.io.content import Content

# "#tag" may be an id, so only a mark that stands apart can open a comment.
COMMENT = re.compile(r"[ \t]*[#%]( |[#%]|[\r\n]*$)")
QUOTED = r'"(?P<inner>(?:[^"]|"")*)"'

Row = tuple[int, list[str]]


def lines_of(text: Content) -> Iterator[str]:
    """Iterate over the lines of UTF-8, with their ends."""
    return io.TextIOWrapper(pa.BufferReader(text), "utf-8", newline="")


def quotes_are_optional(sep: str) -> bool:
    """Files with tabs or :: often quote nothing, so a title may begin with a quotation mark."""
    return sep == "\t" or len(sep) > 1


def records(
    lines: Iterable[str], sep: str, before: int = 0, fits: Callable[[list[str]], bool] | None = None
) -> Iterator[Row]:
    """Yield the line number and the trimmed cells of each row. A comment has no cells.

    Parameters
    ----------
    lines : iterable of str
    sep : str
        A space stands for any run of spaces and tabs.
    before : int
        The number of lines that came before these.
    fits : callable, optional
        Whether some cells are like the table's rows. A line with such cells is a row, even if it
        starts as a comment does, or lies between two quotation marks.
    """
    numbered, again = enumerate(lines, before + 1), deque[tuple[int, str]]()

    def pending() -> Iterator[tuple[int, str]]:
        while entry := again.popleft() if again else next(numbered, None):
            yield entry

    for number, line in pending():
        cells = _literal(line, sep)
        if COMMENT.match(line) and not (fits and sep != " " and fits(cells)):
            yield number, []
            continue
        if '"' in line and len(sep) == 1:
            quoted, taken = _quoted(line, pending(), sep)
            spanned = [_literal(text, sep) for _, text in taken if text.strip()]
            separate = bool(taken) and all(map(fits or _has_width(len(cells)), [cells, *spanned]))
            if quoted is not None and not (separate and (fits or sep == "\t")):
                cells = quoted
            elif quotes_are_optional(sep) or (separate and quoted is not None):
                again.extendleft(reversed(taken))
            elif taken or line.count('"') % 2:
                raise GossamerError(f"line {number}: a quote is opened and not properly closed.")
            else:  # such as a space after the closing quote
                cells = _split([line], sep, strict=False) or cells
        if any(cells):
            yield number, cells


def _has_width(width: int) -> Callable[[list[str]], bool]:
    return lambda cells: len(cells) == width > 1


def _literal(line: str, sep: str) -> list[str]:
    """Split at every separator. Only quotes around a whole cell are taken off."""
    cells = line.split() if sep == " " else list(map(str.strip, line.split(sep)))
    if '"' not in line:
        return cells
    return [c[1:-1].replace('""', '"').strip() if re.fullmatch(QUOTED, c) else c for c in cells]


def _quoted(
    line: str, more: Iterator[tuple[int, str]], sep: str
) -> tuple[list[str] | None, list[tuple[int, str]]]:
    """Return a row's cells if its quoting is proper, and the further lines that it spanned."""
    taken: list[tuple[int, str]] = []

    def following() -> Iterator[str]:
        for entry in more:
            taken.append(entry)
            yield entry[1]

    return _split(chain([line], following()), sep, strict=True), taken


def _split(lines: Iterable[str], sep: str, *, strict: bool) -> list[str] | None:
    if sep == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    try:
        cells = next(csv.reader(lines, delimiter=sep, skipinitialspace=True, strict=strict))
    except csv.Error:
        return None
    return [cell.strip() for cell in cells]
