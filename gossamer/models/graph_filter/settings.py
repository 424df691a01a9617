"""The graph filter's settings, and their validation."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from gossamer.data import DataLike, Interactions
from gossamer.errors import GossamerError, require_count
from gossamer.inference.graph import Edges
from gossamer.inference.inputs import refuse_options, training_data
from gossamer.inference.validation import Validation
from gossamer.models.graph_filter.scorer import FilterScorer
from gossamer.models.graph_filter.spectrum import Spectrum, normalised
from gossamer.serving.fit import Fit, from_scorer
from gossamer.serving.settings import Settings

# More vectors than this changed no validation score. A huge graph gets as many as fit in _STORED.
_MOST_RANK, _LEAST_RANK, _STORED = 256, 16, 10**8
_UNVALIDATED = {"ridge": 2.0, "popularity": 0.15}
_GRIDS = {
    "ridge": (0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 64.0, 256.0),
    "popularity": (-0.15, 0.0, 0.15, 0.3, 0.5, 0.75),
}


class FilterFit(Fit[FilterScorer]):
    """A fitted graph filter. `ridge` and `popularity` are the values in use."""

    ridge = from_scorer("ridge")
    popularity = from_scorer("popularity")


@dataclass(frozen=True, repr=False)
class GraphFilter(Settings):
    """Smooth each user's history over the graph: nearly a ridge regression of items on items.

    It takes two sparse products and the leading singular vectors, and never forms an items x items
    matrix. A new user needs no fitting. Settings that are None are chosen from the data. Votes and
    ratings are fitted as binary data: who met what.

    Parameters
    ----------
    rank : int, optional
        The number of singular vectors: up to 256, and a quarter of the users or items.
    ridge : float, optional
        In units of the last eigenvalue. A high one leaves a count of the paths to an item, and a
        low one takes out more of what broad tastes explain.
    popularity : float, optional
        Scores are multiplied by the item's share of the users to this power.
    """

    rank: int | None = None
    ridge: float | None = None
    popularity: float | None = None

    name: ClassVar = "graph-filter"

    def __post_init__(self) -> None:
        if self.rank is not None:
            require_count("rank", self.rank)
        for name, low, high in (("ridge", 0.01, 10**6), ("popularity", -2, 2)):
            value = getattr(self, name)
            if value is not None and (isinstance(value, str) or not low <= value <= high):
                raise GossamerError(f"{name} must be from {low} to {high}, not {value!r}.")

    def fit(self, data: DataLike, seed: int = 0, **others: object) -> FilterFit:
        """Fit the model. The `seed` starts the singular vectors, and draws the validation split."""
        refuse_options(self, others)
        data = training_data(data, seed, "events")
        data = data if data.implicit else data.binary()
        return FilterFit(self, data, self.scorer(data, self.validated(data, seed), seed))

    def scorer(self, train: Interactions, chosen: dict[str, Any], seed: int) -> FilterScorer:
        """Find the singular vectors of `train`, given a number for each open setting."""
        sides = train.n_users, train.n_items
        room = max(_STORED // max(sides), _LEAST_RANK)
        rank = self.rank or max(min(_MOST_RANK, min(sides) // 4, room), 1)
        spectrum = Spectrum.of(normalised(Edges.of(train.matrix)), rank, seed)
        return FilterScorer(train=train, seen=train, spectrum=spectrum, **chosen)

    def validated(self, data: Interactions, seed: int) -> dict[str, Any]:
        """Return the ridge and the popularity, with the open ones chosen by NDCG."""
        return self.validation(data, seed)[0]

    def validation(
        self, data: Interactions, seed: int
    ) -> tuple[dict[str, Any], FilterScorer | None]:
        """Return those, and their scorer of the first holdout by users if that was fitted."""
        given = {name: getattr(self, name) for name in _GRIDS}
        grids = {name: _GRIDS[name] for name in given if given[name] is None}
        start = given | {name: _UNVALIDATED[name] for name in grids}
        if not grids or (check := Validation.within(data, seed)) is None:
            return start, None
        scorer = replace(self.scorer(check.train, start, seed), seen=check.lookup)
        chosen = check.tuned("validating the filter", scorer, grids, start)
        return chosen, replace(scorer, **chosen)
