"""What every fitted model does: ids in, ids out."""

import os
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions, Options, Schema
from gossamer.errors import GossamerError, require_count
from gossamer.estimators.inputs import history_for, known_codes, some_of
from gossamer.inference.graph import Edges
from gossamer.inference.ranking import Ranking, top_of_pairs
from gossamer.io import read_ids, read_pairs
from gossamer.threads import serial_blas

Cached = TypeVar("Cached")
_FACTS = "rank", "effective_rank", "k", "alpha", "damping", "popularity", "weight", "converged"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(ABC):
    """A fitted model.

    Attributes
    ----------
    settings
        The estimator that made it.
    seen : Interactions
        Its users with their edges, over all of its items.
    """

    settings: Any
    seen: Interactions
    # What depends on the items alone. A fold-in shares it, so one new user costs little.
    _shared: dict[str, Any] = field(default_factory=dict)

    @property
    def users(self) -> Ids:
        return self.seen.users

    @property
    def items(self) -> Ids:
        return self.seen.items

    @property
    def schema(self) -> Schema:
        """How the training data was read, and so how pairs, histories and candidates are."""
        return self.seen.schema

    def predict(self, pairs: Any) -> pd.DataFrame:
        """Predict the values of (user, item) pairs.

        Parameters
        ----------
        pairs : frame, list of (user, item), Interactions or path

        Returns
        -------
        pandas.DataFrame
            A row for each pair, in the order given: `user`, `item` and `mean`; where the model has
            them, `sd`, `probability` (of an upvote, or of any event) and a 90% interval from `low`
            to `high`; then `known_user` and `known_item`. The prior answers for an unknown id.
        """
        users, items = read_pairs(pairs, self.items, schema=self.schema)
        user, item = self.users.codes(users), self.items.codes(items)
        if len(user) and max(user.max(), item.max()) < 0:
            raise GossamerError(
                f"The ids do not match: the model knows none of these users ({some_of(users)}) "
                f"and none of these items ({some_of(items)}). Its users look like "
                f"{some_of(self.users)}, and its items like {some_of(self.items)}."
            )
        with serial_blas():
            columns = self._predict(user, item)
        flags = {"known_user": user >= 0, "known_item": item >= 0}
        return pd.DataFrame({"user": users.array, "item": items.array, **columns, **flags})

    def recommend(
        self,
        users: Any = None,
        n: int = 10,
        candidates: Any = None,
        *,
        explore: bool = False,
        seed: int = 0,
    ) -> pd.DataFrame:
        """List the best items that each user has not seen.

        Parameters
        ----------
        users : id or collection of ids, optional
            All users by default.
        n : int
            The length of a list. It is shorter if fewer items are left.
        candidates : collection of ids, frame or Path, optional
            The items to choose from. Those that the model does not know are left out.
        explore : bool
            Rank by one draw from the posterior instead of its mean (Thompson sampling).
        seed : int
            Of that draw.

        Returns
        -------
        pandas.DataFrame
            `user`, `rank` (from 1), `item` and `score`; for a Bayesian model also `sd`, the
            posterior standard deviation of the score.
        """
        require_count("n", n)
        advice = "Use fold_in, or --history, to recommend for new users."
        user = known_codes(self.users, users, "user", advice)
        item = self._matching(candidates, "candidates") if candidates is not None else None
        n = min(n, len(self.items) if item is None else len(item))
        if not n or not len(user):
            return self._table("user", self.users[user], "item", Ranking.empty(len(user), 0))
        seen = Edges.of(self.seen.matrix[user])
        with serial_blas():
            ranking = (self._drawn(seed) if explore else self)._top(user, item, seen, n)
            rows, places = np.nonzero(ranking.codes >= 0)
            spread = self._score_sd(user[rows], ranking.codes[rows, places])
        table = self._table("user", self.users[user], "item", ranking)
        return table if spread is None else table.assign(sd=spread)

    def similar_items(self, items: Any = None, n: int = 10) -> pd.DataFrame:
        """List the `n` nearest other items, by cosine, for some items or for all.

        Returns
        -------
        pandas.DataFrame
            `item`, `rank` (from 1), `similar_item` and `score`.
        """
        require_count("n", n)
        item = known_codes(self.items, items, "item", "")
        with serial_blas():
            ranking = self._similar(item, min(n, len(self.items)))
        return self._table("item", self.items[item], "similar_item", ranking)

    def fold_in(self, history: Any, hidden_items: Any = None, *, users: Any = None) -> Self:
        """Return a fit for new users. The items stay as they are.

        Parameters
        ----------
        history : Interactions, frame, list of rows, or path
            The new users' edges. Those to items that the model does not know are left out.
        hidden_items : collection of ids, optional
            Items that these users were not offered, so that a missing edge says nothing. Any edges
            to them are left out.
        users : collection of ids, optional
            More new users, who have no history. With neither, there is one, called "new".
        """
        seen, hidden = self._history(history, hidden_items, users)
        with serial_blas():
            return self._fold(seen, hidden)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to one netCDF file, which `gossamer.load` opens."""
        from gossamer.estimators.storage import save

        save(self, path)

    @property
    def reading_options(self) -> Options:
        """The options of `gossamer.read` under which a history means what the training data did."""
        return {"schema": self.schema}

    def summary(self) -> dict[str, Any]:
        """Return the model, the sizes, and what the fit chose or learned."""
        seen = self.seen
        sizes = {
            "kind": seen.kind,
            "users": seen.n_users,
            "items": seen.n_items,
            "edges": len(seen),
        }
        facts = {name: getattr(self, name) for name in _FACTS if hasattr(self, name)}
        return {"model": repr(self.settings), **sizes, **facts}

    def __repr__(self) -> str:
        facts = ", ".join(f"{name}={value}" for name, value in self.summary().items())
        return f"{type(self).__name__}({facts})"

    def _repr_html_(self) -> str:
        return str(pd.Series(self.summary()).to_frame().to_html(header=False))

    @abstractmethod
    def _predict(self, user: Array, item: Array) -> dict[str, Array]:
        """Return the columns of `predict` for coded pairs, with -1 for an unknown id."""

    @abstractmethod
    def _fold(self, seen: Interactions, hidden: Array) -> Self:
        """Return the fit for the users of `seen`; `hidden` is a mask of the items."""

    def _score(self, user: Array, item: Array) -> Array:
        """Return what `recommend` ranks by."""
        return self._predict(user, item)["mean"]

    def _score_sd(self, user: Array, item: Array) -> Array | None:
        return None

    def _top(self, user: Array, item: Array | None, seen: Edges, n: int) -> Ranking:
        """Rank the sorted codes `item`, or all items, for each of `user`."""
        return top_of_pairs(self._score, user, self._all_unless(item), seen, n)

    def _similar(self, item: Array, n: int) -> Ranking:
        raise GossamerError(f"{type(self.settings).__name__} has no notion of similar items.")

    def _drawn(self, seed: int) -> "Fit":
        """Return a fit that ranks by a draw from this one's posterior."""
        raise GossamerError(f"{type(self.settings).__name__} has no posterior to explore.")

    def _all_unless(self, item: Array | None) -> Array:
        return np.arange(len(self.items), dtype=np.int32) if item is None else item

    def _once(self, name: str, compute: Callable[[], Cached]) -> Cached:
        if name not in self._shared:
            self._shared[name] = compute()
        result: Cached = self._shared[name]
        return result

    def _matching(self, items: Any, role: str) -> Array:
        items = read_ids(items, "item", self.items, schema=self.schema)
        codes = self.items.codes(items)
        if len(codes) and codes.max() < 0:
            raise GossamerError(
                f"The ids do not match: the model knows none of the {role} ({some_of(items)}). "
                f"Its items look like {some_of(self.items)}."
            )
        return np.unique(codes[codes >= 0])

    def _history(self, history: Any, hidden_items: Any, users: Any) -> tuple[Interactions, Array]:
        hidden = np.zeros(len(self.items), bool)
        if hidden_items is not None:
            hidden[self._matching(hidden_items, "hidden items")] = True
        if hidden.all():
            raise GossamerError("Every item is hidden, so no history can say anything.")
        seen, unknown = history_for(self.seen, history, hidden, users)
        if unknown is not None:
            warnings.warn(
                f"The model knows none of the history's items ({some_of(unknown)}), so it answers "
                f"from the prior. Its items look like {some_of(self.items)}.",
                stacklevel=3,
            )
        return seen, hidden

    def _table(self, owner: str, owners: Array, listed: str, ranking: Ranking) -> pd.DataFrame:
        filled = ranking.codes >= 0
        lengths, ranks = filled.sum(axis=1), np.arange(1, filled.shape[1] + 1)
        columns = {
            owner: np.repeat(owners, lengths),
            "rank": np.broadcast_to(ranks, filled.shape)[filled],
            listed: self.items[ranking.codes[filled]],
            "score": ranking.scores[filled],
        }
        return pd.DataFrame(columns, copy=False)
