"""What every fitted model does: ids in, ids out."""

import dataclasses
import os
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from numbers import Real
from operator import attrgetter
from typing import Any, Generic, Literal, Self, TypeVar

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import DataLike, Ids, IdsLike, Interactions, Options, Schema, TableLike
from gossamer.data.events import as_seconds
from gossamer.data.ledger import Ledger
from gossamer.data.tables.matrices import is_matrix
from gossamer.errors import GossamerError, require_choice, require_count
from gossamer.inference.ranking import Ranking
from gossamer.io.archive import write_archive
from gossamer.io.reader import read_timed_pairs
from gossamer.serving import lists
from gossamer.serving.caps import Cap, CapLike
from gossamer.serving.choices import Choices, choose, met_by
from gossamer.serving.covariates import read_covariates
from gossamer.serving.growth import calendar_forecast
from gossamer.serving.history import hidden_mask, read_history
from gossamer.serving.intervals import score_intervals
from gossamer.serving.lists import Lists, ranking_table
from gossamer.serving.lookup import Asked, some_of
from gossamer.serving.propensity import PropensityRanker
from gossamer.serving.scorer import Prediction, Ranker, Scorer
from gossamer.serving.vectors import LabelledVectors, Vectors
from gossamer.stored import Stored, to_tree
from gossamer.threads import serial_blas

Held_co = TypeVar("Held_co", bound=Scorer, covariant=True)
Answer = Callable[[Prediction], dict[Any, Array]]
Order = Literal["interest", "value"]

SHRINKAGE = 10.0  # users; `experiments.benchmarks.serving` compares others on validation splits


