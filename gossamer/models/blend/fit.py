"""A fitted blend."""

from typing import Any

from gossamer.models.blend.scorer import BlendScorer
from gossamer.models.knn.fit import NeighbourFit
from gossamer.models.nmf.fit import NMFFit
from gossamer.serving.fit import Fit, held


class BlendFit(Fit[BlendScorer]):
    """A pair's score is ``rate ** (1 - weight) * (k-NN score + smoothing) ** weight``.

    `predict` gives it as `score`, beside the sparse NMF's mean, sd and probability.
    """

    weight = held("weight")
    smoothing = held("smoothing")
    converged = held("nmf.converged")

    @property
    def nmf(self) -> NMFFit:
        return NMFFit(self.settings.nmf, self.seen, self.scorer.nmf)

    @property
    def knn(self) -> NeighbourFit:
        return NeighbourFit(self.settings.knn, self.seen, self.scorer.knn)

    def to_datatree(self, *arguments: Any, **options: Any) -> Any:
        """Return the sparse NMF's posterior for ArviZ; see `NMFFit.to_datatree`."""
        return self.nmf.to_datatree(*arguments, **options)
