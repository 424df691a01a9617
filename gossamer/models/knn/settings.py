"""The settings of exact sparse k-NN, and their validation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal

import numpy as np

from gossamer import metrics
from gossamer.data import DataLike, Interactions
from gossamer.errors import GossamerError, require_choice, require_count
from gossamer.inference.holdouts import by_edges
from gossamer.inference.inputs import refuse_options, require_values, training_data
from gossamer.inference.validation import Validation, coordinate_search
from gossamer.models.knn.fit import NeighbourFit
from gossamer.models.knn.implicit import ImplicitScorer
from gossamer.models.knn.scorer import NeighbourScorer
from gossamer.models.knn.values import ValueScorer
from gossamer.progress import task
from gossamer.serving.settings import Settings

Setting = float | Literal["auto"] | None
PAPER = {"k": 51, "alpha": 1.0, "damping": 0.0}
_UNVALIDATED = {"k": 100, "alpha": 1.0, "damping": 0.5, "popularity": 0.0}
_GRIDS: dict[str, Sequence[float]] = {
    "alpha": (0.5, 1.0, 1.5, 2.0, 3.0, 4.0),
    "popularity": (-0.2, -0.1, 0.0, 0.1, 0.25, 0.5),
    "k": (25, 50, 100, 200, 400),
    "damping": (0.0, 0.5, 1.0),
}
_MOST_NEIGHBOURS = 40_000_000  # in the table of a validated k
# More edges, or more predictions in a cross-validation, would cost time and change no choice.
_FOLDS, _ENOUGH_QUERIES = 10, 30_000


@dataclass(frozen=True, repr=False)
class ItemKNN(Settings):
    """Exact nearest neighbours by cosine similarity.

    For votes and ratings, the defaults are the rule of Klapuri et al., and `ItemKNN.tuned()` adds
    what they propose. For counts and binary data, an item scores the sum of its similarities to
    the user's items, and settings that are None are validated. "auto" validates on any data.

    Parameters
    ----------
    k : int, sequence of int or "auto", optional
        The neighbours: 51 for votes and ratings. Several values are predicted in one pass.
    alpha : float or "auto", optional
        The power on the cosine.
    damping : float or "auto", optional
        In a cosine, a user counts degree ** -damping, so that busy users count less.
    popularity : float or "auto", optional
        For counts and binary data: scores are multiplied by the item's degree to this power.
    by : {"item", "user"}
        Whether the neighbours are items that the user met, or users who met the item.
    fallback : bool
        For votes and ratings: where no neighbour has any similarity, predict from the other
        direction, with equal weights. The paper predicts the item's mean, or an upvote.
    """

    k: int | Sequence[int] | Literal["auto"] | None = None
    alpha: Setting = None
    damping: Setting = None
    popularity: Setting = None
    by: Literal["item", "user"] = "item"
    fallback: bool = False

    name: ClassVar = "knn"

    def __post_init__(self) -> None:
        require_choice("by", self.by, ("item", "user"))
        if isinstance(self.k, list | tuple | range | np.ndarray):
            object.__setattr__(self, "k", tuple(self.k))
        if self.k not in (None, "auto"):
            for k in self.k if isinstance(self.k, tuple) and self.k else [self.k]:
                require_count("k", k)
        for name, low, high in (("alpha", 0, 20), ("damping", 0, 2), ("popularity", -2, 2)):
            value = getattr(self, name)
            if value not in (None, "auto") and (isinstance(value, str) or not low <= value <= high):
                raise GossamerError(
                    f'{name} must be "auto" or from {low} to {high}, not {value!r}.'
                )

    @classmethod
    def tuned(cls, **changes: Any) -> "ItemKNN":
        """Return k-NN with the fallback, and with `alpha` and `damping` cross-validated."""
        return replace(cls(alpha="auto", damping="auto", fallback=True), **changes)

    def fit(self, data: DataLike, seed: int = 0, **others: object) -> NeighbourFit:
        """Fit the model. The `seed` only draws the split that validates settings."""
        refuse_options(self, others)
        data = training_data(data, seed)
        chosen = self.validated(data, seed) if data.implicit else self._for_values(data, seed)
        return NeighbourFit(self, data, self.scorer(data, data, chosen))

    def scorer(
        self, train: Interactions, seen: Interactions, chosen: dict[str, Any]
    ) -> NeighbourScorer:
        """Return the scorer for the users of `seen`, given a number for each open setting."""
        given = {"train": train, "seen": seen, "by_item": self.by == "item", **chosen}
        if train.implicit:
            return ImplicitScorer(**given)
        return ValueScorer(**given, fallback=self.fallback)

    def validated(self, data: Interactions, seed: int) -> dict[str, Any]:
        """Return the settings for counts or binary data, with the open ones chosen by NDCG."""
        return self.validation(data, seed)[0]

    def validation(
        self, data: Interactions, seed: int
    ) -> tuple[dict[str, Any], NeighbourScorer | None]:
        """Return those, and their scorer of the first holdout by users if that was fitted."""
        if isinstance(self.k, tuple):
            raise GossamerError(f"Several k need votes or ratings, but the data holds {data.kind}.")
        given = {name: getattr(self, name) for name in _GRIDS}
        grids = {name: _GRIDS[name] for name in given if given[name] in (None, "auto")}
        start: dict[str, Any] = given | {name: _UNVALIDATED[name] for name in grids}
        if "k" in grids:
            vertices = data.n_items if self.by == "item" else data.n_users
            grids["k"] = [k for k in grids["k"] if k * vertices <= _MOST_NEIGHBOURS] or [25]
            start["k"] = min(start["k"], grids["k"][-1])
        if not grids or (check := Validation.within(data, seed)) is None:
            return start, None
        scorer = self.scorer(check.train, check.lookup, start)
        if "k" in grids and isinstance(scorer, ImplicitScorer) and scorer.by_item:
            scorer.nearest_items(int(grids["k"][-1]))  # one search then serves every k
        chosen = check.tuned("validating k-NN", scorer, grids, start)
        return chosen, replace(scorer, **chosen)

    def _for_values(self, data: Interactions, seed: int) -> dict[str, Any]:
        if self.popularity is not None:
            raise GossamerError(f"popularity needs counts or binary data, not {data.kind}.")
        require_values(data, "ItemKNN")
        given = {name: getattr(self, name) for name in PAPER}
        start: dict[str, Any] = {
            name: PAPER[name] if given[name] in (None, "auto") else given[name] for name in given
        }
        grids = {name: _GRIDS[name] for name in given if given[name] == "auto"}
        if "k" in grids:
            grids["k"] = (11, 25, 51, 101, 201)
        return self._cross_validated(data, seed, grids, start) if grids else start

    def _cross_validated(
        self, data: Interactions, seed: int, grids: dict[str, Any], start: dict[str, Any]
    ) -> dict[str, Any]:
        """Minimise the squared error over as many of ten folds as give enough predictions."""
        valued = data.without_passes(keep_ids=True)
        if len(valued) < 10 * _FOLDS:
            return start
        needed = _ENOUGH_QUERIES * _FOLDS / len(valued)
        splits = by_edges(valued, seed, min(needed, 1) / _FOLDS, min(int(np.ceil(needed)), _FOLDS))
        folds = [(self.scorer(one.train, one.train, start), one.heldout) for one in splits]
        truth = np.concatenate([held.values for _, held in folds])

        def score(**settings: Any) -> float:
            advance()
            means = [
                replace(fit, **settings).score(held.user_codes, held.item_codes)
                for fit, held in folds
            ]
            return -metrics.rmse(truth, np.concatenate(means))

        with task("validating k-NN") as advance:
            return coordinate_search(score, grids, start)
