"""Filling in tables: error, coverage and speed, beside scikit-learn's imputers.

A fifth of the cells is hidden at random. The error is the RMSE over those, in each column's
standard deviations. The peers get standardised columns. It needs scikit-learn, for the tables too.
"""

import time
import warnings
from functools import partial

import numpy as np
import pandas as pd
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning
from sklearn.experimental import enable_iterative_imputer  # noqa: F401
from sklearn.impute import IterativeImputer, KNNImputer, SimpleImputer

import gossamer as gs
from experiments.harness import Experiment

TABLES = {
    "wine": datasets.load_wine,
    "breast cancer": datasets.load_breast_cancer,
    "diabetes": partial(datasets.load_diabetes, scaled=False),
}
PEERS = {
    "column means": SimpleImputer,
    "KNNImputer": KNNImputer,
    "IterativeImputer": IterativeImputer,
}
# One mask hides 36 cells of a wine column, whose coverage is then known only to 5 points.
ERROR_MASKS, COVERAGE_MASKS = 3, 20


def hidden_cells(table, seed):
    return np.random.default_rng(seed).random(table.shape) < 0.2


def filled_by(name, table):
    if name not in PEERS:
        return getattr(gs, name)().fit(table).impute()
    mean, sd = np.nanmean(table, axis=0), np.nanstd(table, axis=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return mean + sd * PEERS[name]().fit_transform((table - mean) / sd)


def error_and_seconds(name, table, seed):
    hidden, start = hidden_cells(table, seed), time.perf_counter()
    errors = (filled_by(name, np.where(hidden, np.nan, table)) - table) / table.std(axis=0)
    return np.sqrt(np.mean(errors[hidden] ** 2)), time.perf_counter() - start


def coverage(table, seeds):
    """Return the share of each column's hidden cells that lie in their 90% intervals."""
    inside = []
    for seed in seeds:
        hidden = hidden_cells(table, seed)
        cells = (
            gs.Blend().fit(np.where(hidden, np.nan, table)).predict(np.argwhere(hidden).tolist())
        )
        held = (cells["low"] <= table[hidden]) & (table[hidden] <= cells["high"])
        inside.append(held.set_axis(cells["item"]))
    return pd.concat(inside).groupby(level=0).mean().to_numpy()


def simulated(rows, columns, seed):
    """Ten factors behind columns that differ in their units and their noise."""
    rng = np.random.default_rng(seed)
    signal = rng.normal(size=(rows, 10)) @ rng.normal(0, 10**-0.5, (10, columns))
    return rng.normal(signal, rng.uniform(0.2, 1, columns)) * rng.lognormal(0, 2, columns)


def main():
    parts = {"choices": ["accuracy", "speed"], "help": "run one part alone"}
    run = Experiment("tables", __doc__, lambda parser: parser.add_argument("--only", **parts))
    if run.args.only != "speed":
        errors, covered = {}, []
        for label in ["wine"] if run.quick else TABLES:
            bunch = TABLES[label]()
            seeds = range(run.seed, run.seed + (1 if run.quick else COVERAGE_MASKS))
            for name in [*PEERS, "VBPCA", "Blend"]:
                jobs = {
                    s: partial(error_and_seconds, name, bunch.data, s) for s in seeds[:ERROR_MASKS]
                }
                runs = [run.step([label, name, seed], job)[0] for seed, job in jobs.items()]
                errors.setdefault(name, {})[label] = np.mean(runs)
            shares = run.step([label, "coverage"], partial(coverage, bunch.data, seeds))
            covered += [(label, *pair) for pair in zip(bunch.feature_names, shares, strict=True)]
        run.table("errors", pd.DataFrame(errors).rename_axis("table"))
        run.table("coverage", pd.DataFrame(covered, columns=["table", "column", "coverage"]))
    if run.args.only != "accuracy":
        small = simulated(100, 12, run.seed)
        table = small if run.quick else simulated(10_000, 100, run.seed)
        error_and_seconds("Blend", small, run.seed)  # loads the kernels
        jobs = {
            n: partial(error_and_seconds, n, table, run.seed) for n in ("Blend", "IterativeImputer")
        }
        rows = [(name, *run.step(["speed", name], job)) for name, job in jobs.items()]
        run.table("speed", pd.DataFrame(rows, columns=["imputer", "error", "seconds"]))


if __name__ == "__main__":
    main()
