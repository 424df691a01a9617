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


def metric_label(compared: Comparison) -> str:
    """Return the main metric as people read it, such as "NDCG@20"."""
    return METRICS[compared.metric].heading.format(n=compared.n)


def score_table(compared: Comparison) -> pd.DataFrame:
    """Return the scores as text, with the columns that people read."""
    table, metric = compared.table, compared.metric
    text = table.map(lambda value: "-" if np.isnan(value) else f"{value:.4f}")
    shown = text[[name for name in METRICS if name in table]]
    shown.insert(1, "s.e.", text[f"{metric}_se"])
    seconds = (table["fit_seconds"] + table["score_seconds"]).map("{:.1f}".format)
    headings = {name: one.heading.format(n=compared.n) for name, one in METRICS.items()}
    return shown.assign(seconds=seconds).rename(columns=headings)


def winner(compared: Comparison) -> str:
    """Say which model is best, and whether its lead is more than noise."""
    table = compared.table
    if len(table) < 2:
        return ""
    first, second = table.index[:2]
    gap, error = abs(table["difference"].iloc[1]), table["difference_se"].iloc[1]
    label = metric_label(compared)
    noise = "" if np.isnan(error) else f" (paired s.e. {error:.4f})"
    if gap > 2 * error:
        return f"{first} is best: {gap:.4f} ahead of {second} in {label}{noise}."
    return f"{first} and {second} cannot be told apart: {gap:.4f} in {label}{noise}."


def advice(by_time: Comparison) -> str:
    """Say which of two comparisons to act on, for a log with times."""
    return f"The data has times, so choose by what happens next: {winner(by_time)}"
