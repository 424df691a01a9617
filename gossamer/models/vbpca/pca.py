"""VBPCA's posterior as PCA: labelled scores and loadings, and explained variance."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions
from gossamer.inference.draws import Draw
from gossamer.models.likelihoods.base import Likelihood
from gossamer.models.vbpca.alignment import nearest_orthogonal
from gossamer.models.vbpca.posterior import PINNED_VARIANCE, VBPCAPosterior
from gossamer.models.vbpca.prior import whitening
from gossamer.progress import task
from gossamer.stored import Stored
from gossamer.threads import serial_blas

if TYPE_CHECKING:
    import xarray as xr

_EFFECTIVE_SHARE = 0.01
_DENSE_SHARE = 0.05  # of the cells; a Polis conversation has a tenth


def dense_votes(data: Interactions) -> bool:
    """Whether users vote on a common list of items, as in a legislature or a conversation."""
    return data.kind == "votes" and len(data) >= _DENSE_SHARE * data.n_users * data.n_items


def _factors(vertices: Array, joined: bool, *, users: bool) -> Array:
    if not joined:
        return vertices[:, :-1]
    return vertices if users else np.column_stack([vertices[:, :-1], np.ones(len(vertices))])


@dataclass(frozen=True, eq=False)
class Principal(Stored):
    """The basis in which scores have unit variance and loadings are orthogonal, largest first.

    The fit's own basis is principal for what the prior means leave over. This one is principal for
    the whole factors, with the users centred. If it is `joined`, the users' bias counts as one more
    factor, on which every item loads 1, and the sizes below are rank + 1.

    Attributes
    ----------
    center : ndarray, shape (rank,)
        The users' mean factors.
    for_users, for_items : ndarray, shape (rank, rank)
        A row for each component.
    variances : ndarray, shape (rank,)
        What each component's posterior means add to the variance of f, over all pairs.
    strengths : ndarray, shape (rank,)
        The same over the edges, in units of what noise alone could add.
    """

    center: Annotated[Array, "rank"]
    for_users: Annotated[Array, "rank", "rank"]
    for_items: Annotated[Array, "rank", "rank"]
    variances: Annotated[Array, "rank"]
    strengths: Annotated[Array, "rank"]
    joined: bool = False

    @classmethod
    def of(cls, posterior: VBPCAPosterior, joined: bool = False) -> "Principal":
        users = _factors(posterior.users.mean, joined, users=True).astype(float)
        items = _factors(posterior.items.mean, joined, users=False).astype(float)
        center = users.mean(axis=0)
        known = (users - center).T @ (users - center) / len(users)
        whole = known + posterior.users.mean_covariance()[: len(center), : len(center)]
        root, sizes, turn = whitening(whole, items.T @ items / len(items))
        for_users, for_items = turn @ np.linalg.inv(root), turn @ root
        variances = np.maximum(sizes * np.diag(for_users @ known @ for_users.T), 0)
        order = np.argsort(-variances, kind="stable")
        signs = np.where(((items @ for_items.T) ** 3).sum(axis=0) < 0, -1, 1)[:, None]
        maps = (signs * for_users)[order], (signs * for_items)[order]
        placed = (users - center) @ maps[0].T, items @ maps[1].T
        return cls(center, *maps, variances[order], _strengths(posterior, placed), joined)

    def of_draw(self, users: Array, items: Array, loadings: Array) -> "Principal":
        """Return the basis of a draw in which its items are nearest to the fit's `loadings`.

        The data leaves the centre, the scale and the rotation of the factors open. A chain's drift
        in those is no doubt about any vertex.
        """
        factors = _factors(users, self.joined, users=True).astype(float)
        center, identity = factors.mean(axis=0), np.eye(factors.shape[1])
        # One user from the prior keeps this invertible, however few there are.
        spread = ((factors - center).T @ (factors - center) + identity) / (len(factors) + 1)
        root = whitening(spread, identity)[0]
        turn = nearest_orthogonal(root @ (_factors(items, self.joined, users=False).T @ loadings)).T
        return replace(
            self, center=center, for_users=turn @ np.linalg.inv(root), for_items=turn @ root
        )

    def place(self, vertices: Array, likelihood: Likelihood, *, users: bool) -> Array:
        """Return one side in this basis. A pair's mean is its biases plus its dot product."""
        factors, bias = _factors(vertices, self.joined, users=users), vertices[:, -1]
        if users:
            placed = (factors - self.center) @ self.for_users.T
            return np.column_stack([placed, likelihood.scale * bias * (not self.joined)])
        level = likelihood.as_score(likelihood.offset + bias + factors @ self.center)
        return np.column_stack([likelihood.scale * factors @ self.for_items.T, level])


