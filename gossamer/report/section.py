"""One question of the report with its answer, and how a figure gets onto the page."""

import io
import re
import warnings
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pandas as pd

from gossamer.errors import GossamerError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


@dataclass(frozen=True)
class Plot:
    """A figure as a data URL for each panel, so that panels stack on a narrow screen."""

    panels: list[str]
    caption: str


@dataclass(eq=False)
class Section:
    """A question and its answer.

    Attributes
    ----------
    question : str
    sentences : list of str
        The answer. The first is its gist.
    missing : list of str
        What could not be computed, and why.
    plots : list of Plot
    table : pandas.DataFrame or None
        Of text.
    notes : list of str
        How to read it.
    lists : dict
        Longer lists of text under their headings, which the page folds away.
    """

    question: str
    sentences: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    plots: list[Plot] = field(default_factory=list)
    table: pd.DataFrame | None = None
    notes: list[str] = field(default_factory=list)
    lists: dict[str, list[str]] = field(default_factory=dict)

    @property
    def gist(self) -> str:
        return [*self.sentences, *self.missing][0]

    def show(self, figure: "Figure", caption: str) -> None:
        self.plots.append(Plot(_panels(figure), caption))

    def lacks(self, what: str, why: object) -> None:
        self.missing.append(f"{what} could not be computed. {why}")

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Run a block. If the data does not allow it, say so and go on."""
        try:
            yield
        except GossamerError as error:
            self.lacks(what, error)


def _panels(figure: "Figure") -> list[str]:
    """Cut a figure into an SVG image for each panel, all of one width. This uses the figure up."""
    from matplotlib import rc_context
    from matplotlib.backends.backend_svg import FigureCanvasSVG
    from matplotlib.transforms import Bbox

    images, width = [], figure.get_figwidth() / len(figure.axes)
    # The browser sets the text, in fonts that have the scripts which matplotlib's font lacks.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        FigureCanvasSVG(figure)
        figure.set_dpi(72)
        figure.suptitle("")
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine(None)
        boxes = [panel.get_tightbbox() or panel.bbox for panel in figure.axes]
        for shown, box in zip(figure.axes, boxes, strict=True):
            for panel in figure.axes:
                panel.set_visible(panel is shown)
            reach = max(width, box.width / 72) / 2 + 0.05
            middle = (box.x0 + box.x1) / 144
            cell = Bbox([[middle - reach, 0], [middle + reach, figure.get_figheight()]])
            svg = io.StringIO()
            figure.savefig(svg, format="svg", bbox_inches=cell, metadata={"Date": None})
            encoded = b64encode(_NOT_IN_XML.sub("\ufffd", svg.getvalue()).encode()).decode()
            images.append(f"data:image/svg+xml;base64,{encoded}")
    return images
