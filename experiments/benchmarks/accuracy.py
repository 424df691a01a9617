"""The accuracy of default settings on the fixed splits of real data."""

import gossamer as gs
from experiments.harness import Experiment, fixed_split
from gossamer.evaluation.evaluating import records

SETS = {
    "votes": ["epinions", "wiki-rfa", "house", "vtaiwan"],
    "ratings": ["anime", "movielens-small"],
    "implicit": ["movietweetings", "citeulike-a", "anime", "gowalla"],
}
SHOWN = ["model", "error", "log_loss", "calibration_error", "rmse", "coverage_90", "ndcg", "recall"]


def scores(name, seed):
    data = gs.simulate.votes(size_users=40, size_items=40) if name is None else fixed_split(name)
    table = gs.evaluation.compare(data, seed=seed).reset_index()
    return records(table.filter([*SHOWN, "fit_seconds", "score_seconds"]))


def main():
    run = Experiment("accuracy", __doc__)
    for group, names in ({"simulated": [None]} if run.quick else SETS).items():
        rows = []
        for name in names:
            path = name and f"{group}/{name}"
            found = run.step(path, lambda path=path: scores(path, run.seed))
            rows += [{"data": name, **row} for row in found]
        run.table(group, rows)


if __name__ == "__main__":
    main()
