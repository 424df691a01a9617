"""Splitting lines into cells, exactly and with line numbers."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator

from gossamer.errors import GossamerError

# "#tag" may be an id, so only a mark that stands apart always opens a comment.
COMMENT = re.compile(r"[ \t]*[#%]( |[#%]|[\r\n]*$)")
_STAND_IN = "\x1f"  # for a separator of several characters, which the csv module does not take


class Records:
    """The rows of some lines, as (line number, trimmed cells), without blank rows and comments.

    Parameters
    ----------
    lines : iterable of str
    sep : str
        A space stands for any run of spaces and tabs.
    before : int
        The number of lines that came before these.
    more : callable
        Gives a further line, when the last of `lines` ends inside quotes.
    """

    def __init__(
        self, lines: Iterable[str], sep: str, before: int = 0, more: Callable[[], str] = str
    ) -> None:
        self.line = before
        self.comments = 0
        self._lines, self._sep, self._more = iter(lines), sep, more
        self._row_lines: list[str] = []

    def __iter__(self) -> Iterator[tuple[int, list[str]]]:
        delimiter = self._sep if len(self._sep) == 1 else _STAND_IN
        lines = self._row_lines
        try:
            for cells in csv.reader(self._feed(), delimiter=delimiter, skipinitialspace=True):
                if len(lines) > 1:
                    # A stray quote swallows the rows up to the next one. Proper quoting is strict.
                    next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
                start = self.line - len(lines) + 1
                lines.clear()
                cells = [cell.strip() for cell in cells]
                if any(cells):
                    yield start, cells
        except csv.Error:
            fault = (
                "a quote is opened and not properly closed."
                if len(lines) > 1
                else f"a field is over {csv.field_size_limit():,} characters long."
            )
            raise GossamerError(f"line {self.line - len(lines) + 1}: {fault}") from None

    def _feed(self) -> Iterator[str]:
        sep, row_lines = self._sep, self._row_lines
        while line := next(self._lines, "") or (self._more() if row_lines else ""):
            self.line += 1
            if not row_lines and COMMENT.match(line):
                self.comments += 1
                continue
            if sep == " ":
                line = line.replace("\t", " ").strip() + "\n"
            elif len(sep) > 1:
                line = _STAND_IN.join(map(_literal, line.rstrip("\r\n").split(sep)))
            row_lines.append(line)
            yield line


def _literal(cell: str) -> str:
    """Files with :: quote nothing, so a title may begin with a quotation mark."""
    bare = cell.strip()
    if bare[:1] != '"' or (
        bare[-1] == '"' and '"' not in bare[1:-1].replace('""', "") and bare[1:]
    ):
        return cell
    return '"' + bare.replace('"', '""') + '"'
