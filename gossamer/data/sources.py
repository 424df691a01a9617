"""Opening a source by what it holds, and naming it in every message."""

import lzma
import os
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from gossamer.data.delimited import delimited_table
from gossamer.data.frames import frame_table, json_table, parquet_table
from gossamer.data.matrices import Matrix, read_matrix_market, read_npz
from gossamer.data.options import Options, spelled
from gossamer.data.table import Table
from gossamer.data.text import Text, open_bytes
from gossamer.errors import GossamerError, NoRowsError

_JSON = re.compile(r'\s*(\[\s*)?\{\s*"|\s*\[\s*\]\s*$')
_SPREADSHEET = "this is a spreadsheet or a zip archive. Save the table as CSV, or unpack it."


def is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike)


@contextmanager
def opened(source: Any, options: Options) -> Iterator[Table | Matrix]:
    """Open a file or a frame. Any fault within the block is reported with the source's name."""
    with ExitStack() as stack, blaming(os.fspath(source) if is_path(source) else "the table"):
        if is_path(source):
            yield _open_file(Path(source).expanduser(), options, stack)
        else:
            yield frame_table(source)


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Turn what goes wrong in reading into one message that names the source."""
    kind = GossamerError
    try:
        yield
    except GossamerError as error:
        kind, cause = type(error), str(error)
    except FileNotFoundError:
        cause = "there is no such file."
    except UnicodeError as error:
        cause = (
            f"it is not {getattr(error, 'encoding', 'valid')} text throughout. Name its encoding, "
            f"such as cp1252, with {spelled('encoding')}."
        )
    except MemoryError:
        cause = "it does not fit in memory."
    except (OSError, EOFError, zlib.error, lzma.LZMAError, pa.ArrowException) as error:
        detail = str(error).partition("\n")[0].rstrip(".")
        cause = f"{getattr(error, 'strerror', None) or f'it is damaged or cut short ({detail})'}."
    else:
        return
    raise kind(f"Cannot read {name}: {cause}") from None


def _open_file(path: Path, options: Options, stack: ExitStack) -> Table | Matrix:
    if path.is_dir():
        return parquet_table(path)
    stream = open_bytes(path, stack)
    head = stream.peek()
    if not head:
        raise NoRowsError("the file is empty, with no rows.")
    if head.startswith(b"PAR1\x15"):
        return parquet_table(path)
    if head.startswith(b"PK\x03\x04"):
        if zipfile.is_zipfile(path) and b".npy" not in head[:100]:
            raise GossamerError(_SPREADSHEET)
        return read_npz(path)
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise GossamerError(_SPREADSHEET)
    text = stack.enter_context(closing(Text(stream, options.get("encoding"))))
    if text.head[:100].lstrip().lower().startswith("%%matrixmarket"):
        return read_matrix_market(text)
    if _JSON.match(text.head):
        return json_table(text)
    if re.match(r"\s*<(!doctype|html|\?xml)", text.head, re.IGNORECASE):
        raise GossamerError("this is a web page or XML, not a table.")
    return delimited_table(text, options)
