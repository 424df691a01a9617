"""A blend's answers for coded pairs: a base score, its corrections, and an output likelihood."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, Any

import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.inference.graph import Edges
from gossamer.inference.ranking import Ranking, top_rescored
from gossamer.models.blend.correction import Correction
from gossamer.serving.scorer import Prediction, Ranker, Scorer
from gossamer.stored import UNSAVED

SHORT_LIST = 20
"""Lists of up to this length share a shortlist, and so agree on their order."""

_SHORTLIST_PER_PLACE = 6


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BlendScorer(Scorer):
    """Every answer comes from `prediction`.

    Attributes
    ----------
    corrections : dict of Correction
        Those that held-out data supported. They were `learned_on` so many edges.
    draw : Ranker or None
        A draw from a member's posterior, in the scorer that explores.
    """

    corrections: dict[str, Correction[Any]] = field(default_factory=dict)
    learned_on: int = 0
    draw: Annotated[Ranker | None, UNSAVED] = None

    @abstractmethod
    def prediction(self, user: Array, item: Array, time: Array | None = None) -> Prediction: ...

    @abstractmethod
    def shortlist(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        """Do as `top`, by the base alone."""

    @abstractmethod
    def reasons(self, user: Array, item: Array) -> pd.DataFrame:
        """Return `BlendFit.explain` of one pair."""

    def uses(self) -> dict[str, bool]:
        """Return whether the "order", the "time" and any covariates bear on the answers."""
        return {"order": False, "time": "drift" in self.signals}

    def holds_for(self, data: Interactions) -> bool:
        """Whether the corrections serve for some later data of the same kind."""
        return True

    @property
    def signals(self) -> tuple[str, ...]:
        names = (name for correction in self.corrections.values() for name in correction.signals)
        return tuple(dict.fromkeys(names))

    def predict(self, user: Array, item: Array) -> dict[str, Array]:
        return self.prediction(user, item).columns()

    def score(self, user: Array, item: Array) -> Array:
        return self.prediction(user, item).score()

    def listed_score(self, user: Array, item: Array) -> Array:
        """Do as `score`, for pairs of which none comes twice, and each user's are together."""
        return self.score(user, item)

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        depth = _SHORTLIST_PER_PLACE * max(n, SHORT_LIST)
        return top_rescored(self.shortlist, self.listed_score, user, items, seen, depth, n)
