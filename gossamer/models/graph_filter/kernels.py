"""The filter's best items for some users, and its terms for some pairs."""

from typing import Any

import numpy as np

from gossamer.arrays import Array, Graph
from gossamer.inference.kernels.compiling import inlined, kernel
from gossamer.inference.kernels.ranking import has, offer, sort_heap
from gossamer.inference.kernels.simd import LANES, any_less, load, prefetch, splat, store, total

USERS = 2 * LANES  # who are ranked for in one pass over the items
_AHEAD = np.uintp(32)  # edges between asking for a row and using it
_SLACK = 1e-4  # covers the rounding of a score and of its bound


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
        coming = items[min(pair + 2, len(items) - 1)]
        prefetch(others, starts[coming])
        prefetch(values, starts[coming])
        for k in range(0, width, LANES):
            prefetch(vectors, coming * width + k)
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


@inlined
def _estimates(
    offered: Graph, at: int, overlaps: Array, slope: float, heads: Array, weights: Array
) -> Any:
    """Return row `at` of slope * offered @ overlaps + heads @ weights, as two vectors."""
    starts, others, values = offered
    a, b, c, d = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
    for far in range(np.uintp(starts[at]), np.uintp(starts[at + 1])):
        coming = others[min(far + _AHEAD, np.uintp(len(others) - 1))] * USERS
        prefetch(overlaps, coming)
        prefetch(overlaps, coming + LANES)
        a += values[far] * load(overlaps, others[far] * USERS)
        b += values[far] * load(overlaps, others[far] * USERS + LANES)
    a, b = slope * a, slope * b
    for k in range(heads.shape[1] // 2):  # four sums hide the latency of the additions
        even, odd = heads[np.uintp(at), 2 * k], heads[np.uintp(at), 2 * k + 1]
        a += even * load(weights, 2 * k * USERS)
        b += even * load(weights, 2 * k * USERS + LANES)
        c += odd * load(weights, (2 * k + 1) * USERS)
        d += odd * load(weights, (2 * k + 1) * USERS + LANES)
    return a + c, b + d


@kernel
def best_items(
    history: Graph,
    history_scales: Array,
    by_item: Graph,
    vectors: Array,
    gains: Array,
    slope: float,
    catalogue: tuple[Array, Graph, Array, Array, Array],
    users: Array,
    seen: tuple[Array, Array],
    scores: Array,
    codes: Array,
    zeros: tuple[Array, ...],
    table: Array,
    places: Array,
) -> None:
    """Rank items by scale * (slope A'A + V diag(gains) V')x, for up to `USERS` users at once.

    `catalogue` has the items' codes, edges, heads, scales and tails. A head is the start of a row
    of V, and a tail the length of the rest in the metric |gains|. By Cauchy-Schwarz, the rest adds
    at most the item's tail times the user's. A first pass completes the estimates that would enter
    a list as they are, and keeps in `table` the items that their tails might lift into one. Few
    still can by the second pass. A user without a history gets no list.
    """
    items, offered, heads, scales, tails = catalogue
    overlaps, weights, head_weights, rows = zeros
    bars, own_tails, ceilings = rows[0], rows[1], rows[2]
    width, head, kept = vectors.shape[1], heads.shape[1], 0
    bars[:] = np.inf
    for row, user in enumerate(users):
        _spread(history, user, history_scales, by_item, overlaps[:, row])
        _project(history, user, history_scales, vectors, weights[row])
        squares = 0.0
        for k in range(width):
            squares += (k >= head) * weights[row, k] ** 2 * abs(gains[k])
            weights[row, k] = head_weights[k, row] = weights[row, k] * gains[k]
        own_tails[row] = np.sqrt(squares) * (1 + _SLACK)
        bars[row] = -np.inf if history[0][user] < history[0][user + 1] else np.inf
    for second in (False, True):
        for step in range(kept if second else len(items)):
            at, slot = (places[step], step) if second else (step, kept)
            item, scale, tail = items[at], scales[at], tails[at] * scales[at]
            if second:
                for k in range(head, width, LANES):
                    prefetch(vectors, items[places[min(step + 4, kept - 1)]] * width + k)
            else:
                a, b = _estimates(offered, at, overlaps, slope, heads, head_weights)
                store(table, slot * USERS, a * scale)
                store(table, slot * USERS + LANES, b * scale)
                places[slot] = at
            hopeful = False
            for first in range(0, USERS, LANES):
                estimate, bar = load(table, slot * USERS + first), load(bars, first)
                ceiling = estimate + tail * load(own_tails, first)
                hopeful |= any_less(bar, ceiling)
                ceiling = ceiling if second else estimate
                if not any_less(bar, ceiling):
                    continue
                store(ceilings, first, ceiling)
                for row in range(first, first + LANES):
                    if ceilings[row] <= bars[row]:
                        continue
                    rest = splat(0.0)
                    for k in range(head, width, LANES):
                        rest += load(vectors, item * width + k) * load(weights, row * width + k)
                    score, table[slot, row] = table[slot, row] + total(rest) * scale, -np.inf
                    if score > bars[row] and not has(seen[1], seen[0][row], seen[0][row + 1], item):
                        offer(scores[row], codes[row], score, item)
                        bars[row] = scores[row, 0] - _SLACK * abs(scores[row, 0]) - 1e-30
            kept += hopeful and not second
    for row in range(len(users)):
        sort_heap(scores[row], codes[row])
