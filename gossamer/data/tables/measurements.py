"""Reading a table with a row for each case, and a column for each thing that was measured."""

from dataclasses import replace
from itertools import starmap

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from gossamer.arrays import Array
from gossamer.data.codings import MOSTLY_NUMBERS, ColumnCoding, columns_by_name
from gossamer.data.ids import Ids, id_text, is_text
from gossamer.data.schema import IMPLICIT_KINDS, Expected, Options, Reading, Schema
from gossamer.data.tables import cells, names, panels
from gossamer.data.tables.assembly import Assembled, Original, assemble
from gossamer.data.tables.columns import position
from gossamer.data.tables.frames import FrameLike, as_frame
from gossamer.data.tables.matrices import matrix_edges
from gossamer.data.tables.meaning import code_key, missing_keys
from gossamer.data.tables.outliers import without_wild_cells
from gossamer.data.tables.recognition import has_own_scales, is_roll_call, may_count_events
from gossamer.data.tables.source import Place, TableSource, in_column, located, shown
from gossamer.errors import GossamerError

Codings = tuple[ColumnCoding, ...]

_NO_AMOUNT = r"\d{1,4}\.\d\d?\.\d{1,4}|\d{16,}"  # a date, or an id that no float can hold
_SIGNS = dict.fromkeys(cells.BLANKS, np.nan) | cells.VOTE_WORDS


def typed_frame(source: TableSource, options: Options) -> pd.DataFrame:
    """Return a file's table as a frame, with numbers as numbers and NaN for its blanks."""
    rows = source.load(range(len(source.names)))
    places = [in_column(rows.place, name) for name in source.names]
    columns = [_typed(*both, options) for both in zip(rows.columns, places, strict=True)]
    frame = pd.concat(columns, axis=1).set_axis(source.names, axis=1)
    user, first = options.get("user"), source.names[0]
    # Parquet has the index of a pandas frame last.
    ids = [at for at in (0, len(columns) - 1) if names.is_row_number(source.names[at])]
    ids = [at for at in ids if frame.iloc[:, at].notna().any()]  # a last separator leaves none
    voters = is_roll_call(source) and not set(map(str.lower, source.sample[0])) & {*_SIGNS}
    ids += [0] * ((voters or names.names_rows(first)) and frame.iloc[:, 0].is_unique)
    frame = frame.loc[:, (frame.columns != "") | frame.notna().any().to_numpy()]
    if user is False or (user is None and not ids):
        return frame
    at = ids[0] if user is None else position(source, user)
    users, codes = cells.encode_ids(rows.columns[at], rows.place, source)
    return frame.drop(columns=source.names[at]).set_axis(pd.Series(users[codes]).where(codes >= 0))


def _typed(column: pa.ChunkedArray, place: Place, options: Options) -> pd.Series:
    if not is_text(column):
        return column.to_pandas()
    labels, codes = cells.distinct(column)
    text = pd.Series(cells.tidy(labels).to_pylist(), dtype=object).fillna("")
    numeric = (text.map(cells.is_number) & ~text.str.fullmatch(_NO_AMOUNT)).to_numpy(bool)
    named = (text == "") | text.map(code_key).isin(missing := missing_keys(options))
    blank = (named | text.str.lower().isin([*cells.BLANKS, "nan"])).to_numpy(bool)
    if (numeric & ~blank)[codes].sum() < MOSTLY_NUMBERS * (~blank)[codes].sum():
        # "None" may well be a label, and so may "NA" among codes such as "EU".
        vouched = options.get("missing") is not None and not missing
        coded = vouched or text[~blank].str.fullmatch("[A-Z]{2}").all()
        gaps = blank & ~text.str.lower().isin(["none", "na"] if coded else ["none"])
        return text.mask(named | gaps)[codes].reset_index(drop=True)
    with located(place, codes):
        given = cells.blanked(labels, blank)
        return pd.Series(cells.numbers(given, options.get("decimal"))[0][codes])


