"""What a cell holds: an id, a number or a vote. Each rule runs once for each distinct cell."""

import re
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gossamer.arrays import Array
from gossamer.data.ids import Ids, is_text
from gossamer.data.schema import formatted_option
from gossamer.data.tables.factorize import factorize, factorize_integers, gather
from gossamer.data.tables.source import Place, RowError, TableSource, located, shown

LONGEST_ID = 10_000

VOTE_WORDS = {
    **dict.fromkeys(["up", "yes", "true", "y", "t", "yea", "aye", "agree", "like", "upvote"], 1),
    **dict.fromkeys(["down", "no", "false", "n", "f", "nay", "disagree", "dislike"], -1),
    **{"downvote": -1, "for": 1, "against": -1, "support": 1, "oppose": -1},
    **dict.fromkeys(["pass", "abstain", "abstained", "abstention", "skip", "neutral"], 0),
    **dict.fromkeys(["present", "absent", "excused", "not voting", "did not vote", "nv"], 0),
}
# How R, SQL and spreadsheets write "no value". NaN is a failed calculation, and so an error.
BLANKS = ("", "na", "n/a", "#n/a", "<na>", "null", "none", "\\n", "?")

_NUMBER = r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?"
_NUMBER_LIKE = re.compile(r"[+\-\u2212]?[.,]?\d[\d.,]*(e[+-]?\d+)?", re.IGNORECASE)
_DATE_LIKE = re.compile(r"\d{1,4}[-/.]\w{1,3}[-/.]\d{2,4}(\D.*)?|.*\d:\d\d.*|.*[a-z],? .*\d{4}")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,.\s'\u2019]\d{3})+")
_GROUPED_NUMBER = re.compile(rf"[+\-\u2212]?{_GROUPED.pattern}([.,]\d+)?")
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d+")
_EPOCH_LIKE = re.compile(r"[1-9]\d{8,18}(\.\d*)?|[1-9](\.\d+)?[eE]\+?(0?[89]|1\d)")

# An apostrophe guards text that a spreadsheet would run, or that reading would trim or skip.
_SPACE = r"[\s\pZ\x0b\x1c-\x1f\x85]"
_AS_FLOAT = r"[0-9]{1,20}\.0+|[0-9]\.[0-9]+[eE]\+[0-9]{1,2}"
_RISKY_START = rf"'*(?:[=+@#%\x{{feff}}]|-$|-.*[^0-9]|{_SPACE}|(?:{_AS_FLOAT})$)"


def is_number(cell: str) -> bool:
    return bool(_NUMBER_LIKE.fullmatch(cell) or _GROUPED_NUMBER.fullmatch(cell))


def is_value(cell: str) -> bool:
    return is_number(cell) or cell.lower() in VOTE_WORDS


def is_time(cell: str) -> bool:
    digits = re.sub(r"\D", "", cell) if _GROUPED.fullmatch(cell) else cell
    return len(cell) < 60 and bool(_EPOCH_LIKE.fullmatch(digits) or _DATE_LIKE.fullmatch(cell))


def filled(cells: Iterable[str]) -> list[str]:
    """Return the cells that hold something."""
    return [cell for cell in cells if cell.lower() not in BLANKS]


def matches(text: pa.Array, pattern: str) -> Array:
    """Return which cells match a regular expression in full."""
    found = pc.match_substring_regex(text, f"^(?:{pattern})$").fill_null(False)
    return np.asarray(found.to_numpy(zero_copy_only=False))


def blanked(cells: pa.Array, mask: Array) -> pa.Array:
    """Return the cells with a null wherever `mask` is set."""
    return cells.take(pa.array(np.arange(len(cells)), mask=mask)) if mask.any() else cells


