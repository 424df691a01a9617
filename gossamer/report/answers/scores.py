"""The report's question which model is best: on held-out data, and on what happens next."""

import numpy as np

from gossamer.errors import GossamerError
from gossamer.estimators import BlendFit, NMFFit, VBPCAFit
from gossamer.evaluation import Comparison, Evaluation
from gossamer.report.plots.scores import (
    FEW_EDGES,
    plot_scores,
    plot_scores_by_degree,
    plot_scores_by_period,
)
from gossamer.report.section import Section

_MANY_REPEATS = 0.05  # as a share of the edges; fewer would not explain a gap between models
_BASELINES = {
    "AlwaysUp": "always says up",
    "ItemMean": "says each item's mean",
    "Popularity": "lists the most popular items",
    "Random": "guesses",
}
_TIMED = {
    "Trending": "lists what is popular of late",
    "Repeat": "lists a user's own items again",
}
_MODELS = {
    "VBPCA": "predicts values from a few learned numbers for each user and item",
    "SparseNMF": "takes each user to be a mix of tastes",
    "ItemKNN": "predicts from similar items",
    "ItemKNN tuned": "also tunes its settings on the training data",
    "GraphFilter": "smooths each user's history over the graph of users and items",
    "Blend": "combines whichever signals helped: other models', the order, and the times",
    **_BASELINES,
}
_OF_VALUES = {"Blend": "corrects VBPCA by its errors on similar items and users"}
_METRICS = {
    "error": "The error is the share of the held-out votes that are predicted wrongly.",
    "rmse": "The RMSE is the typical error of a predicted value.",
    "scaled_rmse": "The scaled RMSE is the typical error of a filled cell, in standard deviations "
    "of its column. Filling in each column's mean scores about 1.",
    "ndcg": "The NDCG is 1 if a user's list begins with all of their held-out items, and 0 if it "
    "has none.",
}
_COLUMNS = {
    "up_accuracy": "up and down are the accuracies on each kind of vote, and class avg their mean",
    "auc": "AUC is the chance that an upvote is ranked above a downvote",
    "log_loss": "log loss is lower the better the probabilities are",
    "recall": "recall is the share of a user's held-out items that are listed",
    "precision": "precision is the share of a list that is right",
    "hit_rate": "hit rate is the share of the lists that have a right item",
    "mrr": "MRR is the mean of 1 over the rank of the first right item",
    "catalogue_coverage": "coverage is the share of the items that any list holds",
}
_HOLDING_OUT = {
    "lookup-heldout": "Some users were kept out of the fit. Each model then saw a part of their "
    "edges, and had to predict the rest.",
    "per-user": "Some edges of each user were hidden, and each model had to predict them.",
    "leave-last-out": "Each user's last event or basket was hidden, for each model to foresee.",
}


def main_fit(evaluation: Evaluation) -> tuple[str, VBPCAFit | NMFFit]:
    """Return the name and the fit of the best model that has components."""
    compared = evaluation.comparison
    for name in compared.table.index:
        if isinstance(fit := compared.results[name].fit, BlendFit) and not fit.seen.implicit:
            return "VBPCA", fit.vbpca
        if isinstance(fit, VBPCAFit | NMFFit):
            return name, fit
    return "SparseNMF", evaluation.graph


def require_variety(evaluation: Evaluation, *, heldout: bool) -> None:
    """Refuse votes or ratings that are all the same, in which there is nothing to predict."""
    compared = evaluation.comparison
    part = compared.heldout if heldout else compared.split.train.without_passes()
    if part.implicit or np.ptp(part.values):
        return
    value, whose = part.values[0], "held-out" if heldout else "training"
    same = f"{value:g}" if part.kind == "ratings" else "an upvote" if value > 0 else "a downvote"
    raise GossamerError(
        f"Every {whose} {part.kind[:-1]} is {same}, so there is no difference to predict. To "
        "model who meets what instead, read the data with --kind binary."
    )


def _explained(meanings: dict[str, str], compared: Comparison) -> list[str]:
    """Return a note on what those models do that were compared, if it has any to name."""
    parts = [f"{name} {what}" for name, what in meanings.items() if name in compared.results]
    return ["; ".join(parts) + "."] if parts else []


