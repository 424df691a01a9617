"""A workbook's sheet as CSV, with a line for each of its rows."""

import csv
import io
import re
from contextlib import closing
from itertools import pairwise, product
from typing import Any

from openpyxl import load_workbook  # type: ignore[import-untyped]
from openpyxl.cell.cell import ERROR_CODES  # type: ignore[import-untyped]
from openpyxl.utils import get_column_letter, range_boundaries  # type: ignore[import-untyped]

from gossamer.data.ids import id_text
from gossamer.data.schema import formatted_option
from gossamer.data.tables.cells import is_value
from gossamer.data.tables.source import shown
from gossamer.errors import GossamerError
from gossamer.io.content import Content

Cells = dict[int, dict[int, str]]
"""The text of the filled cells, by row and then by column, both from 1."""

_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_FAR_ROWS, _FAR_COLUMNS = 10_000, 100


def sheet_text(content: Content, wanted: str | None) -> tuple[str, bytes]:
    """Return the name and the CSV of a workbook's one filled sheet, or the one that is `wanted`."""
    try:
        with closing(load_workbook(io.BytesIO(content), read_only=True, data_only=True)) as book:
            listed = [sheet for sheet in book.worksheets if wanted in (None, sheet.title)]
            filled = [sheet for sheet in listed if _cells(sheet, last_row=50)]
            if len(filled) != 1:
                raise GossamerError(
                    f"the sheets are {', '.join(map(shown, book.sheetnames))}. Choose one that "
                    f"holds a table with {formatted_option('sheet')}."
                )
            cells = _cells(filled[0])
            # openpyxl lists merged cells only of a sheet that it holds whole in memory.
            with filled[0]._get_source() as source:
                merged = _MERGED.findall(source.read())
    except (KeyError, SyntaxError, TypeError) as error:
        raise GossamerError(f"the workbook is damaged ({error}).") from None
    columns = set[int]().union(*cells.values())
    _refuse_far_cells(cells, columns)
    for span in merged:
        _unmerge(cells, columns, span.decode())
    text, across = io.StringIO(), range(1, max(columns) + 1)
    rows = (map(cells.get(row, {}).get, across) for row in range(1, max(cells) + 1))
    csv.writer(text, lineterminator="\n").writerows(rows)
    return filled[0].title, text.getvalue().encode()


def _cells(sheet: Any, last_row: int | None = None) -> Cells:
    sheet.reset_dimensions()  # or each row is padded to a width that the file may misstate
    cells: Cells = {}
    for row, values in enumerate(sheet.iter_rows(max_row=last_row, values_only=True), 1):
        for column, value in enumerate(values, 1):
            if value is not None and (text := id_text(value)).strip() not in ("", *ERROR_CODES):
                cells.setdefault(row, {})[column] = text
    return cells


def _refuse_far_cells(cells: Cells, columns: set[int]) -> None:
    far = [(row, min(cells[row])) for above, row in pairwise(cells) if row - above > _FAR_ROWS]
    for left, column in pairwise(sorted(columns)):
        if column - left > _FAR_COLUMNS:
            far.append((next(row for row in cells if column in cells[row]), column))
    for row, column in far:
        raise GossamerError(
            f"the cell {get_column_letter(column)}{row} holds {shown(cells[row][column])}, far "
            "from the rest of the sheet. Clear it, or move it into the table."
        )


def _unmerge(cells: Cells, columns: set[int], span: str) -> None:
    """Copy a merged cell to those of its rows and columns that hold something else."""
    left, top, right, bottom = range_boundaries(span)
    if text := cells.get(top, {}).get(left):
        # What spreads sideways and is no number or vote is a title or a heading.
        across = columns.intersection(range(left, right + 1)) if is_value(text) else {left}
        for row, column in product(filter(cells.get, range(top, bottom + 1)), across):
            cells[row].setdefault(column, text)
