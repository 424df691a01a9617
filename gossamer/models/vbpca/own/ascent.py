"""Coordinate ascent for a changed likelihood. Stand-ins bring it to the stock solver."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from gossamer.arrays import Array
from gossamer.errors import GossamerError
from gossamer.inference.graph import Edges
from gossamer.inference.loop import Trace, ascend
from gossamer.inference.pyro.density import terms_of
from gossamer.inference.pyro.modules import array, running
from gossamer.inference.pyro.own_model import OwnModel
from gossamer.inference.pyro.sites import latent, nodes_of
from gossamer.inference.shards import Local
from gossamer.models.likelihoods.base import Likelihood
from gossamer.models.likelihoods.stand_in import MOST_EDGES, StandIn, numbered
from gossamer.models.vbpca import ascent
from gossamer.models.vbpca.ascent import UserShard, VBPCASolver, gaussians
from gossamer.models.vbpca.gaussians import Gaussians
from gossamer.models.vbpca.model import GaussianVertices, VBPCAModel
from gossamer.models.vbpca.own.additions import VERTEX_SITES, Additions, first_values
from gossamer.models.vbpca.own.ridge import Biases
from gossamer.models.vbpca.posterior import VBPCAPosterior
from gossamer.models.vbpca.prior import SideSummary
from gossamer.serving.bayesian.uncertainty import GUIDE_DRAWS

_MOST_PROBES = 256  # global numbers, each of which costs a gradient whenever curvature is measured
_NODES, _FIRST_VARIANCE = 5, 0.05
_REVIVED = 3  # components that the stock likelihood may have had no use for
_SHORTER, _LONGER, _LEAST_SHARE = 0.7, 1.1, 0.1
_EAGER, _SLOW = 3, 0.02
_AGED = 14  # sweeps, after which ARD has judged a component
_JUDGED = 4  # bounds, which span one rotation of the components
_FOLD_SWEEPS = 15  # a few more than usual, for the users' own sites


def own_edges(own: OwnModel) -> Edges:
    user, item = (ends.numpy() for ends in own.model.pairs)
    return numbered(user, item, (own.model.n_users, own.model.n_items))


def can_sweep(own: OwnModel, stock: VBPCAModel) -> bool:
    """Whether the vertices have the stock priors, and act on each edge through its own f alone."""
    model, priors = own.model, {name for name, _ in stock.named_parameters() if "." in name}
    free = {name for name, one in model.named_parameters() if one.requires_grad}
    if own.of("edge") or len(model.edge_user) > MOST_EDGES or not priors <= free:
        return False
    with running(0, "cpu"):
        nodes = nodes_of(model)
        sites = {name: site["value"] for name, site in latent(nodes).items()}
        f = array(nodes["f"]["value"])
        whole, usual = terms_of(model, sites, None), terms_of(stock, sites, None)
        apart, moved = (terms_of(model, sites, f + shift) for shift in (0, np.arange(len(f)) % 2))

    def same(first: Array, second: Array) -> bool:
        return first.shape == second.shape and np.allclose(first, second, 1e-4, equal_nan=True)

    held = {n: slice(None, None, 2) if one.shape == f.shape else ... for n, one in apart.items()}
    return (
        whole.keys() - apart.keys() == VERTEX_SITES
        and all(same(whole[name], usual[name]) for name in VERTEX_SITES)
        and all(
            same(whole[n], apart[n]) and same(moved[n][at], apart[n][at]) for n, at in held.items()
        )
        and _additions(own, {}, 0).ridge.probes <= _MOST_PROBES
    )


def _additions(own: OwnModel, first: dict[str, Array], seed: int) -> Additions:
    """Take all sites and parameters but the vertices' and their priors'."""
    free = {name: one for name, one in own.model.named_parameters() if one.requires_grad}
    added = {n: one for n, one in free.items() if n.split(".")[0] not in ("users", "items")}
    return Additions(own, own_edges(own), ("all", "user", "item"), first, added, seed)


class _Matching:
    """Keeps the stand-ins of some users' edges, and the additions, in step with the vertices.

    Attributes
    ----------
    change : float
        The last sweep's mean squared move of f, times the curvature: twice its gain for each edge.
    share : float
        How far the next sweep is to go. The bound is only estimated, and so cannot say.
    """

    def __init__(self, additions: Additions, stock: Likelihood) -> None:
        self.additions = additions
        self.edges = edges = additions.ridge.edges
        self.stand_in = StandIn.on(edges, stock)
        self._user, self._first = np.repeat(np.arange(edges.rows), edges.degrees), True
        self._mean = self._change = np.zeros(len(edges.ends))
        self.change, self.share = np.inf, 1.0

    def renew(self, vertices: tuple[Gaussians, Gaussians], sides: list[Biases]) -> list[Array]:
        """Move the additions, and with them the biases of `sides`. Return the biases' moves."""
        additions, stand_in = self.additions, self.stand_in
        mean, variance = vertices[0].pair_moments(self._user, vertices[1], self.edges.ends)
        mean = mean + np.float64(stand_in.offset)
        variance = variance + _FIRST_VARIANCE * self._first
        moves, change = [], mean - self._mean
        self.change = float(np.mean(stand_in.terms[0] * change**2))
        overshot = stand_in.terms[0] @ (change * self._change) < 0
        self.share = np.clip(self.share * (_SHORTER if overshot else _LONGER), _LEAST_SHARE, 1)
        self._mean, self._change = mean, change * (not self._first)
        if self._first:
            if not np.isfinite(additions.log_likelihood(mean)).all():
                raise GossamerError(
                    "The model gives some of the values a probability of 0, or NaN."
                )
            stand_in.match(additions.log_likelihood, mean, variance, _NODES)
            self._first = False
            return []
        if len(additions.vector):
            move = additions.step(mean, variance, sides)
            biases, shift = additions.ridge.shifts(move)
            mean, moves = mean + shift, additions.ridge.parts(biases)[: len(sides)]
            self._mean = mean
            for side, amounts in zip(vertices, moves, strict=False):
                side.shift_biases(amounts)
        stand_in.match(additions.log_likelihood, mean, variance, _NODES)
        return moves

    def result(self, weights: Array, seed: int) -> tuple[Array, dict[str, Array]]:
        """Return the gamma laws of the users' noise weights, and draws of the new sites."""
        drawn = self.additions.draws(GUIDE_DRAWS, np.random.default_rng(seed))
        if (some := drawn.pop("user_weight", None)) is not None:
            shape = np.maximum(1 / np.log(some).var(axis=0), 1.5)
            weights = np.column_stack([shape, shape / some.mean(axis=0)])
        return weights, drawn


