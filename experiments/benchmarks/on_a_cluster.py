"""A local Dask cluster against a local fit: agreement, the time of a sweep, and memory.

The cluster has two workers of one thread each, and the local fit has two threads. Each run is a
fresh process, which for a cluster also holds the scheduler.
"""

import statistics
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import gossamer as gs
from experiments.benchmarks import scale
from experiments.harness import Experiment, fixed_split, in_fresh_process, peak_megabytes
from gossamer.models.nmf.ascent import NMFSolver
from gossamer.models.vbpca.ascent import VBPCASolver

TIMED = {
    "SparseNMF, rank 32": (
        gs.SparseNMF(32, 1, 0, 0, shape_users=0.1, shape_items=0.1, max_sweeps=6, tol=0),
        NMFSolver,
    ),
    "VBPCA, rank 14": (gs.VBPCA(exposure=False, max_sweeps=4, tol=0), VBPCASolver),
}
REAL = {
    "votes/wiki-rfa": gs.VBPCA(),
    "ratings/movielens-small": gs.VBPCA(),
    "implicit/movietweetings": gs.SparseNMF(),
}


def write_parquet(shape, seed, folder):
    scale.simulate(shape, seed, folder / "data.npz")
    frame = scale.opened(folder / "data.npz", shape.kind).to_frame().astype("int32")
    (folder / "edges").mkdir()
    for number in range(8):  # every file has some of every user's edges
        frame[number::8].to_parquet(folder / "edges" / f"{number}.parquet", index=False)


def time_sweeps(name, folder, workers):
    model, solver = TIMED[name]
    times, sweep = [], solver.sweep

    def timed(self):
        began, bound = time.perf_counter(), sweep(self)
        times.append(time.perf_counter() - began)
        return bound

    gs.set_threads(2)
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(solver, "sweep", timed))
        if workers:
            fit = model.fit(
                folder / "edges", client=stack.enter_context(gs.connect(workers=workers))
            )
        else:
            fit = model.fit(scale.opened(folder / "data.npz", "votes"))
    return {
        "edges": len(fit.seen),
        "sweep_seconds": statistics.median(times[1:]),
        "peak_mb": peak_megabytes(),
    }


def agreement(name, quick):
    data = gs.simulate.votes(size_users=30, size_items=30) if quick else fixed_split(name).train
    local, gaps = REAL[name].fit(data).predict(data)["mean"], {}
    with gs.connect(workers=2) as client:
        for shards in [2] if quick else [1, 2, 5]:
            gap = np.abs(
                REAL[name].fit(data, client=client, shards=shards).predict(data)["mean"] - local
            )
            gaps |= {f"mean_gap_{shards}": gap.mean(), f"largest_gap_{shards}": gap.max()}
    return gaps


def main():
    run = Experiment("on_a_cluster", __doc__)
    rows = []
    for name in list(REAL)[: 1 if run.quick else None]:
        rows.append({"data": name, **run.step(name, partial(agreement, name, run.quick))})
    run.table("agreement", rows)
    rows, (users, items) = [], (300, 100) if run.quick else (200_000, 50_000)
    for edges in [3000] if run.quick else [5_000_000, 50_000_000]:
        shape = scale.Shape("votes", edges, users, items, 10 * edges // users, 10 * edges // items)
        with tempfile.TemporaryDirectory() as folder:
            for name in list(TIMED)[: 1 if run.quick else None]:
                for workers in (0, 2):
                    key = [edges, name, workers]
                    if not (run.finished(key) or any(Path(folder).iterdir())):
                        in_fresh_process(write_parquet, shape, run.seed, Path(folder))
                    found = run.step(
                        key, partial(in_fresh_process, time_sweeps, name, Path(folder), workers)
                    )
                    rows.append({"model": name, "workers": workers, **found})
    run.table("sweeps", rows)


if __name__ == "__main__":
    main()
