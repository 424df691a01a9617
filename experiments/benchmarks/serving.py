"""Lists of ratings and votes, similar items, Blend's chances and shortlist, and request times."""

import time
from dataclasses import replace
from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
from scipy import sparse

import gossamer as gs
from experiments.harness import Experiment, fixed_split
from gossamer.evaluation.scoring import score_lists

# The least value that counts as a hit.
LIKED = {"ratings/movielens-small": 4, "ratings/anime": 8, "votes/wiki-rfa": 1}
SIMILAR = {
    "implicit/movietweetings": (gs.ItemKNN(), gs.SparseNMF(32, 2)),
    "implicit/citeulike-a": (gs.ItemKNN(), gs.SparseNMF(32, 2)),
    "ratings/movielens-small": (gs.VBPCA(),),
}
SHRINKAGES = 0, 3, 10, 30, 100
BLENDED = [f"implicit/{name}" for name in ("movietweetings", "citeulike-a", "anime", "gowalla")]
CHANCES = 0, 0.03, 0.1, 0.3, 1  # the edges of the bins
EXACT_USERS = 300
TIMED = "implicit/citeulike-a"
REQUESTS = 300


def split_of(name, quick):
    if not quick:
        return fixed_split(name)
    simulate = gs.simulate.graphex if name.startswith("implicit") else gs.simulate.votes
    return gs.evaluation.PerUser().split(simulate(size_users=30, size_items=30, rank=2, seed=0), 0)


class ByValue:
    def __init__(self, fit):
        self.recommend = partial(fit.recommend, by="value")


def liked_lists(name, quick, seed):
    """NDCG@20 on the test values that say that the user liked the item."""
    split = split_of(name, quick)
    train, test = split.train, split.scorable()[0]
    liked = test.select(test.values >= (1 if quick else LIKED[name]))
    fits = {"Popularity": gs.Popularity().fit(train), "VBPCA": gs.VBPCA().fit(train, seed)}
    fits |= {"VBPCA by value": ByValue(fits["VBPCA"]), "ItemKNN": gs.ItemKNN().fit(train, seed)}
    fits["Blend"] = gs.Blend().fit(train, seed)
    scores = {
        label: score_lists(fit, liked, None, train.n_items, 20) for label, fit in fits.items()
    }
    return {"data": name} | {label: one.values["ndcg"] for label, one in scores.items()}


def shared_users(name, model, quick, seed):
    """The mean cosine of an item and its ten neighbours, among users who were not fitted.

    A cosine does not grow with popularity, as the number of shared users would.
    """
    data = split_of(name, quick).train
    fitted = (np.random.default_rng(seed).random(data.n_users) < 0.5)[data.user_codes]
    fit, others = model.fit(data.select(fitted), seed), data.select(~fitted, keep_ids=True)
    met = others.binary().matrix.T.tocsr()
    degrees, row = np.maximum(others.item_degrees, 1), {"data": name, "model": model.name}
    asked = fit.items[np.argsort(-fit.seen.item_degrees, kind="stable")[:2000]]
    for shrinkage in SHRINKAGES:
        table = fit.similar_items(asked, shrinkage=shrinkage)
        first, second = (data.items.codes(table[side]) for side in ("item", "similar_item"))
        shared = (met[first] * met[second]).sum(axis=1)
        row[str(shrinkage)] = np.mean(shared / np.sqrt(degrees[first] * degrees[second]))
    return row


def chances_and_shortlist(name, quick, seed):
    """Hide a fifth of the edges, so that histories are to grow by a quarter."""
    data = split_of(name, quick).train
    hidden = np.random.default_rng(seed).random(len(data)) < 0.2
    fit = gs.Blend().fit(data.select(~hidden), seed)
    later = data.select(hidden).to_frame()[["user", "item"]]

    def with_hits(lists):
        return lists.merge(later.assign(taken=1.0), how="left").fillna({"taken": 0.0})

    listed = with_hits(fit.recommend())
    listed["stated"] = fit.predict(listed[["user", "item"]])["probability"]
    bins = listed.groupby(pd.cut(listed["stated"], CHANCES).astype(str))
    chances = bins[["stated", "taken"]].mean().assign(pairs=bins.size())
    chances.loc["all"] = listed["stated"].mean(), listed["taken"].mean(), len(listed)

    users = np.random.default_rng(seed).permutation(fit.users.values)[:EXACT_USERS]
    every = pd.MultiIndex.from_product([users, fit.items.values], names=["user", "item"])
    short = with_hits(fit.recommend(users))
    exact = with_hits(fit.recommend(users, candidates=every.to_frame(index=False)))
    shared = len(short.merge(exact, on=["user", "item"])) / len(exact)
    hits = {"hits": short["taken"].sum(), "exact hits": exact["taken"].sum()}
    return {
        "chances": chances.reset_index(names="bin").assign(data=name).to_dict("records"),
        "shortlist": {"data": name, "shared": shared, **hits},
    }


