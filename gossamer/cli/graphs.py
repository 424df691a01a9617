"""The commands about the graph itself: its sparsity, its growth, and simulations of it."""

from pathlib import Path
from typing import Annotated

import typer

import gossamer as gs
from gossamer.cli import common
from gossamer.cli.common import DataFile, Json, ReadOptions, Seed, TableFile, reads
from gossamer.errors import require_choice

PlotFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Draw it: .png, .svg or .pdf.")]
TextFile = Annotated[
    Path | None, typer.Option("-o", "--output", metavar="FILE", help="Write the result here.")
]


@reads
def sparsity(
    file: DataFile,
    *,
    plot: PlotFile = None,
    output: TextFile = None,
    json: Json = False,
    reading: ReadOptions,
) -> None:
    """Test whether the users and the items are sparse or dense."""
    common.check_output(output, file)
    common.check_plot(plot, file)
    result = gs.evaluation.sparsity(common.read(file, reading))
    common.show(common.as_json(result.to_dict()) if json else str(result), output)
    if plot:
        common.save_figure(gs.report.plot_density(result), plot)


@reads
def forecast(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Interactions, or a saved model.")],
    *,
    user_growth: Annotated[
        float | None, typer.Option(help="Times the users; 2 by default.")
    ] = None,
    item_growth: Annotated[float | None, typer.Option(help="Times the items.")] = None,
    horizon: Annotated[
        str | None, typer.Option(help="For a log with times, such as 90d, in place of a growth.")
    ] = None,
    plot: PlotFile = None,
    seed: Seed = 0,
    output: TextFile = None,
    json: Json = False,
    reading: ReadOptions,
) -> None:
    """Forecast the users, items and edges of a larger sample, or at a later date."""
    common.check_output(output, file)
    common.check_plot(plot, file)
    if user_growth is None:
        user_growth = 2.0 if item_growth is None and horizon is None else 1.0
    data = gs.load(file).seen if file.suffix == ".nc" else common.read(file, reading)
    result = gs.evaluation.forecast(
        data, user_growth, 1.0 if item_growth is None else item_growth, seed, horizon=horizon
    )
    common.show(common.as_json(result.to_dict()) if json else str(result), output)
    if plot:
        common.save_figure(gs.report.plot_forecast(result), plot)


def simulate(
    kind: Annotated[str, typer.Option(help="counts, binary, votes or ratings.")] = "counts",
    sigma_users: Annotated[float | None, typer.Option(help="Below 1; negative is dense.")] = None,
    sigma_items: Annotated[float | None, typer.Option(help="The same for items.")] = None,
    size_users: Annotated[float | None, typer.Option(help="Edges grow with the size.")] = None,
    size_items: Annotated[float | None, typer.Option(help="The same for items.")] = None,
    rank: Annotated[int | None, typer.Option(help="The number of components.")] = None,
    seed: Seed = 0,
    output: TableFile = None,
    json: Json = False,
) -> None:
    """Write a simulated sparse graph."""
    require_choice("--kind", kind, ("counts", "binary", "votes", "ratings"))
    common.check_table(output, json)
    sigmas = {"sigma_users": sigma_users, "sigma_items": sigma_items}
    settings = {**sigmas, "size_users": size_users, "size_items": size_items, "rank": rank}
    given = {name: value for name, value in settings.items() if value is not None}
    if kind in ("votes", "ratings"):
        data = getattr(gs.simulate, kind)(**given, seed=seed)
    else:
        data = gs.simulate.graphex(**given, kind=kind, seed=seed)
    common.say(data.describe())
    common.show_table(data.to_frame() if json else data, output, json)
