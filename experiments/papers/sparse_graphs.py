"""Measure the sparsity test, the held-out degree check and the forecast against known truth."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import binom

import gossamer as gs
from experiments.harness import Experiment
from experiments.papers.graph_studies import DENSE_SIGMA, FILES, graph, heldout_checks
from gossamer.data.sampling import SPLIT_ITEMS, SPLIT_USERS, id_uniforms
from gossamer.evaluation import forecast, sparsity

# The size that gives about 400,000 edges at each sigma.
SIZES = {-0.5: 700, -0.2: 540, 0.05: 440, 0.2: 380, 0.5: 285, 0.8: 220}
GROWTHS = 5, 30


def sigma_rows(sigma, size, seed):
    counts, rows = gs.simulate.graphex(sigma, sigma, size, size, seed=seed), []
    for data in (counts, counts.binary()):
        result = sparsity(data)
        rows += [
            {"kind": data.kind, "truth": sigma, "edges": len(data)} | vars(side)
            for side in (result.users, result.items)
        ]
    return rows


def sigmas(run):
    rows = []
    for number, (sigma, size) in enumerate(SIZES.items()):
        size = 30 if run.quick else size
        for repeat in range(1 if run.quick else 50 if sigma < 0 else 20):
            seed = 1000 * (10 * run.seed + number + 1) + repeat
            rows += run.step(["sigma", sigma, size, seed], lambda: sigma_rows(sigma, size, seed))  # noqa: B023
    sides = pd.DataFrame(rows)
    sides["error"] = sides["sigma"] - sides["truth"]
    allowed = np.where(sides["truth"] < 0, 0.15, np.where(sides["kind"] == "counts", 0.03, 0.05))
    sides["miss"] = sides["error"].abs()
    sides["within"] = sides["miss"] <= allowed
    sides["covered"] = sides["truth"].between(sides["low"], sides["high"])
    sides["sparse"] = sides["verdict"] == "sparse"
    table = sides.groupby(["kind", "truth"]).agg(
        sides=("error", "size"),
        edges=("edges", "mean"),
        bias=("error", "mean"),
        mean_error=("miss", "mean"),
        worst_error=("miss", "max"),
        within_target=("within", "mean"),
        covered=("covered", "mean"),
        called_sparse=("sparse", "mean"),
        called_filtered=("filtered", "mean"),
    )
    run.table("sigma", table.reset_index().round(4))
    run.table("coverage", sides.groupby("kind")["covered"].agg(["size", "mean"]).reset_index())


def some_users(data, p, seed):
    """Return the p-sample that `LookupHeldout(p)` trains on."""
    return data.select(id_uniforms(data.users, seed, SPLIT_USERS)[data.user_codes] < p)


def some_items(data, p, seed):
    return data.select(id_uniforms(data.items, seed, SPLIT_ITEMS)[data.item_codes] < p)


def sigma_in_samples(data, side, share):
    """Return a side's mean sigma in five p-samples of the other side."""
    sample = some_items if side == "users" else some_users
    return np.mean([getattr(sparsity(sample(data, share, seed)), side).sigma for seed in range(5)])


def verdicts(run):
    def rows(name):
        data = graph(name, run.quick, run.seed)
        keys, result = ("sigma", "low", "high", "drift", "verdict", "filtered"), sparsity(data)
        return [
            {"data": name, "side": side}
            | {key: getattr(getattr(result, side), key) for key in keys}
            | {"in_a_tenth": sigma_in_samples(data, side, 0.5 if run.quick else 0.1)}
            for side in ("users", "items")
        ]

    names = ["simulated sparse", "simulated dense"] if run.quick else FILES
    steps = [run.step(["verdict", name], lambda name=name: rows(name)) for name in names]
    run.table("verdicts", [row for step in steps for row in step])


def heldout(run):
    def row(name):
        checks = heldout_checks(graph(name, run.quick, run.seed), run.quick, run.seed)
        return {"data": name} | {
            f"{model}_{side}s": check.sides[side].distance
            for side in ("item", "user")
            for model, check in checks.items()
        }

    names = ["simulated sparse"] + ([] if run.quick else ["movietweetings", "epinions-reviews"])
    run.table("heldout", [run.step(["heldout", name], lambda n=name: row(n)) for name in names])


def good_toulmin(degrees, growth):
    """Return the smoothed Good-Toulmin forecast (Orlitsky, Suresh and Wu), binomially smoothed."""
    more = growth - 1
    terms = int(np.ceil(np.log(degrees.sum() * more**2 / (more - 1)) / np.log(3) / 2))
    degree = np.arange(1, terms + 1)
    weights = -((-float(more)) ** degree) * binom.sf(degree - 1, terms, 2 / (more + 2))
    return len(degrees) + weights @ np.bincount(degrees, minlength=terms + 1)[degree]


def forecasts(run):
    def row(name, growth, seed):
        data = graph(name, run.quick, run.seed)
        sample = some_users(data, 1 / growth, seed)
        items = forecast(sample, growth, seed=seed).items
        others = {
            "without_backtest": forecast(sample, growth, backtest=False).items.mean,
            "dense": forecast(sample, growth, sigma_items=DENSE_SIGMA, backtest=False).items.mean,
            "good_toulmin": good_toulmin(sample.item_degrees, growth),
        }
        errors = {k: abs(x / data.n_items - 1) for k, x in ({"error": items.mean} | others).items()}
        covered = items.low <= data.n_items <= items.high
        half_width = (items.high - items.low) / 2 / data.n_items
        return {
            "data": name,
            "growth": growth,
            **errors,
            "half_width": half_width,
            "covered": covered,
        }

    names = ["simulated sparse"] + ([] if run.quick else [n for n in FILES if n != "gowalla"])
    seeds = range(5 * run.seed, 5 * run.seed + (1 if run.quick else 5))
    rows = [
        run.step(["forecast", *case], partial(row, *case))
        for case in product(names, GROWTHS[:1] if run.quick else GROWTHS, seeds)
    ]
    means = pd.DataFrame(rows).groupby(["data", "growth"], sort=False).mean()
    run.table("forecast", means.reset_index())


PARTS = {"sigma": sigmas, "verdicts": verdicts, "heldout": heldout, "forecast": forecasts}


def main():
    def configure(parser):
        parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))

    run = Experiment("sparse_graphs", __doc__, configure)
    for part in run.args.only:
        PARTS[part](run)


if __name__ == "__main__":
    main()
