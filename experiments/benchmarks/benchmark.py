"""Time every feature, beside its fastest peers, on the same data and threads.

Each contender runs in a fresh process. After a warm-up, its time is the median of up to five runs;
a run of over five seconds is made once. Memory is the process's peak, inputs and imports included.
"""

import os
import re
import statistics
import time

from experiments.harness import Experiment, in_fresh_process, peak_megabytes

_BUDGET_SECONDS = 5
_METRICS = {
    "ndcg": "NDCG@20 (higher is better)",
    "rmse": "RMSE (lower is better)",
    "log_loss": "log loss (lower is better)",
}


def measure(job, contender, quick):
    """Run one contender. It may return its own `seconds` and `peak_mb`, and its metrics."""
    import gossamer as gs
    from experiments.benchmarks import bench_jobs

    gs.show_progress(False)
    run, results = bench_jobs.jobs(quick)[job][contender](), []
    started = time.perf_counter()
    while not results or (
        len(results) < (1 if quick else 6) and time.perf_counter() - started < _BUDGET_SECONDS
    ):
        began = time.perf_counter()
        own = run()
        results.append(
            {"seconds": time.perf_counter() - began} | (own if type(own) is dict else {})
        )
    seconds = statistics.median(result["seconds"] for result in results[1:] or results)
    return {"peak_mb": peak_megabytes(), **results[-1], "seconds": seconds}


def accuracy_against_time(table):
    """Return a panel for each job that has a metric, or None if no job has."""
    # Imported here, so that it does not count in each contender's memory.
    from matplotlib.figure import Figure
    from matplotlib.ticker import LogLocator

    known = table.filter(_METRICS).dropna(how="all")
    jobs = table.loc[known.index].groupby("job", sort=False)
    if not len(jobs):
        return None
    columns = min(len(jobs), 3)
    rows = -(-len(jobs) // columns)
    figure = Figure((4.4 * columns, 3.2 * rows), layout="constrained")
    for place, (job, results) in enumerate(jobs, 1):
        metric = known.loc[results.index].dropna(axis=1).columns[0]
        axes = figure.add_subplot(rows, columns, place, xscale="log", xlabel="seconds")
        for name, *point in results[["contender", "seconds", metric]].itertuples(index=False):
            axes.plot(*point, "o", color="C0" if name == "gossamer" else "gray")
            axes.annotate(name, point, (0, 6), textcoords="offset points", ha="center", size=9)
        axes.margins(y=0.2)
        axes.set_xlim(results["seconds"].min() / 3.2, results["seconds"].max() * 3.2)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.tick_params(which="minor", labelbottom=False)
        axes.set_ylabel(_METRICS[metric])
        axes.set_title(job, size=10)
    return figure


def configure(parser):
    parser.add_argument("--only", default="", help="a pattern that the job's name must contain")
    parser.add_argument("--skip", nargs="+", default=[], help="the peers to leave out")
    parser.add_argument("--ours", action="store_true", help="leave out the peers")
    parser.add_argument("--threads", type=int, default=2)


def main():
    run = Experiment("benchmark", __doc__, configure)
    threads, rows = run.args.threads, []
    for name in ("NUMBA", "OMP", "OPENBLAS", "MKL", "LK", "RAYON"):
        os.environ[f"{name}_NUM_THREADS"] = str(threads)
    os.environ |= {"IRSPACK_NUM_THREADS_DEFAULT": str(threads), "TQDM_DISABLE": "1"}
    from experiments.benchmarks import bench_jobs

    for job, contenders in bench_jobs.jobs(run.quick).items():
        if not re.search(run.args.only, job):
            continue
        ours = None
        names = [name for name in contenders if name not in run.args.skip]
        for name in names[: 1 if run.args.ours else None]:
            given = measure, job, name, run.quick
            result = run.step([job, name, threads], lambda given=given: in_fresh_process(*given))
            ours = ours or result["seconds"]
            ratio = result["seconds"] / ours
            rows.append({"job": job, "contender": name, **result, "times_ours": ratio})
    if rows and (figure := accuracy_against_time(run.table("benchmark", rows))):
        run.figure("accuracy-against-time", figure)


if __name__ == "__main__":
    main()
