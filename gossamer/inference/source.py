"""The data of a fit, in one part here or in many on a cluster. All training runs on this."""

import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from gossamer import __version__
from gossamer.arrays import Array
from gossamer.data import DataLike, Interactions, Options, Schema
from gossamer.data.sampling import digest
from gossamer.data.schema import Expected
from gossamer.errors import GossamerError, require_count
from gossamer.inference.checkpoint import Checkpoint, CheckpointFolder
from gossamer.inference.cluster.workers import Client, distributed, on_worker, workers_of
from gossamer.inference.holdouts import sampled
from gossamer.inference.inputs import training_data
from gossamer.inference.shards import Local, Shards
from gossamer.inference.validation import Validation
from gossamer.threads import serial_blas

Result = TypeVar("Result")
_ATTEMPTS = 4  # workers that die this often are short of memory, and would again


def _item_degrees(part: Interactions) -> Array:
    return part.item_degrees


def _validate(
    work: Callable[[Validation | None], Result], seed: int, *samples: Interactions
) -> Result:
    """Return `work` of the validation split of some parts' samples."""
    data = samples[0]
    if len(samples) > 1:
        frames = [sample.to_frame() for sample in samples if len(sample)]
        data = Interactions.from_frame(pd.concat(frames), schema=Schema(data.kind))
    return work(Validation.within(data, seed))


@dataclass(frozen=True, eq=False)
class Source:
    """What a fit works on. Of `data`, training may use only the ids, the kind and the length.

    On a cluster, `client` and `futures` lead to the parts' data.
    """

    data: Interactions
    parts: Shards[Interactions]
    checkpoints: CheckpointFolder | None = None
    client: "Client | None" = None
    futures: tuple[Any, ...] = ()

    @classmethod
    def local(cls, data: Interactions) -> "Source":
        return cls(data, Local(data))

    @cached_property
    def item_degrees(self) -> Array:
        return np.asarray(self.parts.apply(_item_degrees))

    def validate(
        self, work: Callable[[Validation | None], Result], seed: int, most_edges: int
    ) -> Result:
        """Return `work` of a validation split of a p-sample, which stays where the edges are."""
        share = most_edges / len(self.data)
        if self.client is None:
            return work(Validation.within(sampled(self.data, share, seed), seed))
        samples = self.client.map(sampled, self.futures, share=share, seed=seed)
        job = self.client.submit(on_worker, os.getpid(), _validate, work, seed, *samples)
        result: Result = job.result()
        return result


@dataclass(frozen=True)
class Placement:
    """Where a fit runs, and whether it keeps checkpoints: the options of the same names."""

    client: "Client | None" = None
    shards: int | None = None
    reading: Options | None = None
    checkpoint: Checkpoint | str | os.PathLike[str] | None = None

    def checked(self, engine: str) -> "Placement":
        if engine != "cavi" and self != Placement():
            raise GossamerError('Clusters and checkpoints need engine="cavi".')
        if self.client is None and (self.shards or self.reading):
            raise GossamerError("shards and reading apply to a fit with a client.")
        return self

    def run(
        self,
        train: Callable[[Source], Result],
        data: DataLike,
        seed: int,
        identity: object,
        expected: Expected,
    ) -> Result:
        """Return `train` of the data. `identity` is all else that the result depends on.

        If a worker is lost, the fit starts again from its checkpoint or from the beginning, and so
        ends as it would have.
        """
        if self.client is None:
            source = Source.local(training_data(data, seed, expected))
            return self._train(train, source, seed, identity)
        from gossamer.inference.cluster.actors import WorkerLostError

        require_count("seed", seed, least=0)
        for _ in range(_ATTEMPTS):
            try:
                with self._remote(data) as source:
                    return self._train(train, source, seed, identity)
            except WorkerLostError as error:
                where = "its checkpoint" if self.checkpoint else "the beginning"
                warnings.warn(f"{error}. The fit goes on from {where}.", stacklevel=3)
        raise GossamerError(f"Workers were lost {_ATTEMPTS} times. They may be out of memory.")

    def _train(
        self, train: Callable[[Source], Result], source: Source, seed: int, identity: object
    ) -> Result:
        if (given := self.checkpoint) is not None:
            facts = __version__, identity, seed, source.data.kind, source.parts.gather(digest)
            checkpoint = given if isinstance(given, Checkpoint) else Checkpoint(given)
            source = replace(source, checkpoints=CheckpointFolder(checkpoint, repr(facts)))
        with serial_blas():
            result = train(source)
        if source.checkpoints:
            source.checkpoints.clear()
        return result

    @contextmanager
    def _remote(self, table: DataLike) -> Iterator[Source]:
        from gossamer.inference.cluster.actors import Actors
        from gossamer.inference.cluster.data import shard

        if not isinstance(self.client, distributed().Client):
            raise GossamerError("client must be a dask.distributed.Client.")
        reading: Options = self.reading or {}
        schema = None
        if isinstance(table, Interactions):
            schema = table.schema
            table, reading = table.to_frame(), {"schema": Schema(table.kind), "layout": "edges"}
        workers = workers_of(self.client)
        if self.shards is None:  # kept, so that a checkpoint still fits after a worker is lost
            object.__setattr__(self, "shards", len(workers))
        require_count("shards", self.shards)
        data, futures = shard(table, self.client, self.shards or 1, reading)
        vars(data).update(schema=schema or data.schema)
        actors = Actors(self.client, futures, data.order)
        try:
            yield Source(data, actors.shards, client=self.client, futures=tuple(futures))
        finally:
            actors.close()
