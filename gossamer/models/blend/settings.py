"""The settings of a blend."""

from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from gossamer.data import Interactions
from gossamer.data.events import as_text
from gossamer.errors import GossamerError, require_choice
from gossamer.inference.inputs import refuse_options, training_data
from gossamer.io.archive import Record
from gossamer.io.reader import as_interactions
from gossamer.models.graph_filter.settings import GraphFilter
from gossamer.models.knn.settings import ItemKNN
from gossamer.models.nmf.fit import NMFFit
from gossamer.models.nmf.settings import SparseNMF
from gossamer.models.vbpca.settings import VBPCA
from gossamer.serving.settings import Settings

# Fits and their training load when they are used, so that opening one kind loads no other.
if TYPE_CHECKING:
    from gossamer.models.blend.fit import BlendFit
    from gossamer.models.blend.values.fit import ValueBlendFit


@dataclass(frozen=True, repr=False)
class Blend(Settings):
    """Several models, combined as held-out data shows to be best.

    For clicks, purchases and plays, a small network learns from the scores of the sparse NMF, k-NN
    and the graph filter which items users take. A member that adds nothing is dropped, and if the
    network is no better than the best member, that one serves alone.

    For votes and ratings, VBPCA is corrected by what the nearest items and users say about its
    errors, and the fit is a `ValueBlendFit`. To model who met what instead, fit `data.binary()`.

    Parameters
    ----------
    nmf : SparseNMF
        Unless they are given, its rank is at most 64, and it has one start.
    knn : ItemKNN
    filter : GraphFilter
    time : bool
        Whether to use a log's times. The blend then learns to foresee the next period, from what
        is popular now, each user's latest items and, where people come back to them, their own.
    horizon : str or timedelta, optional
        The length of that period: by default 14 days, or a tenth of a shorter log.
    vbpca : VBPCA
        The member for votes and ratings, to which the first three do not apply. Its rank is "auto".
    """

    nmf: SparseNMF = field(default_factory=SparseNMF)
    knn: ItemKNN = field(default_factory=ItemKNN)
    filter: GraphFilter = field(default_factory=GraphFilter)
    time: bool = True
    horizon: str | timedelta | None = None
    vbpca: VBPCA = field(default_factory=partial(VBPCA, "auto"))

    name: ClassVar = "blend"

    def __post_init__(self) -> None:
        require_choice("time", self.time, (True, False))
        object.__setattr__(self, "horizon", as_text(self.horizon))
        members = self.nmf, self.knn, self.filter, self.vbpca
        if not all(map(isinstance, members, (SparseNMF, ItemKNN, GraphFilter, VBPCA))):
            raise GossamerError(
                "Blend takes a SparseNMF, an ItemKNN and a GraphFilter, in that order. "
                "For votes and ratings, it takes vbpca=VBPCA(...)."
            )

    def fit(
        self,
        data: Any,
        seed: int = 0,
        *,
        user_covariates: Any = None,
        item_covariates: Any = None,
        start: Any = None,
        checkpoint: Any = None,
        **others: Any,
    ) -> "BlendFit | ValueBlendFit":
        """Fit the members, and learn their combination.

        Parameters
        ----------
        data : Interactions, or anything that they can be read from
            A table with a column for each measurement is fitted by VBPCA alone.
        seed : int
        user_covariates, item_covariates : frame or path, optional
            A table with an id in each row, and numbers or categories. Ids that have covariates and
            no edges become part of the fit, so that a new item can be listed.
        start : fit, optional
            An earlier fit to part of the data, from which the sparse NMF or VBPCA goes on. What a
            blend learned is kept as well, until the edges have grown by half since then, or
            a log has gone on for a whole `horizon`.
        checkpoint : optional
            It serves the sparse NMF or VBPCA; see `SparseNMF.fit`.
        """
        from gossamer.models.blend.training import fit_implicit
        from gossamer.models.blend.values.training import fit_values

        refuse_options(self, others)
        data = as_interactions(data, None, "table" if self.vbpca.expected == "table" else None)
        data = training_data(data, seed, "values")
        data = data if self.time else data.without_times()
        covariates = {"user_covariates": user_covariates, "item_covariates": item_covariates}
        if not data.implicit:
            if (self.nmf, self.knn, self.filter) != (SparseNMF(), ItemKNN(), GraphFilter()):
                raise GossamerError(
                    f"A Blend of {data.kind} has no sparse NMF, ItemKNN or graph filter to set, "
                    "only vbpca=VBPCA(...). To model who met what, fit data.binary()."
                )
            return fit_values(self, data, seed, start, checkpoint, **covariates)
        return fit_implicit(self, training_data(data, seed), seed, start, checkpoint, **covariates)

    def around(self, nmf: NMFFit, seed: int = 0) -> "BlendFit":
        """Return the blend of a sparse NMF that is fitted already, on the same data."""
        from gossamer.models.blend.training import blended

        return blended(self, nmf, seed)

    def restore(self, seen: Interactions, record: Record) -> "BlendFit | ValueBlendFit":
        if seen.implicit:
            from gossamer.models.blend.fit import BlendFit

            return BlendFit.restore(self, seen, record)
        from gossamer.models.blend.values.fit import ValueBlendFit

        return ValueBlendFit.restore(self, seen, record)
