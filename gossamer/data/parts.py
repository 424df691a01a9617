"""Passes over long columns, a part at a time and on several threads."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa

from gossamer.arrays import Array
from gossamer.threads import spans

# Small enough that a part's scratch arrays stay in the cache, and their memory is used again.
PART_SIZE = 1 << 16


def thread_pool() -> ThreadPoolExecutor:
    """Return a pool of as many threads as Arrow uses, up to the few that reading can keep busy."""
    return ThreadPoolExecutor(min(4, pa.cpu_count()))


def in_parts(work: Callable[[slice], object], size: int) -> None:
    """Call `work` on slices that cover `size` positions, in no fixed order."""
    parts = spans(size, PART_SIZE)
    if len(parts) < 8:
        list(map(work, parts))
        return
    with thread_pool() as pool:
        runs = [parts[run] for run in spans(len(parts), 8)]
        list(pool.map(lambda run: list(map(work, run)), runs))


def gather(table: Array, codes: Array) -> Array:
    """Return `table[codes]`."""
    found = np.empty(len(codes), table.dtype)
    in_parts(lambda part: np.copyto(found[part], table.take(codes[part])), len(codes))
    return found
