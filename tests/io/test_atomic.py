"""Every output keeps what was there when it fails."""

import os
import subprocess
import sys

import pytest

import gossamer as gs
from gossamer import GossamerError
from gossamer.io.atomic import check_destination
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
