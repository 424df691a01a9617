"""The command that fills the gaps of a table."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import gossamer as gs
from gossamer.cli import common
from gossamer.cli.common import ReadOptions, Seed, TableFile, reads
from gossamer.errors import GossamerError

if TYPE_CHECKING:
    import pandas as pd

    from gossamer.data.tables.source import TableSource

_TEXT = ".csv", ".tsv", ".tab", ".txt", ""
_DECIMAL_COMMA = r".*,(\d\d?|\d{4,})"


def _as_given(source: "TableSource") -> "pd.DataFrame":
    """Return a file's columns, with any text as it is spelled there."""
    import pandas as pd

    from gossamer.data.ids import is_text
    from gossamer.data.tables import cells

    loaded = source.load(range(len(source.names))).columns
    columns = [(cells.tidy(one) if is_text(one) else one).to_pandas() for one in loaded]
    return pd.concat(columns, axis=1).set_axis(source.names, axis=1)


def _with_fills(
    given: "pd.DataFrame", gaps: "pd.DataFrame", filled: "pd.DataFrame", typed: bool
) -> "pd.DataFrame":
    """Put the fills among the cells as they were spelled, unless a format has `typed` numbers."""
    from gossamer.data.ids import id_text

    table = given.copy()
    for name, column in filled.reset_index(drop=True).items():
        if given[name].dtype.kind != "O" or (typed and column.dtype.kind == "f"):
            table[name] = column.convert_dtypes()
        elif (empty := gaps[name].to_numpy() & column.notna()).any():
            text = column[empty].astype(object).map(id_text)
            commas = column.dtype.kind == "f" and given[name].str.fullmatch(_DECIMAL_COMMA).any()
            table.loc[empty, name] = text.str.replace(".", ",") if commas else text
    return table


@reads
def impute(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A table with gaps.")],
    *,
    output: TableFile = None,
    draws: Annotated[
        int | None, typer.Option(help="Write so many drawn tables, numbered in a column `draw`.")
    ] = None,
    seed: Seed = 0,
    reading: ReadOptions,
) -> None:
    """Fill the gaps of a table with best guesses, or with draws for multiple imputation."""
    import pandas as pd

    from gossamer.data import Interactions
    from gossamer.data.tables.measurements import table_cells, typed_frame
    from gossamer.io.formats import opened_table

    common.check_table(output, False, file)
    options: gs.data.schema.Options = {"layout": "table", **reading}  # type: ignore[typeddict-item]
    with opened_table(file, options, None) as source:
        read = typed_frame(source, options)
        data = Interactions(*table_cells(read, options, "table", source.form, str(file)))
        given = _as_given(source)
    if draws is not None and "draw" in given:
        raise GossamerError("The table has a column called draw, which --draws needs. Rename it.")
    common.say(data.describe())
    model = gs.Blend() if draws is None else gs.VBPCA()  # a blend's draws are the same
    filled = model.fit(data, seed).impute(draws=draws, seed=seed)
    typed = output is not None and gs.io.writer.table_format(output) not in _TEXT
    gaps = data.original.table.isna()  # type: ignore[union-attr]
    tables = [
        _with_fills(given, gaps, one, typed) for one in ([filled] if draws is None else filled)
    ]
    numbered = pd.concat(tables, keys=range(1, len(tables) + 1), names=["draw", None])
    gs.io.write_table(
        tables[0] if draws is None else numbered.droplevel(1),
        output,
        numerals=True,
        header=source.named,
    )
