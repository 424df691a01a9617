"""How often 90% intervals hold the truth, and the mean-field guide against NUTS.

Only identified quantities are scored: f for VBPCA, and the rate for the sparse NMF.
"""

from functools import partial

import numpy as np
import pandas as pd

import gossamer as gs
from experiments.harness import Experiment
from gossamer.report.figures import new_figure

KINDS = "ratings", "votes", "counts", "binary"
SHAPES = {"shape_users": 0.5, "shape_items": 0.5}
LEVELS = np.array([0.1, 0.3, 0.5, 0.7, 0.9, 0.99])
BUSY = 10


def fitted(kind, size, rank, seed, **graph):
    """Return a fit to data from its own model, and a function that gives pairs' true scores."""
    graph |= {"seed": seed, "return_truth": True, "rank": rank, **SHAPES}
    if kind in ("counts", "binary"):
        data, truth = gs.simulate.graphex(0.2, 0.2, size, size, kind=kind, **graph)
        fit = gs.SparseNMF(rank, likelihood=kind, tol=1e-5, max_sweeps=2000, **SHAPES).fit(
            data, seed
        )
        return fit, lambda user, item: (truth.users.weights[user] * truth.items.weights[item]).sum(
            1
        )
    simulate = gs.simulate.votes if kind == "votes" else partial(gs.simulate.ratings, scale=None)
    data, truth = simulate(
        factors=rank, exposure=0, size_users=2 * size, size_items=2 * size, **graph
    )
    return gs.VBPCA(2 * rank, exposure=False).fit(data, seed), truth.scores


def scores(fit, seed):
    """Return draws of some observed pairs' scores, shape (draws, pairs), and those pairs."""
    posterior = fit.to_datatree(draws=400, max_observations=5000, seed=seed)["posterior"]
    if "rate" in posterior:
        draws = posterior["rate"]
    else:
        draws = fit.posterior.likelihood.center + fit.posterior.likelihood.scale * posterior["f"]
    pairs = posterior["pair_user"].values, posterior["pair_item"].values
    return draws.values.reshape(-1, draws.sizes["pair"]), pairs


def covered(draws, truth, level=0.9):
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0)
    return (low <= truth) & (truth <= high)


def coverage(kind, size, seed):
    fit, truth = fitted(kind, size, 3, seed)
    draws, (user, item) = scores(fit, seed)
    hit = covered(draws, truth(user, item))
    busy = np.minimum(fit.seen.user_degrees[user], fit.seen.item_degrees[item]) >= BUSY
    row = {"data": kind, "edges": len(fit.seen), "all_pairs": hit.mean()}
    row |= {"busy_pairs": hit[busy].mean(), "other_pairs": hit[~busy].mean()}
    return row, [covered(draws, truth(user, item), level).mean() for level in LEVELS]


def against_nuts(kind, seed, chains):
    # On a small sparse graph ARD drops every factor, and the two would agree trivially.
    dense = {"sigma_users": -3, "sigma_items": -3} if kind in ("ratings", "votes") else {}
    fit, truth = fitted(kind, 60 if dense else 10, 2, seed, **dense)
    exact = fit.sample(seed=seed, **chains)
    (field, pairs), (draws, _) = scores(fit, seed), scores(exact, seed)
    every = pd.MultiIndex.from_product([fit.users, fit.items], names=["user", "item"]).to_frame()
    return {
        "data": kind,
        "edges": len(fit.seen),
        "rank": fit.rank,
        "correlation": fit.predict(every)["mean"].corr(exact.predict(every)["mean"]),
        "sd_ratio": np.median(field.std(axis=0) / draws.std(axis=0)),
        "coverage_mean_field": covered(field, truth(*pairs)).mean(),
        "coverage_nuts": covered(draws, truth(*pairs)).mean(),
        "nuts_mixed": exact.converged,
    }


def main():
    experiment = Experiment("calibration", __doc__)
    quick, seed = experiment.quick, experiment.seed
    figure, (panel,) = new_figure()
    rows, repeats = [], range(seed, seed + (1 if quick else 3))
    for kind in KINDS:
        runs = [
            experiment.step(
                ["coverage", kind, at], partial(coverage, kind, 25 if quick else 80, at)
            )
            for at in repeats
        ]
        rows += [row for row, _ in runs]
        panel.plot(LEVELS, np.mean([curve for _, curve in runs], axis=0), "o-", ms=3, label=kind)
    experiment.table("coverage", pd.DataFrame(rows).groupby("data", sort=False).mean())
    panel.axline((0, 0), slope=1, color="grey", linewidth=0.8)
    panel.set(xlabel="level of the interval", ylabel="share that holds the truth")
    panel.legend(frameon=False)
    experiment.figure("coverage", figure)

    chains = {"warmup": 100, "draws": 120, "max_tree_depth": 6}
    chains = {"warmup": 5, "draws": 5, "chains": 1, "max_tree_depth": 2} if quick else chains
    rows = [
        experiment.step(["nuts", kind, chains], partial(against_nuts, kind, seed, chains))
        for kind in KINDS
    ]
    experiment.table("against_nuts", rows)


if __name__ == "__main__":
    main()
