"""Lists of ratings and votes, the evidence for similar items, and the time of a request."""

import time
from functools import partial
from importlib.util import find_spec

import numpy as np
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
    models = {"Blend": gs.Blend(), "SparseNMF": gs.SparseNMF(4 if quick else 128, 1)}
    served = {
        name: our_requests(one.fit(train, seed), train, users) for name, one in models.items()
    }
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
    parts = "liked", "similar", "times"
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
    if "times" in wanted:
        experiment.table("times", step("times", partial(request_times, *given)))


if __name__ == "__main__":
    main()
