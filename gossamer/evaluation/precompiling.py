"""Compiling the kernels ahead of their first use, by using every model on a small graph."""

import warnings
from typing import Any

import numpy as np

from gossamer.data import Interactions
from gossamer.errors import GossamerError
from gossamer.estimators import MODELS, VBPCA, Fit, SparseNMF
from gossamer.inference.kernels.compiling import cache_folder
from gossamer.models import simulate
from gossamer.progress import task

# Large enough that a blend learns its combination, and that lists are ranked in panels.
_SIZE: dict[str, Any] = {"size_users": 80, "size_items": 80}


def compile_kernels() -> None:
    """Compile and cache the kernels that fit, predict, recommend, fold in and draw intervals.

    Raises
    ------
    GossamerError
        If no folder can keep them.
    """
    if cache_folder() is None:
        raise GossamerError(
            "The compiled kernels cannot be saved. Set NUMBA_CACHE_DIR to a writable folder."
        )
    votes, ratings = simulate.votes(**_SIZE), simulate.ratings(**_SIZE)
    defaults = [
        (entry.settings, data)
        for data in (votes, ratings, _with_times(ratings.binary()))
        for entry in MODELS
        if data.kind in entry.kinds
    ]
    small: dict[str, Any] = {"rank": 2, "max_sweeps": 2}
    sampled = [
        (VBPCA(**small), votes),
        (VBPCA(**small, likelihood="ordinal"), ratings),
        (SparseNMF(**small), ratings.binary()),
    ]
    cases: list[tuple[Any, Interactions]] = [*defaults, *sampled]
    with warnings.catch_warnings(action="ignore"), task("compiling", len(cases)) as advance:
        for at, (model, data) in enumerate(cases):
            _use(fit := model.fit(data), data)
            if at >= len(defaults):
                fit.similar_items()
                fit.gibbs(draws=4, warmup=1, chains=1)
            advance()


def _with_times(data: Interactions) -> Interactions:
    days = np.random.default_rng(0).integers(100, size=len(data)).astype("datetime64[D]")
    return Interactions.from_frame(data.pairs().assign(time=days), kind=data.kind)


def _use(fit: Fit[Any], data: Interactions) -> None:
    pairs = data.pairs().head()
    fit.predict(pairs)
    fit.recommend()
    fit.recommend(pairs["user"], candidates=pairs)
    fit.fold_in(data.select(data.user_codes == 0)).recommend()
