"""The result of a forecast."""

from dataclasses import dataclass
from html import escape
from typing import Any

import pandas as pd


@dataclass(frozen=True)
class Estimate:
    """A count as it is `now`, its forecast `mean`, and a 90% interval from `low` to `high`."""

    now: int
    mean: float
    low: float
    high: float


@dataclass(frozen=True, eq=False, repr=False)
class Forecast:
    """The graph after growth. Only vertices with an edge are counted.

    Attributes
    ----------
    user_growth, item_growth : float
    users, items, edges : Estimate
    user_degrees, item_degrees : pandas.DataFrame
        The vertices `now`, and their forecast `mean`, in bins that begin at `degree_from`.
    curve : pandas.DataFrame
        The way there: `user_growth`, `item_growth`, `count` ("users", "items" or "edges"), `mean`,
        `low` and `high`.
    caution : str or None
        What to know if the data was filtered by degree, or if sigma moves under p-sampling.
    """

    user_growth: float
    item_growth: float
    users: Estimate
    items: Estimate
    edges: Estimate
    user_degrees: pd.DataFrame
    item_degrees: pd.DataFrame
    curve: pd.DataFrame
    caution: str | None

    @property
    def counts(self) -> dict[str, Estimate]:
        return {"users": self.users, "items": self.items, "edges": self.edges}

    @property
    def scenario(self) -> str:
        """The growth in words, such as "5 times the users"."""
        growths = ("users", self.user_growth), ("items", self.item_growth)
        parts = [f"{growth:g} times the {name}" for name, growth in growths if growth != 1]
        return " and ".join(parts) or "no growth"

    def to_dict(self) -> dict[str, Any]:
        """Return the counts and the degree histograms, ready for JSON."""
        return {
            "user_growth": self.user_growth,
            "item_growth": self.item_growth,
            **{name: dict(vars(estimate)) for name, estimate in self.counts.items()},
            "caution": self.caution,
            "user_degrees": self.user_degrees.to_dict("list"),
            "item_degrees": self.item_degrees.to_dict("list"),
        }

    def _readable(self) -> pd.DataFrame:
        rows = {
            name: (f"{count.now:,}", f"{count.mean:,.0f}", f"{count.low:,.0f} to {count.high:,.0f}")
            for name, count in self.counts.items()
        }
        for name, degrees in (("users", self.user_degrees), ("items", self.item_degrees)):
            now, then = (degrees[when].iloc[0] / degrees[when].sum() for when in ("now", "mean"))
            rows[f"{name} of degree 1"] = f"{now:.1%}", f"{then:.1%}", ""
        return pd.DataFrame.from_dict(rows, "index", columns=["now", "forecast", "90% interval"])

    def __repr__(self) -> str:
        table = self._readable().to_string(col_space=11)
        return f"With {self.scenario}:\n{table}\n{self.caution or ''}".rstrip()

    def _repr_html_(self) -> str:
        caution = f"<p>{escape(self.caution)}</p>" if self.caution else ""
        return f"<p>With {self.scenario}:</p>{self._readable().to_html(border=0)}{caution}"
