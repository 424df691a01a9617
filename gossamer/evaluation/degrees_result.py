"""The result of a degree check: its statistics, its verdict and its DataTree."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from gossamer.arrays import Array, DataTree
from gossamer.evaluation.checks import PredictiveCheck
from gossamer.models.ggp.degree_filters import FEW_VERTICES
from gossamer.models.ggp.degrees import distance

TOLERANCE = {"replicate": 0.05, "heldout": 0.15}


def _tail(draws: Array, observed: float) -> float:
    """Return the share of draws above `observed`, with ties counted as half."""
    return float(np.mean(draws > observed) + np.mean(draws == observed) / 2)


@dataclass(frozen=True, eq=False)
class SideCheck:
    """The observed and the predicted degrees of one side.

    Attributes
    ----------
    starts : ndarray, shape (bins,)
        The least degree of each bin: 1, 2, 4, ... The last bin is open.
    observed : ndarray, shape (bins,)
    observed_edges : int
    predicted : ndarray, shape (draws, bins)
    predicted_edges : ndarray, shape (draws,)
        The degrees' total. It is drawn apart from `predicted`.
    filtered : str or None
        How the observed degrees were cut or capped, which no exchangeable model describes.
    """

    starts: Array
    observed: Array
    observed_edges: int
    predicted: Array
    predicted_edges: Array
    filtered: str | None

    @property
    def distance(self) -> float:
        """The L1 distance to the mean predicted histogram, over the observed vertices."""
        return float(distance(self.observed, self.predicted.mean(axis=0)))

    @property
    def tail(self) -> float:
        """The share of draws that lie further from the mean histogram than the data does."""
        mean = self.predicted.mean(axis=0)
        gaps = np.abs(self.predicted - mean).sum(axis=1)
        return _tail(gaps, np.abs(self.observed - mean).sum())

    def worst_gap(self, name: str) -> str:
        if self.filtered:
            return f"the data was filtered, and {self.filtered} (distance {self.distance:.2f})"
        mean = self.predicted.mean(axis=0)
        at = int(np.argmax(np.abs(self.observed - mean)))
        least = self.starts[at]
        span = " or more" if at == len(mean) - 1 else f" to {2 * least - 1:,}" if at else ""
        counts = f"{self.observed[at]:,} {name}s have degree {least:,}{span}"
        return f"{counts}, where it expects {mean[at]:,.0f} (distance {self.distance:.2f})"


@dataclass(frozen=True, eq=False, repr=False)
class DegreeCheck(PredictiveCheck):
    """A posterior-predictive check of both sides' degrees.

    A side fails if its `distance` is above `tolerance`, and beyond that of 95% of the draws.

    Attributes
    ----------
    kind : {"replicate", "heldout"}
    users, items : SideCheck
    """

    kind: Literal["replicate", "heldout"]
    users: SideCheck
    items: SideCheck

    _column_width = 10

    @property
    def sides(self) -> dict[str, SideCheck]:
        return {"user": self.users, "item": self.items}

    @property
    def tolerance(self) -> float:
        return TOLERANCE[self.kind]

    @property
    def _too_little_data(self) -> bool:
        return bool(min(side.observed.sum() for side in self.sides.values()) < FEW_VERTICES)

    def _claim(self, failed: list[str]) -> tuple[str, str]:
        what = f"the {' and '.join(failed)} degrees" if failed else "the degrees"
        if self.kind == "replicate":
            return "reproduce", what
        return "predict", f"{what} in the held-out users' graph"

    @cached_property
    def _statistics(self) -> dict[str, tuple[Any, Array]]:
        """Each statistic's observed value, and its draws."""
        found: dict[str, tuple[Any, Array]] = {}
        for name, side in self.sides.items():
            vertices, drawn = side.observed.sum(), side.predicted.sum(axis=1)
            found[f"{name}s"] = vertices, drawn
            shares = side.predicted[:, 0] / np.maximum(drawn, 1)
            found[f"{name}_share_degree_1"] = side.observed[0] / vertices, shares
        if self.kind == "replicate":
            found["edges"] = self.items.observed_edges, self.items.predicted_edges
        else:
            del found["users"]  # the prediction was given them, and the graph's size
        return found

    @property
    def table(self) -> pd.DataFrame:
        """Each statistic: `observed`; the predicted `mean`, and 90% from `low` to `high`; `tail`.

        `tail` is the chance that a draw is above the observed value. Near 0 or 1 it shows a misfit.
        """
        rows = {
            name: (seen, draws.mean(), *np.quantile(draws, [0.05, 0.95]), _tail(draws, seen))
            for name, (seen, draws) in self._statistics.items()
        }
        columns = ["observed", "mean", "low", "high", "tail"]
        return pd.DataFrame.from_dict(rows, "index", float, columns)

    @cached_property
    def datatree(self) -> DataTree:
        """The groups `observed_data` and `posterior_predictive`, for ArviZ."""
        variables: dict[str, Any] = {name: ((), *both) for name, both in self._statistics.items()}
        bins = {}
        for name, side in self.sides.items():
            bins[axis := f"{name}_degree_from"] = side.starts
            variables[f"{name}_degrees"] = (axis,), side.observed, side.predicted
        return self._tree(variables, bins, check=self.kind)

    def to_dict(self) -> dict[str, Any]:
        """Return the verdict, the statistics and the histograms, ready for JSON."""
        sides = {
            f"{name}s": {
                "passed": not self.fails(side),
                "distance": side.distance,
                "tail": side.tail,
                "degree_from": side.starts.tolist(),
                "observed": side.observed.tolist(),
                "predicted": side.predicted.mean(axis=0).tolist(),
            }
            for name, side in self.sides.items()
        }
        head = {"check": self.kind, "passed": self.passed, "verdict": self.verdict}
        statistics = self.table.to_dict("index")
        return {**head, "tolerance": self.tolerance, "statistics": statistics, **sides}

    def _blocks(self) -> list[str | pd.DataFrame]:
        rows = {}
        for name, row in self.table.iterrows():
            form = ".1%" if "share" in name else ",.0f"
            seen, mean, low, high = (format(value, form) for value in row.iloc[:4])
            label = name.replace("_share_degree_1", "s of degree 1")
            rows[label] = seen, mean, f"{low} to {high}", f"{row['tail']:.2f}"
        columns = ["observed", "predicted", "90% interval", "P(above)"]
        return [self.verdict, pd.DataFrame.from_dict(rows, "index", columns=columns)]
