"""Dataclasses of arrays that save their fields, and check the arrays' shapes when read back."""

from dataclasses import fields
from typing import Annotated, Any, Self, get_args, get_origin

from gossamer.arrays import Array
from gossamer.io.archive import Record, Tree


class Stored:
    """A dataclass whose fields are saved under their own names, which are thus part of the format.

    A field is a number, another `Stored`, or an array that is annotated with its axes, as in
    ``Annotated[Array, "rank", 2]``. An array of integers has `int` before its axes.
    """

    def saved(self) -> Tree:
        values = {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]
        return {name: v.saved() if hasattr(v, "saved") else v for name, v in values.items()}

    @classmethod
    def restore(cls, record: Record, **known: Any) -> Self:
        """`known` has the lengths of some axes, and the values of any fields of other types.

        Any other axis may have any length, but the same one in all arrays, nested ones included.
        """
        return cls._read(record, known)

    @classmethod
    def _read(cls, record: Record, known: dict[str, Any]) -> Self:
        def value(name: str, kind: Any) -> Any:
            if name in known:
                return known[name]
            if get_origin(kind) is Annotated:
                return _array(record, name, get_args(kind)[1:], known)
            if issubclass(kind, Stored):
                return kind._read(record.part(name), known)
            return kind(record[name])

        return cls(**{field.name: value(field.name, field.type) for field in fields(cls)})  # type: ignore[arg-type]


def _array(record: Record, name: str, axes: tuple[Any, ...], lengths: dict[str, Any]) -> Array:
    """Return an array, and add the `lengths` of its axes that were not known."""
    kinds, axes = ("i", axes[1:]) if axes[0] is int else ("f", axes)
    shape = (lengths.get(axis) if isinstance(axis, str) else axis for axis in axes)
    array = record.array(name, *shape, kinds=kinds)
    for axis, length in zip(axes, array.shape, strict=True):
        if lengths.setdefault(axis, length) != length:
            raise ValueError(f"{name} has the shape {array.shape}, and is not square")
    return array
