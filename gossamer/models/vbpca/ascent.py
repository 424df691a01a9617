"""Coordinate ascent for VBPCA."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.graph import Edges
from gossamer.inference.loop import Checkpoints, Trace, ascend, has_levelled_off
from gossamer.inference.shards import Shards
from gossamer.models.likelihoods.base import Likelihood
from gossamer.models.likelihoods.censored import Censored, Latents
from gossamer.models.vbpca.diagonal import DiagonalGaussians
from gossamer.models.vbpca.gaussians import FullGaussians, Gaussians, Step
from gossamer.models.vbpca.hyperprior import Hyperprior
from gossamer.models.vbpca.posterior import VBPCAPosterior, VBPCASide, VertexPrior
from gossamer.models.vbpca.prior import SideSummary, gram, missed_spread, principal_basis
from gossamer.threads import serial_blas

# A Newton step overshoots where a likelihood's curvature is small. So f moves
# by at most this much in a sweep, and a fall of the bound shortens all later steps.
_REACH, _SHORTER, _SHORTEST = 2.0, 0.6, 0.1
_FOLD_SWEEPS, _FOLD_SHARE = 12, 0.7  # a fold-in watches no bound, so all its steps are short
# ARD would switch off components that have not had the time to find their signal.
_BROAD_SWEEPS = 5
_ROTATE_EVERY = 3  # a rotation costs about as much as the rest of a sweep
# The items' first factors are small, so that the biases explain what they can first.
_START, _START_VARIANCE = 0.3, 0.1
_START_SHARE = 1 / 15  # of the usual total variance, if that is more
# A component is dropped once its posterior means hold less than this share of its second moment.
# Early on the bar is lower, as a weak component may still be finding its direction.
_DEAD_EARLY, _DEAD, _EARLY_SWEEPS = 1e-4, 3e-3, 11
# Spare components die slowly. So once a sweep gains less than this for each edge, a component
# counts as in use if the edges explain this share of what the prior means leave over.
_JUDGED_GAIN, _IN_USE = 1e-3, 0.1
# ARD gets back this share of the spread that the guide misses when the factors have no variance,
# and less up to this share of their usual total. Both were chosen on held-out votes.
_RESTORED, _RESTORED_UP_TO = 1.5, 0.6
_LEAST_FALL = 1e-5  # of the bound, for each edge: less is the rounding of float32
# The paper stops when this many sweeps change the error by less than the larger of these.
_PAPER_SWEEPS, _PAPER_CHANGE, _PAPER_SHARE = 50, 1e-4, 1e-3


def gaussians(mean: Array, spread: Array | None, *, users: bool, diagonal: bool) -> Gaussians:
    return (DiagonalGaussians if diagonal else FullGaussians)(mean, spread, users=users)


def _step(likelihood: Likelihood, share: float) -> Step:
    return Step() if likelihood.quadratic else Step(share, _REACH)


class UserShard:
    """Some users, with their edges and features. The values are those of `Likelihood.coded`."""

    users: Gaussians
    items: Gaussians
    checkpointed = "users", "weights"

    def __init__(self, edges: Edges, features: Array, likelihood: Likelihood) -> None:
        self.edges, self.features = edges, features
        self.latents = Latents.of(edges, likelihood)
        self.latent_variances = np.zeros(0, np.float32)
        self.weights = np.ones((edges.rows, 2))
        self.own_statistics: Any = None
        self.item_statistics: Any = None

    def reset(self, means: Array, diagonal: bool) -> None:
        """Start each user at the features times `means`, shape (F, rank + 1)."""
        self.users = gaussians(self.features @ means, None, users=True, diagonal=diagonal)

    def gram(self) -> Array:
        return gram(self.features)

    def mean_squares(self) -> Array:
        return self.users.mean_squares()

    def measure(
        self, items: Gaussians, likelihood: Likelihood, turn: Array | None
    ) -> tuple[Array, Array]:
        """Turn the users' factors, take their statistics, and update their noise weights.

        Returns the sums of `Likelihood.measure`, and those for `Likelihood.learned_cuts`.
        """
        self.items = items
        if turn is not None:
            self.users.transform(turn)
        by_item, (entropy, range_sums) = likelihood.item_precisions(), self._expect(likelihood)
        edges, ones = self.edges, np.ones(len(items.mean), np.float32)
        self.own_statistics = self.users.statistics(
            edges, items, likelihood, ones if by_item is None else by_item, self.own_statistics
        )
        misfit = self.users.misfit(edges, likelihood, self.own_statistics, by_item)
        if self.latents:
            precisions = 1 if by_item is None else by_item[edges.ends]
            misfit += edges.row_totals(self.latent_variances * precisions)
        sums, self.weights = likelihood.measure(misfit, edges.degrees, self.weights)
        sums[0] += entropy
        return sums, range_sums

    def _expect(self, likelihood: Likelihood) -> tuple[float, Array]:
        """Renew the edges' latent values. Return their entropy, and the sums for the cut points."""
        if not self.latents:
            return 0.0, np.zeros(1)
        f = self.users.f(self.edges, self.items, likelihood)
        precisions = likelihood.edge_precisions(self.edges, likelihood.precisions(self.weights))
        expected = self.latents.expected(likelihood, f, precisions)
        self.edges, self.latent_variances = expected.edges, expected.variances
        return expected.entropy, expected.range_sums

    def update(
        self, likelihood: Likelihood, prior: VertexPrior, step: Step
    ) -> tuple[Array, Array, float]:
        """Update the users from what `measure` took; see `Gaussians.update`."""
        given = likelihood.precisions(self.weights), prior, self.features, step
        return self.users.update(self.own_statistics, *given)

    def sweep(self, likelihood: Likelihood, prior: VertexPrior, step: Step) -> Any:
        """Return what `update` does, these edges' statistics for the items, and `_item_errors`."""
        sums, precisions = self.update(likelihood, prior, step), likelihood.precisions(self.weights)
        self.item_statistics = self.items.statistics(
            self.edges.flipped, self.users, likelihood, precisions, self.item_statistics
        )
        return sums, self.item_statistics, self._item_errors(likelihood)

    def _item_errors(self, likelihood: Likelihood) -> Array:
        """Return each item's sum of expected squared errors, if it has a noise of its own."""
        if likelihood.item_precisions() is None:
            return np.zeros(0)
        errors = self.items.misfit(self.edges.flipped, likelihood, self.item_statistics)
        if self.latents:
            errors += np.bincount(self.edges.ends, self.latent_variances, len(errors))
        return errors

    def parameters(self) -> tuple[Array, Array, Array, Array]:
        self.own_statistics = self.item_statistics = None  # their memory is needed for the result
        return self.features, self.users.values(), self.users.spread(), self.weights


