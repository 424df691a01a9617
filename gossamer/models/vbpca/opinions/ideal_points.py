"""Ideal points: where the item response model places users, and where it cuts items.

That model is VBPCA without exposure and without a user bias. A user at x votes for an item with
the log odds ``discrimination . x + intercept``.
"""

import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from gossamer.arrays import Array
from gossamer.data import IdsLike, Interactions
from gossamer.data.ids import as_column
from gossamer.data.schema import formatted_option
from gossamer.errors import GossamerError, require_count
from gossamer.inference.chains import Plan
from gossamer.inference.draws import FEWEST_DRAWS, Draws, interval
from gossamer.models.vbpca.opinions.item_response import fold_in_items, item_response, on_items
from gossamer.models.vbpca.scorer import VBPCAScorer
from gossamer.serving.bayesian.uncertainty import stream
from gossamer.serving.lookup import known_codes, some_of
from gossamer.serving.scorer import ItemCache

_WARMUP = 30  # a chain begins at the guide, which is close already
_EXAMPLE_CODES = {1: "up", 6: "down", 9: "pass"}


class PositionDraws(NamedTuple):
    """Draws from the item response model, in which the training users have mean 0 and sd 1.

    Attributes
    ----------
    users, trained : ndarray, shape (draws, n, dimensions)
        The positions of a fit's users, and of the training users. They differ in a fold-in.
    discrimination : ndarray, shape (draws, items, dimensions)
    intercept : ndarray, shape (draws, items)
    contested : ndarray of bool, shape (items,)
        Which items placed the users. The others were folded in.
    train : Interactions
    """

    users: Array
    trained: Array
    discrimination: Array
    intercept: Array
    contested: Array
    train: Interactions


def require_votes(data: Interactions) -> None:
    if data.kind != "votes":
        raise GossamerError(
            f"Ideal points and groups need votes for and against, but the data holds {data.kind}. "
            f"Say what each value means, as in {formatted_option('codes', _EXAMPLE_CODES)}."
        )


def _draws(model: VBPCAScorer, items: Array, count: int, seed: int) -> Draws:
    draws, *sizes = stream(model, count, Plan(1, _WARMUP, count, 1), seed)
    return Draws.of(draws, np.arange(model.sizes[0]), items, *sizes)


def position_draws(
    train: Interactions,
    seen: Interactions,
    cache: ItemCache,
    dimensions: int,
    count: int,
    seed: int,
) -> PositionDraws:
    """Sample the model of `train` at up to so many `dimensions`, and place the users of `seen`."""
    require_count("dimensions", dimensions)
    require_count("draws", count, least=FEWEST_DRAWS)
    require_count("seed", seed, least=0)
    require_votes(seen)
    model = cache.once(("item response", dimensions), lambda: item_response(train, dimensions))
    assert model.seen is not None
    codes = model.seen.items.codes(train.items)

    def sampled() -> Draws:
        draws = _draws(model, codes, count, seed)
        if len(rest := np.flatnonzero(codes < 0)):
            votes = on_items(train, rest)
            draws.items[:, rest] = fold_in_items(model, votes, draws.users, _WARMUP, seed)
        return draws

    draws = cache.latest(("positions", dimensions), (count, seed), sampled)
    trained, factors = draws.users[..., : model.rank], draws.items[..., : model.rank]
    center, sd = trained.mean(axis=(0, 1), dtype=float), trained.std(axis=(0, 1), dtype=float)
    sd *= np.where(np.median(trained.mean(axis=0), axis=0) < center, -1, 1)
    users = trained = (trained - center) / sd
    if train is not seen:
        votes = on_items(seen, np.flatnonzero(codes >= 0))
        folded = _draws(model.fold(votes, np.zeros(votes.n_items, bool)), codes, count, seed)
        users = (folded.users[..., : model.rank] - center) / sd
    intercept = draws.items[..., -1] + factors @ center
    return PositionDraws(users, trained, factors * sd, intercept, codes >= 0, train)


