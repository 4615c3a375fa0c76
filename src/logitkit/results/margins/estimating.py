"""From means and their gradients to a table, with every invalid entry withheld."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from logitkit.errors import warn
from logitkit.families.absorbed.fitter import AbsorbedFitter
from logitkit.families.mixed.fitter import MixedFitter
from logitkit.families.registry import require, require_few_classes
from logitkit.fitting.problem import Training
from logitkit.fitting.record import FitRecord
from logitkit.results.margins.given import GivenAverager
from logitkit.results.margins.integrated import IntegratedAverager
from logitkit.results.margins.means import Method, Population
from logitkit.results.rows import fitted, unchanged_rows
from logitkit.results.validity import aliased
from logitkit.results.variances import Variances
from logitkit.tables.table import Label

AT_ONCE = 32  # Their errors come from one product of matrices.


class Quantity(NamedTuple):
    key: tuple[Label, ...]
    value: np.ndarray  # As `Mean`'s, and so is the gradient.
    gradient: np.ndarray
    moved: np.ndarray  # A mask of the coefficients whose columns the change reaches.
    # Those that may be infinite and still leave it a value, as a level without events has probability 0.
    may_diverge: np.ndarray
    is_change: bool = True  # As an effect is, and a risk is not.


class MarginTables:
    def __init__(self, record: FitRecord, training: Training, what: str) -> None:
        require(record.family, "margins")
        require_few_classes(record.classes, what)
        self.record, self._variances = record, Variances(record)
        codes = [group.codes for group in training.problem.groups if not group.terms]
        self.rows = Population(record, *unchanged_rows(record, training, what), codes)
        if record.n_unvarying:
            weightless = " That count includes any groups without weight." if record.options.weights else ""
            warn(
                f"These are means over the {record.n_used:,} rows used. They leave out the {record.n_unvarying:,} in "
                f"groups whose outcome never varies, where the risk is 0 or 1 and nothing has an effect.{weightless}"
            )
        self.averager, self._variances_of = self._method(training, what)

    def table(self, quantities: Iterable[Quantity], names: Sequence[str | None]) -> pd.DataFrame:
        """`estimate` and `std_err` by keys with these `names`. With three or more classes, by class first."""
        classes, waiting = self.record.classes, iter(quantities)
        keys, found = [], [np.empty((2, 0, len(classes.reported)))]
        while batch := list(islice(waiting, AT_ONCE)):
            keys += [quantity.key for quantity in batch]
            found.append(self._with_errors(batch))
        if classes.event is None:
            keys, names = (
                [(label, *key) for label in classes.labels for key in keys],
                ["class", *(n or "term" for n in names)],
            )
        several = len(names) > 1
        index = (
            pd.MultiIndex.from_tuples(keys, names=names) if several else pd.Index([k for (k,) in keys], name=names[0])
        )
        return pd.DataFrame(np.concatenate(found, axis=1).T.reshape(-1, 2), index, ["estimate", "std_err"])

    def _with_errors(self, batch: list[Quantity]) -> np.ndarray:
        _, *fields = zip(*batch, strict=True)
        (value, gradient, moved, may_diverge, is_change), spoiled = map(np.array, fields), self._variances.spoiled
        infinite = spoiled[: self._variances.size].reshape(self._variances.shape).any(axis=0)
        gradient, diverges = gradient.reshape(value.size, -1), (moved & infinite).any(axis=1)
        unknown = gradient[:, : len(spoiled)][:, spoiled].any(axis=1) | ~np.isfinite(gradient).all(axis=1)
        error = np.sqrt(np.maximum(self._variances_of(np.where(unknown[:, None], 0, gradient)), 0)).reshape(value.shape)
        error[unknown.reshape(value.shape) | diverges[:, None]] = np.nan
        error[is_change & self._variances.on_bounds_alone(moved)] = np.nan
        undefined = (moved & aliased(self.record)[0]).any(axis=1) | (diverges & (infinite & ~may_diverge).any(axis=1))
        return np.where(undefined[:, None], np.nan, [value, error])

    def _method(self, training: Training, what: str) -> Method:
        fitter, given = training.problem.fitter, partial(GivenAverager, self._variances)
        if not isinstance(fitter, MixedFitter | AbsorbedFitter):
            return Method(given, self._variances.of_gradients)
        columns, parameters = fitted(self.record, training, what).columns, self.record.estimate.parameters
        if isinstance(fitter, MixedFitter):
            moves = fitter.information(columns, parameters).moves
            return Method(IntegratedAverager, lambda gradients: np.sum((gradients @ moves) ** 2, axis=1))
        equations, variance = fitter.delta_method(columns), training.problem.variance
        return Method(given, lambda gradients: np.diagonal(np.asarray(variance(equations(gradients)).matrix)))
