"""VBPCA's settings, and how a fit is put together."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions, read_attributes
from gossamer.errors import GossamerError, require_choice, require_count
from gossamer.estimators import engines
from gossamer.estimators.covariates import Covariates
from gossamer.estimators.exposure import Exposure
from gossamer.estimators.inputs import (
    check_stopping,
    describe,
    joined,
    require_values,
    training_data,
    warn_unless_converged,
)
from gossamer.estimators.vbpca_fit import Design, VBPCAFit, observations
from gossamer.inference.graph import Local, Shards
from gossamer.inference.vbpca import UserShard, VBPCASolver
from gossamer.memory import require_memory
from gossamer.models.vbpca_posterior import Likelihood, VBPCAPosterior
from gossamer.threads import serial_blas

_FIRST_NOISE, _FIRST_NOISE_SHAPE = 0.5, 5.0
_MOST_LEVELS = 201


@dataclass(frozen=True)
class VBPCA:
    """Variational Bayesian PCA with automatic relevance determination (ARD).

    Parameters
    ----------
    rank : int
        The components to start with. ARD drops those that the data does not support.
    likelihood : {"logistic", "gaussian"}, optional
        By default logistic for votes, and Gaussian for other values.
    covariance : {"full", "diagonal"}
        Of each vertex's guide. A diagonal sweep is linear in the rank, and predicts less well.
    exposure : bool
        Let who met what, passes included, set the prior means.
    user_bias : bool
        Items always have a bias.
    noise : {"user", "shared"}
        Under the Gaussian likelihood, whether each user has a noise level of their own.
    max_sweeps : int
    tol : float
        Stop when a sweep raises the bound by less than this for each edge; 0 never stops early.
    stopping : {"bound", "rmse"}
        "rmse" stops instead when 50 sweeps change the training error by under 0.0001 or 0.1%.
    """

    rank: int = 14
    likelihood: Literal["logistic", "gaussian"] | None = None
    covariance: Literal["full", "diagonal"] = "full"
    exposure: bool = True
    user_bias: bool = True
    noise: Literal["user", "shared"] = "user"
    max_sweeps: int = 500
    tol: float = 1.5e-4
    stopping: Literal["bound", "rmse"] = "bound"

    def __post_init__(self) -> None:
        require_count("rank", self.rank)
        check_stopping(self.max_sweeps, self.tol)
        require_choice("likelihood", self.likelihood, (None, "logistic", "gaussian"))
        require_choice("covariance", self.covariance, ("full", "diagonal"))
        require_choice("exposure", self.exposure, (True, False))
        require_choice("user_bias", self.user_bias, (True, False))
        require_choice("noise", self.noise, ("user", "shared"))
        require_choice("stopping", self.stopping, ("bound", "rmse"))
        if self.stopping == "rmse" and self.likelihood != "gaussian":
            raise GossamerError('stopping="rmse" needs likelihood="gaussian".')

    def __repr__(self) -> str:
        return describe(self)

    @classmethod
    def paper(cls, rank: int = 14, **changes: Any) -> "VBPCA":
        """Return the model of Klapuri et al.: Gaussian, item biases only, and their stopping."""
        plain = cls(rank, "gaussian", exposure=False, user_bias=False, noise="shared")
        return replace(plain, **{"max_sweeps": 1000, "stopping": "rmse", **changes})

    def fit(
        self,
        data: Any,
        seed: int = 0,
        *,
        user_covariates: Any = None,
        item_covariates: Any = None,
        start: VBPCAFit | None = None,
        engine: str = "cavi",
        **options: Any,
    ) -> VBPCAFit:
        """Fit the model.

        Parameters
        ----------
        data : Interactions, or anything that they can be read from
            A dense array has NaN for a missing value.
        seed : int
        user_covariates, item_covariates : frame or path, optional
            A row for each id, with numbers and categories. They inform the prior means. Ids that
            have covariates and no edges become part of the fit.
        start : VBPCAFit, optional
            An earlier fit to part of the data, whose items are where these start.
        engine : {"cavi", "svi", "nuts"}
            The last two take the `options` of `refine` or of `sample`, and a `start` that was
            fitted to this same data.
        """
        engines.check(engine, options)
        data, zero = training_data(data, seed, keep_empty=True)
        if engine != "cavi" and start is not None:
            start = engines.continued(self, start, data, (user_covariates, item_covariates))
            return engines.run(start, engine, seed, options, cold=False)
        valued = require_values(data, "VBPCA")
        values = valued.values
        likelihood = self.first_likelihood(data.kind, len(values), values.mean(), values.std())
        rank = self.affordable_rank(len(data), data.n_users, data.n_items)
        tables = [
            None if source is None else read_attributes(source)
            for source in (user_covariates, item_covariates)
        ]
        with serial_blas():
            exposure, designs, features = self._features(data, seed, tables)
            shards = Local(UserShard(observations(valued, likelihood), features[0]))
            earlier = None if start is None else _earlier_items(start, data.items)
            sizes = data.n_users, len(valued)
            solver = self.solver(shards, sizes, features[1], likelihood, rank, seed, earlier)
            sweeps = 0 if engine == "svi" else self.max_sweeps
            trace = solver.solve(sweeps, self.tol, self.stopping == "rmse")
            fit = VBPCAFit(
                settings=self,
                seen=data,
                zero=zero,
                posterior=solver.posterior(),
                trace=trace,
                exposure=exposure,
                designs=designs,
                limits=scale_ends(np.unique(values), len(values)),
            )
        if engine == "cavi":
            warn_unless_converged("VBPCA", (trace,), self.tol)
        fit = fit if all(table is None for table in tables) else _with_edgeless(fit, tables)
        return engines.run(fit, engine, seed, options, cold=True)

    def first_likelihood(self, kind: str, count: int, mean: float, sd: float) -> Likelihood:
        """Return the likelihood that a fit starts from, given the values' count, mean and sd."""
        if kind == "binary":
            raise GossamerError(
                "VBPCA models the values on edges, and binary data has none. "
                "Use SparseNMF or Blend."
            )
        if self.likelihood == "logistic" and kind != "votes":
            raise GossamerError(f'likelihood="logistic" needs votes, but the data holds {kind}.')
        if kind == "votes" and self.likelihood != "gaussian":
            odds = (count * (1 + mean) + 1) / (count * (1 - mean) + 1)
            return Likelihood(True, offset=float(np.log(odds)))
        shape = _FIRST_NOISE_SHAPE if self.noise == "user" else np.inf
        scale = sd if sd > 1e-9 * abs(mean) else 1.0
        return Likelihood(False, 0.0, float(mean), float(scale), _FIRST_NOISE, shape)

    def affordable_rank(self, edges: int, users: int, items: int) -> int:
        """Return the rank to start from, which the smaller side limits, or refuse it as too big."""
        rank, full = min(self.rank, users, items), self.covariance == "full"

        def need(rank: int) -> float:
            width = (rank + 2) * (rank + 3) / 2 if full else 2 * rank
            shared = 28 * width**2 if full else 64 * rank**2
            return (
                48 * edges + (users + items) * (8 * (width + rank) + 900 * self.exposure) + shared
            )

        require_memory(need, rank, ', or covariance="diagonal"' if full else "")
        return rank

    def solver(
        self,
        shards: Shards[UserShard],
        sizes: tuple[int, int],
        item_features: Array,
        likelihood: Likelihood,
        rank: int,
        seed: int,
        earlier: Array | None = None,
    ) -> VBPCASolver:
        """Return the solver for the users' shards. `earlier` is as `VBPCASolver` takes it."""
        noise = np.random.default_rng(seed).standard_normal((len(item_features), rank), np.float32)
        options = {"diagonal": self.covariance == "diagonal", "user_bias": self.user_bias}
        return VBPCASolver(shards, sizes, item_features, likelihood, noise, earlier, **options)

    def _features(
        self, data: Interactions, seed: int, tables: list[Any]
    ) -> tuple[Exposure | None, tuple[Design, Design], list[Array]]:
        exposure, user_columns = Exposure.fit(data, seed) if self.exposure else (None, [])
        designs, features = [], []
        for ids, side, table in ((data.users, "user", tables[0]), (data.items, "item", tables[1])):
            columns, user_columns = user_columns, []
            if exposure and side == "item":
                columns = exposure.item_features(data.item_degrees)
            covariates = None if table is None else Covariates.learn(table, ids, side)
            columns += covariates.features(table, ids) if covariates else []
            designs.append(Design.centred_on(columns, covariates))
            features.append(designs[-1].matrix(columns, len(ids)))
        return exposure, (designs[0], designs[1]), features


def scale_ends(levels: Array, count: int) -> tuple[float, float]:
    """Return the range of a rating scale, given the distinct `levels` among `count` values.

    Measurements, whose values seldom repeat, have no reason to stay in the range seen so far.
    """
    if len(levels) > _MOST_LEVELS or count < 2 * len(levels):
        return -np.inf, np.inf
    return float(levels.min()), float(levels.max())


def _earlier_items(start: VBPCAFit, items: Ids) -> Array:
    if not isinstance(start, VBPCAFit):
        raise GossamerError("start must be an earlier fit of VBPCA.")
    codes = start.items.codes(items)
    return np.asarray(start.posterior.items.mean[codes] * (codes >= 0)[:, None])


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
        seen=Interactions.from_codes(ids[0], ids[1], *edges, seen.kind),
        posterior=VBPCAPosterior(sides[0], sides[1], fit.posterior.likelihood, weights),
        exposure=exposure and replace(exposure, rows=np.append(exposure.rows, -1)[orders[1]]),
    )
