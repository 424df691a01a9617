"""Putting a VBPCA fit together on a source."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Ids
from gossamer.errors import GossamerError
from gossamer.estimators.covariates import Covariates
from gossamer.estimators.exposure import Exposure, kept_features
from gossamer.estimators.inputs import joined
from gossamer.estimators.source import Part, Source
from gossamer.estimators.vbpca_fit import Design, VBPCAFit, observations
from gossamer.inference.vbpca import UserShard, VBPCASolver
from gossamer.memory import require_memory
from gossamer.models.vbpca_posterior import Likelihood, VBPCAPosterior

if TYPE_CHECKING:
    from gossamer.estimators.vbpca import VBPCA

_FIRST_NOISE, _FIRST_NOISE_SHAPE = 0.5, 5.0
_MOST_LEVELS = 201


def _values(part: Part) -> Array:
    values = part.data.values
    return values[values != 0] if part.data.kind == "votes" else values


def _value_sums(part: Part, center: float) -> Array:
    deviations = _values(part) - center
    return np.array([len(deviations), deviations.sum(), deviations @ deviations])


def _levels(part: Part) -> Array:
    return np.unique(_values(part))[: _MOST_LEVELS + 1]


def _first_likelihood(settings: "VBPCA", source: Source) -> tuple[Likelihood, int]:
    """Return the likelihood that a fit starts from, and the number of values."""
    kind = source.data.kind
    if kind == "binary":
        raise GossamerError(
            "VBPCA models the values on edges, and binary data has none. Use SparseNMF or Blend."
        )
    if settings.likelihood == "logistic" and kind != "votes":
        raise GossamerError(f'likelihood="logistic" needs votes, but the data holds {kind}.')
    count, total, _ = source.parts.apply(_value_sums, 0.0).tolist()
    if not count:
        raise GossamerError("Every vote is a pass, so VBPCA has nothing to learn from.")
    if kind == "votes" and settings.likelihood != "gaussian":
        return Likelihood(True, float(np.log((count + total + 1) / (count - total + 1)))), int(
            count
        )
    mean = total / count
    sd = float(np.sqrt(source.parts.apply(_value_sums, mean)[2] / count))
    shape = _FIRST_NOISE_SHAPE if settings.noise == "user" else np.inf
    scale = sd if sd > 1e-9 * abs(mean) else 1.0
    return Likelihood(False, 0.0, mean, scale, _FIRST_NOISE, shape), int(count)


def _scale_ends(source: Source, count: int) -> tuple[float, float]:
    """Return the range of a rating scale.

    Measurements, whose values seldom repeat, have no reason to stay in the range seen so far.
    """
    levels = np.unique(np.concatenate(source.parts.gather(_levels)))
    if len(levels) > _MOST_LEVELS or count < 2 * len(levels):
        return -np.inf, np.inf
    return float(levels[0]), float(levels[-1])


def _check_memory(part: Part, rank: int, full: bool, exposure: bool) -> None:
    edges, vertices = len(part.data), part.data.n_users + part.data.n_items

    def need(rank: int) -> float:
        width = (rank + 2) * (rank + 3) / 2 if full else 2 * rank
        shared = 28 * width**2 if full else 64 * rank**2
        return 48 * edges + vertices * (8 * (width + rank) + 600 * exposure) + shared

    require_memory(need, rank, ', or covariance="diagonal"' if full else "")


def _column_sums(columns: list[Array]) -> Array:
    return np.concatenate([[0.0], *(part.sum(axis=0, dtype=float) for part in columns)])


def _describe_users(part: Part, exposure: Any, covariates: Covariates | None, table: Any) -> Array:
    """Leave the columns of the users' features in `kept`, and return their sums."""
    part.state, part.kept = None, kept_features(part, *exposure) if exposure else []
    part.kept += covariates.features(table, part.data.users) if covariates else []
    return _column_sums(part.kept)


