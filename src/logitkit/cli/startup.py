"""Shortening the command's start, which is most of a small fit's time.

These settings hold for the whole process, so the library never makes them.
"""

from __future__ import annotations

import gc
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import LazyLoader
from typing import Any

# SciPy imports every part of NumPy, and Numba imports yaml for a file of settings that few people have.
SELDOM_USED = frozenset({"numpy.f2py", "numpy.testing", "yaml"})
OBJECTS_PER_COLLECTION = 300_000  # The imports make fewer, so no time goes to searching those for garbage.


class _Deferring:
    """An importer. The modules that are seldom used run only when something asks them for a name."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target) if name in SELDOM_USED else None
        if spec is None or spec.loader is None:
            return None
        spec.loader = LazyLoader(spec.loader)
        return spec


def shorten_start() -> None:
    """Call it before NumPy is imported."""
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    sys.meta_path.insert(0, _Deferring())
    # OpenBLAS's threads would spin for a while before they sleep. A fit has threads of its own, and never uses them.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
