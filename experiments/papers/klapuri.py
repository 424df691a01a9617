"""Klapuri et al. (2013): VBPCA against k-NN, on two cores of a set of votes, as they thin out."""

import os
import shutil
import tempfile
import zlib
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import gossamer as gs
from experiments.harness import Experiment, data_path
from experiments.papers import klapuri_steps
from experiments.papers.klapuri_steps import (
    ALWAYS_UP,
    DEFAULT,
    FULL_KNN,
    KNN,
    KS,
    PAPER,
    STEPS,
    run_step,
)
from gossamer.inference.cluster.workers import connect, on_worker, workers_of
from gossamer.report.figures import COLOURS, OBSERVED, new_figure

RANKS = {"small": 14, "big": 4}
# Of the small and the big core. The paper's 135 would leave nothing of the other sets.
CUTOFFS = {"epinions": (40, 4), "wiki-rfa": (20, 4), "simulated": (40, 4)}
REDDIT_CUTOFFS, QUICK_CUTOFFS, QUICK_STEPS = (135, 4), (10, 4), (0, 10, 20)
# About an eightieth of Reddit's users, links and votes, with its mean degrees and its upvotes.
REDDIT_SHAPE = {"sigma_users": 0.0, "sigma_items": 0.5, "size_users": 60, "tau_users": 0.2}
STYLES = {
    DEFAULT: {"color": COLOURS[0], "linewidth": 2},
    KNN: {"color": COLOURS[1]},
    PAPER: {"color": COLOURS[2]},
    FULL_KNN: {"color": COLOURS[1], "linestyle": "--"},
    ALWAYS_UP: {"color": OBSERVED, "linestyle": ":"},
}


def configure(parser):
    parser.add_argument(
        "data",
        nargs="*",
        help=f"{', '.join(CUTOFFS)} (by default all), or the path of the Reddit dump",
    )
    parser.add_argument("--cutoffs", type=int, nargs=2, metavar=("SMALL", "BIG"))
    parser.add_argument("--repeats", type=int, default=1, help="VBPCA's starts; the paper has 5")
    parser.add_argument("--workers", type=int, help="spread the steps over local processes")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="or over a Dask cluster")


def load(source, run):
    if source == "simulated":
        size = 10 if run.quick else 400
        return gs.simulate.votes(**REDDIT_SHAPE, size_items=size, share_up=0.842, seed=run.seed)
    if source in CUTOFFS:
        parts = [gs.read(data_path(f"votes/{source}/{part}.csv.gz")) for part in ("train", "test")]
        return gs.Interactions.from_frame(pd.concat(part.to_frame() for part in parts))
    columns = {"user": 0, "item": 1, "value": 3}
    return gs.read(source, sep="\t", header=False, kind="votes", **columns).without_passes()


def describe(run, name, sets):
    """Write Tables 1 and 2."""
    sizes, degrees = [], []
    for core, data in sets.items():
        summary = data.summary()
        figures = {key: summary[key] for key in ("users", "items", "edges", "density")}
        sizes.append({"set": core, **figures, "share_up": summary["values"]["share_up"]})
        for side in ("user", "item"):
            spread = {
                key: summary[f"{side}_degrees"][key] for key in ("mean", "median", "sd", "max")
            }
            degrees.append({"set": core, "per": side, **spread})
    run.table(f"{name}_table_1", sizes)
    run.table(f"{name}_table_2", degrees)


def sparsify(run, client, split, core):
    """Return the rows of every step. With a client, those that are missing run side by side."""
    train = split.train
    options = {"rank": RANKS[core], "repeats": run.args.repeats, "full_matrix": core == "small"}
    digest = zlib.crc32(np.concatenate([train.user_codes, train.item_codes, train.values]))
    steps = QUICK_STEPS if run.quick else range(STEPS)
    keys = {step: [core, digest, step, options] for step in steps}
    missing = [step for step in steps if not run.finished(keys[step])]
    if client and missing:
        [shared] = client.scatter([split], broadcast=True, hash=False)
        work = on_worker, os.getpid(), partial(klapuri_steps.run_step_alone, **options)
        jobs = {step: client.submit(*work, shared, step, run.seed).result for step in missing}
    else:
        jobs = {step: partial(run_step, split, step, run.seed, **options) for step in missing}
    table = pd.DataFrame([row for step in steps for row in run.step(keys[step], jobs.get(step))])
    table.insert(2, "density", table["votes"] / (train.n_users * train.n_items))
    return table


