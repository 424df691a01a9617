"""What a table about users or about items says of who meets what, by ridge regression."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np
import pandas as pd
from scipy import sparse

from gossamer.arrays import Array
from gossamer.data import Ids
from gossamer.inference.kernels.simd import padded
from gossamer.serving.covariates import Covariates
from gossamer.stored import Stored

# Both shrink what rests on little: a feature that few vertices have, and a profile of few edges.
_RIDGE_VERTICES, _PRIOR_EDGES = 5.0, 5.0


@dataclass(frozen=True, eq=False)
class CovariateFeatures(Stored):
    """One side's covariates, as `features` that are uncorrelated and have a variance of 1.

    A vertex of the other side has a profile: the mean features of its neighbours. Regressing its
    edges on the features predicts ``1 + profile @ features`` times the usual rate of edges.
    """

    covariates: Covariates
    center: Annotated[Array, "width"]
    whitening: Annotated[Array, "width", "width"]
    features: Annotated[Array, "vertices", "width"]
    usual_profile: Annotated[Array, "width"]

    @classmethod
    def learn(cls, table: pd.DataFrame, side: str, ids: Ids, degrees: Array) -> "CovariateFeatures":
        """Describe `ids`. Only those with edges, by their `degrees`, set the scales."""
        active = Ids(ids[degrees > 0])
        covariates = Covariates.learn(table, active, side)
        columns = np.hstack(covariates.features(table, active)).astype(float)
        center = columns.mean(axis=0)
        variances, axes = np.linalg.eigh((columns - center).T @ (columns - center))
        whitening = axes * np.sqrt(len(columns) / (np.maximum(variances, 0) + _RIDGE_VERTICES))
        features = cls(covariates, center, whitening, center, center).encoded(table, ids)
        return cls(covariates, center, whitening, features, degrees @ features / degrees.sum())

    def encoded(self, table: pd.DataFrame | None, ids: Ids) -> Array:
        """Return the features of `ids`: zeros, as of an average vertex, where nothing is known."""
        columns = np.hstack(self.covariates.features(table, ids))
        features = (columns - self.center) @ self.whitening * columns.any(axis=1, keepdims=True)
        return np.asarray(features, np.float32)

    def taken(self, rows: Array) -> Self:
        """Describe some of the vertices. A row of -1 is one of which nothing is known."""
        return replace(self, features=self.features[rows] * (rows >= 0)[:, None])

    def vectors(self) -> Array:
        """Return a row (1, features) for each vertex, and a last for an unknown one."""
        return _with_constant(np.pad(self.features, ((0, 1), (0, 0))))

    def profiles(self, edges: sparse.sparray) -> Array:
        """Return a row (1, profile) for each row of the other side's `edges`, and for none."""
        sums = np.pad(edges @ self.features, ((0, 1), (0, 0))) + _PRIOR_EDGES * self.usual_profile
        return _with_constant(sums / (np.append(edges.sum(axis=1), 0) + _PRIOR_EDGES)[:, None])


def _with_constant(rows: Array) -> Array:
    return padded(np.column_stack([np.ones(len(rows)), rows]))
