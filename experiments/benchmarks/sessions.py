"""Lists of the next event on the published splits by order, beside the same data without it."""

import time
from functools import partial

import numpy as np
import pandas as pd

import gossamer as gs
from experiments.harness import data_path

# The part that is folded in, the length of a list, and the targets.
SETS = {
    "beauty": ("valid", 10, {"ndcg": 0.063}),
    "diginetica": ("lookup", 20, {"hit_rate": 0.55, "mrr": 0.192}),
    "tafeng": (None, 10, {"recall": 0.165}),
}
MODELS = {"Blend": gs.Blend(), "time=False": gs.Blend(time=False), "Repeat": gs.Repeat()}


def published(name):
    parts = ["train", "test", SETS[name][0]]
    return gs.Split(*(gs.read(data_path(f"ordered/{name}/{one}.csv.gz")) for one in parts if one))


def simulated(name):
    """Each user walks along a ring of items."""
    user, step = np.indices((100, 5)).reshape(2, -1)
    log = pd.DataFrame({"user": user, "item": (user + step) % 40, "time": step})
    return gs.LeaveLastOut().split(gs.Interactions.from_frame(log))


def figures(model, split, n):
    start = time.perf_counter()
    row = gs.compare(split(), [model], n=n).iloc[0]
    found = {name: row[name] for name in ("ndcg", "recall", "hit_rate", "mrr")}
    return found | {"seconds to read, fit and list": time.perf_counter() - start}


def sessions(run):
    """Print each model's rows, and return whether Blend's meet the targets."""
    rows, met = [], True
    for name, (_, n, targets) in list(SETS.items())[: 1 if run.quick else None]:
        split = partial(simulated if run.quick else published, name)
        for label, model in MODELS.items():
            found = run.step(["sessions", name, label], partial(figures, model, split, n))
            met &= label != "Blend" or all(found[key] >= targets[key] for key in targets)
            rows.append({"set": name, "n": n, "model": label, **found})
    run.table("sessions", rows)
    return met
