"""Refusing work that cannot fit in memory, before it starts."""

from collections.abc import Callable

from gossamer.errors import GossamerError
from gossamer.limits import memory_left


def available() -> float:
    """Return the bytes that this process can still take."""
    import psutil

    return float(min(psutil.virtual_memory().available, memory_left()))


def require_free(size: float) -> None:
    """Refuse a file whose declared size, in bytes, cannot fit."""
    if size > available():
        raise GossamerError(f"its declared size needs {size / 1e9:,.0f} GB, more than is free.")


def require_memory(need: Callable[[int], float], rank: int, alternative: str = "") -> None:
    """Refuse a `rank` whose `need` in bytes is too great, and name the highest that would fit."""
    if need(rank) < 2**26 or need(rank) <= (free := available()):
        return
    low, high = 0, rank
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if need(middle) <= 0.9 * free else (low, middle)
    advice = f"Use rank={low} or less" if low else "No rank would fit: sample the users"
    raise GossamerError(
        f"A fit at rank {rank} needs about {need(rank) / 1e9:,.1f} GB of memory, and "
        f"{free / 1e9:,.1f} GB is free. {advice}{alternative}."
    )
