"""Foreseeing what happens next: accuracy, chances, the cost of time, nightly refits, forecasts."""

import time

import numpy as np
import pandas as pd

import gossamer as gs
from experiments.harness import Experiment, data_path
from gossamer.data import periods
from gossamer.data.events import DAY

SETS = {"movietweetings": 14, "online-retail": 28}  # and the days that their test parts cover
PARTS = "lists", "ratings", "nightly", "forecast"


def frames(name, quick):
    """Return a set's train and test rows."""
    if not quick:
        paths = (data_path(f"timed/{name}/{part}.csv.gz") for part in ("train", "test"))
        return [pd.read_csv(path, dtype={"user": str, "item": str}) for path in paths]
    log = gs.simulate.ratings(size_users=40, size_items=40).to_frame()
    log["time"] = 1_700_000_000 + np.random.default_rng(0).integers(100 * DAY, size=len(log))
    later = log.time > log.time.max() - SETS[name] * DAY
    return log[~later], log[later]


def events(frame):
    return gs.Interactions.from_frame(frame, value=False)


def timed(call):
    began = time.process_time()
    return call(), time.process_time() - began


def ndcg(fit, test):
    """Score lists of 10 for the known users. An unknown item counts as a miss."""
    heldout = test.select((fit.users.codes(test.users) >= 0)[test.user_codes])
    scores = gs.evaluation.scoring.score_lists(fit, heldout, None, len(fit.items), 10)
    return scores.values["ndcg"]


def stated_over_observed(fit, test, days):
    """Return that ratio in each fifth of all the known users' listed pairs."""
    table = fit.predict(fit.recommend(n=10)[["user", "item"]], horizon=f"{days}d")
    pairs = test.users.codes(table.user), test.items.codes(table.item)
    table["met"] = test.edge_positions(*pairs) >= 0
    fifths = table.groupby(pd.qcut(table.probability.rank(method="first"), 5), observed=True)
    return " ".join(f"{ratio:.2f}" for ratio in fifths.probability.sum() / fifths.met.sum())


def lists(name, quick):
    train, test = map(events, frames(name, quick))
    gs.Blend().fit(gs.evaluation.sample_users(train, 0.1))  # compiles the kernels
    for model in (gs.Blend(), gs.Blend(time=False), gs.Trending(), gs.Repeat()):
        fit, seconds = timed(lambda model=model: model.fit(train))
        row = {"model": repr(model), "ndcg": ndcg(fit, test), "cpu seconds": seconds}
        if "horizon" in fit.summary():
            row["stated / observed"] = stated_over_observed(fit, test, SETS[name])
        yield row


def ratings(name, quick):
    if name != "movietweetings":
        return
    train, test = frames(name, quick)
    train = gs.Interactions.from_frame(train)
    gs.VBPCA().fit(train)
    for model in (gs.Blend(), gs.Blend(time=False), gs.VBPCA()):
        fit, seconds = timed(lambda model=model: model.fit(train))
        table = fit.predict(test).assign(value=test.value.to_numpy())
        errors = table["mean"] - table.value
        yield {
            "model": repr(model),
            "rmse": (errors**2).mean() ** 0.5,
            "new users overrated by": errors[~table.known_user].mean(),
            "coverage": table.value.between(table.low, table.high).mean(),
            "cpu seconds": seconds,
        }


def nightly(name, quick):
    """Refit on each of the last days of train, and compare the last refit with a fresh fit."""
    train, test = map(events, frames(name, quick))
    ends = periods.span(train)[1] - DAY * np.arange(2 if quick else 30, -1, -1)
    fit, nights = gs.Blend().fit(periods.between(train, -np.inf, ends[0])), []
    for end in ends[1:]:
        if len(day := periods.between(train, end - DAY, end)):
            fit, seconds = timed(
                lambda fit=fit, day=day: fit.settings.fit(gs.concat(fit.seen, day), start=fit)
            )
            nights.append(seconds)
    fresh, seconds = timed(lambda: gs.Blend().fit(train))
    yield {"model": "nightly", "ndcg": ndcg(fit, test), "cpu seconds": np.mean(nights)}
    yield {"model": "fresh", "ndcg": ndcg(fresh, test), "cpu seconds": seconds}


def forecast(name, quick):
    """Forecast the whole log from its first half, and from all but its test part."""
    whole = events(pd.concat(frames(name, quick)))
    first, last = periods.span(whole)
    for cutoff in ((first + last) / 2, last - SETS[name] * DAY):
        past = periods.between(whole, -np.inf, cutoff)
        days = (last - periods.span(past)[1]) / DAY
        found = gs.evaluation.forecast(past, horizon=f"{days}d")
        truths = whole.n_users, whole.n_items, len(whole)
        for (count, estimate), truth in zip(found.counts.items(), truths, strict=True):
            yield {"days": round(days), "count": count, **vars(estimate), "truth": truth}


def configure(parser):
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))


def main():
    run = Experiment("timed", __doc__, configure)
    gs.show_progress(False)
    for part in (
        one for one in (lists, ratings, nightly, forecast) if one.__name__ in run.args.parts
    ):
        rows = []
        for name in run.args.sets[: 1 if run.quick else None]:
            found = run.step([part.__name__, name], lambda f=part, n=name: list(f(n, run.quick)))
            rows += [{"data": name, **row} for row in found]
        run.table(part.__name__, rows)


if __name__ == "__main__":
    main()
