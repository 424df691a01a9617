"""The test for sparsity: sigma for each side, a verdict, and the density under p-sampling."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import ndtri

from gossamer.data import DataLike
from gossamer.errors import require_fraction
from gossamer.inference.inputs import training_data
from gossamer.inference.shards import Local
from gossamer.models.ggp.bursts import bursty
from gossamer.models.ggp.degree_filters import FEW_VERTICES, filtering, filters
from gossamer.models.ggp.degree_law import SIGMA_RANGE, DegreeLaw, likelihood_of
from gossamer.models.ggp.degrees import Histogram
from gossamer.printing import Printable

Verdict = Literal["sparse", "dense", "undecided"]
_SHARES = np.geomspace(0.01, 1, 21)


@dataclass(frozen=True)
class SideSparsity:
    """Whether one side has ever more vertices as the other side grows.

    Attributes
    ----------
    sigma, low, high : float
        The estimate and its interval. Above 0, this side's vertices grow as the other side's size
        to the power sigma. Below 0, they level off.
    verdict : {"sparse", "dense", "undecided"}
    reason : str
        The verdict's grounds, in plain words.
    filtered : bool
        Whether this side was cut or capped by degree. If so, `sigma` describes the filter.
    drift : float
        How far sigma moves beyond chance in p-samples of the other side, where the model says that
        it stays. Each end of the interval has been moved out by this much.
    """

    sigma: float
    low: float
    high: float
    verdict: Verdict
    reason: str
    filtered: bool = False
    drift: float = 0.0


@dataclass(frozen=True, eq=False, repr=False)
class Sparsity(Printable):
    """The result of `sparsity`.

    Attributes
    ----------
    users, items : SideSparsity
    density : pandas.DataFrame
        For each share `p`, the edges over users times items that are expected when that share is
        kept of the users (`users_sampled`), or of the items (`items_sampled`).
    level : float
        Of the intervals.
    likelihood : {"counts", "binary"}
        Whether sigma rests on each vertex's events, or on its edges.
    """

    users: SideSparsity
    items: SideSparsity
    density: pd.DataFrame
    level: float
    likelihood: Literal["counts", "binary"]

    @property
    def filtered(self) -> bool:
        return self.users.filtered or self.items.filtered

    @property
    def lines(self) -> list[str]:
        """A sentence or two for each side."""
        lines = []
        for name, side in (("Users", self.users), ("Items", self.items)):
            digits = 3 if side.high - side.low < 0.05 else 2
            ends = f"{side.low:.{digits}f} to {side.high:.{digits}f}"
            figures = f" (sigma {side.sigma:.{digits}f}, {100 * self.level:g}% interval {ends})"
            lines.append(f"{name}: {side.verdict}{'' if side.filtered else figures}. {side.reason}")
        return lines

    def to_dict(self) -> dict[str, Any]:
        """Return everything, ready for JSON."""
        return {
            "users": dict(vars(self.users)),
            "items": dict(vars(self.items)),
            "filtered": self.filtered,
            "level": self.level,
            "likelihood": self.likelihood,
            "density": self.density.to_dict("list"),
        }

    def _blocks(self) -> list[str]:
        return self.lines


def sparsity(data: DataLike, *, level: float = 0.9) -> Sparsity:
    """Test whether the users, and the items, are sparse in the graphex sense.

    Sigma is fitted to each side's degree histogram, and again to the histograms that p-samples
    are expected to have. Where those disagree, the interval is wider. Nothing is random.

    Parameters
    ----------
    data : Interactions, or anything that they can be read from
        Of votes and ratings, only who met what is used.
    level : float
        Of the intervals. A side is sparse if its interval lies above 0, and dense if below.
    """
    require_fraction("level", level)
    data = training_data(data, 0, "events")
    degrees = Histogram.of(data.user_degrees), Histogram.of(data.item_degrees)
    counted = data.kind == "counts" and data.values.max() > 1 and not bursty(Local(data))
    totals = [Histogram.of(data.matrix.sum(axis)) for axis in (1, 0)] if counted else degrees
    names = "user", "item"
    # A filter may have counted edges, or events.
    found = [
        by_edges or (filtering(total, name) if counted else None)
        for total, (name, by_edges) in zip(totals, filters(data).items(), strict=True)
    ]
    sides = []
    for own, other in ((0, 1), (1, 0)):
        law = likelihood_of(totals[own], totals[other], not counted).fit()
        side = _judged(law, level, names[own], names[other])
        if found[own]:
            reason = f"The data was filtered: {found[own]}. That hides the evidence."
            side = replace(side, verdict="undecided", reason=reason, filtered=True)
        elif min(data.n_users, data.n_items) < FEW_VERTICES:
            reason = f"The test needs at least {FEW_VERTICES} users and {FEW_VERTICES} items."
            side = replace(side, verdict="undecided", reason=reason)
        elif found[other] and side.verdict == "dense":
            reason = "They look dense, but the data was filtered, which can have that effect."
            side = replace(side, verdict="undecided", reason=reason)
        sides.append(side)
    density = {
        "p": _SHARES,
        # A ratio of expectations passes 1 where a sample is expected to have under one vertex.
        "users_sampled": np.minimum(len(data) / data.n_users / degrees[1].surviving(_SHARES), 1),
        "items_sampled": np.minimum(len(data) / data.n_items / degrees[0].surviving(_SHARES), 1),
    }
    likelihood: Literal["counts", "binary"] = "counts" if counted else "binary"
    return Sparsity(sides[0], sides[1], pd.DataFrame(density), level, likelihood)


def _judged(law: DegreeLaw, level: float, own: str, other: str) -> SideSparsity:
    (sigma, low, high), drift = law.interval(ndtri(0.5 + level / 2)), law.drift()
    # A sigma that moves as the data shrinks may move the other way as it grows.
    low, high = np.clip([low - drift.size, high + drift.size], *SIGMA_RANGE).tolist()
    verdict: Verdict
    if low > 0:
        verdict, reason = "sparse", f"New {own}s keep appearing as {other}s are added."
    elif high < 0:
        verdict, reason = "dense", f"The number of {own}s levels off as {other}s are added."
    else:
        verdict, reason = "undecided", "The interval includes 0."
    reason = f"{reason} {drift.remark(other)}".rstrip()
    return SideSparsity(sigma, low, high, verdict, reason, drift=drift.size)
