"""VBPCA's posterior as PCA: labelled scores and loadings, explained variance, completion."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions
from gossamer.errors import GossamerError
from gossamer.io.archive import Record, Tree
from gossamer.models.vbpca.posterior import VBPCAPosterior
from gossamer.models.vbpca.prior import whitening
from gossamer.threads import serial_blas, spans

if TYPE_CHECKING:
    import xarray as xr

_MOST_CELLS = 50_000_000  # about a gigabyte of results
_EFFECTIVE_SHARE = 0.01


@dataclass(frozen=True, eq=False)
class Principal:
    """The basis in which scores have unit variance and loadings are orthogonal, largest first.

    The fit's own basis is principal for what the prior means leave over. This one is principal for
    the whole factors, with the users centred.

    Attributes
    ----------
    center : ndarray, shape (rank,)
        The users' mean factors.
    for_users, for_items : ndarray, shape (rank, rank)
        A row for each component.
    variances : ndarray, shape (rank,)
        What each component's posterior means add to the variance of f, over all pairs.
    """

    center: Array
    for_users: Array
    for_items: Array
    variances: Array

    @classmethod
    def of(cls, posterior: VBPCAPosterior) -> "Principal":
        users, items = (
            side.mean[:, :-1].astype(float) for side in (posterior.users, posterior.items)
        )
        center = users.mean(axis=0)
        known = (users - center).T @ (users - center) / len(users)
        whole = known + posterior.users.mean_covariance()[:-1, :-1]
        root, sizes, turn = whitening(whole, items.T @ items / len(items))
        for_users, for_items = turn @ np.linalg.inv(root), turn @ root
        variances = np.maximum(sizes * np.diag(for_users @ known @ for_users.T), 0)
        order = np.argsort(-variances, kind="stable")
        signs = np.where(((items @ for_items.T) ** 3).sum(axis=0) < 0, -1, 1)[:, None]
        return cls(center, (signs * for_users)[order], (signs * for_items)[order], variances[order])

    def saved(self) -> Tree:
        maps = {"for_users": self.for_users, "for_items": self.for_items}
        return maps | {"center": self.center, "variances": self.variances}

    @classmethod
    def restore(cls, record: Record, rank: int) -> "Principal":
        maps = (record.array(name, rank, rank) for name in ("for_users", "for_items"))
        return cls(
            record.array("center", rank), next(maps), next(maps), record.array("variances", rank)
        )


def coordinates(
    principal: Principal, posterior: VBPCAPosterior, ids: Ids, *, users: bool
) -> "xr.Dataset":
    """Return one side in the principal basis. A pair's mean is its biases plus its dot product."""
    import xarray as xr

    side, likelihood = posterior.users if users else posterior.items, posterior.likelihood
    rank = len(principal.center)
    matrix, shift = np.zeros((rank + 1, rank + 1)), np.zeros(rank + 1)
    matrix[-1, -1] = likelihood.scale
    if users:
        matrix[:-1, :-1], shift[:-1] = principal.for_users, -principal.for_users @ principal.center
    else:
        matrix[:, :-1] = likelihood.scale * np.vstack([principal.for_items, principal.center])
        shift[-1] = likelihood.center + likelihood.scale * likelihood.offset
    mean = side.mean @ matrix.T + shift
    parts = [(matrix @ side.covariance(rows) * matrix).sum(axis=2) for rows in side.blocks()]
    sd, name = np.sqrt(np.maximum(np.concatenate(parts), 0)), "user" if users else "item"
    both = name, "component"
    arrays = {"mean": (both, mean[:, :-1]), "sd": (both, sd[:, :-1])}
    biases = {"bias": (name, mean[:, -1]), "bias_sd": (name, sd[:, -1])}
    return xr.Dataset({**arrays, **biases}, {name: ids.values, "component": np.arange(1, rank + 1)})


def explained_variance(principal: Principal, posterior: VBPCAPosterior) -> pd.DataFrame:
    items, units = posterior.items, posterior.likelihood.scale**2
    squares = items.mean.T.astype(float) @ items.mean / len(items.mean) + items.mean_covariance()
    columns = {
        "variance": units * principal.variances,
        "share": principal.variances / max(principal.variances.sum(), 1e-300),
        "relevance": units
        * np.diag(principal.for_items @ squares[:-1, :-1] @ principal.for_items.T),
    }
    return pd.DataFrame(columns, pd.RangeIndex(1, len(principal.variances) + 1, name="component"))


def effective_rank(principal: Principal) -> int:
    # The floor keeps a fit whose components are all dead from counting the least dead.
    least = max(_EFFECTIVE_SHARE * principal.variances.sum(), 1e-4)
    return int((principal.variances >= least).sum())


def completed(
    data: Interactions, predict: Callable[[Array, Array], dict[str, Array]]
) -> "xr.Dataset":
    import xarray as xr

    users, items = data.n_users, data.n_items
    if users * items > _MOST_CELLS:
        raise GossamerError(
            f"The whole matrix has {users * items:,} cells, and at most {_MOST_CELLS:,} can be "
            "completed. Use predict for the pairs that you need."
        )
    mean, sd = np.empty((2, users, items))
    with serial_blas():
        for rows in spans(users, 2**20 // items):
            user, item = np.indices(mean[rows].shape).reshape(2, -1)
            columns = predict(user + rows.start, item)
            mean[rows], sd[rows] = (columns[key].reshape(-1, items) for key in ("mean", "sd"))
    valued, observed = data.without_passes(keep_ids=True), np.zeros((users, items), bool)
    cells = valued.user_codes, valued.item_codes
    mean[cells], sd[cells], observed[cells] = valued.values, 0, True
    arrays = {"mean": mean, "sd": sd, "observed": observed}
    labels = {"user": data.users.values, "item": data.items.values}
    return xr.Dataset({name: (("user", "item"), array) for name, array in arrays.items()}, labels)
