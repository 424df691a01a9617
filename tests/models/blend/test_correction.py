"""The rule for how much of a correction to keep, on a learner that is only a mean."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gossamer.models.blend.correction import Examples


class Means(Examples):
    """The base says 0, and the learner the mean of the values that it was taught."""

    def __init__(self, values, users, periods=None):
        super().__init__(users, periods, 5)
        self.values, self.signals = values, ["mean"]

    def shifts(self, signals, taught, tested):
        return np.full((self.fold == tested).sum(), self.values[np.isin(self.fold, taught)].mean())

    def losses(self, shifts):
        return (self.values[self.judged] - shifts) ** 2

    def learner(self, signals):
        return self.values.mean()

    def kept(self):
        signals, shifts = self.selected({})
        return self.correction(signals, shifts, self.losses(0 * shifts))


def noise(seed, size=2000):
    return np.random.default_rng(seed).normal(size=size)


def test_a_real_error_is_corrected_whole_and_within_bounds():
    found = Means(0.5 + noise(0), np.arange(2000)).kept()
    assert found.share == 1
    assert found.kept(np.array([-9.0, 0.3, 9.0])) == pytest.approx([0, 0.3, 0.5], abs=0.06)


def test_noise_that_a_few_users_share_is_seldom_taken_for_a_gain():
    users = np.arange(2000) // 100
    kept = [Means(noise(seed, 20)[users] + noise(seed), users).kept() for seed in range(60)]
    assert np.mean([found is not None for found in kept]) < 0.2


@pytest.mark.parametrize(("levels", "kept"), [([1, 1, 1, 1], True), ([2, 2, -1, -1], False)])
def test_a_log_is_judged_on_what_came_later(levels, kept):
    periods = np.arange(2000) // 500
    values = np.take(levels, periods) + noise(0)
    assert Means(values, np.arange(2000)).kept() is not None
    assert (Means(values, np.arange(2000), periods).kept() is not None) == kept


def test_a_model_that_wins_every_period_is_chosen_though_its_lead_varies():
    periods = np.arange(3000) // 1000
    examples = Means(noise(0, 3000), np.arange(3000), periods)
    losses, others = np.zeros(2000), np.repeat([0.2, 2.0], 1000) + noise(1)
    assert examples.sure_gain(losses, others, 2) > 0
    assert examples.sure_gain(losses, others, 2, lasting=True) < 0


@given(st.integers(0, 10**6), st.floats(0, 1), st.booleans())
def test_what_is_kept_never_loses_on_the_cases_that_judged_it(seed, level, dated):
    examples = Means(level + noise(seed, 60), np.arange(60) % 17, np.arange(60) // 20 * dated)
    shifts = examples.unseen_shifts(["mean"])
    share = examples.share(shifts, examples.losses(0 * shifts))
    assert examples.losses(share * shifts).sum() <= examples.losses(0 * shifts).sum()
