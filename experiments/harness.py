"""What the experiments share: arguments, resumable steps, and where results go."""

import argparse
import hashlib
import json
import multiprocessing
import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd

import gossamer as gs
from gossamer.data import write_table
from gossamer.io.atomic import write_bytes, writing


class Experiment:
    """One seeded run. Finished steps are kept, so running the same command again resumes it.

    `configure` may add arguments to the parser; they end up in `self.args`.
    """

    def __init__(self, name, description, configure=None):
        parser = argparse.ArgumentParser(description=description)
        parser.add_argument("--seed", type=int, default=0)
        parser.add_argument("--quick", action="store_true", help="tiny simulated inputs only")
        parser.add_argument("--fresh", action="store_true", help="redo finished steps")
        parser.add_argument("-o", "--output", type=Path, default=Path("results") / name)
        if configure:
            configure(parser)
        self.args = parser.parse_args()
        self.seed, self.quick, self.output = self.args.seed, self.args.quick, self.args.output
        (self.output / "steps").mkdir(parents=True, exist_ok=True)

    def _path(self, key):
        identity = json.dumps([key, self.seed, self.quick, gs.__version__], default=str)
        return self.output / "steps" / f"{hashlib.sha256(identity.encode()).hexdigest()[:20]}.json"

    def finished(self, key):
        return not self.args.fresh and self._path(key).exists()

    def step(self, key, compute):
        """Return `compute()`, which must suit JSON. `key` names everything that it depends on."""
        if not self.finished(key):
            print(f"running {key}", file=sys.stderr, flush=True)
            text = json.dumps(compute(), default=lambda value: value.tolist())
            write_bytes(text.encode(), self._path(key))
        return json.loads(self._path(key).read_text())

    def table(self, name, rows):
        """Print a table, and write it as CSV."""
        frame = pd.DataFrame(rows)
        write_table(frame, self.output / f"{name}.csv")
        labelled = any(frame.index.names)
        print(f"\n{name}\n{frame.to_string(index=labelled, float_format='{:.4g}'.format)}")
        return frame

    def figure(self, name, figure):
        with writing(self.output / f"{name}.png") as file:
            figure.savefig(file, dpi=130)


def peak_megabytes():
    """Return the peak memory of this process. It needs Linux."""
    status = Path("/proc/self/status").read_text()
    return int(re.search(r"VmHWM:\s+(\d+)", status)[1]) * 1024 / 1e6


def in_fresh_process(job, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(job, *arguments).result()


def data_path(relative):
    """Return a path in the folder of real data sets, which GOSSAMER_DATA names."""
    if not os.environ.get("GOSSAMER_DATA"):
        sys.exit("Set GOSSAMER_DATA to the folder of data sets, or pass --quick.")
    return Path(os.environ["GOSSAMER_DATA"]) / relative


def fixed_split(name):
    """Return a data set's published split, such as "votes/house" or "implicit/anime"."""
    folder = data_path(name)
    train = gs.read(folder / "train.csv.gz")

    def part(stem):
        return gs.read(folder / f"{stem}.csv.gz", kind=train.kind)

    if not (folder / "lookup.csv.gz").exists():
        return gs.evaluation.Split(train, part("test"))
    candidates = gs.data.Ids.encode(pd.read_csv(folder / "candidates.csv.gz", dtype=str)["item"])[0]
    return gs.evaluation.Split(train, part("heldout"), part("lookup"), candidates)
