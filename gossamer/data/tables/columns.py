"""Which column holds the users, the items, the values and the times."""

import re
from collections.abc import Callable, Sequence
from typing import Any

from gossamer.data.schema import VALUED_KINDS, Options, formatted_option, remembered
from gossamer.data.tables import cells, names
from gossamer.data.tables.exports import known_export
from gossamer.data.tables.meaning import code_key
from gossamer.data.tables.source import TableSource, shown
from gossamer.errors import GossamerError

ROLES = ("user", "item", "value", "time")
OTHER_LAYOUTS = (
    f"If users are rows and items are columns, give {formatted_option('layout', 'wide')}; if a "
    f"line is a user and all their items, give {formatted_option('layout', 'lists')}. For "
    f"measurements, give {formatted_option('layout', 'table')}."
)
# Columns of these answer any question, such as "verified", so they show no votes by themselves.
_FLAGS = {"0", "1", "true", "false", "t", "f", "yes", "no", "y", "n"}
_SCALE = {f"{step / 2:g}" for step in range(21)}
_ROWS_TO_JUDGE = 10
_CLOCK = re.compile(
    r"(0 days )?\d\d?:\d\d|0?\.\d+$|([01]?\d|2[0-3])([0-5]\d){0,2}(\.0)?$|[0-5]\d([0-5]\d)?$"
)

Found = dict[str, list[int]]


def find_columns(table: TableSource, options: Options, roles: Sequence[str] = ROLES) -> Found:
    """Return the positions that serve each of `roles`: one, or several that make one id or time.

    The options come first, then the schema and a known export, then the usual names, then what
    the remaining columns hold.
    """
    found = _chosen(table, options, roles)
    needs_value = "value" in roles and options.get("kind") != "binary"
    if "value" in roles and "value" not in found:
        found |= _coded_value(table, options, _spare(table, found))
    for role in roles:
        if table.named and role not in found:
            best = best_named(table, role, _spare(table, found, empty_too=True))
            if len(best) == 1 or (best and role == "time"):
                found[role] = best[:1]
            elif best and (role != "value" or needs_value):
                raise _unclear(table, [role])
    found |= _unnamed_ids(table, found)
    spare = _spare(table, found)
    times = [at for at in spare if _mostly(cells.is_time, table.sample[at], 1)]
    if "time" in roles and "time" not in found and len(times) == 1 and not table.named:
        found["time"] = times
    if "time" in roles and "time" not in found and not times:
        found["time"] = times = _positions(table, options, found)
    if "value" in roles and "value" not in found:
        found |= _unnamed_value(table, options, found, [at for at in spare if at not in times])
    if not table.named and "value" in roles and len(spare) > 3 and options.get("item") is None:
        raise _unclear(table, ["user", "item"])
    if len(found.get("time", [])) == 1:
        found["time"] = _date_and_clock(table, found["time"][0], _spare(table, found))
    return {role: found[role] for role in roles if found.get(role)}


def _positions(table: TableSource, options: Options, found: Found) -> list[int]:
    """Find the one column that counts each user's events or baskets, if it can be nothing else.

    Beside a column of sessions it may count within those, and beside opinions it may be a place on
    a page.
    """
    spare, values = _spare(table, found), [table.names[at] for at in found.get("value", [])]
    opinions = options.get("kind") in VALUED_KINDS or options.get("codes")
    if options.get("kind") is None and any(names.is_among(v, names.OPINION_NAMES) for v in values):
        opinions = True
    if opinions or any("session" in names.plain(table.names[at]) for at in spare):
        return []
    named = [at for at in spare if names.plain(table.names[at]) in names.ORDER_NAMES]
    levels = {code_key(cell) for at in named for cell in cells.filled(table.sample[at])}
    counting = len(named) == 1 and all(map(str.isdecimal, levels)) and levels != {"0", "1"}
    return named if counting else []


