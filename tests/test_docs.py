"""The manual's examples run, in order, each page in a fresh folder."""

import re
import shlex
import shutil
from pathlib import Path

import pandas as pd
import pytest

from gossamer.cli import main
from gossamer.estimators import BayesianFit
from tests.builders import shorten_blend, shorten_chains

ROOT = Path(__file__).parent.parent
PAGES = {
    path.name: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
BLOCK = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# What a page says, and the file that it then finds in its folder. Nothing is downloaded.
REAL_FILES = {
    'load("vtaiwan")': ("vtaiwan-votes.csv", "polis-votes.csv"),
    'load("movietweetings")': ("movietweetings-ratings.dat",) * 2,
    "movietweetings-movies.dat": ("movietweetings-movies.dat",) * 2,
    "senate-110.csv.gz": ("senate-110.csv.gz",) * 2,
    '"products.csv"': ("products.csv", "online-retail.csv"),
}
EXTENDING = "contributing.md"  # its examples add to the tables, so test_extending.py runs them
SHOWN_CUSTOMER, ONE_CUSTOMER_IN = 12347, 16


def write_orders(real_data):
    """Write a sample of the shop's customers, on which its page runs in seconds."""
    log = pd.concat(map(pd.read_csv, sorted(real_data.glob("timed/online-retail/*.csv.gz"))))
    log[(log["user"] - SHOWN_CUSTOMER) % ONE_CUSTOMER_IN == 0].to_csv("orders.csv", index=False)


@pytest.mark.parametrize(
    "page", [name for name, text in PAGES.items() if BLOCK.search(text) and name != EXTENDING]
)
def test_examples_run(page, tmp_path, monkeypatch, request):
    shorten_chains(monkeypatch)
    shorten_blend(monkeypatch)
    monkeypatch.setitem(BayesianFit.refine.__kwdefaults__, "max_steps", 50)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GOSSAMER_CACHE", str(tmp_path))
    code = "".join(code for _, code in BLOCK.findall(PAGES[page]))
    for mention, (name, source) in REAL_FILES.items():
        if mention in code:
            shutil.copy(request.getfixturevalue("real_data") / "files" / source, name)
    if '"orders.csv"' in code:
        write_orders(request.getfixturevalue("real_data"))
    names = {"__name__": "__main__"}
    for language, code in BLOCK.findall(PAGES[page]):
        if language == "python":
            exec(compile(code, page, "exec"), names)
            continue
        for line in re.findall(r"^\$ gossamer (.*)", code, re.MULTILINE):
            with pytest.raises(SystemExit) as stopped:
                main(shlex.split(line, comments=True))
            assert not stopped.value.code, line
