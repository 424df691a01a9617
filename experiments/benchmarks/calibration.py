"""How often the default 90% intervals hold the truth, on data simulated from each model.

No fit is told the true rank or any other setting. Only identified quantities are scored. Very
sparse votes are planted on the edges of real graphs.
"""

import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.special import expit

import gossamer as gs
from experiments.harness import Experiment, data_path

SHAPES = {"shape_users": 0.5, "shape_items": 0.5}
# Each case's kind, the size of its processes, and the rest of its graph.
CASES = {
    "votes, small": ("votes", 50, {"rank": 3, "factors": 3, "exposure": 0, **SHAPES}),
    "votes": ("votes", 160, {"rank": 3, "factors": 3, "exposure": 0, **SHAPES}),
    "ratings, small": ("ratings", 50, {"rank": 3, "factors": 3, "exposure": 0, **SHAPES}),
    "counts": ("counts", 80, {"rank": 3, **SHAPES}),
    "binary": ("binary", 80, {"rank": 3, **SHAPES}),
    "votes, by taste": ("votes", 60, {}),
}
# Real graphs, and two shares of their edges. At the first, most vertices have under five edges and
# the factors hardly show. At the second, they show at the vertices that have `WELL_KNOWN` edges.
GRAPHS = {
    "timed/bitcoin-alpha": (0.35, 0.9),
    "timed/movietweetings": (0.15, 0.4),
    "votes/wiki-rfa": (0.06, 0.25),
    "votes/epinions": (0.02, 0.08),
}
WELL_KNOWN = 20
BUSY, PAIRS, NEW_SHARE = 10, 2000, 0.1
EXPLORED, EXPLORATIONS = 40, 19  # users and items; a 20th draw is between 19 nine times in ten
NOISE = 0.5  # the sd of a simulated rating
REACH = 1.645  # sds of a normal on either side of a 90% interval


def simulated(kind, size, graph, seed):
    """Return data, its model with default settings, the truth, and a function for true scores."""
    graph = {**graph, "size_users": size, "size_items": size, "seed": seed, "return_truth": True}
    if kind in ("counts", "binary"):
        data, truth = gs.simulate.graphex(kind=kind, **graph)
        users, items = truth.users.weights, truth.items.weights
        return data, gs.SparseNMF(), truth, lambda user, item: (users[user] * items[item]).sum(1)
    ratings = partial(gs.simulate.ratings, scale=None, noise=NOISE)
    data, truth = (gs.simulate.votes if kind == "votes" else ratings)(**graph)
    return data, gs.VBPCA(), truth, truth.scores


def held(fit, true_scores, users, items):
    """Return the share of some pairs whose interval holds the truth."""
    table = fit.intervals(pd.DataFrame({"user": users, "item": items}))
    return pd.Series(true_scores(users, items)).between(table.score_low, table.score_high).mean()


def coordinates_held(fit, truth):
    """Score `scores` and `loadings`, with the truth in the basis that is nearest to the fit's."""
    users = truth.user_factors[fit.users.values]
    users = users - users.mean(axis=0)
    root = np.linalg.cholesky(users.T @ users / len(users))
    users, items = users @ np.linalg.inv(root).T, truth.item_factors[fit.items.values] @ root
    rank = min(fit.effective_rank, users.shape[1])
    if not rank:
        return {}
    left, _, right = np.linalg.svd(items.T @ fit.loadings["mean"].values[:, :rank], False)
    shares = {}
    for name, true in (("scores", users), ("loadings", items)):
        table = getattr(fit, name).isel(component=slice(rank))
        shares[name] = float(
            (abs(true @ left @ right - table["mean"]) < REACH * table["sd"]).mean()
        )
    return shares


def tree_held(fit, true_scores):
    """Score the central 90% of the draws of the tree's pairs."""
    posterior = fit.to_datatree(max_observations=PAIRS)["posterior"]
    terms = posterior["rate" if "rate" in posterior else "f"].values
    ends = np.quantile(fit.scorer.observation.as_score(terms), [0.05, 0.95], axis=(0, 1))
    true = true_scores(posterior["pair_user"].values, posterior["pair_item"].values)
    return pd.Series(true).between(*ends).mean()


def explored_held(fit, true_scores, rng):
    """Score the range of the scores that lists with `explore=True` give a pair."""
    users, items = (rng.permutation(ids.values)[:EXPLORED] for ids in (fit.users, fit.items))
    lists = pd.concat(
        fit.recommend(users, EXPLORED, items, by="value", explore=True, seed=seed)
        for seed in range(EXPLORATIONS)
    )
    ends = lists.groupby(["user", "item"])["score"].agg(["min", "max"]).reset_index()
    true = true_scores(ends["user"].to_numpy(int), ends["item"].to_numpy(int))
    return pd.Series(true).between(ends["min"], ends["max"]).mean()


