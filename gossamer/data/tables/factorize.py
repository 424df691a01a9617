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
_FEW_DISTINCT = 200


def factorize(column: pa.ChunkedArray) -> tuple[pa.Array, Array]:
    """Return the distinct cells, null included, and each row's int32 position among them."""
    if len(column) < _LONG or not is_text(column) or column.null_count:
        return _encode(column)
    batches = [chunk[part] for chunk in column.chunks for part in spans(len(chunk), _BATCH)]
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
    each(lambda part: np.copyto(found[part], table.take(codes[part])), spans(len(codes), _BATCH))
    return found


def _deal(text: pa.Array) -> tuple[Array, list[pa.Array]]:
    """Group strings by their last and middle bytes. Return the rows' new order, and the groups."""
    _, offsets, content = text.buffers()
    offsets = np.frombuffer(offsets, np.int32 if text.type == pa.string() else np.int64)
    offsets = offsets[text.offset : text.offset + len(text) + 1].astype(np.intp)
    content = np.frombuffer(content or b"\0", np.uint8)
    first, last = offsets[:-1], offsets[1:] - 1
    group = 11 * content.take(last, mode="clip") + content.take((first + last) >> 1, mode="clip")
    group = group % _GROUPS * (last >= first)
    order = np.argsort(group, kind="stable").astype(np.int32)
    dealt, ends = text.take(order), np.bincount(group, minlength=_GROUPS).cumsum().tolist()
    return order, [dealt[start:end] for start, end in zip([0, *ends], ends, strict=False)]
