"""Comparing models on one split."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import DataLike, Ids, Interactions
from gossamer.data.schema import VALUED_KINDS
from gossamer.data.splits import PROTOCOLS, ByTime, LookupHeldout, PerUser, Split
from gossamer.errors import GossamerError, TooLittleDataError, require_choice, require_count
from gossamer.estimators import MODELS, VBPCA, Blend, Fit, ItemMean
from gossamer.evaluation.comparison_result import Comparison, ModelResult
from gossamer.evaluation.scoring import Model, Scores, pooled, score_lists, score_values
from gossamer.io.reader import as_interactions
from gossamer.progress import task
from gossamer.serving.scorer import ItemCache

Models = Mapping[str, Model] | Sequence[Model] | None
ProtocolLike = str | LookupHeldout | PerUser | ByTime | Split | None


def default_models(kind: str, timed: bool = False) -> dict[str, Model]:
    """Return the models that suit a kind of data, and its baselines; with times, also theirs."""
    suited = (entry for entry in MODELS if kind in entry.kinds and (timed or not entry.timed))
    return {entry.label: entry.settings for entry in suited}


def _named(models: Models, train: Interactions) -> dict[str, Model]:
    kind = train.kind
    if models is None and train.is_table:  # the others take all columns to share one scale
        return {"Blend": Blend(), "VBPCA": VBPCA(), "ItemMean": ItemMean(smoothing=0)}
    if models is None:
        return default_models(kind, train.events is not None)
    if not isinstance(models, Mapping):
        listed = list(models) if isinstance(models, Sequence) else [models]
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


def _read(split: Split) -> Split:
    """Read the parts of a split that are frames or files, all as the training part was."""
    train = as_interactions(split.train)
    read = partial(as_interactions, known=train.items, schema=train.schema)
    heldout, lookup = read(split.heldout), None if split.lookup is None else read(split.lookup)
    candidates = split.candidates
    if candidates is not None and not isinstance(candidates, Ids):
        candidates = Ids.encode(candidates)[0]
    return replace(split, train=train, heldout=heldout, lookup=lookup, candidates=candidates)


def _splits(
    data: DataLike | Split, protocol: ProtocolLike, seed: int
) -> tuple[str, Iterable[Split]]:
    given = data if isinstance(data, Split) else protocol
    if isinstance(given, Split):
        return "given split", [_read(given)]
    if isinstance(given, str):
        require_choice("protocol", given, list(PROTOCOLS))
        given = PROTOCOLS[given]()
    data = as_interactions(data)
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
        folds = [*map(_without_fits, folds), fold]
    if not folds:
        raise obstacle
    return _pooled(folds)


def _without_fits(fold: Comparison) -> Comparison:
    results = {name: replace(one, fit=None) for name, one in fold.results.items()}
    return replace(fold, results=results)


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
    return replace(folds[-1], results=results, unscored=unscored, folds=tuple(folds))


def _compared(name: str, split: Split, models: Models, seed: int, n: int) -> Comparison:
    train, (heldout, unscored) = split.train, split.scorable()
    named = _named(models, train)
    if not len(heldout) or not len(train.without_passes()):
        other = ' Try the protocol "per-user".' if name == LookupHeldout.name else ""
        raise TooLittleDataError(
            f"There is too little data to evaluate: the split leaves {len(train):,} edges to fit "
            f"and {len(heldout):,} that can be scored.{other}"
        )
    results = {}
    for label, model in named.items():
        with task(label):
            started = time.perf_counter()
            if train.events is None and name in PROTOCOLS and isinstance(model, Blend):
                model = replace(model, horizon=None)  # this protocol has dropped the times
            fit = model.fit(train, seed=seed)
            fitted = time.perf_counter()
            scores = _scored(fit, split, heldout, n)
            seconds = fitted - started, time.perf_counter() - fitted
            results[label] = ModelResult(fit, scores, *seconds)
    return Comparison(name, split, heldout, unscored, n, results)


def _scored(fit: Any, split: Split, heldout: Interactions, n: int) -> Scores:
    train, candidates = split.train, split.candidates
    if isinstance(fit, Fit):  # so that what scoring caches does not stay with the fit
        fit = replace(fit, scorer=replace(fit.scorer, cache=ItemCache()))
    if split.lookup is not None:
        fit = fit.fold_in(split.lookup, None if candidates is None else candidates.values)
    if train.implicit:
        catalogue = len(train.items if candidates is None else candidates)
        return score_lists(fit, heldout, candidates, catalogue, n)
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
    models : dict or list of models, optional
        By default, those that suit the data, and the baselines. See `Model` for one of your own.
    protocol : {"lookup-heldout", "per-user", "time"}, LookupHeldout, PerUser or ByTime, optional
        By default "lookup-heldout", or "per-user" for a table.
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
