"""What some edges are like, in words and in numbers."""

from typing import Any

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data.events import Events, as_dates
from gossamer.data.schema import Kind, Reading


def period(events: Events) -> list[str]:
    """Return the first and the last time of a log."""
    if not len(times := events.clock):
        return ["", ""]
    return [date.isoformat() for date in as_dates([times.min(), times.max()])]


def value_figures(kind: Kind, values: Array) -> dict[str, Any]:
    if kind == "votes":
        up, down = int(np.count_nonzero(values > 0)), int(np.count_nonzero(values < 0))
        share = up / (up + down) if up + down else None
        return {"up": up, "down": down, "passes": len(values) - up - down, "share_up": share}
    if kind == "binary" or not len(values):
        return {}
    return _spread(values) | ({"total": int(values.sum())} if kind == "counts" else {})


def degree_figures(degrees: Array) -> dict[str, Any]:
    return _spread(degrees) | {"share_one": float(np.mean(degrees == 1))} if len(degrees) else {}


def _spread(numbers: Array) -> dict[str, Any]:
    return {
        "mean": float(numbers.mean()),
        "median": float(np.median(numbers)),
        "sd": float(numbers.std()),
        "min": numbers.min().item(),
        "max": numbers.max().item(),
    }


def contents(kind: Kind, values: Array, shape: tuple[int, int], events: Events | None) -> str:
    """Say in one line what the data is."""
    detail = ""
    if kind == "votes":
        votes = value_figures(kind, values)
        passes = f", {_some(votes['passes'], 'pass', 'passes')}" if votes["passes"] else ""
        detail = f" ({votes['up']:,} up, {votes['down']:,} down{passes})"
    elif kind != "binary" and len(values):
        detail = f" (from {values.min():,.7g} to {values.max():,.7g})"
    what = {"binary": "binary interaction", "weights": "weighted interaction"}.get(kind, kind[:-1])
    sizes = f"by {_some(shape[0], 'user')} on {_some(shape[1], 'item')}"
    dates = ", in order" if events else ""
    if events and events.dated:
        dates = ", from {:.10} to {:.10}".format(*period(events))
    return f"{_some(len(values), what)}{detail} {sizes}{dates}."


def how_read(reading: Reading) -> str:
    """Say in one line what was concluded about the source."""
    form = reading.format if reading.layout == "edges" else f"{reading.format}, {reading.layout}"
    columns = ", ".join(
        f"{role} = {f'column {name}' if name.isdecimal() else repr(name)}"
        for role, name in reading.columns.items()
    )
    parts = [f"Read as {form}{': ' if columns else ''}{columns}"]
    if reading.kind_inferred:
        parts.append("kind inferred")
    if reading.zero == "down":
        parts.append("0 is a downvote")
    if reading.merged:
        parts.append(f"{_some(reading.merged, 'repeat')} merged ({reading.merge_rule})")
    parts += [f"{_some(n, 'row')} {why} set aside" for why, n in reading.set_aside.items()]
    return "; ".join([*parts, *reading.notes]) + "."


def _some(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"


def degree_table(user_degrees: Array, item_degrees: Array) -> pd.DataFrame:
    """Return the edges for each user and for each item, as text."""
    sides = {"per user": degree_figures(user_degrees), "per item": degree_figures(item_degrees)}
    table = pd.DataFrame(sides, ["mean", "median", "sd", "max"], dtype=object).T
    return table.map(lambda number: f"{round(number, 1):,}").rename_axis(columns="edges")
