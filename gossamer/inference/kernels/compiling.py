"""The decorators that compile kernels, and the one place that decides how they are cached."""

import ast
import hashlib
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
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
# Picking out these statements is far quicker than parsing whole modules at every start.
_IMPORT = re.compile(rb"^(?:import gossamer.*|from [\w.]+ import (?:\([^)]*\)|.*))", re.MULTILINE)

inlined: Decorator = njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


@cache
def _cache_class() -> Any:
    """Build on Numba's private cache. Any release may change that, so callers expect any error."""
    from numba.core.caching import CompileResultCacheImpl, FunctionCache
    from numba.core.runtime import rtsys

    class Files(CompileResultCacheImpl):  # type: ignore[misc]
        _locator_classes = tuple(
            type("Locator", (_Chosen if "UserProvided" in usual.__name__ else _Folder, usual), {})
            for usual in CompileResultCacheImpl._locator_classes
        )

    class Cache(FunctionCache):  # type: ignore[misc]
        """A cached kernel loads without importing the rest of the compiler."""

        _impl_class = Files

        def load_overload(self, signature: Any, context: Any) -> Any:
            with suppress(Exception):  # what cannot be loaded is compiled again
                rtsys.initialize(context)
                return self._load_overload(signature, context)
            return None

        def save_overload(self, *arguments: Any) -> None:
            with suppress(Exception):  # a read-only or full disk only costs the next process time
                super().save_overload(*arguments)

    return Cache


class _Folder:
    """A place for the cache, tried without `tempfile`."""

    get_cache_path: Callable[[], str]

    def ensure_cache_path(self) -> None:
        from gossamer.io.atomic import require_writable  # here, to stay out of the fingerprints

        os.makedirs(self.get_cache_path(), exist_ok=True)
        require_writable(self.get_cache_path())


class _Chosen(_Folder):
    """`NUMBA_CACHE_DIR`, which may have been filled in an image and be read-only since."""

    def ensure_cache_path(self) -> None:
        if not os.path.isdir(self.get_cache_path()):
            super().ensure_cache_path()

    def get_source_stamp(self) -> int:
        return 0  # an image's layers change files' times, and the kernel's name has a fingerprint


def _cached(function: Function) -> Any:
    """Compile with a cache if a folder is writable. A temporary one would let others plant code."""
    compiled = njit(**_OPTIONS)(function)
    try:
        compiled._cache = _cache_class()(function)
    except RuntimeError:  # no folder is writable
        return compiled
    except Exception:  # Numba has changed, and its public cache is only slower to load
        with suppress(Exception):
            return njit(cache=True, **_OPTIONS)(function)
    return compiled


def kernel(function: Function) -> Any:
    """Compile a function that Python calls, and cache it if Numba has a folder to write in."""
    if config.DISABLE_JIT:
        # Compiled code overflows and divides by zero silently, in lanes that are never used.
        return np.errstate(all="ignore")(function)
    # Numba notices a change to the kernel's own file only, but names its cache after the function.
    function.__qualname__ += f"_{_fingerprint(function.__module__)}"
    return _cached(function)


def primitive(plain: Function) -> Decorator:
    """Define an operation by the LLVM that it emits, with `plain` for when nothing is compiled."""
    return lambda typed: plain if config.DISABLE_JIT else intrinsic(typed)


def cache_folder() -> str | None:
    """Return the folder to which the shared kernels are saved, or None if they cannot be."""
    folder = None if config.DISABLE_JIT else _cached(cache_folder).stats.cache_path
    return folder if folder and os.access(folder, os.W_OK) else None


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
    for node in ast.parse(b"\n".join(_IMPORT.findall(_source(module)))).body:
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            package = sys.modules[module].__package__
            base = resolve_name("." * node.level + (node.module or ""), package)
            names |= {base, *(f"{base}.{alias.name}" for alias in node.names)}
    return {name for name in names if name.startswith("gossamer.") and name in sys.modules}
