"""Fitting a blend of values: VBPCA on all edges, and the correction on edges that it never saw."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.data.sampling import edge_uniforms
from gossamer.errors import ConvergenceWarning, GossamerError
from gossamer.inference.validation import inner_seed
from gossamer.models.blend.refits import still_holds
from gossamer.models.blend.values.correction import Correction, Examples, learned, level_of
from gossamer.models.blend.values.fit import ValueBlendFit
from gossamer.models.blend.values.neighbours import SIDES, Neighbours
from gossamer.models.blend.values.scorer import (
    ValueBlendScorer,
    degrees_of,
    residuals_of,
    times_for,
)
from gossamer.models.vbpca.fit import VBPCAFit
from gossamer.models.vbpca.settings import VBPCA
from gossamer.progress import task
from gossamer.threads import serial_blas

# A tenth of the values is held out at a time, up to a number that settles the weights. Small data
# takes a second turn. Tiny data cannot support a correction.
_HELD_SHARE, _ENOUGH_EXAMPLES, _HELD_STREAM = 0.1, 100_000, 4
_MOST_TURNS, _REFITTED_EDGES, _FEWEST_VALUES = 2, 300_000, 2000
# A fit that stops early, at the usual rank, gives as good a correction in a fraction of the time.
_ROUGH_TOL = 1e-3


def _examples(fit: VBPCAFit, held: Interactions) -> Examples:
    """Ask a fit and its neighbours about edges that it has not seen."""
    user = fit.users.codes(held.users)[held.user_codes]
    item = fit.items.codes(held.items)[held.item_codes]
    predicted = fit.scorer.predict_at(user, item, times_for(fit.scorer, held))
    train = residuals_of(fit.scorer, fit.seen)
    sums = (Neighbours.of(train, side).sums(user, item, np.asarray) for side in SIDES)
    degrees = degrees_of(train, train, user, item)
    return Examples(held.values, level_of(predicted), predicted["sd"], degrees, *sums)


def _held_out(data: Interactions, seed: int) -> list[Array]:
    """Return the mask of each turn's edges. Passes are never held out."""
    valued = data.valued
    if valued.sum() < _FEWEST_VALUES:
        return []
    share = min(_HELD_SHARE, _ENOUGH_EXAMPLES / valued.sum())
    turn = edge_uniforms(data, inner_seed(seed), _HELD_STREAM) // share
    turns = int(np.clip(_REFITTED_EDGES // len(data), 1, _MOST_TURNS))
    return [valued & (turn == number) for number in range(turns)]


def _correction(
    vbpca: VBPCA, data: Interactions, seed: int, covariates: dict[str, Any]
) -> Correction | None:
    # A table's columns differ in their units, so no error speaks for another.
    if vbpca.likelihood == "table" or data.is_table:
        return None
    found, masks = [], _held_out(data, seed)
    rank = None if vbpca.rank == "auto" else vbpca.rank
    rough = replace(vbpca, rank=rank, tol=max(vbpca.tol, _ROUGH_TOL))
    with task("blending", len(masks)) as advance, serial_blas():
        for held in masks:
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                fit = rough.fit(data.select(~held, keep_ids=True), seed, **covariates)
            found.append(_examples(fit, data.select(held)))
            advance()
        if not found:
            return None
        examples = Examples(*map(np.concatenate, zip(*found, strict=True)))
        limits = min(fit.limits[0], data.values.min()), max(fit.limits[1], data.values.max())
        return learned(examples, data.kind == "votes", limits)


def fit_values(
    settings: Any,
    data: Interactions,
    seed: int,
    start: Any,
    checkpoint: Any,
    **covariates: Any,
) -> ValueBlendFit:
    """Return `Blend.fit` of votes or ratings."""
    if not isinstance(start, ValueBlendFit | VBPCAFit | None):
        raise GossamerError(f"start must be an earlier fit of Blend or of VBPCA to {data.kind}.")
    if isinstance(start, ValueBlendFit) and still_holds(start, settings, data):
        correction, learned_on = start.scorer.correction, start.scorer.learned_on
    else:  # before the main fit, so that two fits of large data are never in memory together
        correction, learned_on = _correction(settings.vbpca, data, seed, covariates), len(data)
    earlier = start.vbpca if isinstance(start, ValueBlendFit) else start
    fit = settings.vbpca.fit(data, seed, start=earlier, checkpoint=checkpoint, **covariates)
    with serial_blas():
        train = residuals_of(fit.scorer, fit.seen)
    scorer = ValueBlendScorer(
        vbpca=fit.scorer, train=train, history=train, correction=correction, learned_on=learned_on
    )
    return ValueBlendFit(settings, fit.seen, scorer)
