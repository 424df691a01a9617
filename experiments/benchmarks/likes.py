"""New users' lists from a few likes: a blend of ratings or votes, beside one of the likes alone.

A fifth of the users is held out. Each is folded in with some of their likes, and a list of 10 is
scored against the rest.
"""

from functools import partial

import numpy as np

import gossamer as gs
from experiments.harness import data_path
from gossamer.evaluation.scoring import score_lists

# The least value that counts as a like.
LIKED = {
    "ratings/movielens-small/train.csv.gz": 4,
    "ratings/anime/train.csv.gz": 8,
    "files/movietweetings-ratings.dat": 8,
    "votes/wiki-rfa/train.csv.gz": 1,
    "votes/vtaiwan/train.csv.gz": 1,
}
GIVEN = 1, 3, 10
HELD_SHARE, LIST_LENGTH = 0.2, 10


def compared(data, least, seed):
    """Yield a row for each number of likes."""
    rng = np.random.default_rng(seed)
    held, liked = (rng.random(data.n_users) < HELD_SHARE)[data.user_codes], data.values >= least
    of_values = gs.Blend().fit(data.select(~held), seed)
    of_likes = gs.Blend().fit(data.select(~held & liked).binary(), seed)
    likes = data.select(held & liked)
    places = likes.to_frame().sample(frac=1, random_state=rng).groupby("user").cumcount()
    places = places.sort_index().to_numpy()
    for count in GIVEN:
        enough = likes.user_degrees[likes.user_codes] > count
        given, rest = (likes.select(enough & part) for part in (places < count, places >= count))
        if len(rest):
            values, alone = (
                score_lists(fit, rest, None, data.n_items, LIST_LENGTH).values["ndcg"]
                for fit in (of_values.fold_in(given), of_likes.fold_in(given.binary()))
            )
            scores = {"values": values, "likes alone": alone, "ratio": values / alone}
            yield {"likes": count, "users": rest.n_users} | scores


def rows_of(path, run):
    if run.quick:
        data = gs.simulate.votes(size_users=30, size_items=30, rank=2, seed=0)
    else:
        data = gs.read(data_path(path), time=False)
    return list(compared(data, 1 if run.quick else LIKED[path], run.seed))


def new_users(run):
    """Return a row for each data set and number of likes, with both NDCGs and their ratio."""
    return [
        {"data": path.removesuffix("/train.csv.gz"), **row}
        for path in (["simulated"] if run.quick else LIKED)
        for row in run.step(["likes", path], partial(rows_of, path, run))
    ]
