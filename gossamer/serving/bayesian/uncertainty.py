"""Draws from a fit's posterior, for whatever speaks of the doubt in a score.

A mean-field guide predicts well, but is too sure of itself. So draws come from a fit's own
`samples`, or else from Gibbs chains that begin at the guide and run only once they are asked for.
The guide itself is the last resort, for a model that has no sampler.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.inference.chains import Chain, FoldInSampler, Plan
from gossamer.inference.draws import Draw, Draws
from gossamer.serving.bayesian.replicates import Stream
from gossamer.serving.scorer import Scorer
from gossamer.stored import OTHER_USERS, UNSAVED
from gossamer.threads import spans

GUIDE_DRAWS, _GUIDE_BATCH = 200, 20  # a batch of draws shares its Cholesky factors
# Sweeps for users to forget a start that has nothing to do with a draw, and one close to it.
_COLD_SWEEPS, _WARM_SWEEPS = 30, 3
_UNKNOWN = np.array([-1])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DrawingScorer(Scorer):
    """What draws come from.

    Attributes
    ----------
    samples : Draws or None
        They answer for the pairs of known ids. The guide matches them, and does the rest.
    seen : Interactions or None
        The users' edges, if a chain is to give the intervals.
    origin : scorer or None
        For a fold-in, the fit whose chain its users follow; `hidden` may then mask some items.
    changed : OwnModel or None
        The user's model of `seen`, if the chain is to be that model's.
    """

    samples: Annotated[Draws | None, "rank"] = None
    seen: Interactions | None = None
    origin: Annotated[Self | None, OTHER_USERS] = None
    hidden: Annotated[Array | None, int, "items"] = None
    changed: Annotated[Any, UNSAVED] = None

    def state(self) -> dict[str, object]:
        """A fold-in's chain needs its origin's edges. An empty one stands for the items alone."""
        alone = self.seen is not None and not len(self.seen)
        return super().state() | (dict.fromkeys(("seen", "origin", "hidden")) if alone else {})

    @property
    @abstractmethod
    def sizes(self) -> tuple[int, int]:
        """The numbers of users and of items."""

    @abstractmethod
    def new_chain(self) -> Chain | None:
        """Return the chains on `seen` that begin at the guide, if the likelihood has a sampler."""

    def own_chain(self) -> Chain | None:
        """Return the chains of the `changed` model, whose draws hold its new sites.

        Without any, Hamiltonian Monte Carlo samples it. With them, `fold_in_sampler` must follow
        that model too.
        """
        return None

    @abstractmethod
    def fold_in_sampler(self, start: Draw, rng: np.random.Generator) -> FoldInSampler:
        """Return a sampler of the users of `seen` alone, who begin as those of `start`."""

    @abstractmethod
    def guide_draws(
        self, users: Array, items: Array, count: int, rng: np.random.Generator
    ) -> Draws:
        """Draw the vertices with these codes, -1 among them, from the guide."""

    @property
    def chain(self) -> Chain | None:
        if self.seen is None:
            return None
        make = self.own_chain if self.changed else self.new_chain
        return self.origin.chain if self.origin else self.cache.once("chain", make)


def _new_users(scorer: DrawingScorer, draw: Draw, rng: np.random.Generator) -> FoldInSampler:
    """Return a sampler of a fold-in's users, who have had the time to suit a draw's items."""
    start = replace(draw, users=np.tile(draw.users[-1], (scorer.sizes[0] + 1, 1)))
    fold_in_sampler = scorer.fold_in_sampler(start, rng)
    fold_in_sampler.follow(draw, _COLD_SWEEPS)
    return fold_in_sampler


def _from_chain(scorer: DrawingScorer, chain: Chain, plan: Plan, seed: int = 0) -> Iterator[Draw]:
    rng = np.random.default_rng(seed)
    for number, draw in enumerate(chain.run(plan, seed) if seed else chain.draws(plan)):
        if scorer.origin and not number % plan.draws:
            fold_in_sampler = _new_users(scorer, draw, rng)
        yield fold_in_sampler.follow(draw, _WARM_SWEEPS) if scorer.origin else draw


def _from_samples(
    scorer: DrawingScorer, samples: Draws, numbers: Array, rng: np.random.Generator
) -> Iterator[Draw]:
    """Yield some of the samples, each with the guide's draw for an unknown id."""
    unknown = scorer.guide_draws(_UNKNOWN, _UNKNOWN, len(numbers), rng)
    parts = [(getattr(samples, n), getattr(unknown, n)) for n in ("users", "items", "weights")]
    for at, number in enumerate(numbers):
        both = ([known[number], extra[at].astype(known.dtype)] for known, extra in parts)
        users, items, weights = map(np.concatenate, both)
        yield Draw(users, items, weights, {n: one[number] for n, one in samples.hyper.items()})


def _from_guide(scorer: DrawingScorer, count: int, rng: np.random.Generator) -> Iterator[Draw]:
    users, items = (np.append(np.arange(size), _UNKNOWN) for size in scorer.sizes)
    draws = scorer.guide_draws(users, items, count, rng)
    return map(Draw, draws.users, draws.items, draws.weights)


def every_draw(scorer: DrawingScorer, count: int | None = None) -> Iterator[Draw]:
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


def one_draw(scorer: DrawingScorer, rng: np.random.Generator) -> Draw:
    """Return a random draw of all vertices."""
    if (samples := scorer.samples) is not None:
        return next(_from_samples(scorer, samples, rng.integers(len(samples.users), size=1), rng))
    if not (chain := scorer.chain):
        return next(_from_guide(scorer, 1, rng))
    # There may be few draws to choose from, so the users are drawn afresh each time.
    draw = chain.first_draws[rng.integers(len(chain.first_draws))]
    fold_in_sampler = (
        _new_users(scorer, draw, rng) if scorer.origin else scorer.fold_in_sampler(draw, rng)
    )
    return fold_in_sampler.follow(draw, _WARM_SWEEPS)


def stream(scorer: DrawingScorer, count: int, plan: Plan | None = None, seed: int = 0) -> Stream:
    """Return `count` aligned draws, rounded up to the `plan`'s chains, or else all `samples`."""
    if (samples := scorer.samples) is not None:
        return Stream(every_draw(scorer), len(samples.users), samples.chains)
    if not (chain := scorer.chain):
        return Stream(every_draw(scorer, count), count, 0)
    plan = plan or chain.plan(count)
    aligned = map(chain.aligned, _from_chain(scorer, chain, plan, seed))
    return Stream(aligned, plan.count, plan.chains)