class _Solver(VBPCASolver):
    """Goes on from the end of a fit, with stand-ins as its likelihood."""

    def __init__(
        self, matching: _Matching, start: VBPCAPosterior, most_rank: int, seed: int
    ) -> None:
        edges, users, items, stand_in = matching.edges, start.users, start.items, matching.stand_in
        self.matching, self._stock = matching, start.likelihood
        self.shard, kept = UserShard(edges, users.features, stand_in), users.mean.shape[1] - 1
        ranks = sorted({max(n, kept, 1) for n in (0, min(kept + _REVIVED, most_rank), most_rank)})
        given = (edges.rows, len(edges.ends)), items.features, stand_in, ranks, seed, None
        biased = bool(users.prior.variances[-1])
        super().__init__(Local(self.shard), *given, diagonal=users.diagonal, user_bias=biased)
        self.widest, self._age = kept, _AGED
        self.shard.users = gaussians(users.mean, users.spread, users=True, diagonal=users.diagonal)
        self.vertices = gaussians(items.mean, items.spread, users=False, diagonal=items.diagonal)
        self.users, self.items = SideSummary.of(users), SideSummary.of(items)

    def _restore_spread(self) -> None:
        if not self._stock.quadratic:
            super()._restore_spread()

    def _measure(self) -> tuple[Array, Array]:
        shard, summaries = self.shard, (self.users, self.items)
        if self._turn is not None:
            shard.users.transform(self._turn)
        self._turn = None
        vertices, features = (shard.users, self.vertices), (shard.features, self.item_features)
        sides = [
            Biases.of(side.mean[:, side.slots[-1]], columns, summary.prior)
            for side, columns, summary in zip(vertices, features, summaries, strict=True)
        ]
        # The likelihood costs more than a sweep, and late sweeps hardly move its stand-ins.
        due = self.sweeps < _EAGER or not self.sweeps % (3 if self.matching.change < _SLOW else 1)
        moves = self.matching.renew(vertices, sides) if due else []
        for summary, side, move in zip(summaries, sides, moves, strict=False):
            summary.squares[-1, -1] += move @ (2 * side.values + move)
            summary.crosses[:, -1] += move @ side.features
            summary.regress()
        widened = self.sweeps and not self._age  # new factors have no spread to step from
        self._share, self._last_bound = 1.0 if widened else self.matching.share, np.nan
        totals, range_sums = super()._measure()
        totals[0] += self.matching.additions.prior_terms()
        return totals, range_sums

    def sweep(self) -> float:
        if self.sweeps == _EAGER and self.widest < self.ranks[-1] and self.max_sweeps > _AGED:
            self.ranks = [rank for rank in self.ranks if rank > self.widest]
            self.widest = self.vertices.rank  # ARD may have dropped one since
            self._widen()
        bound = super().sweep()
        self._gain = self.matching.change
        return bound

    def has_converged(self, bounds: list[float], tol: float) -> bool:
        gain = np.diff(bounds[-_JUDGED:]).sum() / (_JUDGED - 1) / self.n_edges
        level = self.sweeps > _EAGER and max(gain / 2, self.matching.change / 9) < tol
        judged = self._mature and not self._crowded() and not np.isnan(self.users.log_det)
        return level and self.matching.additions.settled and judged


