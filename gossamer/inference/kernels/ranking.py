"""Keeping the best n of many scores, and the top items of a factor model.

A heap is a row of `scores` with a row of `codes`, the worst entry at the root. Of two equal scores,
the lower code is the better. Empty places hold -inf and the code -1.
"""

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.kernels.compiling import inlined, kernel
from gossamer.inference.kernels.simd import LANES, any_less, load, splat, store


@inlined
def _worse(score: float, code: int, other_score: float, other_code: int) -> bool:
    return (score < other_score) | ((score == other_score) & (code > other_code))


@inlined
def _sink(scores: Array, codes: Array, size: int, score: float, code: int) -> None:
    """Replace the root of a heap of `size` entries."""
    at, one = np.uintp(0), np.uintp(1)
    last = np.uintp(size - 1)
    while at + at < last:
        left = at + at + one
        right = min(left + one, last)
        child = left + np.uintp(_worse(scores[right], codes[right], scores[left], codes[left]))
        if not _worse(scores[child], codes[child], score, code):
            break
        scores[at], codes[at], at = scores[child], codes[child], child
    scores[at], codes[at] = score, code


@inlined
def offer(scores: Array, codes: Array, score: float, code: int) -> None:
    if score >= scores[0] and _worse(scores[0], codes[0], score, code):
        _sink(scores, codes, len(scores), score, code)


@inlined
def sort_heap(scores: Array, codes: Array) -> None:
    """Turn a heap into a list with the best entry first."""
    for size in range(len(scores) - 1, 0, -1):
        score, code = scores[size], codes[size]
        scores[size], codes[size] = scores[0], codes[0]
        _sink(scores, codes, size, score, code)


@inlined
def has(ends: Array, low: int, high: int, code: int) -> bool:
    """Return whether the sorted `ends[low:high]` hold `code`."""
    count = high - low
    while count > 1:
        half = count // 2
        low += half * (ends[np.uintp(low + half)] <= code)
        count -= half
    return count > 0 and ends[low] == code


@kernel
def top_of_rows(
    table: Array, items: Array, starts: Array, seen: Array, scores: Array, codes: Array
) -> None:
    """Rank each row of a `table` of scores for `items`, leaving out the row's `seen` ones."""
    for row in range(len(table)):
        for column in range(len(items)):
            score, item = table[row, column], items[column]
            if score >= scores[row, 0] and not has(seen, starts[row], starts[row + 1], item):
                offer(scores[row], codes[row], score, item)
        sort_heap(scores[row], codes[row])


@kernel
def top_of_edges(
    values: Array,
    firsts: Array,
    items: Array,
    starts: Array,
    seen: Array,
    scores: Array,
    codes: Array,
) -> None:
    """Rank each row's own `items`, from `firsts[row]` on, leaving out the `seen` ones and -1."""
    for row in range(len(scores)):
        for edge in range(firsts[row], firsts[row + 1]):
            item = items[edge]
            if item >= 0 and not has(seen, starts[row], starts[row + 1], item):
                offer(scores[row], codes[row], values[edge], item)
        sort_heap(scores[row], codes[row])


@kernel
def top_of_panels(
    users: Array,
    panels: Array,
    items: Array,
    ceilings: Array,
    starts: Array,
    seen: Array,
    scores: Array,
    codes: Array,
    scratch: Array,
) -> None:
    """Rank the items by their dot product with each of `users`, whose width is a multiple of 4.

    A panel holds 16 items side by side, shape (width, 16), and `items` has their codes. A panel is
    skipped if its entry in `ceilings` (panels, users) shows that none of its items can enter the
    list. To raise that bar early, a user's first pass takes only panels near the highest ceiling.
    """
    width, lanes, bars, cuts = users.shape[1], scratch[0], scratch[1], scratch[2]
    bars[:], cuts[:] = -np.inf, -np.inf
    for panel in range(len(panels)):
        for user in range(len(users)):
            cuts[user] = max(cuts[user], ceilings[panel, user])
    for user in range(len(users)):
        cuts[user] -= 0.5 * abs(cuts[user])
    for early in (True, False):
        for panel in range(len(panels)):
            for user in range(len(users)):
                ceiling = ceilings[panel, user]
                if ceiling < bars[user] or (ceiling >= cuts[user]) != early:
                    continue
                a, b, c, d = splat(0.0), splat(0.0), splat(0.0), splat(0.0)
                for k in range(0, width, 4):
                    at, row = (panel * width + k) * LANES, users[user, k:]
                    a += row[0] * load(panels, at)
                    b += row[1] * load(panels, at + LANES)
                    c += row[2] * load(panels, at + 2 * LANES)
                    d += row[3] * load(panels, at + 3 * LANES)
                dots = (a + b) + (c + d)
                if not any_less(bars[user] - 1e-6 * abs(bars[user]) - 1e-30, dots):
                    continue
                store(lanes, 0, dots)
                for lane in range(LANES):
                    score, item = lanes[lane], items[panel, lane]
                    wanted = score >= scores[user, 0] and item >= 0
                    if wanted and not has(seen, starts[user], starts[user + 1], item):
                        offer(scores[user], codes[user], score, item)
                bars[user] = scores[user, 0]
    for user in range(len(users)):
        sort_heap(scores[user], codes[user])


@kernel
def fill_up(
    order: Array, floors: Array, starts: Array, seen: Array, scores: Array, codes: Array
) -> None:
    """Continue each short list with the items of `order` that are neither in it nor seen."""
    for row in range(len(codes)):
        listed = codes.shape[1]
        while listed and codes[row, listed - 1] < 0:
            listed -= 1
        place = listed
        for item in order:
            if place == codes.shape[1]:
                break
            fresh = not has(seen, starts[row], starts[row + 1], item)
            for earlier in range(listed):
                fresh &= codes[row, earlier] != item
            if fresh:
                scores[row, place], codes[row, place] = floors[item], item
                place += 1
