"""The sparse NMF's settings, and what is chosen for those that are left open."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.errors import GossamerError, require_choice, require_count
from gossamer.estimators import engines
from gossamer.estimators.inputs import (
    check_stopping,
    describe,
    training_data,
    warn_unless_converged,
)
from gossamer.estimators.nmf_fit import NMFFit
from gossamer.estimators.validation import Validation
from gossamer.inference.bursts import bursty
from gossamer.inference.graph import Edges, Local
from gossamer.inference.loop import Trace
from gossamer.inference.nmf import NMFSolver, UserShard, random_start
from gossamer.inference.nmf_prior import Fixed, Histogram, learn_priors
from gossamer.memory import require_memory
from gossamer.models.nmf_posterior import NMFPosterior
from gossamer.progress import task
from gossamer.threads import serial_blas

_WARM_SWEEPS, _REFIT_WARM_SWEEPS = 30, 8
_MOST_RANK, _MOST_STARTS = 256, 8
# Defaults keep to these totals over all starts: numbers stored, and numbers read in a sweep.
_STORED, _READ = 1.6e8, 2e9
# Rank times shape, which is what carries over from one rank to another.
_CONCENTRATION, _CONCENTRATIONS = 4.0, (0.25, 1.0, 4.0, 16.0, 64.0)
PILOT_EDGES, _PILOT_RANK, _PILOT_SWEEPS = 500_000, 32, 36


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
        bursts which no Poisson rate explains are fitted as binary.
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
            elif family == "sigma" and not -20 <= value < 1:
                raise GossamerError(f"{name} must be below 1, and at least -20, not {value!r}.")
            elif family in ("tau", "size", "shape") and not 0 < value < np.inf:
                raise GossamerError(f"{name} must be a positive number, not {value!r}.")

    def __repr__(self) -> str:
        return describe(self)

    def fit(
        self,
        data: Any,
        seed: int = 0,
        *,
        start: NMFFit | None = None,
        engine: str = "cavi",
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
        """
        engines.check(engine, options)
        data, zero = training_data(data, seed)
        if engine != "cavi" and start is not None:
            start = engines.continued(self, start, data)
            return engines.run(start, engine, seed, options, cold=False)
        with serial_blas():
            settings = self.resolved(data, seed, start)
            if engine == "svi":  # one sweep gives it the priors and the scales
                settings = replace(settings, starts=self.starts or 1, max_sweeps=1)
            fit = settings.solve(data, seed, start)
        if engine == "cavi":
            warn_unless_converged("SparseNMF", fit.traces, self.tol)
        return engines.run(replace(fit, settings=self, zero=zero), engine, seed, options, cold=True)

    def sized(self, edges: int, vertices: int) -> "SparseNMF":
        """Return these settings with a rank and a number of starts."""
        room = min(_STORED / vertices, _READ / edges)
        rank = min(0.65 * edges**0.5, _MOST_RANK, max(room / 2, 32))
        rank = self.rank or (16 * round(rank / 16) if rank >= 16 else max(round(rank), 2))
        return replace(
            self, rank=rank, starts=self.starts or int(np.clip(room // rank, 1, _MOST_STARTS))
        )

    def resolved(self, data: Interactions, seed: int, start: NMFFit | None = None) -> "SparseNMF":
        """Return these settings with a rank, starts, a likelihood and shapes that suit `data`."""
        settings = self if start is None else self._continuing(start)
        settings = settings.sized(len(data), data.n_users + data.n_items)
        if settings.likelihood == "counts" and not data.implicit:
            raise GossamerError(
                f'likelihood="counts" needs counts, but the data holds {data.kind}.'
            )
        if settings.likelihood is None:
            counted = data.kind == "counts" and not bursty(Edges.of(data.matrix))
            settings = replace(settings, likelihood="counts" if counted else "binary")
        vertices, starts = data.n_users + data.n_items, settings.starts or 1
        require_memory(
            lambda rank: 40 * len(data) + 4.0 * vertices * (rank + 16) * (3 + 2 * starts),
            settings.rank or 1,
            ", or fewer starts" if starts > 1 else "",
        )
        if settings.shape_users and settings.shape_items:
            return settings
        return settings.shaped(settings.concentration(data, seed))

    def shaped(self, concentration: float) -> "SparseNMF":
        """Return these settings with each open shape at `concentration` over the rank."""
        shape = concentration / (self.rank or 1)
        users, items = self.shape_users or shape, self.shape_items or shape
        return replace(self, shape_users=users, shape_items=items)

    def concentration(self, data: Interactions, seed: int) -> float:
        """Return the rank times shape under which small fits best predict held-out users."""
        check = Validation.of(data, seed, PILOT_EDGES)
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

    def solve(self, data: Interactions, seed: int, start: NMFFit | None = None) -> NMFFit:
        """Fit with settings that `resolved` has completed."""
        binary = self.likelihood == "binary"
        edges = Edges.of(data.matrix, np.ones(len(data), np.float32) if binary else None)
        item_events = edges.flipped.row_totals(edges.flipped.values)
        histograms = Histogram.of(edges.row_totals(edges.values)), Histogram.of(item_events)
        earlier = None if start is None else (start, start.items.codes(data.items))
        shards = Local(UserShard(edges, binary))
        posteriors, traces = self.run(shards, histograms, item_events, seed, earlier)
        values = data.values if binary and data.kind == "counts" else np.ones(1)
        return NMFFit(
            settings=self,
            seen=data,
            posteriors=posteriors,
            traces=traces,
            binary=binary,
            burst=(float(values.mean()), float((values**2).mean())),
        )

    def run(
        self,
        shards: Any,
        histograms: tuple[Histogram, Histogram],
        item_events: Array,
        seed: int,
        earlier: tuple[NMFFit, Array] | None = None,
    ) -> tuple[tuple[NMFPosterior, ...], tuple[Trace, ...]]:
        """Run every start on the users' shards. `earlier` is a fit, and the items' codes in it."""
        rank, starts = self.rank or 1, self.starts or 1
        fixed = (
            Fixed(self.sigma_users, self.tau_users, self.size_users, self.shape_users),
            Fixed(self.sigma_items, self.tau_items, self.size_items, self.shape_items),
        )
        priors = learn_priors(histograms, fixed, rank, self.likelihood == "binary")
        learn_sizes = self.size_users is None, self.size_items is None
        warm = min(_REFIT_WARM_SWEEPS if earlier else _WARM_SWEEPS, 5 * self.max_sweeps // 6)
        n_users, events = int(histograms[0].vertices.sum()), float(item_events.sum())
        posteriors, traces = [], []
        with task("start", starts) as advance:
            for number in range(starts):
                advance()
                items = random_start(
                    priors[1], item_events, rank, np.random.default_rng([seed, number])
                )
                if earlier is not None:
                    _inherit(items, earlier[0].posteriors[number], earlier[1])
                solver = NMFSolver(shards, n_users, priors, learn_sizes, items, events, warm)
                traces.append(solver.solve(self.max_sweeps, self.tol))
                posteriors.append(solver.posterior())
        return tuple(posteriors), tuple(traces)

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


def _inherit(items: Array, earlier: NMFPosterior, codes: Array) -> None:
    """Divide each known item's start among the components as the earlier fit did."""
    known = codes >= 0
    shares = earlier.items.affinity_shape[codes[known]]
    items[known] = shares * (items[known].sum(axis=1) / shares.sum(axis=1))[:, None]


def _choice_score(fit: NMFFit, check: Validation) -> float:
    """Return the mean log probability of a user's heldout items, given that there is an event."""
    heldout = check.heldout
    offered = fit._item_vectors[:-1][check.hidden].sum(axis=0, dtype=float)
    totals = (fit._user_vectors @ offered)[heldout.user_codes]
    return float(np.log(fit._score(heldout.user_codes, heldout.item_codes) / totals).mean())
