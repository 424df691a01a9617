"""What the predictive checks share: the rule for a misfit, the verdict, and the tree for ArviZ."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np
import pandas as pd

from gossamer.arrays import Array, DataTree
from gossamer.printing import Printable

_SURPRISE = 0.05


class CheckedSide(Protocol):
    """The histogram of the users, or of the items, beside those of replicates of the data."""

    @property
    def distance(self) -> float:
        """How far the observed histogram lies from the replicates' mean."""

    @property
    def tail(self) -> float:
        """The share of replicates that lie further from it."""

    def worst_gap(self, name: str) -> str:
        """Describe the bin that fits worst. `name` is "user" or "item"."""


def misfits(side: CheckedSide, tolerance: float) -> bool:
    """With enough data, chance explains no gap at all. So a gap must also be a wide one."""
    return side.distance > tolerance and side.tail < _SURPRISE


class PredictiveCheck(Printable):
    """A side fails if its `distance` is above `tolerance`, and beyond that of 95% of the draws."""

    if TYPE_CHECKING:  # a field of one check, and a property of the other

        @property
        def sides(self) -> Mapping[str, CheckedSide]: ...

    @property
    @abstractmethod
    def tolerance(self) -> float: ...

    @property
    @abstractmethod
    def _too_little_data(self) -> bool: ...

    @abstractmethod
    def _claim(self, failed: list[str]) -> tuple[str, str]:
        """Return the verb and the object of the verdict, given the sides that failed."""

    def fails(self, side: CheckedSide) -> bool:
        return misfits(side, self.tolerance)

    @property
    def passed(self) -> bool:
        return not any(map(self.fails, self.sides.values()))

    @property
    def verdict(self) -> str:
        """The result in one line."""
        failed = [name for name, side in self.sides.items() if self.fails(side)]
        verb, what = self._claim(failed)
        if failed:
            gaps = "; ".join(self.sides[name].worst_gap(name) for name in failed)
            return f"The model does not {verb} {what}: {gaps}."
        gaps = ", ".join(f"{side.distance:.3f} for {name}s" for name, side in self.sides.items())
        if self._too_little_data:
            return f"No misfit shows, but so little data could hardly show one (distance {gaps})."
        wide = any(side.distance > self.tolerance for side in self.sides.values())
        return f"The model {verb}s {what}{', to within chance' * wide} (distance {gaps})."

    def _blocks(self) -> Iterable[str | pd.DataFrame]:
        return [self.verdict]

    def _tree(
        self,
        variables: dict[str, tuple[tuple[str, ...], Any, Array]],
        coordinates: dict[str, Array],
        **facts: str,
    ) -> DataTree:
        """Return a tree for ArviZ, given each variable's axes, its observed value and its draws."""
        import xarray as xr

        observed, drawn = {}, {}
        for name, (axes, value, draws) in variables.items():
            observed[name], drawn[name] = (axes, value), (("chain", "draw", *axes), draws[None])
        numbers = {"chain": np.arange(1), "draw": np.arange(len(draws))}
        groups = {
            "/": xr.Dataset(attrs=facts | {"verdict": self.verdict}),
            "observed_data": xr.Dataset(observed, coordinates),
            "posterior_predictive": xr.Dataset(drawn, coordinates | numbers),
        }
        return xr.DataTree.from_dict(groups)
