"""The bytes of a file, unpacked, and those of a text as UTF-8."""

import codecs
import lzma
import math
import mmap
import os
import re
import shutil
import stat
import tempfile
from functools import partial
from typing import IO, Any

import charset_normalizer
import pyarrow as pa
from isal import igzip

from gossamer.data.schema import Options, formatted_option, remembered
from gossamer.errors import GossamerError

Content = bytes | mmap.mmap

HEAD_SIZE = 1 << 20
LONGEST_LINE = 1 << 23
_MOST_IN_MEMORY = 1 << 26  # more is mapped from disk, so that a file may exceed the memory
_OPENERS: dict[bytes, Any] = {
    rb"\x1f\x8b": igzip.open,  # twice as fast as Arrow's zlib
    rb"BZh.1AY": partial(pa.input_stream, compression="bz2"),
    rb"\x28\xb5\x2f\xfd": partial(pa.input_stream, compression="zstd"),
    rb"\x04\x22\x4d\x18": partial(pa.input_stream, compression="lz4"),
    rb"\xfd7zXZ": lzma.open,
}
_NUL_IN_FIRST_LINE = re.compile(rb"[^\n]*\0")
_NOT_TEXT = (
    "this is not Parquet, Feather, a workbook, a SciPy .npz, or text in UTF-8, UTF-16 or "
    f"Windows-1252. If it is text, name its encoding with {formatted_option('encoding')}."
)


def whole(file: IO[bytes], *, on_disk: bool = False) -> Content:
    """Return all that a file or a stream holds."""
    if on_disk and stat.S_ISREG((facts := os.fstat(file.fileno())).st_mode):
        large = facts.st_size > _MOST_IN_MEMORY
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if large else file.read()
    start = file.read(_MOST_IN_MEMORY)
    if len(start) < _MOST_IN_MEMORY:
        return start
    _require_lines(start)  # before a small archive fills the disk
    with tempfile.TemporaryFile() as spool:
        spool.write(start)
        shutil.copyfileobj(file, spool, HEAD_SIZE)
        spool.flush()
        return mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ)


def decompressed(content: Content) -> Content:
    """Undo any compression, which the first bytes name."""
    opener = next((one for mark, one in _OPENERS.items() if re.match(mark, content)), None)
    if opener is None:
        return content
    with opener(pa.BufferReader(content)) as stream:
        return whole(stream)


def as_utf8(content: Content, options: Options) -> tuple[Content, str]:
    """Return a text as UTF-8 without a byte-order mark, and the encoding that it had."""
    given = options.get("encoding")
    try:
        encoding = codecs.lookup(given or _encoding(content, remembered(options, "encoding"))).name
    except LookupError:
        raise GossamerError(f"there is no text encoding called {given!r}.") from None
    if encoding != "utf-8" or content[:3] == codecs.BOM_UTF8:
        content = str(content, encoding).removeprefix("\ufeff").encode()
    if _NUL_IN_FIRST_LINE.match(content, 0, HEAD_SIZE):
        raise GossamerError(_NOT_TEXT)
    _require_lines(content)
    return content, encoding


def _encoding(content: Content, usual: str | None) -> str:
    # In the order of preference. Ids are too short and too odd for their likeness to a language
    # to count, or to tell further code pages apart.
    tried = ["utf_32", "utf_16", "utf_8", (usual or "cp1252").replace("-", "_"), "cp1252"]
    end = HEAD_SIZE
    if (head := content[:end]).isascii() and b"\0" not in head:
        return "utf_8"
    while len(content) > end > 4 and not content[end - 4 : end].isascii():
        end -= 4  # so as not to cut a character in two
    matches = charset_normalizer.from_bytes(
        content[:end], cp_isolation=tried, threshold=math.inf, preemptive_behaviour=False, steps=1
    )
    if not matches:
        raise GossamerError(_NOT_TEXT)
    return min((name for one in matches for name in one.could_be_from_charset), key=tried.index)


def _require_lines(content: Content) -> None:
    if len(content) > LONGEST_LINE and all(
        content.find(end, 0, LONGEST_LINE) < 0 for end in (b"\n", b"\r")
    ):
        raise GossamerError(f"its first {LONGEST_LINE:,} characters have no line ends.")
