"""Fit simulated data with the published shapes of the Reddit, Echonest and Netflix data sets.

Each job runs in a fresh process, whose peak memory includes the data. "growth" times a sweep at
ten times the edges, users and items.
"""

import re
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import optimize, sparse, special

import gossamer as gs
from experiments.harness import Experiment, in_fresh_process, peak_megabytes

_TASTES = 32


class Shape(NamedTuple):
    kind: str
    edges: int
    users: int
    items: int
    busiest_user: int
    busiest_item: int


# The busiest vertices of Echonest and Netflix are our choice; the other numbers are published.
SHAPES = {
    "Reddit big": Shape("votes", 17_349_026, 26_315, 853_009, 82_011, 3_229),
    "Reddit full": Shape("votes", 23_091_688, 43_976, 3_436_063, 186_472, 39_049),
    "Echonest": Shape("binary", 48_000_000, 1_000_000, 385_000, 4_400, 110_000),
    "Netflix": Shape("binary", 100_000_000, 480_000, 17_770, 4_000, 230_000),
    "growth 1x": Shape("votes", 1_000_000, 20_000, 20_000, 2_000, 2_000),
    "growth 10x": Shape("votes", 10_000_000, 200_000, 200_000, 6_000, 6_000),
}


def degrees(count, total, most, rng):
    """Return log-normal degrees of at least 1 with about this total, and this maximum."""
    quantiles = special.ndtri((np.arange(count) + 0.5) / count)

    def spread(width):
        return np.maximum(np.round(most * np.exp(width * (quantiles - quantiles[-1]))), 1)

    width = optimize.brentq(lambda width: spread(width).sum() - total, 0, 20, xtol=1e-6)
    return rng.permutation(spread(width).astype(np.int64))


def simulate(shape, seed, path):
    """Write a graph in which users mostly meet items of their own taste; votes have rank 4."""
    rng = np.random.default_rng(seed)
    wanted = degrees(shape.users, shape.edges, shape.busiest_user, rng)
    popularity = degrees(shape.items, shape.edges, shape.busiest_item, rng)
    # An item has a slot for each edge after its first, and a taste is a range of slots.
    slots = np.repeat(np.arange(shape.items, dtype=np.int32), popularity - 1)
    firsts = rng.choice(shape.users, shape.items, p=wanted / wanted.sum())
    keys = np.sort(firsts * shape.items + np.arange(shape.items))
    for attempt in range(8):  # repeats collapse, so top up; at last with any item
        have = np.diff(np.searchsorted(keys, np.arange(shape.users + 1) * shape.items))
        user = np.repeat(np.arange(shape.users), np.maximum(wanted - have, 0))
        place = rng.random(len(user))
        own = rng.random(len(user), np.float32) < 0.6
        place[own] = (place[own] + user[own] % _TASTES) / _TASTES
        pool = slots if attempt < 4 else np.arange(shape.items)
        fresh = np.sort(user * shape.items + pool[(place * len(pool)).astype(int)])
        keys = np.sort(np.concatenate([keys, fresh]), kind="stable")
        keys = keys[np.append(True, keys[1:] != keys[:-1])]
    user, item = (part.astype(np.int32) for part in np.divmod(keys, shape.items))
    values = np.ones(len(keys), np.int8)
    if shape.kind == "votes":
        odds = 2.5 + rng.logistic(size=len(keys)) + rng.normal(size=shape.users)[user]
        odds += rng.normal(0, 0.7, shape.items)[item]
        for _ in range(4):
            odds += rng.normal(size=shape.users)[user] * rng.normal(0, 0.7, shape.items)[item]
        values[odds < 0] = -1
    matrix = sparse.csr_array((values, (user, item)), (shape.users, shape.items))
    sparse.save_npz(path, matrix, compressed=False)


def opened(path, kind):
    matrix = sparse.load_npz(path)
    matrix.data = matrix.data.astype(float)
    return gs.Interactions(*(gs.data.Ids(np.arange(size)) for size in matrix.shape), matrix, kind)


def predict_a_tenth(data, model):
    split = gs.evaluation.PerUser().split(data)
    result = gs.evaluation.comparison(split, {"model": model}).results["model"]
    found = {
        "seconds": result.fit_seconds + result.score_seconds,
        "error": result.scores.values["error"],
    }
    trace = getattr(result.fit, "trace", None)
    return found | ({"sweeps": trace.sweeps, "converged": trace.converged} if trace else {})


def converge(data, model):
    began = time.perf_counter()
    trace = model.fit(data).traces[0]
    return {
        "seconds": time.perf_counter() - began,
        "sweeps": trace.sweeps,
        "converged": trace.converged,
    }


def one_sweep(data, model):
    times = []
    for sweeps in (2, 10) * 3:
        began = time.perf_counter()
        model(max_sweeps=sweeps, tol=0).fit(data)
        times.append(time.perf_counter() - began)
    return {"seconds": np.median(np.diff(times)[::2]) / 8}


VOTES = {
    "VBPCA": partial(predict_a_tenth, model=gs.VBPCA()),
    "Blend": partial(predict_a_tenth, model=gs.Blend()),
    "k-NN": partial(predict_a_tenth, model=gs.ItemKNN()),
}
IMPLICIT = {"SparseNMF, rank 32": partial(converge, model=gs.SparseNMF(32, 1))}
GROWTH = {
    "NMF sweep": partial(
        one_sweep, model=partial(gs.SparseNMF, 32, 1, 0, 0, shape_users=0.1, shape_items=0.1)
    ),
    "VBPCA sweep": partial(one_sweep, model=partial(gs.VBPCA, exposure=False)),
}


def measure(job, path, kind):
    data = opened(path, kind)
    sizes = {"edges": len(data), "busiest_user": int(data.user_degrees.max())}
    return {
        **sizes,
        **job(data),
        "cpu_seconds": time.process_time(),
        "peak_gb": peak_megabytes() / 1000,
    }


def main():
    run = Experiment("scale", __doc__, lambda parser: parser.add_argument("--only", default=""))
    tiny = {kind: Shape(kind, 5000, 300, 400, 100, 100) for kind in ("votes", "binary")}
    rows = []
    for name, shape in (tiny if run.quick else SHAPES).items():
        jobs = GROWTH if "growth" in name else VOTES if shape.kind == "votes" else IMPLICIT
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "data.npz")
            for label, job in jobs.items():
                if not re.search(run.args.only, f"{name}, {label}"):
                    continue
                if not (path.exists() or run.finished([name, label])):
                    in_fresh_process(simulate, shape, run.seed, path)
                found = run.step(
                    [name, label], partial(in_fresh_process, measure, job, path, shape.kind)
                )
                rows.append({"data": name, "job": label, **found})
    run.table("scale", rows)


if __name__ == "__main__":
    main()
