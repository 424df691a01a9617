"""Ways to time a job. A contender prepares its inputs, and returns the function to time."""

import atexit
import os
import shutil
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
from scipy import sparse

import gossamer as gs
from experiments.harness import fixed_split
from gossamer.evaluation.scoring import score_lists

FIXED_SHAPE = {"sigma_users": 0.0, "sigma_items": 0.0, "shape_users": 0.05, "shape_items": 0.05}


def scratch(name):
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    return Path(folder, name)


def split_of(name):
    if name == "simulated":
        return gs.evaluation.PerUser().split(gs.simulate.votes())
    return fixed_split(name)


def seconds(work):
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def scored(name, models, timed=("fit_seconds", "score_seconds")):
    """Fit and score models. The time is their sum, and the quality the best's."""
    split = split_of(name)

    def run():
        table = gs.evaluation.compare(split, dict(enumerate(models)))
        best = table.iloc[0].filter(["error", "log_loss", "rmse", "ndcg", "recall"])
        return {"seconds": table[list(timed)].to_numpy().sum(), **best}

    return run


def all_lists(name, model, with_fit=True):
    """Time lists of 20 for every user, and perhaps the fit. Judging them is not timed."""
    split = split_of(name)
    data, heldout = split.train, split.scorable()[0]
    few = data.select(data.user_codes < 2000)
    model.fit(few, 0).recommend(few.users.values, 20, None)  # a single run must not load kernels
    fitted = None if with_fit else model.fit(data, 0)

    def run():
        began = time.perf_counter()
        lists = (fitted or model.fit(data, 0)).recommend(data.users.values, 20, None)
        elapsed = time.perf_counter() - began
        judged = SimpleNamespace(recommend=lambda users, *_: lists[lists["user"].isin(users)])
        scores = score_lists(judged, heldout, None, data.n_items, 20).values
        return {"seconds": elapsed, "ndcg": scores["ndcg"], "recall": scores["recall"]}

    return run


def sampling(name, means):
    """Time `means(train, pairs)`, which returns the function that samples and predicts."""
    split = split_of(name)
    pairs = split.heldout.to_frame()
    predict = means(split.train, pairs)
    return lambda: {"rmse": np.sqrt(np.mean((predict() - pairs["value"]) ** 2))}


def gibbs_means(data, pairs):
    """The chain starts from a variational fit, which is not timed."""
    fit = gs.VBPCA(16).fit(data)
    warnings.simplefilter("ignore", gs.ConvergenceWarning)  # one short chain, as the peer's is
    fit.gibbs(chains=1, warmup=0, draws=8, thin=1)  # a single run must not load kernels
    return lambda: fit.gibbs(chains=1, warmup=50, draws=150, thin=1).predict(pairs)["mean"]


def first_interval(name, model):
    split = split_of(name)
    model.fit(split.train).save(path := scratch("model.nc"))
    pairs, few = split.heldout.to_frame()[:1000], split.train.select(split.train.user_codes < 100)
    model.fit(few).intervals(few.pairs().head())  # a single run must not load kernels
    return lambda: {"seconds": seconds(partial(gs.load(path).intervals, pairs))}


def uniform_lists(count, users, items):
    """Time k-NN's first lists of random stars on random pairs."""
    rng = np.random.default_rng(0)
    ends = {"user": users, "item": items, "value": 5}
    rows = pd.DataFrame({name: 1 + rng.integers(end, size=count) for name, end in ends.items()})
    data = gs.Interactions.from_frame(rows.drop_duplicates(["user", "item"]))
    return lambda: {"seconds": seconds(gs.ItemKNN().fit(data).recommend)}


def sweep(name, model, few, many, threads=None):
    """Time one sweep as the difference between a long fit and a short one."""
    data = split_of(name).train
    gs.set_threads(threads)
    model(1).fit(data, 0)

    def run():
        short, long = (seconds(partial(model(count).fit, data, 0)) for count in (few, many))
        return {"seconds": (long - short) / (many - few)}

    return run


def nmf_sweep(name, rank, threads=None):
    def model(sweeps):
        return gs.SparseNMF(rank, 1, max_sweeps=sweeps, tol=0, **FIXED_SHAPE)

    return sweep(name, model, 36, 66, threads)  # past the warm start, whose sweeps are cheaper


def vbpca_sweep(name, rank, threads=None):
    def model(sweeps):
        return gs.VBPCA(rank, "gaussian", exposure=False, max_sweeps=sweeps, tol=0)

    return sweep(name, model, 3, 15, threads)  # before ARD has made them cheaper


def on_data(name, work):
    return partial(work, split_of(name).train)


def on_fit(name, model, work):
    """Time `work(fit, split)`, on a fit that has answered before, as a server's has."""
    split = split_of(name)
    return partial(work, model.fit(split.train, 0), split)


def top_20(name):
    fit = gs.SparseNMF(128, 1).fit(split_of(name).train)
    fit.save(path := scratch("model.nc"))

    def run():
        fresh = gs.load(path)  # so that arranging the items is part of the time
        return {"seconds": seconds(lambda: fresh.recommend(n=20))}

    return run


def als_top_20(fit, _):
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        fit.model.recommend(np.arange(len(fit.users)), fit.seen, 20)


def similaripy_nearest(name):
    import similaripy

    items = sparse.csr_array(split_of(name).train.matrix.T, dtype=np.float32)
    return lambda: similaripy.cosine(items, k=51, verbose=False)


def first_user(split):
    history = split.lookup or split.train
    return history.select(history.user_codes == 0)


def pandas_read(path):
    frame = pd.read_csv(path)
    pairs = pd.factorize(frame["user"])[0], pd.factorize(frame["item"])[0]
    return sparse.csr_array((np.asarray(frame.get("value", np.ones(len(frame))), float), pairs))


def saving(name, model, step):
    fit, path = model.fit(split_of(name).train), scratch("model.nc")
    fit.save(path)
    return partial(fit.save if step == "save" else gs.load, path)


def python(*arguments, **environment):
    """Time a Python process from a small parent, since a child inherits its peak memory."""
    parent = (
        "import resource, subprocess, sys, time; began = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    line = [sys.executable, "-c", parent, sys.executable, *map(str, arguments)]
    printed = subprocess.run(line, check=True, capture_output=True, env=os.environ | environment)
    elapsed, kilobytes = map(float, printed.stdout.split())
    return {"seconds": elapsed, "peak_mb": kilobytes * 1024 / 1e6}


def command(name, line, cold=False):
    """Time a whole command. A cold one starts without compiled kernels."""
    files = {"DATA": "data.csv", "MODEL": "model.nc", "OUT": "out.csv", "PAGE": "report.html"}
    paths = {word: scratch(file) for word, file in files.items()}
    data = split_of(name).train
    gs.data.write_table(data, paths["DATA"])
    if not line.startswith("fit") and "MODEL" in line:
        (gs.SparseNMF() if data.implicit else gs.VBPCA()).fit(data).save(paths["MODEL"])
    paths["USER"] = data.users[0]
    words = [paths.get(word, word) for word in line.split()]

    def run():
        return python(
            "-m", "gossamer", *words, **({"NUMBA_CACHE_DIR": str(scratch("cache"))} if cold else {})
        )

    return run
