"""Which column holds the users, the items, the values and the times."""

from collections.abc import Callable, Sequence
from typing import Any

from gossamer.data import cells, names
from gossamer.data.options import Options, spelled
from gossamer.data.table import Table, shown
from gossamer.errors import GossamerError

ROLES = ("user", "item", "value", "time")
OTHER_LAYOUTS = (
    f"If users are rows and items are columns, give {spelled('layout', 'wide')}; if a line is a "
    "user and all their items, give --layout lists."
)


def find_columns(table: Table, options: Options, roles: Sequence[str] = ROLES) -> dict[str, int]:
    """Return the position of the column for each of `roles` that the table has.

    The options come first, then the usual names, then what the remaining columns hold.
    """
    settings: dict[str, Any] = dict(options)
    roles = [role for role in roles if role in ("user", "item") or settings.get(role) is not False]
    given = {role: settings.get(role) for role in roles}
    found = {role: position(table, name) for role, name in given.items() if name is not None}
    if len(set(found.values())) < len(found):
        raise GossamerError(f"one column is given for two of {', '.join(found)}.")
    # Binary data needs no values, so none are looked for beyond a plain name.
    needs_value = "value" in roles and options.get("kind") != "binary"
    for role in roles:
        if table.named and role not in found:
            best = best_named(table, role, set(found.values()))
            if len(best) == 1 or (best and role == "time"):
                found[role] = best[0]
            elif best and (role != "value" or needs_value):
                raise _unclear(table, [role])
    spare = [
        column
        for column, name in enumerate(table.names)
        if column not in found.values()
        and any(table.sample[column])
        and not (table.named and names.is_row_number(name))
    ]
    if lacking := [role for role in ("user", "item") if role not in found]:
        if len(table.names) == 1:
            hint = f" If the separator is unusual, give it with {spelled('sep')}." * bool(table.sep)
            raise GossamerError(f"there is only one column; a user and an item are needed.{hint}")
        if table.named:
            spare = [column for column in spare if not names.roles_of(table.names[column])]
        if len(spare) < len(lacking) or (table.named and (len(lacking), len(spare)) != (1, 1)):
            raise _unclear(table, lacking)
        found |= dict(zip(lacking, spare, strict=False))
        spare = spare[len(lacking) :]
    times = [column for column in spare if _mostly(cells.is_time, table.sample[column], 1)]
    if "time" in roles and "time" not in found and len(times) == 1 and not table.named:
        found["time"] = times[0]
    if needs_value and "value" not in found:
        found |= _unnamed_value(table, [column for column in spare if column not in times])
    if not table.named and "value" in roles and len(spare) > 3 and given["item"] is None:
        raise _unclear(table, ["user", "item"])
    return {role: found[role] for role in roles if role in found}


def _unnamed_value(table: Table, spare: list[int]) -> dict[str, int]:
    if table.named:
        spare = [
            column
            for column in spare
            if names.last_word(name := table.names[column]) != "id" and not names.roles_of(name)
        ]
    values = [column for column in spare if _mostly(cells.is_value, table.sample[column], 0.5)]
    if not table.named and len(spare) == 1:
        values = spare  # text in a third column is a fault to report, not one to pass over
    if len(values) > 1 or (spare and not values and not table.named):
        raise _unclear(table, ["value"])
    return {"value": values[0]} if values else {}


def best_named(table: Table, role: str, taken: set[int]) -> list[int]:
    """Return the columns whose names suit a role best."""
    ranks = {
        column: rank
        for column, name in enumerate(table.names)
        if column not in taken and (rank := names.rank(name, role)) is not None
    }
    return [column for column, rank in ranks.items() if rank == min(ranks.values())]


def position(table: Table, wanted: str | int) -> int:
    """Return the column with this name (exact, else in any case), or at this position from 0."""
    name = str(wanted)
    for spelling in (str, names.plain):
        found = [at for at, other in enumerate(table.names) if spelling(other) == spelling(name)]
        if len(found) > 1:
            raise GossamerError(f"{len(found)} columns are called {shown(name)}. Give a position.")
        if found and (spelling is str or (table.named and spelling(name))):
            return found[0]
    if name.isdecimal() and int(name) < len(table.names):
        return int(name)
    raise GossamerError(f"there is no column {shown(name)}. {_listing(table)}")


def _mostly(test: Callable[[str], bool], sample: Sequence[str], share: float) -> bool:
    present = cells.filled(sample)
    return bool(present) and sum(map(test, present)) >= share * len(present)


def _listing(table: Table) -> str:
    listed = [
        shown(name) if table.named else f"{name} (such as {shown(next(filter(None, sample), ''))})"
        for name, sample in zip(table.names[:12], table.sample, strict=False)
    ]
    more = f" and {len(table.names) - 12:,} more" if len(table.names) > 12 else ""
    return f"The columns are {', '.join(listed)}{more}."


def _unclear(table: Table, roles: list[str]) -> GossamerError:
    flags, keywords = (" and ".join(form.format(r) for r in roles) for form in ("--{}", "{}="))
    binary = ", or give --kind binary if there is none" if roles == ["value"] else ""
    return GossamerError(
        f"cannot tell which column holds the {' and which the '.join(roles)}. {_listing(table)} "
        f"Choose with {flags} ({keywords} in Python){binary}. {OTHER_LAYOUTS}"
    )
