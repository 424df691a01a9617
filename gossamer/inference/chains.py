"""Running Gibbs chains, and judging how well they mixed."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Protocol

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gossamer.arrays import Array
from gossamer.errors import require_count
from gossamer.inference.draws import Draw, Draws
from gossamer.memory import available
from gossamer.progress import task
from gossamer.threads import serial_blas

METROPOLIS_STEP = 2.4
"""A random walk in one dimension mixes best with steps of this many posterior sds."""
ROUGH_DRAWS = 40
"""Enough for a picture, and too few to compare chains by. So they come from one."""

# Small data leaves the most in doubt and is the cheapest to sweep, so its chains are the longest.
# The work of a sweep is counted as (edges + 10 vertices) x (rank + 2).
_VERTEX_WORK, _WORK_PER_DRAW, _MOST_THIN = 10, 2.5e6, 2
_WARMUP, _DRAWS, _LARGE_WORK = 50, 100, 1e7
_LEAST_DRAWS = 20  # in each chain, so that two lie beyond each end of a 90% interval
# Bytes of draws that a fit keeps, so that the next question needs no new run; and that
# exploration waits for.
_KEPT, _EXPLORED = 2**30, 2**28


class Sampler(Protocol):
    def sweep(self) -> None:
        """Draw every variable once, given the others."""

    def draw(self) -> Draw:
        """Return a copy of the state."""


class FoldInSampler(Protocol):
    def follow(self, draw: Draw, sweeps: int) -> Draw:
        """Return `draw` with some users of its own, after `sweeps` from where they last were."""


@dataclass(frozen=True)
class Plan:
    """Each of the `chains` makes `warmup` sweeps, and then keeps `draws`, `thin` sweeps apart."""

    chains: int
    warmup: int
    draws: int
    thin: int

    def __post_init__(self) -> None:
        for name, count in vars(self).items():
            require_count(name, count, least=0 if name == "warmup" else 1)

    @property
    def count(self) -> int:
        return self.chains * self.draws


class Chain(ABC):
    """A model's Gibbs chains on its training data. A plan and a seed always give the same draws.

    They can therefore be run again where they are too large to keep, or after a fit is loaded.
    """

    def __init__(self, edges: int, vertices: int, rank: int) -> None:
        self.rank, self.draw_bytes = rank, 4 * vertices * (rank + 2)
        self._work = (edges + _VERTEX_WORK * vertices) * (rank + 2)
        self._kept: dict[Plan, list[Draw]] = {}

    @abstractmethod
    def start(self, number: int, rng: np.random.Generator) -> Sampler:
        """Return one of the chains, at the guide's means."""

    @abstractmethod
    def aligned(self, draw: Draw) -> Draw:
        """Return a draw that predicts the same, with its components where the guide has them."""

    @abstractmethod
    def matched(self, draws: Draws) -> tuple[Draws, list[Any]]:
        """Return aligned draws of all vertices, and guides like them."""

    def plan(self, count: int | None = None, patience: int = 1) -> Plan:
        """Return chains that suit the size of the data, with at least `count` draws in all.

        With more `patience` they are up to that many times as long.
        """
        thin = int(np.clip(patience * _WORK_PER_DRAW // self._work, 1, patience * _MOST_THIN))
        draws = _DRAWS // 2 if self._work > _LARGE_WORK else _DRAWS
        # Fewer draws that can be kept serve better than a new run for every question.
        room = _KEPT // (2 * self.draw_bytes)
        usual = min(draws, room) if room >= _LEAST_DRAWS else draws
        chains = 2 if count is None or count > ROUGH_DRAWS else 1
        asked = usual if count is None else -(-count // chains)
        apart = int(np.clip(thin * draws // asked, 1, thin))
        return Plan(chains, _WARMUP * (thin + 1), asked, apart)

    def run(self, plan: Plan, seed: int = 0) -> Iterator[Draw]:
        """Yield the draws of one chain after another."""
        sweeps = plan.chains * (plan.warmup + plan.draws * plan.thin)
        with task("sampling the posterior: sweep", sweeps) as advance:
            for chain in range(plan.chains):
                with serial_blas():
                    sampler = self.start(chain, np.random.default_rng([seed, chain]))
                for number in range(plan.draws):
                    with serial_blas():
                        for _ in range(plan.thin + (0 if number else plan.warmup)):
                            sampler.sweep()
                            advance()
                        draw = sampler.draw()
                    yield draw

    def draws(self, plan: Plan) -> Iterator[Draw]:
        """Do as `run`, but keep the draws of the usual plan and the rough one, if there is room."""
        wanted = plan not in self._kept and plan in (self.plan(), self.plan(ROUGH_DRAWS))
        if wanted and plan.count * self.draw_bytes <= min(_KEPT, available() / 4):
            self._kept[plan] = list(self.run(plan))
        return iter(self._kept[plan]) if plan in self._kept else self.run(plan)

    @cached_property
    def first_draws(self) -> list[Draw]:
        """All draws of the usual plan; for large data, only its first few."""
        plan, count = self.plan(), _EXPLORED // self.draw_bytes + 1
        return list(self.draws(plan) if count >= plan.count else islice(self.run(plan), count))


def metropolis(
    log_density: Callable[[Array], float], now: Array, steps: Array, rng: np.random.Generator
) -> Array:
    """Offer each coordinate of `now` one random step, whose sd is in `steps`; 0 holds it."""
    height = log_density(now)
    for move in np.diag(steps * rng.standard_normal(len(now)))[steps > 0]:
        new_height = log_density(now + move)
        if new_height - height > -rng.standard_exponential():
            now, height = now + move, new_height
    return now


def _at_least_two(values: Array) -> Array:
    """Return chains of the shape (chains, draws, n). A single one's halves stand in for two."""
    if len(values) > 1:
        return values
    return values[0, values.shape[1] % 2 :].reshape(2, -1, values.shape[2])


def split_r_hat(values: Array) -> Array:
    """Return the rank-normalised split R-hat (Vehtari et al. 2021), as ArviZ does one by one."""
    values = _at_least_two(values)
    length, ratios = values.shape[1] // 2, []
    halves = np.concatenate([values[:, :length], values[:, -length:]])
    for one in halves, np.abs(halves - np.median(halves, axis=(0, 1))):  # the bulk, the tails
        ranks = pd.DataFrame(one.reshape(-1, one.shape[2])).rank().to_numpy()
        z = ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(halves.shape)
        with np.errstate(invalid="ignore", divide="ignore"):
            ratios.append(z.mean(axis=1).var(axis=0, ddof=1) / z.var(axis=1, ddof=1).mean(axis=0))
    return np.asarray(np.sqrt(np.maximum(*ratios) + (length - 1) / length))


def mixing(values: Array) -> tuple[Array, Array]:
    """Return R-hat and the effective sample size of quantities of the shape (chains, draws, n)."""
    from arviz_stats.base import array_stats

    return split_r_hat(values), array_stats.ess(_at_least_two(values), chain_axis=0, draw_axis=1)
