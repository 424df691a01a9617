"""What every plot shares. Figures are made without pyplot, so none is kept alive or shown."""

from itertools import accumulate
from typing import Any
from unicodedata import east_asian_width

from matplotlib import rcParams
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names
from matplotlib.ticker import LogLocator

# Okabe and Ito's palette, which stays distinct under colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#777777", "#000000")
OBSERVED = "#222222"
BAND: dict[str, Any] = {"color": COLOURS[0], "alpha": 0.25, "lw": 0, "label": "90% band"}
DOTS: dict[str, Any] = {"marker": "o", "ls": "", "ms": 4, "color": OBSERVED, "clip_on": False}
LEGEND_ABOVE = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "frameon": False}
# Fonts for Chinese, Japanese and Korean, as they are named on Linux, macOS and Windows.
_WIDE_FONTS = (
    *("Noto Sans CJK JP", "Noto Sans CJK SC", "Noto Sans CJK TC", "Noto Sans SC", "Noto Sans TC"),
    *("Noto Sans JP", "WenQuanYi Zen Hei", "WenQuanYi Micro Hei", "IPAexGothic"),
    *("Hiragino Sans", "Hiragino Sans GB", "Arial Unicode MS"),
    *("Microsoft YaHei", "Microsoft JhengHei", "Yu Gothic", "Malgun Gothic"),
)


def new_figure(panels: int = 1, height: float = 3.2) -> tuple[Figure, list[Any]]:
    """Return a figure and its axes, side by side."""
    figure = Figure(figsize=(4.6 * panels, height), layout="constrained")
    axes = list(figure.subplots(1, panels, squeeze=False)[0])
    for panel in axes:
        panel.set_prop_cycle(color=COLOURS)
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25, linewidth=0.6)
        panel.set_axisbelow(True)
    return figure, axes


def wide_fonts() -> list[str]:
    """Return the installed fonts that have the letters of Chinese or Japanese."""
    installed = set(get_font_names())
    return [name for name in _WIDE_FONTS if name in installed]


def label_fonts() -> list[str]:
    """Return the fonts for users' text. matplotlib takes each letter from the first that has it."""
    return [*rcParams["font.family"], *wide_fonts()]


def literal(label: object, most: int = 40) -> str:
    """Return a user's text as a short label that matplotlib will not read as mathematics."""
    text = " ".join(str(label).split())
    return (text if len(text) <= most else text[: most - 1] + "…").replace("$", r"\$")


def plot_label(title: str, width: int, *, flush_right: bool = False) -> str:
    """Return a title as `literal` text that is at most `width` narrow letters wide."""
    title = " ".join(title.split())
    wide = [east_asian_width(letter) in "WF" for letter in title]
    most = sum(used <= width for used in accumulate(1 + extra for extra in wide))
    # Without a font for wide letters, matplotlib would leave half the room that a browser needs.
    room = "" if wide_fonts() else "\N{FIGURE SPACE}" * sum(wide[:most])
    return room + literal(title, most) if flush_right else literal(title, most) + room


def plain_log(axis: Axis, *, percent: bool = False) -> None:
    """Label a log axis in plain numbers, with more ticks if it spans few powers of ten."""
    low, high = sorted(axis.get_view_interval())
    scale, unit = (100, "%") if percent else (1, "")
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low else (1,)))
    axis.set_major_formatter(lambda x, _: f"{scale * x:,.10f}".rstrip("0").rstrip(".") + unit)
    axis.set_minor_formatter("")
