"""The report, as a library call, as a command, and in a browser."""

import json
import re
import shutil
from base64 import b64decode
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import gossamer as gs
from gossamer.cli import main
from gossamer.report.answers import calibration
from gossamer.report.section import Section
from tests.builders import clustered, interactions, shorten_chains

MARKUP = "<b>$\\x$&\x01"
TITLE = "</title><script>document.title = 'changed'</script>"
QUIET = "--disable-quic --disable-background-networking --disable-component-update --disable-sync"


def command(*words):
    with pytest.raises(SystemExit) as stopped:
        main([str(word) for word in words])
    return stopped.value.code


def plotted_text(html):
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]+)"', html)
    roots = [ElementTree.fromstring(b64decode(image)) for image in images]
    return [text for root in roots for text in root.itertext()]


@pytest.fixture(scope="module", autouse=True)
def short_chains():
    with pytest.MonkeyPatch.context() as monkeypatch:
        shorten_chains(monkeypatch)
        yield


@pytest.fixture
def undrawn(monkeypatch):
    """Figures are made, but not laid out as images, which is half of a small report's time."""
    monkeypatch.setattr("gossamer.report.section._panels", lambda figure: [])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The command's output, for votes whose ids and titles hold markup."""
    folder = tmp_path_factory.mktemp("report")
    frame = clustered("votes", users=400, density=0.4)
    frame["item"] = MARKUP + frame["item"].astype(str)
    frame.to_csv(folder / "votes.csv", index=False)
    titled = frame["item"].unique()[::2]
    titles = pd.DataFrame({"item": titled, "title": "<img src=missing.png> 計程車"})
    titles.to_csv(folder / "titles.csv", index=False)
    options = "--labels", folder / "titles.csv", "--save", folder / "kept", "--title", TITLE
    assert not command("report", folder / "votes.csv", "-o", folder / "page.html", *options)
    return folder


def test_every_question_has_a_plot_and_an_answer_from_the_results(folder):
    kept = json.loads((folder / "kept/results.json").read_text())
    sections = (folder / "page.html").read_text(encoding="utf-8").split("<section")[1:]
    assert len(sections) == len(kept["answers"]) == 8
    assert all('<img src="data:' in section for section in sections)
    assert not any(answer["missing"] for answer in kept["answers"])
    assert f"{kept['scores'][0]['error']:.4f}" in " ".join(kept["answers"][2]["sentences"])
    assert f"{kept['forecast']['items']['mean']:,.0f} items" in kept["answers"][6]["sentences"][0]
    assert 0 < kept["fit_seconds"] < kept["seconds"]


def test_ids_and_titles_stay_text_in_the_plots(folder):
    texts = plotted_text((folder / "page.html").read_text(encoding="utf-8"))
    assert any(text.startswith("<b>$\\x$&") for text in texts)
    assert any("<img src=missing.png>" in text for text in texts)
    assert not any(re.fullmatch(r"u\d+", text) for text in texts)  # no user's id


def test_the_fits_and_the_arviz_data_are_kept(folder):
    fit = gs.load(folder / "kept/fits/VBPCA.nc")
    assert len(fit.recommend(fit.users[:1], n=3)) == 3
    for name in ("posterior", "degree_check", "upvote_check"):
        with xr.open_datatree(folder / f"kept/{name}.nc") as tree:
            assert {"posterior_predictive", "observed_data"} <= set(tree.children)


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not on PATH")
def test_a_browser_shows_markup_as_text_and_requests_nothing(folder):
    playwright = pytest.importorskip("playwright.sync_api")
    address, requests, complaints = (folder / "page.html").as_uri(), [], []
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=QUIET.split()
        )
        # Without the page's own policy, which would hide an attempt to load something.
        page = browser.new_page(bypass_csp=True)
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(address)
        page.click("summary")
        assert page.title() == page.inner_text("h1") == TITLE
        assert page.locator("script, b, img:not([src^='data:'])").count() == 0
        assert "<b>$\\x$&" in page.inner_text("details")
        assert "<img src=missing.png>" in page.inner_text("details")
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            widths = page.evaluate("[...document.images].map(i => i.naturalWidth && i.width)")
            assert len(widths) >= 14
            assert min(widths) >= 300
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert complaints == []