def table_cells(
    table: FrameLike, options: Options, expected: Expected | None, form: str, path: str | None
) -> Assembled:
    """Read a frame or an array. With a schema, it holds more rows of the table that had that."""
    frame: pd.DataFrame = as_frame(table)
    earlier, missing = options.get("schema"), missing_keys(options)
    if missing:
        table = frame = frame.mask(frame.map(code_key).isin(missing)).infer_objects()
    if earlier and isinstance(table, np.ndarray):
        if frame.shape[1] != len(earlier.codings):
            return assemble(matrix_edges(table), options, form, path)
        frame = frame.set_axis([coding.name for coding in earlier.codings], axis=1)
    columns = columns_by_name(frame)
    person = earlier.person if earlier else panels.person_column(frame)
    codings = earlier.codings if earlier else _codings(columns, person)
    asked = "table" in (expected, options.get("layout"))
    ballots = () if earlier or asked else _vote_codings(columns, codings)
    codings, voted = ballots or codings, bool(ballots or (earlier and earlier.kind == "votes"))
    header = tuple(item for coding in codings for item in coding.items)
    users, rows, items, matrix = _cells(frame, codings, header, voted)

    words = bool(person) or any(coding.labels for coding in codings)
    flags = all(dtype.kind == "b" for dtype in frame.dtypes)
    numbers_only = len(codings) == frame.shape[1] and not words
    if not (earlier or expected or asked) and (numbers_only or flags) and may_count_events(matrix):
        counted = assemble(matrix_edges(frame), {}, form, path)
        if counted.kind in IMPLICIT_KINDS or flags:
            return counted

    signs = bool(matrix.nnz and np.isin(matrix.data, (-1, 0, 1)).all())
    schema = earlier or Schema("ratings", "wide", header, True, missing=missing, codings=codings)
    if signs and not (earlier or asked or words):
        schema = replace(schema, kind="votes", zero="pass" if matrix.data.min() < 0 else "down")
    if ballots:
        schema = replace(schema, kind="votes", zero="pass")
    elif not earlier:
        schema = replace(schema, own_scales=asked or words or has_own_scales(schema.kind, matrix))
    vouched = schema.vouched or options.get("missing") is not None
    schema = replace(schema, vouched=vouched, person=None if ballots else person)
    filled = matrix.nnz
    matrix = without_wild_cells(users, items, matrix, schema, later=bool(earlier))
    if not earlier:  # a wild cell is no end of its column
        schema = replace(schema, codings=_with_ends(codings, items, matrix))
    if schema.kind == "votes" and matrix.nnz and not signs:
        raise GossamerError("The model was fitted to votes, and the table holds other values.")
    if schema.zero == "down":
        matrix.data[matrix.data == 0] = -1

    unused = columns.keys() - {person, *(coding.name for coding in codings)}
    notes = tuple(f"column {shown(name)} is not modelled" for name in sorted(unused))
    aside = {"wild": filled - matrix.nnz} if matrix.nnz < filled else {}
    reading = Reading(path, form, "table", {}, True, schema.zero, filled, 0, "", aside, notes)
    kept = table.copy() if isinstance(table, np.ndarray | pd.DataFrame) else table
    original = Original(users[rows], kept, panels.persons(frame, schema.person))
    return Assembled(users, items, matrix, schema.kind, reading, schema, None, original)


def _codings(columns: dict[str, pd.Series], person: str | None) -> Codings:
    """A `person` column is left out, unless it is a category that has gaps, such as a country."""
    found = filter(None, starmap(ColumnCoding.of, columns.items()))
    filled = person in columns and columns[person].hasnans and not names.is_key(person)
    return tuple(one for one in found if one.name != person or (filled and one.labels))


def _with_ends(codings: Codings, items: Ids, matrix: sparse.csr_array) -> Codings:
    ends = pd.Series(matrix.data).groupby(matrix.indices).agg(["min", "max"])
    named = {id_text(items[item]): (low, high) for item, low, high in ends.itertuples()}
    return tuple(replace(one, ends=named.get(one.name, ())) for one in codings)


def _vote_codings(columns: dict[str, pd.Series], codings: Codings) -> Codings:
    """Return columns whose labels are a no and a yes, if all that is modelled is vote words."""
    modelled, found = {coding.name for coding in codings}, []
    spelling: dict[object, str] = {}
    for name, column in columns.items():
        if all(
            isinstance(cell, str) and cell.strip().lower() in _SIGNS for cell in column.dropna()
        ):
            found.append(name)
            spelling |= {_sign(word): word for word in column.dropna().unique()}
        elif name in modelled:
            return ()
    if not {-1, 1} <= spelling.keys():
        return ()
    return tuple(ColumnCoding(name, (spelling[-1], spelling[1]), votes=True) for name in found)


def _sign(cell: object) -> object:
    """Return the vote that a word stands for, and any other cell as it is."""
    return _SIGNS.get(cell.strip().lower(), cell) if isinstance(cell, str) else cell


def _signs(coding: ColumnCoding, column: pd.Series) -> Array:
    if column.dtype.kind == "O":
        column = column.astype(object).map(_sign)
    return ColumnCoding(coding.name).numbers(column)


def _cells(
    frame: pd.DataFrame, codings: Codings, header: tuple[str, ...], voted: bool
) -> tuple[Ids, Array, Ids, sparse.csr_array]:
    """Return the users, each row's code, the items and the cells. An absent column is all gaps."""
    if frame.empty or not codings:
        raise GossamerError("The table has no row, or no column of numbers or of categories.")
    given, absent = columns_by_name(frame), pd.Series(np.nan, frame.index)
    read = _signs if voted else ColumnCoding.numbers
    numbers = [read(coding, given.get(coding.name, absent)) for coding in codings]
    values, (users, rows) = np.hstack(numbers), _row_ids(frame)
    whole = frame.columns.dtype.kind in "iu" and not any(one.split for one in codings)
    items, columns = Ids.encode(list(header), parse_integers=whole)
    if len(items) < len(columns):
        twice = items[np.bincount(columns).argmax()]
        raise GossamerError(f"{twice!r} is both a column, and a label of another column.")
    row, column = np.nonzero(~np.isnan(values))
    entries = values[row, column], (rows[row], columns[column])
    return users, rows, items, sparse.csr_array(entries, (len(users), len(items)))


def _row_ids(frame: pd.DataFrame) -> tuple[Ids, Array]:
    """The rows go by their labels, or by their positions if those do not tell them apart."""
    if frame.index.nlevels == 1 and not frame.index.hasnans:
        ids, codes = Ids.encode(frame.index)
        if len(ids) == len(codes):
            return ids, codes
    return Ids.encode(np.arange(len(frame)))
