"""What a blend makes of covariates: against dense algebra, and against simulated truth."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gossamer as gs
from gossamer.inference.graph import Edges
from gossamer.models.blend.signals.content import Content
from gossamer.models.blend.signals.sparse_products import profile_dots
from gossamer.serving.covariates import read_covariates, with_described

USERS, KNOWN, ITEMS, KINDS = 400, 240, 280, 8
KIND = np.arange(ITEMS) % KINDS
SUITED = np.arange(USERS)[:, None] % KINDS == KIND
ROWS = pd.DataFrame(
    np.argwhere(np.random.default_rng(0).random(SUITED.shape) < np.where(SUITED, 0.3, 0.01)),
    columns=["user", "item"],
).query("item < @KNOWN")
NOISE = np.random.default_rng(1).integers(6, size=ITEMS)
TABLE = pd.DataFrame(
    {
        "item": range(ITEMS),
        "title": [f"On topic{k}, part {n}" for k, n in zip(KIND, NOISE, strict=True)],
    }
)
NEW = list(range(KNOWN, ITEMS))
QUICK = gs.Blend(nmf=gs.SparseNMF(rank=8))


def learned(users=None, items=None):
    data = gs.Interactions.from_frame(ROWS)
    tables = read_covariates(users, "user", data), read_covariates(items, "item", data)
    return Content.learn(with_described(data, *tables), tables, 0)


def all_pairs(items):
    return np.repeat(np.arange(USERS), len(items)), np.tile(items, USERS)


def test_profile_dots_are_entries_of_the_product():
    rng = np.random.default_rng(0)
    a, b, c = (rng.normal(size=s) * (rng.random(s) < 0.4) for s in ((5, 9), (9, 7), (6, 7)))
    rows, others = rng.integers(-1, 5, 80), rng.integers(-1, 6, 80)
    found = profile_dots(*(Edges.of(sparse.csr_array(one)) for one in (a, b, c)), rows, others)
    np.testing.assert_allclose(found, np.pad(a @ b @ c.T, (0, 1))[rows, others], atol=1e-5)


def test_lifts_are_those_of_a_ridge_regression():
    towns = pd.DataFrame({"user": range(USERS), "town_id": np.arange(USERS) % KINDS})
    content = learned(towns, TABLE)
    signals, edges = content.signals(*all_pairs(np.arange(ITEMS))), content.seen.matrix.toarray()
    for side, one, rows in (("item", content.items, edges), ("user", content.users, edges.T)):
        x = one.matrix.toarray() / np.sqrt(one.weights.sum())
        inverse = len(x) * np.linalg.inv(x.T @ x + (5 + len(x) / 400) * np.eye(x.shape[1]))
        degrees = rows.sum(axis=1, keepdims=True)
        surplus = rows - degrees * rows.sum(axis=0) / rows.sum()
        lifts = 1 + surplus @ x @ inverse @ x.T / (degrees + 5)
        np.testing.assert_allclose(
            signals[side], (lifts if side == "item" else lifts.T).ravel(), atol=0.01
        )


def test_the_odds_of_new_items_are_their_true_ones():
    content, (user, item) = learned(items=TABLE), all_pairs(NEW)
    odds = content.odds(user, item, np.zeros(ITEMS + 1))
    chances, suited = odds / (1 + odds), SUITED[user, item]
    assert chances[suited].mean() == pytest.approx(0.3, rel=0.25)
    assert chances[~suited].mean() == pytest.approx(0.01, rel=0.5)


def test_a_column_of_noise_is_not_in_use():
    noise = TABLE[["item"]].assign(colour=[f"c{one}" for one in NOISE])
    facts = learned(items=noise.assign(author=1000 + KIND * 37 % 11)).facts()
    assert facts == {"item colour": False, "item author": True}
    assert learned(items=noise).signals(*all_pairs(NEW)) == {}


@pytest.mark.usefixtures("short_training")
def test_new_items_are_listed_after_saving_folding_in_and_refitting(tmp_path):
    vectors = np.eye(KINDS)[KIND] + np.random.default_rng(2).normal(0, 0.1, (ITEMS, KINDS))
    table = TABLE.assign(vector=list(vectors))
    fit = QUICK.fit(ROWS, item_covariates=table)
    fit.save(tmp_path / "model.nc")
    loaded = gs.load(tmp_path / "model.nc")
    pd.testing.assert_frame_equal(
        loaded.recommend(n=3, candidates=NEW), fit.recommend(n=3, candidates=NEW)
    )
    later = QUICK.fit(ROWS, start=loaded, item_covariates=table[-1:].assign(item=ITEMS + 7))
    folded = loaded.fold_in(ROWS[:300].assign(user=ROWS["user"] + 1000))
    for one, offered in ((loaded, NEW), (later, [*NEW[:7], ITEMS + 7]), (folded, NEW)):
        top = one.recommend(n=1, candidates=offered)
        assert np.mean(top["item"] % KINDS == top["user"] % KINDS) > 0.95
    # A known item that suits a user is about as likely as a new one that does.
    pairs = pd.DataFrame(np.argwhere(SUITED), columns=["user", "item"])
    odds = fit.predict(pairs.drop(index=pairs.reset_index().merge(ROWS)["index"]))
    known, new = odds.groupby(odds["item"] >= KNOWN)["score"].median()
    assert known / 2 < new < 2 * known
    similar = loaded.similar_items([0, *NEW], n=5)
    assert len(similar) == 5 * (1 + len(NEW))
    assert (similar["item"] % KINDS == similar["similar_item"] % KINDS).all()


def test_a_logs_new_items_take_the_share_that_new_items_lately_took():
    """The items come one by one, so the last tenth of the visits all went to 24 or so new ones."""
    data = gs.Interactions.from_frame(ROWS.assign(time=1_700_000_000 + 86_400 * ROWS["item"]))
    for count, share in ((8, 8 / 24), (40, 1.0)):
        table = read_covariates(TABLE[: KNOWN + count], "item", data)
        content = Content.learn(with_described(data, None, table), (None, table), 0)
        odds = content.odds(*all_pairs(NEW[:count]), np.zeros(ITEMS + 1), events=0.01)
        assert odds.sum() / USERS == pytest.approx(0.01 * share, rel=0.25)
