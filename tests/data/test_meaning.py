"""Values mean what their owners mean, and where that is unclear the advice leads to it."""

import ast
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import gossamer as gs
from gossamer import GossamerError, Interactions


def log(name, values, repeats=1):
    values = list(values) * repeats
    rows = "".join(f"u{k % 7},i{k},{value}\n" for k, value in enumerate(values))
    return f"user,item,{name}\n{rows}"


def advice(error):
    """The options that a message spells out in full, in its order."""
    found = re.findall(r"\((\w+)=([^()]+) in Python\)", str(error.value))
    return [{name: ast.literal_eval(setting)} for name, setting in found]


HOURS = [0.1, 0.2, 0.5, 1.5, 0.3, 0.7, 2.5, 140.5]
SCALE = [*range(1, 11)]
# The content, and the kind and the sorted levels after each piece of advice.
TWO_READINGS = {
    "two codes": (
        log("answer", [1, 1, 2], 5),
        [("votes", [-1, 1]), ("ratings", [1, 2]), ("counts", [1, 2])],
    ),
    "three codes": (log("vote", [1, 6, 9], 5), [("votes", [-1, 0, 1]), ("ratings", [1, 6, 9])]),
    "99": (log("rating", [*SCALE, 99], 3), [("ratings", SCALE), ("ratings", [*SCALE, 99])]),
    "99, unnamed": (log("value", [*SCALE, 99], 3), [("ratings", SCALE)]),
    "8 and 9": (log("rating", [1, 2, 3, 4, 8, 9], 3), [("ratings", [1, 2, 3, 4])]),
    "-1": (log("rating", [*SCALE, -1], 3), [("ratings", SCALE), ("ratings", [-1, *SCALE])]),
    "-999": (log("value", [0.5, 1.5, 2.25, 3, -999], 3), [("ratings", [0.5, 1.5, 2.25, 3])]),
    "9 among votes": (log("vote", [1, -1, 0, 9], 5), [("votes", [-1, 0, 1])]),
    "a long tail": (log("value", HOURS), [("weights", sorted(HOURS)), ("ratings", sorted(HOURS))]),
    "a price": (log("price", [3.5, 20, 7]), [("ratings", [3.5, 7, 20]), ("binary", [1])]),
    "a flag": (log("mobile", [0, 1], 5), [("votes", [-1, 1]), ("binary", [1])]),
    "a weekday": (log("weekday", [1, 2, 3, 4, 5]), [("ratings", [1, 2, 3, 4, 5]), ("binary", [1])]),
    "negative plays": (log("plays", [3, -2, 5]), [("counts", [3, 5]), ("ratings", [-2, 3, 5])]),
    "fractional count": (log("count", [3, 2.5]), [("weights", [2.5, 3])]),
    "a dash": (log("rating", [3, "-", 5]), [("ratings", [3, 5])]),
    "all text": ("reader,thing\nbob,emma\n", [("binary", [1])] * 2),
    "wide": ("user,dune,emma\nann,5,\nbob,,3\n", [("ratings", [3, 5])]),
}


@pytest.mark.parametrize("name", TWO_READINGS)
def test_following_the_advice_gives_the_data(read_text, name):
    content, expected = TWO_READINGS[name]
    with pytest.raises(GossamerError) as error:
        read_text(content)
    assert len(advice(error)) >= len(expected)
    for options, (kind, levels) in zip(advice(error), expected, strict=False):
        data = read_text(content, **options)
        assert (data.kind, np.unique(data.values).tolist()) == (kind, levels)


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("rating", [1, 2, 3], "ratings"),
        ("rating", [0, *SCALE], "ratings"),
        ("rating", [1, 2, 5, 5], "ratings"),
        ("value", [-2, -1, 1, 2], "ratings"),
        ("value", [-1, 0, 1, 2, 3], "ratings"),
        ("value", [1, 25, 50, 60, 75, 99], "ratings"),
        ("plays", [1, 2, 99], "counts"),
        ("Bewertung", [1, 2, 3, 4, 5], "ratings"),
        ("stance", [1, -1], "votes"),
        ("hours", HOURS, "weights"),
        ("watch_time", [10, 300, 45], "weights"),
    ],
)
def test_one_sensible_reading_needs_no_option(read_text, name, values, kind):
    data = read_text(log(name, values, 4))
    assert (data.kind, set(data.values)) == (kind, set(values))


