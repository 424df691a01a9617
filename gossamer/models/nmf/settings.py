"""The sparse NMF's settings, and what is chosen for those that are left open."""

import os
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, ClassVar, Literal

import numpy as np

from gossamer.arrays import Array
from gossamer.data import DataLike, Options
from gossamer.errors import GossamerError, require_choice, require_count, require_positive
from gossamer.inference.checkpoint import Checkpoint
from gossamer.inference.cluster.workers import Client
from gossamer.inference.inputs import (
    check_stopping,
    refuse_lost_edges,
    training_data,
    warn_unless_converged,
)
from gossamer.inference.source import Placement, Source
from gossamer.inference.validation import Validation, coordinate_search
from gossamer.models.ggp.bursts import bursty
from gossamer.models.ggp.process import require_sigma
from gossamer.models.likelihoods.poisson import Poisson
from gossamer.models.nmf import training
from gossamer.models.nmf.fit import NMFFit
from gossamer.models.nmf.prior import Fixed
from gossamer.models.nmf.scorer import NMFScorer
from gossamer.progress import task
from gossamer.serving.bayesian import engines
from gossamer.serving.settings import Settings

# The default rank is this multiple of the root of the edges. Beyond the caps, lists gain little.
_RANK_PER_ROOT, _MOST_RANK, _MOST_STARTS = 0.65, 256, 8
# Defaults keep to these totals over all starts: numbers stored, and numbers read in a sweep.
_STORED, _READ = 1.6e8, 2e9
# Rank times shape, which carries over between ranks. Lower values win most often, so come first.
_CONCENTRATION, _CONCENTRATIONS = 4.0, (64.0, 16.0, 4.0, 1.0, 0.25)
# The fits that choose it are small, so that together they cost less than the real one.
_PILOT_EDGES, _PILOT_RANK, _PILOT_SWEEPS = 500_000, 32, 36


@dataclass(frozen=True, repr=False)
class SparseNMF(Settings):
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

    name: ClassVar = "nmf"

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

    def fit(
        self,
        data: DataLike,
        seed: int = 0,
        *,
        start: NMFFit | None = None,
        engine: str | None = None,
        client: "Client | None" = None,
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
        engine : {"cavi", "gibbs", "svi", "nuts"}
            By default the first. The others take the `options` of the fit's `gibbs`, `refine` or
            `sample`, and go straight on from a `start` that was fitted to this same data.
        client : dask.distributed.Client, optional
            Fit on a cluster, with `data` a Dask frame or a folder of Parquet files. It is cut into
            `shards` (by default one for each worker), and read with the options in `reading`.
        checkpoint : path or Checkpoint, optional
            A folder in which to save the state every minute, and from which to resume.
        """
        if client is None:
            data = training_data(data, seed, "events")
        engine = engines.chosen(engine, start, data, options)
        placement = Placement(client, shards, reading, checkpoint).checked(engine)
        if engine != "cavi" and start is not None and engines.continues(start, data):
            return engines.run(engines.continued(self, start), engine, seed, options, cold=False)
        given = self if start is None else self._continuing(start)
        refuse_lost_edges(start, data)

        def train(source: Source) -> NMFFit:
            settings = given.resolved(source, seed)
            if engine == "svi" and start is None:  # one sweep gives it the priors and the scales
                settings = replace(settings, starts=self.starts or 1, max_sweeps=1)
            earlier = (start.scorer, start.items.codes(source.data.items)) if start else None
            scorer = settings.solve(source, seed, earlier)
            return NMFFit(self, source.data, replace(scorer, seen=source.data, fixed=self.fixed))

        fit = placement.run(train, data, seed, (self, start and start.bounds[-1]), "events")
        if engine == "cavi":
            warn_unless_converged("SparseNMF", fit.traces, self.tol)
        return engines.run(fit, engine, seed, options, cold=start is None)

    @property
    def fixed(self) -> tuple[str, ...]:
        """The settings of the model that were given, and so are not for a chain to learn."""
        given = (name for name, value in vars(self).items() if value is not None)
        return tuple(n for n in given if n == "rank" or n.endswith(("_users", "_items")))

    def sized(self, edges: int, vertices: int) -> "SparseNMF":
        """Return these settings with a rank and a number of starts."""
        room = min(_STORED / vertices, _READ / edges)
        rank = min(_RANK_PER_ROOT * edges**0.5, _MOST_RANK, max(room / 2, 32))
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
            counted = data.kind == "weights" or (data.kind == "counts" and not bursty(source.parts))
            settings = replace(settings, likelihood="counts" if counted else "binary")
        source.parts.apply(training.check_memory, settings.rank, settings.starts)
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
        # Which items a user meets does not depend on sigma, which would be costly to learn here.
        pilot = SparseNMF(min(self.rank or 1, _PILOT_RANK), 1, 0.0, 0.0, likelihood=self.likelihood)
        pilot = replace(pilot, max_sweeps=min(_PILOT_SWEEPS, self.max_sweeps), tol=0)

        @cache
        def score(concentration: float) -> float:
            if concentration not in _CONCENTRATIONS:
                return -np.inf
            scorer = pilot.shaped(concentration).solve(Source.local(check.train), seed)
            return _choice_score(scorer.fold(check.lookup, check.hidden), check)

        with task("choosing the shape"):
            grid, first = {"concentration": _CONCENTRATIONS}, {"concentration": _CONCENTRATION}
            best = coordinate_search(score, grid, first)["concentration"]
        # The top of the parabola through the best step and its two neighbours.
        below, peak, above = (score(concentration=best * step) for step in (0.25, 1.0, 4.0))
        bend = 2 * peak - below - above
        shift = (above - below) / (2 * bend) if 0 < bend < np.inf else 0.0
        return float(best * 4**shift)

    def plan(self, likelihood: Poisson) -> training.AscentPlan:
        """Return what the solver needs of settings that `resolved` has completed."""
        users = Fixed(self.sigma_users, self.tau_users, self.size_users, self.shape_users)
        items = Fixed(self.sigma_items, self.tau_items, self.size_items, self.shape_items)
        sizes = self.rank or 1, self.starts or 1
        return training.AscentPlan(*sizes, (users, items), likelihood, self.max_sweeps, self.tol)

    def solve(
        self, source: Source, seed: int, earlier: tuple[NMFScorer, Array] | None = None
    ) -> NMFScorer:
        """Fit with settings that `resolved` has completed."""
        likelihood = training.likelihood_for(source, self.likelihood == "binary")
        return training.train(self.plan(likelihood), source, seed, earlier)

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


def _choice_score(scorer: NMFScorer, check: Validation) -> float:
    """Return the mean log probability of a user's heldout items, given that there is an event."""
    heldout = check.heldout
    offered = scorer.item_vectors[:-1][check.hidden].sum(axis=0, dtype=float)
    totals = (scorer.vectors.users @ offered)[heldout.user_codes]
    return float(np.log(scorer.score(heldout.user_codes, heldout.item_codes) / totals).mean())
