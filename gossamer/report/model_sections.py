"""The report's questions about the models: which is best, and what its components mean."""

from typing import Any

import numpy as np

from gossamer.errors import GossamerError
from gossamer.estimators import NMFFit, ValueBlendFit, VBPCAFit
from gossamer.evaluation import Comparison, Evaluation, verdicts
from gossamer.report.component_plots import component_items, draw_components
from gossamer.report.model_plots import plot_map, plot_relevance
from gossamer.report.score_plots import (
    FEW_EDGES,
    plot_scores,
    plot_scores_by_degree,
    plot_scores_by_period,
)
from gossamer.report.section import Section

_PLOTTED = 4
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
    "Blend": "combines SparseNMF, ItemKNN and GraphFilter",
    **_BASELINES,
}
_OF_VALUES = {"Blend": "corrects VBPCA by its errors on similar items and users"}
_METRICS = {
    "error": "Error is the share of held-out votes that are predicted wrongly; up and down are the "
    "accuracies on each kind of vote, and class avg is their mean.",
    "rmse": "RMSE is the typical error of a predicted rating.",
    "ndcg": "NDCG is 1 if a user's list begins with all of their held-out items, and 0 if it has "
    "none. Coverage is the share of the items that any list holds.",
}


def main_fit(evaluation: Evaluation) -> tuple[str, VBPCAFit | NMFFit]:
    """Return the name and the fit of the best model that has components."""
    compared = evaluation.comparison
    for name in compared.table.index:
        if isinstance(fit := compared.results[name].fit, ValueBlendFit):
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


def best(section: Section, evaluation: Evaluation) -> None:
    compared = evaluation.comparison
    section.table = evaluation.scores()
    models = _MODELS if compared.heldout.implicit else _MODELS | _OF_VALUES
    glossary = [f"{name} {what}" for name, what in models.items() if name in compared.results]
    section.notes += [_METRICS[compared.metric], *(["; ".join(glossary) + "."] if glossary else [])]
    section.notes.append(" ".join(compared.describe().splitlines()))
    section.notes += filter(None, [evaluation.untimed])
    require_variety(evaluation, heldout=True)
    if len(compared.heldout) >= FEW_EDGES:
        section.sentences += filter(None, [verdicts.winner(compared), _level(evaluation)])
        if evaluation.by_time:
            section.sentences[0] += " This ignores time: the next answer is the one to act on."
    else:
        other = ' Try the protocol "per-user".' * (compared.split.lookup is not None)
        section.sentences.append(
            f"Too few edges are held out to choose a model: {len(compared.heldout)}.{other}"
        )
    for name, result in compared.results.items():
        if not getattr(result.fit, "converged", True):
            section.sentences.append(f"{name} stopped before it converged.")
    section.show(
        plot_scores(compared),
        "Scores on held-out data, which no model saw, with two standard errors.",
    )
    with section.attempt("The scores by number of edges"):
        section.sentences += _for_whom(evaluation)
        section.show(
            plot_scores_by_degree(compared),
            "The best models' scores, by how much was known of the user and of the item.",
        )


def over_time(section: Section, by_time: Comparison) -> None:
    section.table = verdicts.score_table(by_time)
    section.sentences.append(verdicts.advice(by_time))
    glossary = [f"{name} {what}" for name, what in _TIMED.items() if name in by_time.results]
    section.notes += [
        *(["; ".join(glossary) + "."] if glossary else []),
        *by_time.describe().splitlines(),
    ]
    section.show(
        plot_scores_by_period(by_time), "Each model's score in the period after each cutoff."
    )


def _level(evaluation: Evaluation) -> str:
    """Say what the best model scores, against the best baseline."""
    compared = evaluation.comparison
    scores = compared.table[compared.metric]
    first = scores.index[0]
    text = f"The {evaluation.metric_label} of {first} is {scores[first]:.4f}"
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


def _for_whom(evaluation: Evaluation) -> list[str]:
    compared = evaluation.comparison
    table = compared.by_degree.query("side == 'user' and edges >= @FEW_EDGES")
    if table.empty:
        raise GossamerError(f"No group of users has {FEW_EDGES} held-out edges.")
    scores = table.pivot(index=["least_degree", "most_degree"], columns="model", values="score")
    scores, first = scores[compared.table.index], compared.table.index[0]
    scores.index = [f"{least:,} to {most:,}" if most else "no" for least, most in scores.index]
    ranked, sentences = compared.heldout.implicit, []
    if len(scores) > 1:
        measure = "share of held-out items listed" if ranked else evaluation.metric_label
        own = scores[first]
        sentences.append(
            f"Its {measure} is {own.iloc[0]:.3f} for users with {own.index[0]} known edges, and "
            f"{own.iloc[-1]:.3f} for those with {own.index[-1]}."
        )
    leaders = scores.idxmax(axis=1) if ranked else scores.idxmin(axis=1)
    others = [
        f"{name} for users with {' or '.join(groups)} known edges"
        for name, groups in leaders.groupby(leaders).groups.items()
        if name != first
    ]
    if others:
        return [*sentences, f"Ahead of it, though maybe by chance: {'; '.join(others)}."]
    return [*sentences, "No model is ahead of it in any group of users."]


def components(section: Section, evaluation: Evaluation, labels: Any) -> None:
    require_variety(evaluation, heldout=False)
    name, fit = main_fit(evaluation)
    table = component_items(fit, labels)
    first = table[table["component"] == 1]
    names, weight = [f"“{title}”" for title in first["title"]], first["weight"].iloc[0]
    if isinstance(fit, NMFFit):
        section.sentences += [
            f"The largest of {name}'s {fit.rank} components has {weight:.0%} of the events, and is "
            f"led by {', '.join(names[:3])}.",
            "A component is a group of items that the same users meet. Each user is a mix of them.",
        ]
        caption = "The leading items of the largest components."
    else:
        count = f"{fit.effective_rank} component{'s' * (fit.effective_rank > 1)}"
        section.sentences += [
            f"{name} finds {count}. The first has {weight:.0%} of their variance, and runs from "
            f"{names[-1]} to {names[0]}.",
            "A component is a line along which tastes differ: the more a user favours the items at "
            "one end, the less they favour those at the other.",
        ]
        section.show(
            plot_relevance(fit),
            "The size of each component, and the part of it that the data pins down.",
        )
        if fit.effective_rank > 1:
            section.show(
                plot_map(fit, labels=labels),
                "The best known items on the first two components. A cross is one standard "
                "deviation either way.",
            )
        caption = "The items at both ends of the first components, among the best known."
    shares = isinstance(fit, NMFFit)
    section.show(draw_components(table[table["component"] <= _PLOTTED], shares), caption)
    for component, rows in table.groupby("component"):
        section.lists[f"Component {component} ({rows['weight'].iloc[0]:.0%})"] = [
            f"{title} ({value:{'.1%' if shares else '+.2f'}})"
            for title, value in zip(rows["title"], rows["value"], strict=True)
        ]
    if labels is None:
        section.notes.append("Items are shown by their ids. --labels FILE gives them titles.")
