"""The best few of many keys, in order, with almost no unpredictable branch."""

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.kernels.compiling import inlined

# A bucket spans 1/32 of a doubling, so together they reach 16 doublings below the best key.
BUCKETS, _SHIFT = 512, 18
_FEW = 12


@inlined
def _level(key: float) -> int:
    """Return an integer that never falls as the key rises."""
    return np.float32(max(key, 0.0)).view(np.int32) >> _SHIFT  # type: ignore[return-value]


@inlined
def _insert(best: Array, best_codes: Array, filled: int, key: float, code: int) -> None:
    """Put an entry in its place among `filled` sorted ones. A full list drops its last."""
    at = filled
    while at > 0:
        above, above_code = best[np.uintp(at - 1)], best_codes[np.uintp(at - 1)]
        if (above > key) | ((above == key) & (above_code < code)):
            break
        if at < len(best):
            best[np.uintp(at)], best_codes[np.uintp(at)] = above, above_code
        at -= 1
    if at < len(best):
        best[np.uintp(at)], best_codes[np.uintp(at)] = key, code


@inlined
def select(
    keys: Array, codes: Array, count: int, best: Array, best_codes: Array, work: tuple[Array, ...]
) -> None:
    """Fill `best` from the first `count` keys, highest first, and of equal keys the lower code.

    A histogram of the keys finds the buckets that hold the best. Entered bucket by bucket, they
    are nearly in order already. `work` is two integer arrays as long as `keys`, and `BUCKETS` more.
    """
    buckets, order, places = work
    if count <= _FEW:
        for at in range(count):
            _insert(best, best_codes, min(at, len(best)), keys[at], codes[at])
        return
    top = 0
    for at in range(count):
        buckets[at] = _level(keys[at])
        top = max(top, buckets[at])
    places[:] = 0
    for at in range(count):
        buckets[at] = min(top - buckets[at], BUCKETS - 1)
        places[np.uintp(buckets[at])] += 1
    kept, used, wanted = 0, 0, min(count, len(best))
    while kept < wanted:
        places[used], kept = kept, kept + places[used]
        used += 1
    survivors = np.uintp(0)
    for at in range(count):
        bucket = buckets[at]
        keys[survivors], codes[survivors], buckets[survivors] = keys[at], codes[at], bucket
        survivors += np.uintp(bucket < used)
    for at in range(kept):
        bucket_at = np.uintp(buckets[at])
        order[np.uintp(places[bucket_at])] = at
        places[bucket_at] += 1
    for at in range(kept):
        source = np.uintp(order[at])
        _insert(best, best_codes, min(at, len(best)), keys[source], codes[source])
