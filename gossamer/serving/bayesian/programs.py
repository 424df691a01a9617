"""The Pyro model and guide of a fit."""

from typing import Any, TypeVar

from gossamer.arrays import Array
from gossamer.serving.bayesian.scorer import PosteriorScorer
from gossamer.serving.fit import Fit

Posterior_co = TypeVar("Posterior_co", bound=PosteriorScorer, covariant=True)


class PyroFit(Fit[Posterior_co]):
    """The part of `BayesianFit` on which SVI and NUTS work."""

    @property
    def posterior(self) -> Any:
        """The guide's parameters as arrays; of several starts, those with the highest bound."""
        return (stock := self.scorer.stock).starts[stock.best_start][0]

    @property
    def bounds(self) -> Array:
        """The bound of `posterior` after each sweep that has one."""
        return (stock := self.scorer.stock).starts[stock.best_start][1].bounds

    def model(self, kind: type | None = None) -> Any:
        """Return a new Pyro model of this fit's data, with its hyperparameters.

        It is a `gossamer.models.VBPCAModel` or `NMFModel`, or an instance of your subclass `kind`.
        A fit of your own model gives a copy of that.
        """
        own = getattr(self.scorer, "own", None)
        return own.model.copy() if own and kind is None else self._model(kind)

    def _model(self, kind: type | None) -> Any:
        raise NotImplementedError

    @property
    def guide_class(self) -> type:
        return type(self.guide())

    def guide(self) -> Any:
        """Return a new Pyro guide that holds this fit's posterior."""
        raise NotImplementedError
