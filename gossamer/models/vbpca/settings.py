"""VBPCA's settings."""

import os
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import pandas as pd

from gossamer.data import DataLike, Interactions, Options, TableLike
from gossamer.data.schema import Expected
from gossamer.errors import GossamerError, require_choice, require_count
from gossamer.inference.checkpoint import Checkpoint
from gossamer.inference.cluster.workers import Client
from gossamer.inference.inputs import (
    check_stopping,
    refuse_lost_edges,
    training_data,
    warn_unless_converged,
)
from gossamer.inference.source import Placement, Source
from gossamer.models import likelihoods
from gossamer.serving.bayesian import engines
from gossamer.serving.covariates import covariates_of_refit
from gossamer.serving.settings import Settings

if TYPE_CHECKING:
    from gossamer.models.vbpca.fit import VBPCAFit


@dataclass(frozen=True, repr=False)
class VBPCA(Settings):
    """Variational Bayesian PCA with automatic relevance determination (ARD).

    Parameters
    ----------
    rank : int or "auto", optional
        The components to start with. ARD drops those that the data does not support. "auto" starts
        with 14, and adds more for as long as ARD keeps them all. By default it is "auto" for
        a table, and else 14.
    likelihood : {"logistic", "gaussian", "ordinal", "table"}, optional
        By default logistic for votes, and "table" for data with a column for each measurement.
        Other values are Gaussian, or ordinal where that predicts held-out ratings better.
    covariance : {"full", "diagonal"}
        Of each vertex's guide. A diagonal sweep is linear in the rank, and predicts less well.
    exposure : bool
        Let who met what, passes included, set the prior means. A table has none.
    user_bias : bool
        Items always have a bias, and a table's rows never do.
    noise : {"user", "shared"}
        For ratings, whether each user has a noise level of their own. In a table, each column has.
    max_sweeps : int
    tol : float
        Stop when a sweep raises the bound by less than this for each edge; 0 never stops early.
    stopping : {"bound", "rmse"}
        "rmse" stops instead when 50 sweeps change the training error by under 0.0001 or 0.1%.
    time : bool
        Only False. VBPCA leaves a log's times out, and `Blend` follows them.
    """

    rank: int | Literal["auto"] | None = None
    likelihood: str | None = None
    covariance: Literal["full", "diagonal"] = "full"
    exposure: bool = True
    user_bias: bool = True
    noise: Literal["user", "shared"] = "user"
    max_sweeps: int = 500
    tol: float = 1.5e-4
    stopping: Literal["bound", "rmse"] = "bound"
    time: bool = False

    name: ClassVar = "vbpca"

    def __post_init__(self) -> None:
        if self.rank not in (None, "auto"):
            require_count("rank", self.rank)
        check_stopping(self.max_sweeps, self.tol)
        require_choice("covariance", self.covariance, ("full", "diagonal"))
        require_choice("exposure", self.exposure, (True, False))
        require_choice("user_bias", self.user_bias, (True, False))
        if self.time:
            raise GossamerError("VBPCA has no term for times. Use Blend, which follows them.")
        require_choice("noise", self.noise, ("user", "shared"))
        require_choice("stopping", self.stopping, ("bound", "rmse"))
        kind = None
        if self.likelihood is not None:
            require_choice("likelihood", self.likelihood, (None, *likelihoods.LIKELIHOODS))
            kind = likelihoods.LIKELIHOODS[self.likelihood]
        if self.stopping == "rmse" and not (kind and kind.quadratic and kind.linear):
            raise GossamerError('stopping="rmse" needs likelihood="gaussian".')

    @classmethod
    def paper(cls, rank: int = 14, **changes: Any) -> "VBPCA":
        """Return the model of Klapuri et al.: Gaussian, item biases only, and their stopping."""
        plain = cls(rank, "gaussian", exposure=False, user_bias=False, noise="shared")
        return replace(plain, **{"max_sweeps": 1000, "stopping": "rmse", **changes})

    @property
    def expected(self) -> Expected:
        return "table" if self.likelihood == "table" else "values"

    def takes_table(self, data: DataLike) -> bool:
        table = isinstance(data, Interactions) and data.is_table
        return self.likelihood == "table" or (self.likelihood is None and table)

    def fit(
        self,
        data: DataLike,
        seed: int = 0,
        *,
        user_covariates: TableLike | None = None,
        item_covariates: TableLike | None = None,
        start: "VBPCAFit | None" = None,
        engine: str | None = None,
        client: "Client | None" = None,
        shards: int | None = None,
        reading: Options | None = None,
        checkpoint: Checkpoint | str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> "VBPCAFit":
        """Fit the model.

        Parameters
        ----------
        data : Interactions, or anything that they can be read from
            A table is an array or a frame with a column for each item, and NaN for a gap.
        seed : int
        user_covariates, item_covariates : frame or path, optional
            A row for each id, with numbers and categories. They inform the prior means. Ids that
            have covariates and no edges become part of the fit.
        start : VBPCAFit, optional
            An earlier fit to part of the data, whose items are where these start.
        engine : {"cavi", "gibbs", "svi", "nuts"}
            By default the first. The others take the `options` of the fit's `gibbs`, `refine` or
            `sample`, and go straight on from a `start` that was fitted to this same data.
        client : dask.distributed.Client, optional
            Fit on a cluster, with `data` a Dask frame or a folder of Parquet files. It is cut into
            `shards` (by default one for each worker), and read with the options in `reading`.
        checkpoint : path or Checkpoint, optional
            A folder in which to save the state every minute, and from which to resume.
        """
        from gossamer.models.vbpca.fit import VBPCAFit
        from gossamer.models.vbpca.training import Training

        if client is None or isinstance(data, Interactions):
            data = training_data(data, seed, self.expected)
        engine = engines.chosen(engine, start, data, options)
        placement = Placement(client, shards, reading, checkpoint).checked(engine)
        covariates = user_covariates, item_covariates
        table = self.takes_table(data)
        if table and client is not None:
            raise GossamerError("A table cannot be fitted on a cluster. Leave out client=.")
        if engine != "cavi" and start is not None and engines.continues(start, data):
            start = engines.continued(self, start, covariates)
            return engines.run(start, engine, seed, options, cold=False)
        if not isinstance(start, VBPCAFit | None):
            raise GossamerError("start must be an earlier fit of VBPCA.")
        refuse_lost_edges(start, data)
        described = any(table is not None for table in covariates)
        if client is not None and (described or self.covariance == "diagonal"):
            raise GossamerError(
                'Covariates and covariance="diagonal" cannot be fitted on a cluster.'
            )
        users = items = None
        if isinstance(data, Interactions):
            users, items = covariates_of_refit(covariates, data, start)
        chosen = replace(self, likelihood="table").get_params() if table else self.get_params()
        del chosen["time"]
        solved = engine != "svi" or start is not None
        training = Training(**chosen, seed=seed, tables=(users, items), solved=solved)

        def train(source: Source) -> VBPCAFit:
            return VBPCAFit(self, *training.run(source, start))

        given = [pd.util.hash_pandas_object(t).sum() for t in (users, items) if t is not None]
        identity = self, given, start and start.bounds[-1]
        fit = placement.run(train, data, seed, identity, self.expected)
        if engine == "cavi":
            warn_unless_converged("VBPCA", (fit.trace,), self.tol)
        return engines.run(fit, engine, seed, options, cold=start is None)