def test_a_trait_of_the_user_is_not_taken_for_the_value(read_text):
    rows = "".join(f"u{k % 5},i{k},{1 + k % 5}\n" for k in range(40))
    with pytest.raises(GossamerError, match="--no-value"):
        read_text("user,item,tier\n" + rows)


def test_a_given_kind_does_not_hide_a_code_for_no_answer(read_text):
    with pytest.raises(GossamerError, match="--missing 99"):
        read_text(log("rating", [*SCALE, 99], 5), kind="ratings")


@pytest.mark.parametrize(
    ("cells", "options", "kind", "stored"),
    [
        ("1 2.0 9", {"codes": {1: "up", "2": "Down", 9: "pass"}}, "votes", [1, -1, 0]),
        ("0 1", {"codes": {0: "yes", 1: "no"}}, "votes", [1, -1]),
        ("1 2 99 NA", {"codes": {1: "up", 2: "down"}, "missing": 99}, "votes", [1, -1]),
        ("bad OK good", {"codes": {"bad": 1, "ok": 2, "Good": 3}}, "ratings", [1, 2, 3]),
        ("4 unsure 5", {"missing": ["unsure"]}, "ratings", [4, 5]),
        ("none buy", {"weights": {"none": 0.5, "buy": 2}}, "weights", [0.5, 2]),
        ("view buy", {"weights": {"view": 0, "buy": 2}}, "weights", [2]),
    ],
)
def test_codes_and_weights(read_text, cells, options, kind, stored):
    data = read_text(log("q1", cells.split()), **options)
    assert (data.kind, data.values.tolist()) == (kind, stored)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"codes": {1: "up"}}, "line 3: the value '2' is not among the codes"),
        ({"codes": {1: "up", 2: "maybe"}}, "each a vote"),
        ({"weights": {1: "heavy"}}, "must each be a number"),
        ({"weights": [1, 2]}, "must be a Mapping"),
        ({"weights": {1: 1}, "codes": {1: "up"}}, "not both"),
    ],
)
def test_bad_codes_and_weights(read_text, options, message):
    with pytest.raises(GossamerError, match=message):
        read_text(log("q1", [1, 2]), **options)


def test_event_types_are_found_beside_a_quantity(read_text, edges):
    content = "user,item,qty,what\na,x,1,view\na,x,1,buy\nb,x,2,buy\nb,x,2,refund\n"
    data = read_text(content, weights={"view": 1, "buy": 5, "refund": -5})
    assert edges(data) == {("a", "x"): 6}


@pytest.mark.parametrize("kind", [None, "counts", "weights", "binary"])
@given(rows=st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(-3, 3))))
def test_a_return_cancels_its_purchase(edges, kind, rows):
    frame = pd.DataFrame([(9, 9, 4), *rows], columns=["customer", "product", "quantity"])
    net = frame.groupby(["customer", "product"])["quantity"].sum()
    data = Interactions.from_frame(frame, kind=kind)
    assert edges(data) == net[net > 0].clip(upper=1 if kind == "binary" else None).to_dict()
    assert data.user_degrees.all()
    assert data.item_degrees.all()
    reading = data.reading
    assert len(frame) == len(data) + reading.merged + sum(reading.set_aside.values())


def test_fractions_cancel_exactly(read_text, edges):
    content = "user,item,qty\na,x,0.1\na,x,0.2\na,x,-0.3\nb,x,1\n"
    assert edges(read_text(content, kind="weights")) == {("b", "x"): 1}


def test_an_unknown_column_with_returns_is_not_passed_over(read_text):
    with pytest.raises(GossamerError, match="If it is a return"):
        read_text(log("Menge", [2, -2, 3]), kind="binary")


