"""The options of reading, and what data remembers of how it was read."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict, get_args

from gossamer.data.codings import ColumnCoding
from gossamer.errors import GossamerError, require_choice
from gossamer.stored import Stored

Kind = Literal["votes", "ratings", "counts", "weights", "binary"]
Layout = Literal["edges", "wide", "lists", "table"]
Expected = Literal["events", "values", "table"]
"""What a model can take, which settles what a matrix of whole numbers holds."""
Zero = Literal["pass", "down"]
VALUED_KINDS = "votes", "ratings"
IMPLICIT_KINDS = "counts", "weights", "binary"


@dataclass(frozen=True)
class Schema(Stored):
    """How a source was read, and so how to read more like it.

    It stays with the data through samples, splits, fits and saved models. Its columns and its
    dialect serve where another table has them, and yield where that table is plainly different.

    Attributes
    ----------
    header : tuple of str
        The source's column names, or their positions if it was not `named`.
    columns : dict
        The column that served in each role, and False for a role that was turned off.
    kind, layout, zero, codes, weights, missing, time_format, sep, encoding, decimal
        As for `gossamer.read`. The keys of `codes` and `weights`, and `missing`, are text.
    codings : tuple of ColumnCoding
        How a table's columns became items.
    own_scales : bool
        Whether each item is a measurement with a scale of its own, as in a table.
    vouched : bool
        Whether `missing` was given, which vouches for the other values.
    person : str or None
        The column of a panel that says whom each row is about.
    """

    kind: Kind
    layout: Layout = "edges"
    header: tuple[str, ...] = ()
    named: bool = False
    columns: dict[str, Any] = field(default_factory=dict)
    zero: Zero | None = None
    codes: dict[str, str | float] | None = None
    weights: dict[str, float] | None = None
    missing: tuple[str, ...] = ()
    time_format: str | None = None
    sep: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    codings: tuple[ColumnCoding, ...] = ()
    own_scales: bool = False
    vouched: bool = False
    person: str | None = None


@dataclass(frozen=True)
class Reading:
    """What was concluded about a source, and what became of its rows.

    Attributes
    ----------
    source : str or None
        The path of the file.
    format : str
        The format and dialect, in words.
    columns : dict
        The column that served as user, item, value and time: its name, or its position from 0.
    rows : int
        The rows of data, or the filled cells of a wide table, a list or a matrix. Each became an
        edge, was `merged` into one by the `merge_rule`, or is counted by reason in `set_aside`.
    notes : tuple of str
        Anything that may be a fault, but need not be.
    """

    source: str | None
    format: str
    layout: Layout
    columns: dict[str, str]
    kind_inferred: bool
    zero: Zero | None
    rows: int
    merged: int
    merge_rule: str
    set_aside: dict[str, int]
    notes: tuple[str, ...] = ()


class Options(TypedDict, total=False):
    """The keyword options of `gossamer.read`. None means "work it out"."""

    user: str | int | Literal[False] | None
    item: str | int | None
    value: str | int | Literal[False] | None
    time: str | int | Literal[False] | None
    kind: Kind | None
    layout: Layout | None
    zero: Zero | None
    codes: Mapping[Any, str | float] | None
    weights: Mapping[Any, float] | None
    missing: Sequence[Any] | None
    sep: str | None
    header: bool | None
    encoding: str | None
    decimal: str | None
    time_format: str | None
    sheet: str | None
    schema: Schema | None


_CHOICES = {
    "kind": get_args(Kind),
    "layout": get_args(Layout),
    "zero": get_args(Zero),
    "header": (True, False),
    "decimal": (".", ","),
}
_TYPES = {"codes": Mapping, "weights": Mapping, "schema": Schema}


def check_options(options: Options) -> None:
    """Refuse an unknown option, or a setting that it cannot have."""
    for name, setting in options.items():
        require_choice("An option", name, list(Options.__annotations__))
        if setting is not None and name in _CHOICES:
            require_choice(name, setting, _CHOICES[name])
        if setting is not None and not isinstance(setting, _TYPES.get(name, object)):
            raise GossamerError(f"{name} must be a {_TYPES[name].__name__}, not {setting!r}.")
    if options.get("codes") and options.get("weights"):
        raise GossamerError("Give codes for votes and ratings, or weights for events; not both.")


def remembered(options: Options, name: str) -> Any:
    """Return a field of the schema among the options, or None without one."""
    return getattr(options.get("schema"), name, None)


def formatted_option(name: str, setting: object = None) -> str:
    """Name an option in a message, which may reach a terminal or a Python program."""
    flag = "--" + name.replace("_", "-")
    if setting is None:
        return f"{flag} ({name}= in Python)"
    if setting is False:
        return f"--no-{name} ({name}=False in Python)"
    if isinstance(setting, dict):
        typed = ",".join(f"{code}={meaning}" for code, meaning in setting.items())
    else:
        typed = ",".join(map(str, setting)) or "none" if isinstance(setting, list) else str(setting)
    typed = repr(typed) if " " in typed else typed
    return f"{flag} {typed} ({name}={setting!r} in Python)"