def our_requests(fit, train, users):
    ids, rows = train.users[users].tolist(), train.matrix[users]
    seen = np.split(train.items[rows.indices], rows.indptr[1:-1])
    histories = [[("new", item) for item in items.tolist()] for items in seen]
    return {
        "one known user": lambda at: fit.recommend(ids[at]),
        "one fold-in": lambda at: fit.fold_in(histories[at]).recommend(),
        "all users": lambda _: fit.recommend(),
    }


def implicits_requests(train, users, seed):
    from implicit.als import AlternatingLeastSquares

    matrix = sparse.csr_matrix(train.matrix, dtype=np.float32)
    model = AlternatingLeastSquares(128, random_state=seed, use_gpu=False)
    model.fit(matrix, show_progress=False)
    return {
        "one known user": lambda at: model.recommend(users[at], matrix[users[at]]),
        "one fold-in": lambda at: model.recommend(0, matrix[users[at]], recalculate_user=True),
        "all users": lambda _: model.recommend(np.arange(train.n_users), matrix),
    }


def request_times(quick, seed):
    """Median milliseconds for a top 10. The models take turns, so that noise falls on all alike."""
    from threadpoolctl import threadpool_limits

    train = split_of(TIMED, quick).train
    users = np.random.default_rng(seed).integers(train.n_users, size=3 if quick else REQUESTS)
    blend = gs.Blend().fit(train, seed)
    fits = {
        "Blend": blend,
        "Blend without kept lists": replace(blend, scorer=replace(blend.scorer, listed=None)),
        "SparseNMF": gs.SparseNMF(4 if quick else 128, 1).fit(train, seed),
    }
    served = {name: our_requests(fit, train, users) for name, fit in fits.items()}
    rows = []
    with threadpool_limits(1, "blas"):  # as implicit's manual asks
        if find_spec("implicit"):
            served["implicit"] = implicits_requests(train, users, seed)
        for job in served["Blend"]:
            times = {name: [] for name in served}
            for at in range(5 if job == "all users" else len(users)):
                for name, requests in served.items():
                    start = time.perf_counter()
                    requests[job](at)
                    times[name].append(1000 * (time.perf_counter() - start))
            rows.append({"job": job} | {name: np.median(some) for name, some in times.items()})
    return rows


def main():
    parts = "liked", "similar", "blend", "times"
    experiment = Experiment(
        "serving", __doc__, lambda parser: parser.add_argument("--only", choices=parts)
    )
    given, step = (experiment.quick, experiment.seed), experiment.step
    wanted = [experiment.args.only] if experiment.args.only else parts
    first = slice(1 if experiment.quick else None)
    if "liked" in wanted:
        rows = [
            step(["liked", name], partial(liked_lists, name, *given)) for name in [*LIKED][first]
        ]
        experiment.table("liked", rows)
    if "similar" in wanted:
        cases = [(name, model) for name, models in SIMILAR.items() for model in models][first]
        rows = [step(["similar", *case], partial(shared_users, *case, *given)) for case in cases]
        experiment.table("similar", rows)
    if "blend" in wanted:
        found = [
            step(["blend", name], partial(chances_and_shortlist, name, *given))
            for name in BLENDED[first]
        ]
        experiment.table("chances", [row for one in found for row in one["chances"]])
        experiment.table("shortlist", [one["shortlist"] for one in found])
    if "times" in wanted:
        experiment.table("times", step("times", partial(request_times, *given)))


if __name__ == "__main__":
    main()
