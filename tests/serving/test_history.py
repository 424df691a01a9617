"""What a fold-in takes a history to be."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import gossamer as gs
from gossamer.data import Ids
from gossamer.serving import history
from tests.builders import clustered
from tests.serving.test_contract import every_model, fitted


def edges(fit):
    return {(user, item): value for user, item, value in fit.seen.to_frame().to_numpy()}


@every_model
def test_a_history_in_two_parts_is_the_whole_history(name):
    fit, frame = fitted(name)
    own = frame[frame["user"] == "u5"].assign(user="x")
    at_once, in_parts = fit.fold_in(own), fit.fold_in(own[1:]).fold_in(own[:1])
    assert_frame_equal(in_parts.recommend(), at_once.recommend())
    assert len(at_once.fold_in(own[:1], replace=True).seen) == 1


@pytest.mark.parametrize(
    ("kind", "old", "new", "both"),
    [
        ("counts", 2, 3, 5),
        ("weights", 0.5, 2, 2.5),
        ("binary", 1, 1, 1),
        ("ratings", 5, 0, 0),
        ("votes", 1, -1, -1),
    ],
)
def test_amounts_add_up_and_a_new_opinion_wins(kind, old, new, both):
    rows = [("new", "a", old), ("new", "b", old), ("bo", "c", old)]
    fit = gs.Popularity().fit(gs.Interactions.from_frame(rows, kind=kind))
    folded = fit.fold_in([("new", "a", new), ("cy", "a", new)], users=["bo"])
    kept = {("new", "b"): old, ("bo", "c"): old}
    assert edges(folded) == kept | {("new", "a"): both, ("cy", "a"): new}
    assert edges(fit.fold_in(None, users="bo")) == {("bo", "c"): old}
    assert edges(fit.fold_in([("new", "a", new)], ["b"])) == {("new", "a"): both}
    assert not edges(fit.fold_in([]))  # whoever else is called "new"


def test_a_returning_user_keeps_their_covariates():
    frame = clustered("ratings")
    users = pd.DataFrame({"user": [f"u{u}" for u in range(150)], "camp": ["a", "b"] * 75})
    fit = gs.VBPCA(rank=2, exposure=False).fit(frame, user_covariates=users)

    def lists(**options):
        return fit.fold_in([("u1", 7, 3)], replace=True, **options).recommend()

    assert_frame_equal(lists(), lists(user_covariates=users))
    assert not lists().equals(lists(user_covariates=users.assign(camp="a")))
    with pytest.raises(gs.GossamerError, match="without user covariates"):
        fitted("popularity")[0].fold_in([], user_covariates=users)


@pytest.mark.parametrize("kind", ["votes", "ratings", "counts", "weights", "binary"])
def test_the_quick_reading_of_one_user_agrees_with_the_full_one(kind, monkeypatch):
    values = clustered("counts" if kind == "weights" else kind)
    fit = gs.Popularity().fit(gs.Interactions.from_frame(values, kind=kind))
    histories = [[(user, 17), (user, "7"), (user, 17)] for user in ("x", "u1", 3, "3", "", None)]
    histories += [rows[:2] for rows in histories]
    for value in (1, -1, 0, 2, 2.5, np.nan, np.inf, "up", True, None):
        histories.append([("x", 17, 1), ("x", 7, value), ("x", 17, value)])
    histories += [
        pd.DataFrame(r, columns=["user", "item", "value"][: len(r[0])]) for r in histories
    ]

    def outcome(rows):
        try:
            return edges(fit.fold_in(rows))
        except gs.GossamerError as error:
            return str(error)

    quick = [rows for rows in histories if history._plain_rows(fit.seen, rows)]
    assert len(quick) >= 2
    found = [outcome(rows) for rows in quick]
    monkeypatch.setattr(history, "_MOST_PLAIN_ROWS", 0)
    assert found == [outcome(rows) for rows in quick]


@pytest.mark.parametrize("known", [[7, -3, 2**62], ["7", "007", "NA", "-3", str(2**63)]])
def test_a_few_ids_are_found_as_many_are(known):
    ids = Ids.encode(known)[0]
    asked = [7, "7", "007", "+7", "7\n", -3, "-3", "NA", "", 2**62, 2**63, str(2**63), np.int64(7)]
    assert ids.codes(asked).tolist() == ids.codes(pd.Series(asked, dtype=object)).tolist()