class VBPCASolver:
    """Fits VBPCA.

    Parameters
    ----------
    shards : Shards of UserShard
    sizes : (int, int)
        The numbers of users and of edges.
    item_features : ndarray of float32, shape (items, F)
    likelihood : Likelihood
        Its noise and noise shape are where learning starts.
    ranks : list of int
        The rank to start with, and those to go on to for as long as ARD keeps every component.
    seed : int
        Of the items' first factors.
    earlier : ndarray, shape (items, any rank + 1), or None
        The items' factors and biases in an earlier fit, which take the place of that start.
    """

    def __init__(
        self,
        shards: Shards[UserShard],
        sizes: tuple[int, int],
        item_features: Array,
        likelihood: Likelihood,
        ranks: list[int],
        seed: int,
        earlier: Array | None,
        *,
        diagonal: bool,
        user_bias: bool,
    ) -> None:
        self.shards, self.likelihood, self.diagonal = shards, likelihood, diagonal
        self.item_features, self.n_edges = item_features, sizes[1]
        self.ranks, self.seed = ranks, seed
        count, rank = len(item_features), ranks[0]
        start = np.random.default_rng(seed).standard_normal((count, rank), np.float32)
        mean = np.column_stack([start * _START, np.zeros(count, np.float32)])
        if earlier is not None:
            kept = min(rank, earlier.shape[1] - 1)
            mean *= 0.1
            mean[:, :kept] += earlier[:, :kept]
            mean[:, -1] = earlier[:, -1]
        self.vertices = gaussians(mean, None, users=False, diagonal=diagonal)
        variances = np.append(np.ones(rank), user_bias)
        self.users = SideSummary.start(sizes[0], variances, shards.apply(UserShard.gram))
        first = max(_START_VARIANCE, _START_SHARE * Hyperprior.of(likelihood).factor_median)
        variances = np.append(np.full(rank, first), 1.0)
        self.items = SideSummary.start(count, variances, gram(item_features))
        shards.apply(UserShard.reset, self.users.prior.coefficients.astype(np.float32), diagonal)
        self.sweeps, self.max_sweeps = 0, 0
        self.widest, self._age = rank, 0  # the highest rank so far, and the sweeps since then
        self._share, self._last_bound, self._gain = 1.0, np.nan, np.nan
        self._fall = 0.0  # what the last change of the priors cost the bound
        self._narrower_bound = -np.inf  # the bound before the rank last grew
        self.errors: tuple[float, ...] = ()
        self._turn: Array | None = None  # what the users' factors have yet to be multiplied by

    def _measure(self) -> tuple[Array, Array]:
        turn, self._turn, likelihood = self._turn, None, self.likelihood
        totals, range_sums = self.shards.apply(UserShard.measure, self.vertices, likelihood, turn)
        totals[0] += self.users.terms() + self.items.terms() if self.sweeps else np.nan
        totals[0] += likelihood.item_terms()
        return totals, range_sums

    def bound(self) -> float:
        return float(self._measure()[0][0])

    def sweep(self) -> float:
        if self._mature and self._gain < _JUDGED_GAIN and self._crowded():
            self._widen()
        measured, range_sums = self._measure()
        bound, self.sweeps, self._age = measured[0], self.sweeps + 1, self._age + 1
        self.errors += (np.sqrt(measured[1] / self.n_edges) * self.likelihood.scale,)
        if self.sweeps > 1:
            self.likelihood = self.likelihood.learned(measured, self.users.count, self.n_edges)
            self.likelihood = self.likelihood.learned_cuts(range_sums)
        if bound < self._last_bound + self._fall - _LEAST_FALL * self.n_edges:
            self._share = max(self._share * _SHORTER, _SHORTEST)
        self._gain, self._last_bound = (bound - self._last_bound) / self.n_edges, bound
        users, items, likelihood = self.users, self.items, self.likelihood
        step = _step(likelihood, self._share)
        sums, statistics, errors = self.shards.apply(UserShard.sweep, likelihood, users.prior, step)
        users.squares, users.crosses, users.log_det = sums
        if self.sweeps > _BROAD_SWEEPS:
            self.likelihood = likelihood.learned_items(errors)
        by_item = self.likelihood.item_precisions()
        weights = np.ones(items.count, np.float32) if by_item is None else by_item[:-1]
        items.squares, items.crosses, items.log_det = self.vertices.update(
            statistics, weights, items.prior, self.item_features, step
        )
        before = self.users.terms() + self.items.terms()
        self._learn_priors()
        self._fall = min(self.users.terms() + self.items.terms() - before, 0)
        return float(bound)

    @property
    def _mature(self) -> bool:
        """Whether ARD has had the time to judge the latest components."""
        return self._age > 3 * _BROAD_SWEEPS

    def _crowded(self) -> bool:
        """Whether every component is in good use, the last growth paid, and there may be more."""
        if not self.vertices.rank == self.widest < self.ranks[-1]:
            return False
        doubt = np.diag(self.items.squares)[:-1] - np.diag(self.vertices.mean_squares())
        known = 1 - doubt / np.diag(self.items.regress())[:-1]
        return bool((known > _IN_USE).all() and self._last_bound > self._narrower_bound)

    def _widen(self) -> None:
        """Add components that start as the first ones did, but no larger than the weakest."""
        old, variances = self.widest, self.items.prior.variances
        self.widest = next(rank for rank in self.ranks if rank > old)
        self._age, self._share, more = 0, 1.0, self.widest - old
        self._narrower_bound = self._last_bound
        weakest = min(np.diag(self.items.squares)[:-1] / self.items.count, default=_START_VARIANCE)
        rng = np.random.default_rng([self.seed, old])
        self.vertices.widen(rng.normal(0, np.sqrt(weakest), (self.items.count, more)))
        padding = np.eye(self.widest, old)
        self._turn = padding if self._turn is None else padding @ self._turn
        self.users.transform(padding)
        self.items.transform(padding)
        variances = np.insert(variances, [old] * more, weakest)
        self.items.prior = replace(self.items.prior, variances=variances)

    def _restore_spread(self) -> None:
        """Give ARD the spread that the guide misses, as far as the factors seem unusually weak.

        With all of it, strong factors would be overfitted: the vertices' updates miss it too.
        """
        users, items, prior = self.users, self.items, self.items.prior.variances[:-1]
        limit = _RESTORED_UP_TO * Hyperprior.of(self.likelihood).factor_median
        missed = np.zeros(len(prior))
        if (share := _RESTORED * (1 - prior.sum() / limit)) > 0:
            doubt = np.diag(users.squares[:-1, :-1] - self.shards.apply(UserShard.mean_squares))
            moments = self.vertices.values()[:, :-1], self.vertices.variances()[:, :-1]
            missed = share * missed_spread(doubt, users.count, *moments, prior)
        users.missed, items.missed = (np.diag([*one, 0]) for one in (missed, missed * prior))

    def _learn_priors(self) -> None:
        settled = self._age > _BROAD_SWEEPS
        if settled and (self._age - _BROAD_SWEEPS - 1) % _ROTATE_EVERY == 0:
            if not self.likelihood.quadratic:  # where steps are exact, the bound is never to fall
                self._restore_spread()
            self._rotate()
        for side in (self.users, self.items):
            side.learn_variances(side.prior.learned(ard=settled and side is self.items))
            side.learn_relevance()

    def _rotate(self) -> None:
        """Turn both sides to the principal basis, and drop the components that ARD switched off."""
        for_users, for_items = principal_basis(self.users, self.items, self.diagonal)
        signal = np.diag(for_items @ self.vertices.mean_squares() @ for_items.T)
        bar = _DEAD if self._age > _EARLY_SWEEPS else _DEAD_EARLY
        alive = signal > bar * np.diag(for_items @ self.items.squares[:-1, :-1] @ for_items.T)
        alive |= self.sweeps == self.max_sweeps  # the bound is unknown until the next sweep
        self.users.transform(for_users[alive])
        self.items.transform(for_items[alive])
        self.vertices.transform(for_items[alive])
        self._turn = for_users[alive]

    def solve(
        self, max_sweeps: int, tol: float, paper_rule: bool, checkpoints: Checkpoints | None = None
    ) -> Trace:
        """Sweep until the bound gains less than `tol` for each edge.

        The paper's rule stops when 50 sweeps have hardly changed the training error.
        """
        self.max_sweeps = max_sweeps

        def done(bounds: list[float]) -> bool:
            if np.isnan(self.users.log_det):
                return False
            if paper_rule:
                return bool(tol) and self._error_is_steady()
            level = self._mature and has_levelled_off(bounds, tol * self.n_edges)
            return level and not self._crowded()

        return ascend(self, max_sweeps, done, checkpoints)

    def _error_is_steady(self) -> bool:
        if len(self.errors) <= _PAPER_SWEEPS:
            return False
        change = abs(self.errors[-1 - _PAPER_SWEEPS] - self.errors[-1])
        return change < max(_PAPER_CHANGE, _PAPER_SHARE * self.errors[-1])

    checkpointed: ClassVar[tuple[str, ...]] = (
        *("users", "items", "vertices", "likelihood", "_turn", "sweeps", "errors", "widest"),
        *("_share", "_last_bound", "_age", "_gain", "_fall", "_narrower_bound"),
    )

    def posterior(self) -> VBPCAPosterior:
        *users, weights = self.shards.join(UserShard.parameters)
        mean, spread = self.vertices.values(), self.vertices.spread()
        items = VBPCASide(self.items.prior, self.item_features, mean, spread)
        return VBPCAPosterior(VBPCASide(self.users.prior, *users), items, self.likelihood, weights)


