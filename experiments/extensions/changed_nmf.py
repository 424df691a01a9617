"""How often the 90% intervals of a changed sparse NMF hold the true rates, after `refine`."""

import time
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pyro.distributions as dist

import gossamer as gs
from experiments.extensions.bursty_counts import BURSTINESS, Bursts
from experiments.harness import Experiment

RANK, SHAPE, PAIRS, NEW_SHARE = 3, 0.5, 1000, 0.1
GRAPH = {"shape_users": SHAPE, "shape_items": SHAPE, "return_truth": True}
EVEN = 3.0  # the shape of the items' affinities in the changed prior


class Unchanged(gs.models.NMFModel):
    def distribution(self, rate):
        return super().distribution(rate)


class EvenVertices(gs.models.GGPVertices):
    def affinity_distribution(self):
        shape = self.affinity.new_full((RANK,), EVEN)
        return dist.Gamma(shape, shape).to_event(1)


class EvenItems(gs.models.NMFModel):
    def __init__(self, posterior, data, binary):
        super().__init__(posterior, data, binary)
        items = posterior.items
        self.items = EvenVertices("item", data.n_items, items.prior, items.other_mass)


MODELS = {"unchanged": Unchanged, "bursts": Bursts, "even items": EvenItems}


def simulated(name, size, seed):
    """Return the rows of a graph that follows one of the `MODELS`, and its truth."""
    graph = GRAPH | ({"shape_items": EVEN} if name == "even items" else {})
    data, truth = gs.simulate.graphex(0.2, 0.2, size, size, RANK, seed=seed, **graph)
    counts = data.values
    if name == "bursts":
        edge = np.repeat(np.arange(len(data)), counts.astype(int))
        counts = np.bincount(edge, np.random.default_rng(seed).logseries(BURSTINESS, len(edge)))
    return data.to_frame().assign(value=counts), truth


def held(fit, truth, factor, user, item):
    """Return the share of pairs whose interval holds `factor` times their true rate."""
    table = fit.intervals(pd.DataFrame({"user": user, "item": item}))
    true = factor * (truth.users.weights[user] * truth.items.weights[item]).sum(axis=1)
    return pd.Series(true).between(table.score_low, table.score_high).mean()


def coverage(name, size, seed, **steps):
    (rows, truth), rng = simulated(name, size, seed), np.random.default_rng(seed)
    new = (rng.random(rows.user.max() + 1) < NEW_SHARE)[rows.user]
    data = gs.Interactions.from_frame(rows[~new], kind="counts")
    bursts = name == "bursts"
    stock = gs.SparseNMF(RANK, likelihood="binary" if bursts else "counts").fit(data, seed)
    fit = stock.refine(stock.model(MODELS[name]), seed=seed, **steps)
    # A changed model's score is the expected value, and a burst is several plays.
    factor = BURSTINESS / (BURSTINESS - 1) / np.log1p(-BURSTINESS) if bursts else 1.0
    edges, began = rows[~new].sample(PAIRS, replace=True, random_state=seed), time.process_time()
    row = {"model": name, "edges": len(data)}
    row["its_edges"] = held(fit, truth, factor, edges.user.values, edges.item.values)
    row["seconds"] = time.process_time() - began
    for column, one in (("all_pairs", fit), ("new_users", fit.fold_in(rows[new]))):
        ids = (rng.choice(ids.values, PAIRS) for ids in (one.users, one.items))
        row[column] = held(one, truth, factor, *ids)
    return row


def main():
    experiment = Experiment("changed_nmf", __doc__)
    size, graphs, steps = (8, 1, {"max_steps": 20}) if experiment.quick else (40, 10, {})
    names = ["bursts"] if experiment.quick else MODELS
    cases = product(names, [size], range(experiment.seed, experiment.seed + graphs))
    rows = [experiment.step(case, partial(coverage, *case, **steps)) for case in cases]
    experiment.table("coverage", pd.DataFrame(rows).groupby("model", sort=False).mean())


if __name__ == "__main__":
    main()
