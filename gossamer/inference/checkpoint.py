"""Saving a long fit's state at intervals, and taking it up again.

A resumed fit does its set-up again, which is deterministic, and each run of sweeps then jumps to
the last state that was saved for it. Every shard writes its own file, and the solver's file, which
is written last, names them: so a checkpoint is whole or absent.
"""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from gossamer.errors import GossamerError
from gossamer.inference.loop import Checkpointed, Solver, SweepProgress
from gossamer.io.archive import opened_archive, write_archive
from gossamer.io.atomic import make_folder
from gossamer.stored import Tree, from_tree, to_tree

_SUFFIX = ".checkpoint"


@dataclass(frozen=True)
class Checkpoint:
    """Where a fit keeps its state, and the `seconds` between saves.

    On a cluster, the workers must see the `folder` too. A finished fit removes its files.
    """

    folder: str | os.PathLike[str]
    seconds: float = 60.0


@contextmanager
def _opened(path: Path) -> Iterator[Tree]:
    try:
        with opened_archive(path) as (_, tree):
            yield tree
    except GossamerError as error:
        raise GossamerError(
            f"The checkpoint cannot be read ({error}). Empty its folder to start again."
        ) from None


def _state(holder: Checkpointed) -> object:
    return to_tree([getattr(holder, name) for name in holder.checkpointed])


def _resume(holder: Checkpointed, state: object) -> None:
    vars(holder).update(zip(holder.checkpointed, from_tree(state), strict=True))


def _write_shard(shard: Checkpointed, number: int, stem: str) -> None:
    write_archive({"shard": _state(shard)}, f"{stem}-shard{number}{_SUFFIX}")


def _resume_shard(shard: Checkpointed, number: int, stem: str) -> None:
    with _opened(Path(f"{stem}-shard{number}{_SUFFIX}")) as record:
        _resume(shard, record["shard"])


class CheckpointFolder:
    """The checkpoints of one fit, whose `identity` is its settings, seed and data."""

    def __init__(self, checkpoint: Checkpoint, identity: str) -> None:
        self.folder = make_folder(checkpoint.folder)
        self.seconds, self.identity = checkpoint.seconds, identity
        self.run, self.due = -1, time.monotonic() + checkpoint.seconds

    @property
    def _path(self) -> Path:
        return self.folder / f"run{self.run}{_SUFFIX}"

    def _stem(self, progress: SweepProgress) -> str:
        return str(self.folder / f"run{self.run}-sweep{progress.sweeps}{'-end' * progress.ended}")

    def resume(self, solver: Solver) -> SweepProgress:
        """Start the next run of sweeps, from its saved state if it has one."""
        self.run += 1
        if not self._path.exists():
            return SweepProgress()
        with _opened(self._path) as record:
            progress = SweepProgress(*record["progress"])
            if ours := record["identity"] == self.identity:
                _resume(solver, record["solver"])
        if not ours:
            raise GossamerError(
                f"The checkpoint in {self.folder} belongs to another fit: the data, settings, "
                "seed, shards or version differ. Name another folder, or empty this one."
            )
        solver.shards.numbered(_resume_shard, self._stem(progress))
        return progress

    def offer(self, solver: Solver, progress: SweepProgress) -> None:
        """Save the state if it is time to, or if the run has ended."""
        if time.monotonic() < self.due and not progress.ended:
            return
        stem = self._stem(progress)
        solver.shards.numbered(_write_shard, stem)
        reached = progress.bounds, progress.sweeps, progress.converged, progress.ended
        state = {"identity": self.identity, "progress": reached, "solver": _state(solver)}
        write_archive(state, self._path)
        for path in self.folder.glob(f"run{self.run}-*{_SUFFIX}"):
            if not str(path).startswith(f"{stem}-shard"):
                path.unlink()
        self.due = time.monotonic() + self.seconds

    def clear(self) -> None:
        """Remove the files, those that name others first. Half-written ones start with a dot."""
        paths = [*self.folder.glob(f"run*{_SUFFIX}"), *self.folder.glob(f".run*{_SUFFIX}-*")]
        for path in sorted(paths, key=lambda path: len(path.name)):
            path.unlink()
