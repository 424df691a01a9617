"""Every experiment runs in its quick mode, writes a table, and resumes."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

FOLDER = Path(__file__).parents[2] / "experiments"
SCRIPTS = [path.name for path in sorted(FOLDER.glob("*.py")) if '"__main__"' in path.read_text()]
SCRIPTS.remove("klapuri.py")  # it has tests of its own
# Each of their jobs starts a process, so a sample stands for the rest.
SAMPLES = {
    "benchmark.py": ["--only", "^(fold in one|gossamer info)"],
    "scale.py": ["--only", "votes"],
}


def run(script, output):
    line = [sys.executable, FOLDER / script, "--quick", "-o", output, *SAMPLES.get(script, [])]
    result = subprocess.run(line, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result


@pytest.mark.parametrize("script", SCRIPTS)
def test_quick_mode_writes_tables(script, tmp_path):
    if script == "own_model.py":
        pytest.importorskip("implicit")
    run(script, tmp_path)
    tables = [pd.read_csv(path) for path in tmp_path.rglob("*.csv")]
    assert tables
    assert all(len(table) for table in tables)


def test_a_second_run_takes_up_the_finished_steps(tmp_path):
    first, second = run("accuracy.py", tmp_path), run("accuracy.py", tmp_path)
    assert "running" in first.stderr
    assert "running" not in second.stderr
    assert first.stdout == second.stdout
