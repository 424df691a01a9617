"""Recommending for every user of a cluster fit, on the workers."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gossamer.data import Interactions
from gossamer.errors import GossamerError, require_count
from gossamer.inference.cluster.workers import Client
from gossamer.io import write_table
from gossamer.io.atomic import make_folder
from gossamer.serving.bayesian.fit import BayesianFit


def _write(fit: BayesianFit[Any], part: Interactions, n: int, path: Path) -> int:
    table = replace(fit, seen=part).recommend(n=n)
    write_table(table, path)
    return len(table)


def _users(part: Interactions) -> Any:
    from gossamer.inference.cluster.data import fingerprint

    return part.users, fingerprint(part)


def write_recommendations(
    fit: BayesianFit[Any], folder: str | os.PathLike[str], client: Client, n: int = 10
) -> int:
    """Write what `fit.recommend(n=n)` would return as Parquet, one file for each shard.

    Parameters
    ----------
    fit : NMFFit or VBPCAFit
        Fitted with a client. The workers read its edges again from their source.
    folder : path
        New or empty, and visible to the workers.
    client : dask.distributed.Client
    n : int

    Returns
    -------
    int
        The number of rows.
    """
    from gossamer.inference.cluster.data import ShardedInteractions
    from gossamer.inference.cluster.workers import on_worker, workers_of

    require_count("n", n)
    if not isinstance(fit.seen, ShardedInteractions):
        raise GossamerError("This model was not fitted on a cluster. Use its recommend method.")
    if fit.scorer is not fit.scorer.stock:
        raise GossamerError("A model of your own cannot run on workers. Use its recommend method.")
    target = make_folder(folder)
    if any(target.iterdir()):
        raise GossamerError(f"{folder} is not an empty folder. Name a new one.")
    workers_of(client)  # refuses another version
    parts = client.compute(fit.seen.parts)
    users, digests = zip(*client.gather(client.map(_users, parts)), strict=True)
    fit.seen.verify(list(digests))
    jobs = []
    for number, (part, ids) in enumerate(zip(parts, users, strict=True)):
        scorer = fit.scorer.stock.of_users(fit.users.codes(ids))
        some = client.scatter([replace(fit, seen=None, scorer=scorer)], hash=False)[0]  # type: ignore[arg-type]
        path = target / f"part{number:05}.parquet"
        jobs.append(client.submit(on_worker, os.getpid(), _write, some, part, n, path, pure=False))
    return int(np.sum(client.gather(jobs)))
