"""The features of a panel's rows: their person's level in each column, by the other rows."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.models.likelihoods import Likelihood, Table
from gossamer.serving.filling import persons_of
from gossamer.stored import Stored

_SIGNIFICANCE, _MOST_COLUMNS, _ROUNDING = 0.01, 64, 1e-6


def _latents(table: Likelihood, data: Interactions) -> pd.DataFrame:
    """Return the latent values with NaN in the gaps, indexed by each row's person."""
    assert isinstance(table, Table)
    cells, table = np.full((data.n_users, len(table.counts)), np.nan), table.at(data.item_codes)
    cells[data.user_codes, table.item] = table.typical_latents(data.values)
    return pd.DataFrame(cells, pd.Index(persons_of(data), dtype=object))


@dataclass(frozen=True, eq=False)
class Panel(Stored):
    """The `columns` in which persons differ, and their variances within over those between."""

    columns: Annotated[Array, int, "levels"]
    ratios: Annotated[Array, "levels"]

    @classmethod
    def of(cls, table: Likelihood, data: Interactions) -> "Panel | None":
        """Make an analysis of variance of each column, if the data is a panel."""
        if not isinstance(table, Table) or data.original is None or data.original.persons is None:
            return None
        cells = (cells := _latents(table, data))[cells.index.notna()]
        groups = cells.groupby(level=0)
        size, persons = cells.count(), (groups.count() > 0).sum()
        squares = ((cells - groups.transform("mean")) ** 2).sum()
        within = squares / (size - persons) + 1e-6
        between = (cells.var() * (size - 1) - squares) / (persons - 1)
        differ = fdtrc(persons - 1, size - persons, between / within) < _SIGNIFICANCE
        differ &= (squares > _ROUNDING) | (size < len(cells))  # a whole trait tells nothing new
        ratios = (within * size / persons / (between - within))[differ].nsmallest(_MOST_COLUMNS)
        return cls(ratios.index.to_numpy(), ratios.to_numpy()) if len(ratios) else None

    def features(self, table: Likelihood, data: Interactions, train: Interactions | None) -> Array:
        """Return the shrunken means of each person's other rows, in `data` and in `train`."""
        sums, counts = self._others(table, data, train)
        return np.asarray(np.nan_to_num(sums / (counts + self.ratios)))

    def variances(self, table: Likelihood, data: Interactions, train: Interactions) -> Array:
        """Return each cell's variance about its features, over that of `train`'s usual cell.

        A person's level is less certain the fewer other rows they have. The shape is (rows + 1,
        items + 1), for unknown ones too.
        """
        own, usual = (
            1 + 1 / (np.nan_to_num(self._others(table, *rows)[1]) + self.ratios)
            for rows in ((data, train), (train, None))
        )
        ratios = np.ones((data.n_users + 1, data.n_items + 1))
        ratios[:, self.columns] = np.vstack([own, 1 + 1 / self.ratios]) / usual.mean(axis=0)
        return ratios

    def _others(
        self, table: Likelihood, data: Interactions, train: Interactions | None
    ) -> tuple[Array, Array]:
        """Return the sums and the counts of the cells in each person's other rows."""
        every = own = _latents(table, data)
        if train is not None:  # a row that is in both counts once
            earlier = _latents(table, train)
            old, new = map(pd.util.hash_pandas_object, (earlier, own))
            every = pd.concat([own, earlier[~old.isin(new).to_numpy()]])
        groups, own = every[self.columns].groupby(level=0), own[self.columns]
        sums = groups.sum().reindex(own.index).to_numpy() - own.fillna(0).to_numpy()
        counts = groups.count().reindex(own.index).to_numpy() - own.notna().to_numpy()
        return sums, counts
