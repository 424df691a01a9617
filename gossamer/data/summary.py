"""What some `Interactions` are like, in words and in numbers."""

from dataclasses import asdict
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from gossamer.arrays import Array
from gossamer.data.events import as_dates
from gossamer.data.schema import Reading


def summarize(data: Any) -> dict[str, Any]:
    """Return the figures that describe a data set, as plain numbers, text and dicts."""
    return {
        "kind": data.kind,
        "users": data.n_users,
        "items": data.n_items,
        "edges": len(data),
        "density": len(data) / max(data.n_users * data.n_items, 1),
        "values": _values(data),
        "user_degrees": _degrees(data.user_degrees),
        "item_degrees": _degrees(data.item_degrees),
        "period": data.events and _period(data),
        "reading": data.reading and asdict(data.reading) | {"notes": list(data.reading.notes)},
    }


def _period(data: Any) -> list[str]:
    times = data.events.time
    return (
        [date.isoformat() for date in as_dates([times.min(), times.max()])]
        if len(times)
        else ["", ""]
    )


def _values(data: Any) -> dict[str, Any]:
    values = data.values
    if data.kind == "votes":
        up, down = int(np.count_nonzero(values > 0)), int(np.count_nonzero(values < 0))
        share = up / (up + down) if up + down else None
        return {"up": up, "down": down, "passes": len(data) - up - down, "share_up": share}
    if data.kind == "binary" or not len(data):
        return {}
    return _spread(values) | ({"total": int(values.sum())} if data.kind == "counts" else {})


def _degrees(degrees: Array) -> dict[str, Any]:
    return _spread(degrees) | {"share_one": float(np.mean(degrees == 1))} if len(degrees) else {}


def _spread(numbers: Array) -> dict[str, Any]:
    return {
        "mean": float(numbers.mean()),
        "median": float(np.median(numbers)),
        "sd": float(numbers.std()),
        "min": numbers.min().item(),
        "max": numbers.max().item(),
    }


def describe(data: Any) -> str:
    """Return one line on the data and, if it was read from somewhere, one on how."""
    detail = ""
    if data.kind == "votes":
        votes = _values(data)
        passes = f", {_some(votes['passes'], 'pass', 'passes')}" if votes["passes"] else ""
        detail = f" ({votes['up']:,} up, {votes['down']:,} down{passes})"
    elif data.kind != "binary" and len(data):
        detail = f" (from {data.values.min():,.7g} to {data.values.max():,.7g})"
    what = {"binary": "binary interaction", "weights": "weighted interaction"}.get(data.kind)
    what = what or data.kind[:-1]
    sizes = f"by {_some(data.n_users, 'user')} on {_some(data.n_items, 'item')}"
    period = ", from {:.10} to {:.10}".format(*_period(data)) if data.events else ""
    line = f"{_some(len(data), what)}{detail} {sizes}{period}."
    return f"{line}\n{_how_read(data.reading)}" if data.reading else line


def _how_read(reading: Reading) -> str:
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


def degree_table(data: Any) -> pd.DataFrame:
    """Return the edges for each user and for each item, as text."""
    sides = {"per user": _degrees(data.user_degrees), "per item": _degrees(data.item_degrees)}
    table = pd.DataFrame(sides, ["mean", "median", "sd", "max"], dtype=object).T
    return table.map(lambda number: f"{round(number, 1):,}").rename_axis(columns="edges")


def as_html(data: Any) -> str:
    """Return the description and the table of degrees, for a notebook."""
    lines = "<br>".join(escape(line) for line in describe(data).splitlines())
    return f"<p>{lines}</p>{degree_table(data).to_html(border=0)}"
