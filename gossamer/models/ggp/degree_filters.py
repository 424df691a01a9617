"""Recognising degrees that were cut from below or capped from above.

In any exchangeable graph a degree is a mixture of Poissons, and such a histogram cannot bend more
sharply than a single Poisson does. A filter leaves a cliff that does.
"""

import numpy as np

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.models.ggp.degrees import Histogram

FEW_VERTICES = 30
_MOST_DEGREE = 2**16


def _bends(counts: Array, width: int, max_degree: float) -> tuple[Array, Array, Array]:
    """Find the windows of degrees that stand above their two neighbours by more than chance.

    Returns each one's first degree, its vertices, and those of the next window.
    """
    under = np.append(0, np.cumsum(np.pad(counts, (0, 2 * width))))
    first = np.arange(max(width + 1, width**2 // 2), int(min(len(counts) - 1, max_degree / 2)) + 1)
    below, at, above = (
        under[first + (k + 1) * width] - under[first + k * width] for k in (-1, 0, 1)
    )
    # A count's root has a standard error of 0.5. Higher degrees offer more windows to chance.
    slack = 1 + np.log10(first) / 10
    outer = (np.sqrt(below + 0.25) + slack) * (np.sqrt(above + 0.25) + slack)
    allowed = np.exp(width**2 / ((first - 0.5) * (1 - first / max_degree)))
    sharp = np.maximum(np.sqrt(at) - slack, 0) ** 4 > allowed * outer**2
    return first[sharp], at[sharp], above[sharp]


def filtering(histogram: Histogram, name: str, max_degree: float = np.inf) -> str | None:
    """Say how a side's degrees were filtered, or return None.

    Parameters
    ----------
    histogram : Histogram
    name : {"user", "item"}
    max_degree : float
        The greatest possible degree. Towards it, degrees pile up without any filter.
    """
    most, scanned = int(histogram.events[-1]), histogram.events < _MOST_DEGREE
    if len(histogram.events) == 1:
        alike = histogram.vertices[0] >= FEW_VERTICES and most <= max_degree / 2
        return f"every {name} has degree {most:,}" if alike else None
    counts = np.bincount(histogram.events[scanned].astype(int), histogram.vertices[scanned], 2)
    cut, capped = 0, False
    for width in 2 ** np.arange(int(np.log2(2 * len(counts)) / 2) + 1):
        first, at, above = _bends(counts, int(width), max_degree)
        capped |= bool((first + width > most).any())
        # A heap at a round number is sharp too, but leaves the lowest degrees in place.
        cuts = first[(counts[1] < at / width / 4) & (above > at / 4) & (first <= max_degree / 8)]
        cut = cut or (int(cuts[0]) if len(cuts) else 0)
    findings = [f"no {name} has a degree above {most:,}"] if capped else []
    if cut:
        rise = counts[cut : 2 * cut]
        cut += int(np.argmax(rise >= rise.max() / 2))
        about = "about " if histogram.events[0] < cut else ""
        findings.insert(0, f"{name}s with a degree below {about}{cut:,} are missing")
    return ", and ".join(findings) or None


def filters(data: Interactions) -> dict[str, str | None]:
    """Return the `filtering` of the "user" degrees, and of the "item" degrees."""

    def side(name: str, own: Array, other: Array) -> str | None:
        # Several vertices can be complete only on the other side's vertices that several meet.
        max_degree = max(int(np.count_nonzero(other > 1)), len(other) / 8)
        return filtering(Histogram.of(own), name, max_degree)

    users, items = data.user_degrees, data.item_degrees
    return {"user": side("user", users, items), "item": side("item", items, users)}
