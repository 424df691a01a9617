"""Fits on a real local cluster of worker processes, and checkpoints."""

import os
import pickle
import signal
import socket
import subprocess
import sys
from functools import partial
from types import SimpleNamespace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import gossamer as gs
from gossamer.cli import main
from gossamer.inference import checkpoint
from gossamer.inference.cluster.actors import WorkerLostError
from gossamer.inference.cluster.data import shard
from gossamer.models.nmf.ascent import NMFSolver
from gossamer.models.vbpca.ascent import VBPCASolver
from tests.builders import clustered

CASES = {
    "nmf": (gs.SparseNMF(starts=2), "counts"),
    "vbpca votes": (gs.VBPCA(), "votes"),
    "vbpca ratings": (gs.VBPCA(), "ratings"),
}
QUICK = {"nmf": gs.SparseNMF(4, 2), "vbpca": gs.VBPCA(3, exposure=False), "exposure": gs.VBPCA(3)}


@pytest.fixture(scope="module")
def client():
    with gs.connect(workers=2) as client:
        yield client


def spread(frame):
    return dd.from_pandas(frame, npartitions=3, sort=False)


def after_sweeps(monkeypatch, count, action):
    """Call `action` once, in the middle of a fit."""
    calls = iter(range(10**6))
    for solver in (NMFSolver, VBPCASolver):

        def sweep(self, original=solver.sweep):
            if next(calls) == count and self.shards:
                action()
            return original(self)

        monkeypatch.setattr(solver, "sweep", sweep)
    return calls


@pytest.mark.parametrize(("case", "shards"), [("nmf", 2), ("vbpca votes", 3), ("vbpca ratings", 1)])
def test_any_number_of_shards_gives_the_local_fit(client, case, shards):
    model, kind = CASES[case]
    frame = clustered(kind, users=250, items=25)
    model = model.set_params(tol=10 * model.tol)  # every sweep is a round of messages
    local, remote = model.fit(frame), model.fit(spread(frame), client=client, shards=shards)
    assert remote.seen.kind == kind
    assert_frame_equal(remote.predict(frame), local.predict(frame), rtol=1e-4, atol=1e-4)
    assert "matrix" not in vars(remote.seen)  # the edges have not come to the client


@pytest.mark.parametrize(
    ("values", "timed"),
    [
        ([1, -1, 0], False),
        ([1, -1, 0], True),
        ([1, 0], True),
        (["yes", "no"], False),
        ([1, 1, 1, 1, 0, 2, 400], True),
        ([0.5, 0, None], False),
    ],
)
def test_ids_values_and_repeats_follow_the_local_rules(client, values, timed):
    rng = np.random.default_rng(0)
    users = rng.choice(np.array(["7", "007", "NA", "12", "b", None], object), 90)
    columns = {"movieId": rng.integers(6, size=90), "User": users, "value": rng.choice(values, 90)}
    frame = pd.DataFrame(columns | ({"timestamp": rng.permutation(90)} if timed else {}))
    frame = frame.assign(value=pd.Series(frame["value"].tolist()))
    data, local = shard(spread(frame), client, 4, {})[0], gs.Interactions.from_frame(frame)
    assert (data.kind, len(data)) == (local.kind, len(local))
    assert_frame_equal(data.to_frame(), local.to_frame())


@pytest.mark.parametrize("name", ["nmf", "exposure"])
def test_the_result_is_an_ordinary_fit(client, name, tmp_path):
    spread(clustered("ratings")).to_parquet(tmp_path / "edges", write_index=False)
    fit = QUICK[name].set_params(max_sweeps=5, tol=0).fit(tmp_path / "edges", client=client)
    assert gs.write_recommendations(fit, tmp_path / "lists", client, n=3) > 400
    fit.fold_in([]).save(tmp_path / "items.nc")
    assert "matrix" not in vars(fit.seen)
    fit.save(tmp_path / "model.nc")
    written = pd.read_parquet(tmp_path / "lists").sort_values(["user", "rank"], ignore_index=True)
    assert_frame_equal(written, gs.load(tmp_path / "model.nc").recommend(n=3))
    spread(clustered("ratings")[9:]).to_parquet(tmp_path / "edges", write_index=False)
    with pytest.raises(gs.GossamerError, match="has changed"):
        gs.write_recommendations(fit, tmp_path / "more", client)


