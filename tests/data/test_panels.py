"""Which column of a table names the people of a panel."""

import numpy as np
import pandas as pd
import pytest

import gossamer as gs
from gossamer.data.concat import concat

PERSON = np.repeat(np.arange(40), 3)


def read(schema=None, **columns):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 4)), columns=list("wxyz"))
    return gs.Interactions.from_frame(table.assign(**columns), layout="table", schema=schema)


@pytest.mark.parametrize(
    ("name", "cells"),
    [("id", PERSON), ("PatientID", PERSON + 0.0), ("firm", PERSON), ("who", PERSON.astype(str))],
)
def test_ids_are_kept_as_text_and_not_modelled(name, cells):
    cells = np.char.add("s", cells) if name == "who" else cells
    data = read(**{name: cells})
    assert list(data.items) == list("wxyz")
    assert data.original.persons[3] == ("s1" if name == "who" else "1")


def test_years_measurements_and_dates_name_nobody():
    some = np.random.default_rng(0).integers(8, 20, 120)
    days = (np.datetime64("2020-01-01") + PERSON).astype(str)
    data = read(year=1980 + PERSON, school=some, paid=some, visit=days, id=np.arange(120))
    assert data.original.persons is None


def test_ids_outlast_more_rows_and_saving(tmp_path):
    first = read(id=np.where(PERSON, PERSON, np.nan))
    both = concat(first, read(first.schema, id=PERSON + 100, w=np.arange(120) / 60))
    assert both.original.persons[[0, 3, 120]].tolist() == [None, "1", "100"]
    gs.VBPCA().fit(both).save(tmp_path / "model.nc")
    loaded = gs.load(tmp_path / "model.nc").seen.original
    assert loaded.persons.tolist() == both.original.persons.tolist()
