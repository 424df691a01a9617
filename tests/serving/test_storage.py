"""Saved models. The files in `format_N` are never remade: every later version must open them."""

import hashlib
import json
import pickle
import shutil
from pathlib import Path

import h5netcdf
import h5py
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import xarray as xr

import gossamer as gs
from gossamer.io.archive import opened_archive, write_archive
from tests.builders import interactions, shorten_blend, shorten_chains

FORMAT_1 = Path(__file__).parent / "format_1"
FORMAT_2 = Path(__file__).parent / "format_2"
ANSWERS_2 = json.loads((FORMAT_2 / "answers.json").read_text())


@pytest.fixture
def saved(tmp_path):
    gs.ItemMean().fit(interactions("ratings")).save(tmp_path / "model.nc")
    return tmp_path / "model.nc"


def edited(path, change, sign=True):
    """Change a saved file with h5py, and give it a checksum that fits, as a forger would."""
    if b"gossamer sha256 " in path.read_bytes():
        path.write_bytes(path.read_bytes()[:-48])
    with h5py.File(path, "r+") as file:
        change(file)
    content = path.read_bytes()
    path.write_bytes(content + (b"gossamer sha256 " + hashlib.sha256(content).digest()) * sign)


@pytest.mark.parametrize("name", ["vbpca", "nmf", "knn", "blend", "item_mean", "random"])
def test_format_1_opens_and_answers_as_it_did_when_saved(name, tmp_path):
    gs.load(FORMAT_1 / f"{name}.nc").save(tmp_path / "again.nc")
    fit = gs.load(tmp_path / "again.nc")
    expected = json.loads((FORMAT_1 / "answers.json").read_text())[name]
    answers = {
        "predict": fit.predict(pd.DataFrame(expected["predict"])),
        "fold_in": fit.fold_in([("x", 7, 1), ("x", 17, 1)]).recommend(n=3, by="value"),
    }
    for key, table in answers.items():
        before = pd.DataFrame(expected[key])
        if key == "fold_in":  # a list's sd was its score's, and is now that of `predict`
            before = before.drop(columns="sd", errors="ignore")
            table = table[before.columns]
        pd.testing.assert_frame_equal(table, before, check_dtype=False, rtol=1e-3)


class Heavy(gs.models.VBPCAModel):
    def distribution(self, f, weight):
        return dist.StudentT(4.0, 3 + f, 0.7)


class Same(gs.models.VBPCAModel):
    pass


@pytest.mark.parametrize("name", ANSWERS_2)
def test_format_2_opens_whole_and_answers_as_it_did(name, tmp_path):
    """A correction of values is learned again, so those answers need only be close."""
    model, expected = {"exact-own": Heavy, "close-own-ordinal": Same}.get(name), ANSWERS_2[name]
    gs.load(FORMAT_2 / f"{name}.nc", model).save(tmp_path / "again.nc")
    fit, column = gs.load(tmp_path / "again.nc", model), list(expected)[-1]
    found = fit.predict(list(zip(expected["user"], expected["item"], strict=True)))[column]
    assert len(fit.seen) == expected["edges"]
    if name.startswith("exact"):
        np.testing.assert_allclose(found, expected[column], rtol=1e-3)
    else:
        assert np.corrcoef(found, expected[column])[0, 1] > 0.95
    if "table" in name:
        filled = fit.impute()
        assert (list(filled), filled.index[0]) == (["a", "b", "c", "kind"], "r70")
        assert set(filled["kind"]) == set("xyz")
    elif "rating-blend" in name:
        assert "items" in fit.sides


def test_a_model_is_plain_netcdf_with_its_ids_and_no_source_path(tmp_path):
    gs.data.write_table(interactions("ratings"), tmp_path / "private.csv")
    gs.VBPCA(rank=2).fit(gs.read(tmp_path / "private.csv")).save(tmp_path / "model.nc")
    with xr.open_dataset(tmp_path / "model.nc", engine="h5netcdf") as dataset:
        assert dataset.attrs["gossamer_format"] == 3
        assert "u0" in dataset["fit.seen.users.values"].values
    assert b"private" not in (tmp_path / "model.nc").read_bytes()