def test_a_cluster_fits_a_log_as_one_machine_does_and_refuses_a_table(client):
    frame = clustered("ratings")
    frame["time"] = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.arange(len(frame)), "h")
    model = QUICK["vbpca"].set_params(max_sweeps=4, tol=0)
    local = model.fit(frame).predict(frame)
    for log in (spread(frame), gs.Interactions.from_frame(frame)):
        assert_frame_equal(
            model.fit(log, client=client).predict(frame), local, rtol=1e-4, atol=1e-4
        )
    table = gs.Interactions.from_matrix(np.random.default_rng(0).normal(size=(30, 4)))
    with pytest.raises(gs.GossamerError, match="A table cannot"):
        gs.VBPCA().fit(table, client=client)


def test_ordinal_stars_give_the_local_fit(client):
    frame = clustered("ratings")
    model = QUICK["vbpca"].set_params(likelihood="ordinal", max_sweeps=12, tol=0)
    local, remote = model.fit(frame), model.fit(spread(frame), client=client)
    assert_frame_equal(remote.predict(frame), local.predict(frame), rtol=1e-4, atol=1e-4)


def test_the_command_fits_on_a_scheduler(client, tmp_path):
    clustered("votes").to_parquet(tmp_path / "votes.parquet")
    files = [str(tmp_path / "votes.parquet"), "-o", str(tmp_path / "model.nc")]
    with pytest.raises(SystemExit, match="0"):
        main(
            ["fit", *files, "--model=vbpca", "--rank=2", f"--scheduler={client.scheduler.address}"]
        )
    assert len(gs.load(tmp_path / "model.nc").seen) == len(clustered("votes"))


def test_without_a_checkpoint_a_lost_worker_means_a_new_start(client, monkeypatch):
    def lose():
        raise WorkerLostError("A worker was lost")

    frame, model = clustered("ratings"), QUICK["vbpca"].set_params(max_sweeps=5, tol=0)
    after_sweeps(monkeypatch, 3, lose)
    with pytest.warns(UserWarning, match="from the beginning"):
        fit = model.fit(spread(frame), client=client)
    assert_frame_equal(fit.predict(frame), model.fit(frame).predict(frame), rtol=1e-4, atol=1e-4)