def _strengths(posterior: VBPCAPosterior, placed: tuple[Array, Array]) -> Array:
    """Return each component's variance at a typical edge, over the most that noise would show.

    That is the noise's variance over the root of the product of the degrees at the edge's ends
    (Baik, Ben Arous and Peche 2005). A vertex's degree over the noise is the precision that its
    first factor has gained, over the other side's second moment.
    """
    strengths = np.ones(placed[0].shape[1])
    for side, means in zip((posterior.users, posterior.items), placed, strict=True):
        variance = np.maximum(side.variance[:, 0].astype(float), PINNED_VARIANCE)
        prior = max(side.prior.variances[0], PINNED_VARIANCE)
        gained = np.maximum(1 / variance - 1 / prior, PINNED_VARIANCE)
        shares, second_moment = gained / gained.sum(), (side.mean[:, 0] ** 2 + variance).mean()
        strengths *= shares @ means**2 * np.sqrt(shares @ gained / second_moment)
    return strengths


def coordinate_sds(
    principal: Principal, posterior: VBPCAPosterior, draws: Iterable[Draw], level: float | None
) -> tuple[Array, Array]:
    """Return how far the draws of the users and of the items lie from the guide's means, as an RMS.

    With the training users' mean bias as `level`, each draw is first freed of its drift.
    """
    likelihood, count = posterior.likelihood, 0

    def placed(basis: Principal, users: Array, items: Array) -> list[Array]:
        return [
            basis.place(users, likelihood, users=True),
            basis.place(items, likelihood, users=False),
        ]

    users, items = placed(principal, posterior.users.mean, posterior.items.mean)
    user_squares, item_squares = np.zeros_like(users), np.zeros_like(items)
    with serial_blas(), task("standard deviations") as advance:
        for draw in draws:
            basis, shift = principal, np.zeros(users.shape[1])
            if level is not None:
                trained = (draw.users if draw.trained is None else draw.trained)[:-1]
                basis = principal.of_draw(trained, draw.items[:-1], items[:, :-1])
                drift = 0 if principal.joined else trained[:, -1].mean(dtype=float) - level
                shift[-1] = likelihood.scale * drift
            drawn_users, drawn_items = placed(basis, draw.users[:-1], draw.items[:-1])
            user_squares += (drawn_users - shift - users) ** 2
            item_squares += (drawn_items + shift - items) ** 2
            count += 1
            advance()
    return np.sqrt(user_squares / count), np.sqrt(item_squares / count)


def labelled(mean: Array, sd: Array, name: str, ids: Ids) -> "xr.Dataset":
    """Return one side's coordinates, with its `name` as the dimension of its ids."""
    import xarray as xr

    rank = mean.shape[1] - 1
    both = name, "component"
    arrays = {"mean": (both, mean[:, :-1]), "sd": (both, sd[:, :-1])}
    biases = {"bias": (name, mean[:, -1]), "bias_sd": (name, sd[:, -1])}
    return xr.Dataset({**arrays, **biases}, {name: ids.values, "component": np.arange(1, rank + 1)})


def explained_variance(principal: Principal, posterior: VBPCAPosterior) -> pd.DataFrame:
    items, units = posterior.items, posterior.likelihood.scale**2
    loadings = _factors(items.mean, principal.joined, users=False).astype(float)
    squares = loadings.T @ loadings / len(loadings)
    squares += np.pad(items.mean_covariance()[:-1, :-1], (0, int(principal.joined)))
    columns = {
        "variance": units * principal.variances,
        "share": principal.variances / max(principal.variances.sum(), 1e-300),
        "relevance": units * np.diag(principal.for_items @ squares @ principal.for_items.T),
    }
    return pd.DataFrame(columns, pd.RangeIndex(1, len(principal.variances) + 1, name="component"))


def effective_rank(principal: Principal) -> int:
    large = principal.variances >= _EFFECTIVE_SHARE * principal.variances.sum()
    return int((large & (principal.strengths > 1)).sum())