def test_bad_files_get_a_clear_error(saved, tmp_path):
    (tmp_path / "cut.nc").write_bytes(saved.read_bytes()[:-2000])
    (tmp_path / "text.nc").write_text("user,item\n")
    xr.Dataset({"x": ("n", np.arange(3))}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    edited(saved, lambda file: file.attrs.modify("gossamer_format", 4))
    causes = {"cut": "truncated", "text": "not a Gossamer", "other": "not a Gossamer"}
    for name, cause in (causes | {"model": "version 4.*Upgrade", "none": "no model file"}).items():
        with pytest.raises(gs.GossamerError, match=cause):
            gs.load(tmp_path / f"{name}.nc")


def test_any_changed_byte_is_refused(saved, tmp_path):
    whole = saved.read_bytes()
    for at in np.linspace(0, len(whole) - 1, 150).astype(int):
        (tmp_path / "bad.nc").write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(gs.GossamerError, match=r"damaged|not a Gossamer"):
            gs.load(tmp_path / "bad.nc")


def arrays_of(tree):
    """Yield each container in a tree that holds an array, and the array's key."""
    for key, node in tree.items() if isinstance(tree, dict) else enumerate(tree):
        if isinstance(node, np.ndarray):
            yield tree, key
        elif isinstance(node, dict | list):
            yield from arrays_of(node)


@pytest.mark.parametrize("name", ["vbpca", "blend", "item_mean"])
def test_every_array_of_a_wrong_shape_is_refused(name, tmp_path, monkeypatch):
    gs.load(FORMAT_1 / f"{name}.nc").save(tmp_path / "model.nc")
    with opened_archive(tmp_path / "model.nc") as (_, tree):
        places = [(at, key) for at, key in arrays_of(tree) if key != "bounds" and len(at[key])]
    monkeypatch.setattr("gossamer.io.archive.json.loads", lambda *_, **__: tree)
    assert len(places) > 5
    for holder, key in places:
        whole, holder[key] = holder[key], holder[key][:-1]
        with pytest.raises(gs.GossamerError, match="damaged"):
            gs.load(tmp_path / "model.nc")
        holder[key] = whole


@pytest.mark.parametrize("way", ["link", "storage"])
@pytest.mark.parametrize("version", [1, 3])
def test_a_model_cannot_name_another_file(saved, tmp_path, way, version):
    name = "fit.scorer.scores" if version == 3 else "fit.scores"
    if version == 1:
        shutil.copy(FORMAT_1 / "item_mean.nc", saved)
    other = shutil.copy(saved, tmp_path / "other.nc")

    def redirect(file):
        shape = file.pop(name).shape
        if way == "link":
            file[name] = h5py.ExternalLink(other, name)
        else:
            file.create_dataset(name, shape, float, external=[(other, 0, 8 * shape[0])])

    edited(saved, redirect, sign=version == 3)
    with pytest.raises(gs.GossamerError, match=r"a link|outside the file"):
        gs.load(saved)


def test_an_unknown_setting_is_named():
    with pytest.raises(gs.GossamerError, match=r"A setting of SparseNMF must be .* not 'rnak'"):
        gs.Blend().set_params(nmf__rnak=3)


def test_an_unknown_model_is_named(tmp_path):
    write_archive({"model": "mine"}, tmp_path / "model.nc")
    with pytest.raises(gs.GossamerError, match="a model called 'mine'"):
        gs.load(tmp_path / "model.nc")


def test_a_model_is_small_and_serving_does_not_grow_it(tmp_path, monkeypatch):
    shorten_blend(monkeypatch)
    data = interactions("binary", users=600, items=400, density=0.01)
    fit = gs.Blend(gs.SparseNMF(64, 2, shape_users=0.05, shape_items=0.05)).fit(data)
    before = len(pickle.dumps(fit))
    lists = fit.recommend()
    assert len(pickle.dumps(fit)) < 1.02 * before
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(fit)).recommend(), lists)
    fit.nmf.save(tmp_path / "model.nc")  # most of its counts are zeros, which a file leaves out
    assert (tmp_path / "model.nc").stat().st_size < len(pickle.dumps(fit.nmf)) / 3


def test_looking_at_a_fold_in_leaves_its_fit_alone(monkeypatch):
    shorten_chains(monkeypatch)
    data = interactions("ratings")
    looked, untouched = (gs.VBPCA(rank=3).fit(data) for _ in range(2))
    folded = looked.fold_in(data.to_frame().head(5))
    assert "VBPCAFit" in repr(folded)
    xr.testing.assert_identical(looked.scores, untouched.scores)
    xr.testing.assert_identical(folded.loadings, untouched.loadings)


def test_an_interrupted_save_leaves_the_earlier_file_whole(saved, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    before = saved.read_bytes()
    monkeypatch.setattr(h5netcdf.File, "create_variable", interrupt)
    with pytest.raises(KeyboardInterrupt):
        gs.Popularity().fit(interactions("binary")).save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]
