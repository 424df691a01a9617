"""Quality and time of coordinate ascent and of SVI, both from a random start."""

import time
from functools import partial

import pyro  # noqa: F401  (loaded here, so that no engine's time includes it)

import gossamer as gs
from experiments.harness import Experiment, fixed_split
from gossamer.evaluation.scoring import score_lists, score_values
from gossamer.report.figures import new_figure

CASES = {
    "votes/vtaiwan": (gs.VBPCA(), {}),
    "votes/wiki-rfa": (gs.VBPCA(), {}),
    "implicit/movietweetings": (gs.SparseNMF(rank=32, starts=1), {"batch_size": 2500}),
}
QUICK = {
    "votes": (gs.VBPCA(2, tol=0, max_sweeps=30), {"max_steps": 20}),
    "counts": (gs.SparseNMF(2, 1, tol=0, max_sweeps=30), {"max_steps": 20, "batch_size": 40}),
}


def split_of(name, seed):
    if name in CASES:
        return fixed_split(name)
    simulate = gs.simulate.votes if name == "votes" else gs.simulate.graphex
    protocol = gs.evaluation.PerUser() if name == "votes" else gs.evaluation.LookupHeldout()
    return protocol.split(simulate(size_users=40, size_items=40, rank=2, seed=seed), seed)


def measure(name, model, engine, options, seed):
    split = split_of(name, seed)
    heldout = split.scorable()[0]
    model.fit(gs.evaluation.thin(split.train, 0.2))  # loads the kernels
    wall, cpu = time.perf_counter(), time.process_time()
    fit = model.fit(split.train, seed, engine=engine, **options)
    times = {"seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
    if split.lookup is None:
        metric, scores, trace = "log_loss", score_values(fit, heldout), fit.trace
    else:
        new, candidates = fit.fold_in(split.lookup, split.candidates), split.candidates
        scores = score_lists(new, heldout, candidates, len(candidates), 20)
        metric, trace = "ndcg", fit.traces[0]
    result = {"metric": metric, "score": scores.values[metric], "steps": trace.sweeps}
    return {"data": name, "engine": engine, **result, "converged": fit.converged, **times}


def main():
    experiment = Experiment("engines", __doc__)
    rows = []
    for name, (model, svi_options) in (QUICK if experiment.quick else CASES).items():
        for engine, options in (("cavi", {}), ("svi", svi_options)):
            compute = partial(measure, name, model, engine, options, experiment.seed)
            rows.append(experiment.step([name, model, engine, options], compute))
    table = experiment.table("engines", rows)
    figure, (panel,) = new_figure()
    seconds = table.pivot(index="data", columns="engine", values="cpu_seconds")
    seconds.plot.barh(ax=panel, logx=True, xlabel="CPU seconds", ylabel="")
    experiment.figure("engines", figure)


if __name__ == "__main__":
    main()
