"""Caps on how many items of one category a list may hold."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Ids, Interactions
from gossamer.errors import GossamerError, require_choice, require_count
from gossamer.io import read_attributes
from gossamer.serving.encodings import split_labels
from gossamer.serving.lookup import matching_codes
from gossamer.serving.scorer import ItemCache

CapLike: TypeAlias = tuple[Any, int] | tuple[Any, str, int]


class Cap(NamedTuple):
    """Each item's `categories`, and the `most` items of one that a list may hold."""

    categories: list[list[str]]
    most: int
    longest: int  # no list can be longer

    @classmethod
    def read(cls, cap: CapLike, seen: Interactions, cache: ItemCache) -> "Cap":
        """Read the argument of `Fit.recommend`."""
        if not isinstance(cap, tuple | list) or len(cap) not in (2, 3):
            raise GossamerError('cap is a covariate and a number, such as ("category", 2).')
        *by, most = cap
        require_count("The cap", most)
        if len(by) == 2 or not isinstance(by[0], str):
            return cls.of(_column(seen, *by), seen.items, most)
        if (kept := seen.ledger.covariates[1]) is None:
            raise GossamerError(
                f"The fit has no item covariates. Give a table that has {by[0]!r}: "
                f"cap=(table, {by[0]!r}, {most}), or --item-covariates FILE."
            )
        name = by[0]
        require_choice("The cap's covariate", name, list(kept.columns))
        return cache.once(
            ("cap", name, most), lambda: cls.of(kept.to_frame()[name], seen.items, most)
        )

    @classmethod
    def of(cls, column: pd.Series, items: Ids, most: int) -> "Cap":
        """Take a column that is indexed by item. "a|b" or "a, b" is in both, and a gap in none."""
        column = column.set_axis(matching_codes(items, column.index, "items of the cap")).dropna()
        rows, labels = split_labels(column := column[column.index >= 0], "tags")
        categories: list[list[str]] = [[] for _ in range(len(items))]
        for item, label in set(zip(column.index[rows], labels.to_pylist(), strict=True)):
            categories[item].append(label)
        sizes = Counter(label for own in categories for label in own).values()
        return cls(categories, most, categories.count([]) + sum(min(size, most) for size in sizes))

    def places(self, codes: Array, n: int) -> list[int]:
        """Go down a ranking, and return the first `n` places whose categories all have room."""
        taken: Counter[str] = Counter()
        full: set[str] = set()
        places: list[int] = []
        for place, item in enumerate(codes.tolist()):
            if full.isdisjoint(own := self.categories[item]):
                places.append(place)
                if len(places) == n:
                    break
                taken.update(own)
                full.update(label for label in own if taken[label] == self.most)
        return places


def _column(seen: Interactions, source: Any, name: str | None = None) -> pd.Series:
    if isinstance(source, pd.Series | Mapping) and name is None:
        source = pd.Series(source).rename("category").rename_axis("item").reset_index()
    table = read_attributes(
        source, "item", seen.items, unique=False, search=True, schema=seen.schema
    )
    name = table.columns[0] if name is None and table.shape[1] == 1 else name
    require_choice("The cap's column, as in (table, column, 2),", name, list(table))
    return table[name]
