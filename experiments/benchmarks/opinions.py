"""Ideal points against those of R's pscl, and chosen questions against random ones."""

import time

import numpy as np
import pandas as pd

import gossamer as gs
from experiments.harness import Experiment, data_path, fixed_split
from gossamer import metrics

NEW_SHARE, CHOSEN, RANDOM_REPEATS = 0.3, 10, 5


def senate():
    fit = gs.VBPCA().fit(gs.read(data_path("files/senate-110.csv.gz")))
    reference = pd.read_csv(data_path("files/senate-110-positions.csv"), index_col="icpsr")
    fit.ideal_points(draws=20)  # loads the kernels
    began = time.perf_counter()
    points = fit.ideal_points(anchor=reference["position"].idxmax())
    return {
        "seconds": time.perf_counter() - began,
        "spearman": points.position.corr(reference["position"], method="spearman"),
        "median_sd": points.sd.median(),
        "reference_median_sd": reference["sd"].median(),
    }


def questions(data, seed):
    """New users can be asked for half of their votes, and are scored on the other half."""
    rng, votes = np.random.default_rng(seed), data.to_frame()
    users = data.users[rng.random(data.n_users) < NEW_SHARE]
    fit = gs.Blend().fit(votes[~votes["user"].isin(users)], seed)
    new = votes[votes["user"].isin(users)].sample(frac=1, random_state=rng)
    pool, rest = new[::2], new[1::2]

    def scores(asked):
        chance = fit.fold_in(asked, users=users).predict(rest)["probability"].to_numpy()
        error = np.mean((chance > 0.5) != (rest["value"] > 0))
        return pd.Series({"error": error, "log_loss": metrics.log_loss(rest["value"], chance)})

    def more(asked, n):
        chosen = fit.fold_in(asked, users=users).ask_next(None, n, pool[["user", "item"]])
        return pd.concat([asked, pool.merge(chosen[["user", "item"]])])

    found, asked = {f"{CHOSEN} chosen at once": scores(more(pool[:0], CHOSEN))}, pool[:0]
    for _ in range(CHOSEN):
        asked = more(asked, 1)
    found[f"{CHOSEN} chosen in turn"] = scores(asked)
    orders = [pool.sample(frac=1, random_state=rng).groupby("user") for _ in range(RANDOM_REPEATS)]
    for count in (10, 15):
        found[f"{count} random"] = sum(scores(one.head(count)) for one in orders) / len(orders)
    return [{"answers": name, **row.to_dict()} for name, row in found.items()]


def main():
    run = Experiment("opinions", __doc__)
    if run.quick:
        votes = gs.simulate.votes(size_users=20, size_items=20)
    else:
        run.table("senate", [run.step("senate", senate)])
        votes = fixed_split("votes/house").train
    run.table("questions", run.step("questions", lambda: questions(votes, run.seed)))


if __name__ == "__main__":
    main()
