"""Drawing rows of progress with rich, in a terminal or a notebook."""

from abc import ABC, abstractmethod

from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text


class Display(ABC):
    """A row for each owner: its text, and a bar if the share that is done is known."""

    def __init__(self) -> None:
        self._rows: dict[object, tuple[str, float | None]] = {}

    def show(self, owner: object, text: str, share: float | None) -> None:
        self._rows[owner] = text, share
        self._draw(self._table())

    def remove(self, owner: object) -> bool:
        """Take a row away, and return whether any is left. With the last, the display closes."""
        if self._rows.pop(owner, None) and self._rows:
            self._draw(self._table())
        if not self._rows:
            self._close()
        return bool(self._rows)

    def _table(self) -> Table:
        table = Table.grid(padding=(0, 1))
        for text, share in self._rows.values():
            bar = None if share is None else ProgressBar(1, share, width=20)
            table.add_row(bar, Text(text, no_wrap=True, overflow="ellipsis"))
        return table

    @abstractmethod
    def _draw(self, table: Table) -> None: ...

    @abstractmethod
    def _close(self) -> None: ...


class Terminal(Display):
    """Rows at the foot of standard error. Warnings scroll above them; results are left alone."""

    def __init__(self) -> None:
        super().__init__()
        console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._live = Live(
            console=console, auto_refresh=False, transient=True, redirect_stdout=False
        )
        self._live.start()
        console.show_cursor()  # a process that is killed could not bring it back

    def _draw(self, table: Table) -> None:
        self._live.update(table, refresh=True)

    def _close(self) -> None:
        self._live.stop()


class Notebook(Display):
    """Rows in one output of the cell. rich's own `Live` would need ipywidgets there."""

    def __init__(self) -> None:
        from IPython.display import display

        super().__init__()
        self._output = display({"text/plain": ""}, raw=True, display_id=True)

    def _draw(self, table: Table) -> None:
        self._output.update(table)

    def _close(self) -> None:
        self._output.update({"text/plain": ""}, raw=True)
