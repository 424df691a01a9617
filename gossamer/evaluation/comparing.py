"""Comparing models on one split."""

import inspect
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import DataLike, Ids, Interactions, periods
from gossamer.data.schema import VALUED_KINDS
from gossamer.data.splits import (
    PROTOCOLS,
    AnyProtocol,
    ByTime,
    LeaveLastOut,
    LookupHeldout,
    PerUser,
    Split,
)
from gossamer.errors import GossamerError, TooLittleDataError, require_choice, require_count
from gossamer.estimators import MODELS, VBPCA, Blend, Fit, ItemMean, by_name
from gossamer.evaluation.comparison_result import Comparison, ModelResult
from gossamer.evaluation.scoring import Model, Scores, pooled, score_lists, score_values
from gossamer.io import read_ids
from gossamer.io.formats import is_path
from gossamer.io.reader import as_interactions
from gossamer.progress import task
from gossamer.serving.scorer import ItemCache

Models = Mapping[str, Model] | Sequence[Model | str] | None
ProtocolLike = str | AnyProtocol | Split | None


def default_models(kind: str, timed: bool = False) -> dict[str, Model]:
    """Return the models that suit a kind of data, and its baselines; with times, also theirs."""
    suited = (entry for entry in MODELS if kind in entry.kinds and (timed or not entry.timed))
    return {entry.label: entry.settings for entry in suited}


def _stock(name: str) -> Model:
    """Return a model by its name in commands, such as "knn", or in tables, such as "ItemKNN"."""
    labelled = {entry.label.lower(): entry.settings for entry in MODELS}
    if name.lower() not in labelled:
        require_choice("A model's name", name, list(by_name()))
    return labelled.get(name.lower()) or by_name()[name]


def _named(models: Models, train: Interactions) -> dict[str, Model]:
    kind = train.kind
    if models is None and train.is_table:  # the others take all columns to share one scale
        return {"Blend": Blend(), "VBPCA": VBPCA(), "ItemMean": ItemMean(smoothing=0)}
    if models is None:
        return default_models(kind, train.dated or (train.implicit and bool(train.events)))
    if not isinstance(models, Mapping):
        listed: list[Any] = list(models) if isinstance(models, list | tuple) else [models]
        listed = [_stock(one) if isinstance(one, str) else one for one in listed]
        kinds = [type(model).__name__ for model in listed]
        names = [k if kinds.count(k) == 1 else repr(m) for k, m in zip(kinds, listed, strict=True)]
        models = dict(zip(names, listed, strict=True))
    if not models:
        raise GossamerError("There are no models to compare.")
    for name, model in models.items():
        if not hasattr(model, "fit") or isinstance(model, type):
            raise GossamerError(f"{name} is not a model: pass one such as gossamer.VBPCA().")
        suited = {k for entry in MODELS if type(entry.settings) is type(model) for k in entry.kinds}
        if kind in VALUED_KINDS and suited and suited.isdisjoint(VALUED_KINDS):
            raise GossamerError(
                f"{name} ranks who meets what, and does not predict {kind}. To compare rankings, "
                "pass data.binary(), or --kind binary."
            )
    return dict(models)


def read_split(split: Split) -> Split:
    """Read the parts of a split that are frames or files, all as the training part was."""
    train = as_interactions(split.train)
    read = partial(as_interactions, known=train.items, schema=train.schema)
    heldout, lookup = read(split.heldout), None if split.lookup is None else read(split.lookup)
    candidates = split.candidates
    if candidates is not None and not isinstance(candidates, Ids):
        source = Path(candidates) if is_path(candidates) else candidates
        candidates = Ids.encode(read_ids(source, "item", train.items, schema=train.schema))[0]
    return replace(split, train=train, heldout=heldout, lookup=lookup, candidates=candidates)


def _splits(
    data: DataLike | Split, protocol: ProtocolLike, seed: int
) -> tuple[str, Iterable[Split]]:
    given = data if isinstance(data, Split) else protocol
    if isinstance(given, Split):
        return "given split", [read_split(given)]
    if isinstance(given, str):
        require_choice("protocol", given, list(PROTOCOLS))
        given = PROTOCOLS[given]()
    data = as_interactions(data)
    if given is None and periods.holds_sequences(data):
        split = LeaveLastOut().split(data)
        if len(split.heldout):  # or every user has one time, which then is no order
            return LeaveLastOut.name, [split]
    # A table has few columns, and hiding a fifth of them whole would judge only one or two.
    given = given or (PerUser() if data.is_table else LookupHeldout())
    if isinstance(given, ByTime):
        return given.name, given.splits(data)
    return given.name, [given.split(data, seed)]


def comparison(
    data: DataLike | Split,
    models: Models = None,
    protocol: ProtocolLike = None,
    seed: int = 0,
    n: int = 20,
) -> Comparison:
    """Do as `compare`, and keep the fits, their predictions and the scores by degree too."""
    require_count("n", n)
    return compare_splits(*_splits(data, protocol, seed), models, seed, n)


def compare_splits(
    name: str, splits: Iterable[Split], models: Models, seed: int, n: int
) -> Comparison:
    """Compare models on each split of the protocol with this `name`, and pool the scores."""
    folds: list[Comparison] = []
    for split in splits:
        try:
            fold = _compared(name, split, models, seed, n)
        except TooLittleDataError as error:  # a quiet period, unless all are
            obstacle = error
            continue
        if folds:  # only the last fold keeps its fits
            results = {label: replace(one, fit=None) for label, one in folds[-1].results.items()}
            folds[-1] = replace(folds[-1], results=results)
        folds.append(fold)
    if not folds:
        raise obstacle
    return _pooled(folds)


