"""Borrowing the chains of a stock fit, the `reference`, for a changed model that has only a guide.

In both functions, `changed` holds that model's guide of the stock sites.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gossamer.arrays import Array
from gossamer.inference.draws import Draw
from gossamer.serving.bayesian.scorer import PosteriorScorer

_LEAST_RATE = 1e-100  # keeps a rate that underflows within the support of every distribution


def moved_terms(
    reference: PosteriorScorer, changed: PosteriorScorer, user: Array, item: Array
) -> Callable[[Draw], Array]:
    """Return what turns a draw of the `reference` into the changed model's terms of some pairs.

    The map is the shift and the stretch that take the stock guide of a term to the changed one.
    So the terms keep all that the stock guide misses, and an unchanged model gets the chain's.
    """
    positive = changed.observation.observes_all_pairs

    def location_and_scale(scorer: PosteriorScorer) -> tuple[Array, Array]:
        mean, variance = (np.asarray(x, float) for x in scorer.guide_moments(user, item))
        if positive:  # rates move by factors
            return np.log(mean), np.sqrt(np.log1p(variance / mean**2))
        return mean, np.sqrt(variance)

    (old, old_scale), (new, new_scale) = map(location_and_scale, (reference, changed))
    # A guide that matches a sampler's draws is wide already, and must not shrink them.
    least = 1.0 if reference.engine in ("gibbs", "nuts") else 0.0
    stretch = np.maximum(new_scale / np.maximum(old_scale, 1e-30), least)

    def terms(draw: Draw) -> Array:
        drawn = reference.pair_terms(draw.users[user], draw.items[item])
        moved = new + stretch * ((np.log(drawn) if positive else drawn) - old)
        return np.asarray(np.exp(moved) + _LEAST_RATE if positive else moved)

    return terms


def stretched_sds(reference: Any, changed: Any) -> tuple[Array, ...]:
    """Return VBPCA's `coordinate_sds`, stretched by as much as the stock guide's fall short."""
    guided = replace(reference, seen=None, origin=None)
    sides = zip(*(one.coordinate_sds for one in (changed, reference, guided)), strict=True)
    return tuple(own * wide / np.maximum(narrow, 1e-30) for own, wide, narrow in sides)
