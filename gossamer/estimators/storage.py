"""Saving a fit as one netCDF file, and opening it again.

A fit is a tree of dataclasses. Its arrays become variables, named by their path in the tree, and
the rest is JSON in the attribute `structure`. Only the classes in `_CLASSES` can be built from a
file, so opening one runs no code of its own. Class and field names are part of the format: to
rename one, raise `FORMAT` and translate the older structure in `load`.
"""

import io
import json
import os
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from gossamer import __version__
from gossamer.data import Ids, Interactions, Schema
from gossamer.errors import GossamerError
from gossamer.estimators import baselines, blend, covariates, knn, vbpca_fit
from gossamer.estimators.base import Fit
from gossamer.estimators.exposure import Describer, Exposure
from gossamer.estimators.knn_implicit import ImplicitKNNFit
from gossamer.estimators.knn_votes import KNNFit
from gossamer.estimators.nmf_fit import NMFFit
from gossamer.estimators.sparse_nmf import SparseNMF
from gossamer.estimators.vbpca import VBPCA
from gossamer.inference.loop import Trace
from gossamer.io.atomic import write_bytes
from gossamer.models import draws, ggp, nmf_posterior, vbpca_posterior
from gossamer.models.events import EventScale

FORMAT = 2

_CLASSES = {
    kind.__name__: kind
    for kind in (
        *(Interactions, Trace, draws.Draws, EventScale),
        *(SparseNMF, NMFFit, ggp.GGP, nmf_posterior.NMFPosterior, nmf_posterior.NMFSide),
        *(VBPCA, vbpca_fit.VBPCAFit, vbpca_fit.Design, Exposure, Describer),
        *(covariates.Covariates, covariates.Column),
        *(vbpca_posterior.VBPCAPosterior, vbpca_posterior.VBPCASide),
        *(vbpca_posterior.VertexPrior, vbpca_posterior.Likelihood),
        *(knn.ItemKNN, KNNFit, ImplicitKNNFit, blend.Blend, blend.BlendFit),
        *(baselines.AlwaysUp, baselines.Random, baselines.Popularity, baselines.ItemMean),
        *(baselines.ItemScoreFit, baselines.RandomFit),
    )
}
# Caches are rebuilt, and how the data was read would give away the path of its file.
_UNSAVED = ("_shared", "reading")


def _encode(value: Any, path: str, arrays: dict[str, Any], done: dict[int, str]) -> Any:
    """Return `value` as JSON, and put its arrays in `arrays`."""

    def children(**parts: Any) -> dict[str, Any]:
        return {name: _encode(part, f"{path}.{name}", arrays, done) for name, part in parts.items()}

    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, tuple):
        return list(children(**{str(at): part for at, part in enumerate(value)}).values())
    if isinstance(value, Schema):
        return {"schema": asdict(value)}
    if id(value) in done:
        return {"same_as": done[id(value)]}
    done[id(value)] = path
    if isinstance(value, np.ndarray):
        arrays[path] = value
        return {"array": path, "shape": value.shape, "dtype": value.dtype.str}
    if isinstance(value, Ids):
        return {"class": "Ids", "fields": children(values=value.values)}
    if isinstance(value, sparse.csr_array):
        parts = {name: getattr(value, name) for name in ("data", "indices", "indptr", "shape")}
        return {"class": "csr", "fields": children(**parts)}
    parts = {f.name: getattr(value, f.name) for f in fields(value) if f.name not in _UNSAVED}
    kind = Interactions if isinstance(value, Interactions) else type(value)  # sharded ones too
    return {"class": kind.__name__, "fields": children(**parts)}


def _matrix(data: Any, indices: Any, indptr: Any, shape: Any) -> sparse.csr_array:
    matrix = sparse.csr_array((data, indices, indptr), shape)
    matrix.check_format(full_check=True)  # kernels trust these indices
    return matrix


def _decode(node: Any, path: str, file: Any, done: dict[str, Any]) -> Any:
    if isinstance(node, list):
        return tuple(_decode(part, f"{path}.{at}", file, done) for at, part in enumerate(node))
    if not isinstance(node, dict):
        return node
    if "schema" in node:
        plain = node["schema"]
        return Schema(**plain | {name: tuple(plain[name]) for name in ("header", "missing")})
    if "same_as" in node:
        return done[node["same_as"]]
    if "array" in node and not np.prod(node["shape"]):
        done[path] = np.zeros(node["shape"], node["dtype"])
    elif "array" in node:
        stored = file[node["array"]]
        done[path] = stored.asstr()[...] if node["dtype"] == "|O" else stored[...]
    else:
        build: Any = {"Ids": Ids, "csr": _matrix, **_CLASSES}[node["class"]]
        parts = node["fields"].items()
        given = {key: _decode(part, f"{path}.{key}", file, done) for key, part in parts}
        if zero := given.pop("zero", None):  # format 1 kept this much of the schema
            vars(given["seen"])["schema"] = replace(given["seen"].schema, zero=zero)
        done[path] = build(**given)
    return done[path]


def save(fit: Fit, path: str | os.PathLike[str]) -> None:
    import h5netcdf
    import h5py

    arrays: dict[str, Any] = {}
    structure = json.dumps(_encode(fit, "fit", arrays, {}))
    content = io.BytesIO()  # HDF5 can crash the process when one of its own writes fails
    with h5netcdf.File(content, "w") as file:
        file.attrs.update(gossamer_format=FORMAT, gossamer_version=__version__, structure=structure)
        for name, array in arrays.items():
            if not array.size:
                continue
            # Axes of one length share a dimension: netCDF is slow to make many of them.
            axes = [f"axis{at}_{length}" for at, length in enumerate(array.shape)]
            for axis, length in zip(axes, array.shape, strict=True):
                if axis not in file.dimensions:
                    file.dimensions[axis] = length
            if array.dtype == object and any("\0" in label for label in array):
                raise GossamerError("An id holds a NUL character, which netCDF cannot store.")
            kind = h5py.string_dtype() if array.dtype == object else array.dtype
            file.create_variable(name, axes, kind, data=array)
    write_bytes(content.getbuffer(), path)


def load(path: str | os.PathLike[str]) -> Any:
    """Open a fit that `Fit.save` wrote. It predicts exactly as it did."""
    import h5py

    source = Path(path).expanduser()
    if not source.is_file():
        raise GossamerError(f"There is no model file at {path}.")
    foreign = GossamerError(f"{path} is not a Gossamer model.")
    if not h5py.is_hdf5(source):
        raise foreign
    try:
        with h5py.File(source, "r") as file:
            if "gossamer_format" not in file.attrs:
                raise foreign
            if (version := np.asarray(file.attrs["gossamer_format"]).item()) > FORMAT:
                raise GossamerError(
                    f"{path} has format version {version}, and this Gossamer reads up to {FORMAT}. "
                    "Upgrade Gossamer to open it."
                )
            return _decode(json.loads(file.attrs["structure"]), "fit", file, {})
    except GossamerError:
        raise
    except (OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise GossamerError(f"{path} is truncated or damaged: {error}") from error
