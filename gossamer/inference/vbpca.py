"""Coordinate ascent for VBPCA."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import brentq
from scipy.special import digamma, gammaln

from gossamer.arrays import Array
from gossamer.inference.diagonal import DiagonalGaussians
from gossamer.inference.gaussians import FullGaussians, Gaussians, Step
from gossamer.inference.graph import Edges, Shards
from gossamer.inference.loop import Checkpoints, Trace, ascend, levelled
from gossamer.inference.vbpca_prior import SideSummary, principal_basis
from gossamer.models.vbpca_posterior import Likelihood, VBPCAPosterior, VBPCASide, VertexPrior
from gossamer.threads import serial_blas

# A Newton step on the logistic likelihood overshoots where the curvature is small. So log odds move
# by at most this much in a sweep, and a fall of the bound shortens all later steps.
_REACH, _SHORTER, _SHORTEST = 2.0, 0.6, 0.1
_FOLD_SWEEPS, _FOLD_SHARE = 12, 0.7
# ARD would switch off components that have not had the time to find their signal.
_BROAD_SWEEPS = 5
_ROTATE_EVERY = 3
_START = 0.3
_START_VARIANCE = 0.1
# A component is dropped once its posterior means hold less than this share of its second moment.
# Early on the bar is lower, as a weak component may still be finding its direction.
_DEAD_EARLY, _DEAD, _EARLY_SWEEPS = 1e-4, 3e-3, 11
_NOISE_SHAPE_LIMITS = 2.0, 1e3


def gaussians(mean: Array, spread: Array | None, *, users: bool, diagonal: bool) -> Gaussians:
    return (DiagonalGaussians if diagonal else FullGaussians)(mean, spread, users=users)


def _step(likelihood: Likelihood, share: float) -> Step:
    return Step(share, _REACH) if likelihood.logistic else Step()


class UserShard:
    """Some users, with their edges and features. Values are standardised, or votes of +1 and -1."""

    CHANGING = ("users", "weights")  # what a checkpoint holds
    users: Gaussians
    items: Gaussians

    def __init__(self, edges: Edges, features: Array) -> None:
        self.edges, self.features = edges, features
        self.weights = np.ones((edges.rows, 2))
        self.own_statistics: Any = None
        self.item_statistics: Any = None

    def reset(self, means: Array, diagonal: bool) -> None:
        """Start each user at the features times `means`, shape (F, rank + 1)."""
        self.users = gaussians(self.features @ means, None, users=True, diagonal=diagonal)

    def gram(self) -> Array:
        return gram(self.features)

    def measure(self, items: Gaussians, likelihood: Likelihood, turn: Array | None) -> Array:
        """Turn the users' factors, take their statistics, and update their noise weights.

        Returns the edges' and weights' terms of the bound, the weighted squared error, and the
        sum of E[log weight] - E[weight].
        """
        self.items = items
        if turn is not None:
            self.users.transform(turn)
        edges, ones = self.edges, np.ones(len(items.mean), np.float32)
        self.own_statistics = self.users.statistics(
            edges, items, likelihood, ones, self.own_statistics
        )
        misfit = self.users.misfit(edges, likelihood, self.own_statistics)
        if likelihood.logistic:
            return np.array([-misfit.sum(), 0, 0])
        terms = -len(edges.ends) * np.log(2 * np.pi * likelihood.noise * likelihood.scale**2) / 2
        if not likelihood.weighted:
            return np.array([terms - misfit.sum() / (2 * likelihood.noise), misfit.sum(), 0])
        prior = likelihood.noise_shape
        shape, rate = prior + edges.degrees / 2, prior + misfit / (2 * likelihood.noise)
        self.weights = np.column_stack([shape, rate])
        terms += (gammaln(shape) - shape * np.log(rate)).sum()
        terms += edges.rows * (prior * np.log(prior) - gammaln(prior))
        log_less_mean = digamma(shape) - np.log(rate) - shape / rate
        return np.array([terms, (misfit * shape / rate).sum(), log_less_mean.sum()])

    def _precisions(self, likelihood: Likelihood) -> Array:
        return (self.weights[:, 0] / self.weights[:, 1] / likelihood.noise).astype(np.float32)

    def update(
        self, likelihood: Likelihood, prior: VertexPrior, step: Step
    ) -> tuple[Array, Array, float]:
        """Update the users from what `measure` took; see `Gaussians.update`."""
        given = self._precisions(likelihood), prior, self.features, step
        return self.users.update(self.own_statistics, *given)

    def sweep(self, likelihood: Likelihood, prior: VertexPrior, step: Step) -> Any:
        """Return what `update` does, and these edges' statistics for the items."""
        sums, precisions = self.update(likelihood, prior, step), self._precisions(likelihood)
        self.item_statistics = self.items.statistics(
            self.edges.flipped, self.users, likelihood, precisions, self.item_statistics
        )
        return sums, self.item_statistics

    def parameters(self) -> tuple[Array, Array, Array, Array]:
        self.own_statistics = self.item_statistics = None  # their memory is needed for the result
        mean = self.users.mean.take(self.users.slots, axis=1)
        return self.features, mean, self.users.spread(), self.weights


