"""Results that show themselves, as text in a terminal and as HTML in a notebook."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from html import escape
from typing import ClassVar

import pandas as pd


class Printable(ABC):
    _column_width: ClassVar[int | None] = None

    @abstractmethod
    def _blocks(self) -> Iterable[str | pd.DataFrame]:
        """Return the paragraphs and the tables in order. An empty paragraph is a blank line."""

    def __repr__(self) -> str:
        return "\n".join(
            block if isinstance(block, str) else block.to_string(col_space=self._column_width)
            for block in self._blocks()
        ).strip("\n")

    def _repr_html_(self) -> str:
        return "".join(map(_html, self._blocks()))


def _html(block: str | pd.DataFrame) -> str:
    if isinstance(block, str):
        return "".join(f"<p>{escape(line)}</p>" for line in block.splitlines())
    return str(block.to_html(border=0, na_rep="-"))
