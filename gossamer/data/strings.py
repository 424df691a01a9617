"""Numbering and ordering millions of short strings, as rows of 64-bit words.

Arrow hashes and compares one string at a time, and waits for memory on each. NumPy looks up a whole
batch at once, so the waits overlap. A Numba table was no quicker once its start-up was counted.
Short columns, and long strings, are left to Arrow.
"""

from collections import deque
from functools import cache, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gossamer.arrays import Array

_WIDEST = 64
_FEWEST = 100_000
_BATCH = 1 << 18
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def is_text(cells: pa.Array | pa.ChunkedArray) -> bool:
    return bool(pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type))


def factorize(column: pa.ChunkedArray) -> tuple[pa.Array, Array]:
    """Return the cells of a column, null included, and each row's int32 position among them.

    Few of the cells repeat, if any.
    """
    if not len(column):
        return pa.array([], column.type), np.empty(0, np.int32)
    if is_text(column) and not column.null_count:
        numbering = Numbering()
        numbering.add(column)
        return numbering.finish()
    return _arrow_factorize(column)


def _arrow_factorize(column: pa.ChunkedArray) -> tuple[pa.Array, Array]:
    chunks = column.dictionary_encode(null_encoding="encode").chunks
    return chunks[-1].dictionary, np.concatenate([chunk.indices.to_numpy() for chunk in chunks])


class Numbering:
    """Factorizes a column of text part by part, so that the parts need not be kept."""

    def __init__(self) -> None:
        self._table = _HashTable()
        self._labels: list[pa.Array] = []
        self._codes, self._n_codes = np.empty(0, np.int32), 0
        self._waiting: deque[pa.Array] = deque()

    def add(self, part: pa.ChunkedArray) -> None:
        """Take the next cells, none of which is null."""
        for chunk in part.chunks:
            self._waiting += (chunk.slice(at, _BATCH) for at in range(0, len(chunk), _BATCH))
        if self._table.size or sum(map(len, self._waiting)) >= _FEWEST:
            # A batch with a long string waits for Arrow, and holds up all that follow it.
            while self._waiting and (n_words := _words_needed(self._waiting[0])):
                self._number(self._waiting.popleft(), n_words)

    def _number(self, text: pa.Array, n_words: int) -> None:
        # Among a handful of strings, such as votes, nobody waits for memory and Arrow is quicker.
        coded = text.dictionary_encode() if 0 < self._table.size < 200 else None
        text = text if coded is None else coded.dictionary
        codes, new = self._table.number(text, n_words)
        self._append(codes if coded is None else codes.take(coded.indices.to_numpy()))
        if len(new):
            self._labels.append(text.take(new))

    def _append(self, codes: Array) -> None:
        start, self._n_codes = self._n_codes, self._n_codes + len(codes)
        if self._n_codes > len(self._codes):
            # Generous, because room that is never written to takes no memory, and copies do.
            earlier, self._codes = self._codes, np.empty(8 * self._n_codes, np.int32)
            self._codes[:start] = earlier[:start]
        self._codes[start : self._n_codes] = codes

    def finish(self) -> tuple[pa.Array, Array]:
        """Return what `factorize` does, for all the parts."""
        if self._waiting:
            labels, codes = _arrow_factorize(pa.chunked_array(self._waiting))
            self._append(codes + self._table.size)
            self._labels.append(labels)
        labels = pa.concat_arrays(self._labels) if self._labels else pa.array([], pa.string())
        return labels, self._codes[: self._n_codes]


def dense_ranks(text: pa.Array) -> Array:
    """Return each string's position among the distinct strings, in code-point order."""
    n_words = _words_needed(text) if len(text) else 0
    if not n_words or not _bytes(text)[1].all():  # padding with 0 would tie "a" with "a\0"
        return np.asarray(pc.rank(text, tiebreaker="dense")).astype(np.int64) - 1
    # A start that all share, such as "user_", orders nothing.
    least, most = (end.encode() for end in pc.min_max(text).as_py().values())
    shared = next((at for at, byte in enumerate(least) if byte != most[at]), len(least))
    ranks = np.zeros(len(text), np.int64)
    # Read big-endian, words compare as their bytes do, and UTF-8 bytes as their code points do.
    for word in _as_words(text, n_words, 0, skip=shared).view(">u8").T:
        within = _number_ranks(word.astype(np.uint64))
        ranks = _number_ranks(ranks * len(text) + within) if ranks.any() else within
        if ranks.max() == len(text) - 1:
            break
    return ranks


def _number_ranks(numbers: Array) -> Array:
    return np.unique(numbers, return_inverse=True)[1]


