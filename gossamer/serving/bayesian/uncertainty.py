"""Draws from a fit's posterior, for whatever speaks of the doubt in a score.

A mean-field guide predicts well, but is too sure of itself. So draws come from a fit's own
`samples`, or else from Gibbs chains that begin at the guide and run only once they are asked for.
The guide itself is the last resort, for a model that has no sampler.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.chains import Chain, Follower, Plan
from gossamer.inference.draws import Draw, Draws, interval
from gossamer.memory import require_memory
from gossamer.progress import task
from gossamer.serving.bayesian.replicates import Stream
from gossamer.threads import spans

if TYPE_CHECKING:
    from gossamer.serving.bayesian.scorer import PosteriorScorer

GUIDE_DRAWS, _GUIDE_BATCH = 200, 20  # a batch of draws shares its Cholesky factors
# Sweeps for users to forget a start that has nothing to do with a draw, and one close to it.
_COLD_SWEEPS, _WARM_SWEEPS = 30, 3
_PAIRS_AT_ONCE = 1 << 14
_UNKNOWN = np.array([-1])


def _new_users(scorer: "PosteriorScorer", draw: Draw, rng: np.random.Generator) -> Follower:
    """Return a sampler of a fold-in's users, who have had the time to suit a draw's items."""
    start = replace(draw, users=np.tile(draw.users[-1], (scorer.sizes[0] + 1, 1)))
    follower = scorer.follower(start, rng)
    follower.follow(draw, _COLD_SWEEPS)
    return follower


def _from_chain(scorer: "PosteriorScorer", chain: Chain, plan: Plan) -> Iterator[Draw]:
    rng = np.random.default_rng(0)
    for number, draw in enumerate(chain.draws(plan)):
        if scorer.origin and not number % plan.draws:
            follower = _new_users(scorer, draw, rng)
        yield follower.follow(draw, _WARM_SWEEPS) if scorer.origin else draw


def _from_samples(
    scorer: "PosteriorScorer", samples: Draws, numbers: Array, rng: np.random.Generator
) -> Iterator[Draw]:
    """Yield some of the samples, each with the guide's draw for an unknown id."""
    unknown = scorer.guide_draws(_UNKNOWN, _UNKNOWN, len(numbers), rng)
    parts = [(getattr(samples, n), getattr(unknown, n)) for n in ("users", "items", "weights")]
    for at, number in enumerate(numbers):
        both = ([known[number], extra[at].astype(known.dtype)] for known, extra in parts)
        users, items, weights = map(np.concatenate, both)
        yield Draw(users, items, weights)


def _from_guide(scorer: "PosteriorScorer", count: int, rng: np.random.Generator) -> Iterator[Draw]:
    users, items = (np.append(np.arange(size), _UNKNOWN) for size in scorer.sizes)
    draws = scorer.guide_draws(users, items, count, rng)
    return map(Draw, draws.users, draws.items, draws.weights)


def every_draw(scorer: "PosteriorScorer", count: int | None = None) -> Iterator[Draw]:
    """Yield draws of all vertices, one at a time. They are the same at every call.

    A `count` says about how many, unless the fit has its own `samples`.
    """
    rng = np.random.default_rng(0)
    if (samples := scorer.samples) is not None:
        yield from _from_samples(scorer, samples, np.arange(len(samples.users)), rng)
    elif chain := scorer.chain:
        yield from _from_chain(scorer, chain, chain.plan(count))
    else:
        for batch in spans(count or GUIDE_DRAWS, _GUIDE_BATCH):
            yield from _from_guide(scorer, batch.stop - batch.start, rng)


def one_draw(scorer: "PosteriorScorer", rng: np.random.Generator) -> Draw:
    """Return a random draw of all vertices."""
    if (samples := scorer.samples) is not None:
        return next(_from_samples(scorer, samples, rng.integers(len(samples.users), size=1), rng))
    if not (chain := scorer.chain):
        return next(_from_guide(scorer, 1, rng))
    # There may be few draws to choose from, so the users are drawn afresh each time.
    draw = chain.first_draws[rng.integers(len(chain.first_draws))]
    follower = _new_users(scorer, draw, rng) if scorer.origin else scorer.follower(draw, rng)
    return follower.follow(draw, _WARM_SWEEPS)


def stream(scorer: "PosteriorScorer", count: int, plan: Plan | None = None) -> Stream:
    """Return `count` aligned draws, rounded up to the `plan`'s chains, or else all `samples`."""
    if (samples := scorer.samples) is not None:
        draws = (
            replace(draw, hyper={name: values[number] for name, values in samples.hyper.items()})
            for number, draw in enumerate(every_draw(scorer))
        )
        return Stream(draws, len(samples.users), samples.chains)
    if not (chain := scorer.chain):
        return Stream(every_draw(scorer, count), count, 0)
    plan = plan or chain.plan(count)
    return Stream(map(chain.aligned, _from_chain(scorer, chain, plan)), plan.count, plan.chains)


def score_intervals(scorer: "PosteriorScorer", user: Array, item: Array) -> dict[str, Array]:
    """Return the columns of `BayesianFit.intervals`."""
    score, drawn = scorer.score(user, item), []
    subject = f"Keeping the draws of {len(user):,} pairs"
    with task("intervals") as advance:
        for scores in scorer.drawn_scores(user, item):
            require_memory(8 * len(user), subject, "Ask for fewer at once.")
            drawn.append(scores.astype(np.float32))
            advance()
    sd, low, high = np.empty((3, len(user)))
    for part in spans(len(user), _PAIRS_AT_ONCE):
        some = np.array([row[part] for row in drawn])
        sd[part] = np.sqrt(np.square(some - score[part]).mean(axis=0))
        low[part], high[part] = interval(some)
    return {"score": score, "score_sd": sd, "score_low": low, "score_high": high}
