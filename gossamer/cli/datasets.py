"""The commands that describe and prepare data."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

import gossamer as gs
from gossamer.cli import common
from gossamer.cli.common import DataFile, Horizon, Json, ProtocolName, ReadOptions, Seed, reads
from gossamer.errors import GossamerError, require_choice

_PARTS = "train", "lookup", "heldout", "candidates", "test"
_FORMATS = "csv", "csv.gz", "tsv", "parquet"


@reads
def info(file: DataFile, *, json: Json = False, reading: ReadOptions) -> None:
    """Show how a file is read, and what is in it."""
    data = gs.read(file, **reading)
    common.show(common.as_json(data.summary()) if json else _as_text(data))


def _as_text(data: "gs.Interactions") -> str:
    from gossamer.data.summary import degree_table

    figures = data.summary()
    sizes = {name: f"{figures[name]:,}" for name in ("users", "items", "edges")}
    sizes = {"kind": data.kind, **sizes, "density": f"{figures['density']:.3g}"}
    if figures["values"].get("share_up") is not None:
        sizes["share of upvotes"] = f"{figures['values']['share_up']:.4f}"
    table = "\n".join(f"{name:<17}{value:>12}" for name, value in sizes.items())
    degrees = degree_table(data.user_degrees, data.item_degrees)
    return "\n\n".join([data.describe(), table, degrees.to_string(col_space=9)])


def _part_paths(output: Path, names: list[str], suffix: str, source: Path) -> dict[str, Path]:
    """Return where each part goes. Old parts beside the new ones would leak test data."""
    from gossamer.io.atomic import check_destination, make_folder

    folder = make_folder(output)
    paths = {name: check_destination(folder / f"{name}.{suffix}", source) for name in names}
    possible = (folder / f"{name}.{other}" for name in _PARTS for other in _FORMATS)
    if left := [p.name for p in possible if p.exists() and p.resolve() not in paths.values()]:
        raise GossamerError(
            f"{output} holds {', '.join(left)}, which would pass for parts of this split. Name "
            "another folder, or remove them."
        )
    return paths


@reads
def split(
    file: DataFile,
    *,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FOLDER", help="For the parts.")
    ],
    protocol: ProtocolName = "lookup-heldout",
    p: Annotated[
        float | None, typer.Option("--p", help="The share for training: 0.8, or 0.9 per user.")
    ] = None,
    horizon: Horizon = None,
    min_user_degree: Annotated[int, typer.Option(help="First cut to this core.")] = 1,
    min_item_degree: Annotated[int, typer.Option(help="The same for items.")] = 1,
    thin: Annotated[float, typer.Option(help="Keep this share of the training edges.")] = 1.0,
    suffix: Annotated[str, typer.Option("--format", help="csv, csv.gz, tsv or parquet.")] = "csv",
    seed: Seed = 0,
    json: Json = False,
    reading: ReadOptions,
) -> None:
    """Write the parts of a protocol as files."""
    import pandas as pd

    from gossamer.data import sampling, splits
    from gossamer.io.atomic import writing
    from gossamer.io.writer import plain_frame, write_into

    require_choice("--format", suffix, _FORMATS)
    rule = common.protocol(protocol, horizon, p)
    by_users = isinstance(rule, splits.LookupHeldout)
    names = ["train", "lookup", "heldout", "candidates"] if by_users else ["train", "heldout"]
    paths = _part_paths(output, names, suffix, file)
    data = sampling.k_core(common.read(file, reading), min_user_degree, min_item_degree)
    made = rule.split(data, seed).thinned(thin, seed)
    parts = {name: getattr(made, name) for name in names}
    if made.train.events is not None:
        parts = {name: plain_frame(one, one.events.to_frame()) for name, one in parts.items()}
    if made.candidates is not None:
        parts["candidates"] = pd.DataFrame({"item": made.candidates.values})
    with ExitStack() as stack:  # no part replaces an earlier one until all are written
        for name, path in paths.items():
            write_into(stack.enter_context(writing(path)), parts[name], path)
    rows = {str(output / f"{name}.{suffix}"): len(part) for name, part in parts.items()}
    if json:
        common.show(common.as_json({"rows": rows, "unscored": made.scorable()[1]}))
    else:
        common.show("\n".join(f"{path}: {count:,} rows" for path, count in rows.items()))
