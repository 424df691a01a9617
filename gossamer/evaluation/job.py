"""The main job: compare the models that suit the data, and check the degrees."""

import io
import json
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gossamer.data import Interactions
from gossamer.errors import GossamerError
from gossamer.estimators import NMFFit, SparseNMF
from gossamer.evaluation.checks import degree_check
from gossamer.evaluation.checks_result import DegreeCheck
from gossamer.evaluation.comparing import Comparison, Models, Protocol, comparison, paragraphs
from gossamer.inference.inputs import as_interactions
from gossamer.io import write_table
from gossamer.io.atomic import make_folder, write_bytes
from gossamer.metrics import METRICS
from gossamer.progress import task


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return a table's rows for JSON, with None for NaN."""
    plain = table.astype(object).where(table.notna(), None)
    return list(json.loads(json.dumps(plain.to_dict("records"), default=np.generic.item)))


def write_json(result: dict[str, Any], path: Path) -> None:
    write_bytes(json.dumps(result, indent=2, allow_nan=False).encode() + b"\n", path)


def write_tree(tree: Any, path: Path) -> None:
    """Write an xarray tree as a file that ArviZ opens."""
    content = io.BytesIO()  # HDF5 can crash the process when one of its own writes fails
    tree.to_netcdf(content, engine="h5netcdf")
    write_bytes(content.getbuffer(), path)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What `gossamer evaluate` finds.

    Attributes
    ----------
    data : Interactions
    comparison : Comparison
    graph : NMFFit
        The sparse NMF that was checked: of the training part, or of who met what in it.
    check : DegreeCheck or None
    verdict : str
        The check's result, or why there is none.
    fit_seconds : float
        The time that went into fitting the models and `graph`.
    """

    data: Interactions
    comparison: Comparison
    graph: NMFFit
    check: DegreeCheck | None
    verdict: str
    fit_seconds: float

    @property
    def metric_label(self) -> str:
        """The main metric as people read it, such as "NDCG@20"."""
        return METRICS[self.comparison.metric].heading.format(n=self.comparison.n)

    def scores(self) -> pd.DataFrame:
        """Return the scores as text, with the columns that people read."""
        table, metric = self.comparison.table, self.comparison.metric
        text = table.map(lambda value: "-" if np.isnan(value) else f"{value:.4f}")
        shown = text[[name for name in METRICS if name in table]]
        shown.insert(1, "s.e.", text[f"{metric}_se"])
        seconds = (table["fit_seconds"] + table["score_seconds"]).map("{:.1f}".format)
        headings = {name: one.heading.format(n=self.comparison.n) for name, one in METRICS.items()}
        return shown.assign(seconds=seconds).rename(columns=headings)

    def winner(self) -> str:
        """Say which model is best, and whether its lead is more than noise."""
        table = self.comparison.table
        if len(table) < 2:
            return ""
        first, second = table.index[:2]
        gap, error = abs(table["difference"].iloc[1]), table["difference_se"].iloc[1]
        label = self.metric_label
        noise = "" if np.isnan(error) else f" (paired s.e. {error:.4f})"
        if gap > 2 * error:
            return f"{first} is best: {gap:.4f} ahead of {second} in {label}{noise}."
        return f"{first} and {second} cannot be told apart: {gap:.4f} in {label}{noise}."

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the fits, ready for JSON."""
        compared = self.comparison
        return {
            "data": self.data.summary(),
            "protocol": compared.protocol,
            "scored": {"edges": len(compared.heldout), "users": compared.heldout.n_users},
            "unscored": compared.unscored,
            "metric": compared.metric,
            "list_length": compared.n if self.data.implicit else None,
            "scores": records(compared.table.reset_index()),
            "by_degree": records(compared.by_degree),
            "degree_check": self.check.to_dict() if self.check else {"verdict": self.verdict},
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `results.json`, `scores.csv`, `scores_by_degree.csv` and `degree_check.nc`."""
        folder = make_folder(folder)
        write_json(self.to_dict(), folder / "results.json")
        write_table(self.comparison.table, folder / "scores.csv")
        write_table(self.comparison.by_degree, folder / "scores_by_degree.csv")
        if self.check:
            write_tree(self.check.datatree, folder / "degree_check.nc")

    def _repr_html_(self) -> str:
        table = self.scores().rename_axis(None).to_html(border=0)
        findings = paragraphs(f"{self.winner()}\n{self.verdict}")
        return f"{paragraphs(self.comparison.describe())}{table}{findings}"

    def __repr__(self) -> str:
        table = self.scores().rename_axis(None).to_string()
        parts = self.comparison.describe(), table, f"{self.winner()}\n{self.verdict}".strip()
        return "\n\n".join(parts)


def graph_model(data: Interactions) -> SparseNMF:
    """Return a sparse NMF that is large enough to describe the degrees, and quick."""
    rank = SparseNMF().sized(len(data), data.n_users + data.n_items).rank or 1
    return SparseNMF(rank=min(rank, 16), starts=1)


def evaluate(
    data: Any, models: Models = None, protocol: Protocol = None, seed: int = 0, n: int = 20
) -> Evaluation:
    """Run `compare`, whose arguments these are, and the sparse NMF's predictive degree check."""
    data = as_interactions(data)
    compared = comparison(data, models, protocol, seed, n)
    fits = [result.fit for result in compared.results.values() if isinstance(result.fit, NMFFit)]
    with task("degree check"):
        train, began = compared.split.train, time.perf_counter()
        # Weights say how strong an edge is, and nothing of how many edges there are.
        weighted = train.kind == "weights"
        edges = train.binary() if weighted else train
        graph = fits[0] if fits and not weighted else graph_model(train).fit(edges, seed)
        seconds = compared.fit_seconds + time.perf_counter() - began
        try:
            check = degree_check(graph, seed=seed)
        except GossamerError as error:
            return Evaluation(data, compared, graph, None, f"No degree check: {error}", seconds)
    return Evaluation(data, compared, graph, check, check.verdict, seconds)
