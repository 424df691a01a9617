"""A comparison in words, and as a table that people read."""

import numpy as np
import pandas as pd

from gossamer.evaluation.comparison_result import Comparison
from gossamer.metrics import METRICS

QUESTIONS = {
    "lookup-heldout": "How well would a new user be served, if time did not matter?",
    "per-user": "How well are gaps filled among known users' edges, if time does not matter?",
    "time": "How well is what happens next foreseen?",
}


def score_table(compared: Comparison) -> pd.DataFrame:
    """Return the scores as text, with the columns that people read."""
    table, metric = compared.table, compared.metric
    text = table.map(lambda value: "-" if np.isnan(value) else f"{value:.4f}")
    shown = text[[name for name in METRICS if name in table]]
    shown.insert(1, "s.e.", text[f"{metric}_se"])
    seconds = (table["fit_seconds"] + table["score_seconds"]).map("{:.1f}".format)
    headings = {name: one.heading.format(n=compared.n) for name, one in METRICS.items()}
    return shown.assign(seconds=seconds).rename(columns=headings)


def winner(compared: Comparison) -> list[str]:
    """Say which model is best, and then whether its lead is more than noise."""
    table, label = compared.table, compared.metric_label
    if len(table) < 2:
        return []
    (first, best), (second, next_best) = table[compared.metric].iloc[:2].items()
    gap, error = abs(next_best - best), table["difference_se"].iloc[1]
    if gap > 2 * error:
        lead = f"{first} is best: its {label} is {best:.4f}, against {next_best:.4f} for {second}."
    else:
        both = f"{best:.4f} against {next_best:.4f}"
        lead = f"{first} and {second} cannot be told apart: {both} in {label}."
    return [lead, f"The gap has a standard error of {error:.4f}."] if error > 0 else [lead]
