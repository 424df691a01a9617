"""VBPCA's settings."""

import os
from dataclasses import dataclass, replace
from typing import Any, Literal

import pandas as pd

from gossamer.data import Options
from gossamer.errors import GossamerError, require_choice, require_count
from gossamer.estimators import engines, vbpca_training
from gossamer.estimators.checkpoint import Checkpoint
from gossamer.estimators.covariates import read_covariates
from gossamer.estimators.inputs import (
    as_interactions,
    check_stopping,
    describe,
    training_data,
    warn_unless_converged,
)
from gossamer.estimators.source import Placement, Source
from gossamer.estimators.vbpca_fit import VBPCAFit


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
        client: Any = None,
        shards: int | None = None,
        reading: Options | None = None,
        checkpoint: Checkpoint | str | os.PathLike[str] | None = None,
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
        client : dask.distributed.Client, optional
            Fit on a cluster, with `data` a Dask frame or a folder of Parquet files. It is cut into
            `shards` (by default one for each worker), and read with the options in `reading`.
        checkpoint : path or Checkpoint, optional
            A folder in which to save the state every minute, and from which to resume.
        """
        engines.check(engine, options)
        placement = Placement(client, shards, reading, checkpoint).checked(engine)
        covariates = user_covariates, item_covariates
        if engine != "cavi" and start is not None:
            data = training_data(data, seed, keep_empty=True)
            start = engines.continued(self, start, data, covariates)
            return engines.run(start, engine, seed, options, cold=False)
        if not isinstance(start, VBPCAFit | None):
            raise GossamerError("start must be an earlier fit of VBPCA.")
        tables: list[Any] = [None, None]
        described = any(table is not None for table in covariates)
        if client is not None and (described or self.covariance == "diagonal"):
            raise GossamerError("Covariates and the diagonal guide cannot be fitted on a cluster.")
        if described:
            data = as_interactions(data)
            tables = [
                read_covariates(user_covariates, "user", data),
                read_covariates(item_covariates, "item", data),
            ]
        given = [pd.util.hash_pandas_object(table).sum() for table in tables if table is not None]

        def train(source: Source) -> VBPCAFit:
            sweeps = 0 if engine == "svi" else self.max_sweeps
            return vbpca_training.train(self, source, seed, tables, start, sweeps)

        identity = self, given, start and start.bounds[-1]
        fit = placement.run(train, data, seed, identity, keep_empty=True)
        if engine == "cavi":
            warn_unless_converged("VBPCA", (fit.trace,), self.tol)
        return engines.run(fit, engine, seed, options, cold=True)
