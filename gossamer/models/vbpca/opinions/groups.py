"""Opinion groups: regions of the space of ideal points, and how each votes.

A user belongs to the nearest of some centres. Each draw of the positions gives its own membership,
so doubt about who is where carries through to every share of support.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.errors import GossamerError, require_count
from gossamer.inference.draws import interval
from gossamer.models.vbpca.opinions.ideal_points import PositionDraws

MOST_DIMENSIONS = 4  # room for five groups that all differ from each other
_COUNTS = range(2, 6)
_FEWEST_CLUSTERED, _MOST_CLUSTERED = 6, 2000  # users


@dataclass(frozen=True, eq=False, repr=False)
class Groups:
    """Opinion groups, numbered from 1 by size. Every interval is a 90% one.

    Attributes
    ----------
    users : pandas.DataFrame
        Indexed by user: the likeliest `group`, its `chance`, the chance of each group (`chance_1`
        and so on), the number of `votes`, and the place `x`, `y` on the map, in log odds.
    sizes : pandas.DataFrame
        Indexed by group: the number of training `users`, with `low` and `high`.
    support : pandas.DataFrame
        Indexed by item and group: the `share` of the group's votes that are for the item, with
        `low` and `high`, and the number of `votes`. Passes do not count.
    items : pandas.DataFrame
        Indexed by item: each group's share (`support_1` and so on); the side that every group's
        majority has `agreed` on ("for", "against" or "neither"); the `agreement`, which is the
        least share that any group gives to the likelier side; and the `gap` between the highest
        share and the lowest. The last two have a `_low` and a `_high`.
    separation : float
        The mean silhouette of the users who are best known. One cloud that is merely cut in two
        has up to 0.55, and camps with little between them have about 0.7 or more.
    """

    users: pd.DataFrame
    sizes: pd.DataFrame
    support: pd.DataFrame
    items: pd.DataFrame
    separation: float

    def agreed(self, n: int = 10) -> pd.DataFrame:
        """Return the `n` items on which a majority of every group most surely takes one side."""
        require_count("n", n)
        return self._leading("agreement", self.items["agreement_low"] > 0.5, n, ["agreed"])

    def divisive(self, n: int = 10) -> pd.DataFrame:
        """Return the `n` items on which the groups most surely differ."""
        require_count("n", n)
        return self._leading("gap", self.items["gap_low"] > 0, n, [])

    def _leading(self, measure: str, rows: pd.Series, n: int, first: list[str]) -> pd.DataFrame:
        columns = [name for name in self.items if name.startswith(("support", measure))]
        return self.items[rows].nlargest(n, f"{measure}_low")[[*first, *columns]]

    def __repr__(self) -> str:
        sizes = ", ".join(f"{size:,.0f}" for size in self.sizes["users"])
        return (
            f"Groups({len(self.sizes)} groups of {sizes} users; separation {self.separation:.2f})"
        )


def silhouette(points: Array, group: Array, doubt: float = 0.0) -> float:
    """Return how much nearer points are to their own group than to the next, from -1 to 1.

    Distances are root mean squares, if each point has the variance `doubt`.
    """
    members, distance = group[:, None] == np.unique(group), scipy.spatial.distance
    distances = distance.squareform(np.sqrt(distance.pdist(points) ** 2 + 2 * doubt))
    sizes, sums = members.sum(axis=0), distances @ members
    own = sums[members] / np.maximum(members @ sizes - 1, 1)
    other = np.where(members, np.inf, sums / sizes).min(axis=1)
    return float(np.mean((other - own) / np.maximum(own, other) * (members @ sizes > 1)))


def _centres(points: Array, doubt: Array, count: int | None) -> tuple[Array, float]:
    """Return the centres of k-means and their silhouette, at `count` or else at the best."""
    if len(np.unique(points, axis=0)) <= (count or _COUNTS[0]):
        raise GossamerError(f"Too few users have voted to form {count or 'any'} groups.")
    counts = [count] if count else [k for k in _COUNTS if k < len(points)]
    found = [scipy.cluster.vq.kmeans(points, k, rng=np.random.default_rng(0))[0] for k in counts]
    splits = [scipy.cluster.vq.vq(points, centres)[0] for centres in found]
    # Without the doubt, a few users whose votes happen to match would make a perfect group.
    best = int(np.argmax([silhouette(points, split, doubt.mean()) for split in splits]))
    return found[best], silhouette(points, splits[best])


def _nearest(draws: Array, centres: Array) -> Array:
    return np.array([scipy.cluster.vq.vq(draw, centres)[0] for draw in draws], np.int16)


def _tallies(votes: Interactions, memberships: Array, count: int) -> Array:
    """Return the votes for and against, shape (2, draws, items, groups)."""
    sides = [(votes.matrix.T * sign > 0).astype(np.float32) for sign in (1, -1)]
    each = np.eye(count, dtype=np.float32)
    return np.array([[side @ each[group] for group in memberships] for side in sides])


def _with_interval(name: str, draws: Array, prefix: str) -> dict[str, Array]:
    low, high = interval(draws)
    return {name: draws.mean(axis=0), f"{prefix}low": low, f"{prefix}high": high}


def groups(found: PositionDraws, seen: Interactions, count: int | None, seed: int) -> Groups:
    """Group the training users, and say where those of `seen` belong."""
    # In these units, a distance is how far two users' log odds differ on a typical contested item.
    units = np.sqrt((found.discrimination.mean(axis=0)[found.contested] ** 2).mean(axis=0))
    train, trained = found.train.without_passes(keep_ids=True), found.trained * units
    # Those who voted little lie near the middle for want of evidence, and would look like a group.
    means, doubt = trained.mean(axis=0), trained.var(axis=0).sum(axis=1)
    most_doubt = max((units**2).sum() / 2, np.sort(doubt)[:_FEWEST_CLUSTERED].max())
    known = np.flatnonzero((doubt <= most_doubt) & (train.user_degrees > 0))
    known = known[:: 1 + len(known) // _MOST_CLUSTERED]
    centres, separation = _centres(means[known], doubt[known], count)
    centres = centres[
        np.argsort(-np.bincount(scipy.cluster.vq.vq(means, centres)[0]), kind="stable")
    ]
    memberships, numbers = _nearest(trained, centres), np.arange(1, len(centres) + 1)

    own = _nearest(found.users * units, centres)
    chances = np.array([(own == number - 1).mean(axis=0) for number in numbers])
    x, y = np.pad(found.users.mean(axis=0) * units, ((0, 0), (0, 1))).T[:2]
    users = {"group": chances.argmax(axis=0) + 1, "chance": chances.max(axis=0)}
    users |= {f"chance_{number}": chances[number - 1] for number in numbers}
    users |= {"votes": seen.without_passes(keep_ids=True).user_degrees, "x": x, "y": y}
    sizes = np.array([np.bincount(group, minlength=len(centres)) for group in memberships])

    ayes, noes = _tallies(train, memberships, len(centres))
    shares = np.random.default_rng(seed).beta(ayes + 1, noes + 1)
    support = {k: v.ravel() for k, v in _with_interval("share", shares, "").items()}
    support["votes"] = (ayes + noes).mean(axis=0).ravel()
    least, most = shares.min(axis=2), shares.max(axis=2)
    liked = least.mean(axis=0) >= 1 - most.mean(axis=0)
    items = {f"support_{number}": shares[..., number - 1].mean(axis=0) for number in numbers}
    agreement = np.where(liked, least, 1 - most)
    sides = np.where(liked, "for", "against")
    items["agreed"] = np.where(agreement.mean(axis=0) > 0.5, sides, "neither")
    items |= _with_interval("agreement", agreement, "agreement_")
    # The two groups are fixed beforehand: the gap between each draw's extremes is never near 0.
    item, mean = np.arange(train.n_items), shares.mean(axis=0)
    gaps = shares[:, item, mean.argmax(axis=1)] - shares[:, item, mean.argmin(axis=1)]
    items |= _with_interval("gap", gaps, "gap_")

    item_ids, group_ids = pd.Index(seen.items.values, name="item"), pd.Index(numbers, name="group")
    return Groups(
        pd.DataFrame(users, pd.Index(seen.users.values, name="user")),
        pd.DataFrame(_with_interval("users", sizes, ""), group_ids),
        pd.DataFrame(support, pd.MultiIndex.from_product([item_ids, group_ids])),
        pd.DataFrame(items, item_ids),
        separation,
    )
