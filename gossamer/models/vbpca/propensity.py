"""What VBPCA knows of who meets what, read back from the features that exposure gave it."""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.special import expit

from gossamer.arrays import Array
from gossamer.models.likelihoods.base import Likelihood
from gossamer.models.nmf.ascent import unknown_vertex
from gossamer.models.vbpca.exposure import Exposure
from gossamer.models.vbpca.features import Design
from gossamer.models.vbpca.posterior import VBPCAPosterior, VBPCASide
from gossamer.serving.propensity import positive_chance
from gossamer.serving.scorer import ItemCache, Propensity
from gossamer.serving.vectors import Vectors, side_by_side

_FACTORS_WEIGHT = 0.5  # beside the components of exposure, in the likeness of items


def _exposure_columns(side: VBPCASide, design: Design, width: int) -> Array:
    """Return a vertex's log(1 + degree), and for each start its roots of shares and log counts."""
    return np.asarray(side.features[:, 1 : 1 + width] + design.center[1 : 1 + width])


def _item_vectors(exposure: Exposure) -> Array:
    """Return each item's share of each component's events, and last an unknown item's."""
    rows = np.append(exposure.rows, -1)
    return side_by_side(
        [
            np.vstack([side.means, unknown_vertex(side).means])[rows] / side.mass
            for side in exposure.items
        ]
    )


def propensity(
    exposure: Exposure, design: Design, posterior: VBPCAPosterior, cache: ItemCache
) -> Propensity:
    """A pair's propensity is the user's events in each component, times the item's share of it."""
    typical, starts = exposure.for_users.typical, len(exposure.items)
    columns = np.vstack([_exposure_columns(posterior.users, design, len(typical)), typical])
    roots = columns[:, 1:].reshape(len(columns), starts, 2, -1)[:, :, 0].reshape(len(columns), -1)
    users = side_by_side([np.expm1(columns[:, :1]) * roots**2 / starts])
    items = cache.once("look vectors", lambda: _item_vectors(exposure))
    rates = Vectors(users, items, cache.once("exposure", ItemCache))
    return Propensity(rates, chance_of(posterior.likelihood))


def chance_of(likelihood: Likelihood) -> Callable[[Array], Array]:
    """Return what turns scores into the chance of an upvote, or of a value above the mean."""
    if likelihood.kinds == ("votes",):  # its scores are log odds
        return expit  # type: ignore[no-any-return]
    return partial(positive_chance, likelihood.center, likelihood.scale)


def item_directions(exposure: Exposure | None, items: VBPCASide) -> Array:
    """Return what items are compared by: who meets them, and then who likes them.

    Factors alone would not do. Those of an item with few edges are mostly its prior's, which
    follows its degree, so they point to the bestsellers.
    """
    parts = [_FACTORS_WEIGHT * _units(items.mean[:, :-1])]
    if exposure is not None:
        parts.append(_units(np.sqrt(np.hstack(exposure.item_counts))))
    return np.hstack(parts)


def _units(rows: Array) -> Array:
    return np.asarray(rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-30))


def item_degrees(items: VBPCASide, design: Design, exposure: bool) -> Array:
    """Return how many users the items were learned from, which a fold-in's edges do not say.

    Without exposure, it is how many times more the data says of an item's bias than the prior does.
    """
    if exposure:
        return np.asarray(np.expm1(_exposure_columns(items, design, 1)[:, 0]))
    return np.asarray(items.prior.variances[-1] / items.variance[:, -1] - 1)