def test_a_killed_client_resumes_from_its_checkpoint(client, tmp_path, monkeypatch):
    script = """
import os, sys, gossamer as gs
from gossamer.models.vbpca.ascent import VBPCASolver
sweep = VBPCASolver.sweep
VBPCASolver.sweep = lambda self: os.kill(os.getpid(), 9) if self.sweeps == 10 else sweep(self)
with gs.connect(sys.argv[1]) as client:
    options = {"client": client, "shards": 2, "checkpoint": gs.Checkpoint(sys.argv[3], 0)}
    gs.VBPCA(3, exposure=False).fit(sys.argv[2], **options)
"""
    frame, source, folder = clustered("votes"), tmp_path / "votes.parquet", tmp_path / "state"
    frame.to_parquet(source)
    killed = subprocess.run(
        [sys.executable, "-c", script, client.scheduler.address, source, folder]
    )
    assert killed.returncode == -signal.SIGKILL
    whole = QUICK["vbpca"].fit(source, client=client, shards=2)
    sweeps = after_sweeps(monkeypatch, -1, None)
    resumed = QUICK["vbpca"].fit(source, client=client, shards=2, checkpoint=folder)
    assert next(sweeps) == whole.trace.sweeps - 10
    assert_frame_equal(resumed.predict(frame), whole.predict(frame), check_exact=True)


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    ("name", "at"), [("nmf", 50), ("vbpca", 9), ("exposure", 40), ("exposure", 75)]
)
def test_a_local_fit_resumes_exactly(name, at, tmp_path, monkeypatch):
    frame, model = clustered("ratings", users=100), QUICK[name]
    sweeps = after_sweeps(monkeypatch, -1, None)
    expected, total = model.fit(frame), next(sweeps)
    (tmp_path / "notes.txt").write_text("mine")
    clock = SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(checkpoint, "time", clock)
    after_sweeps(monkeypatch, at - 1, lambda: setattr(clock, "monotonic", lambda: 100))
    after_sweeps(monkeypatch, at, interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(frame, checkpoint=gs.Checkpoint(tmp_path, seconds=60))
    for other in ({"data": frame[1:]}, {"data": frame, "seed": 1}):
        with pytest.raises(gs.GossamerError, match="belongs to another fit"):
            model.fit(**other, checkpoint=tmp_path)
    sweeps = after_sweeps(monkeypatch, -1, None)
    resumed = model.fit(frame, checkpoint=tmp_path)
    assert next(sweeps) == total - at
    assert_frame_equal(resumed.predict(frame), expected.predict(frame), check_exact=True)
    assert resumed.bounds.tolist() == expected.bounds.tolist()
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_checkpoint_is_never_unpickled(tmp_path):
    (tmp_path / "run0.checkpoint").write_bytes(pickle.dumps(print))
    with pytest.raises(gs.GossamerError, match="checkpoint cannot be read"):
        QUICK["vbpca"].fit(clustered("votes"), checkpoint=tmp_path)


def test_an_unreachable_scheduler_is_named(monkeypatch):
    monkeypatch.setattr("gossamer.inference.cluster.workers._CONNECT_SECONDS", 0.3)
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{silent.getsockname()[1]}"
        with (
            pytest.raises(gs.GossamerError, match="No Dask scheduler answers"),
            gs.connect(address),
        ):
            pass


def test_without_the_extra_a_cluster_says_what_to_install(monkeypatch):
    for name in ("dask", "dask.dataframe", "distributed"):
        monkeypatch.setitem(sys.modules, name, None)
    assert QUICK["nmf"].fit(clustered("counts")).converged
    with pytest.raises(gs.GossamerError, match=r"gossamer\[dask\]"):
        QUICK["nmf"].fit("edges", client=object())


def roll_calls(rng):
    columns = {
        "congress": rng.integers(1, 3, 90),
        "chamber": "House",
        "rollnumber": rng.integers(4, size=90),
    }
    return pd.DataFrame(
        columns | {"icpsr": rng.integers(9, size=90), "cast_code": rng.integers(10, size=90)}
    )


def log_of(name, values, rng):
    ids = {"user": 2**60 + rng.integers(9, size=90), "item": rng.integers(5, size=90)}
    return pd.DataFrame(ids | {name: rng.choice(values, 90)})


@pytest.mark.parametrize(
    ("table", "options"),
    [
        (roll_calls, {}),
        (partial(log_of, "quantity", [1, 2, -2]), {"kind": "binary"}),
        (partial(log_of, "answer", [1, 2, 9]), {"codes": {1: "down", 2: "up"}, "missing": [9]}),
        (partial(log_of, "event", ["view", "buy"]), {"weights": {"view": 1, "buy": 5}}),
    ],
)
def test_a_folder_is_read_as_on_one_machine(client, tmp_path, table, options):
    frame = table(np.random.default_rng(0))
    (tmp_path / "_temporary").mkdir()
    for name, rows in (("a", frame[:40]), ("b", frame[40:]), ("_temporary/a", frame[:9])):
        rows.to_parquet(tmp_path / f"{name}.parquet")
    local, remote = gs.read(tmp_path, **options), shard(tmp_path, client, 3, options)[0]
    assert_frame_equal(remote.to_frame(), local.to_frame())
    assert remote.schema == local.schema


def test_a_cluster_refuses_what_one_machine_does(client, tmp_path):
    log_of("answer", [1, 2], np.random.default_rng(0)).to_parquet(tmp_path / "a.parquet")
    with pytest.raises(gs.GossamerError, match="--codes"):
        shard(tmp_path, client, 2, {})
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(gs.GossamerError, match="Delta"):
        shard(tmp_path, client, 2, {})


# Last, so that no test waits for the new worker to load the package.
def test_a_killed_worker_changes_nothing(client, tmp_path, monkeypatch):
    frame, model = clustered("ratings"), QUICK["nmf"].set_params(max_sweeps=8, tol=0)
    expected = model.fit(spread(frame), client=client).predict(frame)
    victim = next(iter(client.run(os.getpid).values()))
    after_sweeps(monkeypatch, 11, lambda: os.kill(victim, signal.SIGKILL))
    with pytest.warns(UserWarning, match="A worker was lost.*from its checkpoint"):
        fit = model.fit(spread(frame), client=client, checkpoint=gs.Checkpoint(tmp_path, 0.1))
    assert_frame_equal(fit.predict(frame), expected, check_exact=True)
