"""The manual's examples run, with short training. `make check-docs` also compares their outputs."""

import pytest

from gossamer.estimators import BayesianFit
from gossamer.evaluation import sample_users
from gossamer.io import datasets
from tests import manual
from tests.builders import shorten_blend, shorten_chains

EXTENDING = "contributing"  # its examples add to the tables, so test_extending.py runs them
SAMPLED = "README", "sessions"  # slow pages that need no particular user


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("GOSSAMER_CACHE", str(tmp_path / "cache"))
    return tmp_path


@pytest.mark.parametrize("page", [name for name in manual.PAGES if name != EXTENDING])
def test_examples_run(page, folder, monkeypatch, request):
    shorten_chains(monkeypatch)
    shorten_blend(monkeypatch)
    monkeypatch.setitem(BayesianFit.refine.__kwdefaults__, "max_steps", 50)
    if page in SAMPLED:
        load = datasets.load
        monkeypatch.setattr(datasets, "load", lambda name: sample_users(load(name), 0.1))
    text = manual.PAGES[page].read_text()
    manual.provide_files(text, lambda: request.getfixturevalue("real_data"), one_customer_in=16)
    manual.run_examples(text, page)


@pytest.mark.parametrize(
    ("shown", "printed", "same"),
    [
        ("a  0.41\nb 89%", "a 0.42 b 90%\n", True),
        ("0.00", "-0.01", True),
        ("0.41", "0.43", False),
        ("0.41", "-0.41", False),
        ("0.4", "0.45", False),
        ("89%", "91%", False),
        ("item 22726", "item 22727", False),
        ("sparse 0.41", "dense 0.41", False),
        ("0.41", "0.41 0.41", False),
        ("0.41", "nan", False),
    ],
)
def test_only_spacing_and_rounding_may_differ(shown, printed, same):
    assert manual.agree(shown, printed) is same


def test_a_wrong_output_fails_until_it_is_updated(folder):
    page = folder / "page.md"
    text = "```python\nx = 6\nprint(x)\n```\n```python\nprint(x * 7)\n```\n\n```text\n{}\n```\n"
    page.write_text(text.format(41))
    assert not manual.check(page, update=False)
    assert page.read_text() == text.format(41)
    assert manual.check(page, update=True)
    assert page.read_text() == text.format(42)
    assert manual.check(page, update=False)


@pytest.mark.parametrize("example", ["python\n1 / 0", "console\n$ gossamer info missing.csv"])
def test_an_example_that_breaks_fails_even_in_an_update(folder, example):
    (folder / "page.md").write_text(f"```{example}\n```\n")
    assert not manual.check(folder / "page.md", update=True)
