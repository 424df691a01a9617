"""Time and peak memory of `gossamer.read`, beside pandas' `read_csv` plus `factorize`.

    python experiments/reading.py [--rows 10000000] [--repeats 3]

The file holds votes with text ids and heavy-tailed degrees, as the Reddit dump does. Each reading
runs in a fresh process, and is timed after its imports. Gossamer also sorts the ids, merges the
repeated pairs and builds the sparse matrix; pandas stops at the codes.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd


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


def peak_megabytes():
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def in_fresh_process(job, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    settings = parser.parse_args()
    readers = {"gossamer.read": with_gossamer, "read_csv + factorize": with_pandas}
    runs = {name: [] for name in readers}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "votes.csv")
        in_fresh_process(write_votes, path, settings.rows)
        print(f"{settings.rows:,} rows, {path.stat().st_size / 1e6:,.0f} MB")
        for _ in range(settings.repeats):
            for name, reader in readers.items():
                runs[name].append(in_fresh_process(reader, path))
    medians = []
    for name, results in runs.items():
        seconds, megabytes, sizes = zip(*results, strict=True)
        medians.append((statistics.median(seconds), statistics.median(megabytes)))
        users, items = sizes[0]
        figures = f"{medians[-1][0]:6.2f} s {medians[-1][1]:7,.0f} MB"
        print(f"{name:22}{figures}   {users:,} users x {items:,} items")
    (our_time, our_memory), (their_time, their_memory) = medians
    speed, memory = their_time / our_time, our_memory / their_memory
    print(f"{speed:.1f} times as fast, in {memory:.0%} of the memory")


if __name__ == "__main__":
    main()