def _date_and_clock(table: TableSource, chosen: int, spare: list[int]) -> list[int]:
    """Pair a column of dates and one of times of day, such as order_date and order_time."""
    for day, clock in (pair for at in spare for pair in ((chosen, at), (at, chosen))):
        first, second = (names.plain(table.names[at]) for at in (day, clock))
        paired = "date" in first and second in ("time", first.replace("date", "time"))
        if paired and _mostly(lambda cell: bool(_CLOCK.match(cell)), table.sample[clock], 0.5):
            return [day, clock]
    return [chosen]


def _chosen(table: TableSource, options: Options, roles: Sequence[str]) -> Found:
    """Return the roles that are settled beforehand. One that is turned off has no column."""
    given: dict[str, Any] = {role: options.get(role) for role in roles}
    off = [role for role in ("value", "time") if given.get(role) is False]
    found: Found = {
        role: [] if role in off else [position(table, name)]
        for role, name in given.items()
        if name is not None
    }
    taken = [at for positions in found.values() for at in positions]
    if len(set(taken)) < len(taken):
        raise GossamerError(f"one column is given for two of {', '.join(found)}.")
    for earlier in (schema_columns(table, options), known_export(table.names).columns):
        for role in (role for role in roles if role in earlier and role not in found):
            if role == "user" and earlier[role] is False and "item" in roles:
                continue  # a wide table may number its rows, but pairs name theirs
            wanted = [earlier[role]] if isinstance(earlier[role], str) else earlier[role] or []
            free = _spare(table, found, empty_too=True)
            matched = [named(table, name, free) for name in wanted]
            if all(len(match) == 1 for match in matched):
                found[role] = [match[0] for match in matched]
    return found


def schema_columns(table: TableSource, options: Options) -> dict[str, Any]:
    """Return the schema's columns. Positions hold only for a file of the same width."""
    schema = options.get("schema")
    if schema is None or schema.named != table.named:
        return {}
    alike = table.named or (table.from_file and len(schema.header) == len(table.names))
    return schema.columns if alike else {}


def _spare(table: TableSource, found: Found, *, empty_too: bool = False) -> list[int]:
    taken = {at for positions in found.values() for at in positions}
    return [
        at
        for at, name in enumerate(table.names)
        if at not in taken and (empty_too or (any(table.sample[at]) and not is_index(table, name)))
    ]


def is_index(table: TableSource, name: str) -> bool:
    return table.named and names.is_row_number(name)


def _coded_value(table: TableSource, options: Options, spare: list[int]) -> Found:
    """Find the column that holds the labels which were given codes or weights."""
    given = options.get("weights") or options.get("codes") or remembered(options, "weights") or ()
    words = {code_key(key) for key in given if not cells.is_number(str(key))}
    holding = [at for at in spare if words and words & set(map(code_key, table.sample[at]))]
    return {"value": holding} if len(holding) == 1 else {}


def _unnamed_ids(table: TableSource, found: Found) -> Found:
    lacking, spare = [role for role in ("user", "item") if role not in found], _spare(table, found)
    if lacking and len(table.names) == 1:
        hint = f" If the separator is unusual, give it with {formatted_option('sep')}." * bool(
            table.sep
        )
        raise GossamerError(f"there is only one column; a user and an item are needed.{hint}")
    if table.named:
        spare = [at for at in spare if not names.roles_of(table.names[at])]
    # pandas and R write their row numbers first, also where they write no header.
    numbered = table.from_file and len(spare) > 2 and counts_rows(table.sample[spare[0]])
    if lacking and (
        len(spare) < len(lacking)
        or (table.named and (len(lacking), len(spare)) != (1, 1))
        or (numbered and len(table.sample[0]) >= _ROWS_TO_JUDGE)
    ):
        raise _unclear(table, lacking)
    return {role: [at] for role, at in zip(lacking, spare, strict=False)}


def counts_rows(sample: list[str]) -> bool:
    """Whether a column counts up from 0 or from 1."""
    return any(sample == [str(start + row) for row in range(len(sample))] for start in (0, 1))


