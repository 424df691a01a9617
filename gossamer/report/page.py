"""The report: one self-contained page that answers an analyst's questions in order."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from typing import Any
from urllib.parse import quote_plus

import numpy as np

from gossamer import __version__
from gossamer.arrays import DataTree
from gossamer.data import DataLike, Interactions, TableLike, periods
from gossamer.data.splits import Split
from gossamer.data.tables.recognition import MOSTLY_FILLED
from gossamer.errors import GossamerError, TooLittleDataError
from gossamer.estimators import VBPCAFit
from gossamer.evaluation import Evaluation, evaluate, forecast, sparsity, upvote_check
from gossamer.evaluation.comparing import Models, ProtocolLike, read_split
from gossamer.evaluation.evaluating import write_json, write_tree
from gossamer.inference.chains import ROUGH_DRAWS
from gossamer.io.atomic import make_folder, write_bytes
from gossamer.io.reader import as_interactions
from gossamer.models.vbpca.pca import dense_votes
from gossamer.progress import task
from gossamer.report.answers import calibration, components, graph, opinions, scores
from gossamer.report.section import Section
from gossamer.serving.growth import calendar_forecast
from gossamer.serving.labels import item_labels

_USER_GROWTH = 2
_HORIZON_SHARE = 0.25  # how far a log is forecast, as a share of its length
_TREE_VERTICES, _TREE_DRAWS, _TREE_OBSERVATIONS = 100, 200, 5000


@dataclass(eq=False, repr=False)
class Report:
    """What `report` finds.

    Attributes
    ----------
    title : str
    seed : int
    evaluation : Evaluation or None
        None if there is too little data.
    sections : list of Section
        Each has a `question`, its `sentences`, and what is `missing`.
    findings : dict
        The results of `sparsity`, `upvote_check`, `forecast` and `forecast_by_date` under those
        names, where they could be computed.
    seconds : float
        Of all the work on the data, plots included. See also `fit_seconds`.
    """

    title: str
    seed: int
    evaluation: Evaluation | None
    sections: list[Section] = field(default_factory=list)
    findings: dict[str, Any] = field(default_factory=dict)
    seconds: float = 0.0

    @property
    def fit_seconds(self) -> float:
        """The part of `seconds` that went into fitting models."""
        return self.evaluation.fit_seconds if self.evaluation else 0.0

    @cached_property
    def html(self) -> str:
        """The page. It has no script, and loads nothing."""
        from jinja2 import Environment, PackageLoader, StrictUndefined

        loader = PackageLoader("gossamer.report")
        templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
        return templates.get_template("page.html").render(report=self, version=__version__)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page."""
        write_bytes(self.html.encode(errors="replace"), path)

    def save_results(self, folder: str | os.PathLike[str]) -> None:
        """Write the scores, the fits and the data for ArviZ to a folder."""
        folder = make_folder(folder)
        if self.evaluation:
            self.evaluation.save(folder)
            make_folder(folder / "fits")
            for name, result in self.evaluation.comparison.results.items():
                if hasattr(result.fit, "save"):
                    result.fit.save(folder / "fits" / f"{quote_plus(name)}.nc")
            write_tree(self._posterior(self.evaluation), folder / "posterior.nc")
        if "upvote_check" in self.findings:
            write_tree(self.findings["upvote_check"].datatree, folder / "upvote_check.nc")
        write_json(self.to_dict(), folder / "results.json")

    def _posterior(self, evaluation: Evaluation) -> DataTree:
        """Return draws for the busiest users, and the items that they met most."""
        from gossamer.serving.bayesian.datatree import datatree  # unlike the method, loads no ArviZ

        fit = scores.main_fit(evaluation)[1]
        seen = fit.seen.without_passes(keep_ids=True)
        users = np.argsort(-seen.user_degrees, kind="stable")[:_TREE_VERTICES]
        met, counts = np.unique(seen.matrix[users].indices, return_counts=True)
        items = met[np.argsort(-counts, kind="stable")[:_TREE_VERTICES]]
        chosen = fit.users[users], fit.items[items]
        return datatree(fit.scorer, fit.seen, *chosen, _TREE_DRAWS, _TREE_OBSERVATIONS, self.seed)

    def to_dict(self) -> dict[str, Any]:
        """Return the evaluation, the other findings, the answers and the times, ready for JSON."""
        return {
            **(self.evaluation.to_dict() if self.evaluation else {}),
            **{name: finding.to_dict() for name, finding in self.findings.items()},
            "answers": [
                {"question": part.question, "sentences": part.sentences, "missing": part.missing}
                for part in self.sections
            ],
            "seconds": self.seconds,
            "fit_seconds": self.fit_seconds,
        }

    def __repr__(self) -> str:
        return "\n".join(f"{section.question}\n  {section.gist}" for section in self.sections)

    def _repr_html_(self) -> str:
        frame = 'sandbox style="width:100%;height:80vh;border:0"'
        return f'<iframe {frame} srcdoc="{escape(self.html)}"></iframe>'


