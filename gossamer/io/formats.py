"""Opening a source by what it holds, whatever its name."""

import io
import lzma
import os
import re
import sys
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import PurePosixPath
from typing import Any, NamedTuple, TypeGuard

import pyarrow as pa
from isal import isal_zlib
from scipy import sparse

from gossamer.data import TableLike
from gossamer.data.ids import Ids
from gossamer.data.schema import Layout, Options, formatted_option
from gossamer.data.tables.frames import frame_table
from gossamer.data.tables.matrices import MatrixLike, check_size
from gossamer.data.tables.source import TableSource, error_context, shown
from gossamer.errors import GossamerError, NoRowsError
from gossamer.io.atomic import FilePath, local_path
from gossamer.io.columnar import columnar_table, parquet_folder
from gossamer.io.content import Content, as_utf8, decompressed, whole
from gossamer.io.delimited import delimited_table
from gossamer.io.json_records import json_table
from gossamer.memory import require_memory

_JSON = re.compile(rb'\s*(\[\s*)?\{\s*"|\s*\[\s*\]\s*$')
_NOT_DATA = re.compile(r"(^|/)(\.|__MACOSX/|readme|licen[cs]e)", re.IGNORECASE)
_UNPACKING_ERRORS: tuple[Any, ...] = zlib.error, isal_zlib.error, lzma.LZMAError
_ARCHIVE_ERRORS = zipfile.BadZipFile, tarfile.TarError


class MatrixFile(NamedTuple):
    """A matrix whose rows and columns count from `first_id`."""

    form: str
    matrix: MatrixLike
    first_id: int


def is_path(source: object) -> TypeGuard[FilePath]:
    return isinstance(source, str | os.PathLike)


@contextmanager
def opened_table(
    source: TableLike, options: Options, known: Ids | None, *, with_index: bool = False
) -> Iterator[TableSource]:
    """Do as `opened` for a file or a frame that has named or numbered columns."""
    if not is_path(source):
        with error_context("the table"):
            yield frame_table(source, with_index=with_index)
        return
    layout: Layout = "table" if options.get("layout") == "table" else "edges"
    with opened(source, {**options, "layout": layout}, known) as found:
        if isinstance(found, MatrixFile):
            raise GossamerError("a table is needed here, not a matrix.")
        yield found


@contextmanager
def opened(
    source: FilePath, options: Options, known: Ids | None
) -> Iterator[TableSource | MatrixFile]:
    """Open a file. Any fault within the block is reported with its name.

    Some `known` ids tell a row of data from a header, where nothing else does.
    """
    piped = os.fspath(source) == "-"
    with error_context("standard input" if piped else os.fspath(source)), file_faults():
        if piped:
            found = _open(whole(sys.stdin.buffer), options, known)
        elif local_path(source).is_dir():
            found = columnar_table("Parquet", parquet_folder(local_path(source)))
        else:
            with open(os.path.expanduser(source), "rb") as file:
                found = _open(whole(file, on_disk=True), options, known)
        yield replace(found, from_file=True) if isinstance(found, TableSource) else found


@contextmanager
def file_faults() -> Iterator[None]:
    """Put the errors of files and of their formats' libraries into plain words."""
    try:
        yield
    except FileNotFoundError:
        raise GossamerError("there is no such file.") from None
    except UnicodeError as error:
        raise GossamerError(
            f"it is not {getattr(error, 'encoding', 'valid')} text throughout. Name its encoding, "
            f"such as {formatted_option('encoding', 'cp1252')}."
        ) from None
    except (OSError, EOFError, pa.ArrowInvalid, *_UNPACKING_ERRORS, *_ARCHIVE_ERRORS) as error:
        detail = str(error).partition("\n")[0].rstrip(".")
        cause = getattr(error, "strerror", None) or f"it is damaged or cut short ({detail})"
        raise GossamerError(f"{cause}.") from None


