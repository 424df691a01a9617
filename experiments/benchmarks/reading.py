"""Time and peak memory of `gossamer.read`, beside pandas' `read_csv` plus `factorize`.

The file holds 10M votes with text ids and heavy-tailed degrees, as the Reddit dump does. Each
reading runs in a fresh process, and is timed after its imports. Gossamer also sorts the ids, merges
the repeated pairs and builds the sparse matrix; pandas stops at the codes.
"""

import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.harness import Experiment, in_fresh_process, peak_megabytes


def write_votes(path, n_rows):
    from gossamer.data import write_table

    random = np.random.default_rng(0)

    def ids(prefix, size):
        labels = [f"{prefix}{number:x}" for number in random.choice(16**7, size, replace=False)]
        return pd.Series(labels).take((size * random.random(n_rows) ** 3).astype(int)).array

    votes = np.where(random.random(n_rows) < 0.85, 1, -1)
    columns = {"user": ids("u_", n_rows // 50), "item": ids("t3_", n_rows // 10), "vote": votes}
    write_table(pd.DataFrame(columns), path)


def with_gossamer(path):
    from gossamer import read

    start = time.perf_counter()
    data = read(path)
    return time.perf_counter() - start, peak_megabytes(), (data.n_users, data.n_items)


def with_pandas(path):
    start = time.perf_counter()
    frame = pd.read_csv(path)
    (_user, users), (_item, items) = pd.factorize(frame["user"]), pd.factorize(frame["item"])
    return time.perf_counter() - start, peak_megabytes(), (len(users), len(items))


def main():
    run = Experiment("reading", __doc__)
    readers = {"gossamer.read": with_gossamer, "read_csv + factorize": with_pandas}
    count = 20_000 if run.quick else 10_000_000
    runs = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "votes.csv")
        in_fresh_process(write_votes, path, count)
        for repeat, name in product(range(1 if run.quick else 3), readers):
            job = partial(in_fresh_process, readers[name], path)
            seconds, megabytes, (users, items) = run.step([name, repeat], job)
            runs.append((name, seconds, megabytes, users, items))
    table = pd.DataFrame(runs, columns=["reader", "seconds", "peak_mb", "users", "items"])
    run.table("reading", table.groupby("reader").median())


if __name__ == "__main__":
    main()
