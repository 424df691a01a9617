"""The odds of items that nobody has met, learned from items whose edges were held out."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import scipy
from scipy import sparse

from gossamer.arrays import Array, joined_columns
from gossamer.inference.graph import Edges
from gossamer.inference.ranking import dots, top_of_pairs
from gossamer.models.blend.network import Network, Signals, TrainingSettings, train
from gossamer.models.blend.signals.description import PRIOR_EDGES, Description, with_unknown
from gossamer.models.blend.signals.sparse_products import lengths, profile_dots, unit_rows
from gossamer.serving.scorer import ItemCache
from gossamer.threads import spans

_USERS = 1500  # who are asked about each part of the items, and who measure an item's hubness
_SHORTLIST, _RANDOM_ITEMS = 48, 16
_USERS_PER_ITEM, _ITEMS_PER_USER = 8, 32  # which a walk on the graph follows
_LEAST_HITS = 100
_POPULARITY_RIDGE = 3.0  # in items
_TRAINING = TrainingSettings(16, 600, networks=3)


def _some(rows: sparse.csr_array, most: int) -> sparse.csr_array:
    """Keep up to `most` evenly spaced entries of each row, and let them add up to 1."""
    degrees = np.diff(rows.indptr)
    places = np.arange(rows.nnz) - np.repeat(rows.indptr[:-1], degrees)
    each = np.repeat(degrees, degrees)
    values = (places * most % each < most) / np.minimum(each, most)
    (
        kept := sparse.csr_array((values, rows.indices, rows.indptr), rows.shape, copy=True)
    ).eliminate_zeros()
    return kept


@dataclass(frozen=True, eq=False)
class Profiles:
    """What the `items`' covariates say of users with a `history`, given the `train` edges."""

    items: Description
    train: sparse.csr_array
    history: Edges
    cache: ItemCache = field(default_factory=ItemCache)

    @cached_property
    def _latent(self) -> Array:
        return with_unknown(self.history.matrix() @ self.items.latent[:-1])

    @cached_property
    def _sizes(self) -> Array:
        return np.append(self.history.value_sums[0], 0)

    @property
    def _usual(self) -> Array:
        """The prediction of the mean profile."""

        def usual() -> Array:
            degrees = self.train.sum(axis=0)
            mean = degrees @ self.items.matrix / degrees.sum()
            return np.append(self.items.whitened(mean, np.arange(len(degrees))), 0)

        return self.cache.once("usual", usual)

    def _sums(self, user: Array, item: Array) -> tuple[Array, Array]:
        """Return the items' products with the users' summed features: plain, and whitened."""
        plain = profile_dots(self.history, self.items.features, self.items.features, user, item)
        return plain, plain - dots(self._latent, user, self.items.latent, item)

    def affinity(self, user: Array, item: Array) -> Array:
        sums = self._sums(user, item)[1] + PRIOR_EDGES * self._usual[item]
        return np.asarray(sums / (self._sizes[user] + PRIOR_EDGES))

    def lift(self, user: Array, item: Array) -> Array:
        """Return how many times likelier than usual each pair is."""
        return np.asarray(1 + self.affinity(user, item) - self._usual[item])

    def _of_items(self) -> Signals:
        """Return what is the same for all users. A hub is near to many, which says less."""
        x, degrees = self.items.matrix, self.train.sum(axis=0)
        active = np.flatnonzero(np.diff(self.train.indptr))
        profiles = unit_rows(self.train[active[:: -(-len(active) // _USERS)]] @ x)
        squares, new = np.zeros(len(degrees)), np.flatnonzero(degrees == 0)
        for part in spans(profiles.shape[0], 2**22 // max(x.shape)):
            squares[new] += np.square(x[new] @ profiles[part].T.toarray()).sum(axis=1)
        logs, sizes = np.log(degrees[degrees > 0]), lengths(x)
        damp = np.sqrt(_POPULARITY_RIDGE * np.mean(sizes**2))
        slopes = scipy.sparse.linalg.lsqr(x[degrees > 0], logs - logs.mean(), damp, iter_lim=30)[0]
        return {
            "hubness": np.sqrt(squares / profiles.shape[0]),
            "popularity": np.exp(x @ slopes),
            "length": sizes,
            "usual": self._usual,
        }

    def signals(self, user: Array, item: Array) -> Signals:
        """Measure pairs of a known user and an item that has no edge in `train`."""

        def steps() -> tuple[sparse.csr_array, sparse.csr_array]:
            return _some(self.train.T.tocsr(), _USERS_PER_ITEM), _some(self.train, _ITEMS_PER_USER)

        (plain, whitened), x = self._sums(user, item), self.items.features
        users, row = np.unique(user, return_inverse=True)
        history, (to_users, to_items) = (
            self.history.matrix()[users],
            self.cache.once("steps", steps),
        )
        walked = Edges.of(history @ to_users @ to_items)  # what those with the same items also met
        return {
            "whitened": whitened,
            "plain": plain,
            "walk": profile_dots(walked, x, x, row, item),
            "degree": self._sizes[user],
            "profile": lengths(history @ self.items.matrix)[row],
        } | {name: one[item] for name, one in self.cache.once("items", self._of_items).items()}

    def calibrated(self, parts: Array, seed: int) -> Network | None:
        """Learn the log odds of an edge from `signals`, with each of the items' `parts` as new."""
        rng, met = np.random.default_rng(seed), self.train.sum(axis=0) > 0
        measured, hits = [], [np.zeros(0, bool)]
        for part in np.unique(parts[met]):
            train_part, history = (
                sparse.csr_array(one * (parts != part))
                for one in (self.train, self.history.matrix())
            )
            train_part.eliminate_zeros()
            then = replace(self, train=train_part, history=Edges.of(history), cache=ItemCache())
            users = np.sort(rng.permutation(np.flatnonzero(then._sizes))[:_USERS])
            if not len(users):
                continue
            held = np.flatnonzero(met & (parts == part)).astype(np.int32)
            nothing = Edges.of_rows(self.train, np.full(len(users), -1))
            codes = top_of_pairs(
                then.affinity, users, held, nothing, min(_SHORTLIST, len(held))
            ).codes
            # A few items from anywhere teach the odds of the pairs that no shortlist holds.
            codes = np.hstack([codes, rng.choice(held, (len(users), _RANDOM_ITEMS))])
            user, item = np.repeat(users, codes.shape[1]), codes.ravel()
            measured.append(then.signals(user, item))
            hits.append(self.train[user, item] > 0)
        if (found := np.concatenate(hits)).sum() < _LEAST_HITS:
            return None
        signals = joined_columns(measured)
        scales = np.array([max(np.abs(one).mean() / 2, 1e-9) for one in signals.values()], "f4")
        return train(signals, scales, found, _TRAINING, seed)
