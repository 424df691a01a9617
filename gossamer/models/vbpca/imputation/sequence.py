"""One joint model of a table's rows: each variable is regressed on those before it.

Unlike chained equations, the regressions make up one distribution, which a Gibbs chain samples
(Ibrahim, Chen and Lipsitz 2002). Unlike factors, they keep a relation straight in the values' own
units, as the analysis of a filled table usually takes it.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.linalg.lapack import dpotrf, dtrtrs

from gossamer.arrays import Array
from gossamer.models.vbpca.imputation.variables import Label, Number, Variable

_PROPOSALS = 6  # for each gap, in each sweep
# Coefficients are standard normal, which hardly shrinks them, while each has this many rows.
_ROWS_PER_FEATURE, _INTERCEPT_PRECISION = 10, 0.01
_PRIOR_SQUARES = 1e-3  # keep a variance above 0 where one column determines another


def in_order(variables: Sequence[Variable]) -> list[Variable]:
    """Return the likeliest of a few orders, and put each number on its likeliest scale.

    Labels come first. A skewed measurement comes before what is less so, since a sum of causes is
    nearer to normal than they are. Ordered levels are tried before, amid and after those.
    """
    labels: list[Variable] = [one for one in variables if isinstance(one, Label)]
    numbers = [one for one in variables if isinstance(one, Number)]
    constant = np.ones((len(variables[0].values), 1))

    # A skewed column's draws would vouch for the scale that they were drawn on.
    every = np.arange(len(constant))
    rows = np.setdiff1d(every, [row for one in numbers if one.curved for row in one.gaps])
    rows = rows if len(rows) >= _ROWS_PER_FEATURE * len(variables) else every

    def skew(one: Number) -> float:
        curved, straight = (one.evidence(constant, one.scales[at], every) for at in (-1, 0))
        return curved - straight

    def evidence(order: list[Number]) -> float:
        design, total = np.hstack([constant, *(one.features(one.values) for one in labels)]), 0.0
        for one in order:
            found = [one.evidence(design, scale, rows) for scale in one.scales]
            one.use(one.scales[np.argmax(found)])
            design, total = np.hstack([design, one.features(one.values)]), total + max(found)
        return total

    levels = [one for one in numbers if len(one.levels)]
    measured = sorted((one for one in numbers if not len(one.levels)), key=skew, reverse=True)
    places = sorted({0, sum(one.curved for one in measured), len(measured)}) if levels else [0]
    best = max((measured[:at] + levels + measured[at:] for at in places), key=evidence)
    evidence(best)
    return [*labels, *best]


def _stacked(parts: list[Array], first: int) -> tuple[Array, list[slice]]:
    ends = np.cumsum([first, *(part.shape[1] for part in parts)])
    whole = np.hstack([np.ones((len(parts[0]), first)), *parts])
    return np.asfortranarray(whole), [slice(*both) for both in pairwise(ends)]


class SequenceSampler:
    """A chain that writes its draws into the `values` of some variables, which are in order.

    In a panel, `person` has each row's code. A regression then has a random intercept for each
    person, and their means of the earlier features (Mundlak 1978).
    """

    def __init__(
        self, variables: Sequence[Variable], person: Array | None, rng: np.random.Generator
    ) -> None:
        self.variables, self.person, self.rng = variables, person, rng
        self.features, self._features_of = _stacked([v.features(v.values) for v in variables], 1)
        self.latent, self._latent_of = _stacked([v.first_latents() for v in variables], 0)
        self.weights = np.zeros((self.features.shape[1], self.latent.shape[1]))
        self.errors = np.zeros_like(self.latent)
        self.noise, self.spread = np.full((2, self.latent.shape[1]), 0.5)
        if person is not None:
            self._rows_of = sparse.csr_array((np.ones(len(person)), (person, range(len(person)))))
            self._counts = np.bincount(person)[:, None]

    def sweep(self) -> None:
        gram, parts = self.features.T @ self.features, (self._features_of, self._latent_of)
        for variable, features, latent in zip(self.variables, *parts, strict=True):
            earlier, own = slice(features.start), self.latent[:, latent]
            if self.person is None:
                design = self.features[:, earlier]
                weights = self._coefficients(gram[earlier, earlier], design.T @ own, latent)
                mean = design @ weights
            else:
                weights, mean = self._with_persons(self.features[:, earlier], own, latent)
            self.weights[earlier, latent] = weights[earlier]
            self.noise[latent] = variable.noise or self._variance(own - mean)
            variable.redraw(own, mean, self.noise[latent.start] ** 0.5, self.rng)
            self.errors[:, latent] = own - mean
        for variable, features, latent in zip(self.variables, *parts, strict=True):
            if len(variable.gaps):
                self._draw_gaps(variable, features, latent)

    def _variance(self, errors: Array) -> float:
        return float(((errors**2).sum() + _PRIOR_SQUARES) / self.rng.chisquare(errors.size))

    def _coefficients(self, gram: Array, crosses: Array, latent: slice) -> Array:
        prior = np.full(len(gram), max(_ROWS_PER_FEATURE * len(gram) / len(self.latent), 1))
        prior[0], noise = _INTERCEPT_PRECISION, self.noise[latent.start]
        root = dpotrf(gram / noise + np.diag(prior), lower=1)[0]
        half = dtrtrs(root, crosses / noise, lower=1)[0] + self.rng.standard_normal(crosses.shape)
        return np.asarray(dtrtrs(root, half, lower=1, trans=1)[0])

    def _with_persons(self, design: Array, own: Array, latent: slice) -> tuple[Array, Array]:
        """Draw the coefficients with the intercepts integrated out, and then those."""
        design = np.hstack([design, (self._rows_of @ design[:, 1:] / self._counts)[self.person]])
        noise, spread = self.noise[latent.start], self.spread[latent.start]
        shares = spread / (noise + self._counts * spread)
        sums, totals = self._rows_of @ design, self._rows_of @ own
        gram, crosses = design.T @ design, design.T @ own
        pulled = (shares * sums).T
        weights = self._coefficients(gram - pulled @ sums, crosses - pulled @ totals, latent)
        levels = shares * (totals - sums @ weights)
        levels += np.sqrt(shares * noise) * self.rng.standard_normal(levels.shape)
        self.spread[latent] = self._variance(levels)
        return weights, design @ weights + levels[self.person]

    def _draw_gaps(self, variable: Variable, features: slice, latent: slice) -> None:
        """The variable's own regression proposes, and the later ones accept."""
        rows, weights, rng = variable.gaps, self.weights[features], self.rng
        slopes = (self.errors[rows] / self.noise) @ weights.T
        curvature, sd = (weights / self.noise) @ weights.T, self.noise[latent.start] ** 0.5
        errors, values = self.errors[rows, latent], variable.values[rows]
        first = self.features[rows, features]
        mean, change, gain = self.latent[rows, latent] - errors, 0 * first, np.zeros(len(rows))
        shortest = (1 + sd**2 * np.trace(curvature)) ** -0.5 / 16
        for _ in range(_PROPOSALS):
            step = np.minimum(2 * shortest ** rng.random((len(rows), 1)), 1)
            new_errors = np.sqrt(1 - step**2) * errors + step * rng.normal(0, sd, errors.shape)
            new_values = variable.decoded(mean + new_errors)
            new_change = variable.features(new_values) - first
            new_gain = ((slopes - new_change @ curvature / 2) * new_change).sum(axis=1)
            taken = (new_gain - gain > -rng.standard_exponential(len(rows))) & ~np.isnan(new_values)
            errors[taken], values[taken] = new_errors[taken], new_values[taken]
            change[taken], gain[taken] = new_change[taken], new_gain[taken]
        variable.values[rows], self.features[rows, features] = values, first + change
        self.latent[rows, latent], self.errors[rows, latent] = mean + errors, errors
        self.errors[rows] -= change @ weights
