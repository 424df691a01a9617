"""A fitted VBPCA."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.errors import GossamerError, require_choice, require_count
from gossamer.models.likelihoods import Gaussian, Ordinal
from gossamer.models.vbpca import pca
from gossamer.models.vbpca.opinions.fit import OpinionsFit
from gossamer.models.vbpca.scorer import VBPCAScorer
from gossamer.models.vbpca.tables import imputing
from gossamer.serving import filling
from gossamer.serving.fit import Answer, from_scorer
from gossamer.serving.lookup import some_of

if TYPE_CHECKING:
    import xarray as xr


class VBPCAFit(OpinionsFit):
    """VBPCA's posterior. A pair's score is its expected value, or for votes its expected log odds.

    Attributes
    ----------
    trace : Trace
    exposure : Exposure or None
    designs : (Design, Design)
        The users' and the items'.
    """

    trace = from_scorer("trace")
    exposure = from_scorer("exposure")
    designs = from_scorer("designs")

    @property
    def limits(self) -> tuple[float, float]:
        """The ends of the rating scale, which predictions keep to; infinite for measurements."""
        return self.scorer.observation.limits

    def _model(self, kind: Any) -> Any:
        from gossamer.models.vbpca.model import VBPCAModel

        return (kind or VBPCAModel)(self.posterior, self.seen)

    def guide(self) -> Any:
        """Return a new `gossamer.models.VBPCAGuide` that holds this posterior."""
        from gossamer.models.vbpca.guide import VBPCAGuide

        return VBPCAGuide(self.posterior)

    def positions(self, side: str) -> Array:
        """Return the means of `scores` or `loadings`, without running the chains for their sds.

        Parameters
        ----------
        side : {"users", "items"}

        Returns
        -------
        ndarray, shape (n, rank + 1)
            The components, and then the bias.
        """
        require_choice("side", side, ("users", "items"))
        mean, likelihood = getattr(self.posterior, side).mean, self.posterior.likelihood
        return self.scorer.principal.place(mean, likelihood, users=side == "users")

    @property
    def scores(self) -> "xr.Dataset":
        """The users' `mean` and `sd` on each principal component, their `bias` and `bias_sd`.

        On dense votes, a user's lean towards yes is a dimension like any other. It is then part of
        the components, of which there is one more than `rank`, and `bias` is 0.
        """
        return pca.labelled(
            self.positions("users"), self.scorer.coordinate_sds[0].copy(), "user", self.users
        )

    @property
    def loadings(self) -> "xr.Dataset":
        """The same for the items, in the units of the values, or in log odds."""
        return pca.labelled(
            self.positions("items"), self.scorer.coordinate_sds[1].copy(), "item", self.items
        )

    @property
    def explained_variance(self) -> pd.DataFrame:
        """By component: the `variance` that it adds to a pair, its `share`, and its `relevance`."""
        return pca.explained_variance(self.scorer.principal, self.posterior)

    @property
    def effective_rank(self) -> int:
        """How many components stand out from the noise, with at least 1% of what all explain."""
        return pca.effective_rank(self.scorer.principal)

    def complete(self) -> "xr.Dataset":
        """Fill in the whole matrix, if it has at most 50 million cells.

        Returns
        -------
        xarray.Dataset
            `mean`, `sd` and `observed` over (user, item). An observed cell keeps its value, with
            an sd of 0. A table keeps its order.
        """
        return self._completed(self.scorer.predict)

    def _completed(self, predict: Answer) -> "xr.Dataset":
        rows, columns = (
            pd.unique(np.append(first, np.arange(size)))
            for first, size in zip(filling.source_order(self.seen), self.scorer.sizes, strict=True)
        )
        return imputing.completed(self.seen, predict).isel(user=rows, item=columns)

    def impute(self, table: Any = None, *, draws: int | None = None, seed: int = 0) -> Any:
        """Return the table with its gaps filled, and all else as it was.

        A column of floats gets each cell's expected value. One of integers, booleans, categories or
        text gets a value of its own type. Dates and free text keep their gaps, with a warning.

        Parameters
        ----------
        table : array or frame, optional
            Other rows with the same columns. By default, the table that was fitted; a fit that was
            loaded from a file has only the columns that it models.
        draws : int, optional
            Return so many tables, each filled by one draw from the posterior (multiple
            imputation). Drawn cells vary as real ones do, where expected values vary too little.
        seed : int
            Of those draws.

        Returns
        -------
        array or frame, or a list of them
        """
        require_count("seed", seed, least=0)
        if draws is not None:
            require_count("draws", draws)
        fit = self if table is None else self.fold_in(table, replace=True)
        if table is not None and fit.seen.original is None:
            names = some_of([coding.name for coding in filling.codings_of(self.seen)])
            raise GossamerError(f"impute needs a table with the fitted columns ({names}).")
        return imputing.imputed(fit.scorer, fit.seen, draws, seed)

    def probabilities(self, pairs: Any) -> pd.DataFrame:
        """Give the chance of each rating on a short scale.

        They are sharpest under ``likelihood="ordinal"``. A Gaussian fit rounds to the scale.

        Parameters
        ----------
        pairs : frame, list of (user, item), Interactions or path

        Returns
        -------
        pandas.DataFrame
            `user`, `item`, a column named by each rating, `known_user` and `known_item`.
        """
        scale = self.posterior.likelihood
        if type(scale) is Gaussian and scale.low > -np.inf:
            scale = Ordinal.rounding(scale, np.unique(self._train.values))
        if not isinstance(scale, Ordinal):
            raise GossamerError(
                "probabilities needs ratings on a short scale. For votes, predict gives the "
                "probability; for a table's yes/no column, that is the mean."
            )

        def answer(user: Array, item: Array, time: Array | None) -> dict[Any, Array]:
            chances = scale.chances(*self.scorer.predictive(user, item, time))
            return dict(zip(map(float, scale.levels), chances.T, strict=True))

        return self._by_timed_pair(pairs, answer)

    def _folded(self, seen: Interactions, hidden: Array, table: pd.DataFrame | None) -> VBPCAScorer:
        if self.designs[0].covariates is None:
            return super()._folded(seen, hidden, table)
        # A returning user keeps their covariates, unless the table has a row for them.
        earlier = self.users.codes(seen.users)
        if table is not None:
            earlier[np.isin(np.arange(seen.n_users), seen.users.codes(table.index))] = -1
        return self.scorer.fold(seen, hidden, table, earlier)
