"""Saved models. The files in `format_1` are never remade: every later version must open them."""

import json
from pathlib import Path

import h5netcdf
import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import gossamer as gs
from tests.builders import interactions

FORMAT_1 = Path(__file__).parent / "format_1"


@pytest.fixture
def saved(tmp_path):
    gs.ItemMean().fit(interactions("ratings")).save(tmp_path / "model.nc")
    return tmp_path / "model.nc"


@pytest.mark.parametrize("name", ["vbpca", "nmf", "knn", "blend", "item_mean", "random"])
def test_format_1_opens_and_answers_as_it_did_when_saved(name):
    fit = gs.load(FORMAT_1 / f"{name}.nc")
    expected = json.loads((FORMAT_1 / "answers.json").read_text())[name]
    answers = {
        "predict": fit.predict(pd.DataFrame(expected["predict"])),
        "fold_in": fit.fold_in([("x", 7, 1), ("x", 17, 1)]).recommend(n=3),
    }
    for key, table in answers.items():
        pd.testing.assert_frame_equal(
            table, pd.DataFrame(expected[key]), check_dtype=False, rtol=1e-3
        )


def test_a_model_is_plain_netcdf_with_its_ids_and_no_source_path(tmp_path):
    gs.data.write_table(interactions("ratings"), tmp_path / "private.csv")
    gs.VBPCA(rank=2).fit(gs.read(tmp_path / "private.csv")).save(tmp_path / "model.nc")
    with xr.open_dataset(tmp_path / "model.nc", engine="h5netcdf") as dataset:
        assert dataset.attrs["gossamer_format"] == 2
        assert "u0" in dataset["fit.seen.users.values"].values
    assert b"private" not in (tmp_path / "model.nc").read_bytes()


def test_bad_files_get_a_clear_error(saved, tmp_path):
    (tmp_path / "cut.nc").write_bytes(saved.read_bytes()[:-2000])
    (tmp_path / "text.nc").write_text("user,item\n")
    xr.Dataset({"x": ("n", np.arange(3))}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    with h5py.File(saved, "r+") as file:
        file.attrs["gossamer_format"] = 3
    causes = {"cut": "truncated", "text": "not a Gossamer", "other": "not a Gossamer"}
    for name, cause in (causes | {"model": "version 3.*Upgrade", "none": "no model file"}).items():
        with pytest.raises(gs.GossamerError, match=cause):
            gs.load(tmp_path / f"{name}.nc")


def test_a_file_cannot_name_a_class_of_its_own(saved):
    with h5py.File(saved, "r+") as file:
        file.attrs["structure"] = json.dumps({"class": "Path", "fields": {}})
    with pytest.raises(gs.GossamerError, match="damaged"):
        gs.load(saved)


def test_an_interrupted_save_leaves_the_earlier_file_whole(saved, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    before = saved.read_bytes()
    monkeypatch.setattr(h5netcdf.File, "create_variable", interrupt)
    with pytest.raises(KeyboardInterrupt):
        gs.Popularity().fit(interactions("binary")).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
