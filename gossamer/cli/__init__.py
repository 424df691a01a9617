"""The command `gossamer`: argument parsing and printing only.

Commands import the library when they run, so that `--help` is quick.
"""

import os
import sys
import warnings

import typer

from gossamer import __version__
from gossamer.cli import datasets, evaluating, graphs, opinions, serving
from gossamer.errors import GossamerError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(evaluating.demo, datasets.info, evaluating.evaluate, evaluating.report),
    *(serving.fit, serving.predict, serving.recommend, serving.similar),
    *(opinions.ideal_points, opinions.groups),
    *(datasets.split, graphs.sparsity, graphs.forecast, graphs.simulate),
):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"gossamer {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    """Bayesian models of very sparse user x item data: votes, ratings, clicks and plays."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command. Bad input ends in one message and the exit status 1."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(
            f"Warning: {message}", file=sys.stderr
        )
        try:
            app(arguments, prog_name="gossamer")
        except GossamerError as error:
            sys.exit(f"Error: {error}")
        except OSError as error:
            where = f": {os.fsdecode(error.filename)}" if error.filename else ""
            sys.exit(f"Error: {error.strerror or error}{where}")
        except MemoryError:
            sys.exit("Error: there is not enough memory. Lower the rank, or sample the users.")
