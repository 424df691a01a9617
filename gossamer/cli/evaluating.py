"""The commands that compare models."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import gossamer as gs
from gossamer.cli import common
from gossamer.cli.common import DataFile, Json, Protocol, Reading, Seed, reads
from gossamer.files import atomic

if TYPE_CHECKING:
    from gossamer.evaluation.job import Evaluation

Folder = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="FOLDER", help="Keep the results here.")
]


def keep(evaluation: "Evaluation", folder: Path) -> None:
    """Write the scores and the degree check to a folder."""
    common.show(common.as_json(evaluation.to_dict()), folder / "results.json")
    gs.data.write_table(evaluation.comparison.table, folder / "scores.csv")
    gs.data.write_table(evaluation.comparison.by_degree, folder / "scores_by_degree.csv")
    if evaluation.check:
        with atomic(folder / "degree_check.nc") as scratch:
            evaluation.check.datatree.to_netcdf(scratch, engine="h5netcdf")
        common.save_figure(gs.report.plot_degrees(evaluation.check), folder / "degree_check.png")
    common.say(f"Wrote the results to {folder}.")


def _finish(evaluation: "Evaluation", output: Path | None, json: bool) -> None:
    common.show(common.as_json(evaluation.to_dict()) if json else f"\n{evaluation!r}")
    if output:
        keep(evaluation, output)


@reads
def evaluate(
    file: DataFile,
    *,
    protocol: Protocol = "lookup-heldout",
    n: Annotated[int, typer.Option("-n", help="The length of the ranked lists.")] = 20,
    seed: Seed = 0,
    output: Folder = None,
    json: Json = False,
    reading: Reading,
) -> None:
    """Compare the models that suit a file, and check the fit."""
    data = common.read(file, reading)
    if output:
        common.make_folder(output)
    with common.announcing():
        _finish(gs.evaluation.evaluate(data, protocol=protocol, seed=seed, n=n), output, json)


def demo(seed: Seed = 0, output: Folder = None, json: Json = False) -> None:
    """Evaluate the models on simulated votes."""
    if output:
        common.make_folder(output)
    data = gs.simulate.votes(seed=seed)
    common.say(f"Simulated {data.describe()}")
    with common.announcing():
        _finish(gs.evaluation.evaluate(data, seed=seed), output, json)
