"""Look for harm: the defaults on every real set, beside a simple baseline and their own parts.

Each case is a set with a cutoff, a mask or a seed. `harm` is by how much the default is worse than
the other model, as a share of that one's figure, and `se` is its standard error over users. The
run fails if the default is over 3% worse than a baseline, than itself without times, or on a
dirty copy of a log than on the clean one.
"""

import re
import sys
import warnings
from functools import partial
from unittest import mock

import numpy as np
import pandas as pd
from sklearn import datasets

import gossamer as gs
from experiments.benchmarks import guesses, likes, new_items, pooled, sessions
from experiments.harness import Experiment, data_path
from gossamer import metrics
from gossamer.data import periods
from gossamer.data.events import YEAR
from gossamer.evaluation import ByTime, LookupHeldout, PerUser
from gossamer.evaluation.scoring import score_lists
from gossamer.models.blend.correction import Examples

LIMIT = 0.03
VALUES = [
    *(f"votes/{name}" for name in ("vtaiwan", "house", "wiki-rfa", "epinions")),
    *(f"ratings/{name}" for name in ("movielens-small", "anime")),
    *(f"files/{name}" for name in ("filmtrust.txt", "senate-110.csv.gz", "un-votes.csv")),
    *(f"files/{name}" for name in ("book-crossing.csv", "snap-signed.txt")),
]
DATED_VALUES = ["timed/bitcoin-alpha", "files/polis-votes.csv", "timed/movietweetings"]
LISTS = [
    *(f"implicit/{name}" for name in ("movietweetings", "citeulike-a", "anime", "gowalla")),
    *(f"ordered/{name}" for name in ("beauty", "tafeng", "diginetica")),
    *("cold/citeulike-t", "implicit/epinions-reviews", "files/gowalla-lists.txt"),
    *("files/out.moreno_crime_crime", "files/online-retail.csv"),
]
DATED_LISTS = ["timed/movietweetings", "timed/online-retail", "timed/bitcoin-alpha"]
TABLES = ["wine", "breast_cancer", "diabetes", "iris"]
OPTIONS = {
    "files/un-votes.csv": {"user": "country_code", "item": "rcid"},
    "files/gowalla-lists.txt": {"layout": "lists"},
    "files/online-retail.csv": {"value": False},
}
# The beginnings of the names of signals, of which each is left out in turn if the default kept it.
PARTS = ["items", "users", "nmf", "filter", "knn", "time.peers", "time.taste", "time.near"]
LARGE = 500_000  # edges, from which a set gets one seed


def loaded(name):
    """Return a file, a set's training part, or for a log all of it."""
    if name == "simulated":
        log = gs.simulate.ratings(size_users=40, size_items=40).to_frame()
        time = 1_700_000_000 + np.random.default_rng(0).integers(10**7, size=len(log))
        return gs.Interactions.from_frame(log.assign(time=time))
    if (path := data_path(name)).is_file():
        return gs.read(path, **OPTIONS.get(name, {}))
    if name.startswith("timed"):
        return gs.Interactions.from_frame(pd.concat(map(pd.read_csv, sorted(path.iterdir()))))
    return gs.read(next(path.glob("[ta][rl]*.csv.gz")), time=False)


def without(part, data, seed):
    """Fit the default, as if it had no signal whose name begins so."""
    select = Examples.selected

    def selected(examples, optional):
        examples.signals = [name for name in examples.signals if not name.startswith(part)]
        return select(examples, optional)

    with mock.patch.object(Examples, "selected", selected):
        return gs.Blend().fit(data, seed)


def rivals(fit, data, seed, baselines):
    """Yield each other fit, after its name and whether the limit holds for it."""
    for model in baselines:
        yield type(model).__name__, True, model.fit(data, seed)
    if data.events is not None:
        yield "without times", True, gs.Blend(time=False).fit(data, seed)
    if not data.implicit:
        yield "without corrections", False, fit.vbpca
    for part in PARTS:
        kept = any(name.startswith(part) for name in fit.signals)
        if kept and fit.scorer.corrections and (part != "knn" or "time.score" in fit.signals):
            yield f"without {part}", False, without(part, data, seed)


