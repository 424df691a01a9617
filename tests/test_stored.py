from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest
from scipy import sparse

import gossamer as gs
from gossamer.arrays import Array
from gossamer.io.archive import opened_archive, write_archive
from gossamer.stored import UNSAVED, Stored, from_tree, to_tree


@dataclass
class Inner(Stored):
    square: Annotated[Array, "side", "side"]


@dataclass
class Outer(Stored):
    inner: Annotated[tuple[Inner, ...], {"side": "size"}]
    codes: Annotated[Array, int, "size+1", 2]
    extra: object = None
    note: Annotated[str, UNSAVED] = ""


def tree(extra=None, **changes):
    inner = Inner(np.eye(3))
    return to_tree(Outer((inner, inner), np.ones((4, 2), int), extra, "private")) | changes


def test_the_fields_come_back_from_a_file_and_stay_shared(tmp_path):
    odd = {"class": (1, "is"), "array": np.array([True, False]), "shape": np.ones(3), "dtype": None}
    write_archive({"it": tree(odd | {"matrix": sparse.csr_array(np.eye(2))})}, tmp_path / "file.nc")
    with opened_archive(tmp_path / "file.nc") as (_, read):
        found = from_tree(read["it"])
    assert (found.inner[0].square.trace(), found.codes.sum(), found.note) == (3, 8, "")
    assert found.inner[0] is found.inner[1]
    assert found.extra.pop("matrix").toarray().tolist() == [[1, 0], [0, 1]]
    assert found.extra["array"].dtype == bool
    np.testing.assert_equal(found.extra, odd)


@pytest.mark.parametrize(
    "changes",
    [
        {"codes": np.ones((3, 2), int)},
        {"codes": np.ones((4, 3), int)},
        {"codes": np.ones((4, 2))},
        {"inner": [{"class": "own Inner", "square": np.ones((3, 4))}]},
    ],
)
def test_arrays_that_do_not_fit_together_are_refused(changes):
    with pytest.raises(ValueError, match=r"codes|square"):
        from_tree(tree(**changes))


def test_only_stored_classes_are_made():
    with pytest.raises(gs.GossamerError, match="holds a Popen"):
        from_tree({"class": "Popen", "args": "true"})


def test_a_class_of_the_users_never_takes_the_place_of_ours():
    class Trace(Stored):
        pass

    ours = gs.VBPCA(1).fit(gs.simulate.votes(size_users=20, size_items=20)).trace
    assert type(from_tree(to_tree(ours))) is type(ours) is not Trace
