"""Ridge regression whose penalty, and whose choice of columns, maximise the evidence."""

from collections.abc import Callable, Sequence

import numpy as np

from gossamer.arrays import Array
from gossamer.threads import each, spans

Terms = Callable[[Array], tuple[Array, Array]]
"""Maps each example's linear term to the slope and the curvature of its log likelihood."""

_PENALTIES = np.geomspace(1, 1e8, 49)  # precisions of the prior on a standardised column's weight
_NEWTON_STEPS, _ROWS_AT_ONCE = 4, 2**12
# A group of columns must make the data some 20 times likelier. Less is within chance, and not
# worth the time that the group adds to every prediction.
_LEAST_EVIDENCE = 3.0


def _quadratic(columns: Array, terms: Terms, weights: Array) -> tuple[Array, Array]:
    """Return G and b of the log likelihood's expansion ``b w - w G w / 2`` about `weights`."""
    linear = columns @ weights.astype(np.float32)
    slope, curvature = terms(linear)
    roots, target = np.sqrt(curvature).astype(np.float32), slope + curvature * linear

    def gram(rows: slice) -> Array:
        scaled = columns[rows] * roots[rows, None]
        return np.asarray(scaled.T @ scaled, float)

    grams = each(gram, spans(len(columns), _ROWS_AT_ONCE))
    return np.sum(grams, axis=0), (target.astype(np.float32) @ columns).astype(float)


def best_ridge(gram: Array, pull: Array) -> tuple[float, Array]:
    """Return the log evidence against weights of 0 at the best penalty, and the mean weights."""
    sizes, axes = np.linalg.eigh(gram)
    totals, along = np.maximum(sizes, 0) + _PENALTIES[:, None], pull @ axes
    evidence = (along**2 / totals - np.log(totals / _PENALTIES[:, None])).sum(axis=1) / 2
    return float(evidence.max()), axes @ (along / totals[evidence.argmax()])


def regress(
    columns: Array, terms: Terms, choices: Sequence[tuple[int, Array]]
) -> tuple[int, Array]:
    """Return the best of some `choices`, or -1 if none beats weights of 0, and the weights.

    A choice is a number of groups, and a mask of the standardised `columns` that they have.
    """
    weights, best = np.zeros(columns.shape[1]), -1
    for _ in range(_NEWTON_STEPS):
        gram, pull = _quadratic(columns, terms, weights)
        fits = [best_ridge(gram[mask][:, mask], pull[mask]) for _, mask in choices]
        gains = [
            fit[0] - _LEAST_EVIDENCE * size for fit, (size, _) in zip(fits, choices, strict=True)
        ]
        weights, best = np.zeros_like(weights), int(np.argmax(gains))
        if gains[best] <= 0:
            return -1, weights
        weights[choices[best][1]] = fits[best][1]
    return best, weights
