"""The decorators that compile kernels, and the one place that decides how they are cached."""

import ast
import hashlib
import sys
from collections.abc import Callable
from functools import cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import numpy as np
from numba import config, njit
from numba.extending import intrinsic

Function = Callable[..., Any]
Decorator = Callable[[Function], Any]

# Without the runtime there is no reference counting, whose atomic updates threads fight over.
# Kernels therefore allocate nothing: they take their outputs as arguments.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}

inlined: Decorator = njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


def kernel(function: Function) -> Any:
    """Compile a function that Python calls, and cache it if Numba has a folder to write in."""
    if config.DISABLE_JIT:
        # Compiled code overflows and divides by zero silently, in lanes that are never used.
        return np.errstate(all="ignore")(function)
    # Numba notices a change to the kernel's own file only, but names its cache after the function.
    function.__qualname__ += f"_{_fingerprint(function.__module__)}"
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        # No folder is writable. A shared temporary one would let other users plant code.
        return njit(**_OPTIONS)(function)


def primitive(plain: Function) -> Decorator:
    """Define an operation by the LLVM that it emits, with `plain` for when nothing is compiled."""
    return lambda typed: plain if config.DISABLE_JIT else intrinsic(typed)


@cache
def _fingerprint(module: str) -> str:
    """Hash a module and all of Gossamer that it imports: helpers and constants are compiled in."""
    modules = [module]
    for name in modules:
        modules += sorted(_imports(name).difference(modules))
    return hashlib.sha256(b"".join(map(_source, modules))).hexdigest()[:16]


def _source(module: str) -> bytes:
    return Path(str(sys.modules[module].__file__)).read_bytes()


@cache
def _imports(module: str) -> set[str]:
    """Return the modules of Gossamer that a module imports at its top level."""
    names = set()
    for node in ast.parse(_source(module)).body:
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            package = sys.modules[module].__package__
            base = resolve_name("." * node.level + (node.module or ""), package)
            names |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
    return {name for name in names if name.startswith("gossamer.") and name in sys.modules}