def from_scorer(path: str) -> Any:
    """Return a property of a fit that shows an attribute of its scorer."""
    return property(attrgetter(f"scorer.{path}"))


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Stored, Generic[Held_co]):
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

    def predict(self, pairs: DataLike, *, horizon: str | timedelta | None = None) -> pd.DataFrame:
        """Predict the values of (user, item) pairs.

        Parameters
        ----------
        pairs : frame, list of (user, item), Interactions or path
            A blend of a log's votes or ratings uses a column of times. Without one, it is now.
        horizon : str or timedelta, optional
            Such as "14d". For a blend of a log with times, give only the `probability` of an event
            in so long after the log's end, and the chance that the user is `active` at all.

        Returns
        -------
        pandas.DataFrame
            A row for each pair, in the order given: `user`, `item` and `mean`; where the model has
            them, `sd`, `probability` (of an upvote, or of any event) and a 90% interval from `low`
            to `high`; then `known_user` and `known_item`. The prior answers for an unknown id.
        """
        if horizon is None:
            return self._by_pair(pairs, lambda prediction: prediction.columns())
        seconds = as_seconds(horizon)
        return self._by_pair(pairs, lambda prediction: prediction.within(seconds))

    def intervals(self, pairs: DataLike) -> pd.DataFrame:
        """Say how sure the scores of some pairs are: their log odds, expected values or rates.

        The first call runs short Gibbs chains, which takes a few times as long as the fit did.

        Parameters
        ----------
        pairs : frame, list of (user, item), Interactions or path
            Such as the table from `recommend`.

        Returns
        -------
        pandas.DataFrame
            `user`, `item` and the `score` that lists are ordered by; `score_sd`, its expected
            distance from the truth as a root mean square; a 90% interval for the truth from
            `score_low` to `score_high`; then `known_user` and `known_item`.
        """
        return self._by_pair(pairs, score_intervals)

    def _by_pair(self, pairs: DataLike, answer: Answer) -> pd.DataFrame:
        timed = self.scorer.timed
        users, items, time = read_timed_pairs(pairs, self.items, timed, schema=self.schema)
        user, item = self.users.codes(users), self.items.codes(items)
        if len(user) and max(user.max(), item.max()) < 0:
            raise GossamerError(
                f"The ids do not match: the model knows none of these users ({some_of(users)}) "
                f"and none of these items ({some_of(items)}). Its users look like "
                f"{some_of(self.users)}, and its items like {some_of(self.items)}."
            )
        with serial_blas():
            columns = answer(self.scorer.prediction(user, item, time))
        flags = {"known_user": user >= 0, "known_item": item >= 0}
        return pd.DataFrame({"user": users.array, "item": items.array, **columns, **flags})

    def recommend(
        self,
        users: IdsLike | None = None,
        n: int = 10,
        candidates: IdsLike | DataLike | None = None,
        *,
        exclude: IdsLike | DataLike | None = None,
        cap: CapLike | None = None,
        repeats: bool | None = None,
        by: Order = "interest",
        explore: bool = False,
        seed: int = 0,
    ) -> pd.DataFrame:
        """List the best items that each user has not seen.

        Parameters
        ----------
        users : id or collection of ids, optional
            By default all users, or those of a table of `candidates`. One that the model does not
            know gets the list for a newcomer.
        n : int
            The length of a list. It is shorter if fewer items are left.
        candidates, exclude : collection of ids, table or Path, optional
            The items to choose from, and those to leave out. Ids hold for all users, and a table
            of (user, item) pairs for each user their own. Unknown items are never listed.
        cap : tuple, optional
            ``("category", 2)`` lists at most two items for each value of that item covariate. In
            place of its name, give a Series or a dict by item, or a table or a path and a column.
            An item with several values, as in "a|b", counts for each; one with none is free.
        repeats : bool, optional
            Whether a list may hold items that the user has seen. By default the model decides.
        by : {"interest", "value"}
            For ratings and votes, "interest" weighs whether a user would look at an item as well
            as whether they would like it, and "value" ranks by the predicted value alone.
        explore : bool
            Rank by one draw from the posterior instead of its mean (Thompson sampling).
        seed : int
            Of that draw.

        Returns
        -------
        pandas.DataFrame
            `user`, `rank` (from 1), `item`, `score` and, last, `known_user`. Lists by interest
            also have the `mean` of `predict`, and those of a Bayesian model its `sd`.
        """
        require_count("n", n)
        asked, choices = choose(self.seen, users, candidates, exclude, self._repeats(repeats))
        limit = None if cap is None else Cap.read(cap, self.seen, self.scorer.cache)

        def listed(fit: Self, user: Array, choices: Choices) -> Lists:
            return lists.best(fit.scorer, fit._ranker(by, explore, seed), user, choices, limit, n)

        known = asked.codes >= 0
        with serial_blas():
            if known.all():
                found = listed(self, asked.codes, choices)
            else:
                old, new = np.flatnonzero(known), np.flatnonzero(~known)
                found = listed(self._newcomer, np.zeros(len(new), np.int32), choices.of_users(new))
                if len(old):
                    others = listed(self, asked.codes[old], choices.of_users(old))
                    found = lists.interleaved([found, others], [new, old])
        return found.table("user", asked, "item", self.items)

    def audience(
        self,
        items: IdsLike | None,
        n: int = 10,
        *,
        repeats: bool | None = None,
        by: Order = "interest",
    ) -> pd.DataFrame:
        """List the `n` users who score each of some items highest, of those who have not seen it.

        `repeats` and `by` are as in `recommend`. The prior answers for an unknown item.

        Returns
        -------
        pandas.DataFrame
            `item`, `rank` (from 1), `user`, `score` and `known_item`.
        """
        require_count("n", n)
        asked = Asked.among(self.items, items, "item")
        met = met_by(self.seen, asked.codes, self._repeats(repeats))
        with serial_blas():
            found = lists.audience(self._ranker(by, False, 0), asked.codes, met, n)
        return found.table("item", asked, "user", self.users)

    def _repeats(self, wanted: bool | None) -> bool:
        require_choice("repeats", wanted, (None, True, False))
        return self.scorer.repeats if wanted is None else wanted

    def _ranker(self, by: Order, explore: bool, seed: int) -> Ranker:
        require_choice("by", by, ("interest", "value"))
        if (ranker := self.scorer.drawn(seed) if explore else self.scorer) is None:
            raise GossamerError(f"{type(self.settings).__name__} has no posterior to explore.")
        propensity = self.scorer.propensity() if by == "interest" else None
        return ranker if propensity is None else PropensityRanker(ranker, *propensity)

    @cached_property
    def _newcomer(self) -> Self:
        return self.fold_in(None)

    def similar_items(
        self,
        items: IdsLike | None = None,
        n: int = 10,
        candidates: IdsLike | DataLike | None = None,
        *,
        exclude: IdsLike | DataLike | None = None,
        cap: CapLike | None = None,
        shrinkage: float = SHRINKAGE,
    ) -> pd.DataFrame:
        """List the `n` nearest other items, for some items or for all.

        The score is a cosine, as if each item had `shrinkage` more users who met nothing else.
        That keeps out items whose likeness rests on a user or two. With 0, it is the plain cosine.

        `candidates`, `exclude` and `cap` are as in `recommend`. A table of pairs has the columns
        `item` and `similar_item`.

        Returns
        -------
        pandas.DataFrame
            `item`, `rank` (from 1), `similar_item` and `score`.
        """
        require_count("n", n)
        if not (isinstance(shrinkage, Real) and 0 <= shrinkage < np.inf):
            raise GossamerError(f"shrinkage must be a number of at least 0, not {shrinkage!r}.")
        asked, choices = choose(self.seen, items, candidates, exclude, True, "item")
        limit = None if cap is None else Cap.read(cap, self.seen, self.scorer.cache)

        def top(rows: Array | slice, depth: int) -> Ranking:
            if (found := self.scorer.similar(asked.codes[rows], depth, shrinkage)) is None:
                name = type(self.settings).__name__
                raise GossamerError(f"{name} has no notion of similar items.")
            return found

        with serial_blas():
            if candidates is None and exclude is None and cap is None:
                ranking = top(slice(None), min(n, len(self.items)))
            else:
                ranking = lists.sifted(top, choices, limit, n)
        return ranking_table(ranking, "item", asked.labels, "similar_item", self.items)

    @property
    def vectors(self) -> LabelledVectors:
        """The `users` and `items` as vectors, for an outside index that searches by inner product.

        Their dot product is the `score` of `recommend` with ``by="value"``; for a table, it is the
        cell's standard score, and for an ordinal fit the rating's latent value. A blend gives the
        vectors that find the candidates for it to rank.
        """
        with serial_blas():
            if (embedding := self.scorer.embedding()) is None:
                raise GossamerError(f"This {type(self.settings).__name__} fit has no vectors.")
            exposure = getattr(self.scorer.propensity(), "exposure", None)
        vectors = LabelledVectors.of(embedding, self.seen)
        if isinstance(exposure, Vectors):
            return vectors._replace(looks=LabelledVectors.of(exposure, self.seen))
        return vectors

    def fold_in(
        self,
        history: DataLike | None,
        hidden_items: IdsLike | None = None,
        *,
        users: IdsLike | None = None,
        replace: bool = False,
        user_covariates: TableLike | None = None,
    ) -> Self:
        """Return a fit for some new or returning users. The items stay as they are.

        Parameters
        ----------
        history : Interactions, frame, list of rows, matrix or path
            The users' new edges. Those to items that the model does not know are left out. The rows
            of a matrix have no ids, and so are all new users, as are rows of a table like the one
            fitted that are only numbered from 0.
        hidden_items : collection of ids, optional
            Items that these users were not offered, so that a missing edge says nothing. Any edges
            to them are left out.
        users : collection of ids, optional
            More users, who have no new edges. With neither, there is one, called "new".
        replace : bool
            Forget the edges that this fit has for these users. By default the history adds to
            them: counts and weights add up, and a new vote or rating takes the old one's place.
        user_covariates : frame or path, optional
            Describes the users, as it did in `fit`.
        """
        hidden = hidden_mask(self.seen, hidden_items)
        fit = self._newcomer if is_matrix(history) else self
        seen = read_history(fit.seen, history, hidden, users, replace)
        if (kept := self.seen.ledger.covariates[1]) is not None:  # for caps
            seen = dataclasses.replace(seen, ledger=Ledger(covariates=(None, kept)))
        fit = self._newcomer if seen.original and seen.original.numbered else fit
        table = read_covariates(user_covariates, "user", seen)
        with serial_blas():
            return type(self)(self.settings, seen, fit._folded(seen, hidden, table))

    def _folded(self, seen: Interactions, hidden: Array, table: pd.DataFrame | None) -> Held_co:
        if not self.scorer.covariates[0]:
            if table is not None:
                raise GossamerError("The model was fitted without user covariates.")
            return self.scorer.fold(seen, hidden)
        earlier = self.users.codes(seen.users)
        if table is not None:  # a returning user keeps their covariates, unless it has their row
            earlier[np.isin(np.arange(seen.n_users), seen.users.codes(table.index))] = -1
        return self.scorer.fold_described(seen, hidden, table, earlier)

    def forecast(self, *, horizon: str | timedelta) -> Any:
        """Forecast a log's users, items and edges a `horizon`, such as "90d", after its end.

        Returns
        -------
        CalendarForecast
            Each count has a `mean`, and a 90% interval from `low` to `high` that back-tests on the
            log's own past have set.
        """
        return calendar_forecast(self.seen, as_seconds(horizon))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fit to one netCDF file, which `gossamer.load` opens."""
        write_archive({"model": self.settings.name, "fit": to_tree(self)}, path)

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
