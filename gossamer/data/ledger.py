"""What data keeps only so that more rows can be added to it, and a model fitted again."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data.events import Events
from gossamer.stored import Stored


@dataclass(frozen=True, eq=False)
class Attributes(Stored):
    """A table about users or items: floats, and text that is empty in a gap."""

    ids: Array
    columns: dict[str, Array]

    @classmethod
    def of(cls, table: pd.DataFrame) -> Self:
        def plain(column: pd.Series) -> Array:
            if pd.api.types.is_numeric_dtype(column):
                return np.asarray(column.to_numpy(float, na_value=np.nan))
            return np.asarray(column.astype(str).where(column.notna(), "").to_numpy(object))

        return cls(table.index.to_numpy(), {str(name): plain(one) for name, one in table.items()})

    def to_frame(self) -> pd.DataFrame:
        table = pd.DataFrame(self.columns, self.ids)
        return table.mask(table == "")


@dataclass(frozen=True, eq=False)
class Ledger(Stored):
    """No model looks at this, and no part of the data has it.

    Attributes
    ----------
    rows : Events or None
        Rows that say more than the edges do, and are not the data's `events`: those with returns
        and no times, or with times that a model was to ignore.
    batches : tuple of str
        A digest of each set of rows without times that went into the data.
    covariates : tuple
        The tables about users and about items with which it was fitted.
    """

    rows: Events | None = None
    batches: tuple[str, ...] = ()
    covariates: tuple[Attributes | None, Attributes | None] = None, None

    @property
    def dated(self) -> bool:
        return self.rows is not None and self.rows.dated


NO_LEDGER = Ledger()
