"""What the cells of a value column mean: the options, a schema, or else the values themselves."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gossamer.arrays import Array
from gossamer.data.ids import id_text
from gossamer.data.schema import Options, Schema, formatted_option, remembered
from gossamer.data.tables import cells, kinds, names
from gossamer.data.tables.recognition import MOSTLY_FILLED
from gossamer.data.tables.source import RowError, shown
from gossamer.errors import GossamerError

_MOST_LABELS = 10_000
_MOST_ONES = 0.25  # of the cells of a table of who met what
_TABLE_ROWS = 20  # a matrix of events with fewer users can well be mostly filled


def code_key(cell: object) -> str:
    """Return the text by which a code is matched: 1, "1.0" and "+1" agree, and so do any cases."""
    text = id_text(cell).strip().lower()
    try:
        return id_text(float(text.replace(",", ".").replace("\u2212", "-")))
    except ValueError:
        return text


def missing_keys(options: Options) -> tuple[str, ...]:
    """Return the codes for no value: those that were given, or else the schema's."""
    if (given := options.get("missing")) is None:
        return remembered(options, "missing") or ()
    listed: Any = [given] if np.isscalar(given) else given
    return tuple(map(code_key, listed))


def interpret(
    labels: pa.Array,
    rows: Array,
    name: str,
    options: Options,
    source: str = "edges",
    shape: tuple[int, int] = (0, 0),
) -> tuple[Array, Schema]:
    """Give a meaning to the distinct cells of a value column.

    Parameters
    ----------
    labels : pyarrow.Array, shape (n,)
    rows : ndarray, shape (n,)
        How many rows hold each label. One that none holds is not looked at.
    name : str
        The column's name.
    source : {"edges", "wide", "sparse"}
    shape : (int, int)
        The numbers of users and of items.

    Returns
    -------
    values : ndarray, shape (n,)
        NaN for no value. In implicit data a 0 is no event, and a negative value is a return.
    schema : Schema
        With the fields that concern values.
    """
    schema, settled = _stated(options)
    labels = cells.blanked(labels, rows == 0)
    numbers, worded = _numbers(labels, name, options, schema, settled)
    present = ~np.isnan(numbers)
    levels, level = np.unique(numbers[present], return_inverse=True)
    tally = np.bincount(level, rows[present]).astype(np.int64)
    if len(levels) and not settled:
        scale = options.get("kind") is None and _may_be_a_scale(levels, tally, name, source)
        if scale and not names.is_among(name, names.RATING_NAMES):
            kinds.refuse_codes(levels, tally)
        if options.get("kind") is None:
            kind = kinds.infer_kind(levels, tally, name, worded=worded, tabular=source == "wide")
            if source == "wide" and kind == "counts" and _measured(levels, tally, shape):
                kind = "ratings"
            if source == "wide" and not schema.zero and _marks_events(levels, tally, shape):
                kind = "binary"
            schema = replace(schema, kind=kind)
        try:
            kinds.refuse_outliers(levels, tally, schema, scale=scale)
        except RowError as error:
            raise RowError(str(error), np.argmax(numbers == levels[error.row])) from None
        if schema.kind == "ratings" and options.get("missing") is None:
            kinds.refuse_filled_gaps(levels, tally, shape[0] * shape[1])
    if schema.kind != "votes" or worded:
        return _stored(numbers, name, schema, options, worded), schema
    if schema.zero is None and (len(levels) > 1 or -1 in levels):
        schema = replace(schema, zero="down" if np.array_equal(levels, (0, 1)) else "pass")
    numbers = _stored(numbers, name, schema, options, worded)
    return np.where(numbers == 0, -1.0, numbers) if schema.zero == "down" else numbers, schema


def _measured(levels: Array, rows: Array, shape: tuple[int, int]) -> bool:
    """Whether a wide table's whole numbers are values, as its gaps are no absent events.

    They are not if zeros could have said that, or if they are fewer than the filled cells.
    """
    filled = rows.sum() / (shape[0] * shape[1])
    return bool(filled < 1 if 0 in levels else filled >= MOSTLY_FILLED and shape[0] >= _TABLE_ROWS)


def _marks_events(levels: Array, rows: Array, shape: tuple[int, int]) -> bool:
    """Whether a wide table has a few ones among zeros, and none of the gaps that votes leave."""
    complete = rows.sum() == shape[0] * shape[1]
    return bool(complete and np.array_equal(levels, (0, 1)) and rows[1] < _MOST_ONES * rows.sum())


def _stated(options: Options) -> tuple[Schema, bool]:
    """Return what the options say of the values, and whether that leaves nothing to infer."""
    kind, earlier = options.get("kind"), options.get("schema")
    inherits = earlier is not None and kind in (None, earlier.kind)
    schema = earlier if earlier and inherits else Schema(kind or "ratings")
    if schema.kind == "votes" and inherits:
        schema = replace(schema, zero=schema.zero or "pass")
    if options.get("missing") is not None:
        schema = replace(schema, missing=missing_keys(options), vouched=True)
    if weights := options.get("weights"):
        table = {code_key(event): _number("weights", weight) for event, weight in weights.items()}
        schema = replace(schema, kind=kind or "weights", weights=table, codes=None)
    if codes := options.get("codes"):
        meanings = {code_key(code): code_key(meaning) for code, meaning in codes.items()}
        if set(meanings.values()) <= set(cells.VOTE_WORDS):
            schema = replace(schema, kind=kind or "votes", codes={**meanings}, weights=None)
        else:
            scale = {code: _number("codes", meaning) for code, meaning in meanings.items()}
            schema = replace(schema, kind=kind or "ratings", codes={**scale}, weights=None)
    schema = replace(schema, zero=options.get("zero") or schema.zero)
    return schema, bool(inherits or weights or codes)