def _prepare(part: Part, design: Design, likelihood: Likelihood) -> None:
    features, part.kept = design.matrix(part.kept, part.data.n_users), []
    part.state = UserShard(observations(part.data, likelihood), features)


def _features(
    source: Source, exposure: Exposure | None, tables: list[Any], likelihood: Likelihood
) -> tuple[tuple[Design, Design], Array]:
    """Set up the parts. Return the users' and the items' designs, and the items' features."""
    data = source.data
    for_users, for_items = (
        None if table is None else Covariates.learn(table, ids, side)
        for table, ids, side in zip(tables, (data.users, data.items), ("user", "item"), strict=True)
    )
    describing = exposure and (exposure.for_users, exposure.shares)
    sums = source.parts.apply(_describe_users, describing, for_users, tables[0])
    users = Design((sums / data.n_users).astype(np.float32), for_users)
    source.parts.apply(_prepare, users, likelihood)
    columns = exposure.item_features(source.item_degrees) if exposure else []
    columns += for_items.features(tables[1], data.items) if for_items else []
    items = Design((_column_sums(columns) / data.n_items).astype(np.float32), for_items)
    return (users, items), items.matrix(columns, data.n_items)


def train(
    settings: "VBPCA",
    source: Source,
    seed: int,
    tables: list[Any],
    earlier: VBPCAFit | None,
    sweeps: int,
) -> VBPCAFit:
    """Fit for at most `sweeps`. `tables` are the users' and the items' covariates, or None."""
    data, full = source.data, settings.covariance == "full"
    likelihood, count = _first_likelihood(settings, source)
    rank = min(settings.rank, data.n_users, data.n_items)
    source.parts.apply(_check_memory, rank, full, settings.exposure)
    exposure = Exposure.fit(source, seed) if settings.exposure else None
    designs, item_features = _features(source, exposure, tables, likelihood)
    solver = VBPCASolver(
        source.states,
        (data.n_users, count),
        item_features,
        likelihood,
        np.random.default_rng(seed).standard_normal((data.n_items, rank), np.float32),
        None if earlier is None else _earlier_items(earlier, data.items),
        diagonal=not full,
        user_bias=settings.user_bias,
    )
    trace = solver.solve(sweeps, settings.tol, settings.stopping == "rmse", source.keeper)
    fit = VBPCAFit(
        settings=settings,
        seen=data,
        posterior=solver.posterior(),
        trace=trace,
        exposure=exposure,
        designs=designs,
        limits=_scale_ends(source, count),
    )
    return fit if all(table is None for table in tables) else _with_edgeless(fit, tables)


def _earlier_items(earlier: VBPCAFit, items: Ids) -> Array:
    codes = earlier.items.codes(items)
    return np.asarray(earlier.posterior.items.mean[codes] * (codes >= 0)[:, None])


def _with_edgeless(fit: VBPCAFit, tables: list[Any]) -> VBPCAFit:
    """Add the users and items that only the covariates name, each at its prior."""
    ids, moved, orders, sides = [], [], [], []
    for users, table in zip((True, False), tables, strict=True):
        old, side = (fit.users, fit.posterior.users) if users else (fit.items, fit.posterior.items)
        both, codes = joined(old, [] if table is None else table.index)
        new = np.setdiff1d(np.arange(len(both)), codes)
        order = np.argsort(np.append(codes, new))
        side = side.extended(fit._edgeless_features(users, Ids(both[new]), table))
        sides.append(side.take(order))
        ids.append(both)
        moved.append(codes)
        orders.append(np.where(order < len(old), order, -1))
    seen, exposure = fit.seen, fit.exposure
    edges = moved[0][seen.user_codes], moved[1][seen.item_codes], seen.values
    weights = fit.posterior.weights_with_prior()[orders[0]]
    return replace(
        fit,
        seen=seen.with_edges(ids[0], ids[1], *edges),
        posterior=VBPCAPosterior(sides[0], sides[1], fit.posterior.likelihood, weights),
        exposure=exposure and replace(exposure, rows=np.append(exposure.rows, -1)[orders[1]]),
    )
