"""Letting the top level of ArviZ 0.23, the last for Python 3.11, take a tree as 1.x does.

Its converter has no hook for another type, and a tree cannot pass for its own container, whose
`groups` is a method. So the converter is wrapped. Only calls that would have raised are affected.
"""

import sys
from functools import cache, wraps
from importlib import import_module
from importlib.metadata import version
from typing import Any

import xarray as xr


@cache
def accept_trees() -> None:
    """Teach the converter behind ArviZ 0.23's functions one more type. It raises on a tree."""
    if not version("arviz").startswith("0."):
        return
    arviz = import_module("arviz")
    original = arviz.convert_to_inference_data

    @wraps(original)
    def convert(data: Any, **options: Any) -> Any:
        if isinstance(data, xr.DataTree):
            data = arviz.from_datatree(data) if data.children else data.to_dataset()
        return original(data, **options)

    # Each module that uses it has imported it by name.
    for name, module in list(sys.modules.items()):
        if (
            name.split(".")[0] == "arviz"
            and vars(module).get("convert_to_inference_data") is original
        ):
            vars(module)["convert_to_inference_data"] = convert
