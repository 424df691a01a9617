"""The commands that compare models."""

from pathlib import Path
from typing import Annotated, Any

import typer

import gossamer as gs
from gossamer.cli import common
from gossamer.cli.common import DataFile, Horizon, Json, ProtocolName, ReadOptions, Seed, reads
from gossamer.cli.serving import Labels, Length
from gossamer.errors import GossamerError

Folder = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="FOLDER", help="Keep the results here.")
]
Models = Annotated[
    list[str] | None,
    typer.Option("--model", "--models", help="Such as blend,knn. By default, all that suit."),
]

_RESULTS = (
    "results.json",
    "scores.csv",
    "scores_by_time.csv",
    "scores_by_degree.csv",
    "degree_check.nc",
    "degree_check.png",
)


def _prepare(folder: Path | None, *inputs: Path | None) -> None:
    """Make the folder for the results, unless one of them would replace an input."""
    if folder:
        for name in _RESULTS:
            common.check_output(gs.io.atomic.make_folder(folder) / name, *inputs)


def _write(result: "gs.report.Report", page: Path, folder: Path | None) -> None:
    result.save(page)
    if folder:
        result.save_results(folder)
        common.say(f"Wrote the scores, the fits and the data for ArviZ to {folder}.")
    common.say(f"Wrote the report to {page}. Open it in a browser.")


def _part(help: str) -> Any:
    return typer.Option(metavar="FILE", help=help)


_NEXT = "blend", "knn", "repeat", "popularity"  # the models that are asked for the next event


def _names(models: list[str] | None) -> list[str] | None:
    return [name.strip() for name in ",".join(models).split(",")] if models else None


@reads
def evaluate(
    file: DataFile,
    *,
    test: Annotated[Path | None, _part("Fit to all of FILE, and score these edges.")] = None,
    history: Annotated[Path | None, _part("With --test: edges to fold in first.")] = None,
    candidates: Annotated[Path | None, _part("With --test: the items to rank.")] = None,
    item_covariates: Annotated[Path | None, _part("With --test: a table about items.")] = None,
    models: Models = None,
    protocol: ProtocolName = None,
    horizon: Horizon = None,
    n: Length = 20,
    seed: Seed = 0,
    output: Folder = None,
    json: Json = False,
    reading: ReadOptions,
) -> None:
    """Compare the models that suit a file, and check the fit."""
    _prepare(output, file, test, history, candidates, item_covariates)
    chosen: Any = _names(models)
    if horizon == "next":
        protocol, horizon = protocol or (None if test else "leave-last-out"), None
        chosen = [gs.Blend(horizon="next") if one == "blend" else one for one in chosen or _NEXT]
    if (protocol or horizon) if test else (history or candidates or item_covariates):
        raise GossamerError(
            "--test takes the place of --protocol and --horizon. "
            "--history, --candidates and --item-covariates need it."
        )
    data = common.read(file, reading)
    if test:
        options = {"schema": data.schema, **reading}
        heldout, lookup = (one and common.read(one, options, data.items) for one in (test, history))
        data = gs.Split(data, heldout, lookup, candidates, item_covariates=item_covariates)
    with common.announcing():
        result = gs.evaluate(data, chosen, common.protocol(protocol, horizon), seed, n)
    common.show(common.as_json(result.to_dict()) if json else f"\n{result!r}")
    if output:
        result.save(output)
        if result.check:
            common.save_figure(gs.report.plot_degrees(result.check), output / "degree_check.png")
        common.say(f"Wrote the results to {output}.")


@reads
def report(
    file: DataFile,
    *,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FILE", help="The page.")
    ] = Path("report.html"),
    labels: Labels = None,
    save: Annotated[
        Path | None,
        typer.Option(metavar="FOLDER", help="Keep the scores, the fits and the ArviZ data here."),
    ] = None,
    title: Annotated[str | None, typer.Option(help="By default, the file's name.")] = None,
    models: Models = None,
    protocol: ProtocolName = None,
    horizon: Horizon = None,
    n: Length = 20,
    seed: Seed = 0,
    json: Json = False,
    reading: ReadOptions,
) -> None:
    """Write one page on a file: what is in it, which model predicts best, and how it will grow."""
    _prepare(save, file, labels)
    common.check_output(output, file, labels)
    data, rule = common.read(file, reading), common.protocol(protocol, horizon)
    options: Any = {"models": _names(models), "protocol": rule, "seed": seed, "n": n}
    with common.announcing():
        result = gs.report.report(data, labels=labels, title=title or file.name, **options)
    common.show(common.as_json(result.to_dict()) if json else f"\n{result!r}\n")
    _write(result, output, save)


def demo(seed: Seed = 0, output: Folder = None, json: Json = False) -> None:
    """Evaluate the models on simulated votes, and write the report."""
    _prepare(output)
    page = output / "report.html" if output else Path("gossamer-demo.html")
    common.check_output(page)
    data = gs.simulate.votes(seed=seed)
    common.say(f"Simulated {data.describe()}")
    with common.announcing():
        result = gs.report.report(data, title="Simulated votes", seed=seed)
    common.show(common.as_json(result.to_dict()) if json else f"\n{result.evaluation!r}\n")
    _write(result, page, output)
