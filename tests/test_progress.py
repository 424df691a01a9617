"""What progress looks like in a log, in a terminal and in a notebook."""

import io
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from gossamer import progress, threads
from gossamer.progress import show_progress, task

ERASE = "\x1b[2K"


class Screen(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")
    yield clock
    show_progress(True)


def terminal(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Screen())
    return sys.stderr


def work(clock, label, steps, seconds=1.0):
    with task(label, steps) as advance:
        for _ in range(steps):
            clock.now += seconds
            advance()


def test_a_log_gets_a_plain_line_now_and_then(clock, capsys):
    with task("fit"):
        work(clock, "sweep", 30)
    assert capsys.readouterr() == ("", "".join(f"fit > sweep {n}/30\n" for n in (5, 15, 25)))


def test_a_terminal_that_cannot_redraw_is_a_log(clock, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    screen = terminal(monkeypatch)
    work(clock, "sweep", 6)
    assert screen.getvalue() == "sweep 5/6\n"


def test_the_first_second_is_quiet_and_so_is_progress_turned_off(clock, monkeypatch):
    screen = terminal(monkeypatch)
    work(clock, "short", 9, seconds=0.1)
    show_progress(False, announce=True)
    work(clock, "long", 30)
    assert not screen.getvalue()


def test_only_the_outer_task_is_announced(clock, capsys):
    show_progress(True, announce=True)
    with task("report"):
        work(clock, "sweep", 1)
    assert capsys.readouterr().err == "report ...\n"


def test_the_parts_of_a_task_on_other_threads_are_not_announced(clock, capsys, monkeypatch):
    monkeypatch.setattr(threads, "thread_count", lambda: 2)
    show_progress(True, announce=True)
    together = threading.Barrier(2, timeout=60)

    def part(_):
        work(clock, "neighbours", 1)
        together.wait()

    with task("blend"):
        threads.each(part, range(2))
    assert capsys.readouterr().err == "blend ...\n"


def test_labels_are_text_and_a_failure_restores_the_terminal(clock, monkeypatch, capsys):
    screen = terminal(monkeypatch)

    def interrupted():
        with task("[bold]a[/b] :smile: {x}"):
            work(clock, "sweep", 2)
            print("a result")
            print("a [red]warning", file=sys.stderr)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert "[bold]a[/b] :smile: {x} > sweep 2/2" in screen.getvalue()
    assert f"{ERASE}a [red]warning\n" in screen.getvalue()
    assert screen.getvalue().endswith(ERASE)
    assert sys.stderr is screen
    assert capsys.readouterr().out == "a result\n"


def test_a_long_label_stays_on_one_row(clock, monkeypatch):
    screen = terminal(monkeypatch)
    work(clock, "word " * 40, 1)
    assert len(re.findall("word", screen.getvalue().split(ERASE)[-2])) in range(5, 17)


def test_threads_have_a_row_each(clock, monkeypatch):
    screen, together = terminal(monkeypatch), threading.Barrier(3, timeout=60)

    def job(label):
        with task(label):
            work(clock, "sweep", 1)
            together.wait()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(job, "abc"))
    frames = [re.findall(r"(\w) > sweep 1/1", frame) for frame in screen.getvalue().split(ERASE)]
    assert ["a", "b", "c"] in map(sorted, frames)
    assert sys.stderr is screen


def test_a_notebook_updates_one_output_and_empties_it(clock, monkeypatch, capsys):
    shown = []
    output = SimpleNamespace(update=lambda value, **_: shown.append(value))
    outputs = [output]
    monkeypatch.setitem(sys.modules, "ipykernel", SimpleNamespace())
    ipython = SimpleNamespace(display=lambda *_, **__: outputs.pop())
    monkeypatch.setitem(sys.modules, "IPython.display", ipython)
    work(clock, "<b>", 2)
    assert "&lt;b&gt; 2/2" in shown[1]._repr_mimebundle_(None, None)["text/html"]
    assert shown[2:] == [{"text/plain": ""}]
    assert capsys.readouterr() == ("", "")


def test_short_work_does_not_load_rich():
    script = """
import sys
from gossamer import progress
sys.stderr.isatty, progress._QUIET_SECONDS = lambda: True, 1e9
with progress.task("sweep") as advance:
    advance()
assert "rich" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
