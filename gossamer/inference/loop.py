"""The coordinate-ascent loop of every model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Protocol

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.shards import Shards
from gossamer.progress import task
from gossamer.stored import Stored
from gossamer.threads import serial_blas


class Checkpointed(Protocol):
    checkpointed: ClassVar[tuple[str, ...]]
    """The attributes that sweeps change."""


class Solver(Checkpointed, Protocol):
    @property
    def shards(self) -> Shards[Any]:
        """The users' part of the state. Each shard is `Checkpointed` too."""

    def sweep(self) -> float:
        """Update every parameter once. Return the bound before that, or NaN if there was none."""

    def bound(self) -> float:
        """Return the bound as it is now."""


@dataclass(frozen=True)
class Trace(Stored):
    """How a fit went: the bound after each sweep that has one, and whether it converged."""

    bounds: Annotated[Array, None]
    sweeps: int
    converged: bool


def has_levelled_off(bounds: list[float], least_gain: float) -> bool:
    """Return whether the last three sweeps moved the bound by under `least_gain` on average."""
    return len(bounds) > 3 and bool(np.abs(np.diff(bounds[-4:])).mean() < least_gain)


@dataclass
class SweepProgress:
    """How far a run of sweeps has come."""

    bounds: list[float] = field(default_factory=list)
    sweeps: int = 0
    converged: bool = False
    ended: bool = False


class Checkpoints(Protocol):
    def resume(self, solver: Solver) -> SweepProgress:
        """Put a solver in its saved state, if there is one."""

    def offer(self, solver: Solver, progress: SweepProgress) -> None:
        """Save a solver's state, if it is time to."""


def ascend(
    solver: Solver,
    max_sweeps: int,
    done: Callable[[list[float]], bool],
    checkpoints: Checkpoints | None = None,
) -> Trace:
    """Sweep until `done` holds for the bounds so far, or `max_sweeps` are used up."""
    progress = checkpoints.resume(solver) if checkpoints else SweepProgress()
    with serial_blas(), task("sweep", done=progress.sweeps) as advance:
        while not progress.ended:
            if progress.converged or progress.sweeps >= max_sweeps:
                progress.bounds.append(solver.bound())
                progress.ended = True
            else:
                # A sweep's first pass over the edges gives the bound of the last one for nothing.
                bound = solver.sweep()
                progress.sweeps += 1
                if not np.isnan(bound):
                    progress.bounds.append(bound)
                    progress.converged = done(progress.bounds)
                advance()
            if checkpoints:
                checkpoints.offer(solver, progress)
    return Trace(np.array(progress.bounds), progress.sweeps, progress.converged)
