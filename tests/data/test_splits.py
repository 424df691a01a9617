import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gossamer as gs
from gossamer.evaluation import (
    LookupHeldout,
    PerUser,
    Split,
    k_core,
    sample_items,
    sample_users,
    thin,
)
from tests.builders import clustered, interactions

DATA = interactions("ratings", users=400, items=200, density=0.1)
seeds = st.integers(0, 2**40)


def edges(data):
    return set(data.to_frame().itertuples(index=False))


@given(seeds)
def test_lookup_heldout_divides_users_and_then_items(seed):
    split = LookupHeldout().split(DATA, seed)
    assert len(split.train) + len(split.lookup) + len(split.heldout) == len(DATA)
    assert not set(split.train.users) & {*split.lookup.users, *split.heldout.users}
    assert not set(split.lookup.items) & {*split.heldout.items, *split.candidates}
    assert set(split.heldout.items) & set(split.train.items) <= set(split.candidates)
    assert 0.7 < split.train.n_users / DATA.n_users < 0.9


@given(seeds)
def test_per_user_holds_out_a_tenth_and_at_least_one(seed):
    split = PerUser().split(DATA, seed)
    assert edges(split.train) | edges(split.heldout) == edges(DATA)
    assert (split.heldout.user_degrees == np.maximum((DATA.user_degrees + 5) // 10, 1)).all()


def test_what_cannot_be_scored_is_counted():
    def votes(*rows):
        return gs.Interactions.from_frame(list(rows), kind="votes", zero="pass")

    train = votes(("t", "a", 1), ("t", "h", -1))
    lookup = votes(("ok", "a", 1), ("idle", "a", 1), ("lost", "new", 1))
    heldout = votes(("ok", "h", 1), ("ok", "rare", 1), ("lost", "h", 1), ("idle", "h", 0))
    scored, counts = Split(train, heldout, lookup).scorable()
    assert edges(scored) == {("ok", "h", 1)}
    assert list(counts.values()) == [1] * 6


def test_a_sample_depends_on_the_ids_alone():
    frame = clustered("binary")
    as_text = gs.Interactions.from_frame(
        pd.concat([frame.astype({"item": str}), frame[:1].assign(item="x")])
    )
    kept = set(sample_items(gs.Interactions.from_frame(frame), 0.5, 3).items)
    assert {int(item) for item in sample_items(as_text, 0.5, 3).items if item != "x"} == kept
    assert set(sample_users(DATA, 0.5, 0).users) != set(sample_users(DATA, 0.5, 1).users)


@pytest.mark.parametrize(
    "part",
    [
        sample_users(DATA, 0.5),
        sample_items(DATA, 0.5),
        thin(DATA, 0.5),
        LookupHeldout().split(DATA).train,
        PerUser().split(DATA).train,
    ],
)
def test_a_part_splits_like_any_data_under_the_seed_that_made_it(part):
    split = LookupHeldout().split(part)
    assert split.train.n_users / part.n_users == pytest.approx(0.8, abs=0.08)
    assert len(split.candidates) / part.n_items == pytest.approx(0.2, abs=0.08)


def test_thinning_is_nested_and_unbiased():
    assert edges(thin(DATA, 0.3)) < edges(thin(DATA, 0.6))
    assert len(thin(DATA, 0.3)) == pytest.approx(0.3 * len(DATA), rel=0.06)


def test_k_core_equals_removal_one_vertex_at_a_time():
    frame = DATA.to_frame()
    while True:
        users, items = frame["user"].value_counts(), frame["item"].value_counts()
        if users.min() < 9:
            frame = frame[frame["user"] != users.idxmin()]
        elif items.min() < 20:
            frame = frame[frame["item"] != items.idxmin()]
        else:
            break
    assert edges(k_core(DATA, 9, 20)) == set(frame.itertuples(index=False))
    with pytest.raises(gs.GossamerError, match="Nothing is left"):
        k_core(DATA, 500)
