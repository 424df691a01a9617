"""Changed likelihoods: the time of `refine`, and how often intervals hold the truth.

Each is fitted with default settings to simulated graphs with three factors. `accuracy` adds an
effect of the items' genre to each, and `speed` times it alone on 100,000 edges.
"""

import time
from functools import partial

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from torch.distributions import constraints

import gossamer as gs
from experiments.harness import Experiment

EFFECT = 0.5


def guessing(f, floor):
    return dist.Bernoulli(floor + (1 - floor) * torch.sigmoid(f))


# The distribution given f and one more number, that number's true value, and its first.
LIKELIHOODS = {
    "guessing floor": (lambda f, floor: guessing(2 * f, floor), 0.25, None),
    "negative binomial": (lambda f, r: dist.NegativeBinomial(r, logits=f + 1 - r.log()), 3.0, 1.0),
    "Student's t": (lambda f, scale: dist.StudentT(3.0, f, scale), 0.5, 1.0),
    "Laplace": (lambda f, scale: dist.Laplace(f, scale), 0.5, 1.0),
    "gamma": (lambda f, shape: dist.Gamma(shape, shape / f.exp()), 3.0, 1.0),
    "beta": (lambda f, size: dist.Beta(size * f.sigmoid(), size * (-f).sigmoid()), 12.0, 5.0),
}


def simulated(name, users, items, edges, effect, seed):
    """Return edges, the effect that chance adds, and other pairs with their expected values."""
    rng = np.random.default_rng([seed, list(LIKELIHOODS).index(name)])
    law, number, _ = LIKELIHOODS[name]
    left, right = rng.normal(0, 0.65, (users, 4)), rng.normal(0, 0.65, (items, 4))
    weights = np.outer(*(rng.lognormal(0, 0.7, count) for count in (users, items))).ravel()
    pairs = rng.choice(users * items, edges + edges // 8, False, weights / weights.sum())
    user, item = np.divmod(pairs, items)
    f = 0.7 * (left[user, 0] + right[item, 0]) + (left[user, 1:] * right[item, 1:]).sum(axis=1)
    torch.manual_seed(seed)
    values = law(torch.tensor(f + effect * (item % 2)), torch.tensor(number, dtype=torch.float64))
    votes = values.support is constraints.boolean
    value, truth = (2 * one - 1 if votes else one for one in (values.sample(), values.mean))
    rows = pd.DataFrame({"user": user, "item": item, "value": value, "truth": truth})
    kind = {"kind": "votes"} if votes else {"kind": "ratings", "missing": []}
    data = gs.Interactions.from_frame(rows[:edges].drop(columns="truth"), **kind)
    chance = 0.7 * (right[1::2, 0].mean() - right[::2, 0].mean())  # the genres' biases differ so
    return (
        data,
        chance,
        rows[edges:].query("user in @data.users.values and item in @data.items.values"),
    )


def changed(name, genre):
    """The floor is a latent site, and each other number a parameter."""
    law, _, first = LIKELIHOODS[name]

    class Changed(gs.models.VBPCAModel):
        def forward(self, users=None, pairs=None):
            if first is None:
                self.extra = pyro.sample("floor", dist.Beta(2.0, 8.0))
            else:
                self.extra = pyro.param("number", torch.tensor(first), constraints.positive)
            if genre is not None:
                self.effect = pyro.sample("effect", dist.Normal(0.0, 1.0))
            return super().forward(users, pairs)

        def distribution(self, f, weight):
            return law(f if genre is None else f + self.effect * genre[self.pair_item], self.extra)

    return Changed


def accuracy(name, sizes, seed):
    data, chance, others = simulated(name, *sizes, EFFECT, seed)
    fit = gs.VBPCA().fit(data)
    own = fit.refine(fit.model(changed(name, torch.tensor(fit.items.values % 2))))
    bounds = own.intervals(others[["user", "item"]])
    inside = others["truth"].between(bounds["score_low"].values, bounds["score_high"].values)
    draws = own.to_datatree(users=own.users[:1], max_observations=1)["posterior"]["effect"].values
    low, high = np.quantile(draws, [0.05, 0.95])
    error = draws.mean() - EFFECT
    effect = {"effect's error": error / EFFECT, "less chance": (error - chance) / EFFECT}
    effect["effect held"] = low <= EFFECT <= high
    return {"scores held": inside.mean(), **effect, "converged": own.converged}


def speed(name, sizes, seed):
    data, *_ = simulated(name, *sizes, 0.0, seed)
    began = time.perf_counter()
    fit = gs.VBPCA().fit(data)
    between = time.perf_counter()
    own = fit.refine(fit.model(changed(name, None)))
    stock, refine = between - began, time.perf_counter() - between
    return {"stock": stock, "refine": refine, "ratio": refine / stock, "sweeps": own.trace.sweeps}


def configure(parser):
    parser.add_argument("--jobs", nargs="+", choices=["accuracy", "speed"])


def main():
    run = Experiment("own_models", __doc__, configure)
    gs.show_progress(False)
    names, seeds = list(LIKELIHOODS)[: 1 if run.quick else None], range(1 if run.quick else 10)
    for job, sizes in ((accuracy, (300, 120, 6000)), (speed, (3000, 1000, 100_000))):
        if run.args.jobs and job.__name__ not in run.args.jobs:
            continue
        sizes = (20, 12, 150) if run.quick else sizes
        rows = [
            {"likelihood": name}
            | run.step([job.__name__, name, seed], partial(job, name, sizes, seed))
            for name in names
            for seed in seeds
        ]
        run.table(job.__name__, pd.DataFrame(rows).groupby("likelihood", sort=False).mean())


if __name__ == "__main__":
    main()
