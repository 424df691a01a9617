"""How a blend's signals become one score."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from gossamer.io.archive import Record, Tree
from gossamer.models.blend.network import Network
from gossamer.models.blend.signals import SOURCES, source_of

_LEAST_RATE = 1e-30  # keeps the logarithm of the NMF's rate finite


@dataclass(frozen=True, eq=False)
class Combination:
    """A `network` over the named `signals`, for the items on the shortlist of the member `lead`.

    Without a `lead` it was not learned: every item is scored, and the scores are not odds.
    """

    signals: tuple[str, ...]
    network: Network
    lead: str | None

    @classmethod
    def geometric(cls, weight: float, smoothing: float, knn_unit: float) -> Self:
        """Return ``rate ** (1 - weight) * (k-NN score + smoothing) ** weight``.

        The k-NN score is `knn_unit` times its signal.
        """
        powers = np.array([1 - weight, weight])
        bias = float(powers @ np.log([_LEAST_RATE, smoothing]))
        network = Network.plain(np.array([_LEAST_RATE, smoothing / knn_unit]), powers, bias)
        return cls(("nmf.score", "knn.score"), network, None)

    @classmethod
    def of_time(cls, visits_per_user: float) -> Self:
        """Return the plain mixture of `Timeline.score`, for a log too small to learn from."""
        bias = float(np.log(_LEAST_RATE * visits_per_user))
        return cls(
            ("time.score",), Network.plain(np.array([_LEAST_RATE]), np.ones(1), bias), "time"
        )

    @cached_property
    def sources(self) -> list[str]:
        return list(dict.fromkeys(map(source_of, self.signals)))

    def saved(self) -> Tree:
        return {"signals": self.signals, "network": self.network.saved(), "lead": self.lead}

    @classmethod
    def restore(cls, record: Record) -> Self:
        signals = tuple(record["signals"])
        if unknown := [name for name in signals if source_of(name) not in SOURCES]:
            raise ValueError(f"there is no signal called {unknown[0]!r}")
        network = Network.restore(record.part("network"), signals=len(signals))
        return cls(signals, network, record["lead"])