@dataclass(frozen=True, eq=False, repr=False)
class IdealPoints:
    """Where users stand, and where items divide them. Every interval is a 90% one.

    The columns of `users` can be read from this object too: ``points.position``. Those of a second
    dimension end in `_2`, and so on.

    Attributes
    ----------
    users : pandas.DataFrame
        Indexed by user: `position`, its `sd`, `low` and `high`; `rank` (1 is the lowest position),
        `rank_low` and `rank_high`; and the number of `votes`. A folded-in user is ranked among the
        training users.
    items : pandas.DataFrame
        Indexed by item: the `cut_point`, at which a vote for it has even odds, with `cut_low` and
        `cut_high`; the `discrimination`, by which the log odds rise for each unit of position, with
        `discrimination_low` and `discrimination_high`; the `intercept`; and the number of `votes`.
        Where the discrimination may be 0, the cut point means nothing.
    dimensions : int
    draws : xarray.DataArray
        The positions, by `draw`, `user` and `dimension` (from 1). Whatever is computed from each
        draw, such as the gap between two parties, gets its interval from them.
    """

    users: pd.DataFrame
    items: pd.DataFrame
    dimensions: int
    draws: xr.DataArray

    def __getitem__(self, columns: Any) -> Any:
        return self.users[columns]

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("users", ()):
            raise AttributeError(f"Ideal points have the tables users and items, and no {name!r}.")
        return self.users[name]

    def __len__(self) -> int:
        return len(self.users)

    def __repr__(self) -> str:
        return repr(self.users.sort_values("position").round(2))

    def _repr_html_(self) -> str:
        return str(self.users.sort_values("position").round(2)._repr_html_())


def _signs(found: PositionDraws, anchor: IdsLike | None) -> Array:
    """Return the sign for each dimension that puts its anchor on the positive side."""
    signs = np.ones(found.trained.shape[2])
    if anchor is None:
        return signs
    if isinstance(anchor, dict | set):
        raise GossamerError("anchor is a user, or a list with a user for each dimension.")
    if len(anchors := as_column(anchor).tolist()) > len(signs):
        raise GossamerError(
            f"anchor names one user for each dimension, who is to be on its positive side. There "
            f"are {len(anchors)} anchors, and {len(signs)} dimension{'s' * (len(signs) > 1)}."
        )
    for dimension, user in enumerate(anchors):
        code = known_codes(found.train.users, [user], "anchor", "")[0]
        low, high = interval(found.trained[:, code, dimension])
        signs[dimension] = 1 if low + high > 0 else -1
        if low < 0 < high:
            warnings.warn(
                f"The anchor {some_of([user])} is too near the middle of dimension {dimension + 1} "
                "to fix its sign. Name a user who is clearly on one side.",
                stacklevel=4,
            )
    return signs


def _user_columns(users: Array, trained: Array) -> dict[str, Array]:
    def ranks(some: Array, among: Array) -> Array:
        return 1 + np.searchsorted(np.sort(among), some)

    position, (low, high) = users.mean(axis=0), interval(users)
    lowest, highest = interval(np.array(list(map(ranks, users, trained))))
    return {
        "position": position,
        "sd": users.std(axis=0),
        "low": low,
        "high": high,
        "rank": ranks(position, trained.mean(axis=0)),
        "rank_low": np.floor(lowest).astype(int),
        "rank_high": np.ceil(highest).astype(int),
    }


def _item_columns(slopes: Array, intercept: Array) -> dict[str, Array]:
    cuts = -intercept / slopes
    names = "cut_point cut_low cut_high discrimination discrimination_low discrimination_high"
    columns = np.median(cuts, axis=0), *interval(cuts), slopes.mean(axis=0), *interval(slopes)
    return dict(zip(names.split(), columns, strict=True))


def ideal_points(
    found: PositionDraws, seen: Interactions, dimensions: int, anchor: IdsLike | None
) -> IdealPoints:
    """Sum up the draws for the users of `seen`."""
    if (supported := found.users.shape[2]) < dimensions:
        raise GossamerError(f"The votes support no more than dimensions={supported}.")
    users: dict[str, Array] = {}
    items: dict[str, Array] = {}
    for at, sign in enumerate(signs := _signs(found, anchor)):
        suffix = f"_{at + 1}" if at else ""
        own = _user_columns(sign * found.users[..., at], sign * found.trained[..., at])
        users |= {name + suffix: column for name, column in own.items()}
        own = _item_columns(sign * found.discrimination[..., at], found.intercept)
        items |= {name + suffix: column for name, column in own.items()}
    users["votes"] = seen.without_passes(keep_ids=True).user_degrees
    items["intercept"] = found.intercept.mean(axis=0)
    items["votes"] = found.train.without_passes(keep_ids=True).item_degrees
    labels = {"user": seen.users.values, "dimension": np.arange(1, dimensions + 1)}
    return IdealPoints(
        pd.DataFrame(users, pd.Index(seen.users.values, name="user")),
        pd.DataFrame(items, pd.Index(seen.items.values, name="item")),
        dimensions,
        xr.DataArray(signs * found.users, labels, ("draw", *labels), "position"),
    )
