"""What was trending at any moment of a dated log."""

from functools import cached_property

import numpy as np

from gossamer.arrays import Array

WINDOWS, _LEAST_EVENTS = np.array([0.002, 0.01, 0.1]), 50  # as shares of the log's events
_MOMENTS = 256


class Trends:
    """The items' shares of the events in each of some windows that end at a moment."""

    def __init__(self, item: Array, time: Array, weights: Array, n_items: int) -> None:
        order = time.argsort(kind="stable")
        order = order[np.random.default_rng(0).random(len(order)) < weights[order]]
        self._items, self._times, self._count = item[order], time[order], n_items
        self._lengths = np.maximum(WINDOWS * len(order), _LEAST_EVENTS).astype(int)
        self.ends = np.linspace(0, len(order), _MOMENTS).astype(int)

    @cached_property
    def _keys(self) -> Array:
        return np.sort(
            self._items.astype(np.int64) * len(self._items) + np.arange(len(self._items))
        )

    def moments(self, now: Array) -> Array:
        """Return the last of the `ends` that is before each time."""
        return np.asarray(self.ends.searchsorted(self._times.searchsorted(now), "right") - 1)

    def mixture(self, end: int) -> Array:
        """Return each item's mean share over the windows of the first `end` events."""
        windows = [self._items[max(end - length, 0) : end] for length in self._lengths]
        weights = np.concatenate([np.ones(len(one)) / max(len(one), 1) for one in windows])
        return np.bincount(np.concatenate(windows), weights, self._count) / len(windows)

    def shares(self, now: Array, item: Array) -> list[Array]:
        """Return each item's share of each window that ends at its time."""
        last, base = self._times.searchsorted(now), item.astype(np.int64) * len(self._items)
        total, firsts = (
            self._keys.searchsorted(base + last),
            np.maximum(last - self._lengths[:, None], 0),
        )
        return list((total - self._keys.searchsorted(base + firsts)) / np.maximum(last - firsts, 1))