def fold_in(
    edges: Edges,
    features: Array,
    posterior: VBPCAPosterior,
    sweeps: int = _FOLD_SWEEPS,
    renew: Callable[[Gaussians, Gaussians], object] = lambda users, items: None,
) -> tuple[VBPCASide, Array]:
    """Infer new users and their noise weights, with the items and the priors frozen.

    Before each sweep, `renew` may change the likelihood. Its items are those of `Edges.compact`.
    """
    items, prior, likelihood = posterior.items, posterior.users.prior, posterior.likelihood
    edges, used = edges.compact()
    frozen = gaussians(items.mean[used], items.spread[used], users=False, diagonal=items.diagonal)
    likelihood = likelihood.at(used)
    shard = UserShard(edges, features, likelihood)
    shard.reset(prior.coefficients.astype(np.float32), items.diagonal)
    censored = isinstance(likelihood, Censored)  # latent values settle slowly
    with serial_blas():
        # A fixed number of sweeps keeps each user's result independent of the others in the batch.
        for sweep in range(sweeps * (4 if items.diagonal else 1) * (2 if censored else 1)):
            renew(shard.users, frozen)
            shard.measure(frozen, likelihood, None)
            shard.update(likelihood, prior, _step(likelihood, _FOLD_SHARE if sweep else 1.0))
    *users, weights = shard.parameters()
    return VBPCASide(prior, *users), weights
