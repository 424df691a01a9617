"""The one writer of files. A failure leaves the earlier file whole."""

import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from gossamer.errors import GossamerError

FilePath = str | os.PathLike[str]


def local_path(path: FilePath) -> Path:
    """Return a path in full. pathlib would take s3://bucket for a folder called "s3:"."""
    if re.match(r"[a-z][a-z0-9+.-]+:[/\\]", os.fspath(path), re.IGNORECASE):
        raise GossamerError(f"{path} is a URL. Name a path on this machine, and copy the file.")
    return Path(os.path.expanduser(path)).resolve()


@contextmanager
def _reporting(path: FilePath) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise GossamerError(f"Cannot write {path}: {error.strerror or error}.") from None


def check_destination(path: FilePath, *inputs: FilePath | None) -> Path:
    """Return a file's full path. Refuse one that cannot be written, or that is among `inputs`."""
    target = local_path(path)
    with _reporting(path):
        if not target.parent.is_dir():
            raise OSError(f"the folder {target.parent} does not exist")
        if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
            raise OSError("it is read-only" if target.is_file() else "it is a folder or a device")
        for given in filter(None, inputs):
            source = Path("/dev/stdin" if str(given) == "-" else os.path.expanduser(given))
            if source.exists() and target.exists() and source.samefile(target):
                raise OSError("it is also an input, and would be lost. Name another output")
            if source.resolve() in target.parents:
                raise OSError(f"it would become part of the input {given}. Name another output")
        tempfile.TemporaryFile(dir=target.parent).close()
    return target


def make_folder(path: FilePath) -> Path:
    """Return the full path of a folder for outputs, which is made if need be."""
    folder = local_path(path)
    with _reporting(path):
        if folder.exists() and not folder.is_dir():
            raise OSError("it is a file. Name a folder")
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    return folder


@contextmanager
def writing(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a scratch file that replaces `path`, and takes its mode, if the block succeeds."""
    target = check_destination(path)
    scratch = target.with_name(f".{target.name[:50]}-{uuid.uuid4().hex[:12]}")
    try:
        with _reporting(path):
            scratch.touch(0o600 if target.exists() else 0o666, exist_ok=False)
            with scratch.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                with suppress(PermissionError, AttributeError):  # not our group, or Windows
                    os.chown(scratch, -1, target.stat().st_gid)
                shutil.copymode(target, scratch)
            scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(content: bytes | memoryview, path: FilePath) -> None:
    with writing(path) as file:
        file.write(content)
