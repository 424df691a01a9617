"""The result of a forecast."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from gossamer.serving.growth import Counts


@dataclass(frozen=True, eq=False, repr=False)
class Forecast(Counts):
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
    user_degrees: pd.DataFrame
    item_degrees: pd.DataFrame
    caution: str | None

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
            **super().to_dict(),
            "caution": self.caution,
            "user_degrees": self.user_degrees.to_dict("list"),
            "item_degrees": self.item_degrees.to_dict("list"),
        }

    def _rows(self) -> dict[str, tuple[str, str, str]]:
        rows = super()._rows()
        for name, degrees in (("users", self.user_degrees), ("items", self.item_degrees)):
            now, then = (degrees[when].iloc[0] / degrees[when].sum() for when in ("now", "mean"))
            rows[f"{name} of degree 1"] = f"{now:.1%}", f"{then:.1%}", ""
        return rows

    def _captions(self) -> tuple[str, str]:
        return f"With {self.scenario}:", self.caution or ""
