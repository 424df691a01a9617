"""Progress of long work, on standard error. rich loads only once there is something to draw."""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gossamer.display import Display

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.1
_LOG_SECONDS = 10.0

_enabled, _announcing = True, False


def show_progress(enabled: bool, *, announce: bool = False) -> None:
    """Turn the progress of long work on or off; it is on by default.

    With `announce`, each piece of work is also named as it starts, however short it is.
    """
    global _enabled, _announcing
    _enabled, _announcing = enabled, enabled and announce


class _State:
    def __init__(self) -> None:
        self.local = threading.local()
        self.lock = threading.Lock()
        self.display: Display | None = None


_state = _State()

if hasattr(os, "register_at_fork"):  # the parent keeps its display, and may have held the lock
    os.register_at_fork(after_in_child=lambda: _State.__init__(_state))


@dataclass(eq=False)
class _Task:
    label: str
    total: int | None
    done: int

    def __str__(self) -> str:
        count = f" {self.done}" + (f"/{self.total}" if self.total else "")
        return self.label + (count if self.done else "")


class _Line:
    """One line for a thread's nested tasks: redrawn on a screen, and seldom repeated in a log."""

    def __init__(self) -> None:
        self.tasks: list[_Task] = []
        self.notebook = "ipykernel" in sys.modules
        terminal = sys.stderr and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self.screen = bool(self.notebook or terminal or _state.display)
        self.due = time.monotonic() + (_QUIET_SECONDS if self.screen else _LOG_SECONDS / 2)

    def draw(self) -> None:
        now = time.monotonic()
        if not _enabled or now < self.due:
            return
        self.due = now + (_REDRAW_SECONDS if self.screen else _LOG_SECONDS)
        text = " > ".join(map(str, self.tasks))
        if not self.screen:
            _log(text)
            return
        from gossamer.display import Notebook, Terminal

        share = next((task.done / task.total for task in self.tasks if task.total), None)
        with _state.lock:
            _state.display = _state.display or (Notebook() if self.notebook else Terminal())
            _state.display.show(self, text, share)

    def erase(self) -> None:
        with _state.lock:
            if _state.display and not _state.display.remove(self):
                _state.display = None


def _log(text: str) -> None:
    if sys.stderr:  # one write, so that the lines of several threads stay whole
        print(text + "\n", end="", file=sys.stderr, flush=True)


def mute_thread() -> None:
    """Show nothing of this thread's tasks, which are parts of one that another thread shows."""
    _state.local.muted = True


@contextmanager
def task(label: str, total: int | None = None, done: int = 0) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each step of a piece of work. Tasks nest."""
    if getattr(_state.local, "muted", False):
        yield lambda: None
        return
    line = _state.local.line = getattr(_state.local, "line", None) or _Line()
    own = _Task(label, total, done)
    if _announcing and not line.tasks:
        _log(f"{label} ...")
    line.tasks.append(own)

    def advance() -> None:
        own.done += 1
        line.draw()

    try:
        yield advance
    finally:
        line.tasks.remove(own)
        if not line.tasks:
            _state.local.line = None
            line.erase()
