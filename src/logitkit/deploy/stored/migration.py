"""The first release's pickles name private modules. Those that have since moved are still found by their old names."""

from __future__ import annotations

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

_MOVED = {
    "estimators.densities": ("teaching.gaussian", "Spread"),
    "estimators.descent": ("teaching.descent_classifier", "GradientDescentClassifier"),
    "estimators.descent_review": ("teaching.descent_review", "Distance"),
    "estimators.gaussian": ("teaching.gaussian", "GaussianClassifier"),
    "estimators.layout": ("fitting.inputs.layout", "Coding", "Layout"),
    "estimators.learning_curves": ("teaching.learning_curves", "LearningCurves"),
    "formula.levels": ("data.cells.vocabulary", "LevelFinder"),
    "tables.source": ("data.options", "ReadOptions"),
    "solvers.descent_history": ("teaching.descent_history", "History", "Trail", "_Log"),
}


class _Forwarder(ModuleType):
    """It imports the new module only when one of the classes is asked for."""

    def __getattr__(self, name: str) -> Any:
        home, *classes = _MOVED[self.__name__.removeprefix("logitkit.")]
        if name not in classes:
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"logitkit.{home}"), name)


def forward_moved_modules() -> None:
    for old in _MOVED:
        sys.modules.setdefault(f"logitkit.{old}", _Forwarder(f"logitkit.{old}"))
