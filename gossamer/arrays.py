"""The array type used in annotations, and how what holds arrays is pickled."""

from dataclasses import fields
from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def fields_only(instance: Any) -> dict[str, Any]:
    """Serve as a dataclass's `__getstate__`, which leaves its cached properties out of a pickle."""
    return {field.name: getattr(instance, field.name) for field in fields(instance)}
