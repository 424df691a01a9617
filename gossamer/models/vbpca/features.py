"""How exposure and covariates become the features on which VBPCA's prior means depend."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids
from gossamer.io.archive import Record, Tree
from gossamer.serving.covariates import Covariates


@dataclass(frozen=True, eq=False)
class Design:
    """One side's features are the constant 1, and then columns less their training `center`."""

    center: Array
    covariates: Covariates | None

    def matrix(self, columns: list[Array], count: int) -> Array:
        """Return the features of `count` vertices, shape (count, F)."""
        features = np.concatenate([np.ones((count, 1)), *columns], axis=1, dtype=np.float32)
        features -= self.center
        return features

    def features(self, exposure: list[Array], ids: Ids, table: pd.DataFrame | None) -> Array:
        """Return the features of some ids, from their columns of exposure and their covariates."""
        given = self.covariates.features(table, ids) if self.covariates else []
        return self.matrix(exposure + given, len(ids))

    def saved(self) -> Tree:
        return {"center": self.center, "covariates": self.covariates and self.covariates.saved()}

    @classmethod
    def restore(cls, record: Record, exposure_width: int) -> "Design":
        covariates = record["covariates"] and Covariates.restore(record["covariates"])
        width = 1 + exposure_width + (covariates.width if covariates else 0)
        return cls(record.array("center", width), covariates)
