import io

import numpy as np
import pytest

import gossamer as gs
from tests.builders import planted


@pytest.fixture(scope="module")
def fit():
    return gs.VBPCA(rank=4).fit(planted(200, 30, rank=2)[0])


def test_reliability_shows_each_bin():
    panel = gs.report.plot_reliability([1, -1, 1, 1], [0.2, 0.2, 0.9, 0.9]).axes[0]
    np.testing.assert_allclose(panel.lines[1].get_xydata(), [[0.2, 0.5], [0.9, 1.0]])


def test_relevance_shows_each_component(fit):
    bars = gs.report.plot_relevance(fit).axes[0].containers[1]
    np.testing.assert_allclose(bars.datavalues, fit.explained_variance["variance"])


def test_the_map_keeps_labels_as_text(fit):
    figure = gs.report.plot_map(fit, labels={str(item): r"$\nothing$" for item in fit.items})
    assert len(figure.axes[0].collections[0].get_offsets()) == len(fit.items)
    assert "nothing" in figure.axes[0].texts[0].get_text()
    figure.savefig(io.BytesIO())  # mathematics that does not parse would fail here
    with pytest.raises(gs.GossamerError, match="cannot be mapped"):
        gs.report.plot_map(fit, "users", (1, 9))