def _open(content: Content, options: Options, known: Ids | None) -> TableSource | MatrixFile:
    content = decompressed(content)
    if content[257:265] in (b"ustar\x0000", b"ustar  \0"):
        content = decompressed(_tar_member(content))
    if content[:4] == b"PK\x03\x04":
        with zipfile.ZipFile(pa.BufferReader(content)) as archive:
            require_memory(sum(one.file_size for one in archive.infolist()), "its declared size")
            if "xl/workbook.xml" in archive.namelist():
                from gossamer.io.workbooks import sheet_text  # openpyxl is slow to import

                sheet, cells = sheet_text(content, options.get("sheet"))
                table = delimited_table(cells, "utf-8", options | {"sep": ","}, known)
                return replace(table, form=f"workbook, sheet {shown(sheet)}")
            if all(name.endswith(".npy") for name in archive.namelist()):
                return _npz(content)
            content = decompressed(_zip_member(archive))
    if not len(content):
        raise NoRowsError("the file is empty, with no rows.")
    if content[:5] == b"PAR1\x15" or content[:6] == b"ARROW1":
        return columnar_table("Feather" if content[:1] == b"A" else "Parquet", content)
    if content[:4] in (b"\xd0\xcf\x11\xe0", b"PK\x03\x04"):
        raise GossamerError("this is an old or a packed workbook. Save it as .xlsx or as CSV.")
    text, encoding = as_utf8(content, options)
    start = text[:1000].lstrip().lower()
    if start.startswith(b"%%matrixmarket"):
        return _matrix_market(text)
    if start.startswith((b"<!doctype", b"<html", b"<?xml")):
        raise GossamerError("this is a web page or XML, not a table.")
    return (
        json_table(text) if _JSON.match(text) else delimited_table(text, encoding, options, known)
    )


def _only_table(form: str, names: list[str]) -> str:
    """Return the name of the one file of data in an archive."""
    paths = {name: PurePosixPath(name) for name in names}
    tables = [name for name, path in paths.items() if not _NOT_DATA.search(str(path))]
    if len(tables) != 1:
        listed = ", ".join(shown(paths[name].name) for name in tables[:8])
        raise GossamerError(
            f"a {form} archive must hold one table, and this has {listed or 'none'}. Unpack it, "
            "and name the file."
        )
    return tables[0]


def _tar_member(content: Content) -> Content:
    with tarfile.TarFile(fileobj=pa.BufferReader(content)) as archive:
        name = _only_table("tar", [one.name for one in archive if one.isfile()])
        member = archive.extractfile(name)
        assert member is not None
        return whole(member)


def _zip_member(archive: zipfile.ZipFile) -> Content:
    if "mimetype" in archive.namelist():
        raise GossamerError("this is an OpenDocument file. Save it as .xlsx or as CSV.")
    name = _only_table("zip", [one.filename for one in archive.infolist() if not one.is_dir()])
    try:
        with archive.open(name) as member:
            return whole(member)
    except RuntimeError:  # NotImplementedError is one
        raise GossamerError(
            "this zip archive has a password, or a compression that Python lacks, such as the "
            "Deflate64 that Windows uses for large files. Unpack it, and name the file."
        ) from None


def _matrix_market(text: Content) -> MatrixFile:
    from scipy.io import mminfo, mmread

    content = text[:].strip() + b"\n"  # SciPy's parser needs the last line to be ended
    try:
        n_rows, n_columns, entries, *_ = mminfo(io.BytesIO(content))
        if not 0 <= entries <= len(content):
            raise ValueError(f"it declares {entries:,} entries, but is far too short for them.")
        check_size((n_rows, n_columns), entries)
        return MatrixFile("Matrix Market", mmread(io.BytesIO(content)), 1)
    except (ValueError, OverflowError) as error:
        raise GossamerError(f"it is not valid Matrix Market: {error}") from None


def _npz(content: Content) -> MatrixFile:
    """Read what `scipy.sparse.save_npz` wrote. No pickle is loaded."""
    try:
        matrix = sparse.load_npz(io.BytesIO(content))
        if hasattr(matrix, "check_format"):  # SciPy's kernels trust the indices
            matrix.check_format(full_check=True)
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        raise GossamerError(f"it is not a sparse matrix saved by SciPy ({error}).") from None
    return MatrixFile("SciPy .npz", matrix, 0)
