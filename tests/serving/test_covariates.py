"""Covariates as people have them, and the features that they become."""

import json

import numpy as np
import pandas as pd
import pytest

import gossamer as gs
from gossamer.serving.covariates import Covariates, read_covariates

ITEMS = 60
DATA = gs.Interactions.from_frame(
    pd.DataFrame({"user": np.arange(ITEMS) % 7, "item": range(ITEMS)})
)
TAGS = [[f"a{item % 3}", f"b{item % 4}", f"c{item % 5}"] for item in range(ITEMS)]
VECTORS = np.random.default_rng(0).normal(size=(ITEMS, 3)).round(4)


def table_of(**columns):
    return pd.DataFrame({"item": range(ITEMS), **columns})


def gram(source, sparse):
    """Return the products of the items' features, which do not depend on their order or signs."""
    table = read_covariates(source, "item", DATA)
    covariates = Covariates.learn(table, DATA.items, "item", sparse=sparse)
    features = covariates.features(table, DATA.items)[-1]
    return features @ features.T


def written(table, path):
    table.to_csv(path, index=False) if path.suffix == ".csv" else table.to_parquet(path)
    return path


@pytest.mark.parametrize("sparse", [False, True])
def test_tags_are_the_same_however_they_are_written(sparse, tmp_path):
    shared = [[len(set(one) & set(other)) for one in TAGS] for other in TAGS]
    listed = table_of(tags=TAGS)
    numbered = table_of(tag_id=[[item % 3, 10 + item % 4, 20 + item % 5] for item in range(ITEMS)])
    for source in (
        *(table_of(tags=[between.join(one) for one in TAGS]) for between in ("|", ", ", ";", " ")),
        listed,
        listed.explode("tags").sample(frac=1, random_state=0),
        written(listed, tmp_path / "tags.csv"),
        written(listed, tmp_path / "tags.parquet"),
        numbered,
        written(numbered, tmp_path / "numbers.csv"),
        written(numbered.explode("tag_id"), tmp_path / "rows.csv"),
    ):
        np.testing.assert_array_equal(gram(source, sparse), shared)


def test_an_embedding_is_the_same_however_it_is_written(tmp_path):
    vectors = pd.DataFrame(VECTORS).mask(pd.Series(range(ITEMS)) == 5, axis=0)
    scores = ((vectors - vectors.mean()) / vectors.std()).fillna(0).to_numpy()
    expected = scores @ scores.T / np.linalg.norm(scores, 2) ** 2 * ITEMS
    arrays = table_of(text=[None if at == 5 else one for at, one in enumerate(VECTORS)])
    lists = arrays.assign(text=arrays["text"].map(np.ndarray.tolist, na_action="ignore"))
    for source in (
        arrays,
        lists,
        lists.assign(text=lists["text"].map(json.dumps, na_action="ignore")),
        written(arrays, tmp_path / "arrays.csv"),
        written(lists, tmp_path / "lists.csv"),
        written(arrays, tmp_path / "arrays.parquet"),
    ):
        np.testing.assert_allclose(gram(source, True), expected, atol=1e-4)


def test_many_numbers_and_many_levels_give_few_dense_features():
    numbers = np.random.default_rng(0).normal(size=(900, 100))
    table = pd.DataFrame(numbers).assign(author=[f"a{at % 300}" for at in range(900)])
    ids = gs.data.Ids(np.arange(900))
    assert Covariates.learn(table, ids, "item").width == 16 + 64
    assert Covariates.learn(table, ids, "item", sparse=True).width == 100 + 300


def test_a_level_of_several_words_stays_whole():
    table = table_of(town=np.resize(["Austin, Texas", "New York", "York"], ITEMS)).set_index("item")
    (column,) = Covariates.learn(table, DATA.items, "item").columns
    assert column.levels == ("Austin, Texas", "New York", "York")


def test_a_column_that_cannot_be_used_is_named():
    table = table_of(sku=[f"k{item}" for item in range(ITEMS)], one=1.0, tags=TAGS)
    with pytest.warns(UserWarning, match="'sku', 'one'"):
        gs.VBPCA(2).fit(
            DATA.to_frame().assign(value=np.arange(ITEMS) % 5 + 1.5), item_covariates=table
        )
    with pytest.raises(gs.GossamerError, match=r"No column.*'sku', 'one'"):
        gram(table.drop(columns="tags"), True)


def test_two_columns_of_one_name_are_refused():
    with pytest.raises(gs.GossamerError, match="two columns named"):
        gram(table_of(a=TAGS, b=TAGS).set_axis(["item", "a", "a"], axis=1), True)


def test_two_rows_may_differ_in_a_number_only_beside_tags():
    rows = pd.DataFrame({"item": [1, 1, 2], "tag": list("xyx"), "weight": [0.5, 1.5, 2.0]})
    assert read_covariates(rows, "item", DATA).to_numpy().tolist() == [["x|y", 1.0], ["x", 2.0]]
    with pytest.raises(gs.GossamerError, match=r"item .?1.? has two rows"):
        read_covariates(rows.assign(tag="x"), "item", DATA)
