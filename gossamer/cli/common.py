"""The options and the output that commands share."""

import functools
import inspect
import json
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from gossamer.errors import GossamerError
from gossamer.files import atomic
from gossamer.progress import show_progress

if TYPE_CHECKING:
    import pandas as pd

    from gossamer.data import Interactions

DataFile = Annotated[Path, typer.Argument(metavar="FILE", help="A file of interactions.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
TableFile = Annotated[
    Path | None,
    typer.Option("-o", "--output", metavar="FILE", help="A .csv, .tsv, .jsonl or .parquet file."),
]
Protocol = Annotated[str, typer.Option(help="lookup-heldout or per-user.")]
Reading = dict[str, Any]

_READING = {
    "user": "The column of users: its name, or its position from 0.",
    "item": "The column of items.",
    "value": "The column of values.",
    "time": "The column that says which repeated vote is the latest.",
    "kind": "votes, ratings, counts or binary.",
    "layout": "edges, wide (users in rows) or lists (a user and their items on a line).",
    "zero": "What a vote of 0 means: pass or down.",
    "sep": "The separator.",
    "encoding": "The text encoding.",
    "decimal": "The decimal mark: . or ,",
    "time_format": "The format of the times, such as %d/%m/%Y.",
}


def reads(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options of `gossamer.read`, which reach it as its argument `reading`."""
    kinds: dict[str, Any] = {
        name: Annotated[str | None, typer.Option(help=text)] for name, text in _READING.items()
    }
    kinds["header"] = Annotated[bool | None, typer.Option(help="Whether the file has a header.")]

    @functools.wraps(command)
    def run(**given: Any) -> None:
        options = {name: given.pop(name) for name in kinds}
        command(
            **given, reading={key: value for key, value in options.items() if value is not None}
        )

    own = [p for p in inspect.signature(command).parameters.values() if p.name != "reading"]
    keyword = inspect.Parameter.KEYWORD_ONLY
    own += [
        inspect.Parameter(name, keyword, default=None, annotation=kinds[name]) for name in kinds
    ]
    run.__signature__ = inspect.Signature(own)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in own}
    return run


def say(text: object) -> None:
    """Tell the person something that is not a result."""
    print(text, file=sys.stderr, flush=True)


def read(path: Path, reading: Reading) -> "Interactions":
    """Read a file, and say what was found."""
    import gossamer as gs

    data = gs.read(path, **reading)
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
    if output is None:
        return
    if not output.resolve().parent.is_dir():
        raise GossamerError(f"Cannot write {output}: the folder {output.parent} does not exist.")
    if output.is_dir():
        raise GossamerError(f"Cannot write {output}: it is a folder. Name a file.")
    if output.exists() and any(path and path.exists() and path.samefile(output) for path in inputs):
        raise GossamerError(f"{output} is also an input, and would be lost. Name another output.")


def make_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise GossamerError(f"{folder} is a file. Name a folder.")
    folder.mkdir(parents=True, exist_ok=True)


def as_json(result: Any) -> str:
    return json.dumps(result, indent=2, allow_nan=False)


def show(text: str, output: Path | None = None) -> None:
    """Print a result, or write it to a file."""
    if output is None:
        print(text)
        return
    with atomic(output) as scratch:
        scratch.write_text(text + "\n", encoding="utf-8")


def show_table(table: "pd.DataFrame", output: Path | None, json_wanted: bool) -> None:
    from gossamer.data import write_table

    if json_wanted:
        show(table.to_json(orient="records", double_precision=15), output)
    else:
        write_table(table, output)


def save_figure(figure: Any, path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise GossamerError(f"A plot is a .png, .svg or .pdf file, not {path}.")
    with atomic(path) as scratch:
        figure.savefig(scratch, dpi=150)
