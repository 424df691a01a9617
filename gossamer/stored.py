"""The one serialiser: objects to a tree of plain values and arrays, and back.

In the tree an object is a dict of its fields, with its class's name under "class" and a number
under "as". Where it comes again, it is ``{"is": number}``. No field can have any of those names.
"""

from collections.abc import Mapping
from dataclasses import Field, fields, is_dataclass
from importlib import import_module
from typing import Annotated, Any, ClassVar, Self, get_args, get_origin

from scipy import sparse

from gossamer.errors import GossamerError

Tree = dict[str, Any]

UNSAVED = "unsaved"
"""In ``Annotated[type, UNSAVED]``, it keeps a field out of the tree. The field needs a default."""

OTHER_USERS = {"users": "training users"}
"""Annotates a field whose users need not be those of the object that holds it."""

_CLASSES: dict[str, type["Stored"]] = {}
_SHARED_AXES = {"users": "users", "items": "items"}


class Stored:
    """An object that is saved by its fields, whose names are thus part of the format.

    A field holds a plain value, an array, a `Stored`, or a tuple or a dict of those. Kernels trust
    the shapes of arrays, so their axes are annotated, and checked on reading:

    - ``Annotated[Array, "items+1", "rank", 2]`` holds floats. For integers, put `int` first.
    - ``Annotated[Side, "rank", {"vertices": "users"}]`` shares the axis "rank" with a nested
      object, and calls its "vertices" "users". All share "users" and "items".
    """

    stored_name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "stored_name" not in vars(cls):
            # A user's class must not take the place of one of ours.
            ours = cls.__module__.partition(".")[0] == "gossamer"
            cls.stored_name = cls.__name__ if ours else f"own {cls.__name__}"
            _CLASSES[cls.stored_name] = cls

    def __getstate__(self) -> Tree:
        """Leave a dataclass's cached properties out of a pickle."""
        names = [field.name for field in _fields(self)] if is_dataclass(self) else vars(self)
        return {name: getattr(self, name) for name in names}

    def __setstate__(self, state: Tree) -> None:
        vars(self).update(state)

    def state(self) -> Tree:
        """Return what is saved."""
        if not is_dataclass(self):
            return self.__getstate__()
        saved = (field.name for field in _fields(self) if UNSAVED not in _notes(field))
        return {name: getattr(self, name) for name in saved}

    @classmethod
    def of_state(cls, state: Tree) -> Self:
        if is_dataclass(cls):
            return cls(**state)
        (made := cls.__new__(cls)).__setstate__(state)
        return made

    def check(self) -> None:
        """Raise a ValueError if what was read is wrong in a way that no annotation can say."""


def _fields(instance: Any) -> tuple[Field[Any], ...]:
    return fields(instance) if is_dataclass(instance) else ()


def _notes(field: Field[Any]) -> tuple[Any, ...]:
    return get_args(field.type)[1:] if get_origin(field.type) is Annotated else ()


def to_tree(root: object) -> Any:
    """Return plain values, arrays, lists and dicts that stand for an object."""
    met: dict[int, tuple[int, object]] = {}  # holding each object keeps its id from being reused

    def node(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return list(map(node, value))
        if isinstance(value, dict):
            return {"class": "dict", "keys": list(value), "values": node(list(value.values()))}
        if not isinstance(value, Stored | sparse.csr_array):
            return value
        if id(value) in met:
            return {"is": met[id(value)][0]}
        number, _ = met[id(value)] = len(met), value
        if isinstance(value, Stored):
            name, state = value.stored_name, value.state()
        else:
            parts = value.data, value.indices, value.indptr
            name, state = "csr_array", {"parts": parts, "size": value.shape}
        return {"class": name, "as": number} | {key: node(part) for key, part in state.items()}

    return node(root)


def from_tree(tree: Any, homes: Mapping[str, str] | None = None) -> Any:
    """Undo `to_tree`, with tuples for lists. `homes` has the modules of classes that load late."""
    made: dict[int, Any] = {}

    def value(node: Any) -> Any:
        if isinstance(node, list | tuple):
            return tuple(map(value, node))
        if not isinstance(node, dict):
            return node
        if "is" in node:
            return made[node["is"]]
        if (number := node.get("as", id(node))) not in made:
            if homes and node["class"] in homes:
                import_module(homes[node["class"]])
            state = {key: value(part) for key, part in node.items() if key not in ("class", "as")}
            made[number] = _built(node["class"], state)
        return made[number]

    return value(tree)


def _built(name: str, state: Tree) -> Any:
    if name == "dict":
        return dict(zip(state["keys"], state["values"], strict=True))
    if name == "csr_array":
        (matrix := sparse.csr_array(state["parts"], state["size"])).check_format(full_check=True)
        return matrix
    if name not in _CLASSES:
        raise GossamerError(
            f"The file holds a {name.removeprefix('own ')}, which is no part of Gossamer. Import "
            "the code that defines it, and load the file again."
        )
    built = _CLASSES[name].of_state(state)
    axis_lengths(built)
    built.check()
    return built


def axis_lengths(instance: Stored) -> dict[str, int]:
    """Return the length of each of an object's named axes, and refuse arrays that disagree."""
    lengths: dict[str, int] = {}
    for field in _fields(instance):
        if UNSAVED not in (notes := _notes(field)):
            for axis, length in _axes(field.name, getattr(instance, field.name), notes):
                if lengths.setdefault(axis, length) != length:
                    raise ValueError(f"{field.name} has {length} {axis}, and not {lengths[axis]}")
    return lengths


def _axes(name: str, value: Any, notes: tuple[Any, ...]) -> list[tuple[str, int]]:
    if isinstance(value, tuple | dict):
        parts = value.values() if isinstance(value, dict) else value
        return [axis for part in parts for axis in _axes(name, part, notes)]
    if isinstance(value, Stored):
        shared = dict(_SHARED_AXES)
        for note in notes:
            shared |= note if isinstance(note, dict) else {note: note}
        return [(shared[axis], n) for axis, n in axis_lengths(value).items() if axis in shared]
    if value is None or not notes:
        return []
    kinds, notes = ("iub", notes[1:]) if notes[0] is int else ("f", notes)
    if value.dtype.kind not in kinds or value.ndim != len(notes):
        raise ValueError(f"{name} holds {value.dtype} in the shape {value.shape}")
    found = []
    for note, length in zip(notes, value.shape, strict=True):
        if isinstance(note, str):
            axis, _, more = note.partition("+")
            found.append((axis, length - int(more or 0)))
        elif note not in (None, length):
            raise ValueError(f"{name} has the shape {value.shape}")
    return found
