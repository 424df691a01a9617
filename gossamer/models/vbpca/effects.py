"""The effects of covariates on the values, as a regression would estimate them.

The prior's own coefficients are not those. A covariate acts through the factors as well as the
bias, shares its effect with the features of exposure, and has a coefficient for every level. So
each draw gives every vertex its mean f over the other side, which is regressed on the covariates
alone.
"""

import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions
from gossamer.errors import GossamerError
from gossamer.inference.draws import Draw
from gossamer.models.vbpca.features import Design
from gossamer.serving.covariates import Covariates
from gossamer.serving.lookup import some_of

_ALIASED = 1e-6  # of a regressor's length, if those before it leave no more of it


class _Regression:
    """The linear regression on the covariates of the vertices that have `degrees` above 0."""

    def __init__(
        self, covariates: Covariates, table: pd.DataFrame, ids: Ids, degrees: Array
    ) -> None:
        self._rows = np.flatnonzero(degrees)
        table = covariates.rows(table, ids).iloc[self._rows]
        parts = [column.regressors(table) for column in covariates.columns]
        regressors = pd.concat([named for _, named in parts], axis=1)
        matrix = np.column_stack([np.ones(len(table)), *(gaps for gaps, _ in parts), regressors])
        basis = np.zeros(matrix.shape, order="F")
        for at, regressor in enumerate(matrix.T):
            rest = regressor - basis @ (regressor @ basis)
            if np.linalg.norm(rest) > _ALIASED * np.linalg.norm(regressor):
                basis[:, at] = rest / np.linalg.norm(rest)
        kept, wanted = np.asarray(basis.any(axis=0)), slice(-regressors.shape[1], None)
        self._basis = basis[:, kept]
        # A reference level's regressor is all 0, and so is its effect.
        aliased = ~kept[wanted] & regressors.any().to_numpy()
        aliased |= kept.sum() == len(matrix)  # nothing is left to judge the effects by
        if aliased.any():
            warnings.warn(
                f"The effects of {some_of(regressors.columns[aliased])} cannot be told from those "
                "of the other covariates, and are left out.",
                stacklevel=2,
            )
        inverse = np.zeros((len(kept), kept.sum()))
        inverse[kept] = np.linalg.inv(self._basis.T @ matrix[:, kept])
        self._inverse, self.names = inverse[wanted][~aliased], regressors.columns[~aliased]

    def draw(self, response: Array, rng: np.random.Generator) -> Array:
        """Draw the effects under the reference prior, given every vertex's response."""
        response, (count, width) = response[self._rows], self._basis.shape
        projection = response @ self._basis
        squares = np.sum((response - self._basis @ projection) ** 2)
        sd = np.sqrt(squares / rng.chisquare(max(count - width, 1)))
        return np.asarray(self._inverse @ rng.normal(projection, sd))


def effect_draws(
    designs: tuple[Design, Design], train: Interactions, draws: Iterable[Draw]
) -> dict[str, pd.DataFrame]:
    """Return the effects on f for each side that has covariates: a row for each draw."""
    valued = train.without_passes(keep_ids=True)
    ids, degrees = (train.users, train.items), (valued.user_degrees, valued.item_degrees)
    regressions = {}
    for at, (design, kept) in enumerate(zip(designs, train.ledger.covariates, strict=True)):
        if design.covariates and kept is None:
            raise GossamerError("This model's file has no copy of its covariates. Fit it again.")
        if design.covariates and kept:
            regressions[at] = _Regression(design.covariates, kept.to_frame(), ids[at], degrees[at])
    rng, rows = np.random.default_rng(0), []
    for draw in draws:
        sides = draw.users[:-1], draw.items[:-1]
        # Weighted by edges, as in a regression on those.
        means = [d @ side[:, :-1] / d.sum() for d, side in zip(degrees, sides, strict=True)]
        levels = sides[0] @ np.append(means[1], 1), sides[1] @ np.append(means[0], 1)
        rows.append({at: one.draw(levels[at], rng) for at, one in regressions.items()})
    return {
        ("user", "item")[at]: pd.DataFrame([row[at] for row in rows], columns=one.names)
        for at, one in regressions.items()
    }
