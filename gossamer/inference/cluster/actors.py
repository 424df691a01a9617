"""Shards that live on Dask workers. Each is an actor, so its state stays where it is."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

import numpy as np

from gossamer.arrays import Array
from gossamer.errors import GossamerError
from gossamer.inference.cluster.workers import Client, distributed, on_worker, workers_of
from gossamer.threads import summed

if TYPE_CHECKING:
    from distributed import Future


class WorkerLostError(GossamerError):
    """A worker went away, and its shard's state with it."""


@dataclass(frozen=True)
class _Key:
    """Stands in a message for the object that a worker holds under this number."""

    number: int


_SHARD_NUMBER = _Key(-1)


class _Holder:
    """One shard's objects on a worker: at first its data, and then what is derived from that."""

    def __init__(self, data: object, number: int) -> None:
        self._held = {_Key(0): data, _SHARD_NUMBER: number}

    def run(
        self,
        client_pid: int,
        live: set[_Key],
        into: _Key | None,
        step: Callable[..., object],
        arguments: list[object],
    ) -> tuple[object, Exception | None]:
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

    def __init__(self, client: Client, inputs: Sequence[Any], order: Array) -> None:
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

    def _wait(self, ask: Callable[[], list[Any]]) -> list[Any]:
        def result(future: "Future") -> object:
            while True:
                try:
                    return future.result(timeout=1)
                except TimeoutError:
                    if not set(self._addresses) <= set(self._client.nthreads()):
                        raise OSError("it left the cluster") from None

        try:
            return [result(future) for future in ask()]
        except (OSError, RuntimeError, distributed().KilledWorker) as error:
            raise WorkerLostError(f"A worker was lost: {error}") from None

    def run(
        self, step: Callable[..., Any], *arguments: object, into: _Key | None = None
    ) -> list[Any]:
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

    def gather(self, read: Callable[..., Any], *arguments: object) -> list[Any]:
        return self.actors.run(read, self, *arguments)

    def apply(self, step: Callable[..., Any], *arguments: object) -> Any:
        results = self.gather(step, *arguments)
        return None if results[0] is None else summed(results)

    def join(self, read: Callable[..., Any], *arguments: object) -> tuple[Array, ...]:
        parts = zip(*self.gather(read, *arguments), strict=True)
        return tuple(np.concatenate(arrays)[self.actors.order] for arrays in parts)

    def derive(self, make: Callable[..., Any], *arguments: object) -> "Remote":
        derived = self.actors.new_shards()
        self.actors.run(make, self, *arguments, into=derived.key)
        return derived

    def numbered(self, step: Callable[..., None], *arguments: object) -> None:
        self.gather(step, _SHARD_NUMBER, *arguments)
