"""The commands that fit a model, and answer from a saved one."""

import inspect
from collections.abc import Container
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import gossamer as gs
from gossamer.cli import common
from gossamer.cli.common import DataFile, Json, ReadOptions, Seed, TableFile, reads
from gossamer.errors import GossamerError, require_choice

if TYPE_CHECKING:
    from gossamer.serving.fit import Fit
    from gossamer.serving.settings import Settings

ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from `gossamer fit`.")]
Length = Annotated[int, typer.Option("-n", help="The length of each list.")]
History = Annotated[Path | None, typer.Option(metavar="FILE", help="Users' new edges.")]
Replace = Annotated[
    bool, typer.Option("--replace", help="Forget what else the users of --history have seen.")
]
Labels = Annotated[Path | None, typer.Option(metavar="FILE", help="Items, with a title for each.")]
Candidates = Annotated[Path | None, typer.Option(help="Choose from these items, or pairs.")]
Exclude = Annotated[Path | None, typer.Option(help="Leave out these items, or pairs.")]
ItemCovariates = Annotated[Path | None, typer.Option(help="A table about items.")]
Cap = Annotated[
    str | None, typer.Option(help="Such as genre=2: the most items of a list that share a genre.")
]


def _cap(cap: str | None, table: Path | None) -> Any:
    """Turn --cap into the argument `cap`. Its column is the model's own, or a `table`'s."""
    if cap is None and table is None:
        return None
    column, _, most = (cap or "").rpartition("=")
    if not (column and most.isdecimal()):
        raise GossamerError("Give --cap a column of the item covariates and a number: genre=2.")
    return (column, int(most)) if table is None else (table, column, int(most))


def _with_settings(model: "Settings", settings: dict[str, Any], valued: bool) -> "Settings":
    """Return an estimator with the settings that are not None; a blend passes them to its parts."""
    given = {name: value for name, value in settings.items() if value is not None}
    keys = [k for k in model.get_params() if "__" not in k or k.startswith("vbpca__") == valued]
    first = {key.rpartition("__")[2]: key for key in reversed(keys)}
    _refuse_others(model, given, first)
    return model.set_params(**{first[name]: value for name, value in given.items()})


def _default_model(data: "gs.Interactions", engine: str | None) -> str:
    from gossamer.estimators import MODELS

    if engine is not None:  # a blend has no choice of engine
        return "nmf" if data.implicit else "vbpca"
    return next(one.settings.name for one in MODELS if one.default and data.kind in one.kinds)


def _refuse_others(model: object, given: dict[str, Any], accepted: Container[str]) -> None:
    if others := [name for name in given if name not in accepted]:
        flag = "--" + others[0].replace("_", "-")
        raise GossamerError(f"{flag} does not apply to {type(model).__name__}.")


def _refuse_replacing(output: Path, data: "gs.Interactions") -> None:
    """Stop where a few later rows would take the place of the log that they continue."""
    try:
        saved = gs.load(output).seen
    except GossamerError:
        return
    log = saved.events or saved.ledger.rows
    if (
        log is None
        or not log.dated
        or data.events is None
        or 2 * len(data.events.time) > len(log.time)
    ):
        return
    later = data.events.clock >= log.clock.max()
    if later.mean() > 0.5 and (saved.items.codes(data.items) >= 0).mean() > 0.5:
        raise GossamerError(
            f"{output} holds a log of {len(log.time):,} rows, which these few would replace. "
            f"To add them, give --start {output} --add. To forget the log, delete the file."
        )


