"""Putting a VBPCA fit together on a source."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd

from gossamer.arrays import Array, rows_among
from gossamer.data import Ids, Interactions
from gossamer.inference.shards import Shards
from gossamer.inference.source import Source
from gossamer.memory import require_rank
from gossamer.models.likelihoods import Table
from gossamer.models.likelihoods.base import Likelihood
from gossamer.models.vbpca import choosing
from gossamer.models.vbpca.ascent import UserShard, VBPCASolver
from gossamer.models.vbpca.exposure import Exposure
from gossamer.models.vbpca.features import Design
from gossamer.models.vbpca.fit import VBPCAFit
from gossamer.models.vbpca.panel import Panel
from gossamer.models.vbpca.pca import Principal, dense_votes
from gossamer.models.vbpca.posterior import VBPCAPosterior, VBPCASide
from gossamer.models.vbpca.scorer import VBPCAScorer, observations
from gossamer.serving.covariates import Covariates, with_described

USUAL_RANK = 14  # with the bias and the constant, a vertex fills one vector of the kernels
# A rank grows no further than makes a sweep this many multiplications, or about half a second.
_MOST_SWEEP_WORK = 3e9
_TRIAL: dict[str, Any] = {"rank": USUAL_RANK, "covariance": "full", "exposure": False, "tol": 1e-3}
_TRIAL_SWEEPS = 100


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
    part: Interactions,
    exposure: list[Array],
    covariates: Covariates | None,
    table: pd.DataFrame | None,
) -> list[Array]:
    return exposure + (covariates.features(table, part.users) if covariates else [])


def _with_covariates_counted(side: VBPCASide, design: Design) -> VBPCASide:
    count = design.covariates.width if design.covariates else 0
    return replace(side, prior=replace(side.prior, covariates=count))


def _shard(
    part: Interactions, columns: list[Array], design: Design, likelihood: Likelihood
) -> UserShard:
    features = design.matrix(columns, part.n_users)
    return UserShard(observations(part, likelihood), features, likelihood)


@dataclass(frozen=True)
class Training:
    """The settings of `VBPCA`, with the users' and the items' covariates as `tables`.

    Unless it is `solved`, a fit has only its priors and its shapes, from which SVI starts.
    """

    rank: int | Literal["auto"] | None
    likelihood: str | None
    covariance: str
    exposure: bool
    user_bias: bool
    noise: str
    max_sweeps: int
    tol: float
    stopping: str
    seed: int
    tables: tuple[pd.DataFrame | None, pd.DataFrame | None] = None, None
    solved: bool = True

    def run(
        self, source: Source, start: VBPCAFit | None = None
    ) -> tuple[Interactions, VBPCAScorer]:
        """Return the fit's edges and its scorer. Its items begin as those of `start`."""
        data, training = source.data, self
        kind = choosing.suited(data.kind, self.likelihood)
        values, user_noise = choosing.summary(source), self.noise == "user"
        likelihood: Likelihood
        if kind is Table:
            # Columns in different units share no bias, and each has a noise of its own.
            training = replace(self, rank=self.rank or "auto", exposure=False, user_bias=False)
            likelihood = choosing.for_table(data, values, training._trial, self.seed)
        elif self.likelihood is None and data.kind == "ratings":
            likelihood = choosing.for_ratings(source, values, user_noise, self._trial, self.seed)
        else:
            likelihood = kind.start(values, user_noise)
        seen, scorer = data, training._fitted(source, likelihood, values.size, start)
        if any(table is not None for table in self.tables):
            seen, scorer = _with_edgeless(seen, scorer, self.tables)
        return seen, scorer

    def _trial(self, data: Interactions, likelihood: Likelihood) -> VBPCAScorer:
        """Make a quick fit, by which to compare likelihoods."""
        sweeps = min(self.max_sweeps, _TRIAL_SWEEPS)
        quick = replace(self, **_TRIAL, max_sweeps=sweeps, tables=(None, None), solved=True)
        return quick._fitted(Source.local(data), likelihood, len(data), None)

    def _fitted(
        self, source: Source, likelihood: Likelihood, size: int, start: VBPCAFit | None
    ) -> VBPCAScorer:
        """`size` is the number of edges that have a value."""
        data, earlier = source.data, None
        ranks, full = _ranks(self.rank or USUAL_RANK, data), self.covariance == "full"
        source.parts.apply(_check_memory, ranks[0], full, self.exposure)
        shards, item_features, exposure, designs = self._prepared(source, likelihood)
        if start is not None:
            codes = start.items.codes(data.items)
            earlier = start.posterior.items.mean[codes] * (codes >= 0)[:, None]
        given = shards, (data.n_users, size), item_features, likelihood, ranks, self.seed, earlier
        solver = VBPCASolver(*given, diagonal=not full, user_bias=self.user_bias)
        sweeps, paper_rule = self.max_sweeps if self.solved else 0, self.stopping == "rmse"
        trace = solver.solve(sweeps, self.tol, paper_rule, source.checkpoints)
        posterior = solver.posterior()
        users, items = map(_with_covariates_counted, (posterior.users, posterior.items), designs)
        posterior = replace(posterior, users=users, items=items)
        return VBPCAScorer(
            posterior=posterior,
            trace=trace,
            exposure=exposure,
            designs=designs,
            # In such votes, a lean to yes is a side that people take, such as the government's.
            principal=Principal.of(posterior, joined=self.user_bias and dense_votes(data)),
            most_rank=solver.widest,
            seen=data,
        )

    def _prepared(
        self, source: Source, likelihood: Likelihood
    ) -> tuple[Shards[UserShard], Array, Exposure | None, tuple[Design, Design]]:
        """Return the users' shards, the items' features, and what makes the features of others."""
        data, parts, (of_users, of_items) = source.data, source.parts, self.tables
        exposure, exposed = Exposure.fit(source, self.seed) if self.exposure else (None, [])
        for_users = None if of_users is None else Covariates.learn(of_users, data.users, "user")
        for_items = None if of_items is None else Covariates.learn(of_items, data.items, "item")

        if panel := Panel.of(likelihood, data):  # a table has no exposure
            exposed = [panel.features(likelihood, data, None)]
        by_user = parts.derive(_with_covariates, exposed, for_users, of_users)
        center = (by_user.apply(_column_sums) / data.n_users).astype(np.float32)
        users = Design(center, for_users, panel)
        shards = parts.derive(_shard, by_user, users, likelihood)
        del exposed, by_user  # the items' columns need their memory

        columns = exposure.item_features(source.item_degrees) if exposure else []
        columns += for_items.features(of_items, data.items) if for_items else []
        items = Design((_column_sums(columns) / data.n_items).astype(np.float32), for_items)
        return shards, items.matrix(columns, data.n_items), exposure, (users, items)


def _with_edgeless(
    seen: Interactions, scorer: VBPCAScorer, tables: tuple[pd.DataFrame | None, pd.DataFrame | None]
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