def _unnamed_value(table: TableSource, options: Options, found: Found, spare: list[int]) -> Found:
    """Choose among columns whose names do not say that they hold the values."""
    if table.named:
        spare = [at for at in spare if not names.is_key(table.names[at])]
        spare = [at for at in spare if not names.roles_of(table.names[at])]
    values = [at for at in spare if _mostly(cells.is_value, table.sample[at], 0.5)]
    if options.get("kind") == "binary":  # values matter here only if they may be returns
        signed = [at for at in values if any(cell[:1] == "-" for cell in table.sample[at])]
        return {"value": signed} if len(signed) == len(values) == 1 else {}
    if not table.named and len(spare) == 1:
        values = spare  # text in a third column is a fault to report, not one to pass over
    if table.named and remembered(options, "kind") == "binary":
        return {}
    expected = any(options.get(key) for key in ("kind", "codes", "weights", "missing", "zero"))
    doubtful = (
        table.named and not expected and not all(_is_opinion(table, found, at) for at in values)
    )
    if len(values) > 1 or doubtful or (spare and not values and not table.named):
        example = table.names[values[0]] if len(values) == 1 else None
        raise GossamerError(
            f"cannot tell which column holds the value, if any does. {_listing(table)} Choose with "
            f"{formatted_option('value', example)}, or keep only who met what with "
            f"{formatted_option('value', False)}. A column that puts the rows in order is the "
            f"{formatted_option('time')}. {OTHER_LAYOUTS}"
        )
    return {"value": values} if values else {}


def _is_opinion(table: TableSource, found: Found, at: int) -> bool:
    """Whether a column holds votes or a short scale, and is no trait of the user or the item."""
    levels = {code_key(cell) for cell in cells.filled(table.sample[at])}
    scale = len(levels) > 1 and (levels <= _SCALE or levels <= {*cells.VOTE_WORDS, "-1", "0", "1"})
    if not scale or levels <= _FLAGS or names.is_among(table.names[at], names.DESCRIBING_NAMES):
        return False
    for ids in (table.sample[found[side][0]] for side in ("user", "item")):
        constant = len(set(zip(ids, table.sample[at], strict=True))) == len(set(ids))
        if constant and len(ids) - len(set(ids)) >= _ROWS_TO_JUDGE:
            return False
    return True


def best_named(table: TableSource, role: str, among: Sequence[int]) -> list[int]:
    """Return the columns whose names suit a role best."""
    ranks = {at: rank for at in among if (rank := names.rank(table.names[at], role)) is not None}
    return [at for at, rank in ranks.items() if rank == min(ranks.values())]


def named(table: TableSource, name: str, among: Sequence[int]) -> list[int]:
    """Return the columns with exactly this name or, failing that, with it in any spelling."""
    exact, plain = [at for at in among if table.names[at] == name], names.plain(name)
    return exact or [at for at in among if plain and names.plain(table.names[at]) == plain]


def position(table: TableSource, wanted: str | int) -> int:
    """Return the column with this name, or at this position from 0."""
    name = str(wanted)
    found = named(table, name, range(len(table.names)))
    if len(found) > 1:
        raise GossamerError(f"{len(found)} columns are called {shown(name)}. Give a position.")
    if not found and not (name.isdecimal() and int(name) < len(table.names)):
        raise GossamerError(f"there is no column {shown(name)}. {_listing(table)}")
    return found[0] if found else int(name)


def _mostly(test: Callable[[str], bool], sample: Sequence[str], share: float) -> bool:
    present = cells.filled(sample)
    return bool(present) and sum(map(test, present)) >= share * len(present)


def _listing(table: TableSource) -> str:
    listed = [
        shown(name) if table.named else f"{name} (such as {shown(next(filter(None, sample), ''))})"
        for name, sample in zip(table.names[:12], table.sample, strict=False)
    ]
    more = f" and {len(table.names) - 12:,} more" if len(table.names) > 12 else ""
    return f"The columns are {', '.join(listed)}{more}."


def _unclear(table: TableSource, roles: list[str]) -> GossamerError:
    flags, keywords = (" and ".join(form.format(r) for r in roles) for form in ("--{}", "{}="))
    return GossamerError(
        f"cannot tell which column holds the {' and which the '.join(roles)}. {_listing(table)} "
        f"Choose with {flags} ({keywords} in Python). {OTHER_LAYOUTS}"
    )
