"""JSON Lines, and JSON arrays of records."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any

from gossamer.data.tables.frames import as_arrow, typed_table
from gossamer.data.tables.source import SAMPLE_ROWS, Rows, TableSource
from gossamer.errors import GossamerError
from gossamer.io.content import Content
from gossamer.io.records import lines_of

# NaN stays as text, to be refused as it is in any other file.
_DECODER = json.JSONDecoder(parse_constant=str)


def json_table(text: Content) -> TableSource:
    """Look at the first records."""
    array = _parse(str(text, "utf-8"), 1) if text[:1000].lstrip()[:1] == b"[" else None
    form, unit = ("JSON Lines", "line") if array is None else ("JSON", "record")

    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        lines = ((n, line) for n, line in enumerate(lines_of(text), 1) if not line.isspace())
        parsed = ((n, _parse(line.rstrip(), n)) for n, line in lines)
        for number, record in parsed if array is None else enumerate(array, 1):
            if not isinstance(record, dict):
                raise GossamerError(f'{unit} {number} is not a JSON object such as {{"user": 1}}.')
            yield number, record

    start = [record for _, record in islice(records(), SAMPLE_ROWS)]
    names = list(dict.fromkeys(name for record in start for name in record))

    def load(wanted: Sequence[int]) -> Rows:
        rows = ((number, *(record.get(names[at]) for at in wanted)) for number, record in records())
        numbers, *columns = zip(*rows, strict=True)
        return Rows(list(map(as_arrow, columns)), lambda row: f"{unit} {numbers[row]}")

    heads = [[record.get(name) for record in start] for name in names]
    return replace(typed_table(form, names, True, heads), load=load)


def _parse(text: str, line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        place = f"line {line + error.lineno - 1}"
        raise GossamerError(f"{place} is not a whole JSON record: {error.msg}.") from None
    except (ValueError, RecursionError):
        raise GossamerError(f"line {line} holds an absurdly long or deep JSON value.") from None
