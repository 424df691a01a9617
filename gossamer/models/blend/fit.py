"""A fitted blend."""

from operator import attrgetter
from typing import TYPE_CHECKING, Any

import pandas as pd

from gossamer.arrays import Array
from gossamer.data.events import NEXT
from gossamer.errors import GossamerError
from gossamer.models.blend.scorer import BlendScorer
from gossamer.models.graph_filter.settings import FilterFit
from gossamer.models.knn.fit import NeighbourFit
from gossamer.models.nmf.fit import NMFFit
from gossamer.serving.completion import CompletingFit
from gossamer.serving.fit import from_scorer
from gossamer.serving.lookup import known_codes
from gossamer.threads import serial_blas

if TYPE_CHECKING:
    from gossamer.models.vbpca.fit import VBPCAFit


class NoSuchMemberError(GossamerError, AttributeError):
    """A blend of this kind of data lacks a member, and so what is read from it."""


def _of_vbpca(name: str) -> Any:
    return property(attrgetter(f"vbpca.{name}"), doc=f"`VBPCAFit.{name}` of the member `vbpca`.")


def _of_factors(name: str) -> Any:
    return property(attrgetter(f"_factors.{name}"), doc="That of the member `vbpca`, or `nmf`.")


class BlendFit(CompletingFit[BlendScorer]):
    """A fitted blend. All that it says of a pair comes from one prediction.

    For votes, ratings and tables that is VBPCA's, with its corrections. What describes the
    components, such as `scores` and `ideal_points`, is read from the member `vbpca`, and so are
    the covariates' `effects`.

    For events the members are `nmf`, `knn` and `filter`. `predict` gives the `score` that lists are
    ordered by, and the `probability` that the user takes the item by the time that their history
    has grown by a quarter. For an item that a fold-in hid, it is the probability that they have
    taken it. `mean` and `sd` are the sparse NMF's.

    Attributes
    ----------
    signals : tuple of str
        The signals that the blend kept, such as "knn.score" or "drift".
    sides : tuple of str
        For votes and ratings, whose neighbours helped: "items", "users", both or neither.
    """

    signals, sides = map(from_scorer, ("signals", "sides"))
    converged, rank, engine = map(_of_factors, ("converged", "rank", "engine"))
    posterior, bounds, samples = map(_of_factors, ("posterior", "bounds", "samples"))
    to_datatree, to_arviz, diagnostics = map(
        _of_factors, ("to_datatree", "to_arviz", "diagnostics")
    )
    scores, loadings, positions = map(_of_vbpca, ("scores", "loadings", "positions"))
    explained_variance, effective_rank = map(_of_vbpca, ("explained_variance", "effective_rank"))
    effects = _of_vbpca("effects")
    ideal_points, groups, ask_next = map(_of_vbpca, ("ideal_points", "groups", "ask_next"))
    limits, trace, exposure, designs = map(_of_vbpca, ("limits", "trace", "exposure", "designs"))

    def _member(self, name: str) -> Any:
        try:
            return attrgetter(name)(self.scorer)
        except AttributeError:
            lacking = name.rpartition(".")[2]
            raise NoSuchMemberError(
                f"A blend of {self.seen.kind} has no member {lacking}."
            ) from None

    @property
    def vbpca(self) -> "VBPCAFit":
        from gossamer.models.vbpca.fit import VBPCAFit

        return VBPCAFit(self.settings.vbpca, self.seen, self._member("vbpca"))

    @property
    def nmf(self) -> NMFFit:
        factors = self._member("members.nmf")
        return NMFFit(self.settings.nmf, factors.edges, factors.scorer)

    @property
    def knn(self) -> NeighbourFit:
        return NeighbourFit(self.settings.knn, self.seen, self._member("members.knn"))

    @property
    def filter(self) -> FilterFit:
        return FilterFit(self.settings.filter, self.seen, self._member("members.filter"))

    @property
    def _factors(self) -> "VBPCAFit | NMFFit":
        return self.nmf if self.seen.implicit else self.vbpca

    def _cells(self) -> Array:
        self._member("vbpca")
        return super()._cells()

    def summary(self) -> dict[str, Any]:
        """Return the sizes, what the fit chose, and which of the things given are in use."""
        kept = zip(("user", "item"), self.seen.ledger.covariates, strict=True)
        given = {
            f"{side} {name}": True for side, one in kept for name in (one.columns if one else ())
        }
        uses = {"history": True} | self.scorer.uses()
        said = {
            name: "in use" if used else f"not in use: {self._why_unused(name)}"
            for name, used in (uses | given | uses).items()
        }
        return super().summary() | said

    def _why_unused(self, name: str) -> str:
        if name in ("order", "time") and not self.settings.time:
            return "time=False"
        if name in ("order", "time") and self.seen.events is None:
            return "the data has no times"
        if name == "time" and not self.seen.dated:
            return "the times are no dates"
        if name == "order" and not self.seen.implicit:
            return "fit data.binary() to foresee the next event"
        if name == "order" and self.seen.dated and self.settings.horizon != NEXT:
            return 'horizon="next" asks for it'
        return "it did not help on held-out data"

    def explain(self, user: str | int, item: str | int) -> pd.DataFrame:
        """Say which neighbours speak for a pair's score, the strongest first.

        Returns
        -------
        pandas.DataFrame
            The `neighbour`, the `value` on its edge, and its `contribution`, which is how far the
            score would fall without it. For events, those are the user's 100 items that are nearest
            to `item`, with their `similarity`, and the fall is that of the score's logarithm. The
            `reason` is "neighbour" or, in a row of the item itself, "own" or "trending". For
            votes and ratings, the `side` is "items" for an item that the user met, and "users" for
            a user who met the item.
        """
        users = known_codes(self.users, [user], "user", "Use fold_in for a new user.")
        with serial_blas():
            return self.scorer.reasons(users, known_codes(self.items, [item], "item", ""))


ValueBlendFit = BlendFit
"""The name under which the manual of 0.2.0 lists a blend of votes or ratings."""
