"""What the two experiments on sparse graphs share: whole data sets, and the held-out check."""

from functools import cache

import pandas as pd

import gossamer as gs
from experiments.harness import data_path
from gossamer.data.sampling import SPLIT_USERS, id_uniforms
from gossamer.evaluation import heldout_degree_check

DENSE_SIGMA = -0.1
# Each is a whole graph, or a p-sample of its users: a split by edges is put together again.
FILES = {
    "movietweetings": ["files/movietweetings-ratings.dat"],
    "anime": ["implicit/anime/train.csv.gz"],
    "epinions-reviews": ["implicit/epinions-reviews/all.csv.gz"],
    "epinions votes": ["votes/epinions/train.csv.gz", "votes/epinions/test.csv.gz"],
    "gowalla": ["implicit/gowalla/train.csv.gz", "implicit/gowalla/test.csv.gz"],
}


@cache
def graph(name, quick, seed):
    """Return who met what in a real set, or a simulated graph."""
    size = 40 if quick else 300
    if name == "simulated sparse":
        return gs.simulate.graphex(0.3, 0.5, size, size, seed=seed)
    if name == "simulated dense":
        return gs.simulate.graphon(8 * size, 8 * size, seed=seed)
    parts = [gs.read(data_path(file)).to_frame()[["user", "item"]] for file in FILES[name]]
    return gs.Interactions.from_frame(pd.concat(parts), kind="binary")


def heldout_checks(data, quick, seed):
    """Fit the sparse and the dense model to half of the users, and check each on the others."""
    fitted = id_uniforms(data.users, seed, SPLIT_USERS)[data.user_codes] < 0.5
    train, heldout = data.select(fitted), data.select(~fitted)
    checks = {}
    for model, sigma in (("sparse", None), ("dense", DENSE_SIGMA)):
        settings = gs.SparseNMF(4 if quick else None, 1, sigma_users=sigma, sigma_items=sigma)
        checks[model] = heldout_degree_check(settings.fit(train, seed), heldout, seed=seed)
    return checks
