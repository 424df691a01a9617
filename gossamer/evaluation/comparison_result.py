"""The result of comparing models: its tables, and how it describes itself."""

from dataclasses import dataclass
from functools import cached_property
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.data.events import as_dates
from gossamer.data.splits import Split
from gossamer.evaluation.scoring import (
    Scores,
    standard_error,
)
from gossamer.metrics import METRICS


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
