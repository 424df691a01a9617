"""From a fit's cells to the variables of a sequence, and from its draws back to the cells."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.models.vbpca.imputation.sequence import SequenceSampler, in_order
from gossamer.models.vbpca.imputation.variables import Label, Number, Variable
from gossamer.progress import task
from gossamer.serving.filling import codings_of, dense_cells, persons_of

MOST_ITEMS = 200
"""In a wider table, the factors give the draws. A regression on so many would be slow and vague."""

# Small tables leave the most in doubt and are the cheapest to sweep, so their chains are longest.
_WORK_PER_DRAW, _VARIABLE_WORK, _THIN = 3e7, 5e4, (3, 20)
_ROUNDS, _DRAWS_PER_ROUND = 3, 4  # of the warm-up. The order is chosen anew for each.


def _variables(data: Interactions, cells: Array, gaps: Array) -> list[tuple[Array, Variable]]:
    """Return each column that varies, after the codes of its items."""
    found: list[tuple[Array, Variable]] = []
    for coding in codings_of(data):
        items = data.items.codes(coding.items)
        values, missing = cells[:, items], gaps[:, items[0]]
        if missing.all() or not np.ptp(values[~missing], axis=0).any():
            continue
        if coding.split:
            labels = np.where(missing | values.any(axis=1), values.argmax(axis=1), len(items))
            found.append((items, Label(labels, missing, len(items))))
        else:
            found.append((items, Number(values[:, 0], missing)))
    return found


def _rows(scorer: Any) -> tuple[Array, Array, Array]:
    """Return a scorer's cells with their best guesses, a mask of those, and any persons' ids."""
    gaps = np.isnan(cells := dense_cells(scorer.seen))
    cells[gaps] = scorer.prediction(*np.nonzero(gaps)).fills()
    return cells, gaps, persons_of(scorer.seen)


def _with_training_rows(scorer: Any) -> tuple[Array, Array, Array]:
    """Put after a fold-in's rows the training rows that are not among them."""
    own = _rows(scorer)
    if scorer.origin is None:
        return own
    cells, gaps, persons = map(np.concatenate, zip(own, _rows(scorer.origin), strict=True))
    keys = pd.util.hash_pandas_object(pd.DataFrame(np.where(gaps, np.nan, cells)), index=False)
    new, old = keys[: len(own[0])], keys[len(own[0]) :]
    # Each of the new rows accounts for one like training row.
    again = old.groupby(old).cumcount() < old.map(new.value_counts())
    kept = np.append(np.ones(len(new), bool), ~again)
    return cells[kept], gaps[kept], persons[kept]


def drawn_tables(scorer: Any, count: int, seed: int) -> Iterator[Array]:
    """Yield the cells of a VBPCA scorer's `seen`, each time with new draws in the gaps."""
    cells, gaps, persons = _with_training_rows(scorer)
    rng, found = np.random.default_rng(seed), _variables(scorer.seen, cells, gaps)
    person = pd.factorize(persons)[0]
    panel, alone = person.max() >= 0, person < 0
    person[alone] = person.max() + 1 + np.arange(alone.sum())
    work = len(found) * (_VARIABLE_WORK + cells.size)
    thin = int(np.clip(_WORK_PER_DRAW / work, *_THIN)) if found else 0
    variables = [one for _, one in found]
    numbers = [one for one in variables if isinstance(one, Number) and one.curved]
    with task("imputing", _ROUNDS * _DRAWS_PER_ROUND + count) as advance:

        def step() -> list[Array]:
            for _ in range(thin):
                sampler.sweep()
            advance()
            return [one.values.copy() for one in numbers]

        early = []
        for _ in range(_ROUNDS if found else 0):
            sampler = SequenceSampler(in_order(variables), person if panel else None, rng)
            early += [step() for _ in range(_DRAWS_PER_ROUND)]
        for number, *draws in zip(numbers, *early, strict=True):
            number.limit_tails(np.median(draws, axis=0))
        for _ in range(count):
            step()
            for items, one in found:
                values = one.values[:, None]
                cells[:, items] = values == range(len(items)) if isinstance(one, Label) else values
            yield cells
