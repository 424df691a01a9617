"""Run the manual's pages with default settings, and compare what they print with what they show.

A page's `python` blocks run in order, and so do the `$ gossamer` lines of its `console` blocks. A
`text` block that directly follows one is what it prints. Nothing is downloaded: the files that a
reader gets from their publishers come from the folder that GOSSAMER_DATA names.
"""

import argparse
import difflib
import io
import os
import re
import shlex
import shutil
import sys
import tempfile
import time
import traceback
from contextlib import chdir, redirect_stdout
from decimal import Decimal
from pathlib import Path

import pandas as pd

from experiments.harness import in_fresh_process
from gossamer.cli import main as gossamer

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = re.compile(
    r"^```(?P<language>python|console)\n(?P<code>(?:(?!```).*\n)*)```\n"
    r"(?:\n```text\n(?P<shown>(?:(?!```).*\n)*)```\n)?",
    re.MULTILINE,
)
PAGES = {
    path.stem: path
    for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if EXAMPLE.search(path.read_text())
}
# What a page says, the file that a reader then has, and its copy among the real data.
DOWNLOADS = [
    ('load("vtaiwan")', "cache/vtaiwan-votes.csv", "polis-votes.csv"),
    ('load("movietweetings")', "cache/movietweetings-ratings.dat", "movietweetings-ratings.dat"),
    ('"movietweetings-titles"', "cache/movietweetings-movies.dat", "movietweetings-movies.dat"),
    ("voteview.com/static/data/out/votes/S110_votes.csv", "S110_votes.csv", "senate-110.csv.gz"),
    ('to_csv("products.csv"', "products.csv", "online-retail.csv"),
]
SHOWN_CUSTOMER = 12347
# A number with decimals, or a percentage. Ids and counts are not rounded.
ROUNDED = re.compile(r"(-?\d+\.\d+|\d+(?=%))")


def provide_files(text, real_data, one_customer_in=1):
    """Put the files that a page tells its reader to get into the working folder.

    `real_data` returns their folder, and is called only if the page needs it.
    """
    Path("cache").mkdir()
    for mention, name, source in DOWNLOADS:
        if mention in text:
            shutil.copy(real_data() / "files" / source, name)
    if 'to_csv("orders.csv"' in text:
        parts = [real_data() / f"timed/online-retail/{part}.csv.gz" for part in ("train", "test")]
        log = pd.concat(map(pd.read_csv, parts))
        log = log[(log["user"] - SHOWN_CUSTOMER) % one_customer_in == 0]
        log["time"] = pd.to_datetime(log["time"], unit="s")
        log.to_csv("orders.csv", header=["CustomerID", "StockCode", "InvoiceDate"], index=False)


def run_examples(text, name):
    """Run a page's examples in the working folder, and return what each printed."""
    names, outputs = {"__name__": "__main__"}, []
    for example in EXAMPLE.finditer(text):
        with redirect_stdout(io.StringIO()) as printed:
            if example["language"] == "python":
                lines_before = "\n" * text.count("\n", 0, example.start("code"))
                exec(compile(lines_before + example["code"], name, "exec"), names)
            else:
                for line in re.findall(r"^\$ gossamer (.*)", example["code"], re.MULTILINE):
                    run_command(line)
        outputs.append("".join(f"{line.rstrip()}\n" for line in printed.getvalue().splitlines()))
    return outputs


def run_command(line):
    try:
        gossamer(shlex.split(line, comments=True))
    except SystemExit as stopped:
        if stopped.code:
            raise RuntimeError(f"`gossamer {line}` exited with {stopped.code}") from None


def agree(shown, printed, units=1):
    """Say whether two outputs differ only in spacing, and by `units` in a rounded last digit."""
    ours, theirs = ROUNDED.split(shown), ROUNDED.split(printed)
    if [words.split() for words in ours[::2]] != [words.split() for words in theirs[::2]]:
        return False
    for one, other in zip(map(Decimal, ours[1::2]), map(Decimal, theirs[1::2]), strict=True):
        last_digit = min(one.as_tuple().exponent, other.as_tuple().exponent)
        if abs(one - other) > Decimal(units).scaleb(last_digit):
            return False
    return True


def real_data():
    if not os.environ.get("GOSSAMER_DATA"):
        raise RuntimeError("This page needs the real data sets: set GOSSAMER_DATA.")
    return Path(os.environ["GOSSAMER_DATA"])


def check(page, update):
    """Run a page, print how its outputs differ, and return whether the page is now true."""
    text = page.read_text()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        os.environ["GOSSAMER_CACHE"] = str(Path(folder, "cache"))
        try:
            provide_files(text, real_data)
            outputs = run_examples(text, str(page))
        except Exception:
            traceback.print_exc()
            return False
        if update:
            for picture in Path().glob("*.png"):
                if f"(images/{picture})" in text:
                    shutil.copy(picture, page.parent / "images")
    stale = [
        (example, printed)
        for example, printed in zip(EXAMPLE.finditer(text), outputs, strict=True)
        if example["shown"] is not None and not agree(example["shown"], printed, 0 if update else 1)
    ]
    for example, printed in stale:
        line = text.count("\n", 0, example.start("shown")) + 1
        sides = example["shown"].splitlines(True), printed.splitlines(True)
        sys.stdout.writelines(difflib.unified_diff(*sides, f"{page.name}:{line}", "printed"))
    if update and stale:
        for example, printed in reversed(stale):
            text = text[: example.start("shown")] + printed + text[example.end("shown") :]
        page.write_text(text)
        print(f"Rewrote {page.name}. Reread the sentences that quote these outputs.")
    return update or not stale


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", help="such as tables or docs/tables.md; by default all")
    parser.add_argument("--update", action="store_true", help="rewrite the outputs and pictures")
    arguments = parser.parse_args()
    names = [Path(page).stem for page in arguments.pages] or list(PAGES)
    if unknown := [name for name in names if name not in PAGES]:
        parser.error(f"no examples in {', '.join(unknown)}; choose from {', '.join(PAGES)}")
    if os.environ.get("GOSSAMER_DATA"):  # each page runs in a folder of its own
        os.environ["GOSSAMER_DATA"] = str(real_data().resolve())
    failed = []
    for name in names:
        started = time.perf_counter()
        passed = in_fresh_process(check, PAGES[name], arguments.update)
        print(f"{name}: {'ok' if passed else 'FAILED'} ({time.perf_counter() - started:.0f} s)")
        sys.stdout.flush()
        if not passed:
            failed.append(name)
    if failed:
        sys.exit(f"These pages fail, or print what they do not show: {' '.join(failed)}")


if __name__ == "__main__":
    main()
