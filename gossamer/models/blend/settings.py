"""The settings of a blend."""

from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar

from gossamer.data import DataLike, Interactions, TableLike
from gossamer.data.events import NEXT, as_text
from gossamer.errors import GossamerError, require_choice
from gossamer.inference.checkpoint import Checkpoint
from gossamer.inference.inputs import refuse_lost_edges, refuse_options, training_data
from gossamer.io.atomic import FilePath
from gossamer.io.reader import as_interactions
from gossamer.models.blend.fit import BlendFit
from gossamer.models.blend.training import BlendTraining
from gossamer.models.graph_filter.settings import GraphFilter
from gossamer.models.knn.settings import ItemKNN
from gossamer.models.nmf.fit import NMFFit
from gossamer.models.nmf.settings import SparseNMF
from gossamer.models.vbpca.settings import VBPCA
from gossamer.serving.covariates import covariates_of_refit
from gossamer.serving.fit import Fit
from gossamer.serving.settings import Settings


@dataclass(frozen=True, repr=False)
class Blend(Settings):
    """A base model, corrected as far as held-out data supports.

    For clicks, purchases and plays, a small network learns from the scores of the sparse NMF, k-NN
    and the graph filter which items users take. A member that adds nothing is dropped, and if the
    network is no better than the best member, that one serves alone.

    For votes and ratings, VBPCA is corrected by what the nearest items and users say about its
    errors, and for a table by the rest of the row. To model who met what, fit `data.binary()`.

    Parameters
    ----------
    nmf : SparseNMF
        Unless they are given, its rank is at most 64, and it has one start.
    knn : ItemKNN
    filter : GraphFilter
    time : bool
        Whether to use a log's times. Lists of events then foresee what comes next, and predicted
        votes and ratings follow how users and items drift.
    horizon : str or timedelta, optional
        For events, how far to look ahead: a period such as "7d", or "next" for each user's next
        event or basket. The default is "next" for positions and for a log of sessions. For other
        logs it is 14 days, or a tenth of a shorter log.
    vbpca : VBPCA
        The only member for votes, ratings and tables. Its rank is "auto".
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
        if self.horizon != NEXT:
            object.__setattr__(self, "horizon", as_text(self.horizon))
        if self.horizon and not self.time:
            raise GossamerError("A horizon needs times. Leave out either it or time=False.")
        members = self.nmf, self.knn, self.filter, self.vbpca
        if not all(map(isinstance, members, (SparseNMF, ItemKNN, GraphFilter, VBPCA))):
            raise GossamerError(
                "Blend takes a SparseNMF, an ItemKNN and a GraphFilter, in that order. "
                "For votes and ratings, it takes vbpca=VBPCA(...)."
            )

    def fit(
        self,
        data: DataLike,
        seed: int = 0,
        *,
        user_covariates: TableLike | None = None,
        item_covariates: TableLike | None = None,
        start: Fit[Any] | None = None,
        checkpoint: Checkpoint | FilePath | None = None,
        **others: Any,
    ) -> BlendFit:
        """Fit the members, and learn the corrections.

        Parameters
        ----------
        data : Interactions, or anything that they can be read from
        seed : int
        user_covariates, item_covariates : frame or path, optional
            A table with an id in each row, and numbers or categories. Ids that have covariates and
            no edges become part of the fit, so that a new item can be listed.
        start : fit, optional
            An earlier fit to part of the data, from which the sparse NMF or VBPCA goes on. What a
            blend learned is kept as well, until the edges have grown by half since then, or
            a log has gone on for a whole `horizon`. So are its covariates, for the ids that no
            new table has.
        checkpoint : optional
            It serves the sparse NMF or VBPCA; see `SparseNMF.fit`.
        """
        refuse_options(self, others)
        data = as_interactions(data, None, "table" if self.vbpca.expected == "table" else None)
        data = training_data(data, seed, "events" if data.implicit else "values", self.time)
        data = data if self.time else data.with_times_aside()
        self._refuse_unusable(data)
        refuse_lost_edges(start, data)
        tables = covariates_of_refit((user_covariates, item_covariates), data, start)
        given = BlendTraining(data, seed, tables, start, checkpoint)
        earlier = given.kept(self)
        if data.implicit:
            members = self.nmf, self.knn, self.filter
            return BlendFit(self, *given.of_events(members, self._text, earlier))
        return BlendFit(self, *given.of_values(self.vbpca, earlier))

    def around(self, nmf: NMFFit, seed: int = 0) -> BlendFit:
        """Return the blend of a sparse NMF that is fitted already, on the same data."""
        data = nmf.seen if nmf.seen.implicit else nmf.seen.binary()
        self._refuse_unusable(data := data if self.time else data.with_times_aside())
        members = self.nmf, self.knn, self.filter
        return BlendFit(self, *BlendTraining(data, seed).of_events(members, self._text, None, nmf))

    @property
    def _text(self) -> str | None:
        return None if self.horizon is None else str(self.horizon)

    def _refuse_unusable(self, data: Interactions) -> None:
        usual = Blend()
        if data.implicit and self.vbpca != usual.vbpca:
            raise GossamerError(f"A Blend of {data.kind} data has no VBPCA to set.")
        if not data.implicit and replace(self, time=True, vbpca=usual.vbpca) != usual:
            raise GossamerError(
                f"A Blend of {data.kind} has no sparse NMF, ItemKNN, graph filter or horizon to "
                "set, only vbpca=VBPCA(...). To model who met what, fit data.binary()."
            )
        if self.horizon and data.events is None:
            raise GossamerError("A horizon needs a log with times, and this data has none.")
        if self.horizon not in (None, NEXT) and not data.dated:
            raise GossamerError(
                f"A horizon of {self.horizon} needs dates, and these times are only an order. "
                'Leave it out, or give "next".'
            )
