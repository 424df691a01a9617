"""A file as a stream of text, in blocks of whole lines."""

import bz2
import codecs
import gzip
import io
import lzma
import math
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import charset_normalizer

from gossamer.data.options import spelled
from gossamer.errors import GossamerError

BLOCK_SIZE = 1 << 21
LONGEST_LINE = 1 << 23
_HEAD_SIZE = 1 << 20
_UNPACKERS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh91AY": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
# What spreadsheets save, in the order of preference. Ids are too short and too odd for their
# likeness to a language to count, or to tell further code pages apart.
_ENCODINGS = ["utf_32", "utf_16", "utf_8", "cp1252"]
_NOT_TEXT = (
    "this is not Parquet, a SciPy .npz, or text in UTF-8, UTF-16 or Windows-1252. If it is text, "
    f"name its encoding with {spelled('encoding')}."
)


def open_bytes(path: Path, stack: ExitStack) -> io.BufferedReader:
    """Open a file or a pipe, unpacked, so that `peek` shows its first megabyte."""
    stream: Any = stack.enter_context(path.open("rb"))
    for magic, unpack in _UNPACKERS.items():
        if stream.peek().startswith(magic):
            stream = stack.enter_context(unpack(stream))
            break
    return stack.enter_context(io.BufferedReader(stream, _HEAD_SIZE))


class Text:
    """Decoded text, with `head` to look at before the blocks are read."""

    def __init__(self, stream: io.BufferedReader, encoding: str | None = None) -> None:
        try:
            self.encoding = codecs.lookup(encoding or _encoding(stream.peek())).name
            self._stream = io.TextIOWrapper(stream, self.encoding, newline="")
        except LookupError:
            raise GossamerError(f"there is no text encoding called {encoding!r}.") from None
        self._waiting = ""
        self.head = self._waiting = self.block().removeprefix("\ufeff")
        if "\0" in self.head.partition("\n")[0]:
            raise GossamerError(_NOT_TEXT)

    def close(self) -> None:
        self._stream.close()

    def block(self) -> str:
        """Return the next few megabytes, up to a line end. At the end of the file, return ""."""
        block, self._waiting = self._waiting, ""
        return block or self._stream.read(BLOCK_SIZE) + self.line()

    def line(self) -> str:
        """Return the line that follows the last block."""
        line = self._stream.readline(LONGEST_LINE)
        if len(line) == LONGEST_LINE:
            raise GossamerError(
                f"a line is over {LONGEST_LINE:,} characters long: the file has no line ends, or "
                "is not a table."
            )
        return line


def split_lines(block: str) -> io.StringIO:
    """Iterate over lines with their ends. `str.splitlines` would also split at form feeds."""
    return io.StringIO(block, newline="")


def _encoding(head: bytes) -> str:
    end = len(head)
    while len(head) == _HEAD_SIZE and end > 4 and not head[end - 4 : end].isascii():
        end -= 4  # so as not to cut a character in two
    matches = charset_normalizer.from_bytes(
        head[:end], cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False, steps=1
    )
    if not matches:
        raise GossamerError(_NOT_TEXT)
    return min(
        (name for one in matches for name in one.could_be_from_charset), key=_ENCODINGS.index
    )
