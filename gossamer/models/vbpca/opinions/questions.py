"""Choosing the items whose answers would tell most about a user.

Under the guide a user is a Gaussian, and an answer is a noisy reading of one projection of it. The
best question takes the most variance out of the predictions of the user's other answers.
"""

from dataclasses import dataclass

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.ranking import Ranking
from gossamer.models.vbpca.scorer import VBPCAScorer
from gossamer.serving.choices import Choices
from gossamer.threads import each

_LEAST_NOISE = 1e-3


def greedy(
    covariance: Array, vectors: Array, noise: Array, stakes: Array, n: int
) -> tuple[Array, Array]:
    """Choose `n` readings in turn, each the best given that the earlier ones will be made.

    A reading is a row of `vectors` times the unknown, with the variance `noise`. The loss is
    ``trace(stakes @ covariance)``. Returns the rows, and by how much each lowers the loss.
    """
    rows, gains = np.empty(n, int), np.empty(n)
    for step in range(n):
        pulls = vectors @ covariance
        totals = (pulls * vectors).sum(axis=1) + noise
        falls = (pulls @ stakes * pulls).sum(axis=1) / totals
        falls[rows[:step]] = -np.inf
        rows[step] = best = falls.argmax()
        gains[step] = falls[best]
        covariance = covariance - np.outer(pulls[best], pulls[best]) / totals[best]
    return rows, gains


@dataclass(frozen=True, eq=False)
class Questions:
    """A prediction matters by its item's `popularity`, and by the user's chance of meeting it."""

    scorer: VBPCAScorer
    popularity: Array

    def _reading_variances(self, user: Array, item: Array) -> Array:
        """Return the variance of each answer, rescaled so that it rises by 1 where f does.

        With it, the update of `greedy` is that of the best linear estimate, for any likelihood.
        """
        prediction = self.scorer.prediction(user, item)
        return np.asarray((prediction.columns()["sd"] / prediction.slopes()) ** 2)

    def _for(self, user: int, offered: Array, n: int) -> tuple[Array, Array]:
        posterior = self.scorer.posterior
        vectors = posterior.items.mean.astype(float)
        vectors[:, -1] = 1  # what multiplies the user's bias
        users = posterior.users.take(np.array([user]), features=False)
        prior = np.diag(users.prior.variances)
        covariance = prior if user < 0 else users.covariance()[0].astype(float)
        every = np.full(len(vectors), user), np.arange(len(vectors))
        totals = self._reading_variances(*every)
        noise = np.maximum(totals - (vectors @ covariance * vectors).sum(axis=1), _LEAST_NOISE)
        matters = self.popularity / self.popularity.sum()
        if (propensity := self.scorer.propensity()) is not None:
            exposure = propensity.exposure.score(*every)
            matters = matters + exposure / max(exposure.sum(), 1e-300)
        stakes = (vectors.T * (matters / totals)) @ vectors
        rows, gains = greedy(
            covariance, vectors[offered], noise[offered], stakes, min(n, len(offered))
        )
        return offered[rows], gains / max(np.trace(stakes @ covariance), 1e-300)

    def best(self, user: Array, choices: Choices, n: int) -> Ranking:
        """Return each user's questions, with the share of the doubt that each removes."""
        result = Ranking.empty(len(user), min(n, len(self.popularity)))

        def fill(row: int) -> None:
            codes, gains = self._for(user[row], choices.of_user(row), n)
            result.codes[row, : len(codes)], result.scores[row, : len(codes)] = codes, gains

        each(fill, range(len(user)))
        return result
