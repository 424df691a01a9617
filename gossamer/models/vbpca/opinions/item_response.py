"""Fitting the item response model: which votes it uses, where it starts, and its dimensions."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions
from gossamer.errors import GossamerError
from gossamer.inference.draws import Draw
from gossamer.inference.shards import Local
from gossamer.models.likelihoods import Logistic
from gossamer.models.vbpca.ascent import UserShard, VBPCASolver
from gossamer.models.vbpca.features import Design
from gossamer.models.vbpca.gibbs import NewUsers
from gossamer.models.vbpca.pca import Principal
from gossamer.models.vbpca.scorer import VBPCAScorer, observations
from gossamer.serving.lookup import some_of
from gossamer.threads import serial_blas

_STRAY_VOTES = 10  # a detached group with fewer is no chamber, and no reason to refuse the rest
_POWER_STEPS = 40  # each carries the line one term further
_FAINTEST = 1e-10  # in a singular vector; the sign of a smaller entry may be that of rounding
# The log odds of a sharp vote. From a weaker start, ARD switches off the line of a small council.
_SHARP = 3.0
_MAX_SWEEPS, _TOL = 500, 1.5e-4


class DetachedError(GossamerError):
    """Groups of users share no contested vote. The message holds some of their ids."""


def on_items(data: Interactions, items: Array) -> Interactions:
    """Return the edges of the items with some rising codes, among the same users."""
    return Interactions(data.users, Ids(data.items[items]), data.matrix[:, items], data.kind)


def _contested(data: Interactions) -> Interactions:
    """Return the votes on the items that divide the users, which must link them all."""
    divides = np.abs(data.matrix.sum(axis=0)) < abs(data.matrix).sum(axis=0)
    votes = data.select(data.valued & divides[data.item_codes], keep_ids=True)
    graph = sparse.block_array([[None, votes.matrix], [votes.matrix.T, None]])
    group = sparse.csgraph.connected_components(graph)[1]
    of_user, of_item = np.split(group, [votes.n_users])
    large = np.flatnonzero(np.bincount(of_user, votes.user_degrees) >= _STRAY_VOTES)
    if len(large) > 1:
        one, other = (some_of(votes.users[of_user == number]) for number in large[:2])
        raise DetachedError(
            f"The users form {len(large)} groups that share no contested vote, so nothing puts "
            f"them on one line. Fit each by itself. One has {one}; another has {other}"
        )
    return on_items(votes, np.flatnonzero(np.isin(of_item, large)))


def _spectral_start(votes: Interactions, rank: int) -> Array:
    """Return items' factors and biases, shape (items, rank + 1), that agree across all terms.

    A singular vector of pooled terms has the right signs, but fades with the distance from its
    strongest term. So power steps follow, in which each item standardises its own voters.
    """
    user, item, degrees = votes.user_codes, votes.item_codes, np.maximum(votes.user_degrees, 1)

    def by_item(values: Array) -> Array:
        return np.asarray(np.bincount(item, values) / votes.item_degrees)

    start, residuals = np.zeros((votes.n_items, rank + 1)), votes.matrix.copy()
    start[:, -1] = by_item(votes.values)
    residuals.data -= start[item, -1]
    # Adding the mean degree keeps the vector from settling on a few users who hardly voted.
    rows, columns = ((each + each.mean()) ** -0.5 for each in (degrees, votes.item_degrees))
    for at in range(rank):
        if not residuals.data.any():
            break
        position = sparse.linalg.svds(residuals * rows[:, None] * columns, 1, rng=0)[0][:, 0]
        position[np.abs(position) < _FAINTEST] = 0
        for _ in range(_POWER_STEPS):
            scores = position[user] - by_item(position[user])[item]
            scores /= np.maximum(np.sqrt(by_item(scores**2)), np.finfo(float).tiny)[item]
            start[:, at] = by_item(scores * residuals.data)
            position = residuals @ start[:, at] / degrees
        residuals.data -= scores * start[item, at]
    return _SHARP * start


def _solved(votes: Interactions, start: Array, rank: int) -> VBPCAScorer:
    """Fit the model from the first `rank` factors of `start`."""
    logistic, design = Logistic(), Design(np.zeros(1, np.float32), None)
    shard = UserShard(observations(votes, logistic), design.matrix([], votes.n_users), logistic)
    given = Local(shard), (votes.n_users, len(votes)), design.matrix([], votes.n_items), logistic
    solver = VBPCASolver(*given, [rank], 0, start, diagonal=False, user_bias=False)
    solver.items.prior = replace(solver.items.prior, variances=np.full(rank + 1, _SHARP**2))
    trace, posterior = solver.solve(_MAX_SWEEPS, _TOL, paper_rule=False), solver.posterior()
    return VBPCAScorer(
        posterior=posterior,
        trace=trace,
        exposure=None,
        designs=(design, design),
        principal=Principal.of(posterior, joined=False),
        most_rank=posterior.items.mean.shape[1] - 1,
        seen=votes,
    )


def item_response(data: Interactions, dimensions: int) -> VBPCAScorer:
    """Fit the contested items, with as many of the `dimensions` as give the highest bound.

    ARD alone would keep a component that noise holds at a local optimum.
    """
    votes = _contested(data)
    if (most := min(dimensions, votes.n_users - 1, votes.n_items - 1)) > 0:
        with serial_blas():
            start = _spectral_start(votes, most)
            fits = (_solved(votes, start, rank) for rank in range(most + 1))
            best = max(fits, key=lambda fit: fit.trace.bounds[-1])
        if best.rank:
            return best
    raise GossamerError("The votes show no line along which the users differ.")


def fold_in_items(model: VBPCAScorer, votes: Interactions, users: Array, warmup: int) -> Array:
    """Draw the items of `votes` to suit each draw of the `users`, on whom they have no effect."""
    prior, logistic, count = model.posterior.items.prior, model.observation, votes.n_items
    # The model is the same with its sides swapped, so the sampler of new users serves.
    edges, start = observations(votes.transpose(), logistic), np.zeros((count, model.rank + 1))
    features, rng = model.designs[1].matrix([], count), np.random.default_rng(0)
    sampler = NewUsers(edges, features, logistic, start, rng)
    draws = [Draw(start, each, sampler.weights, given=(prior, logistic, 1)) for each in users]
    sampler.follow(draws[0], warmup)
    return np.array([sampler.follow(draw, 1).users for draw in draws])
