"""All that follows from the posterior of some pairs' f. A blend moves f, and asks the same."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from gossamer.arrays import Array
from gossamer.errors import GossamerError
from gossamer.inference.draws import Draw
from gossamer.models.likelihoods import Gaussian, Likelihood, Ordinal, Table
from gossamer.models.likelihoods.censored import FAR
from gossamer.serving.bayesian.scorer import PosteriorScorer
from gossamer.serving.bayesian.uncertainty import every_draw, stream
from gossamer.serving.scorer import Prediction

_LEAST_DRAWS = 200  # of the chains, so that the few that fill a table lie far apart
_LEAST_CHANCE, _END_MARGIN = 1e-12, 0.005  # the margin is a share of the scale's length
_MOST_TILT, _HALVINGS = 64.0, 24
_STEP, _LEAST_SLOPE = 0.1, 1e-6  # in f, and in sds of the value


def _tilted(chances: Array, levels: Array, means: Array) -> Array:
    """Multiply each row of `chances` by exp(t level), with the t that gives it its mean."""
    places, logs = (levels - levels[0]) / np.ptp(levels), np.log(chances + _LEAST_CHANCE)
    wanted = np.clip((means - levels[0]) / np.ptp(levels), _END_MARGIN, 1 - _END_MARGIN)
    tilt = np.zeros(len(means))
    for step in _MOST_TILT / 2.0 ** np.arange(1, _HALVINGS):
        tilt += step * np.sign(wanted - softmax(logs + np.outer(tilt, places), axis=1) @ places)
    return np.asarray(softmax(logs + np.outer(tilt, places), axis=1))


@dataclass(frozen=True, eq=False)
class LatentPrediction(Prediction):
    """Under the `scorer`, f has this `mean` and `variance`.

    Attributes
    ----------
    likelihood : Likelihood
        Of these pairs.
    weights : ndarray, shape (pairs, 2)
        The gamma shape and rate of the noise's weight.
    shift, stretch : ndarray or float
        What a blend adds to f, and what multiplies its sd and that of the noise.
    """

    scorer: PosteriorScorer
    likelihood: Likelihood
    mean: Array
    variance: Array
    weights: Array
    shift: Array | float = 0.0
    stretch: Array | float = 1.0

    def _latent(self, step: float = 0.0) -> tuple[Array, Array, Array]:
        """Return the arguments of `Likelihood.predict`."""
        shape, rate = self.weights.T
        weights = np.column_stack([shape, rate * self.stretch**2])
        return self.mean + self.shift + step, self.variance * self.stretch**2, weights

    def columns(self) -> dict[str, Array]:
        return self.likelihood.predict(*self._latent())

    def score(self) -> Array:
        if self.likelihood.linear:
            return self.likelihood.as_score(self.mean.astype(float) + self.shift)
        return self.columns()["mean"]

    def slopes(self) -> Array:
        """Return by how much each expected value rises where f rises by 1."""
        below, above = (self.likelihood.predict(*self._latent(step)) for step in (-_STEP, _STEP))
        slopes = (above["mean"] - below["mean"]) / (2 * _STEP)
        return np.asarray(np.maximum(slopes, _LEAST_SLOPE * above["sd"] + 1e-300))

    def latent_errors(self, values: Array) -> Array:
        """Return how far above f the values lie, or NaN for one that is no measurement of it."""
        coded = self.likelihood.coded(values)
        return np.where(
            self.likelihood.quadratic & (coded < FAR), coded - self._latent()[0], np.nan
        )

    def fills(self) -> Array:
        means = self.columns()["mean"]
        return (
            np.where(self.likelihood.empty, np.nan, means)
            if isinstance(self.likelihood, Table)
            else means
        )

    def level_chances(self) -> dict[float, Array]:
        scale, train = self.likelihood, self.scorer.train
        rounded = type(scale) is Gaussian and scale.low > -np.inf
        if isinstance(scale, Gaussian) and rounded and train is not None:
            scale = Ordinal.rounding(scale, np.unique(train.values))
        if not isinstance(scale, Ordinal):
            raise GossamerError(
                "probabilities needs ratings on a short scale, and a fit that holds its training "
                "data. For votes, predict gives the probability; for a table's yes/no column, that "
                "is the mean."
            )
        chances, levels = scale.chances(*self._latent()), np.array(scale.levels)
        if rounded and len(levels) > 1:  # rounding alone would give another mean than `predict`
            chances = _tilted(chances, levels, self.columns()["mean"])
        return dict(zip(levels.tolist(), chances.T, strict=True))

    def _f(self, draw: Draw) -> Array:
        drawn = self.scorer.pair_terms(draw.users[self.user], draw.items[self.item])
        return np.asarray(self.mean + self.shift + self.stretch * (drawn - self.mean))

    def score_at(self, draw: Draw) -> Array:
        """Return the scores in one draw from the posterior."""
        if self.likelihood.linear:
            return self.likelihood.as_score(self._f(draw))
        return self.likelihood.predict(self._f(draw), 0 * self.variance, self._latent()[2])["mean"]

    def drawn_scores(self) -> Iterator[Array]:
        return map(self.score_at, every_draw(self.scorer))

    def drawn_values(self, count: int, labels: Array, seed: int) -> Iterator[Array]:
        from gossamer.models.vbpca.imputation.tables import MOST_ITEMS, drawn_tables

        rng, likelihood, seen = np.random.default_rng(seed), self.likelihood, self.scorer.seen
        if isinstance(likelihood, Table) and seen is not None and seen.n_items <= MOST_ITEMS:
            yield from (one[self.user, self.item] for one in drawn_tables(self.scorer, count, seed))
            return
        source = stream(self.scorer, max(count, _LEAST_DRAWS))
        places = (np.arange(count) + rng.random()) * source.length // count
        uses = np.bincount(places.astype(int), minlength=source.length)
        for times, draw in zip(uses, source.draws, strict=True):
            for _ in range(times):
                f = self._f(draw)
                values = likelihood.draw(f, draw.weights[self.user] / self.stretch**2, rng)
                if labels.any():
                    given = f[labels], np.zeros(labels.sum()), np.ones((labels.sum(), 2))
                    chances = likelihood.at(np.flatnonzero(labels)).predict(*given)["mean"]
                    values[labels] = chances / rng.standard_exponential(len(chances))
                yield np.clip(values, *likelihood.limits)
