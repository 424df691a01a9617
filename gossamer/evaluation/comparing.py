"""Comparing models on one split."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.data.events import as_dates
from gossamer.data.schema import VALUED_KINDS
from gossamer.data.splits import PROTOCOLS, ByTime, LookupHeldout, PerUser, Split
from gossamer.errors import GossamerError, TooLittleDataError, require_choice, require_count
from gossamer.estimators import MODELS, Fit
from gossamer.evaluation.scoring import (
    Model,
    Scores,
    pooled,
    score_lists,
    score_values,
    standard_error,
)
from gossamer.inference.inputs import as_interactions
from gossamer.metrics import METRICS
from gossamer.progress import task
from gossamer.serving.scorer import ItemCache

Models = Mapping[str, Model] | Sequence[Model] | None
Protocol = str | LookupHeldout | PerUser | ByTime | Split | None


def default_models(kind: str, timed: bool = False) -> dict[str, Model]:
    """Return the models that suit a kind of data, and its baselines; with times, also theirs."""
    suited = (entry for entry in MODELS if kind in entry.kinds and (timed or not entry.timed))
    return {entry.label: entry.settings for entry in suited}


@dataclass(frozen=True, eq=False)
class Result:
    """One model's `fit` to the training part, its `scores`, and the seconds that each took."""

    fit: Any
    scores: Scores
    fit_seconds: float
    score_seconds: float


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Several models' results on one split.

    Attributes
    ----------
    protocol : str
    split : Split
    heldout : Interactions
        The edges that were scored.
    unscored : dict
        What could not be scored, counted by cause.
    n : int
        The length of the ranked lists.
    results : dict of Result
    fit_seconds : float
        Of all the fits.
    folds : tuple of Comparison
        By time, one for each period. The scores are their means, and the split, the fits and
        `by_degree` are the last one's.
    """

    protocol: str
    split: Split
    heldout: Interactions
    unscored: dict[str, int]
    n: int
    results: dict[str, Result]
    fit_seconds: float
    folds: tuple["Comparison", ...] = ()

    @property
    def by_period(self) -> pd.DataFrame:
        """By time, each model's `metric` in each period, which is named by its cutoff."""
        timed = [fold for fold in self.folds if fold.split.cutoff is not None]
        cutoffs = pd.Index(as_dates([fold.split.cutoff for fold in timed]), name="cutoff")
        return pd.DataFrame([fold.table[self.metric] for fold in timed], cutoffs, self.table.index)

    @property
    def metric(self) -> str:
        """The metric that orders the models: "error", "rmse" or "ndcg"."""
        return next(iter(next(iter(self.results.values())).scores.values))

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each model, the best first.

        A column that ends in `_se` is a standard error over users. `difference` is the gap to the
        best model in `metric`, and its standard error is paired.
        """
        metric, rows = self.metric, {}
        sign = -1 if METRICS[metric].higher_is_better else 1
        names = sorted(
            self.results, key=lambda name: sign * self.results[name].scores.values[metric]
        )
        best = self.results[names[0]].scores
        for name in names:
            result = self.results[name]
            scores, row = result.scores, {}
            for key, value in scores.values.items():
                row[key] = value
                if key in scores.influences:
                    row[f"{key}_se"] = standard_error(scores.influences[key])
            rows[name] = row | {
                "difference": scores.values[metric] - best.values[metric],
                "difference_se": standard_error(
                    scores.influences[metric] - best.influences[metric]
                ),
                "fit_seconds": result.fit_seconds,
                "score_seconds": result.score_seconds,
            }
        table = pd.DataFrame(list(rows.values()), pd.Index(names, name="model"))
        last = ["difference", "difference_se", "fit_seconds", "score_seconds"]
        table = table[[*table.columns.drop(last), *last]]
        table.attrs = {"protocol": self.protocol, "unscored": self.unscored}
        return table

    @cached_property
    def by_degree(self) -> pd.DataFrame:
        """Each model's score for the edges of users, and of items, with few or many known edges.

        The `score` is the error, the RMSE, or the share of the heldout edges that were listed.
        """
        split, heldout = self.split, self.heldout
        history = split.train if split.lookup is None else split.lookup
        user_degrees = np.append(history.user_degrees, 0)[history.users.codes(heldout.users)]
        item_degrees = np.append(split.train.item_degrees, 0)[
            split.train.items.codes(heldout.items)
        ]
        sides = {"user": user_degrees[heldout.user_codes], "item": item_degrees[heldout.item_codes]}
        rows = []
        for side, degrees in sides.items():
            bins = _degree_bins(degrees)
            counts = np.bincount(bins)
            for name in self.table.index:
                sums = np.bincount(bins, self.results[name].scores.losses)
                for at in np.flatnonzero(counts):
                    score = (sums[at] / counts[at]) ** METRICS[self.metric].power
                    rows.append((name, side, 4**at // 4, 4**at - 1, counts[at], score))
        columns = ["model", "side", "least_degree", "most_degree", "edges", "score"]
        return pd.DataFrame(rows, columns=columns)

    def describe(self) -> str:
        """Say how the data was split, and what could not be scored."""
        heldout, counts = self.heldout, {key: n for key, n in self.unscored.items() if n}
        text = (
            f"Protocol {self.protocol}: fitted on {len(self.split.train):,} edges, and scored on "
            f"{len(heldout):,} edges of {heldout.n_users:,} users."
        )
        if self.split.cutoff is not None:
            return self._describe_periods()
        if cold := counts.pop("edges_scored_from_the_prior", 0):
            text += f" {cold:,} of them have a user or item that train lacks."
        causes = "; ".join(f"{key.replace('_', ' ')}: {count:,}" for key, count in counts.items())
        return f"{text}\nNot scored: {causes or 'nothing'}."

    def _describe_periods(self) -> str:
        cutoffs, counts = self.by_period.index, self.unscored
        scored = sum(len(fold.heldout) for fold in self.folds)
        lists = "have no list to score", "count as misses"
        users, items = lists if self.heldout.implicit else ("are scored from the prior",) * 2
        dates = " or ".join(cutoffs.strftime("%F"))
        return (
            f"Protocol {self.protocol}: fitted on all before {dates}, and scored on {scored:,} "
            f"edges of the period after.\n{counts['new_users']:,} new users, with "
            f"{counts['edges_of_new_users']:,} edges, {users}. {counts['new_items']:,} new items, "
            f"with {counts['edges_to_new_items']:,} edges, {items}."
        )

    def __repr__(self) -> str:
        return f"{self.describe()}\n{self.table.round(4)}"

    def _repr_html_(self) -> str:
        return paragraphs(self.describe()) + str(self.table.round(4).to_html(border=0, na_rep="-"))


def paragraphs(text: str) -> str:
    """Return lines of text as HTML."""
    return "".join(f"<p>{escape(line)}</p>" for line in text.splitlines() if line)


def _degree_bins(degrees: Array) -> Array:
    """Return 0 for degree 0, 1 for 1 to 3, 2 for 4 to 15, and so on."""
    return np.asarray((np.frexp(degrees)[1] + 1) // 2)


def _named(models: Models, train: Interactions) -> dict[str, Model]:
    kind = train.kind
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


def _splits(data: Any, protocol: Protocol, seed: int) -> tuple[str, Iterable[Split]]:
    given = data if isinstance(data, Split) else protocol or LookupHeldout.name
    if isinstance(given, Split):
        return "given split", [given]
    if isinstance(given, str):
        require_choice("protocol", given, list(PROTOCOLS))
        given = PROTOCOLS[given]()
    data = as_interactions(data)
    if isinstance(given, ByTime):
        return given.name, given.splits(data)
    return given.name, [given.split(data, seed)]


def comparison(
    data: Any, models: Models = None, protocol: Protocol = None, seed: int = 0, n: int = 20
) -> Comparison:
    """Do as `compare`, and keep the fits, their predictions and the scores by degree too."""
    require_count("n", n)
    name, splits = _splits(data, protocol, seed)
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
    return replace(
        fold, results={name: replace(one, fit=None) for name, one in fold.results.items()}
    )


def _pooled(folds: list[Comparison]) -> Comparison:
    """Return the last fold, with the mean scores and the summed seconds and counts of all."""
    results, users = {}, [fold.heldout.users for fold in folds]
    for name, last in folds[-1].results.items():
        all_folds = [fold.results[name] for fold in folds]
        fitting, scoring = np.sum(
            [(one.fit_seconds, one.score_seconds) for one in all_folds], axis=0
        )
        scores = pooled([one.scores for one in all_folds], users) if len(folds) > 1 else last.scores
        results[name] = Result(last.fit, scores, float(fitting), float(scoring))
    unscored = {key: sum(fold.unscored[key] for fold in folds) for key in folds[-1].unscored}
    seconds = sum(fold.fit_seconds for fold in folds)
    return replace(
        folds[-1], results=results, unscored=unscored, fit_seconds=seconds, folds=tuple(folds)
    )


def _compared(name: str, split: Split, models: Models, seed: int, n: int) -> Comparison:
    train, (heldout, unscored) = split.train, split.scorable()
    named = _named(models, train)
    if not len(heldout) or not len(train.without_passes()):
        other = ' Try the protocol "per-user".' if name == LookupHeldout.name else ""
        raise TooLittleDataError(
            f"There is too little data to evaluate: the split leaves {len(train):,} edges to fit "
            f"and {len(heldout):,} that can be scored.{other}"
        )
    results: dict[str, Result] = {}
    fitting = 0.0
    for label, model in named.items():
        with task(label):
            started = time.perf_counter()
            fit = model.fit(train, seed=seed)
            began = time.perf_counter()
            fit_seconds = began - started
            fitting += fit_seconds
            asked = fit
            if isinstance(fit, Fit):  # so that what scoring caches does not stay with the fit
                asked = replace(fit, scorer=replace(fit.scorer, cache=ItemCache()))
            if split.lookup is not None:
                hidden = None if split.candidates is None else split.candidates.values
                asked = asked.fold_in(split.lookup, hidden)
            if train.implicit:
                catalogue = len(train.items if split.candidates is None else split.candidates)
                scores = score_lists(asked, heldout, split.candidates, catalogue, n)
            else:
                scores = score_values(asked, heldout)
            results[label] = Result(fit, scores, fit_seconds, time.perf_counter() - began)
    return Comparison(name, split, heldout, unscored, n, results, fitting)


def compare(
    data: Any, models: Models = None, protocol: Protocol = None, seed: int = 0, n: int = 20
) -> pd.DataFrame:
    """Fit models to one part of the data, and score them on another.

    Votes and ratings are scored by their predicted values, and counts and binary data by ranking.

    Parameters
    ----------
    data : Interactions, or a Split
    models : dict or list of models, optional
        By default, those that suit the data, and the baselines. See `Model` for one of your own.
    protocol : {"lookup-heldout", "per-user", "time"}, LookupHeldout, PerUser or ByTime, optional
        By default "lookup-heldout".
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
