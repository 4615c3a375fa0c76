"""The one module that knows the model files and pickles of earlier releases.

An old file's document is brought up to date before it is read. An old pickle names private modules and classes, which
are found here wherever they now are, and its objects are then rebuilt with today's fields.

Importing the package imports this module, so it imports nothing heavy until something old is opened.
"""

# ruff: noqa: F401  (The lists of classes are made of imports.)

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from functools import partial
from importlib.machinery import ModuleSpec
from typing import Any

from logitkit.runtime import errors
from logitkit.runtime.pickling import PlainState, State, unpacked_state

# Documents of versions 1 and 2.

# The keys that they may lack, under the path to the objects that have them. A star stands for every item.
_ADDED_KEYS: dict[str, State] = {
    "": {"ancillary": [], "groups": [], "labels": {}, "means": None, "unseen": "error"},
    "diagnosis": {"at_bound": [], "cautions": [], "gap": "NaN"},
    "fit": {"correlation": None, "groups": {}, "n_effects": 0, "n_repeated": 0, "rows_outside": 0, "rows_unvarying": 0},
    "groups *": {"points": []},
    "inference": dict.fromkeys(("covariance_root", "df", "flat", "pooled", "shrinkage", "small_sample")),
    "reading": {"amounts": [], "missing_ranges": [], "na_values_by_column": [], "spellings": {}},
    "reading spellings *": {"day_first": None, "iso_dates": True, "numerals": False},
    "design columns *": {"missing": 0, "missing_with": None},
    "design factors *": {"bands": [], "by": None, "fill": 0, "smooth": False},
}
_ADDED_KEYS |= {f"groups * random * {path}": keys for path, keys in _ADDED_KEYS.items() if path.startswith("design")}


def upgraded_document(document: State) -> State:
    """It is changed in place. Whatever is damaged is left for the reader to name."""
    for path, added in _ADDED_KEYS.items():
        for found in _objects_at(document, path.split()):
            found.update(added | found)
    for options in _objects_at(document, ["options"]):
        options.update(_upgraded_options(options))
    return document


def _objects_at(value: Any, path: Sequence[str]) -> Iterator[State]:
    if not path:
        yield from [value] if isinstance(value, dict) else []
    elif path[0] == "*" and isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _objects_at(item, path[1:])
    elif isinstance(value, dict):
        yield from _objects_at(value.get(path[0]), path[1:])


def _upgraded_options(given: State) -> State:
    from logitkit.fitting.options import OPTIONS

    options = {option.name: given.get(option.name, option.default) for option in OPTIONS}
    if options["family"] in ("absorbed", "mixed"):  # These now follow from `absorb` and the groups.
        options["family"] = None
    return options | {"bias_correction": given.get("bias_correction", False)}  # No fit was corrected then.


# The names in pickles. The first release's name every class, and the second's all but those of models and estimators.

_ERRORS = "InputError InputTypeError InputAttributeError RowsGoneError Caution"
_WARNINGS = "AliasWarning ConvergenceWarning DataWarning SeparationWarning"
_PICKLED_NAMES = {
    "errors": f"{_ERRORS} {_WARNINGS}",
    "estimators.cross_validated": "LogisticRegressionCV",
    "estimators.densities": "Spread",
    "estimators.descent": "GradientDescentClassifier",
    "estimators.descent_review": "Distance",
    "estimators.exact": "_Result",
    "estimators.gaussian": "GaussianClassifier",
    "estimators.layout": "Coding Layout",
    "estimators.learning_curves": "LearningCurves",
    "estimators.logistic": "LogisticRegression",
    "estimators.penalty_path": "PenaltyPath",
    "evaluation.calibration": "Calibration",
    "evaluation.ranking": "Roc",
    "evaluation.result": "ClassFigures Evaluation",
    "families.classes": "Classes",
    "families.family": "GroupEffects",
    "fitting.options": "FitOptions",
    "fitting.record": "Classes CovarianceRoot Diagnosis Estimate FitRecord Pooling",
    "formula.design": "CategoryVariable Design NumberVariable",
    "formula.groups": "GroupFactor Varying",
    "formula.levels": "LevelFinder",
    "formula.nodes": "Apply Constant Input Is Missing Piecewise",
    "formula.terms": "CategoricalFactor Coded NumericFactor Term",
    "formula.wide": "WideDesign",
    "inputs.layout": "Coding Layout",
    "model": "Model",
    "report.formats": "Figure Indented TextTable",
    "report.odds_ratios": "OddsRatios",
    "report.paper": "Line PaperLayout PaperTable",
    "report.summary": "Summary",
    "report.terms": "TermRow",
    "solvers.descent_history": "History Trail _Log",
    "tables.options": "ReadOptions",
    "tables.source": "ReadOptions",
    "tables.table": "Spellings",
    "tables.vocabulary": "LevelFinder",
    "teaching.descent_history": "History",
    "teaching.descent_review": "Distance",
    "teaching.learning_curves": "LearningCurves",
}
_PICKLED_MODULES = {f"logitkit.{name}" for old in _PICKLED_NAMES for name in (old, old.partition(".")[0])}


class _Gone:
    """Holds the attributes of a class that is no more, or of a cache, until what it is in has been rebuilt."""

    def __new__(cls, *_values: Any) -> _Gone:
        return super().__new__(cls)


def _classes_of_models() -> State:
    from logitkit.data.options import ReadOptions
    from logitkit.data.table import Spellings
    from logitkit.fitting.fitter import GroupEffects
    from logitkit.fitting.options import FitOptions
    from logitkit.fitting.record import CovarianceRoot, Diagnosis, Estimate, FitRecord, Pooling
    from logitkit.formula.design import CategoryVariable, Design, NumberVariable, WideDesign
    from logitkit.formula.groups import GroupFactor, Varying
    from logitkit.formula.nodes import Apply, Constant, Input, Is, Missing, Piecewise
    from logitkit.formula.terms import CategoricalFactor, Coded, NumericFactor, Term
    from logitkit.model import Model
    from logitkit.responses.response import Classes

    return locals()


