import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gossamer as gs

START, DAY = 1_700_000_000, 86_400


def log_of(seed, rows=4000):
    """Events whose rate wanders and may grow, among users and items with long tails."""
    rng = np.random.default_rng(seed)
    rate = np.exp(np.cumsum(rng.normal(rng.uniform(-0.003, 0.008), 0.04, 300)))
    day = rng.choice(300, rows, p=rate / rate.sum()) + rng.random(rows)
    ids = {side: (100 * rng.pareto(1, rows)).astype(int) for side in ("user", "item")}
    return pd.DataFrame(ids | {"time": START + (day * DAY).astype(int)})


def test_the_intervals_hold_what_happens():
    held, widths = [], []
    for seed in range(40):
        log = log_of(seed)
        found = gs.evaluation.forecast(log[log.time < START + 200 * DAY], horizon="100d")
        truths = log.user.nunique(), log.item.nunique(), len(log.groupby(["user", "item"]))
        for count, truth in zip(found.counts.values(), truths, strict=True):
            held.append(count.low <= truth <= count.high)
            widths.append((count.high - count.low) / truth)
    assert 0.8 <= np.mean(held) < 0.995
    assert np.median(widths) < 0.5


def test_a_saved_model_forecasts_as_its_fit_did(tmp_path):
    fit = gs.Trending().fit(log_of(0))
    fit.save(tmp_path / "model.nc")
    found = gs.load(tmp_path / "model.nc").forecast(horizon="30d")
    assert found.to_dict() == fit.forecast(horizon="30d").to_dict()
    assert f"{found.until:%Y-%m-%d}" in repr(found)
    assert len(gs.report.plot_forecast(found).axes) == 3


def test_a_forecast_needs_times_and_a_long_enough_log():
    with pytest.raises(gs.GossamerError, match="times"):
        gs.evaluation.forecast(log_of(0).drop(columns="time"), horizon="30d")
    with pytest.raises(gs.GossamerError, match="says too little"):
        gs.evaluation.forecast(log_of(0), horizon="20y")


ROWS = st.lists(
    st.tuples(st.sampled_from([1, 2, "a"]), st.integers(0, 2), st.sampled_from([3, 1, -1])),
    max_size=8,
)


@given(ROWS, ROWS, st.sampled_from(["counts", "ratings"]), st.booleans())
def test_concat_equals_one_file(first, second, kind, timed):
    first, second = [(9, 9, 2), *first], [(8, 8, 2), *second]
    if not timed:  # without events, a return that found no purchase is forgotten
        first, second = ([(u, i, abs(v)) for u, i, v in rows] for rows in (first, second))
    whole = pd.DataFrame(first + second, columns=["user", "item", "quantity"]).astype({"user": str})
    whole = whole.assign(time=START + whole.index) if timed else whole

    def read(frame):
        return gs.Interactions.from_frame(frame, kind=kind, value="quantity")

    later = read(whole[len(first) :])
    both = gs.concat(read(whole[: len(first)]), later)
    pd.testing.assert_frame_equal(both.to_frame(), read(whole).to_frame())
    if timed:
        pd.testing.assert_frame_equal(gs.concat(both, later).to_frame(), both.to_frame())
