"""The report's question what the components mean."""

from gossamer.data import TableLike
from gossamer.estimators import NMFFit
from gossamer.evaluation import Evaluation
from gossamer.report.answers.scores import main_fit, require_variety
from gossamer.report.plots.components import (
    component_items,
    draw_components,
    plot_map,
    plot_relevance,
)
from gossamer.report.section import Section

_PLOTTED = 4


def meanings(section: Section, evaluation: Evaluation, labels: TableLike | None) -> None:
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
            f"the item {names[-1]} to the item {names[0]}.",
            "A component is a line along which the users differ. An item's loading says how far "
            "its values rise or fall along that line, so items whose bars point the same way go "
            "together, and those that point apart are opposed.",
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