@reads
def fit(
    file: DataFile,
    *,
    output: Annotated[Path, typer.Option("-o", "--output", metavar="MODEL", help="A .nc file.")],
    model: Annotated[
        str | None, typer.Option(help="blend (the default), vbpca, nmf, knn, ...")
    ] = None,
    rank: Annotated[int | None, typer.Option(help="The number of components.")] = None,
    starts: Annotated[int | None, typer.Option(help="The sparse NMF's random starts.")] = None,
    k: Annotated[int | None, typer.Option("--k", "-k", help="The number of neighbours.")] = None,
    horizon: Annotated[
        str | None, typer.Option(help="The period that a blend foresees, such as 7d.")
    ] = None,
    covariance: Annotated[str | None, typer.Option(help="VBPCA's: full or diagonal.")] = None,
    max_sweeps: Annotated[int | None, typer.Option(help="Stop after this many sweeps.")] = None,
    tol: Annotated[float | None, typer.Option(help="The gain at which to stop.")] = None,
    user_covariates: Annotated[Path | None, typer.Option(help="A table about users.")] = None,
    item_covariates: ItemCovariates = None,
    start: Annotated[Path | None, typer.Option(help="An earlier model to start from.")] = None,
    add: Annotated[
        bool, typer.Option("--add", help="FILE has only new rows: add them to those of --start.")
    ] = False,
    engine: Annotated[str | None, typer.Option(help="cavi (default), gibbs, svi or nuts.")] = None,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Save the state here, and resume from it.")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Fit Parquet files on this Dask cluster.")
    ] = None,
    workers: Annotated[int | None, typer.Option(help="Or on a local cluster of this size.")] = None,
    seed: Seed = 0,
    json: Json = False,
    reading: ReadOptions,
) -> None:
    """Fit a model to a file, and save it."""
    from gossamer.estimators import by_name

    common.check_output(output, file, user_covariates, item_covariates)
    if model is not None:
        require_choice("--model", model, list(by_name()))
    if add and (start is None or scheduler or workers):
        raise GossamerError("--add needs a --start model, and no cluster.")
    data: Any
    options: dict[str, Any]
    options = {"user_covariates": user_covariates, "item_covariates": item_covariates}
    options |= {"engine": engine, "checkpoint": checkpoint}
    options = {key: value for key, value in options.items() if value is not None}
    settings: dict[str, Any] = {"rank": rank, "starts": starts, "k": k, "covariance": covariance}
    settings |= {"max_sweeps": max_sweeps, "tol": tol, "horizon": horizon}
    with gs.locked(output), ExitStack() as stack:
        earlier: Any = start and gs.load(start)
        if scheduler is None and workers is None:
            data = common.read(file, (earlier.reading_options if add else {}) | reading)
            data = gs.concat(earlier.seen, data) if add else data
            if start is None and data.dated:
                _refuse_replacing(output, data)
            valued = not data.implicit
            model = model or (earlier.settings.name if earlier else _default_model(data, engine))
        else:
            able = [
                n for n, m in by_name().items() if "client" in inspect.signature(m.fit).parameters
            ]
            if model not in able:
                raise GossamerError(
                    f"A fit on a cluster needs --model {' or --model '.join(able)}."
                )
            data, valued = file, False
            client = stack.enter_context(gs.connect(scheduler, workers))
            options |= {"client": client, "reading": reading}
        same = earlier and model == earlier.settings.name
        estimator = _with_settings(earlier.settings if same else by_name()[model], settings, valued)
        accepted = inspect.signature(estimator.fit).parameters
        if earlier and ("start" in accepted or not add):
            options["start"] = earlier
        _refuse_others(estimator, options, accepted)
        fitted = estimator.fit(data, seed=seed, **options)
        fitted.save(output)
    summary = {**fitted.summary(), "path": str(output)}
    common.show(
        common.as_json(summary) if json else "\n".join(f"{k}: {v}" for k, v in summary.items())
    )


def _with_history(
    fitted: "Fit[Any]", history: Path | None, replace: bool, reading: ReadOptions
) -> "Fit[Any]":
    if history is None:
        if replace:
            raise GossamerError("--replace needs a --history file.")
        return fitted
    edges = common.read(history, {**fitted.reading_options, **reading}, fitted.items)
    if not len(edges):
        common.say('There are no rows. The empty history stands for one user, "new".')
    return fitted.fold_in(edges, replace=replace)


