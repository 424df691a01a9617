"""Putting a VBPCA fit together on a source."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from gossamer.arrays import Array, rows_among
from gossamer.data import Ids, Interactions
from gossamer.inference.shards import Shards
from gossamer.inference.source import Source
from gossamer.memory import require_rank
from gossamer.models.likelihoods import Table
from gossamer.models.likelihoods.base import Likelihood
from gossamer.models.vbpca import choosing
from gossamer.models.vbpca.ascent import UserShard, VBPCASolver
from gossamer.models.vbpca.drift import Drift, learned_weights
from gossamer.models.vbpca.exposure import Exposure
from gossamer.models.vbpca.features import Design
from gossamer.models.vbpca.fit import VBPCAFit
from gossamer.models.vbpca.pca import Principal, dense_votes
from gossamer.models.vbpca.posterior import VBPCAPosterior, VBPCASide
from gossamer.models.vbpca.scorer import VBPCAScorer, observations
from gossamer.models.vbpca.tables.nonlinear import NonlinearCorrection
from gossamer.serving.covariates import Covariates, with_described
from gossamer.serving.scorer import ItemCache

if TYPE_CHECKING:
    from gossamer.models.vbpca.settings import VBPCA

USUAL_RANK = 14  # with the bias and the constant, a vertex fills one vector of the kernels
# A rank grows no further than makes a sweep this many multiplications, or about half a second.
_MOST_SWEEP_WORK = 3e9
_TRIAL: dict[str, Any] = {"rank": USUAL_RANK, "covariance": "full", "exposure": False, "tol": 1e-3}
_TRIAL_SWEEPS = 100
# The fit from whose errors a drift is learned. A full one gives the same in three times as long.
_PILOT_RANK, _PILOT_TOL = 3, 2e-3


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


@dataclass(frozen=True)
class Training:
    """`tables` are the users' and the items' covariates.

    Unless it is `solved`, a fit has only its priors and its shapes, from which SVI starts.
    """

    settings: "VBPCA"
    seed: int
    tables: tuple[Any, Any] = None, None
    solved: bool = True

    def _changed(self, **changes: Any) -> "Training":
        return replace(self, settings=replace(self.settings, **changes))

    def run(
        self, source: Source, start: VBPCAFit | None = None
    ) -> tuple[Interactions, VBPCAScorer]:
        """Return the fit's edges and its scorer. Its items begin as those of `start`."""
        settings, data, training = self.settings, source.data, self
        table = settings.likelihood is None and source.client is None and data.is_table
        kind = choosing.suited(data.kind, "table" if table else settings.likelihood)
        values, user_noise = choosing.summary(source), settings.noise == "user"
        likelihood: Likelihood
        if kind is Table:
            # Columns in different units share no bias, and each has a noise of its own.
            rank = settings.rank or "auto"
            training = self._changed(rank=rank, exposure=False, user_bias=False, time=False)
            likelihood = choosing.for_table(data, values, training._trial, self.seed)
        elif settings.likelihood is None and data.kind == "ratings":
            likelihood = choosing.for_ratings(source, values, user_noise, self._trial, self.seed)
        else:
            likelihood = kind.start(values, user_noise)
        seen, scorer = data, training._fitted(source, likelihood, values.size, start)
        if any(table is not None for table in self.tables):
            seen, scorer = _with_edgeless(seen, scorer, self.tables)
        if self.solved and kind is Table and settings.covariance == "full":
            nonlinear = NonlinearCorrection.of(scorer.posterior, seen, self.seed)
            scorer = replace(scorer, nonlinear=nonlinear)
        if self.solved and training.settings.time and source.client is None and seen.events:
            scorer = self._with_drift(scorer, seen, start.scorer if start else None)
        return seen, scorer

    def _trial(self, data: Interactions, likelihood: Likelihood) -> VBPCAScorer:
        """Make a quick fit, by which to compare likelihoods."""
        sweeps = min(self.settings.max_sweeps, _TRIAL_SWEEPS)
        quick = replace(self.settings, **_TRIAL, max_sweeps=sweeps)
        return Training(quick, self.seed)._fitted(Source.local(data), likelihood, len(data), None)

    def _fitted(
        self, source: Source, likelihood: Likelihood, size: int, start: VBPCAFit | None
    ) -> VBPCAScorer:
        """`size` is the number of edges that have a value."""
        settings, data, earlier = self.settings, source.data, None
        ranks, full = _ranks(settings.rank or USUAL_RANK, data), settings.covariance == "full"
        source.parts.apply(_check_memory, ranks[0], full, settings.exposure)
        shards, item_features, exposure, designs = self._prepared(source, likelihood)
        if start is not None:
            codes = start.items.codes(data.items)
            earlier = start.posterior.items.mean[codes] * (codes >= 0)[:, None]
        given = shards, (data.n_users, size), item_features, likelihood, ranks, self.seed, earlier
        solver = VBPCASolver(*given, diagonal=not full, user_bias=settings.user_bias)
        sweeps, paper_rule = settings.max_sweeps if self.solved else 0, settings.stopping == "rmse"
        trace = solver.solve(sweeps, settings.tol, paper_rule, source.checkpoints)
        posterior = solver.posterior()
        return VBPCAScorer(
            posterior=posterior,
            trace=trace,
            exposure=exposure,
            designs=designs,
            # In such votes, a lean to yes is a side that people take, such as the government's.
            principal=Principal.of(posterior, joined=settings.user_bias and dense_votes(data)),
            most_rank=solver.widest,
            seen=data,
        )

    def _prepared(
        self, source: Source, likelihood: Likelihood
    ) -> tuple[Shards[UserShard], Array, Exposure | None, tuple[Design, Design]]:
        """Return the users' shards, the items' features, and what makes the features of others."""
        data, parts, (of_users, of_items) = source.data, source.parts, self.tables
        exposure, exposed = (
            Exposure.fit(source, self.seed) if self.settings.exposure else (None, [])
        )
        for_users = None if of_users is None else Covariates.learn(of_users, data.users, "user")
        for_items = None if of_items is None else Covariates.learn(of_items, data.items, "item")

        by_user = parts.derive(_with_covariates, exposed, for_users, of_users)
        users = Design((by_user.apply(_column_sums) / data.n_users).astype(np.float32), for_users)
        shards = parts.derive(_shard, by_user, users, likelihood)
        del exposed, by_user  # the items' columns need their memory

        columns = exposure.item_features(source.item_degrees) if exposure else []
        columns += for_items.features(of_items, data.items) if for_items else []
        items = Design((_column_sums(columns) / data.n_items).astype(np.float32), for_items)
        return shards, items.matrix(columns, data.n_items), exposure, (users, items)

    def _with_drift(
        self, scorer: VBPCAScorer, seen: Interactions, start: VBPCAScorer | None
    ) -> VBPCAScorer:
        """Add the biases' drift. A refit keeps the weights of a `start` with its likelihood."""
        name, tol = scorer.likelihood_name, max(self.settings.tol, _PILOT_TOL)
        if start and start.drift and start.drift.weights.any() and start.likelihood_name == name:
            weights = start.drift.weights
        else:
            pilot = self._changed(rank=_PILOT_RANK, likelihood=name, tol=tol, time=False)
            weights = learned_weights(seen, lambda part: pilot.run(Source.local(part)), self.seed)
        return replace(scorer, drift=Drift.of(scorer, seen, weights), cache=ItemCache())


def _with_edgeless(
    seen: Interactions, scorer: VBPCAScorer, tables: tuple[Any, Any]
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