def _pooled(folds: list[Comparison]) -> Comparison:
    """Return the last fold, with the mean scores and the summed seconds and counts of all."""
    results, users = {}, [fold.heldout.users for fold in folds]
    for name, last in folds[-1].results.items():
        all_folds = [fold.results[name] for fold in folds]
        fitting = sum(one.fit_seconds for one in all_folds)
        scoring = sum(one.score_seconds for one in all_folds)
        scores = pooled([one.scores for one in all_folds], users) if len(folds) > 1 else last.scores
        results[name] = ModelResult(last.fit, scores, fitting, scoring)
    unscored = {key: sum(fold.unscored[key] for fold in folds) for key in folds[-1].unscored}
    groups = [fold.new_users for fold in folds if fold.new_users]
    rest: Any = {"folds": tuple(folds), "new_users": _pooled(groups) if groups else None}
    return replace(folds[-1], results=results, unscored=unscored, **rest)


def _compared(name: str, split: Split, models: Models, seed: int, n: int) -> Comparison:
    train, (heldout, unscored), new = split.train, split.scorable(), split.of_new_users()
    named = _named(models, train)
    if not len(heldout) or not len(train.without_passes()):
        other = ' Try the protocol "per-user".' if name == LookupHeldout.name else ""
        if name not in PROTOCOLS:
            other = " New users need a history, and new items must be among the candidates."
        raise TooLittleDataError(
            f"There is too little data to evaluate: the split leaves {len(train):,} edges to fit "
            f"and {len(heldout):,} that can be scored.{other}"
        )
    # Where the next event is often a repeat, every model may list one.
    next_event = name == LeaveLastOut.name or (
        name not in PROTOCOLS and periods.holds_sequences(train)
    )
    options = {"repeats": True} if next_event and periods.repeats_next(train) else {}
    results, newcomers = {}, {}
    for label, model in named.items():
        with task(label):
            started = time.perf_counter()
            fit = _fitted(model, name, split, seed)
            fitted = time.perf_counter()
            if name == LeaveLastOut.name and train.dated and isinstance(model, Blend):
                fit = fit.fold_in(train, replace=True)  # as of each user's last event, and not now
            scores = _scored(fit, split, heldout, n, options)
            scored = time.perf_counter()
            results[label] = ModelResult(fit, scores, fitted - started, scored - fitted)
            if len(new) and isinstance(fit, Fit):
                scores = _scored(fit, split, new, n, options, new=True)
                newcomers[label] = ModelResult(None, scores, 0.0, time.perf_counter() - scored)
    group = Comparison(name, split, new, {}, n, newcomers) if newcomers else None
    return Comparison(name, split, heldout, unscored, n, results, new_users=group)


def _fitted(model: Any, protocol: str, split: Split, seed: int) -> Any:
    train, described = split.train, split.item_covariates
    if isinstance(model, Blend) and protocol in PROTOCOLS:
        if train.events is None:  # this protocol has dropped the times
            model = replace(model, horizon=None)
        elif protocol == LeaveLastOut.name and train.dated and train.implicit and model.time:
            model = replace(model, horizon=model.horizon or "next")
    if described is not None and "item_covariates" in inspect.signature(model.fit).parameters:
        return model.fit(train, seed=seed, item_covariates=described)
    return model.fit(train, seed=seed)


def _scored(
    fit: Any,
    split: Split,
    heldout: Interactions,
    n: int,
    options: dict[str, bool],
    new: bool = False,
) -> Scores:
    """Score a fit on some of a split's edges. The `options` are for a stock fit's `recommend`."""
    train, candidates, lookup = split.train, split.candidates, split.lookup
    catalogue = len(train.items if candidates is None else candidates)
    if stock := isinstance(fit, Fit):  # what scoring caches must not stay with the fit
        fit = replace(fit, scorer=replace(fit.scorer, cache=ItemCache()))
        if candidates is not None:  # a model that knows none of them has empty lists
            candidates = Ids(candidates[fit.items.codes(candidates) >= 0])
    hidden = None if lookup is None or candidates is None else candidates.values
    if stock and (new or lookup is not None):
        fit = fit.fold_in(None if new else lookup, hidden, users=heldout.users.values)
    elif lookup is not None:
        fit = fit.fold_in(lookup, hidden)
    if train.implicit:
        return score_lists(fit, heldout, candidates, catalogue, n, **options if stock else {})
    return score_values(fit, heldout, _column_sds(train, heldout) if train.is_table else None)


def _column_sds(train: Interactions, heldout: Interactions) -> Array:
    """Return the sd of each heldout cell's column, or 1 where that column does not vary."""
    sds = pd.Series(train.values).groupby(train.item_codes).std()
    columns = train.items.codes(heldout.items)[heldout.item_codes]
    return np.asarray(sds[sds > 0].reindex(columns, fill_value=1.0))


def compare(
    data: DataLike | Split,
    models: Models = None,
    protocol: ProtocolLike = None,
    seed: int = 0,
    n: int = 20,
) -> pd.DataFrame:
    """Fit models to one part of the data, and score them on another.

    Votes and ratings are scored by their predicted values, and counts and binary data by ranking.

    Parameters
    ----------
    data : Interactions, or a Split
        ``Split("train.csv", "test.csv")`` takes files of your own.
    models : dict or list of models, or of their names, optional
        By default, those that suit the data, and the baselines. See `Model` for one of your own.
    protocol : {"lookup-heldout", "per-user", "time", "leave-last-out"}, or its class, optional
        By default "lookup-heldout"; "per-user" for a table, and "leave-last-out" for positions
        and for a log of sessions.
    seed : int
        Of the split and of the fits.
    n : int
        The length of the ranked lists.

    Returns
    -------
    pandas.DataFrame
        See `Comparison.table`. `attrs["unscored"]` counts what could not be scored.
    """
    return comparison(data, models, protocol, seed, n).table
