"""What a fit of votes, ratings or a table does with its one prediction, besides `predict`."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import DataLike
from gossamer.errors import GossamerError, require_count
from gossamer.serving import filling
from gossamer.serving.fit import Fit, Held_co
from gossamer.serving.lookup import some_of
from gossamer.threads import serial_blas, spans

if TYPE_CHECKING:
    import xarray as xr

_MOST_CELLS = 50_000_000  # about a gigabyte of results
_PAIRS_AT_ONCE = 1 << 18


class CompletingFit(Fit[Held_co]):
    """A fit that fills in the cells without a value."""

    def _cells(self) -> Array:
        """Return the whole matrix, with NaN in its gaps."""
        seen = self.seen
        if (count := seen.n_users * seen.n_items) > _MOST_CELLS:
            raise GossamerError(
                f"The whole matrix has {count:,} cells, and at most {_MOST_CELLS:,} can be "
                "completed. Use predict for the pairs that you need."
            )
        return filling.dense_cells(seen.without_passes(keep_ids=True))

    def complete(self) -> "xr.Dataset":
        """Fill in the whole matrix, if it has at most 50 million cells.

        Returns
        -------
        xarray.Dataset
            `mean`, `sd` and `observed` over (user, item). An observed cell keeps its value, with
            an sd of 0. A table keeps its order.
        """
        import xarray as xr

        mean = self._cells()
        observed, sd = ~np.isnan(mean), np.zeros(mean.shape)
        user, item = np.nonzero(~observed)
        with serial_blas():
            for cells in ((user[part], item[part]) for part in spans(len(user), _PAIRS_AT_ONCE)):
                columns = self.scorer.predict(*cells)
                mean[cells], sd[cells] = columns["mean"], columns["sd"]
        arrays = {"mean": mean, "sd": sd, "observed": observed}
        labels = {"user": self.users.values, "item": self.items.values}
        whole = xr.Dataset({name: (tuple(labels), array) for name, array in arrays.items()}, labels)
        rows, items = (
            pd.unique(np.append(first, np.arange(size)))
            for first, size in zip(filling.source_order(self.seen), mean.shape, strict=True)
        )
        return whole.isel(user=rows, item=items)

    def impute(
        self, table: DataLike | None = None, *, draws: int | None = None, seed: int = 0
    ) -> Any:
        """Return the table with its gaps filled, and all else as it was.

        A column of floats gets each cell's expected value. One of integers, booleans, categories or
        text gets a value of its own type. Dates and free text keep their gaps, with a warning.

        Parameters
        ----------
        table : array, frame or path, optional
            Other rows with the same columns. By default, the table that was fitted; a fit that was
            loaded from a file has only the columns that it models.
        draws : int, optional
            Return so many tables, each filled by one draw from the posterior (multiple
            imputation). Drawn cells vary as real ones do, where expected values vary too little.
        seed : int
            Of those draws.

        Returns
        -------
        array or frame, or a list of them
        """
        require_count("seed", seed, least=0)
        if draws is not None:
            require_count("draws", draws)
        fit = self if table is None else self.fold_in(table, replace=True)
        if table is not None and fit.seen.original is None:
            columns = some_of([coding.name for coding in filling.codings_of(self.seen)])
            raise GossamerError(f"impute needs a table with the fitted columns ({columns}).")
        seen, cells = fit.seen, fit._cells()
        (user, item), order = np.nonzero(np.isnan(cells)), np.ix_(*filling.source_order(seen))

        def filled(values: Array) -> Any:
            cells[user, item] = values
            numbers = (cells[order] + 1) / 2 if seen.schema.zero == "down" else cells[order]
            return filling.filled_table(seen, numbers)

        with serial_blas():
            parts = spans(len(user), _PAIRS_AT_ONCE)
            best = np.concatenate(
                [[], *(fit.scorer.prediction(user[p], item[p]).fills() for p in parts)]
            )
            if draws is None:
                tables = [filled(best)]
            else:
                split = [name for one in seen.schema.codings if one.split for name in one.items]
                labels = np.isin(item, seen.items.codes(split))
                drawn = fit.scorer.prediction(user, item).drawn_values(draws, labels, seed)
                if seen.kind == "votes":
                    drawn = (np.where(values > 0, 1.0, -1.0) for values in drawn)
                tables = [filled(one + 0 * best) for one in drawn]  # a gap without a fill stays
        filling.warn_of_gaps(tables[0])
        return tables[0] if draws is None else tables

    def probabilities(self, pairs: DataLike) -> pd.DataFrame:
        """Give the chance of each rating on a short scale.

        They are sharpest under ``likelihood="ordinal"``. A Gaussian fit rounds to the scale.

        Parameters
        ----------
        pairs : frame, list of (user, item), Interactions or path

        Returns
        -------
        pandas.DataFrame
            `user`, `item`, a column named by each rating, `known_user` and `known_item`.
        """
        return self._by_pair(pairs, lambda prediction: prediction.level_chances())
