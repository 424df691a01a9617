"""Filling the gaps of a table or a whole matrix: with the best guess, or with draws."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.errors import GossamerError
from gossamer.models.likelihoods.table import Table
from gossamer.serving import filling
from gossamer.serving.bayesian.uncertainty import stream
from gossamer.threads import serial_blas, spans

if TYPE_CHECKING:
    import xarray as xr

    from gossamer.models.vbpca.scorer import VBPCAScorer

_MOST_CELLS = 50_000_000  # about a gigabyte of results
_PAIRS_AT_ONCE = 1 << 18
_LEAST_DRAWS = 200  # of the chains, so that the few that are used lie far apart


def imputed(scorer: "VBPCAScorer", seen: Interactions, draws: int | None, seed: int) -> Any:
    """Do the work of `VBPCAFit.impute`."""
    _require_cells(seen)
    valued = seen.without_passes(keep_ids=True)
    cells = np.full(seen.matrix.shape, np.nan)
    cells[valued.user_codes, valued.item_codes] = valued.values
    gaps, likelihood = np.isnan(cells), scorer.posterior.likelihood
    if isinstance(likelihood, Table):
        gaps &= ~likelihood.empty[:-1]
    (user, item), order = np.nonzero(gaps), np.ix_(*filling.source_order(seen))

    def filled(values: Array) -> Any:
        cells[user, item] = values
        return filling.filled_table(
            seen, (cells[order] + 1) / 2 if seen.schema.zero == "down" else cells[order]
        )

    with serial_blas():
        if draws is None:
            parts = spans(len(user), _PAIRS_AT_ONCE)
            means = [scorer.predict(user[part], item[part])["mean"] for part in parts]
            tables = [filled(np.concatenate([[], *means]))]
        else:
            labels = [one for coding in seen.schema.codings if coding.split for one in coding.items]
            split = np.isin(item, seen.items.codes(labels))
            tables = list(map(filled, _drawn(scorer, seen, (user, item), split, draws, seed)))
    filling.warn_of_gaps(tables[0])
    return tables[0] if draws is None else tables


def _drawn(
    scorer: "VBPCAScorer",
    seen: Interactions,
    pairs: tuple[Array, Array],
    split: Array,
    count: int,
    seed: int,
) -> Iterator[Array]:
    """Yield draws of the pairs' values, from points spread over the chains.

    Of the `split` pairs that stand for one cell's labels, the greatest is the label drawn.
    """
    (user, item), rng = pairs, np.random.default_rng(seed)
    source = stream(scorer, max(count, _LEAST_DRAWS))
    places = (np.arange(count) + rng.random()) * source.length // count
    uses = np.bincount(places.astype(int), minlength=source.length)
    likelihood, shift = scorer.posterior.likelihood, scorer.shift(user, item, None)
    stretch = 1.0 if scorer.nonlinear is None else scorer.nonlinear.stretches[user, item]
    shift = shift + (1 - stretch) * scorer.moments(user, item)[0]
    for times, draw in zip(uses, source.draws, strict=True):
        for _ in range(times):
            f = stretch * scorer.pair_terms(draw.users[user], draw.items[item]) + shift
            values = likelihood.at(item).draw(f, draw.weights[user] / stretch**2, rng)
            if split.any():
                given = f[split], np.zeros(split.sum()), np.ones((split.sum(), 2))
                chances = likelihood.at(item[split]).predict(*given)["mean"]
                values[split] = chances / rng.standard_exponential(len(chances))
            if seen.kind == "votes" and not isinstance(likelihood, Table):
                values = np.where(values > 0, 1.0, -1.0)
            yield np.clip(values, *likelihood.limits)


def _require_cells(data: Interactions) -> None:
    if (cells := data.n_users * data.n_items) > _MOST_CELLS:
        raise GossamerError(
            f"The whole matrix has {cells:,} cells, and at most {_MOST_CELLS:,} can be "
            "completed. Use predict for the pairs that you need."
        )


def completed(
    data: Interactions, predict: Callable[[Array, Array], dict[str, Array]]
) -> "xr.Dataset":
    import xarray as xr

    _require_cells(data)
    users, items = data.n_users, data.n_items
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
