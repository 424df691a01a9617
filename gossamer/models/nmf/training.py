"""Running the sparse NMF's starts on a source."""

from dataclasses import dataclass, replace

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.simd import LANES
from gossamer.inference.loop import Trace
from gossamer.inference.shards import Shards
from gossamer.inference.source import Source
from gossamer.memory import require_rank
from gossamer.models.ggp.degrees import Histogram
from gossamer.models.ggp.process import GGP
from gossamer.models.likelihoods.events import EventScale
from gossamer.models.likelihoods.poisson import Poisson, Presence, Weighted
from gossamer.models.nmf.ascent import NMFSolver, UserShard, random_start
from gossamer.models.nmf.posterior import NMFPosterior, NMFSide
from gossamer.models.nmf.prior import Fixed, learn_priors
from gossamer.models.nmf.scorer import NMFScorer
from gossamer.progress import task

# Smoothed sweeps, which let the components sort themselves out. Inherited ones already have.
_WARM_SWEEPS, _REFIT_WARM_SWEEPS = 30, 8
# Beyond this many factors, a sweep mostly waits for memory, and is quicker with a copy in half the
# bytes. That pays from some edges for each vertex, and blurs the bound by a tenth of this `tol`.
_UNCACHED, _READS, _ROUNDED_TOL = 6e6, 4, 1e-4


@dataclass(frozen=True)
class AscentPlan:
    """Settings that leave open only what `fixed` does of the users' and the items' priors."""

    rank: int
    starts: int
    fixed: tuple[Fixed, Fixed]
    likelihood: Poisson
    max_sweeps: int
    tol: float


@dataclass(frozen=True, eq=False)
class Start:
    """One start's result. `users` holds their counts and popularities, where their edges are."""

    user_prior: GGP
    users: Shards[tuple[Array, Array]]
    item_mass: Array
    items: NMFSide
    trace: Trace


def _value_sums(part: Interactions) -> Array:
    return np.array([part.values.sum(), part.values @ part.values])


def _weight_statistics(part: Interactions) -> Array:
    return EventScale.statistics(part.values)


def _item_events(part: Interactions, likelihood: Poisson) -> Array:
    return np.bincount(part.item_codes, likelihood.events(part.values), part.n_items)


def likelihood_for(source: Source, binary: bool) -> Poisson:
    """Return the likelihood that fits the data's values, or only which edges there are."""
    data, parts = source.data, source.parts
    sizes = (parts.apply(_value_sums) / len(data)).tolist() if data.implicit else []
    if binary or data.kind != "weights":
        return Presence(*sizes) if binary else Poisson()
    scale = EventScale.of(*parts.gather(_weight_statistics))
    weighted = Weighted(sizes[0], sizes[1], scale.unit, scale.power)
    return replace(weighted, events_per_edge=parts.apply(_item_events, weighted).sum() / len(data))


def check_memory(part: Interactions, rank: int, starts: int) -> None:
    vertices, arrays = part.n_users + part.n_items, 3 + 2 * starts
    require_rank(
        lambda rank: 40 * len(part) + 4.0 * vertices * (rank + 16) * arrays,
        rank,
        ", or fewer starts" if starts > 1 else "",
    )


def _shard(part: Interactions, likelihood: Poisson, present: Array, rounds: bool) -> UserShard:
    """Return a part's events, without the vertices that have none."""
    edges = Edges.of(part.matrix, likelihood.events(part.values))
    ends = edges.ends if present.all() else (np.cumsum(present, dtype=np.int32) - 1)[edges.ends]
    edges = Edges(np.unique(edges.starts), ends, edges.values, int(present.sum()))
    return UserShard(edges, likelihood.binary, rounds)


def _rounds(plan: AscentPlan, source: Source) -> bool:
    vertices = source.data.n_users + source.data.n_items
    large = plan.rank > LANES and vertices * plan.rank > _UNCACHED
    return large and len(source.data) > _READS * vertices and not 0 < plan.tol < _ROUNDED_TOL


def _user_histogram(shard: UserShard) -> Histogram:
    return Histogram.of(shard.edges.row_totals(shard.edges.values).round())


def run_starts(
    plan: AscentPlan, source: Source, seed: int, earlier: tuple[NMFScorer, Array] | None = None
) -> list[Start]:
    """Run every start. `earlier` is a fit to begin at, and each item's code in it or -1."""
    present = source.item_degrees > 0
    shards = source.parts.derive(_shard, plan.likelihood, present, _rounds(plan, source))
    events, vertices = map(np.concatenate, zip(*shards.gather(_user_histogram), strict=True))
    distinct, which = np.unique(events, return_inverse=True)
    item_events = source.parts.apply(_item_events, plan.likelihood)[present]
    histograms = (
        Histogram(distinct, np.bincount(which, vertices).astype(int)),
        Histogram.of(item_events.round()),
    )
    priors = learn_priors(histograms, plan.fixed, plan.rank, plan.likelihood.binary)
    learn_sizes = plan.fixed[0].size is None, plan.fixed[1].size is None
    # The last sixth of the sweeps are true ones, however few there are.
    warm = min(_REFIT_WARM_SWEEPS if earlier else _WARM_SWEEPS, 5 * plan.max_sweeps // 6)
    given, starts = (shards, int(vertices.sum()), priors, learn_sizes), []
    with task("start", plan.starts) as advance:
        for number in range(plan.starts):
            advance()
            rng = np.random.default_rng([seed, number])
            items = random_start(priors[1], item_events, plan.rank, rng)
            if earlier is not None:
                _inherit(items, earlier[0].posteriors[number], earlier[1])
            solver = NMFSolver(*given, items, float(item_events.sum()), warm)
            trace = solver.solve(plan.max_sweeps, plan.tol, source.checkpoints)
            users = solver.users
            found = shards.derive(UserShard.parameters, users.prior, plan.rank)
            starts.append(Start(users.prior, found, users.other_mass, solver.item_side(), trace))
    return starts


def _inherit(items: Array, earlier: NMFPosterior, codes: Array) -> None:
    """Divide each known item's start among the components as the earlier fit did."""
    known = codes >= 0
    shares = earlier.items.affinity_shape[codes[known]]
    items[known] = shares * (items[known].sum(axis=1) / shares.sum(axis=1))[:, None]


def train(
    plan: AscentPlan, source: Source, seed: int, earlier: tuple[NMFScorer, Array] | None = None
) -> NMFScorer:
    """Run every start, and bring the users' parameters together."""
    starts = run_starts(plan, source, seed, earlier)
    posteriors = []
    for start in starts:
        counts, popularity = start.users.join(tuple)
        users = NMFSide(start.user_prior, counts, popularity, start.item_mass)
        posteriors.append(NMFPosterior(users, start.items))
    traces = tuple(start.trace for start in starts)
    return NMFScorer(posteriors=tuple(posteriors), traces=traces, likelihood=plan.likelihood)