def best(section: Section, evaluation: Evaluation) -> None:
    compared = evaluation.comparison
    section.table = evaluation.scores()
    columns = [meaning for name, meaning in _COLUMNS.items() if name in compared.table]
    section.notes += [
        "; ".join(["In the table, s.e. is the standard error of the first score", *columns]) + ".",
        *_explained(_MODELS if compared.heldout.implicit else _MODELS | _OF_VALUES, compared),
        " ".join(compared.describe().splitlines()),
        *filter(None, [evaluation.untimed]),
    ]
    require_variety(evaluation, heldout=True)
    if len(compared.heldout) >= FEW_EDGES:
        gist, *details = *compared.winner(), _level(compared)
        if evaluation.by_time:
            gist += " This ignores time: the next answer is the one to act on."
        section.sentences += filter(None, [gist, " ".join(details)])
    else:
        other = ' Try the protocol "per-user".' * (compared.protocol == "lookup-heldout")
        section.sentences.append(
            f"Too few edges are held out to choose a model: {len(compared.heldout)}.{other}"
        )
    method = _HOLDING_OUT.get(compared.protocol, "")
    section.sentences.append(f"{method} {_METRICS[compared.metric]}".strip())
    for name, result in compared.results.items():
        if not getattr(result.fit, "converged", True):
            section.sentences.append(f"{name} stopped before it converged.")
    section.show(
        plot_scores(compared),
        "Scores on held-out data, which no model saw, with two standard errors.",
    )
    groups = compared.by_degree.query("edges >= @FEW_EDGES").groupby("side")["least_degree"]
    if groups.nunique().max() > 1:
        section.sentences += filter(None, [_for_whom(compared)])
        section.show(
            plot_scores_by_degree(compared),
            "The best models' scores, by how much was known of the user and of the item.",
        )


def over_time(section: Section, by_time: Comparison) -> None:
    section.table = by_time.score_table()
    section.sentences += [
        *(by_time.winner() or [_level(by_time)]),
        "Each model was fitted to the log up to a cutoff, and scored on what users did next. That "
        "is how it would be used, so choose by these scores.",
    ]
    train, heldout = by_time.split.train, by_time.heldout
    user, item = train.users.codes(heldout.users), train.items.codes(heldout.items)
    again = (train.edge_positions(user[heldout.user_codes], item[heldout.item_codes]) >= 0).mean()
    if heldout.implicit and again >= _MANY_REPEATS:
        section.sentences.append(
            f"In the last period, {again:.0%} of the edges were to an item that the user had met "
            "before. A model that lists only new items misses all of those."
        )
    section.notes += [*_explained(_TIMED, by_time), *by_time.describe().splitlines()]
    section.show(
        plot_scores_by_period(by_time), "Each model's score in the period after each cutoff."
    )


def _level(compared: Comparison) -> str:
    """Say what the best model scores, against the best baseline."""
    scores = compared.table[compared.metric]
    first = scores.index[0]
    text = f"The {compared.metric_label} of {first} is {scores[first]:.4f}"
    baseline = next((name for name in scores.index if name in _BASELINES), None)
    if baseline == first:
        return f"{text}: no model beats this baseline, which {_BASELINES[first]}."
    if baseline is None or not scores[baseline]:
        return f"{text}."
    change = scores[first] / scores[baseline] - 1
    return (
        f"{text}, which is {abs(change):.0%} {'above' if change > 0 else 'below'} that of the best "
        f"baseline, {baseline} ({scores[baseline]:.4f})."
    )


def _for_whom(compared: Comparison) -> str:
    """Say how the best model serves quiet and busy users, if the data has both."""
    table = compared.by_degree.query("side == 'user' and edges >= @FEW_EDGES")
    if table["least_degree"].nunique() < 2:
        return ""
    scores = table.pivot(index=["least_degree", "most_degree"], columns="model", values="score")
    scores, first = scores[compared.table.index], compared.table.index[0]
    scores.index = [f"{least:,} to {most:,}" if most else "no" for least, most in scores.index]
    ranked, own = compared.heldout.implicit, scores[first]
    measure = "share of held-out items listed" if ranked else compared.metric_label
    text = (
        f"{first}'s {measure} is {own.iloc[0]:.3f} for users with {own.index[0]} known edges, and "
        f"{own.iloc[-1]:.3f} for those with {own.index[-1]}."
    )
    leaders = scores.idxmax(axis=1) if ranked else scores.idxmin(axis=1)
    others = [
        f"{name} for users with {' or '.join(groups)} known edges"
        for name, groups in leaders.groupby(leaders).groups.items()
        if name != first
    ]
    if others:
        return f"{text} Ahead of it, though maybe by chance: {'; '.join(others)}."
    return f"{text} No model is ahead of it in any group of users."
