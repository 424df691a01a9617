import io

import numpy as np
import pytest

import gossamer as gs
from gossamer.evaluation.degrees import degree_check
from gossamer.evaluation.sparsity_verdict import sparsity
from gossamer.models.ggp.forecast import forecast
from gossamer.report import plot_degrees, plot_density, plot_forecast

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "error::RuntimeWarning")


@pytest.fixture(scope="module", params=["simulated", "one edge"])
def data(request):
    if request.param == "one edge":
        return gs.Interactions.from_frame([(1, 1)])
    return gs.simulate.graphex(0.3, 0.5, 40, 30)


def drawn(figure, panel, label):
    figure.savefig(io.BytesIO(), dpi=30)
    return next(line for line in figure.axes[panel].lines if line.get_label() == label).get_ydata()


def test_degrees(data):
    check = degree_check(gs.SparseNMF(2, 1, shape_users=1, shape_items=1).fit(data))
    assert drawn(plot_degrees(check), 1, "observed").sum() == data.n_items


def test_density(data):
    result = sparsity(data)
    curve = drawn(plot_density(result), 1, "this data")
    np.testing.assert_allclose(curve, result.density["users_sampled"])


def test_forecast(data):
    result = forecast(data, item_growth=4, backtest=False)
    curve = drawn(plot_forecast(result), 0, "forecast")
    assert (curve[0], curve[-1]) == pytest.approx((data.n_users, result.users.mean))