def leads(table):
    """Say at which steps k-NN and each VBPCA lead the other by two paired standard errors."""
    for name in (PAPER, DEFAULT):
        rows = table[table["model"] == name].set_index("step")
        behind, ahead = (sign * rows["gap"] > 2 * rows["gap_se"] for sign in (1, -1))
        yield {"against": name, "knn_leads": spans(behind), "vbpca_leads": spans(ahead)}


def spans(flags):
    """Return the steps that are flagged, such as "0-7 9"."""
    runs = flags[flags].groupby((~flags).cumsum()[flags]).groups.values()
    return " ".join(f"{s[0]}-{s[-1]}" if len(s) > 1 else f"{s[0]}" for s in runs) or "never"


def draw(panel, table, column, label):
    """Draw one column against the density, with a line for each model that it sets apart."""
    extra = {"seconds": [FULL_KNN], "error": [ALWAYS_UP]}.get(column, [])
    for name in (KNN, PAPER, DEFAULT, *extra):
        if len(rows := table[table["model"] == name]):
            panel.plot("density", column, data=rows, label=name, **STYLES[name])
    finish(panel, label)


def finish(panel, label):
    panel.set(xscale="log", xlabel="density of the training votes", ylabel=label)
    panel.invert_xaxis()
    panel.legend(frameon=False, fontsize="small")


def plot(table):
    """Draw the four panels of Figures 2 and 3."""
    figure, (seconds, error, ks, down) = new_figure(4, height=3.6)
    seconds.set_yscale("log")
    draw(seconds, table, "seconds", "CPU seconds to fit and predict")
    draw(error, table, "error", "classification error")
    for k in KS:
        ks.plot("density", f"error_k{k}", data=table[table["model"] == KNN], label=f"k = {k}")
    finish(ks, "classification error of k-NN")
    draw(down, table, "down_accuracy", "accuracy on downvotes")
    return figure


def study(run, client, source):
    name, data = Path(source).stem, load(source, run)
    usual = QUICK_CUTOFFS if run.quick else CUTOFFS.get(source, REDDIT_CUTOFFS)
    cores = (gs.evaluation.k_core(data, cutoff) for cutoff in run.args.cutoffs or usual)
    splits = {
        core: gs.evaluation.PerUser().split(votes, run.seed)
        for core, votes in zip(RANKS, cores, strict=True)
    }
    describe(run, name, {**{core: split.train for core, split in splits.items()}, "full": data})
    findings, (errors, panels) = [], new_figure(2)
    for number, (core, split) in enumerate(splits.items()):
        table = sparsify(run, client, split, core)
        gs.data.write_table(table, run.output / f"{name}_{core}_steps.csv")
        first = table[table["step"] == 0].set_index("model")
        first.insert(0, "accuracy", 1 - first["error"])
        shown = ["accuracy", "error", "class_accuracy", "down_accuracy", "up_accuracy", "seconds"]
        run.table(f"{name}_table_{3 + number}", first[shown])
        run.figure(f"{name}_figure_{2 + number}", plot(table))
        draw(panels[number], table, "error", "classification error")
        panels[number].set_title(f"{name}, {core} core ({len(split.train):,} votes at first)")
        findings += [{"data": name, "core": core, **row} for row in leads(table)]
    run.figure(f"{name}_errors", errors)
    return findings


def main():
    run = Experiment("klapuri", __doc__, configure)
    sources = run.args.data or (["simulated"] if run.quick else list(CUTOFFS))
    cluster = nullcontext()
    if run.args.workers or run.args.scheduler:
        cluster = connect(run.args.scheduler, run.args.workers)
    # The first call of a kernel loads or compiles it, which no step's time should include.
    warm_up = gs.evaluation.PerUser().split(gs.simulate.votes(size_users=20, size_items=20))
    with cluster as client:
        if client:
            workers_of(client)
            with tempfile.TemporaryDirectory() as scratch:  # the workers need these scripts too
                root = Path(__file__).parents[2]
                packed = shutil.make_archive(f"{scratch}/experiments", "zip", root, "experiments")
                client.upload_file(packed)
            client.run(klapuri_steps.run_step, warm_up, 0, 0)
        else:
            run_step(warm_up, 0, 0)
        run.table("leads", [row for source in sources for row in study(run, client, source)])


if __name__ == "__main__":
    try:
        main()
    except (gs.GossamerError, FileNotFoundError) as error:
        raise SystemExit(f"Error: {error}") from None
