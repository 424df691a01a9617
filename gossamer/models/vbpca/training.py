"""Putting a VBPCA fit together on a source."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from gossamer.arrays import Array, rows_among
from gossamer.data import Ids, Interactions
from gossamer.inference.shards import Shards
from gossamer.inference.source import Source
from gossamer.memory import require_rank
from gossamer.models.likelihoods import Gaussian, Table
from gossamer.models.likelihoods.base import Likelihood
from gossamer.models.vbpca import choosing
from gossamer.models.vbpca.ascent import UserShard, VBPCASolver
from gossamer.models.vbpca.drift import Drift, learned_weights
from gossamer.models.vbpca.exposure import Exposure
from gossamer.models.vbpca.features import Design
from gossamer.models.vbpca.pca import Principal, dense_votes
from gossamer.models.vbpca.posterior import VBPCAPosterior, VBPCASide
from gossamer.models.vbpca.scorer import VBPCAScorer, observations
from gossamer.models.vbpca.tables.nonlinear import NonlinearCorrection
from gossamer.models.vbpca.tables.reading import is_table
from gossamer.serving.covariates import Covariates, with_described
from gossamer.serving.scorer import ItemCache

USUAL_RANK = 14  # with the bias and the constant, a vertex fills one vector of the kernels
# A rank grows no further than makes a sweep this many multiplications, or about half a second.
_MOST_SWEEP_WORK = 3e9
_TRIAL_TOL, _TRIAL_SWEEPS = 1e-3, 100
# The fit from whose errors a drift is learned. A full one gives the same in three times as long.
_PILOT_RANK, _PILOT_TOL = 3, 2e-3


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
    features = design.matrix(columns, part.n_users)
    return UserShard(observations(part, likelihood), features, likelihood)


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
    if plan.likelihood is None and source.client is None and is_table(source.data):
        plan = replace(plan, likelihood="table")
    kind = choosing.suited(source.data.kind, plan.likelihood)
    values = choosing.summary(source)
    if kind is Table:
        # Columns in different units share no bias, and each has a noise of its own.
        plan = replace(plan, rank=plan.rank or "auto", exposure=False, user_bias=False)
        trial = partial(_trial, plan, seed)
        likelihood: Likelihood = choosing.for_table(source.data, values, trial, seed)
    elif kind is Gaussian and plan.likelihood is None and values.kind == "ratings":
        trial = partial(_trial, plan, seed)
        likelihood = choosing.for_ratings(source, values, plan.user_noise, trial, seed)
    else:
        likelihood = kind.start(values, plan.user_noise)
    seen, scorer = source.data, _fitted(plan, source, likelihood, values.size, seed, earlier)
    if any(table is not None for table in plan.tables):
        seen, scorer = _with_edgeless(seen, scorer, plan.tables)
    if kind is Table and plan.max_sweeps and not plan.diagonal:
        scorer = replace(scorer, nonlinear=NonlinearCorrection.of(scorer.posterior, seen, seed))
    return seen, scorer


def _trial(plan: Plan, seed: int, data: Interactions, likelihood: Likelihood) -> VBPCAScorer:
    """Make a quick fit, by which to compare likelihoods."""
    quick = replace(plan, rank=USUAL_RANK, exposure=False, tables=[None, None], diagonal=False)
    sweeps = min(plan.max_sweeps or _TRIAL_SWEEPS, _TRIAL_SWEEPS)
    quick = replace(quick, max_sweeps=sweeps, tol=_TRIAL_TOL, paper_rule=False)
    return _fitted(quick, Source.local(data), likelihood, len(data), seed, None)


def _fitted(
    plan: Plan, source: Source, likelihood: Likelihood, size: int, seed: int, earlier: Array | None
) -> VBPCAScorer:
    """`size` is the number of edges that have a value."""
    data, ranks = source.data, _ranks(plan.rank or USUAL_RANK, source.data)
    source.parts.apply(_check_memory, ranks[0], not plan.diagonal, plan.exposure)
    shards, item_features, exposure, designs = _prepared(plan, source, likelihood, seed)
    solver = VBPCASolver(
        shards,
        (data.n_users, size),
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
    return VBPCAScorer(
        posterior=posterior,
        trace=trace,
        exposure=exposure,
        designs=designs,
        # In such votes, a lean towards yes is a side that people take, such as the government's.
        principal=Principal.of(posterior, joined=plan.user_bias and dense_votes(data)),
        most_rank=solver.widest,
        seen=data,
    )


def _with_edgeless(
    seen: Interactions, scorer: VBPCAScorer, tables: list[Any]
) -> tuple[Interactions, VBPCAScorer]:
    """Add the users and items that only the covariates name, each at its prior."""
    wide, fitted, exposure = with_described(seen, *tables), scorer.posterior, scorer.exposure
    user, item = seen.users.codes(wide.users), seen.items.codes(wide.items)

    def extended(side: VBPCASide, ids: Ids, codes: Array, users: bool) -> VBPCASide:
        new = scorer.edgeless_features(users, Ids(ids[codes < 0]), tables[not users])
        rows = np.where(codes < 0, len(side.mean) + rows_among(codes < 0), codes)
        return side.extended(new).take(rows)

    posterior = VBPCAPosterior(
        extended(fitted.users, wide.users, user, True),
        extended(fitted.items, wide.items, item, False),
        fitted.likelihood.at(np.append(item, -1)),
        fitted.weights_with_prior()[user],
    )
    exposure = exposure and replace(exposure, rows=np.append(exposure.rows, -1)[item])
    scorer = replace(scorer, exposure=exposure, seen=wide)
    return wide, scorer.with_starts([(posterior, scorer.trace)])


def with_drift(
    scorer: VBPCAScorer, seen: Interactions, plan: Plan, start: VBPCAScorer | None, seed: int
) -> VBPCAScorer:
    """Add the drift of the biases. A refit keeps the weights of a `start` with its likelihood."""

    def pilot(part: Interactions) -> tuple[Interactions, VBPCAScorer]:
        quick = replace(plan, rank=_PILOT_RANK, tol=max(plan.tol, _PILOT_TOL))
        quick = replace(quick, likelihood=scorer.facts()["likelihood"])
        return train(quick, Source.local(part), seed, None)

    earlier = start.drift if start and type(start.observation) is type(scorer.observation) else None
    if earlier and earlier.weights.any():
        weights = earlier.weights
    else:
        weights = learned_weights(seen, pilot, seed)
    return replace(scorer, drift=Drift.of(scorer, seen, weights), cache=ItemCache())
