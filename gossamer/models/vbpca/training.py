"""Putting a VBPCA fit together on a source."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions
from gossamer.errors import GossamerError
from gossamer.inference.shards import Shards
from gossamer.inference.source import Source
from gossamer.memory import require_rank
from gossamer.models.likelihoods import LIKELIHOODS
from gossamer.models.likelihoods.base import Likelihood, ValueSummary
from gossamer.models.vbpca.ascent import UserShard, VBPCASolver
from gossamer.models.vbpca.exposure import Exposure
from gossamer.models.vbpca.features import Design
from gossamer.models.vbpca.pca import Principal, dense_votes
from gossamer.models.vbpca.posterior import VBPCAPosterior
from gossamer.models.vbpca.scorer import VBPCAScorer, observations
from gossamer.serving.covariates import Covariates

_MOST_LEVELS = 201  # of a rating scale, such as -100 to 100
USUAL_RANK = 14  # with the bias and the constant, a vertex fills one vector of the kernels
# A rank grows no further than makes a sweep this many multiplications, or about half a second.
_MOST_SWEEP_WORK = 3e9


@dataclass(frozen=True)
class Plan:
    """What training needs of the settings. `tables` are the users' and the items' covariates."""

    rank: int | Literal["auto"] | None
    likelihood: str | None
    diagonal: bool
    exposure: bool
    user_bias: bool
    user_noise: bool
    max_sweeps: int
    tol: float
    paper_rule: bool
    tables: list[Any]


def _values(part: Interactions) -> Array:
    return part.values[part.values != 0] if part.kind == "votes" else part.values


def _value_sums(part: Interactions, center: float) -> Array:
    deviations = _values(part) - center
    return np.array([len(deviations), deviations.sum(), deviations @ deviations])


def _levels(part: Interactions) -> Array:
    return np.unique(_values(part))[: _MOST_LEVELS + 1]


def _summary(source: Source) -> ValueSummary:
    count, total, _ = source.parts.apply(_value_sums, 0.0).tolist()
    if not count:
        raise GossamerError("Every vote is a pass, so VBPCA has nothing to learn from.")
    sd = float(np.sqrt(source.parts.apply(_value_sums, total / count)[2] / count))
    levels = np.unique(np.concatenate(source.parts.gather(_levels)))
    # Measurements, whose values seldom repeat, have no reason to stay in the range seen so far.
    scale = len(levels) <= _MOST_LEVELS and count >= 2 * len(levels)
    return ValueSummary(
        source.data.kind, int(count), total / count, sd, levels if scale else levels[:0]
    )


def _likelihood_for(kind: str, wanted: str | None) -> type[Likelihood]:
    suited = [name for name, likelihood in LIKELIHOODS.items() if kind in likelihood.kinds]
    if not suited:
        raise GossamerError(
            "VBPCA models the values on edges, and binary data has none. Use SparseNMF or Blend."
        )
    if wanted is not None and wanted not in suited:
        needed = " or ".join(LIKELIHOODS[wanted].kinds)
        raise GossamerError(f'likelihood="{wanted}" needs {needed}, but the data holds {kind}.')
    return LIKELIHOODS[wanted or suited[0]]


def _ranks(wanted: int | Literal["auto"], data: Interactions) -> list[int]:
    """Return the rank to start with, and those that it may grow to."""
    most = min(data.n_users, data.n_items)
    ranks = [min(USUAL_RANK if wanted == "auto" else wanted, most)]
    while wanted == "auto" and ranks[-1] < most:
        rank = min(2 * ranks[-1] + 2, most)
        steps = len(data) + (data.n_users + data.n_items) * rank / 2
        if steps * (rank + 2) * (rank + 3) / 2 > _MOST_SWEEP_WORK:
            break
        ranks.append(rank)
    return ranks


def _check_memory(part: Interactions, rank: int, full: bool, exposure: bool) -> None:
    edges, vertices = len(part), part.n_users + part.n_items

    def need(rank: int) -> float:
        width = (rank + 2) * (rank + 3) / 2 if full else 2 * rank
        shared = 28 * width**2 if full else 64 * rank**2
        return 48 * edges + vertices * (8 * (width + rank) + 600 * exposure) + shared

    require_rank(need, rank, ', or covariance="diagonal"' if full else "")


def _column_sums(columns: list[Array]) -> Array:
    return np.concatenate([[0.0], *(part.sum(axis=0, dtype=float) for part in columns)])


def _with_covariates(
    part: Interactions, exposure: list[Array], covariates: Covariates | None, table: Any
) -> list[Array]:
    return exposure + (covariates.features(table, part.users) if covariates else [])


def _shard(
    part: Interactions, columns: list[Array], design: Design, likelihood: Likelihood
) -> UserShard:
    return UserShard(observations(part, likelihood), design.matrix(columns, part.n_users))


def _prepared(
    plan: Plan, source: Source, likelihood: Likelihood, seed: int
) -> tuple[Shards[UserShard], Array, Exposure | None, tuple[Design, Design]]:
    """Return the users' shards and the items' features, and what makes the features of others."""
    data, parts, tables = source.data, source.parts, plan.tables
    exposure, exposed = Exposure.fit(source, seed) if plan.exposure else (None, [])
    for_users, for_items = (
        None if table is None else Covariates.learn(table, ids, side)
        for table, ids, side in zip(tables, (data.users, data.items), ("user", "item"), strict=True)
    )
    user_columns = parts.derive(_with_covariates, exposed, for_users, tables[0])
    users = Design((user_columns.apply(_column_sums) / data.n_users).astype(np.float32), for_users)
    shards = parts.derive(_shard, user_columns, users, likelihood)
    del exposed, user_columns  # the items' columns need their memory
    columns = exposure.item_features(source.item_degrees) if exposure else []
    columns += for_items.features(tables[1], data.items) if for_items else []
    items = Design((_column_sums(columns) / data.n_items).astype(np.float32), for_items)
    return shards, items.matrix(columns, data.n_items), exposure, (users, items)


def train(
    plan: Plan, source: Source, seed: int, earlier: Array | None
) -> tuple[Interactions, VBPCAScorer]:
    """Return the fit's edges and its scorer. `earlier` holds the items' means to start from."""
    data, kind = source.data, _likelihood_for(source.data.kind, plan.likelihood)
    values, ranks = _summary(source), _ranks(plan.rank or USUAL_RANK, data)
    likelihood = kind.start(values, plan.user_noise)
    source.parts.apply(_check_memory, ranks[0], not plan.diagonal, plan.exposure)
    shards, item_features, exposure, designs = _prepared(plan, source, likelihood, seed)
    solver = VBPCASolver(
        shards,
        (data.n_users, values.size),
        item_features,
        likelihood,
        ranks,
        seed,
        earlier,
        diagonal=plan.diagonal,
        user_bias=plan.user_bias,
    )
    trace = solver.solve(plan.max_sweeps, plan.tol, plan.paper_rule, source.checkpoints)
    posterior = solver.posterior()
    scorer = VBPCAScorer(
        posterior=posterior,
        trace=trace,
        exposure=exposure,
        designs=designs,
        # In such votes, a lean towards yes is a side that people take, such as the government's.
        principal=Principal.of(posterior, joined=plan.user_bias and dense_votes(data)),
        most_rank=solver.widest,
        seen=data,
    )
    if all(table is None for table in plan.tables):
        return data, scorer
    return _with_edgeless(data, scorer, plan.tables)


def _with_edgeless(
    seen: Interactions, scorer: VBPCAScorer, tables: list[Any]
) -> tuple[Interactions, VBPCAScorer]:
    """Add the users and items that only the covariates name, each at its prior."""
    ids, moved, orders, sides = [], [], [], []
    fitted, exposure = scorer.posterior, scorer.exposure
    for users, table in zip((True, False), tables, strict=True):
        old, side = (seen.users, fitted.users) if users else (seen.items, fitted.items)
        both, codes = old.joined([] if table is None else table.index)
        new = np.setdiff1d(np.arange(len(both)), codes)
        order = np.argsort(np.append(codes, new))
        side = side.extended(scorer.edgeless_features(users, Ids(both[new]), table))
        sides.append(side.take(order))
        ids.append(both)
        moved.append(codes)
        orders.append(np.where(order < len(old), order, -1))
    edges = moved[0][seen.user_codes], moved[1][seen.item_codes], seen.values
    weights = fitted.weights_with_prior()[orders[0]]
    posterior = VBPCAPosterior(sides[0], sides[1], fitted.likelihood, weights)
    exposure = exposure and replace(exposure, rows=np.append(exposure.rows, -1)[orders[1]])
    scorer = replace(scorer, exposure=exposure).with_starts([(posterior, scorer.trace)])
    seen = seen.with_edges(ids[0], ids[1], *edges)
    return seen, replace(scorer, seen=seen)
