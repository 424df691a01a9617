"""Turning a fit into one that holds the draws of its Gibbs chains, and judging chains."""

import warnings
from dataclasses import replace
from typing import TypeVar

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data import Interactions
from gossamer.errors import ConvergenceWarning, GossamerError, require_count
from gossamer.inference.chains import Plan, mixing, split_r_hat
from gossamer.inference.draws import Draws
from gossamer.serving.bayesian.scorer import PosteriorScorer
from gossamer.serving.bayesian.uncertainty import stream
from gossamer.threads import serial_blas

Sampled = TypeVar("Sampled", bound=PosteriorScorer)

MOST_R_HAT = 1.1
"""The usual sign that chains have not mixed."""
# Labels and rotations are not identified, so mixing is judged by the scores of some edges. Among so
# many, the very worst is mostly chance.
_CHECKED_EDGES, _WORST_SHARE = 200, 0.1
_DRAWS, _LEAST_DRAWS, _STORED_BYTES = 100, 10, 2**30
_PATIENCE = 4  # chains that are asked for by name may be this many times as long as others
_LEAST_JUDGED = 8  # draws in a chain, for each half of its halves to have a variance


def _checked_edges(seen: Interactions) -> tuple[Array, Array]:
    edges = np.unique(np.linspace(0, len(seen) - 1, _CHECKED_EDGES).astype(int))
    return seen.user_codes[edges], seen.item_codes[edges]


def _scores(scorer: PosteriorScorer, draws: Draws, user: Array, item: Array) -> Array:
    return scorer.observation.as_score(scorer.terms(draws, user, item)).reshape(*draws.shape, -1)


def edge_scores(scorer: PosteriorScorer, seen: Interactions, samples: Draws) -> Array:
    """Return the scores of edges spread over the data, shape (chains, draws, edges)."""
    return _scores(scorer, samples, *_checked_edges(seen))


def gibbs(
    scorer: Sampled,
    seen: Interactions,
    seed: int,
    chains: int,
    draws: int | None,
    warmup: int | None,
    thin: int | None,
) -> Sampled:
    """Do the work of `BayesianFit.gibbs`."""
    require_count("seed", seed, least=0)
    require_count("chains", chains)
    if scorer.origin:
        raise GossamerError("A fold-in has too few edges to sample. Use the fit that it came from.")
    if not (chain := scorer.chain):
        raise GossamerError('This model has no Gibbs sampler. Use engine="nuts".')
    usual = chain.plan(patience=_PATIENCE)
    room = int(np.clip(_STORED_BYTES // (chains * chain.draw_bytes), _LEAST_DRAWS, _DRAWS))
    # Where few draws can be kept, they are spread over a chain of the usual length.
    spacing = usual.thin * (max(usual.draws // room, 1) if draws is None else 1)
    given = {"warmup": warmup, "draws": draws, "thin": thin}
    given = {name: count for name, count in given.items() if count is not None}
    plan = replace(Plan(chains, usual.warmup, room, spacing), **given)  # type: ignore[arg-type]
    with serial_blas():
        users, items = map(np.arange, scorer.sizes)
        aligned = map(chain.aligned, chain.run(plan, seed))
        samples = Draws.of(aligned, users, items, plan.count, chains)
        samples, guides = chain.matched(samples)
    r_hat = np.inf
    if plan.draws >= _LEAST_JUDGED:
        r_hat = np.quantile(split_r_hat(edge_scores(scorer, seen, samples)), 1 - _WORST_SHARE)
    if not (mixed := bool(r_hat < MOST_R_HAT)):
        warnings.warn(
            f"The Gibbs chains have not mixed: R-hat of a tenth of the scores is {r_hat:.2f} or "
            "more. Raise warmup, draws or thin.",
            ConvergenceWarning,
            stacklevel=3,
        )
    trace = replace(scorer.starts[scorer.best_start][1], converged=mixed)
    sampled = scorer.with_starts([(guide, trace) for guide in guides])
    return replace(sampled, engine="gibbs", samples=samples)


def diagnostics(scorer: PosteriorScorer, seen: Interactions) -> pd.DataFrame:
    """Do the work of `BayesianFit.diagnostics`."""
    if not len(seen) or (scorer.samples is None and not scorer.chain):
        raise GossamerError("This fit has no chains on any edges. Use its sample method first.")
    user, item = _checked_edges(seen)
    count = scorer.chain.plan().count if scorer.samples is None and scorer.chain else 0
    with serial_blas():
        every, length, chains = stream(scorer, count)
        draws = Draws.of(every, user, item, length, chains)
    scores = _scores(scorer, draws, np.arange(len(user)), np.arange(len(item)))
    values = np.dstack([*(row.reshape(draws.shape) for row in draws.hyper.values()), scores])
    r_hat, ess = mixing(values)
    columns = {"mean": values.mean(axis=(0, 1)), "sd": values.std(axis=(0, 1))}
    table = pd.DataFrame(columns | {"r_hat": r_hat, "ess": ess})
    edges, table = table[len(draws.hyper) :], table[: len(draws.hyper)].set_axis(list(draws.hyper))
    table.loc["scores: median"] = edges.median()
    worst = {"r_hat": 1 - _WORST_SHARE, "ess": _WORST_SHARE}
    table.loc["scores: worst tenth"] = {name: edges[name].quantile(q) for name, q in worst.items()}
    return table.rename_axis("quantity")