def report(
    data: DataLike | Split,
    *,
    labels: TableLike | None = None,
    title: str = "Gossamer report",
    models: Models = None,
    protocol: ProtocolLike = None,
    seed: int = 0,
    n: int = 20,
) -> Report:
    """Evaluate the models on some data, and explain the results on one page.

    A question that the data cannot answer gets the reason in place of an answer.

    Parameters
    ----------
    data : Interactions, anything that they can be read from, or a Split
    labels : path, frame, Series or dict, optional
        The items' titles, by id.
    title : str
    models, protocol, seed, n
        As for `gossamer.evaluation.compare`.

    Returns
    -------
    Report
        `save(path)` writes the page, and a notebook shows it.
    """
    if isinstance(data, Split):
        protocol = read_split(data)
        data = protocol.train
    data = periods.with_ends(as_interactions(data))
    if not len(data):
        raise GossamerError("The data has no edges.")
    labels = None if labels is None else item_labels(labels, data.items, data.schema)
    began, obstacle = time.perf_counter(), ""
    try:
        result = Report(title, seed, evaluate(data, models, protocol, seed, n))
    except TooLittleDataError as error:
        result, obstacle = Report(title, seed, None), str(error)

    with task("report"):
        _answer(result, data, obstacle, labels)
    result.seconds = time.perf_counter() - began
    return result


def _answer(result: Report, data: Interactions, obstacle: str, labels: TableLike | None) -> None:
    found, seed = result.findings, result.seed

    def evaluation() -> Evaluation:
        if result.evaluation is None:
            raise GossamerError(obstacle)
        return result.evaluation

    @contextmanager
    def asking(question: str, what: str) -> Iterator[Section]:
        result.sections.append(section := Section(question))
        with section.attempt(what):
            yield section

    table = data.is_table
    # Where so many of the pairs are edges, nobody chose what to meet, and the graph says nothing.
    is_graph = not table and len(data) < MOSTLY_FILLED * data.n_users * data.n_items
    by_time = result.evaluation and result.evaluation.by_time
    with asking("What is in this data?", "The summary") as section:
        (graph.table_contents if table else graph.contents)(section, data)
    if is_graph:
        with asking("Is it sparse?", "The sparsity test") as section:
            found["sparsity"] = sparsity(data)
            graph.sparseness(section, data, found["sparsity"])
    with asking("Which model predicts best, and for whom?", "A ranking of the models") as section:
        scores.best(section, evaluation())
    if by_time:
        with asking("Which model foresees what happens next?", "The scores by time") as section:
            scores.over_time(section, by_time)
    with asking("Can the probabilities be trusted?", "The calibration") as section:
        calibration.probabilities(section, evaluation(), seed)
        fit = scores.main_fit(evaluation())[1]
        if data.kind == "votes" and isinstance(fit, VBPCAFit):
            with section.attempt("The check of the shares of upvotes"):
                found["upvote_check"] = upvote_check(fit, ROUGH_DRAWS, seed)
                calibration.upvote_shares(section, found["upvote_check"])
    if is_graph:
        with asking("Does the model reproduce the degrees?", "The degree check") as section:
            graph.degrees(section, evaluation())
    with asking("What do the components mean?", "The components") as section:
        components.meanings(section, evaluation(), labels)
    if is_graph:
        with asking("How will it grow?", "The forecast") as section:
            found["forecast"] = forecast(data, _USER_GROWTH, seed=seed)
            graph.growth(section, found["forecast"])
            if by_time:
                first, last = periods.span(data)
                found["forecast_by_date"] = calendar_forecast(data, _HORIZON_SHARE * (last - first))
                graph.growth_by_date(section, found["forecast_by_date"])
    if dense_votes(data):
        with asking("Where do the users stand?", "The ideal points") as section:
            opinions.standing(section, data, labels)
