"""A fit's posterior as an xarray tree, which ArviZ 0.23 and 1.x both read."""

from typing import Any

import numpy as np
import xarray as xr

from gossamer import __version__
from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.errors import GossamerError
from gossamer.inference.loop import Trace
from gossamer.serving.lookup import known_codes
from gossamer.serving.posterior import Observation, PosteriorScorer

_SAMPLE = ("chain", "draw")
_ONE_CHAIN = (
    "Independent draws from one start's guide. They are no Markov chain, so R-hat and effective "
    "sample sizes say nothing about this fit."
)


def _selection(seen: Interactions, users: Any, items: Any) -> tuple[Array, Array]:
    rows = known_codes(seen.users, users, "user", "Use fold_in for new users.")
    columns = known_codes(seen.items, items, "item", "")
    if users is not None and items is None:
        columns = np.unique(seen.matrix[rows].indices)
    if items is not None and users is None:
        rows = np.flatnonzero(np.diff(seen.matrix[:, columns].indptr))
    if not len(rows) or not len(columns):
        raise GossamerError("The selection holds no user, or no item.")
    return rows, columns


def _observations(
    likelihood: Observation,
    seen: Interactions,
    rows: Array,
    columns: Array,
    most: int,
    rng: np.random.Generator,
) -> tuple[Array, Array, Array, int]:
    """Return observations' places among `rows` and `columns`, their values, and how many exist."""
    data = seen if likelihood.observes_all_pairs else seen.without_passes(keep_ids=True)
    block = data.matrix[rows][:, columns].tocoo()
    total = len(rows) * len(columns) if likelihood.observes_all_pairs else block.nnz
    chosen = np.sort(rng.choice(total, most, replace=False)) if total > most else np.arange(total)
    if not likelihood.observes_all_pairs:
        user, item, values = block.row[chosen], block.col[chosen], block.data[chosen]
        return user, item, likelihood.observed(values, np.ones(len(values), bool)), total
    user, item = np.divmod(chosen, len(columns))
    present = np.isin(chosen, block.row.astype(np.int64) * len(columns) + block.col)
    return user, item, likelihood.observed(block.tocsr()[user, item], present), total


def _history(traces: list[Trace]) -> xr.Dataset:
    bounds = np.full((len(traces), max(len(trace.bounds) for trace in traces)), np.nan)
    for row, trace in zip(bounds, traces, strict=True):
        row[: len(trace.bounds)] = trace.bounds
    return xr.Dataset({"bound": (("start", "step"), bounds)})


def datatree(
    scorer: PosteriorScorer,
    seen: Interactions,
    users: Any,
    items: Any,
    count: int,
    most: int,
    seed: int,
) -> xr.DataTree:
    """Do the work of `BayesianFit.to_datatree`."""
    rng, likelihood = np.random.default_rng(seed), scorer.observation
    rows, columns = _selection(seen, users, items)
    # Chosen first, so that two fits to the same data get the same ones, and can be compared.
    user, item, observed, total = _observations(likelihood, seen, rows, columns, most, rng)
    draws = scorer.draws(rows, columns, count, rng)
    terms, weights = scorer.terms(draws, user, item), draws.weights[:, user]
    shape = draws.shape
    sample = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
    pairs = {
        "pair": np.arange(len(user)),
        "pair_user": ("pair", seen.users[rows[user]]),
        "pair_item": ("pair", seen.items[columns[item]]),
    }

    def drawn(values: Array, *axes: str) -> tuple[tuple[str, ...], Array]:
        return (*_SAMPLE, *axes), values.reshape(*shape, *values.shape[1:])

    def by_pair(values: Array) -> xr.Dataset:
        return xr.Dataset({"value": drawn(values, "pair")}, sample | pairs)

    first, last, term = scorer.names
    variables = {term: drawn(terms, "pair")}
    for side, vectors in (("user", draws.users), ("item", draws.items)):
        variables[f"{side}_{first}"] = drawn(vectors[..., :-1], side, "component")
        variables[f"{side}_{last}"] = drawn(vectors[..., -1], side)
    variables |= {name: drawn(values) for name, values in draws.hyper.items()}
    if (draws.weights != 1).any():
        variables["user_weight"] = drawn(draws.weights, "user")
    labels = {"user": seen.users[rows], "item": seen.items[columns]}
    labels["component"] = np.arange(draws.users.shape[2] - 1)
    facts = {"inference_library": "gossamer", "inference_library_version": __version__}
    facts |= {"engine": scorer.engine} | ({"note": _ONE_CHAIN} if not draws.chains else {})
    groups = {
        "posterior": xr.Dataset(variables, sample | pairs | labels, facts),
        "posterior_predictive": by_pair(likelihood.draw(terms, weights, rng)),
        "log_likelihood": by_pair(likelihood.log_probability(terms, weights, observed)),
        "observed_data": xr.Dataset({"value": ("pair", observed)}, pairs, {"sampled_from": total}),
        "history": _history([trace for _, trace in scorer.starts]),
    }
    if draws.diverging is not None:
        groups["sample_stats"] = xr.Dataset({"diverging": (_SAMPLE, draws.diverging > 0)}, sample)
    return xr.DataTree.from_dict(groups)
