"""Running the sparse NMF's starts on a source."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from gossamer.arrays import Array
from gossamer.estimators.nmf_fit import NMFFit
from gossamer.estimators.source import Part, Source
from gossamer.inference.bursts import BURSTY_SHARE, excess_events
from gossamer.inference.graph import Edges
from gossamer.inference.loop import Trace
from gossamer.inference.nmf import NMFSolver, UserShard, random_start
from gossamer.inference.nmf_prior import Fixed, Histogram, learn_priors
from gossamer.memory import require_memory
from gossamer.models.events import EventScale
from gossamer.models.ggp import GGP
from gossamer.models.nmf_posterior import NMFPosterior, NMFSide
from gossamer.progress import task

if TYPE_CHECKING:
    from gossamer.estimators.sparse_nmf import SparseNMF

_WARM_SWEEPS, _REFIT_WARM_SWEEPS = 30, 8


@dataclass(frozen=True, eq=False)
class Start:
    """One start's result. Its users' counts and popularities wait in each part's `kept`."""

    user_prior: GGP
    item_mass: Array
    items: NMFSide
    trace: Trace


def _weight_statistics(part: Part) -> Array:
    return EventScale.statistics(part.data.values)


def event_scale(source: Source) -> EventScale | None:
    weighted = source.data.kind == "weights"
    return EventScale.of(*source.parts.gather(_weight_statistics)) if weighted else None


def _events(part: Part, scale: EventScale | None) -> Array:
    return scale.events(part.data.values) if scale else part.data.values


def _item_events(part: Part, scale: EventScale | None = None) -> Array:
    return np.bincount(part.data.item_codes, _events(part, scale), part.data.n_items)


def _excess(part: Part, item_events: Array) -> float:
    return excess_events(Edges.of(part.data.matrix), item_events)


def bursty(source: Source) -> bool:
    """Return whether repeats, such as one song on a loop, would dominate a Poisson fit."""
    item_events = source.parts.apply(_item_events)
    return bool(source.parts.apply(_excess, item_events) > BURSTY_SHARE * item_events.sum())


def check_memory(part: Part, rank: int, starts: int) -> None:
    edges, vertices = len(part.data), part.data.n_users + part.data.n_items
    require_memory(
        lambda rank: 40 * edges + 4.0 * vertices * (rank + 16) * (3 + 2 * starts),
        rank,
        ", or fewer starts" if starts > 1 else "",
    )


def _prepare(part: Part, binary: bool, present: Array, scale: EventScale | None) -> Histogram:
    """Give a part its edges, without the vertices that have none. Return its users' histogram."""
    edges = Edges.of(
        part.data.matrix, np.ones(len(part.data), np.float32) if binary else _events(part, scale)
    )
    ends = edges.ends if present.all() else (np.cumsum(present, dtype=np.int32) - 1)[edges.ends]
    edges = Edges(np.unique(edges.starts), ends, edges.values, int(present.sum()))
    part.state, part.kept = UserShard(edges, binary), []
    return Histogram.of(edges.row_totals(edges.values).round())


def _keep(part: Part, rank: int) -> None:
    counts, popularity = part.state.parameters(rank)
    part.kept.append((np.ascontiguousarray(counts), popularity))


def run_starts(
    settings: "SparseNMF", source: Source, seed: int, earlier: NMFFit | None = None
) -> list[Start]:
    """Run every start, with settings that `SparseNMF.resolved` has completed."""
    rank, binary = settings.rank or 1, settings.likelihood == "binary"
    present, scale = source.item_degrees > 0, None if binary else event_scale(source)
    events, vertices = map(
        np.concatenate, zip(*source.parts.gather(_prepare, binary, present, scale), strict=True)
    )
    distinct, which = np.unique(events, return_inverse=True)
    users = Histogram(distinct, np.bincount(which, vertices).astype(int))
    item_events = source.item_degrees * 1.0 if binary else source.parts.apply(_item_events, scale)
    item_events = item_events[present]
    fixed = (
        Fixed(settings.sigma_users, settings.tau_users, settings.size_users, settings.shape_users),
        Fixed(settings.sigma_items, settings.tau_items, settings.size_items, settings.shape_items),
    )
    priors = learn_priors((users, Histogram.of(item_events.round())), fixed, rank, binary)
    learn_sizes = settings.size_users is None, settings.size_items is None
    warm = min(_REFIT_WARM_SWEEPS if earlier else _WARM_SWEEPS, 5 * settings.max_sweeps // 6)
    given, starts = (source.states, int(vertices.sum()), priors, learn_sizes), []
    with task("start", settings.starts) as advance:
        for number in range(settings.starts or 1):
            advance()
            items = random_start(
                priors[1], item_events, rank, np.random.default_rng([seed, number])
            )
            if earlier is not None:
                _inherit(items, earlier.posteriors[number], earlier.items.codes(source.data.items))
            solver = NMFSolver(*given, items, float(item_events.sum()), warm)
            trace = solver.solve(settings.max_sweeps, settings.tol, source.keeper)
            source.parts.apply(_keep, rank)
            starts.append(
                Start(solver.users.prior, solver.users.other_mass, solver.item_side(), trace)
            )
    return starts


def _inherit(items: Array, earlier: NMFPosterior, codes: Array) -> None:
    """Divide each known item's start among the components as the earlier fit did."""
    known = codes >= 0
    shares = earlier.items.affinity_shape[codes[known]]
    items[known] = shares * (items[known].sum(axis=1) / shares.sum(axis=1))[:, None]


def _kept(part: Part, number: int) -> tuple[Array, Array]:
    counts, popularity = part.kept[number]
    return counts, popularity


def _value_sums(part: Part) -> Array:
    return np.array([part.data.values.sum(), (part.data.values**2).sum()])


def train(
    settings: "SparseNMF", source: Source, seed: int, earlier: NMFFit | None = None
) -> NMFFit:
    """Run every start, and bring the users' parameters together."""
    starts, data = run_starts(settings, source, seed, earlier), source.data
    posteriors = []
    for number, start in enumerate(starts):
        counts, popularity = source.parts.join(_kept, number)
        users = NMFSide(start.user_prior, counts, popularity, start.item_mass)
        posteriors.append(NMFPosterior(users, start.items))
    binary = settings.likelihood == "binary"
    burst = source.parts.apply(_value_sums) / len(data) if data.implicit else (1, 1)
    scale = None if binary else event_scale(source)
    return NMFFit(
        settings=settings,
        seen=data,
        posteriors=tuple(posteriors),
        traces=tuple(start.trace for start in starts),
        binary=binary,
        burst=(float(burst[0]), float(burst[1])),
        scale=scale,
        events_per_edge=float(source.parts.apply(_item_events, scale).sum() / len(data))
        if scale
        else 1.0,
    )