@pytest.mark.parametrize("kind", ["ratings", "counts"])
def test_other_kinds_get_every_answer(kind):
    models = [gs.VBPCA(rank=3)] if kind == "ratings" else [gs.SparseNMF(rank=2), gs.Popularity()]
    result = gs.report.report(interactions(kind, users=400), models=models)
    assert [section.missing for section in result.sections] == [[]] * 7
    assert all(section.plots for section in result.sections)
    # The data is close to what each model assumes.
    assert re.match("Yes|Roughly", result.sections[3].gist)


@pytest.mark.usefixtures("undrawn")
def test_a_table_is_not_asked_about_its_graph():
    rng = np.random.default_rng(0)
    cells = (rng.normal(size=(120, 1)) + rng.normal(0, 0.5, (120, 3))) * [1, 10, 1000]
    summary, *others = gs.report.report(gs.Interactions.from_matrix(cells)).sections
    assert summary.gist == "A table of 120 rows and 3 columns, with 0.0% of its cells empty."
    assert [(bool(part.plots), part.missing) for part in others] == [(True, [])] * 3


@pytest.mark.parametrize(("sharpening", "verdict"), [(1, "Yes"), (3, "No")])
def test_overconfidence_is_named(sharpening, verdict):
    rng, section = np.random.default_rng(0), Section("")
    odds = rng.normal(size=20_000)
    votes = np.sign(odds + rng.logistic(size=len(odds)))
    output = pd.DataFrame({"value": votes, "probability": 1 / (1 + np.exp(-sharpening * odds))})
    calibration._votes(section, "model", output)
    assert section.gist.startswith(f"{verdict}:")


def test_a_tiny_file_says_what_is_missing_and_why(tmp_path):
    result = gs.report.report([("ann", "a", 1), ("ann", "b", -1), ("bob", "a", 1), ("cy", "c", 1)])
    assert result.sections[0].gist.startswith("4 votes")
    for section in result.sections[2:6]:
        assert "could not be computed. There is too little data" in section.gist
    assert "needs at least 60 users" in result.html
    result.save_results(tmp_path)
    assert json.loads((tmp_path / "results.json").read_text())["fit_seconds"] == 0


@pytest.mark.usefixtures("undrawn")
def test_all_upvotes_say_what_is_missing_and_why():
    data = gs.Interactions.from_frame(clustered("votes").assign(value=1), kind="votes")
    sections = gs.report.report(data, models=[gs.VBPCA(1), gs.ItemMean()]).sections
    lacking = [at for at, section in enumerate(sections) if section.missing]
    assert lacking == [2, 3, 5, 7]
    assert all("vote is an upvote" in sections[at].gist for at in lacking)


def test_mistakes_are_errors_and_not_gaps_in_the_page(tmp_path, monkeypatch):
    data = interactions("votes")
    with pytest.raises(gs.GossamerError, match="ids do not match"):
        gs.report.report(data, labels={"other": "title"})
    with pytest.raises(gs.GossamerError, match="protocol must be"):
        gs.report.report(data, protocol="none")
    monkeypatch.chdir(tmp_path)
    clustered("votes").to_csv("scores.csv", index=False)
    assert "also an input" in command("report", "scores.csv", "-o", "scores.csv")
    assert "also an input" in command("report", "scores.csv", "--save", ".")
    assert [path.name for path in Path().iterdir()] == ["scores.csv"]


@pytest.mark.usefixtures("undrawn")
def test_the_demo_ends_with_its_page(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(gs.simulate, "votes", lambda seed: interactions("votes", users=9, items=9))
    assert not command("demo", "-o", tmp_path / "demo")
    page = tmp_path / "demo/report.html"
    assert str(page) in capsys.readouterr().err.splitlines()[-1]
    assert "<h1>Simulated votes</h1>" in page.read_text(encoding="utf-8")


def test_notebooks_show_names_as_text():
    evaluation = gs.evaluation.evaluate(interactions("votes"), {"<i>": gs.ItemMean()})
    for shown in (evaluation._repr_html_(), evaluation.comparison._repr_html_()):
        assert "&lt;i&gt;" in shown
        assert "<i>" not in shown
        assert f"{evaluation.comparison.table['error'].round(4).iloc[0]}" in shown
