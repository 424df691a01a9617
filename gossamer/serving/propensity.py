"""Lists of ratings and votes, which weigh whether a user would look and what they would give.

A predicted value says what someone would give if they rated the item. Ranked by that alone, lists
fill with whatever a few devotees rated highly, and are much the same for everyone.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy

from gossamer.arrays import Array
from gossamer.inference.graph import BLOCK_NUMBERS, Edges
from gossamer.inference.ranking import Ranking, reordered
from gossamer.serving.scorer import Ranker
from gossamer.threads import spans

_DEPTH = 4  # the shortlist is this many times as long as the list, and grows by as much
# About a prediction, ratings spread by some 0.8 of their whole sd, and the logistic function of
# 1.7 z is close to the normal distribution's.
_SHARPNESS = 1.7 / 0.8


def positive_chance(usual: float, sd: float, predicted: Array) -> Array:
    """Return the chance that a value is above the `usual` one, given the `sd` of all values."""
    return np.asarray(scipy.special.expit(_SHARPNESS * (predicted - usual) / (sd or 1.0)))


@dataclass(frozen=True, eq=False)
class PropensityRanker:
    """Ranks by the score of `exposure` times the `positive_chance` of the score of `values`."""

    values: Ranker
    exposure: Ranker
    positive_chance: Callable[[Array], Array]

    def score(self, user: Array, item: Array) -> Array:
        return np.asarray(
            self.exposure.score(user, item) * self.positive_chance(self.values.score(user, item))
        )

    def top(self, user: Array, items: Array | None, seen: Edges, n: int) -> Ranking:
        """Go down the items by `exposure`. A chance is at most 1, so that bounds the rest."""
        result, pending, depth = Ranking.empty(len(user), n), np.arange(len(user)), n
        history, count = seen.matrix(), seen.columns if items is None else len(items)
        while len(pending) and depth <= count:
            depth, unsettled = min(depth * _DEPTH, count + 1), []
            for part in spans(len(pending), BLOCK_NUMBERS // depth):
                rows = pending[part]
                left_out = Edges.of_rows(history, rows)
                codes, scores = self.exposure.top(user[rows], items, left_out, depth)
                codes[scores < result.scores[rows, -1:]] = -1  # these cannot enter a list
                ceiling, (row, place) = scores[:, -1].copy(), np.nonzero(codes >= 0)
                values = self.values.score(user[rows[row]], codes[row, place])
                scores[row, place] *= self.positive_chance(values)
                result.codes[rows], result.scores[rows] = reordered(codes, scores, n)
                unsettled.append(rows[result.scores[rows, -1] < ceiling])
            pending = np.concatenate(unsettled)
        return result
