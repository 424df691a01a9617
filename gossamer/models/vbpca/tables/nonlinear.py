"""What a table's columns say about each other beyond straight lines, such as when rows form groups.

Each column's errors, as if its cells were hidden one at a time, are regressed on the rest of the
row and on smooth waves in it: a Gaussian process in random features (Rahimi and Recht 2007). A wave
has a closed-form mean over a gap's uncertainty, so a row with few cells gets little correction.
"""

from dataclasses import dataclass, replace
from typing import Annotated, Any, NamedTuple, Self

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.io.archive import Record
from gossamer.io.stored import Stored
from gossamer.models.likelihoods.censored import range_terms
from gossamer.models.likelihoods.table import Table
from gossamer.models.vbpca.posterior import VBPCAPosterior
from gossamer.threads import each, spans

_WAVES = 150  # each with a sine and a cosine
_FREQUENCY = 1.4  # the sd of a wave's phase over the rows
_STRENGTHS = np.array([0.3, 1, 3, 10, 30, 100, 300])  # the process's variance over the noise's
# With more columns all rows are about equally far apart. With more rows, little is gained.
_MOST_COLUMNS, _MOST_ROWS = 50, 4000
_SPARE_CELLS = 30  # that a column needs, beyond one for each other column
_MOST_LEVERAGE = 0.999
_MOST_SURPRISE = 4.0  # sds, that one unexpected answer may count for


class _Rows(NamedTuple):
    """Some rows' latent values: as measured, or else their means and variances.

    `ranges` are those of `Table.placed`.
    """

    means: Array
    variances: Array
    filled: Array
    ranges: Array
    f: Array

    @classmethod
    def of(cls, posterior: VBPCAPosterior, seen: Interactions, rows: Array | slice) -> "_Rows":
        table: Any = posterior.likelihood
        cells, users = seen.matrix[rows].tocoo(), posterior.users.take(rows, features=False)
        loadings, biases = posterior.items.mean[:, :-1], posterior.items.mean[:, -1]
        loadings = loadings.astype(float)  # in float32, a row's result depends on its batch
        f = users.mean[:, :-1] @ loadings.T + biases
        doubt = np.einsum("iak,ak->ia", loadings @ users.covariance()[:, :-1, :-1], loadings)
        means, variances = f.copy(), doubt + table.latent_variances()[:-1]
        filled, ranges = np.zeros(f.shape, bool), np.full(f.shape, -1)
        pairs, some = (cells.row, cells.col), table.at(cells.col)
        means[pairs], ranges[pairs] = some.typical_latents(cells.data)
        filled[pairs] = True
        variances[filled | (table.counts[table.item[:-1]] == 0)] = 0
        return cls(means, variances, filled, ranges, f)


def _features(waves: Array, means: Array, variances: Array, column: int) -> Array:
    """Return 1, some rows' other columns, and then their waves."""
    others = np.arange(len(waves)) != column
    means, waves = means[:, others], waves[others].astype(float)
    phases = means @ waves
    heights = np.exp(variances[:, others] @ waves**2 / -2) / _WAVES**0.5
    lines = means / np.sqrt(len(waves))
    return np.column_stack(
        [np.ones(len(means)), lines, heights * np.cos(phases), heights * np.sin(phases)]
    )


def _hidden_errors(
    rows: _Rows, table: Table, column: int, leverage: Array
) -> tuple[Array, Array, Array]:
    """Return the errors of a column's cells when each is hidden, and the weights that they deserve.

    The last result is what the fit took each error for. For a range, the first is a Newton step.
    """
    f, ranges, noise = rows.f[:, column], rows.ranges[:, column], table.latent_variances()[column]
    taken, trust = (rows.means[:, column] - f) / (1 - leverage), 1 - leverage
    errors, some = taken.copy(), ranges >= 0
    ends, sd = table.ends[[ranges[some], ranges[some] + 1]] - f[some], np.sqrt(noise)
    taken[some] = sd * range_terms(*ends / sd)[0] / trust[some]
    sd = sd / np.sqrt(trust[some])
    mean, known = range_terms(*(ends + (leverage * taken)[some]) / sd)
    known = np.maximum(known, np.minimum(mean**2 / _MOST_SURPRISE**2, 1))
    errors[some], trust[some] = sd * mean / known, trust[some] * known
    return errors, trust / trust.mean(), taken


