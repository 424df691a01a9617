"""Draws from a guide or a chain, without torch."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np

from gossamer.arrays import Array
from gossamer.memory import require_memory
from gossamer.stored import Stored

ENDS = 0.05, 0.95
"""The quantiles at which a 90% interval ends."""
FEWEST_DRAWS = 20
"""With fewer, none lies beyond those ends."""


def interval(draws: Array) -> Array:
    """Return the ends of 90% intervals, over the first axis."""
    # By this rule, one more draw falls between the ends with just the chance asked for.
    return np.asarray(np.quantile(draws, ENDS, axis=0, method="weibull"))


@dataclass(frozen=True, eq=False)
class Draw:
    """One joint draw of all vertices. Each side has a last row more, for an unknown id.

    Attributes
    ----------
    users, items, weights, hyper
        As in `Draws`, without the first axis.
    given : object
        What a model needs besides, to draw new users to go with these items.
    trained : ndarray or None
        If the users are new ones, the users whom the items were drawn with.
    sites : dict of ndarray
        The values of further sites of the Pyro model, by name.
    """

    users: Array
    items: Array
    weights: Array
    hyper: dict[str, float] = field(default_factory=dict)
    given: Any = None
    trained: Array | None = None
    sites: dict[str, Array] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Draws(Stored):
    """Joint draws of some users and some items, one chain after another.

    Attributes
    ----------
    users, items : ndarray, shape (draws, n, width + 1)
        Factors and then the bias, or affinities and then the popularity. A Gibbs chain may have
        more components than the guide that it began at, or fewer.
    weights : ndarray, shape (draws, users)
        What multiplies the precision of the fit's noise for each user; 1 in a model without noise.
    diverging : ndarray of bool, shape (chains, draws in each), or None
        For draws from NUTS, which transitions diverged.
    chains : int
        0 for independent draws from a guide.
    hyper : dict of ndarray, shape (draws,)
        The hyperparameters that were sampled.
    """

    users: Annotated[Array, "draws", "users", "rank+1"]
    items: Annotated[Array, "draws", "items", "rank+1"]
    weights: Annotated[Array, "draws", "users"]
    diverging: Annotated[Array | None, int, None, None] = None
    chains: int = 0
    hyper: Annotated[dict[str, Array], "draws"] = field(default_factory=dict)

    @classmethod
    def of(
        cls, draws: Iterable[Draw], users: Array, items: Array, count: int, chains: int
    ) -> "Draws":
        """Keep the vertices with some codes, from each of `count` draws."""
        hyper: dict[str, Array] = {}
        for number, draw in enumerate(draws):
            parts = draw.users.take(users, 0), draw.items.take(items, 0), draw.weights[users]
            if not number:
                subject = f"Keeping {count} draws of {len(users):,} users and {len(items):,} items"
                require_memory(4 * count * sum(map(np.size, parts)), subject, "Take fewer.")
                left, right, weights = (np.empty((count, *p.shape), np.float32) for p in parts)
            left[number], right[number], weights[number] = parts
            for name, value in draw.hyper.items():
                hyper.setdefault(name, np.empty(count))[number] = value
        return cls(left, right, weights, None, chains, hyper)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws in each. Independent draws count as one chain."""
        chains = max(self.chains, 1)
        return chains, len(self.users) // chains
