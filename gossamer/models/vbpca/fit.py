"""A fitted VBPCA."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from gossamer.arrays import Array
from gossamer.errors import GossamerError, require_choice, require_count
from gossamer.inference.draws import FEWEST_DRAWS, interval
from gossamer.models.vbpca import pca
from gossamer.models.vbpca.opinions.fit import OpinionsFit
from gossamer.models.vbpca.scorer import VBPCAScorer
from gossamer.serving.completion import CompletingFit
from gossamer.serving.fit import from_scorer
from gossamer.threads import serial_blas

if TYPE_CHECKING:
    import xarray as xr


class VBPCAFit(OpinionsFit, CompletingFit[VBPCAScorer]):
    """VBPCA's posterior. A pair's score is its expected value, or for votes its expected log odds.

    Attributes
    ----------
    trace : Trace
    exposure : Exposure or None
    designs : (Design, Design)
        The users' and the items'.
    """

    trace = from_scorer("stock.trace")
    exposure = from_scorer("stock.exposure")
    designs = from_scorer("stock.designs")

    @property
    def limits(self) -> tuple[float, float]:
        """The ends of the rating scale, which predictions keep to; infinite for measurements."""
        return self.scorer.stock.observation.limits

    def _model(self, kind: type | None) -> Any:
        from gossamer.models.vbpca.model import VBPCAModel

        with serial_blas():
            return (kind or VBPCAModel)(self.posterior, self.seen)

    def chain_model(self) -> Any:
        """Return the Pyro model that the Gibbs chains sample: at their rank, with hyperpriors."""
        from gossamer.models.vbpca.hierarchical import HierarchicalVBPCAModel

        if getattr(self.scorer, "own", None):
            raise GossamerError("Only a stock fit has a chain_model. Yours is fit.model().")
        chain: Any = self.scorer.stock.new_chain()
        return HierarchicalVBPCAModel(chain.beginning(), self.seen)

    @property
    def guide_class(self) -> type:
        from gossamer.models.vbpca.guide import VBPCAGuide

        return VBPCAGuide

    def guide(self) -> Any:
        """Return a new `gossamer.models.VBPCAGuide` that holds this posterior."""
        return self.guide_class(self.posterior)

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
        return self.scorer.stock.principal.place(mean, likelihood, users=side == "users")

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

    def effects(self, *, draws: int | None = None) -> pd.DataFrame:
        """Return how each covariate goes with the values, when the others of its side are held.

        An effect is in the values' units, or in log odds for votes, and is averaged over the other
        side. A number's is for one unit of it. A level's is against the commonest level, whose row
        is 0; where ids have several levels at once, it is against not having that level.

        Parameters
        ----------
        draws : int, optional
            More than the usual 200 make the intervals steadier. A fit by Gibbs or NUTS has its own.

        Returns
        -------
        pandas.DataFrame
            The `side` ("user" or "item"), the `covariate` (such as "age" or "genre=Drama"), and
            its effect's `mean`, `sd`, and 90% interval from `low` to `high`.
        """
        if draws is not None:
            require_count("draws", draws, least=FEWEST_DRAWS)
        if not any(self.scorer.covariates):
            raise GossamerError("Effects need a fit with user_covariates or item_covariates.")
        if not self.scorer.stock.observation.shared_scale:
            raise GossamerError(
                "A table's columns share no unit for an effect to be in. If yours do, fit "
                'VBPCA(likelihood="gaussian").'
            )
        self._require_train()
        with serial_blas():
            sides = self.scorer.sampled.effects(draws)
        if not sides:
            raise GossamerError("This fold-in has no chains. Use the fit that it came from.")
        drawn = pd.concat(sides, axis=1, names=["side", "covariate"])
        low, high = interval(drawn.to_numpy())
        columns = {"mean": drawn.mean(), "sd": drawn.std(), "low": low, "high": high}
        return pd.DataFrame(columns).reset_index()

    @property
    def explained_variance(self) -> pd.DataFrame:
        """By component: the `variance` that it adds to a pair, its `share`, and its `relevance`."""
        return pca.explained_variance(self.scorer.stock.principal, self.posterior)

    @property
    def effective_rank(self) -> int:
        """How many components stand out from the noise, with at least 1% of what all explain."""
        return pca.effective_rank(self.scorer.stock.principal)
