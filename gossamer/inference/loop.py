"""The coordinate-ascent loop of every model."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from gossamer.arrays import Array
from gossamer.progress import task
from gossamer.threads import serial_blas


class Solver(Protocol):
    def sweep(self) -> float:
        """Update every parameter once. Return the bound before that, or NaN if there was none."""

    def bound(self) -> float:
        """Return the bound as it is now."""


@dataclass(frozen=True)
class Trace:
    """How a fit went: the bound after each sweep that has one, and whether it converged."""

    bounds: Array
    sweeps: int
    converged: bool


def levelled(bounds: list[float], least_gain: float) -> bool:
    """Return whether the last three sweeps moved the bound by under `least_gain` on average."""
    return len(bounds) > 3 and bool(np.abs(np.diff(bounds[-4:])).mean() < least_gain)


def ascend(solver: Solver, max_sweeps: int, done: Callable[[list[float]], bool]) -> Trace:
    """Sweep until `done` holds for the bounds so far, or `max_sweeps` are used up."""
    bounds: list[float] = []
    sweeps, converged = 0, False
    with serial_blas(), task("sweep") as advance:
        while sweeps < max_sweeps and not converged:
            # A sweep's first pass over the edges gives the bound of the last one for nothing.
            bound = solver.sweep()
            sweeps += 1
            if not np.isnan(bound):
                bounds.append(bound)
                converged = done(bounds)
            advance()
        bounds.append(solver.bound())
    return Trace(np.array(bounds), sweeps, converged)
