"""The commands that place and group the people who vote."""

from pathlib import Path
from typing import Annotated, Any

import typer

import gossamer as gs
from gossamer.cli import common
from gossamer.cli.common import DataFile, Json, ReadOptions, Seed, TableFile, reads
from gossamer.cli.graphs import PlotFile
from gossamer.cli.serving import Labels

Items = Annotated[bool, typer.Option("--items", help="List the items instead of the users.")]


def _fitted(file: Path, reading: ReadOptions) -> Any:
    """Return the quickest fit: ideal points and groups come from a model of their own."""
    from gossamer.models.vbpca.opinions.ideal_points import require_votes

    require_votes(data := common.read(file, reading))
    return gs.VBPCA(1, exposure=False, time=False).fit(data)


@reads
def ideal_points(
    file: DataFile,
    *,
    dimensions: Annotated[int, typer.Option(help="The number of dimensions.")] = 1,
    anchor: Annotated[
        list[str] | None, typer.Option(help="A user on the positive side; one for each dimension.")
    ] = None,
    seed: Seed = 0,
    items: Items = False,
    names: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Users, with a name for each in the plot.")
    ] = None,
    labels: Labels = None,
    plot: PlotFile = None,
    output: TableFile = None,
    json: Json = False,
    reading: ReadOptions,
) -> None:
    """Place legislators or participants by their votes, with intervals."""
    common.check_table(output, json, file, names, labels)
    common.check_plot(plot, file, names, labels)
    fitted = _fitted(file, reading)
    points = fitted.ideal_points(dimensions, anchor or None, seed=seed)
    table = points.items if items else points.users.sort_values("position")
    common.show_table(common.titled(table.reset_index(), fitted, labels), output, json)
    if plot:
        common.save_figure(gs.report.plot_ideal_points(points, names), plot)


@reads
def groups(
    file: DataFile,
    *,
    count: Annotated[int | None, typer.Option(help="By default, the best of 2 to 5.")] = None,
    seed: Seed = 0,
    items: Items = False,
    labels: Labels = None,
    plot: PlotFile = None,
    output: TableFile = None,
    json: Json = False,
    reading: ReadOptions,
) -> None:
    """Find opinion groups, and the items on which they agree and differ."""
    common.check_table(output, json, file, labels)
    common.check_plot(plot, file, labels)
    fitted = _fitted(file, reading)
    common.say(found := fitted.groups(count, seed=seed))
    table = found.items.sort_values("gap_low", ascending=False) if items else found.users
    common.show_table(common.titled(table.reset_index(), fitted, labels), output, json)
    if plot:
        common.save_figure(gs.report.plot_groups(found, labels), plot)
