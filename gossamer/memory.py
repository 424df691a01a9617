"""Refusing work that cannot fit in memory, before it starts."""

from bisect import bisect_right
from collections.abc import Callable

from gossamer.errors import GossamerError
from gossamer.limits import memory_left

_ALWAYS_FITS = 2**26  # bytes that are not worth asking the system about
_USABLE_SHARE = 0.9  # of the free memory, for advice that still holds a moment later


def available() -> float:
    """Return the bytes that this process can still take."""
    import psutil

    return float(min(psutil.virtual_memory().available, memory_left()))


def require_memory(need: float, subject: str, advice: str = "") -> None:
    """Refuse a `subject`, such as "This graph", whose `need` in bytes is more than is free."""
    if need > _ALWAYS_FITS and need > (free := available()):
        sizes = f"needs about {need / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB is free"
        raise GossamerError(f"{subject} {sizes}. {advice}".strip())


def require_rank(need: Callable[[int], float], rank: int, alternative: str = "") -> None:
    """Refuse a `rank` whose `need` is too great, and name the highest that would fit."""
    if need(rank) > _ALWAYS_FITS:
        most = bisect_right(range(1, rank), _USABLE_SHARE * available(), key=need)
        advice = f"Use rank={most} or less" if most else "No rank would fit: sample the users"
        require_memory(need(rank), f"A fit at rank {rank}", f"{advice}{alternative}.")
