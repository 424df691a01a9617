"""Numbering the distinct cells of a long column."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gossamer.arrays import Array
from gossamer.data.ids import is_text
from gossamer.threads import each, spans

# Arrow hashes ten times as fast while its table fits in the processor's cache. So a long column
# of many distinct strings is first dealt into groups, with equal strings in the same group.
_GROUPS, _LONG, _BATCH = 32, 500_000, 1 << 17
_FEW_DISTINCT, _FIRST_CELLS = 200, 20
_TABLE_PER_ROW = 8  # up to so many places for each row, a table of all numbers beats hashing


def factorize(column: pa.ChunkedArray) -> tuple[pa.Array, Array]:
    """Return the distinct cells, null included, and each row's int32 position among them."""
    if len(column) < _LONG or not is_text(column) or column.null_count:
        return _encode(column)
    batches = _batches(column)
    if len(column[: 10 * _FEW_DISTINCT].unique()) < _FEW_DISTINCT:
        return _joined(pa.chunked_array(each(pc.dictionary_encode, batches)).unify_dictionaries())
    orders, pieces = zip(*each(_deal, batches), strict=True)
    groups = each(_encode, [pa.chunked_array(group) for group in zip(*pieces, strict=True)])
    first_codes = np.cumsum([0, *(len(labels) for labels, _ in groups)]).tolist()
    ends = np.cumsum([[len(piece) for piece in batch] for batch in pieces], axis=0)
    by_group = [np.split(codes, ends[:-1, at]) for at, (_, codes) in enumerate(groups)]
    codes = np.empty(len(column), np.int32)
    outputs = np.split(codes, np.cumsum(list(map(len, batches)))[:-1])

    def restore(batch: int) -> None:
        dealt = [parts[batch] + first for parts, first in zip(by_group, first_codes, strict=False)]
        outputs[batch][orders[batch]] = np.concatenate(dealt)

    each(restore, range(len(batches)))
    return pa.concat_arrays([labels for labels, _ in groups]), codes


def factorize_integers(column: pa.ChunkedArray) -> tuple[Array, Array] | None:
    """Return the sorted distinct numbers in a column, and each row's position among them.

    Text is parsed several times as fast as it is hashed. Returns None unless every cell is the
    text that a whole number prints as: "007" and "+7" are not 7.
    """
    if not len(column) or not is_text(column) or column.null_count:
        return None
    try:
        list(map(int, column[:_FIRST_CELLS].to_pylist()))  # Arrow is slow to refuse other text
        parts = each(_parsed, _batches(column))
    except ValueError:
        return None
    if (most := max(int(part.max()) for part in parts)) > _TABLE_PER_ROW * len(column):
        labels, codes = _encode(pa.chunked_array(parts))
        distinct, order = np.unique(labels.to_numpy(), return_inverse=True)
        return distinct, gather(order.astype(np.int32), codes)
    present = np.zeros(most + 1, bool)
    each(lambda part: present.put(part, True), parts)
    distinct, places = np.flatnonzero(present), np.empty(most + 1, np.int32)
    places[distinct] = np.arange(len(distinct))
    return distinct, np.concatenate(each(places.take, parts))


def _parsed(text: pa.Array) -> Array:
    numbers: Array = text.cast(pa.int64()).to_numpy()
    offsets, content = _bytes(text)
    # Arrow also reads a sign, leading zeros and 0x, all of which sort before "1".
    odd = np.flatnonzero(content.take(offsets[:-1]) < ord("1"))
    if (offsets[odd + 1] - offsets[odd] > 1).any():
        raise ValueError("not plain integers")
    return numbers


def _batches(column: pa.ChunkedArray) -> list[pa.Array]:
    return [chunk[part] for chunk in column.chunks for part in spans(len(chunk), _BATCH)]


def _bytes(text: pa.Array) -> tuple[Array, Array]:
    """Return where each string starts, with the end of the last, and the bytes that they lie in."""
    _, offsets, content = text.buffers()
    offsets = np.frombuffer(offsets, np.int32 if text.type == pa.string() else np.int64)
    offsets = offsets[text.offset : text.offset + len(text) + 1]
    return offsets, np.frombuffer(content or b"\0", np.uint8)


def _encode(column: pa.ChunkedArray) -> tuple[pa.Array, Array]:
    if not len(column):
        return pa.array([], column.type), np.empty(0, np.int32)
    return _joined(column.dictionary_encode(null_encoding="encode"))


def _joined(coded: pa.ChunkedArray) -> tuple[pa.Array, Array]:
    chunks = coded.chunks
    return chunks[-1].dictionary, np.concatenate([chunk.indices.to_numpy() for chunk in chunks])


def gather(table: Array, codes: Array) -> Array:
    """Return `table[codes]`, on all cores."""
    found = np.empty(len(codes), table.dtype)
    blocks = spans(len(codes), _BATCH)
    each(lambda part: table.take(codes[part], out=found[part], mode="wrap"), blocks)
    return found


def _deal(text: pa.Array) -> tuple[Array, list[pa.Array]]:
    """Group strings by their last and middle bytes. Return the rows' new order, and the groups."""
    offsets, content = _bytes(text)
    last, lengths = offsets[1:] - 1, np.diff(offsets)
    group = 11 * content.take(last, mode="clip") + content.take(last - lengths // 2, mode="clip")
    group = group % _GROUPS * (lengths > 0)
    order = np.argsort(group, kind="stable").astype(np.int32)
    dealt, ends = text.take(order), np.bincount(group, minlength=_GROUPS).cumsum().tolist()
    return order, [dealt[start:end] for start, end in zip([0, *ends], ends, strict=False)]
