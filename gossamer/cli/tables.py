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


def _as_given(source: "TableSource", read: "pd.DataFrame") -> "pd.DataFrame":
    """Return a file's columns. Ids, and codes that a number would change such as 007, stay text."""
    import pandas as pd

    from gossamer.data.ids import is_text
    from gossamer.data.tables import cells

    columns = {}
    for name, one in zip(source.names, source.load(range(len(source.names))).columns, strict=True):
        text = cells.tidy(one) if is_text(one) else None
        if name in read and (text is None or not cells.matches(text, r"0\d+|\d{16,}").any()):
            columns[name] = read[name].convert_dtypes().array
        else:
            columns[name] = (one if text is None else text).to_pandas().array
    return pd.DataFrame(columns)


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
        given = _as_given(source, read)
    if draws is not None and "draw" in given:
        raise GossamerError("The table has a column called draw, which --draws needs. Rename it.")
    common.say(data.describe())
    model = gs.Blend() if draws is None else gs.VBPCA()  # a blend's draws are the same
    filled = model.fit(data, seed).impute(draws=draws, seed=seed)
    gapped = [name for name in read if read[name].isna().any()]
    tables = [
        given.assign(**{name: one[name].convert_dtypes().array for name in gapped})
        for one in ([filled] if draws is None else filled)
    ]
    numbered = pd.concat(tables, keys=range(1, len(tables) + 1), names=["draw", None])
    common.show_table(tables[0] if draws is None else numbered.droplevel(1), output, False)
