"""The default Blend beside irspack's iALS, EASE and RP3beta, each tuned on a validation split.

A peer steps along each setting's ladder while the validation NDCG@20 rises, and is then fitted to
all the training data. Everything runs on one thread, and times are CPU seconds. A peer's time
counts only its fits, and not the scoring of its trials.
"""

import os
import time
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import find_spec

import numpy as np
from threadpoolctl import threadpool_limits

import gossamer as gs
from experiments.extensions.own_model import over_items, ranked
from experiments.harness import Experiment, fixed_split
from gossamer.evaluation.scoring import score_lists
from gossamer.inference.holdouts import inner_seed
from gossamer.inference.validation import coordinate_search

SETS = "movietweetings", "anime", "citeulike-a", "gowalla"
# irspack's class, the settings that stay, and a ladder for each of the others.
PEERS = {
    "RP3beta": (
        "RP3betaRecommender",
        {},
        {"beta": (0, 0.15, 0.3, 0.45, 0.6), "alpha": (0.4, 0.7, 1), "top_k": (100, 300, 1000)},
    ),
    "iALS": (
        "IALSRecommender",
        {"n_components": 256, "train_epochs": 12},
        {
            "alpha0": (0.003, 0.01, 0.03, 0.1, 0.3, 1, 3),
            "reg": (0.0003, 0.001, 0.003, 0.01, 0.03, 0.1, 0.3),
        },
    ),
    "EASE": ("DenseSLIMRecommender", {}, {"reg": (3, 10, 30, 100, 300, 1000, 3000)}),
}
EASE_MOST_ITEMS = 20_000  # it inverts a dense items x items matrix in every trial
VALIDATION_USERS = 3000
USERS_AT_ONCE = 500


@dataclass(frozen=True)
class Irspack:
    name: str
    settings: dict

    def fit(self, data, seed):
        import irspack

        seen = over_items(data, data.items)
        model = getattr(irspack, self.name)(seen, **self.settings).learn()
        return FittedIrspack(model, data.users, data.items, seen, folded=False)


@dataclass(frozen=True)
class FittedIrspack:
    model: object
    users: gs.data.Ids
    items: gs.data.Ids
    seen: object
    folded: bool

    def fold_in(self, history, hidden_items):
        return replace(self, users=history.users, seen=over_items(history, self.items), folded=True)

    def recommend(self, users, n, candidates):
        offered = np.arange(len(self.items)) if candidates is None else self.items.codes(candidates)
        rows, codes = self.users.codes(users), []
        for some in np.array_split(rows, -(-len(rows) // USERS_AT_ONCE)):
            if self.folded:
                scores = self.model.get_score_cold_user_remove_seen(self.seen[some])
            else:
                scores = self.model.get_score_remove_seen(some)
            scores = -np.asarray(scores).take(offered, axis=1)
            best = np.argpartition(scores, n, axis=1)[:, :n]
            order = np.argsort(np.take_along_axis(scores, best, 1), axis=1)
            codes.append(offered[np.take_along_axis(best, order, 1)])
        listed = self.items[np.vstack(codes)]
        return ranked(np.asarray(users), listed, np.tile(np.arange(n, 0, -1), (len(rows), 1)))


def scored(model, split, seed, most_users=None):
    began = time.process_time()
    fit = model.fit(split.train, seed)
    seconds = time.process_time() - began
    if split.lookup is not None:
        fit = fit.fold_in(split.lookup, split.candidates.values)
    heldout = split.scorable()[0]
    heldout = heldout.select(heldout.user_codes % -(-heldout.n_users // (most_users or 10**9)) == 0)
    values = score_lists(fit, heldout, split.candidates, split.train.n_items, 20).values
    return {"ndcg": values["ndcg"], "recall": values["recall"], "cpu_seconds": seconds}


def tuned(run, name, split, peer):
    """Return a peer's test scores, under the settings that did best inside the training data."""
    kind, fixed, ladders = PEERS[peer]
    protocol = gs.evaluation.PerUser() if split.lookup is None else gs.evaluation.LookupHeldout()
    inner, trials = protocol.split(split.train, inner_seed(run.seed)), []

    def validated(**settings):
        work = partial(scored, Irspack(kind, fixed | settings), inner, run.seed, VALIDATION_USERS)
        trials.append(run.step([name, peer, "trial", settings], work))
        return trials[-1]["ndcg"]

    best = coordinate_search(
        validated, ladders, {key: steps[len(steps) // 2] for key, steps in ladders.items()}
    )
    work = partial(scored, Irspack(kind, fixed | best), split, run.seed)
    final = run.step([name, peer, "test", best], work)
    seconds = sum(one["cpu_seconds"] for one in [*trials, final])
    return final | {"cpu_seconds": seconds, "trials": len(trials), "settings": str(best)}


def configure(parser):
    parser.add_argument("--sets", nargs="+", choices=SETS, default=SETS)
    parser.add_argument("--models", nargs="+", choices=["Blend", *PEERS], default=["Blend", *PEERS])


def main():
    run, rows = Experiment("tuned_peers", __doc__, configure), []
    os.environ["IRSPACK_NUM_THREADS_DEFAULT"] = "1"
    gs.set_threads(1)
    threadpool_limits(1)
    for name in ["simulated"] if run.quick else run.args.sets:
        if run.quick:
            data = gs.simulate.graphex(size_users=60, size_items=60, seed=run.seed)
            split = gs.evaluation.PerUser().split(data, run.seed)
        else:
            split = fixed_split(f"implicit/{name}")
        for model in run.args.models:
            if model == "Blend":
                row = run.step([name, model], partial(scored, gs.Blend(), split, run.seed))
            elif run.quick and not find_spec("irspack"):
                continue
            elif model == "EASE" and split.train.n_items > EASE_MOST_ITEMS:
                row = {"settings": "not run: too many items"}
            else:
                row = tuned(run, name, split, model)
            rows.append({"data": name, "model": model, **row})
    run.table("tuned_peers", rows)


if __name__ == "__main__":
    main()
