"""The Gibbs chains of a sparse NMF: their rank, where they begin, and guides like them."""

from dataclasses import replace

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.chains import Chain
from gossamer.inference.draws import Draw, Draws
from gossamer.inference.graph import Edges
from gossamer.inference.kernels.simd import padded
from gossamer.inference.ranking import dots
from gossamer.models.nmf.alignment import aligned_draws, masses, reordered
from gossamer.models.nmf.gibbs import STOCK_SIDES, NMFSampler, SampledFields, SideMaker
from gossamer.models.nmf.posterior import NMFPosterior, NMFSide
from gossamer.progress import task
from gossamer.threads import serial_blas

# A chain finds its shape far sooner from below than from above: rank x shape begins at most here.
_FIRST_CONCENTRATION = 4.0
_RANKS = 4, 8, 16, 32, 64  # data that still gains at the last has use for all of the guide's
_PROCESS = {"sigma_users", "sigma_items", "tau_users", "tau_items"}
_HELD_OUT, _PILOT_WARMUP, _PILOT_SWEEPS = 0.2, 50, 100


def _learned(fixed: frozenset[str]) -> SampledFields:
    """Return the fields of each side's prior that are sampled, given the settings that are not."""
    users, items = (
        {name for name in ("sigma", "tau", "size", "shape") if f"{name}_{side}" not in fixed}
        for side in ("users", "items")
    )
    # Only the product of the taus is identified, so one of them is enough.
    return users, items - {"tau"} if "tau" in users else items


def _beginning(posterior: NMFPosterior, rank: int, learned: SampledFields) -> NMFPosterior:
    """Return a guide with its components merged into `rank`, and the same total of each rate."""
    before = len(posterior.items.other_mass)
    merge, growth = np.eye(rank, dtype=np.float32)[np.arange(before) % rank], (before / rank) ** 0.5

    def side(old: NMFSide, fields: set[str]) -> NMFSide:
        prior, shape = old.prior, old.prior.shape
        shape = min(shape * before, _FIRST_CONCENTRATION) / rank if "shape" in fields else shape
        prior = replace(prior.scaled(growth), shape=shape, rate=shape * (prior.rate / prior.shape))
        other_mass = old.other_mass @ merge / merge.sum(axis=0) * growth
        return NMFSide(prior, old.counts @ merge, old.popularity * growth, other_mass)

    return NMFPosterior(side(posterior.users, learned[0]), side(posterior.items, learned[1]))


def _useful_rank(
    posterior: NMFPosterior, edges: Edges, binary: bool, learned: SampledFields
) -> int:
    """Return the first rank at which a short chain predicts held-out events no better than before.

    The default rank is generous, which suits lists. But spare components give each pair a noise of
    its own, and so intervals that are too wide. One doubling past the best rank leaves room for
    what the data cannot show yet.
    """
    rng, most = np.random.default_rng(0), len(posterior.items.other_mass)
    user, events = np.repeat(np.arange(edges.rows), edges.degrees), edges.values.round()
    if binary:  # thinning needs events: the guide's, after the first one's time of arrival
        rate = dots(padded(posterior.users.means), user, padded(posterior.items.means), edges.ends)
        later = rate + np.log1p(rng.random(len(rate)) * np.expm1(-rate))
        events = 1 + rng.poisson(np.maximum(later, 0))
    held = np.asarray(rng.binomial(events.astype(np.int64), _HELD_OUT))
    rest = edges.with_values(events - held).matrix().copy()
    rest.eliminate_zeros()
    train, pairs, before = Edges.of(rest), np.flatnonzero(held), None
    with serial_blas(), task("choosing the chain's rank") as advance:
        for rank in (rank for rank in _RANKS if rank < most):
            pilot = NMFSampler(_beginning(posterior, rank, learned), train, False, learned, rng)
            (users, items), chances = pilot.sides, np.zeros(len(pairs))
            for sweep in range(_PILOT_WARMUP + _PILOT_SWEEPS):
                pilot.sweep()
                advance()
                if sweep >= _PILOT_WARMUP:
                    rates = dots(users.factors, user[pairs], items.factors, edges.ends[pairs])
                    chances += rates / (users.mass @ items.mass)
            scores = held[pairs] * np.log(chances)
            if before is not None:
                # The step after the last is long and costly, so chance must not decide it.
                margin = 2 * np.linalg.norm(scores - before) if rank == _RANKS[-1] else 0
                if (scores - before).sum() <= margin:
                    return rank
            before = scores
    return most


class NMFChain(Chain):
    """Each chain begins at another of the `starts`, the best first. `fixed` names settings.

    Unless the `makers` of its sides are the stock ones, it holds the rank, sigmas and taus.
    """

    def __init__(
        self,
        starts: list[NMFPosterior],
        edges: Edges,
        binary: bool,
        fixed: frozenset[str],
        makers: tuple[SideMaker, SideMaker],
    ) -> None:
        self._starts, self._edges, self._binary, self._makers = starts, edges, binary, makers
        stock, rank = makers is STOCK_SIDES, len(starts[0].items.other_mass)
        self.learned = _learned(fixed if stock else fixed | _PROCESS)
        if stock and fixed <= {"sigma_users", "sigma_items"}:  # the others suit one rank only
            rank = _useful_rank(starts[0], edges, binary, self.learned)
        super().__init__(len(edges.ends), edges.rows + edges.columns, rank)
        self._target: Array | None = None

    def beginning(self, number: int) -> NMFPosterior:
        """Return the guide at which a chain begins. Its priors are the hyperpriors' centres."""
        return _beginning(self._starts[number % len(self._starts)], self.rank, self.learned)

    def start(self, number: int, rng: np.random.Generator) -> NMFSampler:
        given = self._edges, self._binary, self.learned, rng, self._makers
        return NMFSampler(self.beginning(number), *given)

    def aligned(self, draw: Draw) -> Draw:
        if self._target is None:
            self._target = self.beginning(0).items.means
        users, items = reordered(draw.users, draw.items, self._target)
        return replace(draw, users=users, items=items)

    def matched(self, draws: Draws) -> tuple[Draws, list[NMFPosterior]]:
        """Chains are separate optima, as starts are, so each gets a guide."""
        (chains, length), guides = draws.shape, []
        for chain in range(chains):
            part = slice(chain * length, (chain + 1) * length)
            own = Draws(draws.users[part], draws.items[part], draws.weights[part])
            start, sides = self.beginning(chain), []
            for name, side in (("user_", start.users), ("item_", start.items)):
                keys = [key for key in draws.hyper if key.startswith(name)]
                means = {k.removeprefix(name): float(draws.hyper[k][part].mean()) for k in keys}
                prior = replace(side.prior, **means)
                sides.append(replace(side, prior=replace(prior, rate=prior.shape)))
            given = self._edges, self._binary, masses(own.items[length // 2])
            guides.append(aligned_draws(own, NMFPosterior(*sides), *given)[1])
        return draws, guides