def _regression(features: Array, errors: Array) -> tuple[Array, float]:
    """Return the features' weights, and the share of the errors' variance that is left.

    The result is an average over the strengths, by their evidence. The first feature stands for
    the column's mean, which is known already, and so is taken out of both sides.
    """
    level, both = features[:, 0], np.column_stack([features[:, 1:], errors])
    slopes = level @ both / (level @ level)
    rest, freedom = both - np.outer(level, slopes), len(errors) - 1
    products = rest.T @ rest
    sizes, axes = np.linalg.eigh(products[:-1, :-1])
    pulls, strengths, total = axes.T @ products[:-1, -1], _STRENGTHS[:, None], products[-1, -1]
    gains = strengths / (1 + strengths * sizes.clip(0))
    left = np.maximum(1 - gains @ pulls**2 / max(total, 1e-12), 1e-6)
    evidence = -(freedom * np.log(left) + np.log1p(strengths * sizes.clip(0)).sum(axis=1)) / 2
    shares = np.exp(evidence - evidence.max())
    shares /= shares.sum()
    weights = axes @ (shares @ gains * pulls)
    doubt = 1 + gains @ sizes / freedom  # in the weights themselves
    return np.append(-slopes[:-1] @ weights, weights), float(shares @ (left * doubt))


@dataclass(frozen=True, eq=False)
class NonlinearCorrection(Stored):
    """Corrections to the latent values of a table's gaps.

    Attributes
    ----------
    waves : ndarray, shape (columns, waves)
    weights : ndarray, shape (columns, columns + 2 waves)
    left : ndarray, shape (columns,)
        The share of each column's error variance that remains.
    usual_cells : float
        How many other cells the rows had from which that was learned.
    shifts, stretches : ndarray, shape (users + 1, columns + 1)
        For the rows at hand, what a latent value gains, and what multiplies its sd. Filled cells
        and unknown ids are left as they are.
    """

    waves: Annotated[Array, "columns", _WAVES]
    weights: Annotated[Array, "columns", "terms"]
    left: Annotated[Array, "columns"]
    usual_cells: float
    shifts: Annotated[Array, "users", "items"]
    stretches: Annotated[Array, "users", "items"]

    @classmethod
    def of(cls, posterior: VBPCAPosterior, data: Interactions, seed: int) -> Self | None:
        """Return None for data that is no table, or has too many columns or too few rows."""
        table, size = posterior.likelihood, data.n_items
        if not isinstance(table, Table) or not 2 <= size <= _MOST_COLUMNS:
            return None
        rng = np.random.default_rng([seed, size])
        chosen = np.sort(rng.permutation(np.flatnonzero(data.user_degrees > 1))[:_MOST_ROWS])
        if len(chosen) < size + _SPARE_CELLS:
            return None
        waves = rng.normal(0, _FREQUENCY / np.sqrt(size - 1), (size, _WAVES)).astype(np.float32)
        rows, noises = _Rows.of(posterior, data, chosen), table.latent_variances()
        loadings = posterior.items.mean[:, :-1].astype(float)
        covariances = posterior.users.covariance(chosen)[:, :-1, :-1]

        def learn(column: int) -> tuple[Array, float]:
            known = np.flatnonzero(rows.filled[:, column])
            if min(len(known), table.counts[table.item[column]]) < size + _SPARE_CELLS:
                return np.zeros(size + 2 * _WAVES), 1.0
            some = _Rows(*(part[known] for part in rows))
            # What a cell adds to each f in its row, for each unit of its error when it is hidden.
            pulls = covariances[known] @ loadings[column] @ loadings.T / noises[column]
            leverage = np.minimum(pulls[:, column], _MOST_LEVERAGE)
            errors, trust, taken = _hidden_errors(some, table, column, leverage)
            means = some.means - pulls * taken[:, None] * ~some.filled
            features = _features(waves, means, some.variances, column) * np.sqrt(trust)[:, None]
            return _regression(features, errors * np.sqrt(trust))

        weights, left = map(np.array, zip(*each(learn, range(size)), strict=True))
        usual = float(rows.filled.sum(axis=1).mean() - 1)
        return cls(waves, weights, left, usual, np.empty(0), np.empty(0)).over(posterior, data)

    def over(self, posterior: VBPCAPosterior, seen: Interactions) -> Self:
        """Return the corrections for the users of `seen`."""
        shifts = np.zeros((seen.n_users + 1, seen.n_items + 1), np.float32)
        stretches = np.ones_like(shifts)

        def block(part: slice) -> None:
            rows = _Rows.of(posterior, seen, part)
            informed = np.minimum(rows.filled.sum(axis=1) / self.usual_cells, 1)
            for column, weights in enumerate(self.weights):
                gaps = np.flatnonzero(~rows.filled[:, column])
                features = _features(self.waves, rows.means[gaps], rows.variances[gaps], column)
                cells = part.start + gaps, column
                shifts[cells] = (features * weights).sum(axis=1) * (informed[gaps] > 0)
                stretches[cells] = np.sqrt(1 + (self.left[column] - 1) * informed[gaps])

        each(block, spans(seen.n_users, _MOST_ROWS))
        return replace(self, shifts=shifts, stretches=stretches)

    @classmethod
    def restore_for(cls, record: Record, seen: Interactions) -> Self:
        rows, size = seen.matrix.shape
        return cls.restore(
            record, columns=size, terms=size + 2 * _WAVES, users=rows + 1, items=size + 1
        )
