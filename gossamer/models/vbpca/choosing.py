"""Which likelihood VBPCA takes by default, and where that starts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gossamer import metrics
from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.errors import GossamerError
from gossamer.inference.holdouts import sampled
from gossamer.inference.source import Source
from gossamer.inference.validation import Validation
from gossamer.models.likelihoods import LIKELIHOODS, Gaussian, Ordinal, Table
from gossamer.models.likelihoods.base import Likelihood, ValueSummary
from gossamer.models.likelihoods.ordinal import MOST_LEVELS
from gossamer.models.vbpca.posterior import VBPCAPosterior
from gossamer.models.vbpca.scorer import VBPCAScorer

Trial = Callable[[Interactions, Likelihood], VBPCAScorer]
"""Makes a quick fit."""

_MOST_LEVELS = 201  # of a rating scale, such as -100 to 100
# Ordinal fits predicted ratings' means better only where the end of the scale held a good share.
_PILED, _LEAST_RATINGS = 1 / 3, 2000
_TRIAL_RATINGS, _TRIAL_ROWS = 100_000, 1000
_FIRST_SHARE = 0.7  # of the most that a column's noise can be, which is where it starts


def _values(part: Interactions) -> Array:
    return part.values[part.valued]


def _value_sums(part: Interactions, center: float) -> Array:
    deviations = _values(part) - center
    return np.array([len(deviations), deviations.sum(), deviations @ deviations])


def _levels(part: Interactions) -> Array:
    return np.unique(_values(part))[: _MOST_LEVELS + 1]


def _at_ends(part: Interactions, levels: Array) -> Array:
    return np.array([np.count_nonzero(part.values == end) for end in levels[[0, -1]]])


def summary(source: Source) -> ValueSummary:
    count, total, _ = source.parts.apply(_value_sums, 0.0).tolist()
    if not count:
        raise GossamerError("Every vote is a pass, so VBPCA has nothing to learn from.")
    sd = float(np.sqrt(source.parts.apply(_value_sums, total / count)[2] / count))
    levels = np.unique(np.concatenate(source.parts.gather(_levels)))
    # Measurements, whose values seldom repeat, have no reason to stay in the range seen so far.
    scale = len(levels) <= _MOST_LEVELS and count >= 2 * len(levels)
    return ValueSummary(
        source.data.kind, int(count), total / count, sd, levels if scale else levels[:0]
    )


def suited(kind: str, wanted: str | None) -> type[Likelihood]:
    """Return the likelihood that is wanted, or else the first that suits a kind of data."""
    names = [name for name, likelihood in LIKELIHOODS.items() if kind in likelihood.kinds]
    if not names:
        raise GossamerError(
            "VBPCA models the values on edges, and binary data has none. Use SparseNMF or Blend."
        )
    if wanted is not None and wanted not in names:
        needed = " or ".join(LIKELIHOODS[wanted].kinds)
        raise GossamerError(f'likelihood="{wanted}" needs {needed}, but the data holds {kind}.')
    return LIKELIHOODS[wanted or names[0]]


def for_ratings(
    source: Source, values: ValueSummary, user_noise: bool, trial: Trial, seed: int
) -> Likelihood:
    """Return the ordinal likelihood if it predicts held-out ratings better, else the Gaussian."""
    gaussian, short = Gaussian.start(values, user_noise), 2 <= len(values.levels) <= MOST_LEVELS
    if not short or values.size < _LEAST_RATINGS:
        return gaussian
    if source.parts.apply(_at_ends, values.levels).max() < _PILED * values.size:
        return gaussian
    both = gaussian, Ordinal.start(values, user_noise)
    return both[source.validate(partial(_best, both, trial), seed, _TRIAL_RATINGS)]


def _best(likelihoods: tuple[Likelihood, ...], trial: Trial, split: Validation | None) -> int:
    if split is None:
        return 0
    held, errors = split.heldout, []
    for likelihood in likelihoods:
        folded = trial(split.train, likelihood).fold(split.lookup, split.hidden)
        errors.append(
            metrics.rmse(held.values, folded.predict(held.user_codes, held.item_codes)["mean"])
        )
    return int(np.argmin(errors))


def _table(data: Interactions, values: ValueSummary, curved: bool) -> Table:
    by_column = data.matrix.tocsc()
    return Table.of(np.split(by_column.data, by_column.indptr[1:-1]), values, curved=curved)


def for_table(data: Interactions, values: ValueSummary, trial: Trial, seed: int) -> Table:
    """Straighten skewed columns, unless the table is likelier with them as they are.

    A curve makes a column normal, but bends a relation that was straight, such as that of a sum.

    The trial also sets the noise to start from. Under too little, spare components take the
    noise's place and stay. Under too much, weak ones are dropped before they find their signal.
    """
    both = [_table(data, values, curved) for curved in (False, True)]
    both = both[:1] if np.array_equal(both[0].columns.curve, both[1].columns.curve) else both
    some = sampled(data, _TRIAL_ROWS / np.count_nonzero(data.user_degrees), seed)
    trials = [trial(some, _table(some, values, curved)) for curved in (False, True)[: len(both)]]
    best = int(np.argmax([fitted.trace.bounds[-1] for fitted in trials]))
    noises = np.append(_FIRST_SHARE * _unexplained(trials[best].posterior), 1.0)
    table = both[best].with_noises(noises[np.append(some.items.codes(data.items), -1)])
    categories = np.full(data.n_items + 1, -1)
    for number, coding in enumerate(data.schema.codings):
        categories[data.items.codes(coding.items)] = number if coding.split else -1
    return replace(table, categories=np.where(table.columns.steps == 2, categories, -1))


def _unexplained(posterior: VBPCAPosterior) -> Array:
    """Return each column's variance given all the others: the most that its noise can be."""
    table: Any = posterior.likelihood
    loadings, noises = posterior.items.mean[:, :-1].astype(float), table.latent_variances()[:-1]
    pulls = loadings / noises[:, None]
    covariance = np.linalg.inv(np.eye(loadings.shape[1]) + loadings.T @ pulls)
    return np.asarray(1 / (1 / noises - ((pulls @ covariance) * pulls).sum(axis=1)))
