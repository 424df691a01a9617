"""The sparse NMF and k-NN together."""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any, ClassVar

import numpy as np

from gossamer.data import Interactions
from gossamer.errors import GossamerError
from gossamer.inference.source import Source
from gossamer.inference.validation import LIST_LENGTH, Validation, sampled
from gossamer.io.archive import Record
from gossamer.models.blend.fit import BlendFit
from gossamer.models.blend.scorer import BlendScorer, combined
from gossamer.models.knn.settings import ItemKNN
from gossamer.models.nmf.fit import NMFFit
from gossamer.models.nmf.settings import SparseNMF
from gossamer.progress import task
from gossamer.serving.settings import Settings
from gossamer.threads import serial_blas

_WEIGHTS = np.linspace(0, 1, 11)
_SMOOTHINGS = (0.01, 0.1, 0.3, 1.0)  # times the typical k-NN score at the end of a list
_UNVALIDATED = 0.5, 0.01
_VALIDATION_EDGES, _VALIDATION_STARTS = 2_000_000, 2


@dataclass(frozen=True, repr=False)
class Blend(Settings):
    """A weighted geometric mean of the sparse NMF's rate and k-NN's score.

    The weights, and whatever the two models leave open, are chosen on a lookup/heldout split inside
    the training data. Votes and ratings are fitted as binary data: who met what.

    Parameters
    ----------
    nmf : SparseNMF
    knn : ItemKNN
    """

    nmf: SparseNMF = field(default_factory=SparseNMF)
    knn: ItemKNN = field(default_factory=ItemKNN)

    name: ClassVar = "blend"

    def __post_init__(self) -> None:
        if not isinstance(self.nmf, SparseNMF) or not isinstance(self.knn, ItemKNN):
            raise GossamerError("Blend takes a SparseNMF and an ItemKNN, in that order.")

    def fit(
        self,
        data: Any,
        seed: int = 0,
        *,
        start: BlendFit | NMFFit | None = None,
        checkpoint: Any = None,
    ) -> BlendFit:
        """Fit both models and their weights. `start` and `checkpoint` serve the sparse NMF."""
        earlier = start.nmf if isinstance(start, BlendFit) else start
        return self.around(self.nmf.fit(data, seed, start=earlier, checkpoint=checkpoint), seed)

    def around(self, nmf: NMFFit, seed: int = 0) -> BlendFit:
        """Return the blend of a sparse NMF that is fitted already, on the same data."""
        data = nmf.seen if nmf.seen.implicit else nmf.seen.binary()
        check = Validation.of(sampled(data, _VALIDATION_EDGES / len(data), seed), seed)
        with serial_blas(), task("blending"):
            chosen = self.knn.validated(check, data)
            weight, smoothing = self._weights(check, nmf, chosen, seed) if check else _UNVALIDATED
        knn = self.knn.scorer(data, data, chosen)
        scorer = BlendScorer(nmf=nmf.scorer, knn=knn, weight=weight, smoothing=smoothing)
        return BlendFit(self, data, scorer)

    def restore(self, seen: Interactions, record: Record) -> BlendFit:
        nmf = self.nmf.restore(seen, record.part("nmf")).scorer
        knn = self.knn.restore(seen, record.part("knn")).scorer
        mix: Any = {"weight": float(record["weight"]), "smoothing": float(record["smoothing"])}
        return BlendFit(self, seen, BlendScorer(nmf=nmf, knn=knn, **mix))

    def _weights(
        self, check: Validation, nmf: NMFFit, chosen: dict[str, Any], seed: int
    ) -> tuple[float, float]:
        # The same settings, but none of the parameters: those have seen the validation users.
        users, items = nmf.posterior.users.prior, nmf.posterior.items.prior
        settings = replace(
            self.nmf,
            rank=nmf.rank,
            starts=min(len(nmf.posteriors), _VALIDATION_STARTS),
            sigma_users=users.sigma,
            sigma_items=items.sigma,
            shape_users=users.shape,
            shape_items=items.shape,
            likelihood="binary" if nmf.binary else "counts",
        )
        trial = BlendScorer(
            nmf=settings.solve(Source.local(check.train), seed),
            knn=self.knn.scorer(check.train, check.train, chosen),
            weight=0.5,
            smoothing=0.0,
        ).fold(check.lookup, check.hidden)
        codes, rates, sums, _ = trial.shortlist(*check.question(), 3 * LIST_LENGTH)
        hits, last = check.hits(codes), np.sort(sums, axis=1)[:, -LIST_LENGTH]
        typical = float(np.median(last[last > 1e-9])) if (last > 1e-9).any() else 0.01

        def score(weight: float, smoothing: float) -> float:
            scores = np.where(codes >= 0, combined(rates, sums, weight, smoothing), -np.inf)
            best = np.argsort(-scores, axis=1)[:, :LIST_LENGTH]
            return check.ndcg(np.take_along_axis(hits, best, axis=1))

        grid = [(float(w), typical * c) for w, c in product(_WEIGHTS, _SMOOTHINGS)]
        table = np.reshape([score(*point) for point in grid], (len(_WEIGHTS), -1))
        # Averaging neighbouring weights keeps the noise of one validation split from deciding.
        padded = np.pad(table, ((1, 1), (0, 0)), "edge")
        return grid[int(np.argmax(padded[:-2] + 2 * table + padded[2:]))]
