from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pytest

from gossamer.arrays import Array
from gossamer.io.archive import Record
from gossamer.io.stored import Stored


@dataclass
class Inner(Stored):
    square: Annotated[Array, "size", "size"]


@dataclass
class Outer(Stored):
    inner: Inner
    codes: Annotated[Array, int, "size", 2]
    level: float


def tree(**changes):
    return Outer(Inner(np.eye(3)), np.ones((3, 2), int), 0.5).saved() | changes


def test_the_fields_come_back():
    found = Outer.restore(Record(tree()), size=3)
    assert (found.inner.square.trace(), found.codes.sum(), found.level) == (3, 6, 0.5)
    assert Outer.restore(Record(tree()), level=2.0).level == 2


@pytest.mark.parametrize(
    ("changes", "known"),
    [
        ({}, {"size": 4}),
        ({"codes": np.ones((4, 2), int)}, {}),
        ({"codes": np.ones((3, 3), int)}, {}),
        ({"codes": np.ones((3, 2))}, {}),
        ({"inner": {"square": np.ones((3, 4))}}, {}),
    ],
)
def test_arrays_that_do_not_fit_together_are_refused(changes, known):
    with pytest.raises(ValueError, match=r"codes|square"):
        Outer.restore(Record(tree(**changes)), **known)