@reads
def predict(
    model: ModelFile,
    pairs: Annotated[Path, typer.Argument(metavar="PAIRS", help="A file of users and items.")],
    *,
    history: History = None,
    replace: Replace = False,
    horizon: Annotated[
        str | None, typer.Option(help="Such as 14d: give the chance of an event in that time.")
    ] = None,
    output: TableFile = None,
    json: Json = False,
    reading: ReadOptions,
) -> None:
    """Predict the values of pairs."""
    from gossamer.data.events import as_dates
    from gossamer.io.reader import read_timed_pairs

    common.check_table(output, json, model, pairs, history)
    fitted = gs.load(model)
    options = fitted.reading_options | reading
    users, items, time = read_timed_pairs(pairs, fitted.items, fitted.scorer.timed, **options)
    asked = {"user": users, "item": items} | ({} if time is None else {"time": as_dates(time)})
    table = _with_history(fitted, history, replace, reading).predict(asked, horizon=horizon)
    no_user, no_item = (~table[["known_user", "known_item"]]).sum()
    unknown = f"{no_user:,} with an unknown user, {no_item:,} with an unknown item"
    common.say(f"{len(table):,} pairs: {unknown}.")
    common.show_table(table, output, json)


@reads
def recommend(
    model: ModelFile,
    users: Annotated[list[str] | None, typer.Argument(help="By default, every user.")] = None,
    *,
    history: History = None,
    replace: Replace = False,
    n: Length = 10,
    candidates: Candidates = None,
    exclude: Exclude = None,
    cap: Cap = None,
    item_covariates: ItemCovariates = None,
    repeats: Annotated[bool | None, typer.Option(help="Whether seen items may be listed.")] = None,
    by: Annotated[str, typer.Option(help="For ratings and votes: interest or value.")] = "interest",
    explore: Annotated[bool, typer.Option("--explore", help="Rank by a posterior draw.")] = False,
    seed: Seed = 0,
    labels: Labels = None,
    output: TableFile = None,
    json: Json = False,
    reading: ReadOptions,
) -> None:
    """List the best unseen items for known users, or for new ones."""
    common.check_table(output, json, model, history, candidates, exclude, item_covariates, labels)
    if reading and history is None:
        flag = "--" + next(iter(reading)).replace("_", "-")
        raise GossamerError(f"{flag} describes a --history file. Name users after the model.")
    fitted = _with_history(gs.load(model), history, replace, reading)
    options: dict[str, Any] = {"repeats": repeats, "by": by, "explore": explore, "seed": seed}
    options |= {"exclude": exclude, "cap": _cap(cap, item_covariates)}
    table = fitted.recommend(users or None, n, candidates, **options)
    if table.empty:
        common.say("No item is left to list. --repeats allows those that a user has met.")
    if unknown := table["user"][~table["known_user"]].nunique():
        common.say(f"Unknown users, who get the list for a newcomer: {unknown:,}.")
    common.show_table(common.titled(table, fitted, labels), output, json)


def similar(
    model: ModelFile,
    items: Annotated[list[str] | None, typer.Argument(help="By default, every item.")] = None,
    *,
    n: Length = 10,
    candidates: Candidates = None,
    exclude: Exclude = None,
    cap: Cap = None,
    item_covariates: ItemCovariates = None,
    shrinkage: Annotated[
        float | None, typer.Option(help="Users added to each item; 0 gives the plain cosine.")
    ] = None,
    labels: Labels = None,
    output: TableFile = None,
    json: Json = False,
) -> None:
    """List the items that are most like others."""
    common.check_table(output, json, model, candidates, exclude, item_covariates, labels)
    fitted, options = gs.load(model), {"exclude": exclude, "cap": _cap(cap, item_covariates)}
    options |= {} if shrinkage is None else {"shrinkage": shrinkage}
    table = fitted.similar_items(items or None, n, candidates, **options)
    common.show_table(common.titled(table, fitted, labels), output, json)
