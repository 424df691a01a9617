"""Progress of long work, on standard error."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 1.0
_REDRAW_SECONDS = 0.1
_LOG_SECONDS = 10.0

_enabled, _announcing = True, False
_open = threading.local()


def show_progress(enabled: bool, *, announce: bool = False) -> None:
    """Turn the progress of long work on or off; it is on by default.

    With `announce`, each piece of work is also named as it starts, however short it is.
    """
    global _enabled, _announcing
    _enabled, _announcing = enabled, enabled and announce


class _Line:
    """One line for a thread's nested tasks: redrawn on a screen, and seldom repeated in a log."""

    def __init__(self) -> None:
        self.parts: list[str] = []
        self.screen = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self.due = time.monotonic() + (_QUIET_SECONDS if self.screen else _LOG_SECONDS / 2)
        self.width = 0

    def draw(self) -> None:
        now = time.monotonic()
        if not _enabled or now < self.due:
            return
        text = " > ".join(self.parts)
        if self.screen:
            text = text[:79].ljust(self.width)
            self.width = len(text)
        print(text, end="\r" if self.screen else "\n", file=sys.stderr, flush=True)
        self.due = now + (_REDRAW_SECONDS if self.screen else _LOG_SECONDS)

    def erase(self) -> None:
        if self.width:
            print(" " * self.width, end="\r", file=sys.stderr, flush=True)


@contextmanager
def task(label: str, total: int | None = None, done: int = 0) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each step of a piece of work. Tasks nest."""
    line = _open.line = getattr(_open, "line", None) or _Line()
    depth = len(line.parts)
    line.parts.append(label)
    if _announcing and not depth:
        print(f"{label} ...", file=sys.stderr, flush=True)

    def advance() -> None:
        nonlocal done
        done += 1
        line.parts[depth : depth + 1] = [f"{label} {done}" + (f"/{total}" if total else "")]
        line.draw()

    try:
        yield advance
    finally:
        del line.parts[depth:]
        if not depth:
            line.erase()
            _open.line = None
