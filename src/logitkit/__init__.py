"""Logistic regression that is exact, fast, and says when a fit cannot be trusted.

The names below are the public interface; the modules behind them are not. Each is imported on first use.
"""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from logitkit.deploy.stored.migration import open_old_pickles
from logitkit.runtime.errors import AliasWarning, ConvergenceWarning, DataWarning, InputError, SeparationWarning

if TYPE_CHECKING:
    from logitkit import plot
    from logitkit.api import compare, fit, load, pool
    from logitkit.estimators.cross_validated import LogisticRegressionCV
    from logitkit.estimators.logistic import LogisticRegression
    from logitkit.estimators.ordinal import OrdinalLogisticRegression
    from logitkit.estimators.penalty_path import path
    from logitkit.model import Model
    from logitkit.multilabel import MultiLabelModel
    from logitkit.scans.scanning import scan
    from logitkit.teaching.descent_classifier import GradientDescentClassifier
    from logitkit.teaching.gaussian import GaussianClassifier
    from logitkit.teaching.learning_curves import learning_curves

__version__ = "0.1.0"

__all__ = [
    "AliasWarning",
    "ConvergenceWarning",
    "DataWarning",
    "GaussianClassifier",
    "GradientDescentClassifier",
    "InputError",
    "LogisticRegression",
    "LogisticRegressionCV",
    "Model",
    "MultiLabelModel",
    "OrdinalLogisticRegression",
    "SeparationWarning",
    "compare",
    "fit",
    "learning_curves",
    "load",
    "path",
    "pool",
    "scan",
]
if find_spec("matplotlib"):  # Or `import *` would fail without the extra.
    __all__ += ["plot"]

_HOMES = {
    "GaussianClassifier": "teaching.gaussian",
    "GradientDescentClassifier": "teaching.descent_classifier",
    "LogisticRegression": "estimators.logistic",
    "LogisticRegressionCV": "estimators.cross_validated",
    "Model": "model",
    "MultiLabelModel": "multilabel",
    "OrdinalLogisticRegression": "estimators.ordinal",
    "compare": "api",
    "fit": "api",
    "learning_curves": "teaching.learning_curves",
    "load": "api",
    "path": "estimators.penalty_path",
    "pool": "api",
    "scan": "scans.scanning",
    # The kinds of `InputError` are not public, but pickles look for them here.
    "InputAttributeError": "runtime.errors",
    "InputTypeError": "runtime.errors",
    "RowsGoneError": "runtime.errors",
}

open_old_pickles()


def __getattr__(name: str) -> Any:
    if name == "plot":
        return import_module("logitkit.plot")
    if name not in _HOMES:
        raise AttributeError(f"module 'logitkit' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"logitkit.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