def _classes_of_results() -> State:
    from logitkit.report.formats import Figure, Indented, TextTable
    from logitkit.report.odds_ratios import OddsRatios
    from logitkit.report.paper import Line, PaperLayout, PaperTable
    from logitkit.report.summary import Summary
    from logitkit.results.evaluation.result import ClassFigures, Evaluation
    from logitkit.results.evaluation.scores import Calibration, Roc

    return locals()


def _classes_of_estimators() -> State:
    from logitkit.estimators.cross_validated import LogisticRegressionCV
    from logitkit.estimators.exact import ModelParts as _Result
    from logitkit.estimators.logistic import LogisticRegression
    from logitkit.estimators.penalty_path import PenaltyPath
    from logitkit.teaching.descent import History, Trail, _Log
    from logitkit.teaching.descent_classifier import GradientDescentClassifier
    from logitkit.teaching.descent_review import Distance
    from logitkit.teaching.gaussian import GaussianClassifier, Spread
    from logitkit.teaching.learning_curves import LearningCurves

    return locals()


def _pickled_class(module: str, name: str) -> Any:
    """The lists above go by the old names, so a class that is renamed is imported `as` its old one."""
    if name not in _PICKLED_NAMES.get(module.removeprefix("logitkit."), "").split():
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    if name in ("Coding", "Layout", "LevelFinder", "TermRow"):
        return _Gone
    lightest_first = partial(vars, errors), _classes_of_models, _classes_of_results, _classes_of_estimators
    return next(found[name] for classes in lightest_first if name in (found := classes()))


class _PickledModules:
    """An importer. Each module that pickles name exists, and finds here those of its old classes that it lacks."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _PICKLED_MODULES:
            return None
        others: list[Any] = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        spec = spec or ModuleSpec(name, None, is_package=True)
        spec.loader = _Loader(spec.loader)
        return spec


class _Loader:
    def __init__(self, usual: Any) -> None:
        """The `usual` loader is None if the module is no more."""
        self._usual = usual

    def create_module(self, _spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        module.__getattr__ = partial(_pickled_class, module.__name__)
        if self._usual:
            module.__loader__ = module.__spec__.loader = self._usual
            self._usual.exec_module(module)


def open_old_pickles() -> None:
    sys.meta_path.insert(0, _PickledModules())
    PlainState._upgrade = _upgraded_state


# The objects in pickles.


def _upgraded_state(owner: Any, state: State) -> State:
    """For an estimator, a path, a summary, a diagnosis or the record of a fit."""
    from dataclasses import is_dataclass
    from inspect import signature

    state = {name: value for name, value in state.items() if name != "_rows"}  # A summary's cache.
    layout = state.pop("_layout", None)
    state = _rebuilt(unpacked_state(state), {}) | ({} if layout is None else {"_design": _design(layout)})
    if type(owner).__name__ == "PenaltyPath":  # It did not record whether the fit had an offset.
        state |= {"_names": _column_names(state["_design"]), "_has_offset": False}
    if is_dataclass(owner):
        return vars(_from_fields(type(owner), state))
    parameters = signature(type(owner)).parameters.values()
    return {each.name: each.default for each in parameters if each.default is not each.empty} | state


def _design(layout: Any) -> Any:
    """A layout had the number of X's columns, their names, and for each category its levels and their coding."""
    from logitkit.formula.design import PlainColumn, WideDesign, numbered, plain_design

    def values(stored: Any, *names: str) -> tuple[Any, ...]:
        return tuple((stored if isinstance(stored, dict) else vars(stored))[name] for name in names)

    n_inputs, names, codings = values(layout, "n_inputs", "names", "codings")
    if codings is None:
        return WideDesign(False, n_inputs, names)
    pairs = zip(names or numbered(n_inputs), codings, strict=True)
    columns = (PlainColumn(name, *values(own, "levels", "every_level")) if own else name for name, own in pairs)
    return plain_design(columns, intercept=False)


def _column_names(design: Any) -> tuple[str, ...] | None:
    """Of the frame that an estimator's design was learnt from. Columns without names were numbered."""
    from logitkit.formula.design import WideDesign, numbered

    if isinstance(design, WideDesign):
        return design.given
    names = tuple(design.variables)
    return None if names == tuple(numbered(len(names))) else names


def _rebuilt(value: Any, done: dict[int, Any]) -> Any:
    """Our classes made anew, so that they gain the fields that are new and lose their caches."""
    cls = type(value)
    if cls is dict:
        return {key: _rebuilt(item, done) for key, item in value.items()}
    if cls in (list, tuple):
        return cls(_rebuilt(item, done) for item in value)
    if not cls.__module__.startswith("logitkit."):
        return value
    if isinstance(value, tuple):
        return cls(*_rebuilt(tuple(value), done))
    if hasattr(cls, "__dataclass_fields__") and id(value) not in done:  # Expressions share their parts.
        done[id(value)] = _from_fields(cls, _rebuilt(vars(value), done))
    return done.get(id(value), value)


def _from_fields(cls: Any, state: State) -> Any:
    from logitkit.fitting.options import FitOptions
    from logitkit.formula.design import WideDesign

    if cls is WideDesign:
        return WideDesign(state["intercept"], state["_width"], state["_given"])
    if cls is FitOptions:
        return FitOptions(**_upgraded_options(state))
    return cls(**{name: value for name, value in state.items() if name in cls.__dataclass_fields__})
