"""What predictive checks and ArviZ ask of a posterior, and what they get."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.draws import Draw, Draws
from gossamer.memory import require_memory
from gossamer.progress import task


class Subset(NamedTuple):
    """The codes of the `users` and `items` to keep, and of some pairs with their `values`.

    A pair that is not `present` is no edge.
    """

    users: Array
    items: Array
    user: Array
    item: Array
    values: Array
    present: Array


class Replicates(NamedTuple):
    """Draws for a `Subset`.

    Attributes
    ----------
    draws : Draws
    terms, values, log_likelihood : ndarray, shape (draws, pairs)
    observed : ndarray, shape (pairs,)
        The data, in the unit of the drawn `values`.
    sites : dict
        The further sites of a changed model: the names of each one's own axes, and its draws.
    """

    draws: Draws
    terms: Array
    values: Array
    log_likelihood: Array
    observed: Array
    sites: dict[str, tuple[tuple[str, ...], Array]]


class Stream(NamedTuple):
    """`length` draws of all vertices, which come one at a time. `chains` is as in `Draws`."""

    draws: Iterable[Draw]
    length: int
    chains: int


def collected(
    stream: Stream, chosen: Subset, of_pairs: Callable[[int, Draw], Iterable[Array]]
) -> tuple[Draws, Array, Array, Array]:
    """Return the first four parts of `Replicates`. `of_pairs` gives the pairs' of one draw."""
    shape = 3, stream.length, len(chosen.user)
    require_memory(
        4 * np.prod(shape, dtype=float),
        f"Taking {stream.length} draws of {len(chosen.user):,} pairs",
        "Select some users or items, or take fewer draws.",
    )
    rows = np.empty(shape, np.float32)

    def passing() -> Iterator[Draw]:
        for number, draw in enumerate(stream.draws):
            rows[:, number] = list(of_pairs(number, draw))
            advance()
            yield draw

    with task("replicates") as advance:
        draws = Draws.of(passing(), chosen.users, chosen.items, stream.length, stream.chains)
    return draws, rows[0], rows[1], rows[2]
