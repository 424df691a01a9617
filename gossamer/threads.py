"""Running blocks of work on all cores.

Kernels release the GIL and are dealt to ordinary threads. Unlike Numba's own threading layers,
this is safe after a fork and from many Python threads at once, and Ctrl-C lands between blocks.
Blocks never depend on the number of threads, so neither do results.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, TypeVar

from gossamer import progress
from gossamer.errors import require_count
from gossamer.limits import cores

Block = TypeVar("Block")
Result = TypeVar("Result")

_BLOCKS_PER_STEP = 32  # of progress, at which the threads wait for each other


class _State:
    def __init__(self) -> None:
        self.pool = ThreadPoolExecutor(1024, "gossamer", progress.mute_thread)  # started on demand
        self.local = threading.local()
        self.lock = threading.Lock()
        self.pyro = threading.RLock()
        self.blas_holders = 0
        self.blas_threads: list[int] = []


_state = _State()
_chosen: int | None = None


def _reset() -> None:
    global _state
    _state = _State()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset)


def set_threads(count: int | None) -> None:
    """Use `count` threads. None restores the default: `NUMBA_NUM_THREADS`, else every core.

    Only the cores that the process is allowed count, as in a container with a CPU limit.
    """
    global _chosen
    if count is not None:
        require_count("The number of threads", count)
    _chosen = count
    import pyarrow

    pyarrow.set_cpu_count(thread_count())  # the file reader's threads
    if "torch" in sys.modules:  # otherwise `refine` and `sample` tell it, once it is loaded
        sys.modules["torch"].set_num_threads(thread_count())


def pyro_lock() -> AbstractContextManager[bool]:
    """Return the lock by which threads take turns: Pyro's handlers and torch's seed are global."""
    return _state.pyro


def thread_count() -> int:
    """Return the number of threads in use."""
    asked = os.environ.get("NUMBA_NUM_THREADS", "").strip()
    return _chosen or (int(asked) if asked.isdecimal() else 0) or cores()


def each(task: Callable[[Block], Result], blocks: Sequence[Block]) -> list[Result]:
    """Return `task` of every block, in order. A call from inside a task stays on its thread."""
    helpers = min(thread_count(), len(blocks)) - 1 if len(blocks) > 1 else 0
    if helpers < 1 or getattr(_state.local, "busy", False):
        return [task(block) for block in blocks]
    results: list[Any] = [None] * len(blocks)
    waiting = list(range(len(blocks)))[::-1]

    def work() -> None:
        _state.local.busy = True
        try:
            while True:
                try:
                    index = waiting.pop()
                except IndexError:
                    return
                results[index] = task(blocks[index])
        finally:
            waiting.clear()  # after a failure, the other threads stop too
            _state.local.busy = False

    futures = [_state.pool.submit(work) for _ in range(helpers)]
    work()
    for future in futures:
        if not future.cancel():
            future.result()
    return results


def each_shown(label: str, work: Callable[[slice], object], blocks: list[slice]) -> None:
    """Do as `each`, and show progress after every few blocks."""
    groups = spans(len(blocks), _BLOCKS_PER_STEP)
    with progress.task(label, len(groups)) as advance:
        for group in groups:
            each(work, blocks[group])
            advance()


def summed(results: Sequence[Any]) -> Any:
    """Add up results in order. Tuples are added position by position."""
    if isinstance(results[0], tuple):
        return tuple(summed(parts) for parts in zip(*results, strict=True))
    return sum(results[1:], results[0])


def spans(length: int, size: int) -> list[slice]:
    """Cut `range(length)` into slices of at most `size`."""
    size = max(size, 1)
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


@cache
def _blas() -> list[Any]:
    # SciPy has a BLAS of its own, which must be loaded to be found. This is its lightest user.
    import scipy.special  # noqa: F401
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS on the calling thread: its own threads spin against ours and reorder sums."""
    state = _state
    with state.lock:
        if not state.blas_holders:
            state.blas_threads = [library.num_threads for library in _blas()]
            for library in _blas():
                library.set_num_threads(1)
        state.blas_holders += 1
    try:
        yield
    finally:
        with state.lock:
            state.blas_holders -= 1
            if not state.blas_holders:
                for library, count in zip(_blas(), state.blas_threads, strict=True):
                    library.set_num_threads(count)


def _keep_libraries_within(count: int) -> None:
    """Lower the threads of Arrow and BLAS, which count the machine's cores and not a quota."""
    import pyarrow

    pyarrow.set_cpu_count(min(pyarrow.cpu_count(), count))
    for library in _blas():
        library.set_num_threads(min(library.num_threads, count))


if cores() < (os.cpu_count() or 1):
    _keep_libraries_within(cores())
