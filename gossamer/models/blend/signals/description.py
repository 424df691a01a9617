"""One side's covariates as sparse features, and the ridge regression of edges on those."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import pandas as pd
import scipy
from scipy import sparse

from gossamer.arrays import Array
from gossamer.data import Ids
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.simd import padded
from gossamer.models.blend.correction import CLEARLY
from gossamer.models.blend.signals.sparse_products import lengths, profile_dots, unit_rows
from gossamer.models.graph_filter.spectrum import Spectrum
from gossamer.serving.covariates import Covariates
from gossamer.stored import Stored

PRIOR_EDGES = 5.0
"""A profile is shrunk towards the usual one, as if by so many more edges."""

_RIDGE, _RIDGE_SHARE = 5.0, 1 / 400  # so many vertices, and such a share of them
_RANK = 64
_PIVOT = 0.5  # of a column's median length; a shorter row says less, and stays shorter
_LEAST_EDGES, _MOST_EDGES = 100, 50_000  # by which columns are weighed


def with_unknown(vectors: Array) -> Array:
    """Pad vectors for the kernels, and add a last one of zeros."""
    return padded(np.pad(vectors, ((0, 1), (0, 0))))


@dataclass(frozen=True, eq=False)
class Description(Stored):
    """One side's `features`: each column's tf-idf rows, times the root of the column's weight.

    A vertex of the other side has a profile: the mean features of its neighbours. A ridge
    regression of its edges predicts ``profile @ (I - axes @ axes.T) @ features`` times their usual
    rate. The `axes` thus take out what the commonest features would count many times over.

    Attributes
    ----------
    idf, pivots, weights : ndarray
        Each feature's inverse document frequency. Each column's rows are divided by the hypotenuse
        of their length and its pivot, if it has one.
    helpful : bool
        False if no column foretold any edges. They are then weighed alike, to find similar items.
    """

    covariates: Covariates
    idf: Annotated[Array, "width"]
    pivots: Annotated[Array, "columns"]
    weights: Annotated[Array, "columns"]
    axes: Annotated[Array, "width", None]
    features: Annotated[Edges, {"rows": "vertices"}]
    helpful: bool = True

    def check(self) -> None:
        if not self.features.columns == len(self.idf) == self.covariates.width:
            raise ValueError("the features are not those of the covariates")

    @classmethod
    def learn(cls, table: pd.DataFrame, side: str, ids: Ids, edges: Edges, seed: int) -> Self:
        """Describe `ids`. The `edges` have a row for each vertex of the other side."""
        covariates = Covariates.learn(table, ids, side, sparse=True)
        rows = covariates.rows(table, ids)
        blocks, idfs, pivots = [], [], []
        for column in covariates.columns:
            block = column.encode(rows)
            idf = np.log(
                (len(ids) + 1) / np.maximum(np.bincount(block.indices, None, column.width), 1)
            )
            idfs.append(idf if len(column.parts) == 1 else np.ones(column.width))
            sizes = lengths(block * idfs[-1])
            pivots.append(_PIVOT * np.median(sizes[sizes > 0]) if sizes.any() else 1.0)
            blocks.append(_normalised(block, idfs[-1], pivots[-1]))
        weights = _column_weights(blocks, edges, seed)
        weights = weights / weights.sum() if (helpful := bool(weights.any())) else weights + 1
        spectrum = Spectrum.of(_joined(blocks, weights), _RANK, seed)
        # The directions beyond the rank are taken to be as common as the last within it.
        ridge, values = _RIDGE + _RIDGE_SHARE * len(ids), spectrum.values
        rest = values[-1] if len(values) == _RANK else 0.0
        axes = spectrum.vectors * np.sqrt((values - rest) / (values + ridge))
        weights = weights * len(ids) / (ridge + rest)
        given = np.concatenate(idfs), np.array(pivots, float), weights, axes.astype(np.float32)
        return cls(covariates, *given, _joined(blocks, weights), helpful)

    def taken(self, rows: Array, table: pd.DataFrame | None = None, ids: Ids | None = None) -> Self:
        """Describe some vertices. One whose row is -1 has only what a `table` says of its id."""
        features = Edges.of_rows(self.matrix, rows)
        if table is not None and ids is not None:
            columns, cells = self.covariates.columns, self.covariates.rows(table, ids)
            idfs = np.split(self.idf, np.cumsum([column.width for column in columns]))
            blocks = list(
                map(_normalised, (one.encode(cells) for one in columns), idfs, self.pivots)
            )
            features = Edges.of(features.matrix() + _joined(blocks, self.weights).matrix())
        return replace(self, features=features)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        return self.features.matrix()

    @cached_property
    def latent(self) -> Array:
        """The features along the axes."""
        return with_unknown(self.matrix @ self.axes)

    def whitened(self, profile: Array, vertex: Array) -> Array:
        """Return what one profile predicts for some vertices."""
        codes, places = np.unique(vertex, return_inverse=True)
        rows = Edges.of_rows(self.matrix, codes).matrix()
        return np.asarray(rows @ (profile - self.axes @ (profile @ self.axes)))[places]

    def in_use(self) -> dict[str, bool]:
        columns = list(zip(self.covariates.columns, self.weights, strict=True))
        used = {column.name for column, weight in columns if weight and self.helpful}
        names = *(column.name for column, _ in columns), *self.covariates.unused
        return {name: name in used for name in names}


def _normalised(block: sparse.csr_array, idf: Array, pivot: float) -> sparse.csr_array:
    block = sparse.csr_array(block * idf)
    return unit_rows(block, pivot) if pivot else block


def _joined(blocks: list[sparse.csr_array], weights: Array) -> Edges:
    parts = [block * np.sqrt(weight) for block, weight in zip(blocks, weights, strict=True)]
    (matrix := sparse.csr_array(sparse.hstack(parts, format="csr"))).eliminate_zeros()
    return Edges.of(matrix)


def _column_weights(blocks: list[sparse.csr_array], edges: Edges, seed: int) -> Array:
    """Weigh the columns so that a profile, less one edge, ranks that edge's end above any other.

    This is Bayesian personalised ranking. A column that does not clearly do so alone gets 0.
    """
    rng, row = np.random.default_rng(seed), np.repeat(np.arange(edges.rows), edges.degrees)
    chosen = np.flatnonzero(edges.degrees[row] > 1)
    chosen = np.sort(rng.permutation(chosen)[:_MOST_EDGES])
    if len(chosen) < _LEAST_EDGES:
        return np.ones(len(blocks))
    row, met = row[chosen], edges.ends[chosen]
    other = rng.choice(np.unique(edges.ends), len(met))
    shares = (edges.matrix()[row, other] == 0) / (edges.degrees[row] + PRIOR_EDGES)

    def margin(block: sparse.csr_array) -> Array:
        x, own = Edges.of(block), block[met]
        sums = profile_dots(edges, x, x, row, met) - profile_dots(edges, x, x, row, other)
        return np.asarray(shares * (sums - (own * (own - block[other])).sum(axis=1)))

    margins = np.array([margin(block) for block in blocks])
    totals = np.array([np.bincount(met, one) for one in margins])  # a vertex's edges are alike
    clear = totals.sum(axis=1) > CLEARLY * np.linalg.norm(totals, axis=1) + 1e-3
    weights, spreads = np.zeros(len(blocks)), np.sqrt(np.mean(margins[clear] ** 2, axis=1))
    margins = margins[clear] / spreads[:, None]

    def loss(w: Array) -> tuple[float, Array]:
        slope = w - margins @ scipy.special.expit(-w @ margins)
        return np.logaddexp(0, -w @ margins).sum() + w @ w / 2, slope

    if count := len(margins):
        best = scipy.optimize.minimize(loss, np.zeros(count), jac=True, bounds=[(0, None)] * count)
        weights[clear] = best.x / spreads
    return weights
