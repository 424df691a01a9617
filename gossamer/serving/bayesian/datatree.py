"""A fit's posterior as an xarray tree, which ArviZ 0.23 and 1.x both read."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from gossamer import __version__
from gossamer.arrays import Array
from gossamer.data import IdsLike, Interactions
from gossamer.errors import GossamerError
from gossamer.inference.loop import Trace
from gossamer.serving.bayesian.replicates import Replicates, Subset
from gossamer.serving.bayesian.scorer import Observation, PosteriorScorer
from gossamer.serving.lookup import known_codes
from gossamer.threads import serial_blas

_SAMPLE = ("chain", "draw")
_VERTEX_BYTES = 250_000_000  # with the default number of pairs, a tree then stays under 500 MB
# ArviZ draws at most 40 panels, and some of its plots take two for each number.
_BRIEF_NUMBERS, _BRIEF_ENTRIES = 20, 3
_ID_AXES = "user", "item", "pair", "pair_user", "pair_item", "user_covariate", "item_covariate"
_ONE_CHAIN = (
    "The vertices are independent draws from a guide. They are no Markov chain, so R-hat and "
    "effective sample sizes say nothing about this fit."
)


def _selection(
    seen: Interactions, users: IdsLike | None, items: IdsLike | None
) -> tuple[Array, Array]:
    rows = known_codes(seen.users, users, "user", "Use fold_in for new users.")
    columns = known_codes(seen.items, items, "item", "")
    if users is not None and items is None:
        columns = np.unique(seen.matrix[rows].indices)
    if items is not None and users is None:
        rows = np.flatnonzero(np.diff(seen.matrix[:, columns].indptr))
    if not len(rows) or not len(columns):
        raise GossamerError("The selection holds no user, or no item.")
    return rows, columns


def _pairs(
    likelihood: Observation,
    seen: Interactions,
    rows: Array,
    columns: Array,
    most: int,
    rng: np.random.Generator,
) -> tuple[Subset, int]:
    """Return up to `most` of the observations among some vertices, and how many exist."""
    data = seen if likelihood.observes_all_pairs else seen.without_passes(keep_ids=True)
    block = data.matrix[rows][:, columns].tocoo()
    total = len(rows) * len(columns) if likelihood.observes_all_pairs else block.nnz
    chosen = np.sort(rng.choice(total, most, replace=False)) if total > most else np.arange(total)
    if likelihood.observes_all_pairs:
        user, item = np.divmod(chosen, len(columns))
        present = np.isin(chosen, block.row.astype(np.int64) * len(columns) + block.col)
        values = block.tocsr()[user, item]
    else:
        user, item, values = block.row[chosen], block.col[chosen], block.data[chosen]
        present = np.ones(len(values), bool)
    return Subset(rows, columns, rows[user], columns[item], values, present), total


def _some(codes: Array, most: int, rng: np.random.Generator) -> Array:
    if len(codes) <= most:
        return codes
    return codes[np.sort(rng.choice(len(codes), max(most, 1), replace=False))]


def _bounded(
    chosen: Subset, named: tuple[bool, bool], room: int, rng: np.random.Generator
) -> Subset:
    """Keep a uniform sample of `room` vertices, apart from those of a side that was `named`."""
    sides = chosen.users, chosen.items
    # Each side has half of the room, and what the other leaves of its own.
    users, items = (
        own if whole else _some(own, room - min(len(other), room // 2), rng)
        for own, other, whole in zip(sides, sides[::-1], named, strict=True)
    )
    return chosen._replace(users=users, items=items)


def _whole(values: Array) -> bool:
    return bool(((values % 1 == 0) & (np.abs(values) < 2**31)).all())


def _history(traces: list[Trace]) -> xr.Dataset:
    bounds = np.full((len(traces), max(len(trace.bounds) for trace in traces)), np.nan)
    for row, trace in zip(bounds, traces, strict=True):
        row[: len(trace.bounds)] = trace.bounds
    return xr.Dataset({"bound": (("start", "step"), bounds)})


def _posterior(
    scorer: PosteriorScorer, drawn: Replicates, effects: dict[str, pd.DataFrame]
) -> dict[str, tuple[tuple[str, ...], Array]]:
    """Return each variable's own axes, and its draws."""
    draws, (first, last, term) = drawn.draws, scorer.names
    variables: dict[str, tuple[tuple[str, ...], Array]]
    variables = {name: ((), values) for name, values in draws.hyper.items()}
    if "noise" in draws.hyper:
        as_score = scorer.observation.as_score
        variables["noise_sd"] = (), as_score(draws.hyper["noise"] ** 0.5) - as_score(np.zeros(1))
    variables |= drawn.sites
    for side, table in effects.items():
        variables[f"{side}_effect"] = (f"{side}_covariate",), table.to_numpy()
    variables[term] = ("pair",), drawn.terms
    for side, vectors in (("user", draws.users), ("item", draws.items)):
        variables[f"{side}_{last}"] = (side,), vectors[..., -1]
        variables[f"{side}_{first}"] = (side, "component"), vectors[..., :-1]
    if (draws.weights != 1).any():
        variables["user_weight"] = ("user",), draws.weights
    # ArviZ cannot plot what the model lacks, such as factors at rank 0, or a user bias.
    return {name: (axes, values) for name, (axes, values) in variables.items() if values.any()}


