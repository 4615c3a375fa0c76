"""Any classifier with some rows, as the plots of its probabilities see it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from logitkit.data.cells.cells import library_of
from logitkit.data.cells.vocabulary import LevelFinder
from logitkit.data.reading import open_table
from logitkit.data.table import Categories, Numbers, Table
from logitkit.deploy.group_effects import for_typical_group
from logitkit.deploy.scoring import columns_needed, open_rows, probabilities
from logitkit.fitting.record import FitRecord
from logitkit.formula.calculator import Calculator
from logitkit.formula.design import NumberVariable
from logitkit.formula.nodes import inputs
from logitkit.formula.parsing import parse_target, response
from logitkit.formula.terms import as_categories, offer
from logitkit.runtime.errors import InputError, InputTypeError, suggestion

GRID_VALUES = 2**22  # Values of a grid written out at a time.

Varied = Mapping[int, np.ndarray]  # Values for some columns, by position.


@dataclass(frozen=True, eq=False)
class Scene:
    names: Sequence[str]
    numeric: Sequence[int]  # The positions of the columns that can be an axis.
    values: Callable[[int], np.ndarray]  # Of one of those, in each row.
    predict: Callable[[Varied], np.ndarray]  # Rows by classes, with the other columns at typical values.
    classes: Sequence[Any]
    event: int = 1  # Among two classes.
    observed: np.ndarray | None = None  # Each row's position among the classes or, with trials, its share.

    def choose(self, columns: Sequence[str | int] | None, count: int) -> list[int]:
        """Positions of so many numeric columns, given by name or position. By default the first."""
        if columns is None:
            if len(self.numeric) < count:
                raise InputError(f"This plot needs {count} numeric columns, and the model has {len(self.numeric)}.")
            return list(self.numeric[:count])
        chosen = [self._position(column) for column in ([columns] if isinstance(columns, str | int) else columns)]
        if len(set(chosen)) != count or len(chosen) != count:
            raise InputError(f"This plot needs {count} different columns, not {columns!r}.")
        return chosen

    def _position(self, column: str | int) -> int:
        position = self.names.index(column) if column in self.names else column
        if position in self.numeric:
            return int(position)
        known = [self.names[at] for at in self.numeric]
        raise InputError(f'The model has no numeric column "{column}".{suggestion(str(column), known)}')


def scene_of(model: Any, X: Any, y: Any) -> Scene:
    if hasattr(model, "label_names_") or isinstance(getattr(model, "_labels", None), FitRecord):
        raise InputError("This plot draws one label, and the fit has many. Take one, as in estimator.model_[label].")
    if isinstance(getattr(model, "_record", None), FitRecord) and not hasattr(model, "fit"):
        scene = _of_formula(model, X, read_target=y is None)
    elif not (hasattr(model, "predict_proba") and hasattr(model, "classes_")):
        raise InputTypeError(f"This plot needs a fitted model or classifier, and this {type(model).__name__} is none.")
    elif X is None:
        raise InputError("An estimator keeps no rows, so give the plot X, and y to mark the classes.")
    else:
        scene = _of_frame(model, X) if library_of(X) else _of_array(model, X)
    if y is None:
        return scene
    codes, labels = pd.factorize(np.ravel(y))
    if scene.numeric and len(codes) != (n := len(scene.values(scene.numeric[0]))):
        raise InputError(f"X has {n:,} rows, but y has {len(codes):,}.")
    return replace(scene, observed=_among(Categories(codes, tuple(labels.tolist())), scene.classes))


def _of_array(model: Any, X: Any) -> Scene:
    X = sparse.csc_array(X) if sparse.issparse(X) else np.asarray(X, float)
    if X.ndim != 2 or not X.shape[0]:
        raise InputError(f"X must have rows and columns, but has the shape {X.shape}.")
    p = X.shape[1]

    def predict_dense(varied: Varied) -> np.ndarray:
        grid, typical, answers = np.column_stack(list(varied.values())), _median(X), []
        for tile in np.array_split(grid, min(1 + len(grid) * p // GRID_VALUES, len(grid))):
            rows = np.tile(typical, (len(tile), 1))
            rows[:, list(varied)] = tile
            answers.append(model.predict_proba(rows))
        return np.concatenate(answers)

    def predict_sparse(varied: Varied) -> np.ndarray:
        """What is typical of a sparse column is 0."""
        grid = sparse.csr_array(np.column_stack(list(varied.values())))
        return model.predict_proba(grid @ sparse.eye_array(p, format="csr")[list(varied)])

    names, classes = [f"x{at}" for at in range(p)], list(model.classes_)
    if sparse.issparse(X):
        return Scene(names, range(p), lambda at: X[:, [at]].toarray()[:, 0], predict_sparse, classes)
    return Scene(names, range(p), lambda at: X[:, at], predict_dense, classes)


def _of_frame(model: Any, X: Any) -> Scene:
    if library_of(X) != "pandas":
        X = pd.DataFrame({name: np.asarray(X[name]) for name in open_table(X).names})
    if X.ndim != 2 or not len(X):
        raise InputError(f"X must have rows and columns, but has the shape {X.shape}.")
    numeric = [at for at, dtype in enumerate(X.dtypes) if dtype.kind in "fiu"]

    def values(at: int) -> np.ndarray:
        return X.iloc[:, at].to_numpy(float, na_value=np.nan)

    def predict(varied: Varied) -> np.ndarray:
        size = len(next(iter(varied.values())))
        columns = {
            name: varied.get(at, np.full(size, _median(values(at))))
            if at in numeric
            else X[name].mode(dropna=False).array.take(np.zeros(size, int))
            for at, name in enumerate(X.columns)
        }
        return model.predict_proba(pd.DataFrame(columns))

    return Scene([str(name) for name in X.columns], numeric, values, predict, list(model.classes_))


def _of_formula(model: Any, data: Any, read_target: bool) -> Scene:
    record = for_typical_group(model._record)
    names, kinds = columns_needed(record)
    training = model._training
    if data is None and (training is None or training.table is None):
        raise InputError("This model keeps no rows, so give the plot some data.")
    source = None if data is None else open_rows(record, data)
    table = training.table if source is None else source.read(names, kinds)
    numeric = [at for at, name in enumerate(names) if isinstance(record.design.variables.get(name), NumberVariable)]

    def predict(varied: Varied) -> np.ndarray:
        size = len(next(iter(varied.values())))
        columns = {
            name: Numbers(varied[at]) if at in varied else _typical(table.columns[name]).take(np.zeros(size, int))
            for at, name in enumerate(names)
        }
        return probabilities(record, Table(columns, range(size)))

    observed = _observed(record, table, source) if read_target else None
    event = 1 - record.classes.baseline if record.classes.event is not None else 1
    return Scene(
        names, numeric, lambda at: Calculator(table).numbers(names[at]), predict, record.classes.labels, event, observed
    )


def _observed(record: FitRecord, table: Table, source: Any) -> np.ndarray | None:
    """From the data's own target, if it has one."""
    if record.formula is None:
        return None
    try:
        target = parse_target(record.formula, table.columns if source is None else source.names)
    except InputError:
        return None
    trials = record.options.trials
    if source is not None:
        table = source.read([*inputs(*target.arguments), *filter(None, [trials])])
    column = response(target, table)
    if record.options.has_labels or not isinstance(column, Numbers):
        return _among(as_categories(column), record.classes.labels)
    with np.errstate(invalid="ignore"):
        return column.values / (Calculator(table).numbers(trials) if trials else 1)


def _among(column: Categories, classes: Sequence[Any]) -> np.ndarray:
    finder = LevelFinder(classes)
    found = [finder.find(level) for level in column.levels]
    for code in np.unique(column.codes[column.codes >= 0]):
        if found[code] is None:
            label = column.levels[code]
            raise InputError(f'The model has no class "{label}".{offer(label, classes)}')
    return np.array([*found, None], float)[column.codes]


def _median(values: np.ndarray) -> np.ndarray:
    """One that occurs, since a column of numbers may be a code or a flag."""
    return np.nanquantile(values, 0.5, axis=0, method="lower")


def _typical(column: Numbers | Categories) -> Numbers | Categories:
    if isinstance(column, Numbers):
        return Numbers(np.array([_median(column.values)], float))
    return replace(column, codes=np.array([np.bincount(column.codes[column.codes >= 0], minlength=1).argmax()]))
