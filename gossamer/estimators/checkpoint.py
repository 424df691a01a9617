"""Saving a long fit's state at intervals, and taking it up again.

A resumed fit does its set-up again, which is deterministic, and each run of sweeps then jumps to
the last state that was saved for it. Every shard writes its own file, and the solver's file, which
is written last, names them: so a checkpoint is whole or absent.
"""

import os
import pickle
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gossamer.errors import GossamerError
from gossamer.inference.graph import Shards
from gossamer.inference.loop import Progress
from gossamer.io.atomic import make_folder, writing

_SUFFIX = ".checkpoint"
_NUMPY = {"dtype", "ndarray", "scalar", "_reconstruct", "_frombuffer"}
_OURS = {
    *("Progress", "Vertices", "_Side", "GGP"),
    *("FullGaussians", "DiagonalGaussians", "SideSummary", "VertexPrior", "Likelihood"),
}


@dataclass(frozen=True)
class Checkpoint:
    """Where a fit keeps its state, and the `seconds` between saves.

    On a cluster, the workers must see the `folder` too. A finished fit removes its files.
    """

    folder: str | os.PathLike[str]
    seconds: float = 60.0


class _Reader(pickle.Unpickler):
    """Builds arrays and the solvers' own plain classes, and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if name in {"numpy": _NUMPY, "gossamer": _OURS}.get(module.split(".")[0], ()):
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f"it names {module}.{name}")


def _write(path: Path, value: Any) -> None:
    with writing(path) as file:
        pickle.dump(value, file, protocol=5)


def _read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            return _Reader(file).load()
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise GossamerError(
            f"The checkpoint {path} cannot be read ({error}). Empty its folder to start again."
        ) from None


def _save_part(part: Any, stem: str) -> None:
    changing = {name: getattr(part.state, name) for name in part.state.CHANGING}
    _write(Path(f"{stem}-shard{part.number}{_SUFFIX}"), changing)


def _load_part(part: Any, stem: str) -> None:
    vars(part.state).update(_read(Path(f"{stem}-shard{part.number}{_SUFFIX}")))


class Keeper:
    """The checkpoints of one fit, whose `identity` is its settings, seed and data."""

    def __init__(self, checkpoint: Checkpoint, parts: Shards[Any], identity: str) -> None:
        self.folder = make_folder(checkpoint.folder)
        self.seconds, self.parts, self.identity = checkpoint.seconds, parts, identity
        self.run, self.due = -1, time.monotonic() + checkpoint.seconds

    @property
    def _path(self) -> Path:
        return self.folder / f"run{self.run}{_SUFFIX}"

    def _stem(self, progress: Progress) -> str:
        return str(self.folder / f"run{self.run}-sweep{progress.sweeps}{'-end' * progress.ended}")

    def resume(self, solver: Any) -> Progress:
        """Start the next run of sweeps, from its saved state if it has one."""
        self.run += 1
        if not self._path.exists():
            return Progress()
        identity, progress, state = _read(self._path)
        if identity != self.identity:
            raise GossamerError(
                f"The checkpoint in {self.folder} belongs to another fit: the data, settings, "
                "seed, shards or version differ. Name another folder, or empty this one."
            )
        vars(solver).update(state)
        self.parts.apply(_load_part, self._stem(progress))
        resumed: Progress = progress
        return resumed

    def offer(self, solver: Any, progress: Progress) -> None:
        """Save the state if it is time to, or if the run has ended."""
        if time.monotonic() < self.due and not progress.ended:
            return
        stem = self._stem(progress)
        self.parts.apply(_save_part, stem)
        state = {name: value for name, value in vars(solver).items() if name not in solver.GIVEN}
        _write(self._path, (self.identity, progress, state))
        for path in self.folder.glob(f"run{self.run}-*{_SUFFIX}"):
            if not str(path).startswith(f"{stem}-shard"):
                path.unlink()
        self.due = time.monotonic() + self.seconds

    def clear(self) -> None:
        """Remove the files, those that name others first. Half-written ones start with a dot."""
        paths = [*self.folder.glob(f"run*{_SUFFIX}"), *self.folder.glob(f".run*{_SUFFIX}-*")]
        for path in sorted(paths, key=lambda path: len(path.name)):
            path.unlink()
