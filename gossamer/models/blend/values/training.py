"""Learning a blend's corrections to VBPCA, on values that it never saw."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gossamer.data import Interactions
from gossamer.data.sampling import id_keys
from gossamer.data.splits import Split
from gossamer.errors import ConvergenceWarning
from gossamer.inference.holdouts import by_edges, by_time
from gossamer.models.blend.correction import Correction
from gossamer.models.blend.ridge import Ridge
from gossamer.models.blend.signals.neighbours import SIDES, typical_sums
from gossamer.models.blend.values.columns import learned_columns
from gossamer.models.blend.values.examples import Cases, ValueExamples
from gossamer.models.blend.values.scorer import Learned, ValueBlendScorer
from gossamer.models.likelihoods import Table
from gossamer.models.vbpca.scorer import VBPCAScorer
from gossamer.models.vbpca.settings import VBPCA

# A tenth of the values is held out at a time, up to a number that settles the weights. Small data
# takes a second turn. Tiny data cannot support a correction.
_HELD_SHARE, _ENOUGH_CASES = 0.1, 100_000
_MOST_TURNS, _REFITTED_EDGES = 2, 300_000
_FEWEST_VALUES, _FEWEST_CASES = 2000, 100
# A fit that stops early, at the usual rank, gives as good a correction in a fraction of the time.
_ROUGH_TOL = 1e-3
_PILOT_RANK, _PILOT_TOL = 3, 2e-3  # what changes with time is mostly the biases
_PERIODS, _PERIOD_SHARE = 4, 0.12  # of a log's values in each
_TYPICAL_PAIRS = 100


def _cases(scorer: ValueBlendScorer, heldout: Interactions, sources: list[str]) -> Cases:
    """Ask a scorer, with the corrections that it has so far, about values that it has not seen."""
    held = heldout.without_passes()
    user = scorer.seen.users.codes(held.users)[held.user_codes]
    item = scorer.seen.items.codes(held.items)[held.item_codes]
    pairs = scorer.corrected(scorer.pairs(user, item, held.edge_times if held.dated else None))
    features = {source: scorer.measure(source, pairs, lambda x: x) for source in sources}
    peers = held.user_degrees[held.user_codes] + held.item_degrees[held.item_codes]
    return Cases(pairs, held.values, id_keys(held.users)[held.user_codes], peers, features)


def _known(split: Split) -> Interactions:
    """Return the held-out edges whose ends both have others.

    The rest are of vertices with a single edge, which say little of the newcomers whom users meet.
    """
    train, held = split.train.without_passes(keep_ids=True), split.heldout
    return held.select(
        (train.user_degrees[held.user_codes] > 0) & (train.item_degrees[held.item_codes] > 0)
    )


def _stage(
    name: str, examples: ValueExamples, optional: tuple[str, ...] = ()
) -> dict[str, Correction[Ridge]]:
    return {name: found} if (found := examples.learned(optional)) else {}


def learned_for_table(whole: ValueBlendScorer, seed: int) -> ValueBlendScorer:
    return replace(whole, columns=learned_columns(whole.vbpca, whole.seen, seed))


def learned(
    vbpca: VBPCA,
    data: Interactions,
    seed: int,
    covariates: dict[str, Any],
) -> Learned:
    """Learn the static correction by edges. For a log, then learn what times add to that."""
    values, found = data.values[data.valued], Learned()
    if len(values) < _FEWEST_VALUES or not np.ptp(values):
        return found
    rank = None if vbpca.rank == "auto" else vbpca.rank
    rough = replace(vbpca, rank=rank, tol=max(vbpca.tol, _ROUGH_TOL))

    def refitted(split: Split, model: VBPCA = rough) -> ValueBlendScorer:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fit = model.fit(split.train, seed, **covariates)
        return ValueBlendScorer.of(fit.scorer, fit.seen, found)

    share = min(_HELD_SHARE, _ENOUGH_CASES / len(values))
    turns = int(np.clip(_REFITTED_EDGES // len(data), 1, _MOST_TURNS))
    held = [(refitted(split), _known(split)) for split in by_edges(data, seed, share, turns)]
    if sum(len(part) for _, part in held) < _FEWEST_CASES or not all(len(part) for _, part in held):
        return found
    first, some = held[0][0], _cases(*held[0], []).pairs.prediction
    user, item = (codes[:: len(codes) // _TYPICAL_PAIRS + 1] for codes in (some.user, some.item))
    typical = {side: typical_sums(first.neighbours(side), user, item) for side in SIDES}
    found = Learned(typical=typical, learned_on=len(data))

    def cases(scorer: ValueBlendScorer, heldout: Interactions, *sources: str) -> Cases:
        return _cases(replace(scorer, **found._asdict()), heldout, list(sources))

    static = ValueExamples([cases(*one, "calibration", *SIDES) for one in held])
    found = found._replace(corrections=_stage("static", static, SIDES))
    if not data.dated:
        return found
    pilot = replace(
        rough, rank=min(rank or _PILOT_RANK, _PILOT_RANK), tol=max(vbpca.tol, _PILOT_TOL)
    )
    timed = _stage("within", ValueExamples([cases(*one, "drift") for one in held]))
    parts, gaps = [], []
    for split in _periods(data):
        parts.append(cases(scorer := refitted(split, pilot), split.heldout, "drift"))
        gaps.append((parts[-1].pairs.degrees == 0) * scorer.arrival_gaps)
    if len(parts) > 1:
        later = ValueExamples(parts, dated=True)
        lasting, arrivals = later.keep_lasting(), tuple(map(later.keep, np.concatenate(gaps).T))
        found = found._replace(lasting=lasting, arrivals=arrivals)
        timed |= _stage("later", later)
    return found._replace(corrections=found.corrections | timed)


def relearned(
    settings: VBPCA, vbpca: VBPCAScorer, train: Interactions, seen: Interactions
) -> ValueBlendScorer:
    """Return the blend of a VBPCA that was fitted to `train`, and may have folded in `seen`."""
    fitted = vbpca if train is seen else vbpca.fold(train, np.zeros(train.n_items, bool))
    if isinstance(vbpca.observation, Table):
        blend = learned_for_table(ValueBlendScorer.of(fitted, train, Learned()), 0)
    else:
        blend = ValueBlendScorer.of(fitted, train, learned(settings, train, 0, {}))
    return replace(blend, vbpca=vbpca, seen=seen)


def _periods(data: Interactions) -> Iterator[Split]:
    """Periods of equal numbers of values, as a quiet fortnight would hold too few to learn from."""
    time = data.edge_times[data.valued]
    share = min(_PERIOD_SHARE, _ENOUGH_CASES / len(time))
    bounds = np.quantile(time, 1 - share * np.arange(_PERIODS, -1, -1), method="lower")
    return (
        split
        for split in by_time(data, bounds.tolist())
        if split.train.valued.any() and split.heldout.valued.any()
    )