def coverage(kind, size, graph, seed):
    data, model, truth, true_scores = simulated(kind, size, graph, seed)
    fit, rng = model.fit(data, seed), np.random.default_rng(seed)
    share, pick = partial(held, fit, true_scores), partial(rng.choice, size=PAIRS)
    edge, user, item = pick(len(data)), pick(data.n_users), pick(data.n_items)
    busy = (np.flatnonzero(d >= min(BUSY, d.max())) for d in (data.user_degrees, data.item_degrees))
    row = {
        "edges": len(data),
        "its_edges": share(data.user_codes[edge], data.item_codes[edge]),
        "all_pairs": share(user, item),
        "busy_pairs": share(*map(pick, busy)),
        "tree": tree_held(fit, true_scores),
        "explore": explored_held(fit, true_scores, rng),
    }
    if kind in ("votes", "ratings"):
        row |= coordinates_held(fit, truth)
    if kind == "ratings":
        table = fit.predict(pd.DataFrame({"user": user, "item": item}))
        values = pd.Series(rng.normal(true_scores(user, item), NOISE))
        row["values"] = values.between(table.low, table.high).mean()
    return row


def new_user_coverage(kind, size, graph, seed):
    """Score users who are folded into a fit that was saved and loaded."""
    data, model, _, true_scores = simulated(kind, size, graph, seed)
    frame, rng = data.to_frame(), np.random.default_rng(seed)
    new = (rng.random(data.n_users) < NEW_SHARE)[frame.user]
    with TemporaryDirectory() as folder:
        path = Path(folder) / "fit.nc"
        model.fit(gs.Interactions.from_frame(frame[~new], kind=kind), seed).save(path)
        fit = gs.load(path).fold_in(frame[new])
        users, items = (rng.choice(ids.values, PAIRS) for ids in (fit.users, fit.items))
        return {"new_users": held(fit, true_scores, users, items)}


def planted_votes(graph, share, seed):
    """Plant three strong factors on a graph's edges.

    Returns the votes on a share of the edges, and the other edges among their ends with the true f.
    """
    rng, edges = np.random.default_rng(seed), graph[["user", "item"]].drop_duplicates()
    codes = (pd.factorize(edges[side])[0] for side in edges)
    users, items = (rng.normal(size=(side.max() + 1, 4))[side] for side in codes)
    f = 1 + 0.7 * (users[:, 0] + items[:, 0]) + (users[:, 1:] * items[:, 1:]).sum(axis=1)
    kept = rng.random(len(f)) < share
    votes = edges.assign(vote=np.sign(f + rng.logistic(size=len(f))))[kept]
    return votes, edges.assign(f=f)[
        ~kept & edges.user.isin(votes.user) & edges.item.isin(votes.item)
    ]


def planted_held(fit, others):
    some = others.sample(min(PAIRS, len(others)), random_state=0)
    return held(fit, lambda *_: some.f.values, some.user.values, some.item.values)


def busy_loss_ratio(fit, votes, others):
    """Return the fit's expected log loss over its Gibbs engine's, where both ends are busy."""
    degrees = [others[side].map(votes[side].value_counts()) for side in ("user", "item")]
    busy = others[np.minimum(*degrees) >= WELL_KNOWN]
    with warnings.catch_warnings(action="ignore", category=gs.ConvergenceWarning):
        fits = fit, fit.gibbs(chains=2)
    chances = [one.predict(busy[["user", "item"]]).probability for one in fits]
    up = expit(busy.f.values)
    own, exact = (up @ np.log(chance) + (1 - up) @ np.log1p(-chance) for chance in chances)
    return own / exact


def sparse_votes(name, seed):
    graph, (thin, thick) = pd.read_csv(data_path(name) / "train.csv.gz"), GRAPHS[name]
    votes, others = planted_votes(graph, thin, seed)
    row = {"edges": len(votes), "held": planted_held(gs.VBPCA().fit(votes, seed), others)}
    votes, others = planted_votes(graph, thick, seed)
    ratio = busy_loss_ratio(gs.VBPCA().fit(votes, seed), votes, others)
    return row | {"more_edges": len(votes), "busy_loss_ratio": ratio}


def main():
    def configure(parser):
        parser.add_argument("cases", nargs="*", default=[*CASES, *GRAPHS], help="by default, all")

    experiment = Experiment("calibration", __doc__, configure)
    quick, rows = experiment.quick, []
    for name in ["ratings, small"] if quick else experiment.args.cases:
        for seed in range(experiment.seed, experiment.seed + (1 if quick else 10)):
            if name in GRAPHS:
                jobs = [partial(sparse_votes, name, seed)]
            else:
                kind, size, graph = CASES[name]
                given = kind, 12 if quick else size, graph, seed
                jobs = [partial(measure, *given) for measure in (coverage, new_user_coverage)]
            row = {"data": name}
            for job in jobs:
                row |= experiment.step([job.func.__name__, name, seed], job)
            rows.append(row)
    graphs = pd.DataFrame(rows).groupby("data", sort=False)
    experiment.table("coverage", graphs.mean())
    experiment.table("standard_errors", graphs.sem().drop(columns="edges"))


if __name__ == "__main__":
    main()
