"""The report's question whether the predicted probabilities hold on held-out data."""

import numpy as np
import pandas as pd

from gossamer import metrics
from gossamer.arrays import Array
from gossamer.data.splits import Split
from gossamer.errors import GossamerError
from gossamer.estimators import NMFFit
from gossamer.evaluation import Evaluation
from gossamer.evaluation.scoring import influence_of, standard_error
from gossamer.evaluation.upvotes import UpvoteCheck
from gossamer.report.answers.scores import main_fit, require_variety
from gossamer.report.plots.calibration import plot_edge_reliability, plot_reliability, plot_spread
from gossamer.report.plots.checks import plot_upvote_check
from gossamer.report.section import Section

# A gap must be beyond chance, and also large enough to matter.
_CLOSE, _ROUGH = 0.02, 0.05
_CLOSE_RATIO, _ROUGH_RATIO = 0.15, 0.4
_DIAGONAL = "If the model is as sure as it should be, they lie on the dotted line."
_FEW_EDGES, _MOST_USERS, _MOST_PAIRS = 100, 2000, 1_000_000


def probabilities(section: Section, evaluation: Evaluation, seed: int) -> None:
    require_variety(evaluation, heldout=True)
    compared = evaluation.comparison
    if len(compared.heldout) < _FEW_EDGES:
        raise GossamerError(
            f"It takes {_FEW_EDGES} held-out edges, and the split leaves {len(compared.heldout)}."
        )
    if evaluation.data.implicit:
        name, fit = main_fit(evaluation)
        graph = fit if isinstance(fit, NMFFit) else evaluation.graph
        return _edges(section, name if graph is fit else "SparseNMF", graph, compared.split, seed)
    votes = evaluation.data.kind == "votes"
    needed = {"probability"} if votes else {"sd", "low", "high"}
    outputs = {name: compared.results[name].scores.output for name in compared.table.index}
    able = [name for name, output in outputs.items() if needed <= set(output)]
    if not able:
        raise GossamerError("None of the models states its uncertainty.")
    if votes:
        name = compared.table["log_loss"].idxmin()
        return _votes(section, name, outputs[name])
    return _ratings(section, able[0], outputs[able[0]], compared.heldout.user_codes)


def upvote_shares(section: Section, check: UpvoteCheck) -> None:
    section.sentences.append(check.verdict)
    section.show(
        plot_upvote_check(check),
        "Users and items by their share of upvotes: in the training data, and when VBPCA casts the "
        "same votes again.",
    )


def _verdict(gap: float, noise: float, close: float, rough: float) -> str:
    """Judge a `gap`, of which chance could explain `noise`."""
    if gap > max(noise, rough):
        return "No"
    if not noise <= rough:
        return "Too little data to tell"
    return "Yes" if gap <= close else "Yes, to within chance" if gap <= noise else "Roughly"


def _votes(section: Section, name: str, output: pd.DataFrame) -> None:
    votes, chance = output["value"].to_numpy(), output["probability"].to_numpy()
    gap = metrics.calibration_error(votes, chance)
    counts, predicted, _ = metrics.reliability(votes, chance)
    # About twice the gap that perfect probabilities would show.
    noise = 1.6 * np.sqrt(predicted * (1 - predicted) * counts).sum() / len(votes)
    section.sentences.append(
        f"{_verdict(gap, noise, _CLOSE, _ROUGH)}: {name}'s probabilities of an upvote are off by "
        f"{100 * gap:.1f} percentage points on average."
    )
    sure = np.maximum(chance, 1 - chance) >= 0.9
    if sure.sum() >= _FEW_EDGES:
        right = 1 - metrics.classification_error(votes[sure], chance[sure] - 0.5)
        section.sentences.append(
            f"It is at least 90% sure of {sure.mean():.0%} of the held-out votes. It expects to be "
            f"right on {np.maximum(chance, 1 - chance)[sure].mean():.1%} of those, and is on "
            f"{right:.1%}."
        )
    section.show(
        plot_reliability(votes, chance),
        f"Held-out votes, grouped by their predicted probability, with 90% intervals. {_DIAGONAL}",
    )


def _ratings(section: Section, name: str, output: pd.DataFrame, users: Array) -> None:
    inside = output["value"].between(output["low"], output["high"]).to_numpy()
    noise = 2 * standard_error(influence_of(inside, users))
    value, mean, sd = (output[name] / output.get("scale", 1) for name in ("value", "mean", "sd"))
    error = "a scaled RMSE" if "scale" in output else "an RMSE"
    section.sentences += [
        f"{_verdict(abs(inside.mean() - 0.9), noise, _CLOSE, _ROUGH)}: {name}'s 90% intervals hold "
        f"{inside.mean():.1%} of the held-out values.",
        f"It expects {error} of {np.sqrt((sd**2).mean()):.3f}, and has "
        f"{metrics.rmse(value, mean):.3f}.",
    ]
    section.show(
        plot_spread(value, mean, sd),
        f"Held-out values in ten groups, from the model's surest to its least sure. {_DIAGONAL}",
    )


def _edges(section: Section, name: str, fit: NMFFit, split: Split, seed: int) -> None:
    present, chance = _hidden_pairs(fit, split, seed)
    if present.sum() < _FEW_EDGES:
        raise GossamerError(f"It takes {_FEW_EDGES} held-out edges, and has {present.sum()}.")
    bins = (-2 * np.log10(np.maximum(chance, 1e-6))).astype(int)
    expected, found = np.bincount(bins, chance), np.bincount(bins, present)
    gap, noise = np.abs(expected - found).sum(), 1.6 * np.sqrt(expected).sum()
    verdict = _verdict(gap / found.sum(), noise / found.sum(), _CLOSE_RATIO, _ROUGH_RATIO)
    section.sentences += [
        f"{verdict}: {name}'s probabilities of an edge are off by {gap / found.sum():.0%} of their "
        "true size on average.",
        f"Among {len(chance):,} hidden pairs it expects {expected.sum():,.0f} edges, and there are "
        f"{found.sum():,.0f}.",
    ]
    section.show(
        plot_edge_reliability(present, chance),
        "Pairs of a held-out user and a hidden item, grouped by their predicted probability, with "
        f"90% intervals. {_DIAGONAL}",
    )


def _hidden_pairs(fit: NMFFit, split: Split, seed: int) -> tuple[Array, Array]:
    """Return whether a sample of the hidden pairs are edges, and their predicted probabilities."""
    lookup, heldout, rng = split.lookup, split.heldout, np.random.default_rng(seed)
    if lookup is None or split.candidates is None:
        raise GossamerError(
            "This protocol hides edges and no other pairs, so it cannot test the probability of an "
            'edge. The protocol "lookup-heldout" can.'
        )
    # Users without a held-out edge take part too, or edges would look likelier than they are.
    chosen = rng.permutation(lookup.n_users) < _MOST_USERS
    folded = fit.fold_in(lookup.select(chosen[lookup.user_codes]), split.candidates.values)
    users = folded.users.values
    items = rng.permutation(split.candidates.values)[: _MOST_PAIRS // len(users)]
    user, item = np.indices((len(users), len(items))).reshape(2, -1)
    chance = folded.predict({"user": users[user], "item": items[item]})["probability"]
    rows, columns = heldout.users.codes(users)[user], heldout.items.codes(items)[item]
    return (rows >= 0) & (heldout.edge_positions(rows, columns) >= 0), chance.to_numpy(float)