def value_figure(fit, heldout, scales=1.0):
    """Return the log loss or the RMSE, and each user's part in it."""
    predicted = fit.predict(heldout.pairs())
    if heldout.kind == "votes":
        losses = metrics.surprises(heldout.values, predicted["probability"])
        figure, slope = losses.mean(), 1.0
    else:
        losses = ((heldout.values - predicted["mean"].to_numpy()) / scales) ** 2
        figure, slope = losses.mean() ** 0.5, losses.mean() ** -0.5 / 2
    return figure, slope * np.bincount(heldout.user_codes, losses - losses.mean()) / len(losses)


def list_figure(fit, split, n):
    """Return minus the NDCG, and each user's part in it."""
    if split.lookup is not None:
        fit = fit.fold_in(split.lookup, split.candidates.values)
    scores = score_lists(fit, split.scorable()[0], split.candidates, len(fit.items), n)
    return -scores.values["ndcg"], -scores.influences["ndcg"]


def difference(beside, default, other, binding):
    """Return a row of the results. Each of the two figures comes with the users' parts in it."""
    (ours, parts), (theirs, others) = default, other
    size = max(abs(theirs), 1e-9)
    se = np.linalg.norm(parts - others) / size
    row = {"beside": beside, "default": abs(ours), "other": abs(theirs)}
    return row | {"harm": (ours - theirs) / size, "se": se, "binding": binding}


def compared(train, seed, baselines, figure):
    ours = figure(fit := gs.Blend().fit(train, seed))
    for name, binding, other in rivals(fit, train, seed, baselines):
        yield difference(name, ours, figure(other), binding)


def values(data, seed):
    """A tenth of each user's values. A log's pairs keep their times."""
    held = PerUser().split(data, seed).heldout
    user, item = data.users.codes(held.users), data.items.codes(held.items)
    hidden = np.zeros(len(data), bool)
    hidden[data.edge_positions(user[held.user_codes], item[held.item_codes])] = True
    figure = partial(value_figure, heldout=data.select(hidden))
    return compared(data.select(~hidden), seed, [gs.ItemMean()], figure)


def later_values(data, share):
    """The tenth of a log that follows a share of it."""
    cutoff, end = np.quantile(data.events.time, [share, share + 0.1])
    figure = partial(value_figure, heldout=periods.between(data, cutoff, end).without_passes())
    return compared(periods.between(data, -np.inf, cutoff), 0, [gs.ItemMean()], figure)


def lists(data, seed):
    split = LookupHeldout().split(data if data.implicit else data.binary(), seed)
    return compared(split.train, seed, [gs.Popularity()], partial(list_figure, split=split, n=20))


def last_period(data, share):
    """Split a share of a log. One of votes that runs for years is too slow for a fortnight."""
    past = periods.between(data.binary(), -np.inf, np.quantile(data.events.time, share))
    slow = np.ptp(np.quantile(past.events.time, [0.1, 0.9])) > YEAR / 3 and data.kind == "votes"
    return ByTime("90d" if slow else None).split(past)


def later_lists(data, share):
    """The period that follows a share of a log."""
    split = last_period(data, share)
    figure = partial(list_figure, split=split, n=10)
    return compared(split.train, 0, [gs.Trending(), gs.Repeat()], figure)