def gram(features: Array) -> Array:
    parts = np.array_split(features, len(features) // 2**15 + 1)
    return np.asarray(sum(part.T.astype(float) @ part for part in parts))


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
    start : ndarray, shape (items, rank)
        The direction of the items' first factors, with entries of about unit size.
    earlier : ndarray, shape (items, any rank + 1), or None
        The items' factors and biases in an earlier fit, which take the place of that start.
    """

    GIVEN = ("shards", "item_features")  # what a checkpoint leaves out

    def __init__(
        self,
        shards: Shards[UserShard],
        sizes: tuple[int, int],
        item_features: Array,
        likelihood: Likelihood,
        start: Array,
        earlier: Array | None,
        *,
        diagonal: bool,
        user_bias: bool,
    ) -> None:
        self.shards, self.likelihood, self.diagonal = shards, likelihood, diagonal
        self.item_features, self.n_edges = item_features, sizes[1]
        count, rank = start.shape
        mean = np.column_stack([start * _START, np.zeros(count, np.float32)])
        if earlier is not None:
            kept = min(rank, earlier.shape[1] - 1)
            mean *= 0.1
            mean[:, :kept] += earlier[:, :kept]
            mean[:, -1] = earlier[:, -1]
        self.vertices = gaussians(mean, None, users=False, diagonal=diagonal)
        variances = np.append(np.ones(rank), user_bias)
        self.users = SideSummary.start(sizes[0], variances, shards.apply(UserShard.gram))
        variances = np.append(np.full(rank, _START_VARIANCE), 1.0)
        self.items = SideSummary.start(count, variances, gram(item_features))
        shards.apply(UserShard.reset, self.users.prior.coefficients.astype(np.float32), diagonal)
        self.sweeps, self.max_sweeps = 0, 0
        self._share, self._last_bound = 1.0, np.nan
        self.errors: list[float] = []
        self._turn: Array | None = None  # what the users' factors have yet to be multiplied by

    def _measure(self) -> Array:
        turn, self._turn = self._turn, None
        totals: Array = self.shards.apply(UserShard.measure, self.vertices, self.likelihood, turn)
        totals[0] += self.users.terms() + self.items.terms() if self.sweeps else np.nan
        return totals

    def bound(self) -> float:
        return float(self._measure()[0])

    def sweep(self) -> float:
        bound, squared_error, log_less_mean = self._measure()
        self.sweeps += 1
        self.errors.append(np.sqrt(squared_error / self.n_edges) * self.likelihood.scale)
        if not self.likelihood.logistic and self.sweeps > 1:
            self._learn_noise(squared_error, log_less_mean)
        if bound < self._last_bound - 1e-5 * self.n_edges:
            self._share = max(self._share * _SHORTER, _SHORTEST)
        self._last_bound = bound
        users, items, likelihood = self.users, self.items, self.likelihood
        step = _step(likelihood, self._share)
        sums, statistics = self.shards.apply(UserShard.sweep, likelihood, users.prior, step)
        users.squares, users.crosses, users.log_det = sums
        ones = np.ones(items.count, np.float32)
        items.squares, items.crosses, items.log_det = self.vertices.update(
            statistics, ones, items.prior, self.item_features, step
        )
        self._learn_priors()
        return float(bound)

    def _learn_noise(self, squared_error: float, log_less_mean: float) -> None:
        shape = self.likelihood.noise_shape
        if self.likelihood.weighted:
            low, high = _NOISE_SHAPE_LIMITS
            gaps = np.log([high, low]) - digamma([high, low])
            gap = np.clip(-1 - log_less_mean / self.users.count, *gaps)
            shape = brentq(lambda value: np.log(value) - digamma(value) - gap, low / 2, high * 2)
        noise = max(squared_error / self.n_edges, 1e-4)  # float32 moments resolve no less
        self.likelihood = replace(self.likelihood, noise=float(noise), noise_shape=float(shape))

    def _learn_priors(self) -> None:
        settled = self.sweeps > _BROAD_SWEEPS
        if settled and (self.sweeps - _BROAD_SWEEPS - 1) % _ROTATE_EVERY == 0:
            self._rotate()
        for side in (self.users, self.items):
            learned = np.full(len(side.prior.variances), settled and side is self.items)
            learned[-1] = side.prior.variances[-1] > 0
            side.learn_variances(learned)
            side.learn_relevance()

    def _rotate(self) -> None:
        """Turn both sides to the principal basis, and drop the components that ARD switched off."""
        for_users, for_items = principal_basis(self.users, self.items, self.diagonal)
        signal = np.diag(for_items @ self.vertices.mean_squares() @ for_items.T)
        bar = _DEAD if self.sweeps > _EARLY_SWEEPS else _DEAD_EARLY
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
            if not paper_rule:
                return self.sweeps > 3 * _BROAD_SWEEPS and levelled(bounds, tol * self.n_edges)
            if len(self.errors) <= 50 or not tol:
                return False
            return abs(self.errors[-51] - self.errors[-1]) < max(1e-4, 1e-3 * self.errors[-1])

        return ascend(self, max_sweeps, done, checkpoints)

    def posterior(self) -> VBPCAPosterior:
        *users, weights = self.shards.join(UserShard.parameters)
        mean = self.vertices.mean.take(self.vertices.slots, axis=1)
        items = VBPCASide(self.items.prior, self.item_features, mean, self.vertices.spread())
        return VBPCAPosterior(VBPCASide(self.users.prior, *users), items, self.likelihood, weights)


def fold_in(edges: Edges, features: Array, posterior: VBPCAPosterior) -> tuple[VBPCASide, Array]:
    """Infer new users and their noise weights, with the items and the priors frozen."""
    items, prior, likelihood = posterior.items, posterior.users.prior, posterior.likelihood
    edges, used = edges.compact()
    frozen = gaussians(items.mean[used], items.spread[used], users=False, diagonal=items.diagonal)
    shard = UserShard(edges, features)
    shard.reset(prior.coefficients.astype(np.float32), items.diagonal)
    with serial_blas():
        # A fixed number of sweeps keeps each user's result independent of the others in the batch.
        for sweep in range(_FOLD_SWEEPS * (4 if items.diagonal else 1)):
            shard.measure(frozen, likelihood, None)
            shard.update(likelihood, prior, _step(likelihood, _FOLD_SHARE if sweep else 1.0))
    *users, weights = shard.parameters()
    return VBPCASide(prior, *users), weights