def distinct(column: pa.ChunkedArray) -> tuple[pa.Array, Array]:
    """Return the distinct cells of a column, and each row's position among them."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_nested(column.type):
        raise RowError(
            f"the cell holds a list or a record. Try {formatted_option('layout', 'lists')}."
        )
    if pa.types.is_null(column.type) or column.type == pa.string_view():
        column = column.cast(pa.large_string())
    return factorize(column)


def guard(text: pa.Array) -> pa.Array:
    """Make text safe to write to a CSV file. `tidy` undoes it."""
    text = pc.replace_substring_regex(text, f"(?s)^({_RISKY_START})", r"'\1")
    return pc.replace_substring_regex(text, f"({_SPACE}'*)$", r"\1'")


def tidy(text: pa.Array) -> pa.Array:
    """Return the text that the cells of a delimited file stand for."""
    text = pc.utf8_trim_whitespace(text)
    if pc.any(pc.starts_with(text, "'")).as_py():
        text = pc.replace_substring_regex(text, f"(?s)^'({_RISKY_START})", r"\1")
    if pc.any(pc.ends_with(text, "'")).as_py():
        text = pc.replace_substring_regex(text, f"({_SPACE}'*)'$", r"\1")
    return text


def encode_ids(column: pa.ChunkedArray, place: Place, table: TableSource) -> tuple[Ids, Array]:
    """Return the ids in a table's column, and each row's code, which is -1 if it has no id."""
    if table.from_file and (integers := factorize_integers(column)):
        return Ids(integers[0]), integers[1]
    with located(place):
        labels, codes = distinct(column)
    with located(place, codes):
        labels = _id_labels(labels, delimited=table.sep is not None)
    ids, present = Ids.from_labels(labels.drop_null(), parse_integers=table.from_file)
    recoded = np.full(len(labels), -1, np.int32)
    recoded[np.asarray(labels.is_valid())] = present
    return ids, gather(recoded, codes)


def _id_labels(cells: pa.Array, *, delimited: bool) -> pa.Array:
    """Return the id in each cell, and null where there is none."""
    if pa.types.is_floating(cells.type):
        exact = 2.0 ** (np.finfo(cells.type.to_pandas_dtype()).nmant + 1)
        if (first := pc.index(pc.greater(pc.abs(cells), exact), True).as_py()) >= 0:
            raise RowError(
                f"the id {cells[first]} is stored as a float, which cannot keep ids this large "
                "apart. Store ids as integers or text.",
                first,
            )
        return pc.if_else(pc.is_nan(cells), None, cells)
    if not is_text(cells):
        return cells
    if delimited:
        cells = tidy(_as_integers(cells))
    lengths = pc.binary_length(cells).to_numpy(zero_copy_only=False)
    if (long := lengths > LONGEST_ID).any():
        first = long.argmax()
        raise RowError(f"a field of {int(lengths[first]):,} bytes is too long for an id.", first)
    return blanked(cells, lengths == 0)


def _as_integers(cells: pa.Array) -> pa.Array:
    """Undo the writing of integer ids as floats: 17850.0 by pandas, 1.785000e+04 by NumPy."""
    if not pc.any(pc.match_substring(cells, ".")).as_py():
        return cells
    text = pc.utf8_trim_whitespace(cells)
    floating = matches(text, _AS_FLOAT)
    floats, others = list(map(Decimal, text.filter(floating).to_pylist())), text.filter(~floating)
    # A float with as many digits as its integer has lost none of them.
    if any(x != int(x) or len(x.as_tuple().digits) < len(str(int(x))) for x in floats if x):
        return cells
    integers = pa.array([str(int(number)) for number in floats], cells.type)
    # Among words, 2.0 may be a name, unless 2 is there too. Beside 2.5 it is one.
    twice = pc.any(pc.is_in(integers, others)).as_py() and not matches(others, r"\d+\.\d+").any()
    if twice or matches(others, r"-?\d*").all():
        return pc.replace_with_mask(cells, floating, integers)
    return cells


def oddity(ids: list[str]) -> str | None:
    """Say so if a few ids among integers look like the work of a spreadsheet, or like gaps.

    Integer ids come first, so the last few `ids` show this.
    """
    last = [label for label in ids if not label.lstrip("-").isdecimal()]
    if rounded := next(filter(_ROUNDED.fullmatch, last), None):
        return f"such as {shown(rounded)} look rounded by a spreadsheet, and may have merged"
    if last and all(re.fullmatch(f"{_GROUPED.pattern}|{_AS_FLOAT}", label) for label in last):
        return f"such as {shown(last[0])} look like formatted numbers, and are kept as text"
    if 0 < len(last) <= 2 and len(ids) >= 10:
        return f"are integers except for {' and '.join(map(shown, last))}"
    return None


def numbers(
    cells: pa.Array, decimal: str | None = None, *, whole: bool = False, usual: str | None = None
) -> tuple[Array, bool]:
    """Return each cell's number, NaN for a blank, and whether the cells were vote words.

    `whole` says that the numbers are counts, so that 1,234 is not one and a bit. The `usual`
    decimal mark serves where the numbers do not show theirs.
    """
    if pa.types.is_boolean(cells.type) or pa.types.is_temporal(cells.type):
        cells = cells.cast(pa.string())
    if is_text(cells) and not whole and "," not in (decimal, usual):
        with suppress(pa.ArrowInvalid):  # spares millions of plain scores the patterns below
            cells = cells.cast(pa.float64())
    if is_text(cells):
        text = pc.utf8_lower(pc.utf8_trim_whitespace(cells.fill_null("")))
        blank = np.asarray(pc.is_in(text, pa.array(BLANKS)))
        word = pc.index_in(text, pa.array(list(VOTE_WORDS)))
        text = pc.replace_substring(text, "\u2212", "-")
        text = _with_decimal_point(text, decimal or _decimal_mark(text, whole, usual))
        numeric = matches(text, _NUMBER)
        worded = word.null_count < len(word) and not numeric.any()
        # With no other word, these two are the opposites of a register, and not two kinds of pass.
        worded = worded and set(text.filter(~blank).to_pylist()) != {"present", "absent"}
        if worded:
            parsed = pa.array(list(VOTE_WORDS.values()), pa.float64()).take(word)
        else:
            parsed = pc.if_else(numeric, text, None).cast(pa.float64())
    else:
        blank, worded = np.asarray(cells.is_null()), False
        parsed = cells.cast(pa.float64(), safe=False)
    values = parsed.to_numpy(zero_copy_only=False)
    if (bad := ~blank & ~np.isfinite(values)).any():
        first = int(bad.argmax())
        wanted = "a vote such as up, down, yes, no or pass" if worded else "a finite number"
        cell = re.sub("^nan$", "NaN", str(cells[first].as_py()))
        raise RowError(
            f"the value {shown(cell)} is not {wanted}. If it stands for no value, give "
            f"{formatted_option('missing', [cell[:40]])}. Other labels get a meaning from "
            f"{formatted_option('codes')}, and types of event from {formatted_option('weights')}.",
            first,
        )
    return values, worded


def _with_decimal_point(text: pa.Array, decimal: str) -> pa.Array:
    """Rewrite numbers with a decimal point and without marks between the thousands."""
    marks = "[" + ("," if decimal == "." else ".") + " '\u2019\u00a0\u202f]"
    grouped = matches(text, rf"[+-]?[1-9]\d{{0,2}}({marks}\d{{3}})+([{decimal}]\d*)?")
    if grouped.any():
        text = pc.if_else(grouped, pc.replace_substring_regex(text, marks, ""), text)
    if decimal == ",":
        # Swapped, so that a stray 4.5 among decimal commas is an error like its mirror image.
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    return text


def _decimal_mark(text: pa.Array, whole: bool, usual: str | None) -> str:
    """Tell the decimal mark from the numbers that could be read in only one way."""
    unsure = matches(text, r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
    point = matches(text, r"[+-]?([\d, ']*\.\d+(e.*)?|\d+(,\d{3}){2,})") & ~unsure
    comma = matches(text, r"[+-]?([\d. ']*,\d+(e.*)?|\d+(\.\d{3}){2,})") & ~unsure
    comma &= ~matches(text, r"[+-]?\d+(,\d{3}){2,}")
    if point.any() or comma.any() or not unsure.any():
        return "," if comma.sum() > point.sum() else "."
    if usual:
        return usual
    first = int(unsure.argmax())
    cell = text[first].as_py()
    if "." in cell and not (whole and matches(text, r"\d{1,3}").any()):
        return "."
    if whole and matches(text, r"\d{1,3}").any():
        return "." if "," in cell else ","
    raise RowError(
        f"the comma in {shown(cell)} may be a decimal mark or may set off thousands. "
        f"Name the decimal mark, ',' or '.', with {formatted_option('decimal')}.",
        first,
    )