def _words_needed(text: pa.Array) -> int:
    """Return the words that hold the longest string, or 0 if it is too long."""
    longest = int(np.diff(_bytes(text)[0]).max(initial=1))
    return -(-longest // 8) if longest <= _WIDEST else 0


def _bytes(text: pa.Array) -> tuple[Array, Array]:
    """Return the offsets of the strings, shape (n + 1,), and the bytes that they span."""
    _, offsets, content = text.buffers()
    dtype = np.int64 if pa.types.is_large_string(text.type) else np.int32
    offsets = np.frombuffer(offsets, dtype)[text.offset : text.offset + len(text) + 1]
    return offsets, np.frombuffer(content or b"", np.uint8)[offsets[0] : offsets[-1]]


def _as_words(text: pa.Array, n_words: int, padding: int, skip: int = 0) -> Array:
    """Return the strings, padded with 0x00 or 0xFF, as uint64 of shape (n, n_words).

    The first `skip` bytes of each are left out.
    """
    width = 8 * n_words
    offsets, content = _bytes(text)
    offsets = np.subtract(offsets, offsets[0], dtype=np.intp)
    content = np.concatenate([content, np.zeros(width, np.uint8)])
    windows: Array = np.ndarray(len(content) - width + 1, f"V{width}", content, strides=(1,))
    words: Array = windows[skip:][offsets[:-1]].view(np.uint64).reshape(-1, n_words)
    beyond = _beyond_the_end(width).take(np.diff(offsets) - skip, axis=0)
    words |= beyond
    if not padding:
        words ^= beyond
    return words


@cache
def _beyond_the_end(width: int) -> Array:
    """Return, for each length, the mask of the bytes that a string leaves over."""
    return ~(np.tri(width + 1, width, -1, np.uint8) * 0xFF).view(np.uint64)


class _HashTable:
    """Open addressing, where every row of a batch takes its next step together."""

    def __init__(self) -> None:
        self.size = 0
        self._slots = np.empty(0, np.int32)  # a key's code, or -1
        self._keys = np.empty((0, 1), np.uint64)

    def number(self, text: pa.Array, n_words: int) -> tuple[Array, Array]:
        """Return each string's code, and the strings that brought the new codes, in that order."""
        n_words = max(n_words, self._keys.shape[1])
        if self.size + len(text) > len(self._keys) or n_words > self._keys.shape[1]:
            self._grow(self.size + len(text), n_words)
        # No UTF-8 byte is 0xFF, so this padding keeps "a" apart from "a\0".
        words = _as_words(text, n_words, 0xFF)
        slot, rows, new = self._home(words), np.arange(len(words)), []
        codes = found = self._slots.take(slot)
        while True:
            if len(free := np.flatnonzero(found < 0)):
                # Of the rows that want one slot, the last to write its number there gets it.
                wanted = slot[free]
                self._slots[wanted] = free
                winners = free[self._slots.take(wanted) == free]
                first, self.size = self.size, self.size + len(winners)
                self._slots[slot[winners]] = np.arange(first, self.size)
                self._keys[first : self.size] = words.take(winners, axis=0)
                new.append(rows[winners])
                found[free] = self._slots.take(wanted)
            if found is not codes:
                codes[rows] = found
            differences = self._keys.take(found, axis=0) != words
            if not len(unequal := np.flatnonzero(reduce(np.logical_or, differences.T))):
                return codes, np.concatenate([rows[:0], *new])
            rows, words = rows[unequal], words.take(unequal, axis=0)
            slot = (slot[unequal] + 1) & (len(self._slots) - 1)
            found = self._slots.take(slot)

    def _home(self, words: Array) -> Array:
        hashes = np.zeros(len(words), np.uint64)
        for word in words.T:
            hashes ^= word
            hashes ^= hashes >> 32
            hashes *= _GOLDEN
        hashes >>= 65 - len(self._slots).bit_length()
        return hashes.view(np.int64)

    def _grow(self, least: int, n_words: int) -> None:
        room, old = 2 << least.bit_length(), self._keys[: self.size]
        self._keys = np.empty((room, n_words), np.uint64)  # only the part in use takes memory
        self._keys[: self.size, : old.shape[1]] = old
        self._keys[: self.size, old.shape[1] :] = ~np.uint64(0)
        self._slots = np.full(2 * room, -1, np.int32)
        slot, codes = self._home(self._keys[: self.size]), np.arange(self.size, dtype=np.int32)
        while len(codes):
            free = self._slots.take(slot) < 0
            self._slots[slot[free]] = codes[free]
            lost = self._slots.take(slot) != codes
            slot, codes = (slot[lost] + 1) & (len(self._slots) - 1), codes[lost]
