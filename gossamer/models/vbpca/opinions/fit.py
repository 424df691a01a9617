"""What a VBPCA fit says about the people who vote."""

from typing import TYPE_CHECKING

import pandas as pd

from gossamer.data import DataLike, IdsLike, Interactions
from gossamer.errors import GossamerError, require_count
from gossamer.models.vbpca.scorer import VBPCAScorer
from gossamer.serving.bayesian.fit import BayesianFit
from gossamer.serving.choices import choose
from gossamer.serving.lists import Lists
from gossamer.threads import serial_blas

if TYPE_CHECKING:
    from gossamer.models.vbpca.opinions.groups import Groups
    from gossamer.models.vbpca.opinions.ideal_points import IdealPoints, PositionDraws

DRAWS = 300


class OpinionsFit(BayesianFit[VBPCAScorer]):
    """The part of `VBPCAFit` that places users, groups them, and chooses what to ask them."""

    def _require_train(self) -> Interactions:
        if self.scorer.train is None:
            raise GossamerError(
                "This needs the training data, which this model's file does not hold. Use the "
                "fit that it was folded in from."
            )
        return self.scorer.train

    def _require_stock(self, action: str) -> None:
        if self.scorer is not self.scorer.stock:
            raise GossamerError(
                f"This would {action} by the stock likelihood, and not by your model. If that will "
                "do, use the fit that you refined."
            )

    def _position_draws(self, dimensions: int, draws: int, seed: int) -> "PositionDraws":
        from gossamer.models.vbpca.opinions.ideal_points import position_draws

        self._require_stock("place users")
        train = self._require_train()
        return position_draws(train, self.seen, self.scorer.cache, dimensions, draws, seed)

    def ideal_points(
        self,
        dimensions: int = 1,
        anchor: IdsLike | None = None,
        *,
        draws: int = DRAWS,
        seed: int = 0,
    ) -> "IdealPoints":
        """Place the users by the item response model, and say where each item divides them.

        That model is fitted to this fit's votes and sampled by a Gibbs chain, so the fit's own
        settings do not matter. Positions have a mean of 0 and an sd of 1. Items on which all agree
        move nobody, and large groups of users that share too few contested votes are refused.

        Parameters
        ----------
        dimensions : int
            The first is the one that explains most.
        anchor : id or list of ids, optional
            A user for each dimension, who is to be on its positive side. By default, the side
            that has more users is.
        draws : int
            More make the ends of the intervals steadier.
        seed : int
        """
        from gossamer.models.vbpca.opinions.ideal_points import ideal_points

        found = self._position_draws(dimensions, draws, seed)
        return ideal_points(found, self.seen, dimensions, anchor)

    def groups(self, count: int | None = None, *, draws: int = DRAWS, seed: int = 0) -> "Groups":
        """Divide the users into opinion groups, and find where those agree and differ.

        Parameters
        ----------
        count : int, optional
            By default the number from 2 to 5 at which the groups are best separated.
        draws, seed : int
            As for `ideal_points`.
        """
        from gossamer.models.vbpca.opinions.groups import MOST_DIMENSIONS, groups

        if count is not None:
            require_count("count", count, least=2)
        found = self._position_draws(MOST_DIMENSIONS, draws, seed)
        with serial_blas():
            return groups(found, self.seen, count, seed)

    def ask_next(
        self,
        users: IdsLike | None = None,
        n: int = 1,
        candidates: IdsLike | DataLike | None = None,
        *,
        exclude: IdsLike | DataLike | None = None,
    ) -> pd.DataFrame:
        """List the unanswered items that would tell most about how each user answers the rest.

        Each question suits those before it, so a list can be asked at once. It is better still to
        fold in each answer, and ask again.

        Parameters
        ----------
        users, candidates, exclude
            As for `recommend`. An unknown user gets the questions for a newcomer.
        n : int

        Returns
        -------
        pandas.DataFrame
            `user`, `rank` (from 1), `item`, the `gain`, which is the share of the present doubt
            about the user that the answer should remove, and `known_user`.
        """
        from gossamer.models.vbpca.opinions.questions import Questions

        require_count("n", n)
        self._require_stock("choose")
        asked, choices = choose(self.seen, users, candidates, exclude, False)
        popularity = 1 + (self.scorer.train or self.seen).item_degrees
        with serial_blas():
            ranking = Questions(self.scorer, popularity).best(asked.codes, choices, n)
        table = Lists.of(ranking).table("user", asked, "item", self.items)
        return table.rename(columns={"score": "gain"})
