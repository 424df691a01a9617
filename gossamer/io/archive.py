"""Named arrays and plain values in one netCDF file with a checksum. It holds no code.

A tree of dicts and lists is JSON in the attribute `structure`, and each of its arrays is a variable
named by its path. The file ends in a SHA-256 of all that comes before, which netCDF ignores. So
damage is found before HDF5, which trusts what it reads, sees any of it.
"""

import hashlib
import io
import json
import math
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np

from gossamer import __version__
from gossamer.arrays import Array
from gossamer.errors import GossamerError
from gossamer.io.atomic import FilePath, writing
from gossamer.memory import require_memory
from gossamer.stored import Tree

if TYPE_CHECKING:
    import h5py

FORMAT = 3

_HDF5_MARK, _CHECKSUM_MARK = b"\x89HDF\r\n\x1a\n", b"gossamer sha256 "
_TRAILER_SIZE = len(_CHECKSUM_MARK) + 32


def write_archive(tree: Tree, path: FilePath) -> None:
    import h5netcdf
    import h5py

    arrays: dict[str, Array] = {}
    structure = json.dumps(_without_arrays(tree, "", arrays), default=np.generic.item)
    content = io.BytesIO()  # HDF5 can crash the process when one of its own writes fails
    with h5netcdf.File(content, "w") as file:
        file.attrs.update(gossamer_format=FORMAT, gossamer_version=__version__, structure=structure)
        for name, array in arrays.items():
            # Axes of one length share a dimension: netCDF is slow to make many of them.
            axes = {f"axis{at}_{length}": length for at, length in enumerate(array.shape)}
            file.dimensions.update({a: n for a, n in axes.items() if a not in file.dimensions})
            if array.dtype == object and any("\0" in label for label in array):
                raise GossamerError("An id holds a NUL character, which netCDF cannot store.")
            kind = h5py.string_dtype() if array.dtype == object else array.dtype
            file.create_variable(name, list(axes), kind, data=array)
    with writing(path) as output:
        output.write(content.getbuffer())
        output.write(_CHECKSUM_MARK + hashlib.sha256(content.getbuffer()).digest())


def _without_arrays(node: object, path: str, arrays: dict[str, Array]) -> object:
    """Return a tree for JSON, and move its arrays to `arrays`."""
    if isinstance(node, dict):
        return {key: _without_arrays(node[key], f"{path}.{key}", arrays) for key in node}
    if isinstance(node, list | tuple):
        return [_without_arrays(part, f"{path}.{at}", arrays) for at, part in enumerate(node)]
    if not isinstance(node, np.ndarray):
        return node
    name = path.lstrip(".")
    entry = {"array": name, "shape": node.shape, "dtype": node.dtype.str}
    node = node.view(np.uint8) if node.dtype == bool else node  # netCDF has no booleans
    if node.dtype.kind == "f" and node.size and (node == 1).all():  # as binary data's values are
        return entry | {"ones": True}
    if node.dtype.kind == "f" and 0 < np.count_nonzero(stored := node != 0) < node.size / 2:
        arrays[f"{name}.nonzero"], node = np.packbits(stored), node[stored]
        entry["nonzero"] = f"{name}.nonzero"
    if node.size:
        arrays[name] = node
    return entry


@contextmanager
def opened_archive(path: FilePath) -> Iterator[tuple[int, Tree]]:
    """Yield a file's format version and its tree. A fault within the block means damage."""
    import h5py

    if not os.path.isfile(source := os.path.expanduser(path)):
        raise GossamerError(f"There is no model file at {path}.")
    foreign = GossamerError(f"{path} is not a Gossamer model.")
    try:
        with open(source, "rb") as handle:
            if handle.read(len(_HDF5_MARK)) != _HDF5_MARK:
                raise foreign
            checked = _verify(handle.fileno())
            with h5py.File(handle, "r") as file:
                if "gossamer_format" not in file.attrs:
                    raise foreign
                if (version := np.asarray(file.attrs["gossamer_format"]).item()) > FORMAT:
                    raise GossamerError(
                        f"{path} has format version {version}, and this Gossamer reads up to "
                        f"{FORMAT}. Upgrade Gossamer to open it."
                    )
                if version > 1 and not checked:
                    raise ValueError("its checksum is missing")
                tree = json.loads(file.attrs["structure"], object_hook=lambda d: _loaded(d, file))
        yield version, tree
    except (OSError, LookupError, TypeError, ValueError, RuntimeError, AttributeError) as error:
        if isinstance(error, GossamerError):
            raise
        raise GossamerError(f"{path} is truncated or damaged: {error}") from error


def _verify(descriptor: int) -> bool:
    """Return whether a file has a checksum, and refuse one that it does not match."""
    with mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ) as content, memoryview(content) as view:
        trailer = content[-_TRAILER_SIZE:]
        if not trailer.startswith(_CHECKSUM_MARK):
            return False
        if not trailer.endswith(hashlib.sha256(view[:-_TRAILER_SIZE]).digest()):
            raise ValueError("it does not match its checksum")
    return True


def _loaded(node: Tree, file: "h5py.File") -> Tree | Array:
    """Return the array that a dict of the structure stands for, or else the dict."""
    if not {"array", "shape", "dtype"} <= node.keys():
        return node
    size = math.prod(node["shape"])
    require_memory(size * np.dtype(node["dtype"]).itemsize, "An array of this file")
    if "ones" in node:
        return np.ones(node["shape"], node["dtype"])
    if size and "nonzero" not in node:
        return (
            _variable(file, node["array"]).reshape(node["shape"]).astype(node["dtype"], copy=False)
        )
    array = np.zeros(size, node["dtype"])
    if size:
        stored = np.unpackbits(_variable(file, node["nonzero"]), count=size).view(bool)
        array[stored] = _variable(file, node["array"])
    return array.reshape(node["shape"])


def _variable(file: "h5py.File", name: str) -> Array:
    """Read a variable that lies in this file. HDF5 would follow a link to any other."""
    import h5py

    if "/" in name or not isinstance(file.get(name, getlink=True), h5py.HardLink):
        raise ValueError(f"{name} is absent, or a link")
    stored = file[name]
    if stored.external or stored.is_virtual or stored.id.get_create_plist().get_nfilters():
        raise ValueError(f"{name} is stored outside the file, or through a filter")
    require_memory(stored.nbytes, "An array of this file")
    return np.asarray(stored.asstr()[...] if stored.dtype == object else stored[...])
