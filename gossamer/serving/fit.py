"""What every fitted model does: ids in, ids out."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Generic, Self, TypeVar

import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions, Options, Schema
from gossamer.errors import GossamerError, require_count
from gossamer.io import read_pairs
from gossamer.io.archive import write_archive
from gossamer.serving.lists import ranking_table, recommendations
from gossamer.serving.lookup import hidden_mask, known_codes, matching_items, read_history, some_of
from gossamer.serving.scorer import Scorer
from gossamer.serving.storage import saved_edges
from gossamer.threads import serial_blas

Held_co = TypeVar("Held_co", bound=Scorer, covariant=True)


def held(path: str) -> Any:
    """Return a property of a fit that shows an attribute of its scorer."""
    return property(attrgetter(f"scorer.{path}"))


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Generic[Held_co]):
    """A fitted model.

    Attributes
    ----------
    settings
        The estimator that made it.
    seen : Interactions
        Its users with their edges, over all of its items.
    scorer : Scorer
        Its parameters.
    """

    settings: Any
    seen: Interactions
    scorer: Held_co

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

    @property
    def zero(self) -> str | None:
        """What a vote of 0 meant in the training data, and so means in a history."""
        return self.schema.zero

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
        return self._by_pair(pairs, self.scorer.predict)

    def _by_pair(
        self, pairs: Any, answer: Callable[[Array, Array], dict[str, Array]]
    ) -> pd.DataFrame:
        users, items = read_pairs(pairs, self.items, schema=self.schema)
        user, item = self.users.codes(users), self.items.codes(items)
        if len(user) and max(user.max(), item.max()) < 0:
            raise GossamerError(
                f"The ids do not match: the model knows none of these users ({some_of(users)}) "
                f"and none of these items ({some_of(items)}). Its users look like "
                f"{some_of(self.users)}, and its items like {some_of(self.items)}."
            )
        with serial_blas():
            columns = answer(user, item)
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
            `user`, `rank` (from 1), `item` and `score`; for a Bayesian model also `sd`, as
            in `predict`. The fit's `intervals` of this table say how sure its scores are.
        """
        require_count("n", n)
        advice = "Use fold_in, or --history, to recommend for new users."
        user = known_codes(self.users, users, "user", advice)
        items = None if candidates is None else matching_items(self.seen, candidates, "candidates")
        with serial_blas():
            if (ranker := self.scorer.drawn(seed) if explore else self.scorer) is None:
                raise GossamerError(f"{type(self.settings).__name__} has no posterior to explore.")
            return recommendations(self.scorer, ranker, self.seen, user, items, n)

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
            ranking = self.scorer.similar(item, min(n, len(self.items)))
        if ranking is None:
            raise GossamerError(f"{type(self.settings).__name__} has no notion of similar items.")
        return ranking_table(ranking, "item", self.items[item], "similar_item", self.items)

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
        hidden = hidden_mask(self.seen, hidden_items)
        seen = read_history(self.seen, history, hidden, users)
        with serial_blas():
            return type(self)(self.settings, seen, self.scorer.fold(seen, hidden))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to one netCDF file, which `gossamer.load` opens."""
        model = {"model": self.settings.name, "settings": self.settings.saved()}
        write_archive(model | {"seen": saved_edges(self.seen), "scorer": self.scorer.saved()}, path)

    @property
    def reading_options(self) -> Options:
        """The options of `gossamer.read` under which a history means what the training data did."""
        return {"schema": self.schema}

    def summary(self) -> dict[str, Any]:
        """Return the model, the sizes, and what the fit chose or learned."""
        sizes = {"users": len(self.users), "items": len(self.items), "edges": len(self.seen)}
        return {
            "model": repr(self.settings),
            "kind": self.seen.kind,
            **sizes,
            **self.scorer.facts(),
        }

    def __repr__(self) -> str:
        facts = ", ".join(f"{name}={value}" for name, value in self.summary().items())
        return f"{type(self).__name__}({facts})"

    def _repr_html_(self) -> str:
        return str(pd.Series(self.summary()).to_frame().to_html(header=False))
