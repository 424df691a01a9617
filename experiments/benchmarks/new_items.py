"""Lists of papers that nobody has met, from their words, against the sum of tf-idf cosines."""

import time
from functools import partial

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer

import gossamer as gs
from experiments.harness import data_path
from gossamer import metrics

TARGET, LENGTH = 0.20, 20


def papers():
    names = "train", "items", "candidates", "test"
    return [pd.read_csv(data_path(f"cold/citeulike-t/{name}.csv.gz")) for name in names]


def simulated():
    """Each user meets the items of one topic, which is one of an item's two words."""
    rng, item = np.random.default_rng(0), np.arange(100)
    rows = pd.DataFrame({"user": np.repeat(item, 8), "item": rng.integers(20, size=800) * 5})
    rows = rows.assign(item=rows["item"] + rows["user"] % 5).drop_duplicates()
    items = pd.DataFrame({"item": item, "words": [f"topic{i % 5} word{i % 7}" for i in item]})
    return rows[rows["item"] < 75], items, items[75:], rows[rows["item"] >= 75]


def by_blend(train, items, candidates, users):
    fit = gs.Blend().fit(train, item_covariates=items)
    return lambda: fit.recommend(users, LENGTH, candidates)["item"].to_numpy().reshape(-1, LENGTH)


def by_cosines(train, items, candidates, users):
    words = TfidfVectorizer().fit_transform(items["words"].fillna(""))
    row = pd.Index(items["item"]).get_indexer
    own = train.groupby("user")["item"].agg(list)
    new = words[row(candidates)].T.tocsr()
    scores = (np.ravel((words[row(own[user])] @ new).sum(axis=0)) for user in users)
    return lambda: np.array([candidates[np.argsort(-one)[:LENGTH]] for one in scores])


def figures(method, train, items, candidates, test):
    relevant = test[test["user"].isin(train["user"])].groupby("user")["item"].agg(set)
    start = time.process_time()
    lists = method(train, items, candidates["item"].to_numpy(), relevant.index.to_numpy())
    seconds = time.process_time() - start
    hits = [[item in met for item in one] for one, met in zip(lists(), relevant, strict=True)]
    ndcg = metrics.ndcg(np.array(hits), relevant.map(len).to_numpy()).mean()
    return {"NDCG@20": float(ndcg), "CPU seconds to fit": seconds}


def new_items(run):
    """Print each method's row, and return whether Blend's meets the target."""
    data = simulated() if run.quick else papers()
    rows = [
        {"method": name, **run.step(["new items", name], partial(figures, method, *data))}
        for name, method in (("Blend", by_blend), ("tf-idf cosines", by_cosines))
    ]
    return bool(run.table("new items", rows)["NDCG@20"][0] >= TARGET)
