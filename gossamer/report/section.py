"""One question of the report with its answer, and how a figure gets onto the page."""

import io
import re
import warnings
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.figure import Figure

from gossamer.errors import GossamerError

_MARGIN = 9, 3  # in points, across and up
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

    def show(self, figure: Figure, caption: str) -> None:
        self.plots.append(Plot(_panels(figure), caption))

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """Run a block. If the data does not allow it, say so and go on."""
        try:
            yield
        except GossamerError as error:
            self.missing.append(f"{what} could not be computed. {error}")


def _panels(figure: Figure) -> list[str]:
    """Cut a figure into an SVG image for each panel, all of one size. This uses the figure up."""
    panels, images = figure.axes, []
    FigureCanvasSVG(figure)
    figure.set(dpi=72, layout_engine=None, figwidth=figure.get_figwidth() / len(panels))
    for part in (*panels, *figure.texts):
        part.set_visible(False)
    # The browser sets the text, in fonts that have the scripts which matplotlib's font lacks.
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        for panel in panels:
            panel.set_visible(True)
            _fill(figure, panel)
            svg = io.StringIO()
            figure.savefig(svg, format="svg", metadata={"Date": None})
            encoded = b64encode(_NOT_IN_XML.sub("\ufffd", svg.getvalue()).encode()).decode()
            images.append(f"data:image/svg+xml;base64,{encoded}")
            panel.set_visible(False)
    return images


def _fill(figure: Figure, panel: Any) -> None:
    """Let one panel fill the figure. Measuring text is most of a plot's cost, so do it once."""
    panel.minorticks_off()
    panel.set_position([0.17, 0.17, 0.78, 0.72])
    outer, inner = panel.get_tightbbox(for_layout_only=True), panel.bbox
    start = (inner.p0 - outer.p0 + _MARGIN) / figure.bbox.size
    stop = 1 - (outer.p1 - inner.p1 + _MARGIN) / figure.bbox.size
    panel.set_position([*start, *(stop - start).clip(0.1)])
