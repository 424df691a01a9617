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


def measure(job, contender, quick):
    """Run one contender. It may return its own `seconds` and `peak_mb`, and its `quality`."""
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


def configure(parser):
    parser.add_argument("--only", default="", help="a pattern that the job's name must contain")
    parser.add_argument("--ours", action="store_true", help="leave out the peers")
    parser.add_argument("--threads", type=int, default=2)


def main():
    run = Experiment("benchmark", __doc__, configure)
    threads, rows = run.args.threads, []
    for name in ("NUMBA", "OMP", "OPENBLAS", "MKL", "LK"):
        os.environ[f"{name}_NUM_THREADS"] = str(threads)
    os.environ["TQDM_DISABLE"] = "1"
    from experiments.benchmarks import bench_jobs

    for job, contenders in bench_jobs.jobs(run.quick).items():
        if not re.search(run.args.only, job):
            continue
        ours = None
        for name in list(contenders)[: 1 if run.args.ours else None]:
            given = measure, job, name, run.quick
            result = run.step([job, name, threads], lambda given=given: in_fresh_process(*given))
            ours = ours or result["seconds"]
            ratio = result["seconds"] / ours
            rows.append({"job": job, "contender": name, **result, "times_ours": ratio})
    run.table("benchmark", rows)


if __name__ == "__main__":
    main()
