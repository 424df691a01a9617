"""The result of comparing models: its tables, and how it describes itself."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions
from gossamer.data.events import as_dates
from gossamer.data.splits import Split
from gossamer.evaluation.scoring import Scores, standard_error
from gossamer.metrics import METRICS
from gossamer.printing import Printable

# The counts in `unscored` that `describe` puts in other words.
_SCORED = "edges_scored_from_the_prior", "new_items", "edges_to_new_items"
_NEW_USERS = (
    "new_users",
    "edges_of_new_users",
    "users_without_history",
    "edges_of_users_without_history",
)


@dataclass(frozen=True, eq=False)
class ModelResult:
    """One model's `fit` to the training part, its `scores`, and the seconds that each took."""

    fit: Any
    scores: Scores
    fit_seconds: float
    score_seconds: float


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Printable):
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
    results : dict of ModelResult
    folds : tuple of Comparison
        By time, one for each period. The scores are their means, and the split, the fits and
        `by_degree` are the last one's.
    new_users : Comparison or None
        The same fits' results for the heldout users who have no history, if there are any.
    """

    protocol: str
    split: Split
    heldout: Interactions
    unscored: dict[str, int]
    n: int
    results: dict[str, ModelResult]
    folds: tuple["Comparison", ...] = ()
    new_users: "Comparison | None" = None

    @property
    def fit_seconds(self) -> float:
        """The time that went into all the fits."""
        return sum(result.fit_seconds for result in self.results.values())

    @property
    def by_period(self) -> pd.DataFrame:
        """By time, each model's `metric` in each period, which is named by its cutoff."""
        timed = {fold.split.cutoff: fold for fold in self.folds if fold.split.cutoff is not None}
        rows = [fold.table[self.metric] for fold in timed.values()]
        return pd.DataFrame(rows, pd.Index(as_dates(list(timed)), name="cutoff"), self.table.index)

    @property
    def metric(self) -> str:
        """The metric that orders the models: "error", "rmse", "scaled_rmse" or "ndcg"."""
        return next(iter(next(iter(self.results.values())).scores.values))

    @property
    def metric_label(self) -> str:
        """That metric as people read it, such as "NDCG@20"."""
        return METRICS[self.metric].heading.format(n=self.n)

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each model, the best first.

        A column that ends in `_se` is a standard error over users. `difference` is the gap to the
        best model in `metric`, and its standard error is paired. `new_users` is the `metric` of
        that group.
        """
        metric, rows = self.metric, {}
        sign = -1 if METRICS[metric].higher_is_better else 1
        main = {name: result.scores.values[metric] for name, result in self.results.items()}
        names = sorted(main, key=lambda name: sign * main[name])
        best = self.results[names[0]].scores
        for name in names:
            result = self.results[name]
            scores, row = result.scores, {}
            for key, value in scores.values.items():
                row[key] = value
                if key in scores.influences:
                    row[f"{key}_se"] = standard_error(scores.influences[key])
            paired = scores.influences[metric] - best.influences[metric]
            rows[name] = row | {
                "difference": scores.values[metric] - best.values[metric],
                "difference_se": standard_error(paired),
                "fit_seconds": result.fit_seconds,
                "score_seconds": result.score_seconds,
            }
        table = pd.DataFrame(list(rows.values()), pd.Index(names, name="model"))
        if self.new_users:
            group = self.new_users.table
            table = table.assign(new_users=group[metric], new_users_se=group[f"{metric}_se"])
        last = ["difference", "difference_se", "fit_seconds", "score_seconds"]
        table = table[[*table.columns.drop(last), *last]]
        table.attrs = {"protocol": self.protocol, "unscored": self.unscored}
        return table

    @cached_property
    def by_degree(self) -> pd.DataFrame:
        """Each model's score for the edges of users, and of items, with few or many known edges.

        The `score` is the error, the RMSE, or the share of the heldout edges that were listed.
        """
        train, heldout = self.split.train, self.heldout
        histories = [train] if self.split.lookup is None else [train, self.split.lookup]
        known = np.sum([_among(h.user_degrees, h.users, heldout.users) for h in histories], axis=0)
        sides = {
            "user": known[heldout.user_codes],
            "item": _among(train.item_degrees, train.items, heldout.items)[heldout.item_codes],
        }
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

    def score_table(self) -> pd.DataFrame:
        """Return the scores as text, with the columns that people read."""
        table, metric = self.table, self.metric
        text = table.map(lambda value: "-" if np.isnan(value) else f"{value:.4f}")
        shown = text[[name for name in (*METRICS, "new_users") if name in table]]
        shown.insert(1, "s.e.", text[f"{metric}_se"])
        seconds = (table["fit_seconds"] + table["score_seconds"]).map("{:.1f}".format)
        headings = {name: one.heading.format(n=self.n) for name, one in METRICS.items()}
        return shown.assign(seconds=seconds).rename(columns=headings | {"new_users": "new users"})

    def winner(self) -> list[str]:
        """Say which model is best, and then whether its lead is more than noise."""
        table, label = self.table, self.metric_label
        if len(table) < 2:
            return []
        (first, best), (second, next_best) = table[self.metric].iloc[:2].items()
        gap, error = abs(next_best - best), table["difference_se"].iloc[1]
        if gap > 2 * error:
            both = f"{best:.4f}, against {next_best:.4f}"
            lead = f"{first} is best: its {label} is {both} for {second}."
        else:
            both = f"{best:.4f} against {next_best:.4f}"
            lead = f"{first} and {second} cannot be told apart: {both} in {label}."
        return [lead, f"The gap has a standard error of {error:.4f}."] if error > 0 else [lead]

    def describe(self) -> str:
        """Say how the data was split, and what could not be scored."""
        folds, counts = self.folds or (self,), {key: n for key, n in self.unscored.items() if n}
        scored = f"scored on {sum(len(fold.heldout) for fold in folds):,} edges of"
        if self.split.cutoff is None:
            fitted, whose = f"{len(self.split.train):,} edges", f"{self.heldout.n_users:,} users"
        else:
            dates = ", ".join(self.by_period.index.strftime("%F"))
            fitted, whose = f"all before each cutoff ({dates})", "the periods after"
        lines = [f"Protocol {self.protocol}: fitted on {fitted}, and {scored} {whose}."]
        if cold := sum(fold._to_new_items() for fold in folds):
            lines[0] += f" {cold:,} of them are to items that train lacks"
            lines[0] += ": a list without them misses." if self.heldout.implicit else "."
        if self.new_users:
            groups = [one.heldout for one in self.new_users.folds or (self.new_users,)]
            users, edges = sum(one.n_users for one in groups), sum(map(len, groups))
            lines.append(
                f"{users:,} new users, with {edges:,} edges, are scored as a group of their own: "
                f'"new users" is their {self.metric_label}.'
            )
        causes = [key for key in counts if key not in _SCORED + _NEW_USERS * bool(self.new_users)]
        listed = "; ".join(f"{key.replace('_', ' ')}: {counts[key]:,}" for key in causes)
        return "\n".join([*lines, f"Not scored: {listed or 'nothing'}."])

    def _to_new_items(self) -> int:
        return int(
            self.heldout.item_degrees[self.split.train.items.codes(self.heldout.items) < 0].sum()
        )

    def _blocks(self) -> list[str | pd.DataFrame]:
        return [self.describe(), self.table.round(4)]


def _among(degrees: Array, known: Ids, wanted: Ids) -> Array:
    """Return the degrees of some ids, and 0 for those that are not `known`."""
    return np.asarray(np.append(degrees, 0)[known.codes(wanted)])


def _degree_bins(degrees: Array) -> Array:
    """Return 0 for degree 0, 1 for 1 to 3, 2 for 4 to 15, and so on."""
    return np.asarray((np.frexp(degrees)[1] + 1) // 2)
