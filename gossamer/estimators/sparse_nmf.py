"""The sparse NMF's settings, and what is chosen for those that are left open."""

import os
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from gossamer.data import Interactions, Options
from gossamer.errors import GossamerError, require_choice, require_count
from gossamer.estimators import engines, nmf_training
from gossamer.estimators.checkpoint import Checkpoint
from gossamer.estimators.inputs import (
    check_stopping,
    describe,
    training_data,
    warn_unless_converged,
)
from gossamer.estimators.nmf_fit import NMFFit
from gossamer.estimators.source import Placement, Source
from gossamer.estimators.validation import Validation
from gossamer.models.ggp import require_positive, require_sigma
from gossamer.progress import task

_MOST_RANK, _MOST_STARTS = 256, 8
# Defaults keep to these totals over all starts: numbers stored, and numbers read in a sweep.
_STORED, _READ = 1.6e8, 2e9
# Rank times shape, which is what carries over from one rank to another.
_CONCENTRATION, _CONCENTRATIONS = 4.0, (0.25, 1.0, 4.0, 16.0, 64.0)
_PILOT_EDGES, _PILOT_RANK, _PILOT_SWEEPS = 500_000, 32, 36


@dataclass(frozen=True)
class SparseNMF:
    """Poisson factorization with a generalized gamma process on each side.

    Every setting that is None is chosen from the data. Votes and ratings are fitted as binary data:
    who met what.

    Parameters
    ----------
    rank : int, optional
        The number of components. By default it grows with the root of the edges, up to 256.
    starts : int, optional
        How many fits from random starts are averaged: up to 8, fewer for huge data.
    sigma_users, sigma_items : float, optional
        Below 1. From 0 up, that side has infinitely many vertices and the graph is sparse.
    tau_users, tau_items, size_users, size_items : float, optional
        The other parameters of each side's process.
    shape_users, shape_items : float, optional
        The shape, and the rate, of the affinities. A small one gives a vertex few components.
    likelihood : {"counts", "binary"}, optional
        Whether counts are fitted as they are, or only as present. By default, counts that come in
        bursts which no Poisson rate explains are fitted as binary. Weights are always used.
    max_sweeps : int
        For each start.
    tol : float
        Stop when a sweep raises the bound by less than this for each event; 0 never stops early.
    """

    rank: int | None = None
    starts: int | None = None
    sigma_users: float | None = None
    sigma_items: float | None = None
    tau_users: float | None = None
    tau_items: float | None = None
    size_users: float | None = None
    size_items: float | None = None
    shape_users: float | None = None
    shape_items: float | None = None
    likelihood: Literal["counts", "binary"] | None = None
    max_sweeps: int = 300
    tol: float = 2e-3

    def __post_init__(self) -> None:
        check_stopping(self.max_sweeps, self.tol)
        require_choice("likelihood", self.likelihood, (None, "counts", "binary"))
        for name, value in vars(self).items():
            family = name.split("_")[0]
            if value is None:
                continue
            if family in ("rank", "starts"):
                require_count(name, value)
            elif family == "sigma":
                require_sigma(name, value)
            elif family in ("tau", "size", "shape"):
                require_positive(name, value)

    def __repr__(self) -> str:
        return describe(self)

    def fit(
        self,
        data: Any,
        seed: int = 0,
        *,
        start: NMFFit | None = None,
        engine: str = "cavi",
        client: Any = None,
        shards: int | None = None,
        reading: Options | None = None,
        checkpoint: Checkpoint | str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> NMFFit:
        """Fit the model.

        Parameters
        ----------
        data : Interactions, or anything that they can be read from
        seed : int
        start : NMFFit, optional
            An earlier fit to part of the data. Its rank, starts and shapes are kept, and its items
            are where these start.
        engine : {"cavi", "svi", "nuts"}
            The last two take the `options` of `refine` or of `sample`, and a `start` that was
            fitted to this same data.
        client : dask.distributed.Client, optional
            Fit on a cluster, with `data` a Dask frame or a folder of Parquet files. It is cut into
            `shards` (by default one for each worker), and read with the options in `reading`.
        checkpoint : path or Checkpoint, optional
            A folder in which to save the state every minute, and from which to resume.
        """
        engines.check(engine, options)
        placement = Placement(client, shards, reading, checkpoint).checked(engine)
        if engine != "cavi" and start is not None:
            start = engines.continued(self, start, training_data(data, seed))
            return engines.run(start, engine, seed, options, cold=False)
        given = self if start is None else self._continuing(start)

        def train(source: Source) -> NMFFit:
            settings = given.resolved(source, seed)
            if engine == "svi":  # one sweep gives it the priors and the scales
                settings = replace(settings, starts=self.starts or 1, max_sweeps=1)
            return nmf_training.train(settings, source, seed, start)

        fit = placement.run(train, data, seed, (self, start and start.bounds[-1]))
        if engine == "cavi":
            warn_unless_converged("SparseNMF", fit.traces, self.tol)
        return engines.run(replace(fit, settings=self), engine, seed, options, cold=True)

    def sized(self, edges: int, vertices: int) -> "SparseNMF":
        """Return these settings with a rank and a number of starts."""
        room = min(_STORED / vertices, _READ / edges)
        rank = min(0.65 * edges**0.5, _MOST_RANK, max(room / 2, 32))
        rank = self.rank or (16 * round(rank / 16) if rank >= 16 else max(round(rank), 2))
        return replace(
            self, rank=rank, starts=self.starts or int(np.clip(room // rank, 1, _MOST_STARTS))
        )

    def resolved(self, source: Source, seed: int) -> "SparseNMF":
        """Return these settings with a rank, starts, a likelihood and shapes that suit the data."""
        data = source.data
        settings = self.sized(len(data), data.n_users + data.n_items)
        if settings.likelihood == "counts" and not data.implicit:
            raise GossamerError(
                f'likelihood="counts" needs counts, but the data holds {data.kind}.'
            )
        if settings.likelihood is None:
            counted = data.kind == "weights" or (
                data.kind == "counts" and not nmf_training.bursty(source)
            )
            settings = replace(settings, likelihood="counts" if counted else "binary")
        source.parts.apply(nmf_training.check_memory, settings.rank, settings.starts)
        if settings.shape_users and settings.shape_items:
            return settings
        pilots = partial(settings.concentration, seed=seed)
        return settings.shaped(source.validate(pilots, seed, _PILOT_EDGES))

    def shaped(self, concentration: float) -> "SparseNMF":
        """Return these settings with each open shape at `concentration` over the rank."""
        shape = concentration / (self.rank or 1)
        users, items = self.shape_users or shape, self.shape_items or shape
        return replace(self, shape_users=users, shape_items=items)

    def concentration(self, check: Validation | None, seed: int) -> float:
        """Return the rank times shape under which small fits best predict held-out users."""
        if check is None:
            return _CONCENTRATION
        rank, scores = min(self.rank or 1, _PILOT_RANK), {}
        # Which items a user meets does not depend on sigma, which would be costly to learn here.
        pilot = SparseNMF(rank, 1, 0.0, 0.0, likelihood=self.likelihood, tol=0)
        pilot = replace(pilot, max_sweeps=min(_PILOT_SWEEPS, self.max_sweeps))

        def score(at: int) -> float:
            if not 0 <= at < len(_CONCENTRATIONS):
                return -np.inf
            if at not in scores:
                fit = pilot.shaped(_CONCENTRATIONS[at]).solve(check.train, seed)
                scores[at] = _choice_score(fit._fold(check.lookup, check.hidden), check)
            return scores[at]

        at = _CONCENTRATIONS.index(_CONCENTRATION)
        with task("choosing the shape"):
            for step in (1, -1):
                while score(at + step) > score(at):
                    at += step
        below, peak, above = score(at - 1), score(at), score(at + 1)
        bend = 2 * peak - below - above
        shift = (above - below) / (2 * bend) if 0 < bend < np.inf else 0.0
        return float(_CONCENTRATIONS[at] * 4**shift)

    def solve(self, data: Interactions, seed: int) -> NMFFit:
        """Fit here, with settings that leave only the priors' parameters open."""
        return nmf_training.train(self, Source.local(data), seed)

    def _continuing(self, start: NMFFit) -> "SparseNMF":
        if not isinstance(start, NMFFit):
            raise GossamerError("start must be an earlier fit of SparseNMF.")
        for name, value in (("rank", start.rank), ("starts", len(start.posteriors))):
            if getattr(self, name) not in (None, value):
                raise GossamerError(f"The earlier fit has {name}={value}, which a refit keeps.")
        first = start.posteriors[0]
        return replace(
            self,
            rank=start.rank,
            starts=len(start.posteriors),
            shape_users=self.shape_users or first.users.prior.shape,
            shape_items=self.shape_items or first.items.prior.shape,
        )


def _choice_score(fit: NMFFit, check: Validation) -> float:
    """Return the mean log probability of a user's heldout items, given that there is an event."""
    heldout = check.heldout
    offered = fit._item_vectors[:-1][check.hidden].sum(axis=0, dtype=float)
    totals = (fit._user_vectors @ offered)[heldout.user_codes]
    return float(np.log(fit._score(heldout.user_codes, heldout.item_codes) / totals).mean())
