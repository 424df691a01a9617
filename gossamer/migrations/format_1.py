"""The migration from saved format 1, which was a tree of the classes and fields of Gossamer 0.1."""

from types import SimpleNamespace
from typing import Any

import numpy as np

from gossamer.stored import Tree

_NAMES = {
    "VBPCA": "vbpca",
    "SparseNMF": "nmf",
    "ItemKNN": "knn",
    "Blend": "blend",
    "Popularity": "popularity",
    "ItemMean": "item-mean",
    "AlwaysUp": "always-up",
    "Random": "random",
}


def migrated(structure: Tree) -> Tree:
    """Return the tree that the same model has in format 2."""
    fit = _objects(structure, "fit", {})
    return {
        "model": _NAMES[fit.settings.type],
        "settings": _settings(fit.settings),
        "seen": _edges(fit.seen, fit.zero if fit.type != "BlendFit" else None),
        "scorer": _SCORERS[fit.type](fit),
    }


def _objects(node: Any, path: str, done: dict[str, Any]) -> Any:
    """Give each object its fields as attributes, and follow references to earlier ones."""
    if isinstance(node, list):
        return [_objects(part, f"{path}.{at}", done) for at, part in enumerate(node)]
    if isinstance(node, dict) and "same_as" in node:
        return done[node["same_as"]]
    if isinstance(node, dict):
        parts = {key: _objects(part, f"{path}.{key}", done) for key, part in node["fields"].items()}
        node = SimpleNamespace(type=node["class"], **parts)
    done[path] = node
    return node


def _picked(old: Any, names: str) -> Tree:
    return {name: getattr(old, name) for name in names.split()}


def _settings(old: Any, prefix: str = "") -> Tree:
    flat: Tree = {}
    for name, value in vars(old).items():
        member = isinstance(value, SimpleNamespace)
        flat |= _settings(value, f"{name}__") if member else {prefix + name: value}
    del flat[f"{prefix}type"]
    return flat


def _edges(old: Any, zero: str | None = None) -> Tree:
    matrix = {"starts": old.matrix.indptr, "ends": old.matrix.indices, "values": old.matrix.data}
    ids = {"users": old.users.values, "items": old.items.values}
    return (
        ids
        | matrix
        | {"kind": old.kind, "events": None, "schema": {"kind": old.kind, "zero": zero}}
    )


def _posterior_parts(fit: Any) -> Tree:
    samples = fit.samples and _picked(fit.samples, "users items weights diverging")
    samples = samples and samples | {"chains": len(samples["diverging"]), "hyper": {}}
    return {"engine": fit.engine, "samples": samples, "chained": None, "origin": None}


def _trace(old: Any) -> Tree:
    return _picked(old, "bounds sweeps converged")


def _process(old: Any) -> list[float]:
    return [old.sigma, old.tau, old.size, old.shape, old.rate]


def _nmf_side(old: Any) -> Tree:
    return _picked(old, "counts popularity other_mass") | {"prior": _process(old.prior)}


def _nmf(fit: Any) -> Tree:
    starts = [
        {"users": _nmf_side(start.users), "items": _nmf_side(start.items), "trace": _trace(trace)}
        for start, trace in zip(fit.posteriors, fit.traces, strict=True)
    ]
    likelihood = ["binary", *fit.burst] if fit.binary else ["counts"]
    return _posterior_parts(fit) | {"starts": starts, "likelihood": likelihood}


def _vbpca(fit: Any) -> Tree:
    old, exposure = fit.posterior.likelihood, fit.exposure
    likelihood = ["logistic" if old.logistic else "gaussian", old.offset, old.center, old.scale]
    if not old.logistic:
        likelihood += [old.noise, old.noise_shape, *fit.limits, fit.seen.kind == "votes"]
    tree = {"likelihood": likelihood, "weights": fit.posterior.weights, "trace": _trace(fit.trace)}
    for name, design in zip(("users", "items"), fit.designs, strict=True):
        side, columns = (
            getattr(fit.posterior, name),
            design.covariates and design.covariates.columns,
        )
        tree[name] = _picked(side, "features mean spread") | {
            "prior": _picked(side.prior, "variances coefficients relevance gram"),
            "center": design.center,
            "covariates": columns and [[c.name, c.levels, c.center, c.scale] for c in columns],
        }
    tree["exposure"] = exposure and {
        "priors": list(map(_process, exposure.priors)),
        "items": list(map(_nmf_side, exposure.items)),
        "rows": exposure.rows,
        "for_users": _picked(exposure.for_users, "least_degree typical"),
        "for_items": _picked(exposure.for_items, "least_degree typical"),
    }
    return (
        _posterior_parts(fit)
        | tree
        | {"principal": None, "drift": None, "sheet": None, "nonlinear": None}
    )


def _knn(fit: Any) -> Tree:
    train = None if fit.train is fit.seen else _edges(fit.train)
    popularity = getattr(fit, "popularity", None)
    return _picked(fit, "k alpha damping") | {"train": train, "popularity": popularity}


def _blend(fit: Any) -> Tree:
    members = {"nmf": _nmf(fit.nmf), "knn": _knn(fit.knn)}
    absent = dict.fromkeys(("filter", "users", "items", "combination", "lists"))
    absent |= {"time": None, "outlook": None, "learned_on": 0}
    geometric = {"weight": fit.weight, "smoothing": fit.cushion}
    return members | absent | {"geometric": geometric, "hidden": np.zeros(0, int)}


_SCORERS: dict[str, Any] = {
    "VBPCAFit": _vbpca,
    "NMFFit": _nmf,
    "KNNFit": _knn,
    "ImplicitKNNFit": _knn,
    "BlendFit": _blend,
    "ItemScoreFit": lambda fit: _picked(fit, "scores probabilities"),
    "RandomFit": lambda fit: {"quantiles": np.asarray(fit.scores), "seed": fit.seed},
}
