"""Fitting a blend, or bringing an earlier one up to date."""

from dataclasses import dataclass, replace
from typing import Any

from gossamer.data import Interactions
from gossamer.errors import GossamerError
from gossamer.inference.checkpoint import Checkpoint
from gossamer.io.atomic import FilePath
from gossamer.models.blend.fit import BlendFit
from gossamer.models.blend.scorer import BlendScorer
from gossamer.models.graph_filter.settings import GraphFilter
from gossamer.models.knn.settings import ItemKNN
from gossamer.models.nmf.fit import NMFFit
from gossamer.models.nmf.settings import SparseNMF
from gossamer.models.vbpca.settings import VBPCA
from gossamer.progress import task
from gossamer.serving.covariates import Tables
from gossamer.serving.fit import Fit
from gossamer.serving.settings import Settings
from gossamer.threads import serial_blas

_MOST_GROWTH = 1.5  # of the edges, after which a blend learns its corrections again
_NMF_RANK = 64  # beside the other members, a larger NMF added nothing on validation splits


@dataclass(frozen=True)
class BlendTraining:
    """The arguments of `Blend.fit`. Each kind of data loads its own code, when it is fitted."""

    data: Interactions
    seed: int
    covariates: Tables = None, None
    start: Fit[Any] | None = None
    checkpoint: Checkpoint | FilePath | None = None

    def kept(self, settings: Settings) -> Any:
        """Return the scorer of the `start`, if what it learned still holds."""
        start, data = self.start, self.data
        if not isinstance(start, BlendFit) or start.settings != settings:
            return None
        kinds = [(one.kind, one.is_table, not one.events, one.dated) for one in (start.seen, data)]
        described = start.scorer.covariates == tuple(one is not None for one in self.covariates)
        recent = len(data) <= _MOST_GROWTH * start.scorer.learned_on
        holds = kinds[0] == kinds[1] and described and recent and start.scorer.holds_for(data)
        return start.scorer if holds else None

    def _member(self, name: str) -> Any:
        """Return the fit from which a member goes on."""
        if isinstance(self.start, BlendFit) and self.start.seen.implicit != self.data.implicit:
            raise GossamerError(f"start must be an earlier fit to {self.data.kind}.")
        return getattr(self.start, name) if isinstance(self.start, BlendFit) else self.start

    def of_events(
        self,
        members: tuple[SparseNMF, ItemKNN, GraphFilter],
        horizon: str | None,
        earlier: Any,
        nmf: NMFFit | None = None,
    ) -> tuple[Interactions, BlendScorer]:
        from gossamer.models.blend.events.members import MemberSettings
        from gossamer.models.blend.events.training import blended

        data, settings = self.data, members[0]
        if self.start is None:
            usual = settings.sized(len(data), data.n_users + data.n_items).rank or 1
            rank, starts = settings.rank or min(usual, _NMF_RANK), settings.starts or 1
            settings = replace(settings, rank=rank, starts=starts)
        nmf = nmf or settings.fit(
            data, self.seed, start=self._member("nmf"), checkpoint=self.checkpoint
        )
        with serial_blas(), task("blending"):
            scorer = blended(
                MemberSettings(*members), nmf, data, self.seed, horizon, self.covariates, earlier
            )
        return scorer.members.seen, scorer

    def of_values(self, vbpca: VBPCA, earlier: Any) -> tuple[Interactions, BlendScorer]:
        from gossamer.models.blend.values import training
        from gossamer.models.blend.values.scorer import Learned, ValueBlendScorer

        data, start, table = self.data, self._member("vbpca"), vbpca.takes_table(self.data)
        covariates: dict[str, Any] = dict(
            zip(("user_covariates", "item_covariates"), self.covariates, strict=True)
        )
        learned = earlier.learned if earlier and not table else Learned()
        if not (earlier or table):  # first, so that two fits of large data are never in memory
            with serial_blas(), task("blending"):
                learned = training.learned(vbpca, data, self.seed, covariates)
        fit = vbpca.fit(data, self.seed, start=start, checkpoint=self.checkpoint, **covariates)
        with serial_blas():
            scorer = ValueBlendScorer.of(fit.scorer, fit.seen, learned)
            return fit.seen, training.learned_for_table(scorer, self.seed) if table else scorer
