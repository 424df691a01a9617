"""Intervals for scores, from the draws of a prediction."""

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.draws import interval
from gossamer.memory import require_memory
from gossamer.progress import task
from gossamer.serving.scorer import Prediction
from gossamer.threads import spans

_PAIRS_AT_ONCE = 1 << 14


def score_intervals(prediction: Prediction) -> dict[str, Array]:
    """Return the columns of `Fit.intervals`."""
    draws, drawn, count = prediction.drawn_scores(), [], len(score := prediction.score())
    subject = f"Keeping the draws of {count:,} pairs"
    with task("intervals") as advance:
        for scores in draws:
            require_memory(8 * count, subject, "Ask for fewer at once.")
            drawn.append(scores.astype(np.float32))
            advance()
    sd, low, high = np.empty((3, count))
    for part in spans(count, _PAIRS_AT_ONCE):
        some = np.array([row[part] for row in drawn])
        sd[part] = np.sqrt(np.square(some - score[part]).mean(axis=0))
        low[part], high[part] = interval(some)
    return {"score": score, "score_sd": sd, "score_low": low, "score_high": high}
