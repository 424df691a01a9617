"""The options that settle what a file or a frame leaves open."""

from typing import Literal, TypedDict

from gossamer.data.interactions import KINDS, Kind
from gossamer.errors import require_choice

Layout = Literal["edges", "wide", "lists"]
Zero = Literal["pass", "down"]


class Options(TypedDict, total=False):
    """The keyword options of `gossamer.read`. None means "work it out"."""

    user: str | int | None
    item: str | int | None
    value: str | int | Literal[False] | None
    time: str | int | Literal[False] | None
    kind: Kind | None
    layout: Layout | None
    zero: Zero | None
    sep: str | None
    header: bool | None
    encoding: str | None
    decimal: str | None
    time_format: str | None


_CHOICES = {
    "kind": KINDS,
    "layout": ("edges", "wide", "lists"),
    "zero": ("pass", "down"),
    "header": (True, False),
    "decimal": (".", ","),
}


def check_options(options: Options) -> None:
    """Refuse an unknown option, or an unknown choice for one."""
    for name, setting in options.items():
        require_choice("An option", name, list(Options.__annotations__))
        if setting is not None and name in _CHOICES:
            require_choice(name, setting, _CHOICES[name])


def spelled(name: str, setting: str | None = None) -> str:
    """Name an option in a message, which may reach a terminal or a Python session."""
    flag = "--" + name.replace("_", "-")
    if setting is None:
        return f"{flag} ({name}= in Python)"
    return f'{flag} {setting} ({name}="{setting}" in Python)'
