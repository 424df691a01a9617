"""The answers of a blend of values for coded pairs."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
from scipy.special import expit

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.inference.graph import Edges
from gossamer.inference.ranking import Ranking, top_rescored
from gossamer.io.archive import Record, Tree
from gossamer.models.blend.values.correction import Correction, Predicted, level_of
from gossamer.models.blend.values.neighbours import Neighbours, Residuals
from gossamer.models.vbpca.scorer import VBPCAScorer
from gossamer.serving.interest import liking
from gossamer.serving.scorer import Embedding, Interest, Ranker, Scorer
from gossamer.serving.storage import restored_training_edges, saved_edges
from gossamer.threads import spans

# VBPCA proposes so many items for each place of a list. Short lists share a shortlist, and so
# agree on their order.
_SHORTLIST_PER_PLACE, _SHORT_LIST = 5, 20
_PAIRS_AT_ONCE = 2**20


def times_for(vbpca: VBPCAScorer, edges: Interactions) -> Array | None:
    return edges.edge_times if vbpca.timed and edges.events is not None else None


def residuals_of(vbpca: VBPCAScorer, seen: Interactions) -> Residuals:
    edges = seen.without_passes(keep_ids=True)
    errors, time = np.empty(len(edges), np.float32), times_for(vbpca, edges)
    for part in spans(len(edges), _PAIRS_AT_ONCE):
        predicted = vbpca.predict_at(
            edges.user_codes[part], edges.item_codes[part], None if time is None else time[part]
        )
        errors[part] = edges.values[part] - predicted["mean"]
    return Residuals(edges, errors)


def degrees_of(history: Residuals, train: Residuals, user: Array, item: Array) -> Array:
    """Return how many values each pair's user and item have, shape (pairs, 2)."""
    both = history.edges.user_degrees[user], train.edges.item_degrees[item]
    return np.where(np.column_stack([user, item]) >= 0, np.column_stack(both), 0)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ValueBlendScorer(Scorer):
    """A score is the log odds of an upvote, or the mean rating.

    Similarities come from `train`, and `history` is that of the users. Without a `correction`,
    VBPCA answers alone. It was `learned_on` so many edges. `draw` is a draw from VBPCA's
    posterior, in the scorer that explores.
    """

    vbpca: VBPCAScorer
    train: Residuals
    history: Residuals
    correction: Correction | None
    learned_on: int
    draw: Ranker | None = None

    @property
    def sides(self) -> tuple[str, ...]:
        return tuple(self.correction.typical) if self.correction else ()

    def facts(self) -> dict[str, Any]:
        return {"neighbours": " and ".join(self.sides) or "none"} | self.vbpca.facts()

    @cached_property
    def neighbours(self) -> dict[str, Neighbours]:
        train, history = self.train, self.history
        found = {s: self.cache.once(s, partial(Neighbours.of, train, s)) for s in self.sides}
        if history is train:
            return found
        earlier = train.edges.users.codes(history.edges.users)
        return {side: near.fold(history, earlier) for side, near in found.items()}

    def predict(self, user: Array, item: Array) -> Predicted:
        return self.predict_at(user, item, None)

    @property
    def timed(self) -> bool:
        return self.vbpca.timed

    def predict_at(self, user: Array, item: Array, time: Array | None) -> Predicted:
        predicted = self.vbpca.predict_at(user, item, time)
        if self.correction is None:
            return predicted
        degrees = degrees_of(self.history, self.train, user, item)
        return self.correction.apply(predicted, (user, item), degrees, self.neighbours)

    def score(self, user: Array, item: Array) -> Array:
        score = level_of(self.predict(user, item))
        if self.draw is None:
            return score
        return np.asarray(score + self.draw.score(user, item) - self.vbpca.score(user, item))

    def sd(self, user: Array, item: Array) -> Array:
        return self.predict(user, item)["sd"]

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        # The vectors order items much as VBPCA does, unless each item has a scale of its own.
        by_f = self.vbpca.vectors if self.vbpca.observation.shared_scale else self.vbpca
        lead: Ranker = self.draw or by_f
        depth = _SHORTLIST_PER_PLACE * max(n, _SHORT_LIST)
        return top_rescored(lead.top, self.score, user, items, seen, depth, n)

    def interest(self) -> Interest | None:
        if (interest := self.vbpca.interest()) is None:
            return None
        if (train := self.train.edges).kind == "votes":
            return Interest(interest.looks, expit)
        usual = self.cache.once("usual", lambda: (train.values.mean(), train.values.std()))
        return Interest(interest.looks, partial(liking, *usual))

    def similar(self, item: Array, n: int, shrinkage: float) -> Ranking:
        return self.vbpca.similar(item, n, shrinkage)

    def embedding(self) -> Embedding | None:
        return self.vbpca.embedding()

    def drawn(self, seed: int) -> Self:
        return replace(self, draw=self.vbpca.drawn(seed))

    def fold(self, seen: Interactions, hidden: Array) -> Self:
        return self.around(self.vbpca.fold(seen, hidden), seen)

    def around(self, folded: VBPCAScorer, seen: Interactions) -> Self:
        """Return the scorer of the users of `seen`, who have been `folded` into VBPCA."""
        return replace(self, vbpca=folded, history=residuals_of(folded, seen))

    def saved(self) -> Tree:
        return {
            "vbpca": self.vbpca.saved(),
            "train": None if self.history is self.train else saved_edges(self.train.edges),
            "errors": self.train.errors,
            "correction": self.correction and self.correction.saved(),
            "learned_on": self.learned_on,
        }

    @classmethod
    def restore(cls, record: Record, seen: Interactions, vbpca: VBPCAScorer) -> Self:
        edges = restored_training_edges(record, seen).without_passes(keep_ids=True)
        train = Residuals(edges, record.array("errors", len(edges)))
        return cls(
            vbpca=vbpca,
            train=train,
            history=residuals_of(vbpca, seen) if record["train"] else train,
            correction=record["correction"] and Correction.restore(record.part("correction")),
            learned_on=record["learned_on"],
        )