@pytest.mark.parametrize(
    "model", [gs.SparseNMF(4, 2), gs.ItemKNN(20), gs.Blend(gs.SparseNMF(4, 2))]
)
def test_weights_shape_the_lists_in_any_unit(model):
    """Everyone glances at items of both camps, and spends hours on those of their own."""
    random = np.random.default_rng(0)
    camps = [(u, 2 * i + u % 2) for u in range(200) for i in random.choice(20, 8, replace=False)]
    frame = pd.DataFrame(camps, columns=["user", "item"]).assign(hours=2.5)
    history = pd.DataFrame({"user": "new", "item": range(6), "hours": [2.5, 0.05] * 3})
    frame.loc[::9, "hours"] = 0.05
    lists = []
    for unit in (1, 60):
        fit = model.fit(frame.assign(hours=frame["hours"] * unit))
        for hours, camp in ((history["hours"], 0), (2.55 - history["hours"], 1)):
            top = fit.fold_in(history.assign(hours=hours * unit)).recommend(n=5)["item"]
            assert (top % 2 == camp).all()
            lists.append(top.tolist())
    assert lists[:2] == lists[2:]


def test_a_few_ones_among_zeros_say_who_met_what(read_text):
    baskets = (np.random.default_rng(0).random((30, 20)) < 0.1).astype(float)
    frame = pd.DataFrame(baskets).add_prefix("p").rename_axis("user")
    for data in (Interactions.from_matrix(baskets), read_text(frame.to_csv(), layout="wide")):
        assert (data.kind, len(data)) == ("binary", baskets.sum())
    for model in (gs.Blend(), gs.SparseNMF(2, 1)):
        listed = model.fit(baskets).recommend(n=3)
        assert len(listed) == 3 * baskets.any(axis=1).sum()
        assert not baskets[listed["user"], listed["item"]].any()

    assert Interactions.from_matrix(baskets, zero="down").kind == "votes"
    assert Interactions.from_matrix(1 - baskets).kind == "votes"
    baskets[0, 0] = np.nan
    assert Interactions.from_matrix(baskets).kind == "votes"


@pytest.mark.parametrize("step", [1, 0.5])
def test_gaps_that_were_filled_with_zeros_are_not_taken_for_ratings(step):
    rng = np.random.default_rng(0)
    stars = rng.choice(np.arange(2, 5.1, step), (30, 20)) * (rng.random((30, 20)) < 0.3)
    for use in (Interactions.from_matrix, gs.Blend().fit, gs.SparseNMF().fit):
        with pytest.raises(GossamerError, match=r"cells are 0.*missing=\[0\]"):
            use(stars)
    rated = Interactions.from_matrix(stars, missing=[0])
    assert (rated.kind, len(rated)) == ("ratings", np.count_nonzero(stars))
    assert len(Interactions.from_matrix(stars, kind="weights")) == np.count_nonzero(stars)
    assert len(Interactions.from_matrix(stars, missing=[])) == stars.size
    assert len(gs.VBPCA(2).fit(stars).seen) == stars.size


def test_filled_gaps_are_refused_in_a_list_of_all_pairs_too():
    stars = np.random.default_rng(0).choice([0, 0, 0, 0, 0, 3, 4, 5], (10, 10))
    pairs = pd.DataFrame(stars).rename_axis(index="user", columns="item").stack().rename("rating")
    with pytest.raises(GossamerError, match="cells are 0"):
        Interactions.from_frame(pairs)


def test_an_array_that_lists_edges_is_not_taken_for_a_matrix():
    rng = np.random.default_rng(0)
    rows = np.column_stack([rng.integers(30, size=(200, 2)), rng.integers(1, 6, 200)])
    for model in (gs.Blend(), gs.ItemKNN()):
        with pytest.raises(GossamerError, match=r"from_frame\(array\)"):
            model.fit(rows)
    assert Interactions.from_frame(rows).n_items == 30
    assert Interactions.from_matrix(rows).n_items == 3
