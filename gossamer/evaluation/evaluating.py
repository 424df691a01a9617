"""The main job: compare the models that suit the data, and check the degrees."""

import io
import json
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from gossamer.arrays import DataTree
from gossamer.data import DataLike, Interactions
from gossamer.data.splits import ByTime, LookupHeldout, PerUser, Split
from gossamer.errors import GossamerError, TooLittleDataError
from gossamer.estimators import NMFFit, SparseNMF
from gossamer.evaluation.comparing import Models, ProtocolLike, compare_splits, comparison
from gossamer.evaluation.comparison_result import Comparison
from gossamer.evaluation.degrees import degree_check
from gossamer.evaluation.degrees_result import DegreeCheck
from gossamer.io import write_table
from gossamer.io.atomic import make_folder, write_bytes
from gossamer.io.reader import as_interactions
from gossamer.printing import Printable
from gossamer.progress import task

# The advice follows the comparison by time, so it must not rest on a log's last few stragglers.
_LEAST_BY_TIME = 200
_QUESTIONS = {
    "lookup-heldout": "How well would a new user be served, if time did not matter?",
    "per-user": "How well are gaps filled among known users' edges, if time does not matter?",
    "time": "How well is what happens next foreseen?",
}


def records(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Return a table's rows for JSON, with None for NaN."""
    plain = table.astype(object).where(table.notna(), None)
    return list(plain.to_dict("records"))


def write_json(result: dict[str, Any], path: Path) -> None:
    write_bytes(json.dumps(result, indent=2, allow_nan=False).encode() + b"\n", path)


def write_tree(tree: DataTree, path: Path) -> None:
    """Write an xarray tree as a file that ArviZ opens."""
    content = io.BytesIO()  # HDF5 can crash the process when one of its own writes fails
    tree.to_netcdf(content, engine="h5netcdf")
    write_bytes(content.getbuffer(), path)


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(Printable):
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
    by_time : Comparison or None
        For data with times, the same models on what happened next.
    untimed : str
        Why data with times has no `by_time`.
    """

    data: Interactions
    comparison: Comparison
    graph: NMFFit
    check: DegreeCheck | None
    verdict: str
    fit_seconds: float
    by_time: Comparison | None = None
    untimed: str = ""

    @property
    def metric_label(self) -> str:
        """The main metric as people read it, such as "NDCG@20"."""
        return self.comparison.metric_label

    def scores(self) -> pd.DataFrame:
        """Return the scores as text, with the columns that people read."""
        return self.comparison.score_table()

    def winner(self) -> str:
        """Say which model is best, and whether its lead is more than noise."""
        sentences = [*(self.by_time or self.comparison).winner(), self.untimed]
        if self.by_time:
            sentences.insert(0, "The data has times, so choose by what happens next.")
        return " ".join(sentences).strip()

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the fits, ready for JSON."""
        return {
            "data": self.data.summary(),
            **_as_dict(self.comparison),
            "by_time": self.by_time and _as_dict(self.by_time),
            "degree_check": self.check.to_dict() if self.check else {"verdict": self.verdict},
        }

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write `results.json`, the tables of scores, and `degree_check.nc`."""
        folder = make_folder(folder)
        write_json(self.to_dict(), folder / "results.json")
        write_table(self.comparison.table, folder / "scores.csv")
        write_table(self.comparison.by_degree, folder / "scores_by_degree.csv")
        if self.by_time:
            write_table(self.by_time.table, folder / "scores_by_time.csv")
        if self.check:
            write_tree(self.check.datatree, folder / "degree_check.nc")

    def _blocks(self) -> Iterator[str | pd.DataFrame]:
        for compared in filter(None, (self.comparison, self.by_time)):
            if self.by_time:
                yield _QUESTIONS[compared.protocol]
            yield from (compared.describe(), "", compared.score_table().rename_axis(None), "")
        yield from filter(None, (self.winner(), self.verdict))


def _as_dict(compared: Comparison) -> dict[str, Any]:
    periods = compared.by_period.rename(index=lambda cutoff: cutoff.isoformat()).reset_index()
    return {
        "protocol": compared.protocol,
        "scored": {"edges": len(compared.heldout), "users": compared.heldout.n_users},
        "unscored": compared.unscored,
        "metric": compared.metric,
        "list_length": compared.n if compared.heldout.implicit else None,
        "scores": records(compared.table.reset_index()),
        "by_degree": records(compared.by_degree),
        "new_users": compared.new_users and records(compared.new_users.table.reset_index()),
    } | ({"by_period": records(periods)} if len(periods) else {})


def graph_model(data: Interactions) -> SparseNMF:
    """Return a sparse NMF that is large enough to describe the degrees, and quick."""
    rank = SparseNMF().sized(len(data), data.n_users + data.n_items).rank or 1
    return SparseNMF(rank=min(rank, 16), starts=1)


def _by_time(data: Interactions, models: Models, seed: int, n: int) -> Comparison | None:
    """Compare the models on the log's last periods, unless those hold too little."""
    with suppress(TooLittleDataError):
        splits = list(ByTime().splits(data))
        if sum(len(split.scorable()[0]) for split in splits) >= _LEAST_BY_TIME:
            with task("by time"):
                return compare_splits(ByTime.name, splits, models, seed, n)
    return None


def _checked(graph: NMFFit, data: Interactions, seed: int) -> tuple[DegreeCheck | None, str]:
    """Return the degree check and its verdict, or None and the reason."""
    if data.is_table:
        return None, "No degree check: the data is a table, and not a graph."
    try:
        check = degree_check(graph, seed=seed)
    except GossamerError as error:
        return None, f"No degree check: {error}"
    return check, check.verdict


def evaluate(
    data: DataLike | Split,
    models: Models = None,
    protocol: ProtocolLike = None,
    seed: int = 0,
    n: int = 20,
) -> Evaluation:
    """Run `compare`, whose arguments these are, and the sparse NMF's predictive degree check.

    Data with dates is compared by time too.
    """
    given = data if isinstance(data, Split) else as_interactions(data)
    compared = comparison(given, models, protocol, seed, n)
    data = compared.split.train if isinstance(given, Split) else given
    by_time, untimed = None, ""
    if data.dated and compared.protocol in (LookupHeldout.name, PerUser.name):
        by_time = _by_time(data, models, seed, n)
        if by_time is None:
            untimed = "The log's last periods hold too little to judge the models by time."
    fits = [result.fit for result in compared.results.values() if isinstance(result.fit, NMFFit)]
    with task("degree check"):
        train, began = compared.split.train, time.perf_counter()
        # Weights say how strong an edge is, and nothing of how many edges there are.
        weighted = train.kind == "weights"
        edges = train.binary() if weighted else train
        graph = fits[0] if fits and not weighted else graph_model(train).fit(edges, seed)
        seconds = time.perf_counter() - began + sum(c.fit_seconds for c in (compared, by_time) if c)
        check, verdict = _checked(graph, data, seed)
    return Evaluation(data, compared, graph, check, verdict, seconds, by_time, untimed)
