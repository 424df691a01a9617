"""The options and the output that commands share."""

import csv
import functools
import inspect
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import gossamer as gs
from gossamer.errors import GossamerError, require_choice
from gossamer.progress import show_progress

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from gossamer.data import Ids, Interactions
    from gossamer.serving.fit import Fit

DataFile = Annotated[
    Path, typer.Argument(metavar="FILE", help="A file of interactions, or - for standard input.")
]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
TableFile = Annotated[
    Path | None,
    typer.Option("-o", "--output", metavar="FILE", help="A .csv, .tsv, .jsonl or .parquet file."),
]
ProtocolName = Annotated[
    str | None, typer.Option(help="lookup-heldout, per-user, time or leave-last-out.")
]
Horizon = Annotated[str | None, typer.Option(help="How far ahead to score: such as 14d, or next.")]
ReadOptions = dict[str, Any]

_ITEM_COLUMNS = "item", "similar_item"
_READING = {
    "user": "The column of users: its name, or its position from 0.",
    "item": "The column of items.",
    "value": "The column of values.",
    "time": "The column of times.",
    "kind": "votes, ratings, counts, weights or binary.",
    "layout": "edges, wide (users in rows), lists (a user and their items on a line) or table.",
    "zero": "What a vote of 0 means: pass or down.",
    "codes": "What each value means, such as 1=up,2=down,9=pass.",
    "weights": "The weight of each type of event, such as view=1,cart=3,buy=5.",
    "missing": "The values that stand for no value, such as 98,99; or none.",
    "sep": "The separator.",
    "encoding": "The text encoding.",
    "decimal": "The decimal mark: . or ,",
    "time_format": "The format of the times, such as %d/%m/%Y.",
    "sheet": "The sheet of a workbook.",
}
_SWITCHES = {
    "user": "A wide table has no column of ids.",
    "value": "Use no column of values.",
    "time": "Use no column of times.",
}


def _options(flags: dict[str, Any]) -> ReadOptions:
    """Turn the flags that were given into options of `gossamer.read`."""
    options = {name: flags[name] for name in (*_READING, "header") if flags[name] is not None}
    options |= {name: False for name in _SWITCHES if flags[f"no_{name}"]}
    if "missing" in options:
        options["missing"] = [] if flags["missing"] == "none" else flags["missing"].split(",")
    for name in options.keys() & {"codes", "weights"}:
        pairs = [entry.rpartition("=") for entry in next(csv.reader([flags[name]]))]
        if not pairs or not all(label for label, _, _ in pairs):
            raise GossamerError(f"--{name} takes pairs with commas between them. {_READING[name]}")
        options[name] = {label: meaning for label, _, meaning in pairs}
    return options


def reads(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `gossamer.read`, which reach it as its argument `reading`."""
    kinds: dict[str, Any] = {
        name: Annotated[str | None, typer.Option(help=text)] for name, text in _READING.items()
    }
    kinds["header"] = Annotated[bool | None, typer.Option(help="Whether the file has a header.")]
    for name, text in _SWITCHES.items():
        kinds[f"no_{name}"] = Annotated[bool | None, typer.Option(f"--no-{name}", help=text)]

    @functools.wraps(command)
    def run(**given: object) -> None:
        flags = {name: given.pop(name) for name in kinds}
        if list(given.values()).count(Path("-")) > 1:
            raise GossamerError("Only one file can come from standard input.")
        command(**given, reading=_options(flags))

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    keyword = inspect.Parameter.KEYWORD_ONLY
    own += [
        inspect.Parameter(name, keyword, default=None, annotation=kinds[name]) for name in kinds
    ]
    run.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in own}
    return run


def protocol(name: str | None, horizon: str | None, p: float | None = None) -> Any:
    from gossamer.data.splits import PROTOCOLS

    if name is None and horizon is None and p is None:
        return None  # the one that suits the data
    name = name or "lookup-heldout"
    require_choice("--protocol", name, list(PROTOCOLS))
    settings = {"horizon": horizon, "p": p}
    settings = {key: value for key, value in settings.items() if value is not None}
    rule: Any = PROTOCOLS[name]
    for key in settings.keys() - inspect.signature(rule).parameters.keys():
        raise GossamerError(f"--{key} does not go with --protocol {name}.")
    return rule(**settings)


def say(text: object) -> None:
    """Tell the person something that is not a result."""
    print(text, file=sys.stderr, flush=True)


def read(path: Path, reading: ReadOptions, known: "Ids | None" = None) -> "Interactions":
    """Read a file, and say what was found."""
    data = gs.read(path, known, **reading)
    say(data.describe())
    return data


@contextmanager
def announcing() -> Iterator[None]:
    """Name each piece of work as it starts."""
    show_progress(True, announce=True)
    try:
        yield
    finally:
        show_progress(True)


def check_output(output: Path | None, *inputs: Path | None) -> None:
    """Refuse, before any long work, a file that cannot be written or that is also an input."""
    if output is not None:
        gs.io.atomic.check_destination(output, *inputs)


def check_table(output: Path | None, json_wanted: bool, *inputs: Path | None) -> None:
    check_output(output, *inputs)
    if output is not None and not json_wanted:
        gs.io.writer.table_format(output)


def check_plot(plot: Path | None, *others: Path | None) -> None:
    check_output(plot, *others)
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise GossamerError(f"A plot is a .png, .svg or .pdf file, not {plot}.")


def as_json(result: object) -> str:
    return json.dumps(result, indent=2, allow_nan=False)


def show(text: str, output: Path | None = None) -> None:
    """Print a result, or write it to a file."""
    if output is None:
        print(text)
    else:
        gs.io.atomic.write_bytes(text.encode() + b"\n", output)


def show_table(table: "pd.DataFrame", output: Path | None, json_wanted: bool) -> None:
    if json_wanted:
        show(table.to_json(orient="records", double_precision=15), output)
    else:
        gs.io.write_table(table, output)


def titled(table: "pd.DataFrame", fitted: "Fit[Any]", labels: Path | None) -> "pd.DataFrame":
    """Put titles after any columns of items that a table has."""
    columns = {one: one.replace("item", "title") for one in _ITEM_COLUMNS if one in table}
    if labels is None or not columns:
        return table
    from gossamer.serving.labels import with_titles

    return with_titles(table, labels, fitted.items, fitted.schema, columns)


def save_figure(figure: "Figure", path: Path) -> None:
    with gs.io.atomic.writing(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
