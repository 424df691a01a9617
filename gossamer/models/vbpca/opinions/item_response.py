"""Fitting the item response model: which votes it uses, where it starts, and its dimensions."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import log_expit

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

# A group with fewer votes, or with less than this share of the largest group's, is no chamber.
_STRAY_VOTES, _FRINGE = 10, 0.05
# In log likelihood: what shows that a group has a line, and what fixes which way round that lies.
_OWN_LINE, _FIRM_LINK = 30.0, 10.0
_CENTRE_PRIOR = 5  # users at 0, without whom a lone user would be their own mirror image
_POWER_STEPS = 40  # each carries the line one term further
_FAINTEST = 1e-10  # in a singular vector; the sign of a smaller entry may be that of rounding
# The log odds of a sharp vote. From a weaker start, ARD switches off the line of a small council.
_SHARP = 3.0
_MAX_SWEEPS, _TOL = 500, 1.5e-4


class DetachedError(GossamerError):
    """Groups of users share too few contested votes. The message holds some of their ids."""


def on_items(data: Interactions, items: Array) -> Interactions:
    """Return the edges of the items with some rising codes, among the same users."""
    return Interactions(data.users, Ids(data.items[items]), data.matrix[:, items], data.kind)


def _contested(data: Interactions) -> Interactions:
    """Return the votes on the items that divide the users."""
    divides = np.abs(data.matrix.sum(axis=0)) < abs(data.matrix).sum(axis=0)
    return on_items(data.without_passes(keep_ids=True), np.flatnonzero(divides))


def _oriented_groups(line: VBPCAScorer, votes: Interactions) -> Array:
    """Return a label for each user and then each item, which is shared if votes orient them alike.

    The link between two groups is the log likelihood that the votes between them lose if the users
    are mirrored within their group. Again and again, each group joins the one that it is most
    strongly linked to, unless it has a line of its own that the link leaves free to turn.
    """
    user, item = votes.user_codes, votes.item_codes
    users, items = line.posterior.users.mean, line.posterior.items.mean[item]

    def fitness(positions: Array) -> Array:
        return np.asarray(log_expit(votes.values * line.pair_terms(positions[user], items)))

    fitted, group = fitness(users), np.arange(votes.n_users + votes.n_items)
    while True:
        count, own = group.max() + 1, group[: votes.n_users]
        centres = pd.DataFrame(users).groupby(own).transform("sum").to_numpy()
        centres = centres / (np.bincount(own)[own, None] + _CENTRE_PRIOR)
        ends = own[user], group[votes.n_users + item]
        lost = np.tile(fitted - fitness(2 * centres - users), 2)
        both = np.concatenate(ends), np.concatenate(ends[::-1])
        links = sparse.csr_array((lost, both), (count, count)).tocoo()
        free = (links.diagonal()[links.row] / 2 > _OWN_LINE) & (links.data < _FIRM_LINK)
        offers = np.flatnonzero((links.row != links.col) & ~free)
        if not len(offers):
            return group
        offers = offers[np.argsort(-links.data[offers], kind="stable")]
        best = offers[np.unique(links.row[offers], return_index=True)[1]]
        joins = sparse.coo_array(
            (np.ones(len(best)), (links.row[best], links.col[best])), links.shape
        )
        group = sparse.csgraph.connected_components(joins, directed=False)[1][group]


def _main_body(line: VBPCAScorer, votes: Interactions) -> Array:
    """Return which votes lie within the largest oriented group, if the others are a mere fringe."""
    of_user, of_item = np.split(_oriented_groups(line, votes), [votes.n_users])
    sizes = np.bincount(of_user, votes.user_degrees)
    main, *others = np.argsort(-sizes, kind="stable")[: max(np.sum(sizes >= _STRAY_VOTES), 1)]
    if others:
        one, other = (some_of(votes.users[of_user == number]) for number in (main, others[0]))
        if large := np.sum(sizes[others] >= _FRINGE * sizes[main]):
            raise DetachedError(
                f"The users form {large + 1} groups that share too few contested votes to put them "
                f"on one line. Fit each by itself. One has {one}; another has {other}"
            )
        warnings.warn(
            f"{np.isin(of_user, others).sum():,} users share too few contested votes with the rest "
            f"to be placed, and are left near the middle: {other}",
            stacklevel=2,
        )
    return np.asarray((of_user[votes.user_codes] == main) & (of_item[votes.item_codes] == main))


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
            line = _solved(votes, start, 1)
            if not (placed := _main_body(line, votes)).all():
                return item_response(votes.select(placed, keep_ids=True), dimensions)
            fits = (line if rank == 1 else _solved(votes, start, rank) for rank in range(most + 1))
            best = max(fits, key=lambda fit: fit.trace.bounds[-1])
        if best.rank:
            return best
    raise GossamerError("The votes show no line along which the users differ.")


def fold_in_items(
    model: VBPCAScorer, votes: Interactions, users: Array, warmup: int, seed: int
) -> Array:
    """Draw the items of `votes` to suit each draw of the `users`, on whom they have no effect."""
    prior, logistic, count = model.posterior.items.prior, model.observation, votes.n_items
    # The model is the same with its sides swapped, so the sampler of new users serves.
    edges, start = observations(votes.transpose(), logistic), np.zeros((count, model.rank + 1))
    features, rng = model.designs[1].matrix([], count), np.random.default_rng(seed)
    sampler = NewUsers(edges, features, logistic, start, rng)
    draws = [Draw(start, each, sampler.weights, given=(prior, logistic, 1)) for each in users]
    sampler.follow(draws[0], warmup)
    return np.array([sampler.follow(draw, 1).users for draw in draws])
