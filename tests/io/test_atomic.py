"""Every output keeps what was there when it fails."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import gossamer as gs
from gossamer import GossamerError
from gossamer.io.atomic import check_destination, write_bytes, writing
from tests.builders import interactions

SETUP = """
import gossamer as gs
from gossamer.evaluation.evaluating import write_tree
import xarray as xr, numpy as np
data = gs.simulate.ratings(size_users=30, size_items=30)
writers = {
    "m.nc": gs.ItemMean().fit(data).save,
    "t.csv": lambda path: gs.data.write_table(data, path),
    "t.parquet": lambda path: gs.data.write_table(data, path),
    "tree.nc": lambda path: write_tree(xr.DataTree(xr.Dataset({"x": np.arange(9999)})), path),
}
"""
FULL_DISK = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (500, 500))
for name, write in writers.items():
    try:
        write(name)
    except gs.GossamerError as error:
        print(error)
"""
NAMES = ["m.nc", "t.csv", "t.parquet", "tree.nc"]


def test_a_full_disk_leaves_the_old_files_and_one_error_each(tmp_path):
    for name in NAMES:
        (tmp_path / name).write_text("earlier")
    line = [sys.executable, "-B", "-c", SETUP + FULL_DISK]
    run = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert run.stdout.splitlines() == [f"Cannot write {name}: File too large." for name in NAMES]
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == dict.fromkeys(
        NAMES, "earlier"
    )


def test_a_file_keeps_its_mode_and_a_link_its_target(tmp_path):
    (tmp_path / "t.csv").touch(0o640)
    (tmp_path / "link.csv").symlink_to("t.csv")
    gs.data.write_table(interactions("votes"), tmp_path / "link.csv")
    assert (tmp_path / "link.csv").is_symlink()
    assert (tmp_path / "t.csv").stat().st_mode & 0o777 == 0o640
    assert gs.read(tmp_path / "t.csv").kind == "votes"


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("r.csv", "also an input"),
        ("~/r.csv", "also an input"),
        ("same.csv", "also an input"),
        ("events/more.parquet", "part of the input"),
        ("events", "a folder"),
        ("nowhere/out.csv", "does not exist"),
        ("s3://bucket/out.csv", "is a URL"),
    ],
)
def test_destinations_that_are_refused(tmp_path, monkeypatch, output, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "r.csv").touch()
    (tmp_path / "events").mkdir()
    os.link("r.csv", "same.csv")
    with pytest.raises(GossamerError, match=message):
        check_destination(output, "~/r.csv", "events", None)


COUNTING = """
from pathlib import Path
import gossamer as gs

def count(path):
    for _ in range(40):
        with gs.locked(path):
            for _ in range(2):  # a save within the block does not end the lock
                gs.io.atomic.write_bytes(b"%d" % (int(Path(path).read_text()) + 1), path)
"""


def test_processes_and_threads_take_turns_and_leave_nothing(tmp_path):
    (path := tmp_path / "count").write_text("0")
    line = [sys.executable, "-c", COUNTING + "gs.io; print(flush=True); count('count')"]
    exec(COUNTING, names := {})
    with subprocess.Popen(line, cwd=tmp_path, stdout=subprocess.PIPE) as job:
        job.stdout.readline()
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(names["count"], [path, path]))
    assert path.read_text() == "240"
    assert list(tmp_path.iterdir()) == [path]


def test_the_next_save_clears_up_after_a_killed_one(tmp_path):
    code = "import os, gossamer as gs\nwith gs.io.atomic.writing('m.nc'): os._exit(9)"
    assert subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=False).returncode == 9
    assert os.listdir(tmp_path)
    write_bytes(b"whole", tmp_path / "m.nc")
    assert os.listdir(tmp_path) == ["m.nc"]


def test_long_names_that_begin_alike_are_written_at_once(tmp_path):
    first, second = (tmp_path / ("x" * 250 + end) for end in "ab")
    with writing(first) as one, writing(second) as other:
        one.write(b"a")
        other.write(b"b")
    assert (first.read_text(), second.read_text()) == ("a", "b")


def test_a_denied_folder_is_tried_once(tmp_path, monkeypatch):
    """Windows calls a denied folder writable, so that `tempfile` keeps trying other names."""
    tried = []

    def denied(path, *_):
        tried.append(path)
        assert len(tried) == 1
        raise PermissionError(13, "Permission denied")

    with monkeypatch.context() as patch:
        patch.setattr(os, "open", denied)
        with pytest.raises(GossamerError, match="Permission denied"):
            check_destination(tmp_path / "m.nc")
