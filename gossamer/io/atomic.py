"""The one writer of files. A failure leaves the earlier file whole."""

import os
import re
import shutil
import uuid
import zlib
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


def require_writable(folder: FilePath) -> None:
    """Raise OSError if a folder takes no new file. On Windows, `tempfile` would retry for hours."""
    probe = Path(folder, f".{uuid.uuid4().hex}")
    probe.touch(exist_ok=False)
    probe.unlink()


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
        require_writable(target.parent)
    return target


def make_folder(path: FilePath) -> Path:
    """Return the full path of a folder for outputs, which is made if need be."""
    folder = local_path(path)
    with _reporting(path):
        if folder.exists() and not folder.is_dir():
            raise OSError("it is a file. Name a folder")
        folder.mkdir(parents=True, exist_ok=True)
        require_writable(folder)
    return folder


def _beside(target: Path, suffix: str) -> Path:
    """Return a hidden file's path, which is always the same for a target and never too long."""
    checksum = zlib.crc32(os.fsencode(target.name.lower()))
    return target.with_name(f".{target.name[:50]}-{checksum:08x}.{suffix}")


@contextmanager
def locked(path: FilePath) -> Iterator[None]:
    """Make other jobs wait to write or lock a file until the block ends.

    Within the block, the same thread may save to the file. Reading it never waits. The lock ends
    with its process, even one that is killed.

    Parameters
    ----------
    path : str or path
        A file to be written, such as a model that is loaded, refitted and saved. It need not exist.
    """
    from filelock import FileLock

    lock = FileLock(_beside(check_destination(path), "lock"), is_singleton=True)
    with _reporting(path):
        lock.acquire()
    try:
        yield
    finally:
        # On Unix filelock leaves its file, and a waiter starts again if that was removed under the
        # lock. Windows refuses the removal, and there filelock does it on release.
        if lock.lock_counter == 1:
            with suppress(OSError):
                os.unlink(lock.lock_file)
        lock.release()


@contextmanager
def writing(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a scratch file that replaces `path`, and takes its mode, if the block succeeds."""
    target = local_path(path)
    with locked(path), _reporting(path):
        scratch = _beside(target, "part")
        try:
            scratch.unlink(missing_ok=True)  # left by a job that was killed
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
