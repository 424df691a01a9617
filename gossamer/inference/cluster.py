"""Shards that live on Dask workers. Each is an actor, so its state stays where it is."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import count
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from gossamer import __version__
from gossamer.arrays import Array
from gossamer.errors import GossamerError, require_count
from gossamer.progress import show_progress
from gossamer.threads import serial_blas, set_threads, summed, thread_count

_CONNECT_SECONDS = 3
_WORKER_SECONDS = 30


class WorkerLostError(GossamerError):
    """A worker went away, and its shard's state with it."""


def distributed() -> Any:
    """Return Dask's `distributed`, or say what to install."""
    try:
        import dask.dataframe  # noqa: F401
        import distributed
    except ImportError:
        raise GossamerError(
            "A cluster needs Dask. Install the extra gossamer[dask]: in a checkout, "
            "pip install '.[dask]'."
        ) from None
    return distributed


@contextmanager
def connect(scheduler: str | None = None, workers: int | None = None) -> Iterator[Any]:
    """Yield a client of the `scheduler` at an address, or of a new local cluster of `workers`.

    A local cluster is processes on 127.0.0.1 that share the cores, and has no dashboard.
    """
    if (scheduler is None) == (workers is None):
        raise GossamerError("Give either a scheduler's address or a number of workers.")
    dask = distributed()
    with ExitStack() as stack:
        if workers is not None:
            require_count("workers", workers)
            cluster = dask.LocalCluster(
                n_workers=workers,
                threads_per_worker=max(thread_count() // workers, 1),
                processes=True,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # else it takes port 8787
                memory_limit=0,  # an actor cannot spill, and a fit checks its memory itself
                silence_logs=logging.ERROR,
            )
            client = dask.Client(stack.enter_context(cluster), direct_to_workers=True)
        else:
            try:
                client = dask.Client(scheduler, timeout=_CONNECT_SECONDS)
            except (OSError, ValueError) as error:
                raise GossamerError(f"No Dask scheduler answers at {scheduler}: {error}") from None
        yield stack.enter_context(client)


def workers_of(client: Any) -> list[str]:
    """Return the workers' addresses, once there is at least one and all run this version."""
    try:
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
        workers = sorted(client.nthreads())
        _require_one_version(client)
        return workers
    except TimeoutError:
        raise GossamerError(f"The cluster had no worker for {_WORKER_SECONDS} seconds.") from None
    except (OSError, RuntimeError) as error:
        raise GossamerError(f"The Dask scheduler cannot be reached: {error}") from None


def _require_one_version(client: Any) -> None:
    """Refuse other versions: tasks name their code, so each machine would run its own."""

    # Being nested, this is sent as code, and so runs where Gossamer is old or absent. Dask's own
    # `get_versions` reads the installed metadata, which need not be that of the running code.
    def running() -> str:
        try:
            import gossamer
        except ImportError:
            return "none"
        return gossamer.__version__

    found = {"the scheduler": client.run_on_scheduler(running)}
    for address, version in sorted(client.run(running, on_error="ignore").items()):
        found[f"the worker {address}"] = version
    others = [f"{name} has {version}" for name, version in found.items() if version != __version__]
    if others:
        more = f", and {len(others) - 3} more differ" if len(others) > 3 else ""
        raise GossamerError(
            f"This is Gossamer {__version__}, but {', '.join(others[:3])}{more}. Install the same "
            "version on every machine, and restart the scheduler and the workers."
        )


def on_worker(client_pid: int, work: Callable[..., Any], *arguments: Any) -> Any:
    """Run `work` on a worker's own threads, and quietly."""
    if os.getpid() != client_pid:
        set_threads(distributed().get_worker().state.nthreads)
        show_progress(False)
    with serial_blas():
        return work(*arguments)


@dataclass(frozen=True)
class _Key:
    """Stands in a message for the object that a worker holds under this number."""

    number: int


_SHARD_NUMBER = _Key(-1)


class _Holder:
    """One shard's objects on a worker: at first its data, and then what is derived from that."""

    def __init__(self, data: Any, number: int) -> None:
        self._held = {_Key(0): data, _SHARD_NUMBER: number}

    def run(
        self, client_pid: int, live: set[_Key], into: _Key | None, step: Any, arguments: Any
    ) -> tuple[Any, Any]:
        """Return the result or the step's own error, so that what is raised is a lost worker."""
        self._held = {key: held for key, held in self._held.items() if key in live}
        given = [self._held[one] if isinstance(one, _Key) else one for one in arguments]
        try:
            result = on_worker(client_pid, step, *given)
        except Exception as error:
            return None, error
        if into is not None:
            self._held[into], result = result, None
        return result, None


class Actors:
    """A holder on the workers for each of some `inputs`, which `shards` leads to.

    `order` holds, for each user, their row among the shards' users laid end to end.
    """

    def __init__(self, client: Any, inputs: Sequence[Any], order: Array) -> None:
        self._client, self.order, workers = client, order, workers_of(client)
        self._addresses = [workers[number % len(workers)] for number in range(len(inputs))]
        self._futures = [
            client.submit(_Holder, part, number, actor=True, workers=[address], pure=False)
            for number, (part, address) in enumerate(zip(inputs, self._addresses, strict=True))
        ]
        with client.as_current():
            self._actors = self._wait(lambda: self._futures)
        # Workers let an object go once nothing here refers to it.
        self._live, self._numbers = WeakValueDictionary[_Key, Remote](), count()
        self.shards = self.new_shards()

    def new_shards(self) -> "Remote":
        key = _Key(next(self._numbers))
        self._live[key] = shards = Remote(self, key)
        return shards

    def _result(self, future: Any) -> Any:
        while True:
            try:
                return future.result(timeout=1)
            except TimeoutError:
                if not set(self._addresses) <= set(self._client.nthreads()):
                    raise OSError("it left the cluster") from None

    def _wait(self, ask: Callable[[], list[Any]]) -> list[Any]:
        try:
            return [self._result(future) for future in ask()]
        except (OSError, RuntimeError, distributed().KilledWorker) as error:
            raise WorkerLostError(f"A worker was lost: {error}") from None

    def run(self, step: Callable[..., Any], *arguments: Any, into: _Key | None = None) -> list[Any]:
        given = [one.key if isinstance(one, Remote) else one for one in arguments]
        message = os.getpid(), {_SHARD_NUMBER, *self._live}, into, step, given
        answers = self._wait(lambda: [actor.run(*message) for actor in self._actors])
        for _, error in answers:
            if error is not None:
                raise error
        return [result for result, _ in answers]

    def close(self) -> None:
        """Free the workers' memory."""
        self._actors.clear()
        self._futures.clear()


@dataclass(frozen=True, eq=False)
class Remote:
    """The `Shards` that the workers hold under one key."""

    actors: Actors
    key: _Key

    def gather(self, read: Callable[..., Any], *arguments: Any) -> list[Any]:
        return self.actors.run(read, self, *arguments)

    def apply(self, step: Callable[..., Any], *arguments: Any) -> Any:
        results = self.gather(step, *arguments)
        return None if results[0] is None else summed(results)

    def join(self, read: Callable[..., Any], *arguments: Any) -> tuple[Array, ...]:
        parts = zip(*self.gather(read, *arguments), strict=True)
        return tuple(np.concatenate(arrays)[self.actors.order] for arrays in parts)

    def derive(self, make: Callable[..., Any], *arguments: Any) -> "Remote":
        derived = self.actors.new_shards()
        self.actors.run(make, self, *arguments, into=derived.key)
        return derived

    def numbered(self, step: Callable[..., None], *arguments: Any) -> None:
        self.gather(step, _SHARD_NUMBER, *arguments)
