"""How exposure and covariates become the features on which VBPCA's prior means depend."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids
from gossamer.models.vbpca.panel import Panel
from gossamer.serving.covariates import Covariates
from gossamer.stored import Stored


@dataclass(frozen=True, eq=False)
class Design(Stored):
    """One side's features are the constant 1, and then columns less their training `center`."""

    center: Annotated[Array, None]
    covariates: Covariates | None
    panel: Panel | None = None

    def matrix(self, columns: list[Array], count: int) -> Array:
        """Return the features of `count` vertices, shape (count, F)."""
        features = np.concatenate([np.ones((count, 1)), *columns], axis=1, dtype=np.float32)
        features -= self.center
        return features

    def features(self, exposure: list[Array], ids: Ids, table: pd.DataFrame | None) -> Array:
        """Return the features of some ids, from their columns of exposure and their covariates."""
        given = self.covariates.features(table, ids) if self.covariates else []
        return self.matrix(exposure + given, len(ids))
