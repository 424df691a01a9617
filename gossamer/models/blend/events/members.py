"""The members of a blend of events, and their signals. To add one, name a function in `SOURCES`.

A function gets known pairs, none twice and each user's together, and returns named numbers for
each. They should mean the same in a sample of the users, because that is where they are learned.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.models.blend.network import Signals
from gossamer.models.blend.signals.content import Content
from gossamer.models.blend.signals.nmf import NMFMember
from gossamer.models.blend.signals.order import OrderFeatures
from gossamer.models.blend.signals.time import TimeFeatures
from gossamer.models.graph_filter.scorer import FilterScorer
from gossamer.models.graph_filter.settings import GraphFilter
from gossamer.models.knn.implicit import ImplicitScorer
from gossamer.models.knn.scorer import NeighbourScorer
from gossamer.models.knn.settings import ItemKNN
from gossamer.models.nmf.scorer import NMFScorer
from gossamer.models.nmf.settings import SparseNMF
from gossamer.serving.scorer import Ranker
from gossamer.stored import Stored

Chosen = tuple[dict[str, Any], dict[str, Any]]
Fitted = tuple[NeighbourScorer | None, FilterScorer | None]
UNFITTED: Fitted = None, None


def distinct(codes: Array) -> Array:
    """Sort each row of item codes, with -1 in place of a repeat."""
    codes = np.sort(codes, axis=1)
    codes[:, 1:][codes[:, 1:] == codes[:, :-1]] = -1
    return codes


@dataclass(frozen=True, eq=False)
class Members(Stored):
    """All that is fitted to the edges."""

    nmf: NMFMember
    knn: ImplicitScorer
    filter: FilterScorer
    content: Content
    time: TimeFeatures | None = None
    order: OrderFeatures | None = None

    @property
    def train(self) -> Interactions:
        return self.content.train

    @property
    def seen(self) -> Interactions:
        return self.content.seen

    @property
    def rankers(self) -> dict[str, Ranker]:
        """The quickest to serve come first."""
        members: dict[str, Ranker] = {"knn": self.knn, "filter": self.filter, "nmf": self.nmf}
        later = {"time": self.time, "order": self.order}
        return members | {name: one for name, one in later.items() if one}

    @property
    def lead(self) -> str:
        """Whose lists are the cheapest that, at a few times the length, hold what a blend lists."""
        return "time" if self.time else "order" if self.order else "knn"

    @property
    def repeats(self) -> bool:
        foreseeing = self.time or self.order
        return foreseeing is not None and foreseeing.repeat_share > 0

    def measured(self, user: Array, item: Array, sources: Sequence[str]) -> Signals:
        """Return all the signals of some sources, under names such as "knn.score"."""
        return {
            f"{source}.{name}": values
            for source in sources
            for name, values in SOURCES[source](self, user, item).items()
        }

    @property
    def chosen(self) -> Chosen:
        """The settings that validation chose for k-NN and for the filter."""
        return (
            {name: getattr(self.knn, name) for name in ("k", "alpha", "damping", "popularity")},
            {name: getattr(self.filter, name) for name in ("ridge", "popularity")},
        )

    def fold(self, seen: Interactions, hidden: Array, content: Content | None = None) -> Self:
        """Return the members for the users of `seen`, with their `content` if not that by id."""
        return replace(
            self,
            nmf=self.nmf.fold(seen, hidden),
            knn=self.knn.fold(seen, hidden),
            filter=self.filter.fold(seen, hidden),
            content=content or self.content.fold(seen),
            time=self.time and self.time.fold(seen),
            order=self.order and self.order.fold(seen),
        )

    @property
    def user_degrees(self) -> Array:
        return self.content.user_degrees

    @property
    def item_shares(self) -> Array:
        return self.content.item_shares

    def cold_odds(self, user: Array, item: Array) -> Array:
        """Return the odds of pairs in which the user or the item has no edge."""
        if self.time:
            return self.content.odds(user, item, self.time.item_shares, self.time.visits_per_user)
        if self.order:
            return self.content.odds(user, item, self.order.item_shares, self.order.basket_size)
        return self.content.odds(user, item, self.item_shares)


def _degrees(members: Members, user: Array, item: Array) -> Signals:
    return {"user": members.user_degrees[user], "item": members.item_shares[item]}


SOURCES: dict[str, Callable[[Members, Array, Array], Signals]] = {
    "degrees": _degrees,
    "nmf": lambda members, *pairs: {"score": members.nmf.score(*pairs)},
    "filter": lambda members, *pairs: members.filter.signals(*pairs),
    "knn": lambda members, *pairs: members.knn.signals(*pairs),
    "covariates": lambda members, *pairs: members.content.signals(*pairs),
    "time": lambda members, *pairs: members.time.signals(*pairs) if members.time else {},
    "order": lambda members, *pairs: members.order.signals(*pairs) if members.order else {},
}


class MemberSettings(NamedTuple):
    nmf: SparseNMF
    knn: ItemKNN
    filter: GraphFilter

    def validation(self, data: Interactions, seed: int) -> tuple[Chosen, Fitted]:
        """Return the settings, and what was fitted to the first holdout by users to choose them."""
        knn, graph_filter = self.knn.validation(data, seed), self.filter.validation(data, seed)
        return (knn[0], graph_filter[0]), (knn[1], graph_filter[1])

    def members(
        self, nmf: NMFScorer, content: Content, chosen: Chosen, seed: int, fitted: Fitted = UNFITTED
    ) -> Members:
        train = content.train
        knn = fitted[0] or self.knn.scorer(train, train, chosen[0])
        assert isinstance(knn, ImplicitScorer)
        graph_filter = fitted[1] or self.filter.scorer(train, chosen[1], seed)
        return Members(NMFMember.of(nmf, train, train), knn, graph_filter, content)
