"""How the neighbours' sums change VBPCA's predictions, as learned on held-out edges."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Annotated, NamedTuple, Self

import numpy as np
from scipy.special import expit, logit

from gossamer.arrays import Array
from gossamer.inference.draws import ENDS
from gossamer.inference.kernels.simd import LANES
from gossamer.io.archive import Record, Tree
from gossamer.io.stored import Stored
from gossamer.models.blend.values.neighbours import SIDES, Neighbours
from gossamer.models.blend.values.regression import Terms, regress
from gossamer.models.likelihoods.logistic import vote_columns

Predicted = dict[str, Array]

_SUREST = 1e-6  # no vote is predicted with a chance below this
# A weighted mean is shrunk: by a tenth of a typical sum of weights, and by a whole one.
_SHRINKAGES = np.array([0.1, 1.0], np.float32)[:, None, None]
_SIDE_WIDTH, _CONTEXT_WIDTH = (2 * len(_SHRINKAGES) + 1) * LANES, 10
# The spread depends on how much is known, and not on what the neighbours say.
_OF_SPREAD = np.repeat(
    [True, *[False, True] * len(SIDES)],
    [_CONTEXT_WIDTH, *[_SIDE_WIDTH - LANES, LANES] * len(SIDES)],
)
_LEAST_SD = 1e-3  # a feature that varies less is not blown up to an sd of 1
_THIN_SHARE = 0.02  # of the held-out edges: too few to learn about lower degrees from
_LARGEST_SQUARE = 30.0  # of a standardised error, so that no outlier sets the spread


def level_of(predicted: Predicted) -> Array:
    """Return the log odds of an upvote, or else the mean."""
    if "probability" in predicted:
        return np.asarray(logit(np.clip(predicted["probability"], _SUREST, 1 - _SUREST)))
    return predicted["mean"]


class Examples(NamedTuple):
    """Held-out values, with VBPCA's `level_of` and sd, both degrees, and each side's sums."""

    values: Array
    level: Array
    sd: Array
    degrees: Array
    items: Array
    users: Array


def _context(level: Array, sd: Array, degrees: Array, scale: Array) -> Array:
    """Return the features that need no neighbour. They let the blend recalibrate VBPCA."""
    level = (level - scale[0]) / scale[1]
    plain = np.column_stack([np.ones(len(sd)), np.abs(level), np.log(sd), np.log1p(degrees)])
    return np.hstack([plain, plain * level[:, None]], dtype=np.float32)


def _side_features(sums: Array, typical: Array) -> Array:
    """Return the weighted means of the residuals and the values, and how much weight there is."""
    sizes = sums[:, None, :1] + _SHRINKAGES * typical
    means = (sums[:, None, 1:] / sizes).reshape(len(sums), -1)
    return np.hstack([means, np.log(sizes[:, 0, 0] / typical)])


@dataclass(frozen=True, eq=False)
class Linear(Stored):
    """Two linear functions of features, which are first kept within the range that was learned on.

    The first is the shift of the level, and the second that of the logarithm of the variance.
    """

    low: Annotated[Array, "width"]
    high: Annotated[Array, "width"]
    center: Annotated[Array, "width"]
    weights: Annotated[Array, 2, "width"]

    def __call__(self, features: Array) -> Array:
        # Unlike a matrix product, this rounds each pair's result the same in any batch.
        centered = np.clip(features, self.low, self.high) - self.center
        return np.column_stack([(centered * row).sum(axis=1) for row in self.weights])


@dataclass(frozen=True, eq=False)
class Correction:
    """What a blend of values has learned.

    Attributes
    ----------
    parts : dict of Linear
        For the "context", and for each side that was worth keeping.
    typical : dict of ndarray, shape (16,)
        Each of those sides' typical sums of weights.
    scale : ndarray, shape (2,)
        The mean level, and the unit in which levels differ from it.
    thin : ndarray, shape (2,)
        Below these degrees of the user and of the item, the correction fades.
    reach : ndarray, shape (2,)
        The ends of a 90% interval, in sds from the mean.
    limits : ndarray, shape (2,)
        The ends of the rating scale.
    """

    parts: dict[str, Linear]
    typical: dict[str, Array]
    scale: Array
    thin: Array
    reach: Array
    limits: Array

    def of_sums(self, side: str, sums: Array) -> Array:
        """Return one side's part in the two shifts."""
        return self.parts[side](_side_features(sums, self.typical[side]))

    def trust(self, degrees: Array) -> Array:
        return np.asarray(np.minimum((degrees + 1) / (self.thin + 1), 1).prod(axis=1))

    def apply(
        self,
        predicted: Predicted,
        pairs: tuple[Array, Array],
        degrees: Array,
        neighbours: Mapping[str, Neighbours],
    ) -> Predicted:
        """Return the columns of `predict`, given VBPCA's."""
        level = level_of(predicted)
        shifts = self.parts["context"](_context(level, predicted["sd"], degrees, self.scale))
        for side, near in neighbours.items():
            shifts += near.sums(*pairs, partial(self.of_sums, side))
        shift, widening = shifts.T * self.trust(degrees)
        if "probability" in predicted:
            return vote_columns(np.clip(expit(level + shift), _SUREST, 1 - _SUREST))
        mean, sd = np.clip(level + shift, *self.limits), predicted["sd"] * np.exp(widening / 2)
        low, high = np.clip(mean + self.reach[:, None] * sd, *self.limits)
        return {"mean": mean, "sd": sd, "low": low, "high": high}

    def saved(self) -> Tree:
        return vars(self) | {"parts": {name: part.saved() for name, part in self.parts.items()}}

    @classmethod
    def restore(cls, record: Record) -> Self:
        parts, sides = record.part("parts"), [side for side in SIDES if side in record["parts"]]
        widths = {"context": _CONTEXT_WIDTH} | dict.fromkeys(sides, _SIDE_WIDTH)
        return cls(
            {name: Linear.restore(parts.part(name), width=n) for name, n in widths.items()},
            {side: record.part("typical").array(side, LANES) for side in sides},
            *(record.array(name, 2) for name in ("scale", "thin", "reach", "limits")),
        )