def _number(option: str, meaning: object) -> float:
    if not cells.is_number(str(meaning)):
        votes = ", or each a vote: up, down or pass" * (option == "codes")
        raise GossamerError(f"{option} must each be a number{votes}. {shown(meaning)} is not.")
    return float(code_key(meaning))


def _numbers(
    labels: pa.Array, name: str, options: Options, schema: Schema, settled: bool
) -> tuple[Array, bool]:
    """Return each label's number, NaN if it is missing, and whether the labels are vote words."""
    table: Mapping[str, Any] = schema.codes or schema.weights or {}
    if table or (schema.missing and len(labels) <= _MOST_LABELS):
        keys = ["" if cell is None else code_key(cell) for cell in labels.to_pylist()]
        gaps = np.isin(keys, [key for key in (*cells.BLANKS, *schema.missing) if key not in table])
        labels = cells.blanked(labels, gaps)
        strange = [at for at, key in enumerate(keys) if key not in table and not gaps[at]]
        if table and not strange:
            meanings = [str(table.get(key, "")) for key in keys]
            return cells.numbers(pa.array(meanings, pa.string()), ".")
        # What Gossamer wrote, or a program made, holds plain values in place of a schema's codes.
        plain = settled and not (options.get("codes") or options.get("weights"))
        if table and not (plain and all(cells.is_value(keys[at]) for at in strange)):
            option = "codes" if schema.codes else "weights"
            raise RowError(
                f"the value {shown(labels[strange[0]])} is not among the {option}. Add it to "
                f"{formatted_option(option)}, or leave such rows out with "
                f"{formatted_option('missing', [*schema.missing, keys[strange[0]]])}.",
                strange[0],
            )
    whole = schema.kind == "counts" or (not settled and names.is_among(name, names.COUNT_NAMES))
    numbers, worded = cells.numbers(
        labels, options.get("decimal"), whole=whole, usual=schema.decimal
    )
    codes = [float(key) for key in schema.missing if cells.is_number(key)]
    return np.where(np.isin(numbers, codes) & (not worded), np.nan, numbers), worded


def _may_be_a_scale(levels: Array, rows: Array, name: str, source: str) -> bool:
    implicit = names.is_among(name, names.COUNT_NAMES | names.WEIGHT_NAMES)
    return not (implicit or (source == "sparse" and kinds.look_like_counts(levels, rows)))


def _stored(values: Array, name: str, schema: Schema, options: Options, worded: bool) -> Array:
    """Check values against their kind. Binary data keeps only what says that nothing happened."""

    def refuse(wrong: Array, fault: str) -> None:
        if (wrong := wrong & ~np.isnan(values)).any():
            raise RowError(f"the value {values[wrong.argmax()]:g} {fault}", int(wrong.argmax()))

    refuse(np.abs(values) > (2.0**53 if schema.kind == "counts" else 1e100), "is too large.")
    opinions = names.is_among(name, names.OPINION_NAMES) or bool(schema.codes)
    amounts = names.is_among(name, names.COUNT_NAMES | names.WEIGHT_NAMES) or bool(schema.weights)
    if schema.kind == "votes":
        codes, kind = formatted_option("codes"), formatted_option("kind")
        advice = f"Give it a meaning with {codes}, or choose another {kind}."
        refuse(~np.isin(values, (-1, 0, 1)), f"is not a vote (+1, -1 or 0). {advice}")
    if schema.kind in ("counts", "weights"):
        stated = (options.get("kind") or options.get("schema")) and not opinions
        if not (stated or schema.weights or names.is_among(name, names.QUANTITY_NAMES)):
            returns = f"If it is a return, give {formatted_option('kind', schema.kind)}. "
            scores = f"For scores, give {formatted_option('kind', 'ratings')}."
            refuse(values < 0, f"is negative. {'' if opinions else returns}{scores}")
    if schema.kind == "counts":
        advice = f"For fractional strengths, give {formatted_option('kind', 'weights')}."
        refuse(values % 1 != 0, f"is not a whole number, as counts are. {advice}")
    if schema.kind != "binary" or (amounts and not worded):
        return values
    present = values[~np.isnan(values)]
    if not opinions and worded:
        return np.asarray(np.minimum(values + 1, 1))  # "no" becomes 0
    if not opinions and np.isin(present, (0, 1)).all():
        return values
    if not opinions and not np.isin(present, (-1, 0, 1)).all():
        refuse(
            values < 0,
            f"is negative. If it is a return, give {formatted_option('kind', 'weights')}. If "
            f"every row is an event, give {formatted_option('value', False)}.",
        )
    earlier = (remembered(options, "columns") or {}).get("value") or ""
    if remembered(options, "kind") == "binary" and not names.is_among(earlier, names.OPINION_NAMES):
        refuse(
            values < 0, "is negative, and the earlier data has no dislikes. Leave such rows out."
        )
    return np.where(np.isnan(values), np.nan, 1.0)  # a rating of 0 or a downvote is a meeting too
