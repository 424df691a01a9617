"""The experiment of Klapuri et al., in its quick mode, on a file like the Reddit dump."""

import numpy as np
import pandas as pd
import pytest

from tests.builders import clustered


def run(run_quickly, folder, *options):
    run_quickly("papers.klapuri", folder / "dump.tsv", "-o", folder / "serial", *options)
    return pd.read_csv(folder / "serial/dump_small_steps.csv")


@pytest.fixture(scope="module")
def first(tmp_path_factory, run_quickly):
    folder, frame = tmp_path_factory.mktemp("klapuri"), clustered("votes", density=0.5)
    frame["item"] = "t3_" + frame["item"].astype(str)
    frame.insert(2, "subreddit", "t5_6")
    frame.to_csv(folder / "dump.tsv", sep="\t", header=False, index=False)
    return folder, frame, run(run_quickly, folder)


def test_it_writes_the_tables_and_the_figures(first):
    folder, frame, steps = first
    full = pd.read_csv(folder / "serial/dump_table_1.csv").set_index("set").loc["full"]
    assert full["edges"] == len(frame)
    assert full["share_up"] == pytest.approx((frame["value"] > 0).mean())
    votes = steps.groupby("step")["votes"].first()
    np.testing.assert_allclose(votes / votes[0], 0.9**votes.index, atol=0.03)
    written = {path.name for path in (folder / "serial").iterdir()}
    assert {"dump_table_4.csv", "dump_figure_2.png", "dump_figure_3.png", "leads.csv"} <= written


def test_the_full_matrix_predicts_as_the_sparse_knn_does(first):
    errors = first[2].pivot(index="step", columns="model", values="error")
    np.testing.assert_allclose(errors["k-NN, full matrix"], errors["k-NN"], atol=0.005)


def test_it_resumes_on_workers_with_the_same_results(first, run_quickly, capsys, monkeypatch):
    monkeypatch.setattr("experiments.harness.Experiment.figure", lambda *_: None)
    folder, _, steps = first
    for path in sorted((folder / "serial/steps").iterdir())[:4]:
        path.unlink()
    again = run(run_quickly, folder, "--workers", "1")
    assert capsys.readouterr().err.count("running") == 4
    pd.testing.assert_series_equal(again["error"], steps["error"])
