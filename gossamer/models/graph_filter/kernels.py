"""The filter's terms for some pairs, at a cost that does not grow with the catalogue."""

import numpy as np

from gossamer.arrays import Array, Graph
from gossamer.inference.kernels.compiling import inlined, kernel
from gossamer.inference.kernels.simd import LANES, load, prefetch, splat, store, total


@inlined
def _spread(history: Graph, user: int, scales: Array, by_item: Graph, overlaps: Array) -> None:
    """Add A x to `overlaps`, where x is the user's history times `scales`."""
    starts, users, values = by_item
    for edge in range(history[0][user], history[0][user + 1]):
        item = history[1][edge]
        weight = history[2][edge] * scales[item]
        for far in range(np.uintp(starts[item]), np.uintp(starts[item + 1])):
            overlaps[np.uintp(users[far])] += weight * values[far]


@inlined
def _reset(history: Graph, user: int, by_item: Graph, overlaps: Array) -> None:
    """Zero what `_spread` wrote: entry by entry, unless that is slower than zeroing all."""
    starts, users, _ = by_item
    budget = len(overlaps) // LANES
    for edge in range(history[0][user], history[0][user + 1]):
        item = history[1][edge]
        budget -= starts[item + 1] - starts[item]
        if budget < 0:
            overlaps[:] = 0.0
            return
        for far in range(starts[item], starts[item + 1]):
            overlaps[users[far]] = 0.0


@inlined
def _project(history: Graph, user: int, scales: Array, vectors: Array, out: Array) -> None:
    """Set `out` to V'x."""
    width = vectors.shape[1]
    out[:] = 0.0
    for edge in range(history[0][user], history[0][user + 1]):
        item = history[1][edge]
        weight = history[2][edge] * scales[item]
        for k in range(0, width, LANES):
            store(out, k, load(out, k) + weight * load(vectors, item * width + k))


@kernel
def pair_terms(
    history: Graph,
    scales: Array,
    by_item: Graph,
    vectors: Array,
    gains: Array,
    bands: Array,
    users: Array,
    items: Array,
    out: Array,
    overlaps: Array,
    projection: Array,
) -> None:
    """Fill a column of `out` for each pair. A user's pairs should be next to each other.

    Row 0 is the item's entry of A'A x, which has a term for each of the item's users. Rows 1 to 4
    are those terms' sum of squares, sum of fourth powers, largest, and number above zero. Row 5 is
    the entry of V diag(gains[0]) V'x, and row 6 + b that of V diag(gains[1]) V'x over the vectors
    from bands[b] to bands[b + 1]. `overlaps` has a zero for each user of A.
    """
    starts, others, values = by_item
    width = vectors.shape[1]
    for pair in range(len(users)):
        user, item = users[pair], items[pair]
        if pair == 0 or user != users[pair - 1]:
            if pair:
                _reset(history, users[pair - 1], by_item, overlaps)
            _spread(history, user, scales, by_item, overlaps)
            _project(history, user, scales, vectors, projection)
        if pair + 1 < len(items):
            for k in range(0, width, LANES):
                prefetch(vectors, items[pair + 1] * width + k)
        local = squares = fourths = largest = np.float32(0.0)
        count = 0
        for far in range(np.uintp(starts[item]), np.uintp(starts[item + 1])):
            term = values[far] * overlaps[np.uintp(others[far])]
            square = term * term
            local, squares, fourths = local + term, squares + square, fourths + square * square
            largest, count = max(largest, term), count + (term > 0)
        out[0, pair], out[1, pair], out[2, pair] = local, squares, fourths
        out[3, pair], out[4, pair] = largest, count
        whole = splat(0.0)
        for band in range(len(bands) - 1):
            part = splat(0.0)
            for k in range(bands[band], bands[band + 1], LANES):
                product = load(projection, k) * load(vectors, item * width + k)
                whole += product * load(gains, k)
                part += product * load(gains, width + k)
            out[6 + band, pair] = total(part)
        out[5, pair] = total(whole)
