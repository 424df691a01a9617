"""Every experiment runs in its quick mode, writes a table, and resumes."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

ROOT = Path(__file__).parents[2]
FILES = sorted(ROOT.glob("experiments/*/*.py"))
SCRIPTS = [f"{path.parent.name}.{path.stem}" for path in FILES if '"__main__"' in path.read_text()]
SCRIPTS.remove("papers.klapuri")  # it has tests of its own
# A sample of their jobs stands for the rest.
SAMPLES = {
    "benchmarks.benchmark": ["--only", "^(fold in one|gossamer info)"],
    "benchmarks.timed": ["--parts", "ratings", "forecast"],
    "benchmarks.survey": ["--jobs", "later values", "lists", "tables", "best guesses"],
    "benchmarks.scale": ["--only", "votes"],
}


@pytest.mark.parametrize("script", SCRIPTS)
def test_quick_mode_writes_tables(script, tmp_path, run_quickly):
    if script == "extensions.own_model":
        pytest.importorskip("implicit")
    run_quickly(script, "-o", tmp_path, *SAMPLES.get(script, []))
    tables = [pd.read_csv(path) for path in tmp_path.rglob("*.csv")]
    assert tables
    assert all(len(table) for table in tables)


def test_a_second_run_takes_up_the_finished_steps(tmp_path):
    script = "experiments.benchmarks.benchmark"
    line = [sys.executable, "-m", script, "--quick", "--only", "^split", "-o", tmp_path]
    first, second = (
        subprocess.run(line, cwd=ROOT, capture_output=True, text=True, check=True) for _ in range(2)
    )
    assert "running" in first.stderr
    assert "running" not in second.stderr
    assert first.stdout == second.stdout