def solve(
    own: OwnModel, start: VBPCAPosterior, most_rank: int, sweeps: int, tol: float, seed: int
) -> tuple[VBPCAPosterior, Trace, dict[str, Array]]:
    """Go on from a posterior, and train the model in place. Return draws of its new sites too."""
    model: Any = own.model
    matching = _Matching(_additions(own, first_values(own, start), seed), start.likelihood)
    solver = _Solver(matching, start, most_rank, seed)
    solver.max_sweeps = sweeps
    trace = ascend(solver, sweeps, partial(solver.has_converged, tol=tol))
    weights, drawn = matching.result(start.weights, seed)
    posterior = replace(solver.posterior(), likelihood=model.learned_likelihood(), weights=weights)
    model.users = GaussianVertices("user", posterior.users, ard=False)
    model.items = GaussianVertices("item", posterior.items, ard=True)
    model.trained = True
    return posterior, trace, drawn


def fold_in(own: OwnModel, start: VBPCAPosterior) -> tuple[VBPCAPosterior, dict[str, Array]]:
    """Infer the users of a fold-in's model, and their own sites. `start` has their features."""
    edges, features, prior = own_edges(own), start.users.features, start.users.prior
    additions = Additions(own, edges.compact()[0], ("user",), first_values(own, start))
    matching = _Matching(additions, start.likelihood)

    def renew(users: Gaussians, items: Gaussians) -> None:
        matching.renew((users, items), [Biases.about(users.values()[:, -1], features, prior)])

    standing_in = replace(start, likelihood=matching.stand_in)
    users = ascent.fold_in(edges, features, standing_in, _FOLD_SWEEPS, renew)[0]
    weights, drawn = matching.result(start.weights, 0)
    return replace(start, users=users, weights=weights), drawn
