"""The command `gossamer`: argument parsing and printing only.

Commands import the library when they run, so that `--help` is quick.
"""

import atexit
import gc
import io
import os
import sys
import warnings

import typer

import gossamer
from gossamer.cli import datasets, evaluating, graphs, opinions, serving, tables
from gossamer.errors import GossamerError

# Importing and compiling make many objects and little garbage. At Python's usual 700, looking for
# it takes a fifth of a short command's time.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000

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
    *(tables.impute, opinions.ideal_points, opinions.groups),
    *(datasets.split, graphs.sparsity, graphs.forecast, graphs.simulate),
):
    app.command()(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"gossamer {gossamer.__version__}")
        raise typer.Exit


@app.command("compile")
def _compile() -> None:
    """Compile the kernels now, as when building an image, so that no later run has to."""
    gossamer.compile_kernels()
    print("The kernels are compiled and saved.")


@app.callback()
def _root(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    """Bayesian models of very sparse user x item data: votes, ratings, clicks and plays."""


def main(arguments: list[str] | None = None) -> None:
    """Run the command. Bad input ends in one message and the exit status 1."""
    if arguments is None:  # the process is the command's own
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)  # the system frees memory sooner than a last collection would
    if isinstance(sys.stdout, io.TextIOWrapper):  # on Windows, redirected output is cp1252
        sys.stdout.reconfigure(errors="backslashreplace")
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