def _vote_terms(examples: Examples) -> Terms:
    def terms(shift: Array) -> tuple[Array, Array]:
        chance = expit(examples.level + shift)
        return (examples.values > 0) - chance, chance * (1 - chance)

    return terms


def _rating_terms(errors: Array, sd: Array) -> Terms:
    """The errors are normal, with an sd that is proportional to VBPCA's."""
    precisions = 1 / (sd**2 * np.mean((errors / sd) ** 2))
    return lambda shift: ((errors - shift) * precisions, precisions)


def _spread_terms(squares: Array) -> Terms:
    """Standardised errors are normal, and the shift is the logarithm of their variance."""
    return lambda shift: (
        (np.minimum(squares * np.exp(-shift), _LARGEST_SQUARE) - 1) / 2,
        np.full(len(squares), 0.5),
    )


def _spread(columns: Array, errors: Array, usable: Array) -> tuple[Array, Array]:
    """Return the weights of the log variance of standardised `errors`, and the `reach`."""
    usual = np.mean(errors**2)
    weights = regress(columns, _spread_terms(errors**2 / usual), [(1, usable)])[1]
    weights[0] += np.log(usual)
    return weights, np.quantile(errors * np.exp(-(columns @ weights) / 2), ENDS)


def _standardised(features: Array) -> tuple[Array, Array]:
    """Standardise all but the first, the constant, in place. Return the means and the sds."""
    means = features.mean(axis=0, dtype=float).astype(np.float32)
    sds = np.maximum(features.std(axis=0), _LEAST_SD)
    means[0], sds[0] = 0, 1
    features -= means
    features /= sds
    return means, sds


def learned(examples: Examples, votes: bool, limits: tuple[float, float]) -> Correction | None:
    """Return the correction that the examples support, or None if VBPCA is as good without."""
    errors = examples.values - examples.level
    if not np.ptp(examples.values):
        return None
    unit = 1.0 if votes else float(np.sqrt(np.mean(errors**2)))
    scale, typical = np.array([examples.level.mean(), unit]), {}
    features = {"context": _context(examples.level, examples.sd, examples.degrees, scale)}
    for side in SIDES:
        sums = getattr(examples, side)
        # The mean keeps this positive where most pairs have no neighbour.
        typical[side] = np.median(sums[:, 0], axis=0) + 1e-3 * sums[:, 0].mean(axis=0) + 1e-30
        features[side] = _side_features(sums, typical[side])
    groups = np.repeat(list(features), [part.shape[1] for part in features.values()])
    columns = np.hstack(list(features.values()))
    low, high = columns.min(axis=0), columns.max(axis=0)
    means, sds = _standardised(columns)

    subsets = [("context", *sides) for size in range(3) for sides in combinations(SIDES, size)]
    choices = [(len(names), np.isin(groups, names)) for names in subsets]
    terms = _vote_terms(examples) if votes else _rating_terms(errors / unit, examples.sd)
    best, shift = regress(columns, terms, choices)
    if best < 0:
        return None
    widening, reach = np.zeros_like(shift), np.zeros(2)
    if not votes:
        errors = examples.values - np.clip(examples.level + unit * (columns @ shift), *limits)
        widening, reach = _spread(columns, errors / examples.sd, choices[best][1] & _OF_SPREAD)
    weights = (np.array([unit * shift, widening]) / sds).astype(np.float32)
    parts = {
        name: Linear(*(array[..., groups == name] for array in (low, high, means, weights)))
        for name in subsets[best]
    }
    thin = np.quantile(examples.degrees, _THIN_SHARE, axis=0)
    kept = {side: typical[side] for side in subsets[best][1:]}
    return Correction(parts, kept, scale, thin, reach, np.array(limits, float))
