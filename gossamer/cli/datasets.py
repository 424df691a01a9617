"""The commands that describe and prepare data."""

from pathlib import Path
from typing import Annotated

import typer

import gossamer as gs
from gossamer.cli import common
from gossamer.cli.common import DataFile, Json, Protocol, Reading, Seed, reads
from gossamer.errors import require_choice


@reads
def info(file: DataFile, *, json: Json = False, reading: Reading) -> None:
    """Show how a file is read, and what is in it."""
    from gossamer.data.summary import as_text

    data = gs.read(file, **reading)
    common.show(common.as_json(data.summary()) if json else as_text(data))


@reads
def split(
    file: DataFile,
    *,
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="FOLDER", help="For the parts.")
    ],
    protocol: Protocol = "lookup-heldout",
    p: Annotated[
        float | None, typer.Option("--p", help="The share for training: 0.8, or 0.9 per user.")
    ] = None,
    min_user_degree: Annotated[int, typer.Option(help="First cut to this core.")] = 1,
    min_item_degree: Annotated[int, typer.Option(help="The same for items.")] = 1,
    thin: Annotated[float, typer.Option(help="Keep this share of the training edges.")] = 1.0,
    suffix: Annotated[str, typer.Option("--format", help="csv, csv.gz, tsv or parquet.")] = "csv",
    seed: Seed = 0,
    json: Json = False,
    reading: Reading,
) -> None:
    """Write the parts of either protocol as files."""
    import pandas as pd

    from gossamer.data import sampling, splits

    require_choice("--protocol", protocol, list(splits.PROTOCOLS))
    require_choice("--format", suffix, ("csv", "csv.gz", "tsv", "parquet"))
    rule = splits.PROTOCOLS[protocol]() if p is None else splits.PROTOCOLS[protocol](p)
    data = sampling.k_core(common.read(file, reading), min_user_degree, min_item_degree)
    made = rule.split(data, seed).thinned(thin, seed)
    parts: dict[str, gs.Interactions | pd.DataFrame] = {"train": made.train}
    if made.lookup is None or made.candidates is None:
        parts["test"] = made.heldout
    else:
        candidates = pd.DataFrame({"item": made.candidates.values})
        parts |= {"lookup": made.lookup, "heldout": made.heldout, "candidates": candidates}
    common.make_folder(output)
    paths = {name: output / f"{name}.{suffix}" for name in parts}
    for path in paths.values():
        common.check_output(path, file)
    for name, part in parts.items():
        gs.data.write_table(part, paths[name])
    rows = {str(paths[name]): len(part) for name, part in parts.items()}
    if json:
        common.show(common.as_json({"rows": rows, "unscored": made.scorable()[1]}))
    else:
        common.show("\n".join(f"{path}: {count:,} rows" for path, count in rows.items()))