def spoiled(data, column, seed):
    """Return a log's rows, with a thousandth of their times or of their values wrong."""
    rows, rng = data.events.to_frame(), np.random.default_rng(seed)
    wrong = rng.choice(len(rows), -(-len(rows) // 1000), replace=False)
    if column == "time":
        days = rng.choice([-20_000, -3650, -365, 30, 365, 3650, np.nan], len(wrong))
        rows.loc[wrong, "time"] += pd.to_timedelta(days, "D")
    else:
        rows.loc[wrong, "value"] = rng.choice([99, 999, 4006381333931], len(wrong))
    kind = "counts" if data.implicit else data.kind
    return gs.Interactions.from_frame(rows, kind=kind if column == "value" else data.kind)


def dirty_log(data, share):
    """The scores and the stated chances after a cutoff, beside those of the clean copy."""
    cutoff, end = np.quantile(data.events.time, [share, share + 0.1])
    split = last_period(data, share + 0.1)
    jobs = {"lists": (split.train, partial(list_figure, split=split, n=10))}
    if not data.implicit:
        later = periods.between(data, cutoff, end).without_passes()
        past = periods.between(data, -np.inf, cutoff)
        jobs["values"] = past, partial(value_figure, heldout=later)
    for name, (train, figure) in jobs.items():
        try:
            spoiled(train, "value", 0)
        except gs.GossamerError as error:
            named = re.search(r"row \d+", str(error)) is not None
        else:
            named = False
        yield {"beside": f"{name}: wild values named", "harm": float(not named), "binding": True}
        fits = [gs.Blend().fit(one) for one in (spoiled(train, "time", 0), train)]
        yield difference(f"clean {name}", *map(figure, fits), True)
        if all("horizon" in fit.summary() for fit in fits):
            chances = [f.predict(f.recommend(), horizon="14d").probability.mean() for f in fits]
            row = difference("clean chances", *((chance, np.nan) for chance in chances), True)
            yield row | {"harm": abs(row["harm"])}


def table(truth, seed):
    """A fifth of the cells, in each column's standard deviations."""
    hidden = np.random.default_rng(seed).random(truth.shape) < 0.2
    train, held = (
        gs.io.reader.as_interactions(np.where(h, np.nan, truth)) for h in (hidden, ~hidden)
    )
    figure = partial(value_figure, heldout=held, scales=truth.std(axis=0)[held.item_codes])
    return compared(train, seed, [gs.ItemMean(smoothing=0)], figure)


JOBS = {
    "values": (values, VALUES + DATED_VALUES, [0, 1, 2]),
    "later values": (later_values, DATED_VALUES, [0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9]),
    "lists": (lists, LISTS, [0, 1]),
    "later lists": (later_lists, DATED_LISTS, [0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 1.0]),
    "dirty logs": (dirty_log, list(dict.fromkeys(DATED_VALUES + DATED_LISTS)), [0.5, 0.7, 0.9]),
    "tables": (table, TABLES, [0, 1, 2, 3, 4]),
}


def cases(run, name):
    job, sets, settings = JOBS[name]
    for label in (sets[:1] if job is table else ["simulated"]) if run.quick else sets:
        data = getattr(datasets, f"load_{label}")().data if job is table else loaded(label)
        for setting in settings[-1:] if run.quick or len(data) > LARGE else settings:
            found = run.step([name, label, setting], lambda d=data, s=setting: list(job(d, s)))
            yield from ({"job": name, "set": label, "case": setting, **row} for row in found)


def configure(parser):
    jobs = [*JOBS, *TARGETS]
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)


def pooled_estimates(run):
    """Return whether the analyses of drawn tables are unbiased, and their intervals right."""
    designs, count = (pooled.DESIGNS[:1], 2) if run.quick else (pooled.DESIGNS, 100)
    rows = [
        {"design": design, **row}
        for design in designs
        for row in run.step(["pooled", design], lambda d=design: list(pooled.pooled(d, count)))
    ]
    ours = run.table("pooled", rows).query("imputer == 'gossamer'")
    return (ours["bias"].abs() < 0.05).all() and ours["coverage"].between(0.91, 0.98).all()


def harmless(run, jobs):
    """Return whether no default is over the limit."""
    rows = pd.DataFrame([row for name in jobs for row in cases(run, name)])
    gs.data.write_table(rows, run.output / "cases.csv")
    harm = rows.groupby(["job", "beside"], sort=False)["harm"]
    run.table("summary", harm.agg(cases="size", mean="mean", best="min", worst="max"))
    rows["fails"] = rows.pop("binding") & (rows["harm"] > LIMIT)
    worse = rows[rows["fails"] | (rows["harm"] > 2 * rows["se"])]
    print("\nworse beyond noise, or over the limit")
    print(worse.to_string(index=False, float_format="{:.4g}".format) if len(worse) else "none")
    return not rows["fails"].any()


def first_likes(run):
    """Return whether three likes give as good a list from ratings as from the likes alone."""
    ratios = run.table("likes", likes.new_users(run)).query("likes == 3")["ratio"]
    return np.log(ratios).mean() >= 0


TARGETS = {
    "pooled": pooled_estimates,
    "best guesses": guesses.best_guesses,
    "sessions": sessions.sessions,
    "new items": new_items.new_items,
    "likes": first_likes,
}


def main():
    run = Experiment("survey", __doc__, configure)
    gs.show_progress(False)
    jobs = [name for name in run.args.jobs if name in JOBS]
    with warnings.catch_warnings(action="ignore"):
        passed = [harmless(run, jobs)] if jobs else []
        passed += [job(run) for name, job in TARGETS.items() if name in run.args.jobs]
    if not (all(passed) or run.quick):
        sys.exit(1)


if __name__ == "__main__":
    main()