def brief(tree: xr.DataTree) -> xr.DataTree:
    """Do the work of `BayesianFit.to_arviz`. Factors go, since they are not identified."""
    posterior = tree["posterior"].to_dataset().drop_dims("component")
    some = {
        axis: np.unique(np.linspace(0, length - 1, _BRIEF_ENTRIES).astype(int))
        for axis, length in posterior.sizes.items()
        if axis in _ID_AXES
    }
    posterior, kept, room = posterior.isel(some), [], _BRIEF_NUMBERS
    for name, values in posterior.items():
        if (size := values[0, 0].size) <= room:
            kept.append(name)
            room -= size
    labels = posterior[["pair_user", "pair_item"]].coords
    return xr.DataTree.from_dict(
        {**tree.children, "posterior": posterior[kept].assign_coords(labels)}
    )


def datatree(
    scorer: PosteriorScorer,
    seen: Interactions,
    users: IdsLike | None,
    items: IdsLike | None,
    count: int,
    most: int,
    seed: int,
) -> xr.DataTree:
    """Do the work of `BayesianFit.to_datatree`."""
    replicates, scorer = scorer.replicates, scorer.sampled
    rng, samples = np.random.default_rng(seed), scorer.samples
    # Chosen first, so that two fits to the same data get the same ones, and can be compared.
    chosen, total = _pairs(scorer.observation, seen, *_selection(seen, users, items), most, rng)
    width = (scorer.chain.rank if samples is None and scorer.chain else scorer.rank) + 2
    room = _VERTEX_BYTES // (4 * width * (count if samples is None else len(samples.users)))
    named = users is not None, items is not None
    chosen = _bounded(chosen, named, room, rng)
    with serial_blas():
        drawn = replicates(chosen, count, rng)
        # A reference level's effect is always 0, which ArviZ can neither plot nor diagnose.
        effects = {side: table.loc[:, table.any()] for side, table in scorer.effects(count).items()}
    shape = drawn.draws.shape
    sample = {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])}
    pair_user, pair_item = seen.users[chosen.user], seen.items[chosen.item]
    pairs: dict[str, Any] = {
        "pair": np.arange(len(chosen.user)),
        "pair_user": ("pair", pair_user),
        "pair_item": ("pair", pair_item),
    }

    def by_chain(axes: tuple[str, ...], values: Array) -> tuple[tuple[str, ...], Array]:
        return (*_SAMPLE, *axes), values.reshape(*shape, *values.shape[1:])

    def by_pair(values: Array) -> xr.Dataset:
        return xr.Dataset({"value": by_chain(("pair",), values)}, sample | pairs)

    variables = {name: by_chain(*one) for name, one in _posterior(scorer, drawn, effects).items()}
    labels = {"user": seen.users[chosen.users], "item": seen.items[chosen.items]}
    labels |= {f"{side}_covariate": np.array(list(table)) for side, table in effects.items()}
    labels["component"] = np.arange(drawn.draws.users.shape[2] - 1)
    facts = {"inference_library": "gossamer", "inference_library_version": __version__}
    facts |= {"engine": scorer.engine} | ({} if drawn.draws.chains else {"note": _ONE_CHAIN})
    # arviz_stats.summary fails on a second coordinate of `pair`, so here each is its own axis.
    labels |= {"pair": pairs["pair"], "pair_user": pair_user, "pair_item": pair_item}
    posterior = xr.Dataset(variables, sample | labels, facts)
    data, replicated = drawn.observed, drawn.values
    if _whole(data) and _whole(replicated):  # by which ArviZ knows to count, and not to smooth
        data, replicated = data.astype(np.int32), replicated.astype(np.int32)
    observed = {"value": ("pair", data)}
    groups = {
        "posterior": posterior,
        "posterior_predictive": by_pair(replicated),
        "log_likelihood": by_pair(drawn.log_likelihood),
        "observed_data": xr.Dataset(observed, pairs, {"sampled_from": total}),
        "history": _history([trace for _, trace in scorer.starts]),
    }
    if samples is not None and samples.diverging is not None:
        groups["sample_stats"] = xr.Dataset({"diverging": (_SAMPLE, samples.diverging > 0)}, sample)
    return xr.DataTree.from_dict(groups)
