"""Each command, as a user types it."""

import io
import json
import shlex
import subprocess
import sys
from functools import partial

import pandas as pd
import pytest
import xarray as xr

import gossamer as gs
from gossamer.cli import main
from tests.builders import clustered, shorten_blend, shorten_chains


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    clustered("votes").to_csv("votes.csv", index=False)
    clustered("counts").rename(columns={"value": "plays"}).to_csv("plays.csv", index=False)

    def run(line):
        """Return the output, or the message of a failure."""
        with pytest.raises(SystemExit) as stopped:
            main(shlex.split(line))
        captured = capsys.readouterr()
        run.said = captured.err
        return stopped.value.code or captured.out

    return run


def table(text):
    return pd.read_csv(io.StringIO(text))


def test_evaluate_prints_a_table_and_keeps_the_results(run, tmp_path):
    printed = run("evaluate votes.csv -o out")
    assert "votes" in run.said
    kept = json.loads((tmp_path / "out/results.json").read_text())
    for row in kept["scores"]:
        assert f"{row['error']:.4f}" in printed
    assert kept["degree_check"]["verdict"] in printed
    assert pd.read_csv("out/scores.csv")["model"].tolist() == [
        row["model"] for row in kept["scores"]
    ]
    with xr.open_datatree("out/degree_check.nc") as tree:
        assert {"posterior_predictive", "observed_data"} <= set(tree.children)
    assert (tmp_path / "out/degree_check.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_ranks_implicit_data_under_either_protocol(run):
    result = json.loads(run("evaluate plays.csv --protocol per-user -n 5 --json"))
    assert (result["protocol"], result["metric"]) == ("per-user", "ndcg")
    assert "Blend" in [row["model"] for row in result["scores"][:3]]


def test_the_demo_beats_its_baselines(run, monkeypatch):
    shorten_chains(monkeypatch)
    smaller = partial(gs.simulate.votes, size_users=100, size_items=100)
    monkeypatch.setattr(gs.simulate, "votes", smaller)
    assert json.loads(run("demo --json"))["scores"][0]["model"] in ("VBPCA", "Blend")


def test_info_shows_the_tables(run):
    frame = clustered("votes")
    assert f"{(frame['value'] > 0).mean():.4f}" in run("info votes.csv")
    summary = json.loads(run("info votes.csv --user item --item user --json"))
    assert summary["users"] == frame["item"].nunique()


@pytest.mark.parametrize(
    "fit", ["votes.csv --rank 3", "plays.csv --rank 4 --k 9", "votes.csv --model knn"]
)
def test_a_saved_model_serves_as_the_library_does(run, fit):
    run(f"fit {fit} -o model.nc")
    model, source = gs.load("model.nc"), fit.split()[0]
    clustered("votes")[:9].assign(user="=new", value=1).to_csv("history.csv", index=False)
    answers = {
        f"predict model.nc {source}": model.predict(source),
        "recommend model.nc u3 u1 -n 2": model.recommend(["u3", "u1"], 2),
        "similar model.nc 17 -n 3": model.similar_items(17, 3),
    }
    for line, expected in answers.items():
        pd.testing.assert_frame_equal(table(run(line)), expected, check_dtype=False)
    listed = json.loads(run("recommend model.nc --history history.csv --json"))
    assert [row["item"] for row in listed] == model.fold_in("history.csv").recommend()[
        "item"
    ].tolist()
    assert table(run("recommend model.nc --history history.csv"))["user"][0] == "'=new"


def test_candidates_and_an_empty_history_come_from_files(run, tmp_path):
    run("fit plays.csv --model nmf --rank 4 -o model.nc")
    (tmp_path / "some.csv").write_text("item\n7\n27\n")
    (tmp_path / "none.csv").write_text("user,item,plays\n")
    listed = table(run("recommend model.nc --history none.csv --candidates some.csv"))
    assert sorted(listed["item"]) == [7, 27]


def test_both_kinds_of_list_take_candidates_and_a_cap(run, tmp_path):
    run("fit plays.csv --model nmf --rank 4 -o model.nc")
    (tmp_path / "items.csv").write_text("item,genre,year\n7,a,1\n27,a,2\n37,b,3\n47,b,4\n57,c,5\n")
    (tmp_path / "gone.csv").write_text("item\n57\n")
    options = "--candidates items.csv --exclude gone.csv --item-covariates items.csv --cap genre=1"
    for line, column in ("recommend model.nc x", "item"), ("similar model.nc 17", "similar_item"):
        assert sorted(table(run(f"{line} {options}"))[column] > 30) == [False, True]
        assert "--item-covariates" in run(f"{line} --cap genre=1")
        assert "genre=2" in run(f"{line} --cap genre")


def test_lists_take_exclusions_pairs_and_titles(run, tmp_path):
    run("fit plays.csv --model nmf --rank 4 -o model.nc")
    run("recommend model.nc u1 stranger -n 2 -o shown.csv")
    shown = pd.read_csv("shown.csv")
    assert shown["known_user"].tolist() == [True, True, False, False]
    longer = table(run("recommend model.nc u1 stranger -n 4"))
    following = table(run("recommend model.nc u1 stranger -n 2 --exclude shown.csv"))
    assert following["item"].tolist() == longer[longer["rank"] > 2]["item"].tolist()
    assert table(run("recommend model.nc --candidates shown.csv"))["item"].equals(shown["item"])

    first, second = shown["item"][:2]
    (tmp_path / "titles.csv").write_text(f"item,year,title\n{first},1999,Emma\n")
    titled = table(run("recommend model.nc u1 -n 2 --labels titles.csv"))
    assert titled["title"].tolist() == ["Emma", str(second)]
    similar = table(run(f"similar model.nc {first} {second} -n 99 --labels titles.csv"))
    assert (similar["title"] == "Emma").equals(similar["item"] == first)
    assert (similar["similar_title"] == "Emma").equals(similar["similar_item"] == first)
    (tmp_path / "other.csv").write_text("item,title\nx,Emma\n")
    assert "ids do not match" in run("similar model.nc --labels other.csv")


def test_a_history_adds_to_a_known_users_unless_it_replaces_it(run, tmp_path):
    run("fit plays.csv --model popularity -o model.nc")
    before = table(run("recommend model.nc u1 -n 99"))
    (tmp_path / "more.csv").write_text(f"user,item,plays\nu1,{before['item'][0]},1\n")
    line = "recommend model.nc --history more.csv -n 99"
    assert table(run(line))["item"].tolist() == before["item"][1:].tolist()
    assert len(table(run(f"{line} --replace"))) == len(gs.load("model.nc").items) - 1
    assert "needs a --history" in run("recommend model.nc --replace")


def test_split_writes_either_protocol(run):
    run("split votes.csv -o parts --seed 3")
    split = gs.evaluation.LookupHeldout().split(gs.read("votes.csv"), 3)
    for name in ("train", "lookup", "heldout"):
        assert gs.read(f"parts/{name}.csv").to_frame().equals(getattr(split, name).to_frame())
    assert pd.read_csv("parts/candidates.csv")["item"].tolist() == list(split.candidates)
    rows = json.loads(
        run("split votes.csv -o core --protocol per-user --min-user-degree 10 --json")
    )["rows"]
    assert sum(rows.values()) == len(gs.evaluation.k_core(gs.read("votes.csv"), 10, 1))


def test_a_simulated_graph_is_found_sparse_and_growing(run, tmp_path):
    run("simulate --sigma-items 0.6 --size-users 80 --size-items 80 -o graph.parquet")
    assert (
        json.loads(run("sparsity graph.parquet --json --plot a.png"))["items"]["verdict"]
        == "sparse"
    )
    grown = json.loads(run("forecast graph.parquet --user-growth 4 --json --plot b.svg"))
    assert grown["items"]["mean"] / gs.read("graph.parquet").n_items == pytest.approx(
        4**0.6, rel=0.15
    )
    assert (tmp_path / "a.png").exists()


@pytest.mark.parametrize(
    ("content", "line", "cause"),
    [
        ("", "evaluate missing.csv", "missing.csv"),
        ("user,item,vote\n", "evaluate bad.csv", "no rows"),
        ("user,item,rating\n1,2,3\n1,3,good\n", "evaluate bad.csv", "good"),
        ("user,item,rating\n1,2,3\n1,3,NaN\n", "evaluate bad.csv", "NaN"),
        ("user,item,count\n1,2,3\n1,3,-4\n", "evaluate bad.csv", "negative"),
        ("user,item\n1,2\n", "evaluate bad.csv", "too little data"),
        ("", "predict votes.csv votes.csv", "not a Gossamer model"),
        ("", "fit votes.csv -o votes.csv", "also an input"),
        ("", "fit votes.csv -o nowhere/model.nc", "does not exist"),
        ("", "fit votes.csv --k 3 -o model.nc", "--k does not apply"),
        ("", "evaluate votes.csv -o plays.csv", "is a file"),
    ],
)
def test_bad_input_gets_one_message(run, tmp_path, content, line, cause):
    (tmp_path / "bad.csv").write_text(content)
    message = run(line)
    assert message.startswith("Error: ")
    assert cause in message


def test_another_process_gives_identical_results_without_torch(run):
    script = """
import sys
from gossamer.cli import main
for line in sys.argv[2:]:
    try:
        main(line.split())
    except SystemExit as stopped:
        assert not stopped.code, stopped
assert not set(sys.argv[1].split()) & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, "numpy pandas", "--help"], check=True)
    run("fit votes.csv -o model.nc")
    lines = "recommend model.nc -o there.csv", "predict model.nc votes.csv", "fit plays.csv -o b.nc"
    unused = "scipy.optimize scipy.cluster"
    for _ in range(2):  # the first may compile
        done = subprocess.run([sys.executable, "-c", script, unused, lines[0]], capture_output=True)
    assert not done.returncode, done.stderr
    heavy = "torch pyro arviz matplotlib"
    subprocess.run([sys.executable, "-c", script, heavy, *lines], check=True, capture_output=True)
    run("recommend model.nc -o here.csv")
    assert pd.read_csv("here.csv").equals(pd.read_csv("there.csv"))


def test_a_model_remembers_the_flags(run):
    votes = clustered("votes").set_axis(["who", "what", "q"], axis=1)
    votes.assign(q=votes["q"].map({1: 2, -1: 1}))[["q", "what", "who"]].to_csv("survey.csv")
    assert "--codes 1=up,2=down" in run("info survey.csv --user who --item what")
    run("fit survey.csv --user who --item what --codes 2=up,1=down --model knn -o m.nc")
    predicted = table(run("predict m.nc survey.csv --history survey.csv"))
    assert predicted["known_item"].all()
    assert predicted["mean"].corr(votes["q"]) > 0.3


def test_flags_for_weights_and_for_no_value(run, tmp_path):
    (tmp_path / "log.csv").write_text("user,item,event,price\na,x,view,3.5\na,x,add to cart,9\n")
    assert "(from 4 to 4)" in run("info log.csv --weights 'view=1,add to cart=3'")
    assert "binary" in run("info log.csv --no-value")
    assert "takes pairs" in run("info log.csv --weights view")


def test_split_leaves_no_mixture_of_two_splits(run, tmp_path):
    run("split votes.csv -o parts")
    before = {path: path.read_bytes() for path in (tmp_path / "parts").iterdir()}
    for other in ("--protocol per-user", "--format parquet"):
        assert "lookup.csv" in run(f"split votes.csv {other} -o parts")
    assert {path: path.read_bytes() for path in (tmp_path / "parts").iterdir()} == before
    assert "train.csv" in run("split votes.csv --seed 1 -o parts")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.csv -o s3://bucket/m.nc", "is a URL"),
        ("evaluate absent.csv -o s3://bucket/out", "is a URL"),
        ("recommend absent.nc -o top.xlsx", "must end in"),
        ("sparsity absent.csv --plot plot.bmp", "A plot is"),
        ("predict m.nc - --history -", "Only one file"),
    ],
)
def test_outputs_are_checked_before_any_work(run, line, message):
    assert message in run(line)


def test_compile_uses_every_model(run, monkeypatch):
    shorten_blend(monkeypatch)
    assert "compiled" in run("compile")
