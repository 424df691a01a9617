"""The settings of a blend, and the fitting of one to counts or binary data."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from datetime import timedelta
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from gossamer.data import Interactions, periods
from gossamer.data.events import as_seconds, as_text
from gossamer.errors import GossamerError, require_choice
from gossamer.inference.inputs import training_data
from gossamer.inference.ranking import Ranking
from gossamer.inference.source import Source
from gossamer.inference.validation import folds
from gossamer.io.archive import Record
from gossamer.models.blend.backtest import Refit, backtested
from gossamer.models.blend.combination import Combination
from gossamer.models.blend.covariates import Described
from gossamer.models.blend.fit import BlendFit
from gossamer.models.blend.learning import Examples, learned, pooled
from gossamer.models.blend.members import Factors, Members
from gossamer.models.blend.outlook import Outlook
from gossamer.models.blend.scorer import STORED_LENGTH, BlendScorer
from gossamer.models.blend.timeline import Timeline
from gossamer.models.blend.values.fit import ValueBlendFit
from gossamer.models.blend.values.training import fit_values
from gossamer.models.graph_filter.settings import GraphFilter
from gossamer.models.knn.settings import ItemKNN
from gossamer.models.nmf.fit import NMFFit
from gossamer.models.nmf.scorer import NMFScorer
from gossamer.models.nmf.settings import SparseNMF
from gossamer.models.vbpca.settings import VBPCA
from gossamer.progress import task
from gossamer.serving.covariates import read_covariates, with_described
from gossamer.serving.settings import Settings
from gossamer.threads import serial_blas

# Beside the other members, a larger NMF than this added nothing on validation splits.
_NMF_RANK, _NMF_STARTS = 64, 1
_UNVALIDATED = {"weight": 0.5, "smoothing": 0.01}
_MOST_GROWTH = 1.5
_MOST_EDGES_WITH_LISTS = 2_000_000  # beyond it, listing for all users takes longer than the fit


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
    ) -> BlendFit | ValueBlendFit:
        """Fit the members, and learn their combination.

        Parameters
        ----------
        data : Interactions, or anything that they can be read from
        seed : int
        user_covariates, item_covariates : frame or path, optional
            A table with an id in each row, and numbers or categories. Ids that have covariates and
            no edges become part of the fit, so that a new item can be listed.
        start : fit, optional
            An earlier fit to part of the data, from which the sparse NMF or VBPCA goes on. What a
            blend learned is kept as well, until the edges have grown by half since then.
        checkpoint : optional
            It serves the sparse NMF or VBPCA; see `SparseNMF.fit`.
        """
        data = training_data(data, seed, keep_empty=True)
        data = data if self.time else data.without_times()
        if not data.implicit:
            if (self.nmf, self.knn, self.filter) != (SparseNMF(), ItemKNN(), GraphFilter()):
                raise GossamerError(
                    f"A Blend of {data.kind} has no sparse NMF, ItemKNN or graph filter to set, "
                    "only vbpca=VBPCA(...). To model who met what, fit data.binary()."
                )
            covariates = {"user_covariates": user_covariates, "item_covariates": item_covariates}
            return fit_values(self, data, seed, start, checkpoint, **covariates)
        data, settings = training_data(data, seed), self.nmf
        users = read_covariates(user_covariates, "user", data)
        items = read_covariates(item_covariates, "item", data)
        if start is None:
            usual = settings.sized(len(data), data.n_users + data.n_items)
            rank, starts = min(usual.rank or 1, _NMF_RANK), min(usual.starts or 1, _NMF_STARTS)
            settings = replace(
                settings, rank=settings.rank or rank, starts=settings.starts or starts
            )
        earlier = start.nmf if isinstance(start, BlendFit) else start
        nmf = settings.fit(data, seed, start=earlier, checkpoint=checkpoint)
        return self._around(nmf, seed, users, items, self._kept(start, data, users, items))

    def around(self, nmf: NMFFit, seed: int = 0) -> BlendFit:
        """Return the blend of a sparse NMF that is fitted already, on the same data."""
        return self._around(nmf, seed, None, None, None)

    def _kept(self, start: Any, data: Interactions, users: Any, items: Any) -> BlendScorer | None:
        """Return the scorer of an earlier blend, if what it learned still holds for `data`."""
        if not isinstance(start, BlendFit) or start.settings != self:
            return None
        earlier, members = start.scorer, start.scorer.members
        alike = (users is None, items is None) == (members.users is None, members.items is None)
        alike &= (start.seen.kind, start.seen.events is None) == (data.kind, data.events is None)
        return earlier if alike and len(data) <= _MOST_GROWTH * earlier.learned_on else None

    def _around(
        self,
        nmf: NMFFit,
        seed: int,
        users: pd.DataFrame | None,
        items: pd.DataFrame | None,
        earlier: BlendScorer | None,
    ) -> BlendFit:
        data = nmf.seen if nmf.seen.implicit else nmf.seen.binary()
        seen = with_described(data, users, items)
        with serial_blas(), task("blending"):
            described = (
                None
                if users is None
                else Described.learn(users, seen.users, seen.user_degrees, "user"),
                None
                if items is None
                else Described.learn(items, seen.items, seen.item_degrees, "item"),
            )
            if earlier is None:
                chosen = self.knn.validated(data, seed), self.filter.validated(data, seed)
            else:
                chosen = earlier.members.chosen
            members = self._members(nmf.scorer, seen, chosen, seed).described(*described)
            if earlier is None:
                refitted = partial(self._refitted, nmf, members, seed)
                scorer = self._learned(members, data, refitted, seed)
            else:
                scorer = earlier.continued(members)
            stored = scorer.combination.lead is not None and len(seen) <= _MOST_EDGES_WITH_LISTS
            stored &= scorer.members.time is None  # they would be most of a nightly refit's time
            return BlendFit(self, seen, scorer.with_lists() if stored else scorer)

    def _learned(
        self, members: Members, data: Interactions, refitted: Refit, seed: int
    ) -> BlendScorer:
        if self.time and data.events is not None:
            first, last = periods.span(data)
            ahead = as_seconds(
                self.horizon or timedelta(seconds=periods.usual_horizon(last - first) or 1)
            )
            if scorer := backtested(members, refitted, ahead, seed):
                return replace(scorer, learned_on=len(data))
        examples = pooled(_examples(members, data, refitted, seed))
        combination = examples and learned(examples, seed)
        return BlendScorer(
            members=members,
            combination=combination
            or Combination.geometric(**_UNVALIDATED, knn_unit=members.knn.unit),
            hidden=np.zeros(members.seen.n_items, bool),
            learned_on=len(data) if combination else 0,
        )

    def _members(self, nmf: NMFScorer, train: Interactions, chosen: Any, seed: int) -> Members:
        knn: Any = self.knn.scorer(train, train, chosen[0])
        return Members(
            Factors.of(nmf, train, train), knn, self.filter.scorer(train, chosen[1], seed)
        )

    def _refitted(self, nmf: NMFFit, whole: Members, seed: int, train: Interactions) -> Members:
        """Fit the members to part of the data."""
        # The same settings, but none of the parameters: those have seen the rest.
        users, items = nmf.posterior.users.prior, nmf.posterior.items.prior
        settings = replace(
            self.nmf,
            rank=nmf.rank,
            starts=min(len(nmf.posteriors), _NMF_STARTS),
            sigma_users=users.sigma,
            sigma_items=items.sigma,
            shape_users=users.shape,
            shape_items=items.shape,
            likelihood="binary" if nmf.binary else "counts",
        )
        scorer = settings.solve(Source.local(train), seed)
        items = whole.items and whole.items.taken(whole.seen.items.codes(train.items))
        members = self._members(scorer, train, whole.chosen, seed)
        return members.described(whole.users_of(train), items)

    def restore(self, seen: Interactions, record: Record) -> BlendFit | ValueBlendFit:
        if not seen.implicit:
            return ValueBlendFit.restore(self, seen, record)
        knn: Any = self.knn.restore(seen, record.part("knn")).scorer
        factors: Any = Factors.of(None, seen, knn.train)  # type: ignore[arg-type]
        nmf = self.nmf.restore(factors.edges, record.part("nmf")).scorer
        users = record["users"] and Described.restore(record.part("users"), seen.n_users)
        members = Members(
            replace(factors, fitted=nmf),
            knn,
            record["filter"] and self.filter.restore(seen, record.part("filter")).scorer,
            users,
            record["items"] and Described.restore(record.part("items"), seen.n_items),
            record.array("audiences", seen.n_items + 1, users.vectors().shape[1])
            if users
            else None,
            record["time"] and Timeline.restore(record.part("time"), seen, knn.train),
        )
        hidden = np.isin(np.arange(seen.n_items), record.array("hidden", None, kinds="i"))
        lists, shape = record.part("lists"), (seen.n_users, min(STORED_LENGTH, seen.n_items))
        scorer = BlendScorer(
            members=members,
            combination=Combination.restore(record.part("combination"))
            if record["combination"]
            else Combination.geometric(**record["geometric"], knn_unit=knn.unit),
            hidden=hidden,
            outlook=record["outlook"] and Outlook.restore(record.part("outlook")),
            learned_on=record["learned_on"],
            lists=record["lists"]
            and Ranking(lists.array("codes", *shape, kinds="i"), lists.array("scores", *shape)),
        )
        return BlendFit(self, seen, scorer)


def _examples(whole: Members, data: Interactions, refitted: Refit, seed: int) -> Iterator[Examples]:
    """Refit the members without some users, and ask them about those users."""
    for train, checks in folds(data, seed):
        members = refitted(train)
        for check in checks:
            folded = members.fold(check.lookup, check.hidden, whole.users_of(check.lookup))
            yield Examples.of(folded, check, seed)
