"""From means and their gradients to a table of estimates, for one fit or for several that are pooled."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pandas as pd

from logitkit.data.table import Label
from logitkit.fitting.family import require, require_few_classes
from logitkit.fitting.problem import Fits, Training
from logitkit.fitting.record import FitRecord
from logitkit.inference import rubin
from logitkit.inference.estimates import Estimates
from logitkit.results.degrees import require_covariance
from logitkit.results.estimands import Estimands
from logitkit.results.margins.determinacy import Determinacy
from logitkit.results.margins.methods import method_of
from logitkit.results.margins.populations import Averager, Mean, Population
from logitkit.runtime.errors import InputError
from logitkit.runtime.threads import thread_pool

MOST_JOINT = 1000  # Estimates whose covariance is found together. A longer table has only their variances.
MOST_HELD = 2**25  # Entries of their gradients, which in a survey have one for each row: 270 MB.


class Quantity(NamedTuple):
    """A function of means. Its value is NaN if it is not estimable, and its gradient if it has no error."""

    key: tuple[Label, ...]
    value: np.ndarray  # As `Mean`'s, and so is the gradient.
    gradient: np.ndarray


class Margins(NamedTuple):
    index: pd.Index
    estimates: Estimates
    covariance: np.ndarray | None  # Of their `value`s. None if they are too many.


class Averages:
    """One fit's means, with whatever the data does not determine withheld."""

    def __init__(self, record: FitRecord, training: Training, what: str) -> None:
        require(record.family, "margins")
        require_few_classes(record.classes, what)
        require_covariance(record)
        self._method = method_of(record, training, what)
        self.sample, self.covariance, flat = self._method.sample, self._method.covariance, self._method.estimands.flat
        self.variances, self._determinacy = self._method.estimands.variances, Determinacy(flat, self.sample.rows)
        self._has_limits = bool(len(flat.diverging) or record.n_unvarying)
        self._centres_effects = bool(self.sample.rows.absorbed) and record.estimate.small_sample is not None
        self._last: tuple[Population, Averager] | None = None

    def observed(self, rows: Population) -> Mean:
        return self._judged(self._over(rows).observed())

    def at(self, rows: Population, name: str, values: Sequence[Label], held: Collection[str] = ()) -> Iterator[Mean]:
        """The columns that are `held` have already been set in these rows."""
        absorbed = [each for each in (name, *held) if each in (rows.record.options.absorb or ())]
        if absorbed and not self._method.has_effects:
            raise InputError(
                f'The groups are too short for their effects to be estimated, so the absorbed column "{absorbed[0]}" '
                "cannot be set. If it has few levels, make it a term of the formula instead."
            )
        determined = self._determinacy.at(rows, held, name, values)
        return map(self._judged, self._over(rows).at(name, values), determined)

    def slope(self, rows: Population, name: str) -> Mean:
        return self._judged(self._over(rows).slope(name))

    def by_parameters(self, gradients: np.ndarray) -> np.ndarray:
        """For their degrees of freedom. Absorbed effects are held at the mean row, so that no coding matters."""
        rows, width = self.sample.rows, len(self.variances.diagonal)
        found = self.variances.for_given(gradients[:, :width]).copy()
        if self._centres_effects:
            by_effects, means = gradients[:, width:][:, : len(rows.absorbed[0].of_levels)], self._determinacy.mean_row
            found[:, : len(means)] -= np.outer(by_effects.sum(axis=1), means)
        return found

    def _over(self, rows: Population) -> Averager:
        if self._last is None or self._last[0] is not rows:
            self._last = rows, self._method.averager(rows)
        return self._last[1]

    def _judged(self, mean: Mean, determined: bool = True) -> Mean:
        """A mean of rows that are all at a limit of 0 or 1 has that value, and no error."""
        by_parameters = mean.gradient[:, : mean.gradient.shape[1] - self._method.n_sampled]
        estimable = self._determinacy.estimable(self.variances.for_given(by_parameters)) & determined
        at_limit = ~np.any(by_parameters, axis=1) & self._has_limits
        gradient = np.where(at_limit[:, None], np.nan, mean.gradient) if at_limit.any() else mean.gradient
        return Mean(np.where(estimable, mean.value, np.nan), gradient, mean.sizes)


class _Found(NamedTuple):
    """Of one fit: quantities by classes, laid out flat."""

    keys: list[tuple[Label, ...]]
    values: np.ndarray
    variances: np.ndarray
    gradients: np.ndarray  # By the flat parameters of the columns as given.
    covariance: np.ndarray | None


def estimated(
    record: FitRecord,
    fits: Fits,
    what: str,
    quantities: Callable[[Averages], Iterable[Quantity]],
    names: Sequence[str | None],
) -> Margins:
    """`names` are those of the keys. With three or more classes, the class comes first."""
    with thread_pool():
        each = [_of_fit(averages, quantities(averages)) for averages in (Averages(*fit, what) for fit in fits)]
    found, share = (each[0], None) if record.estimate.pooling is None else _pooled(each)
    classes = record.classes
    order = np.arange(len(found.values)).reshape(-1, len(classes.reported)).T.ravel()
    estimates = Estimands(record).with_variances(found.values, found.gradients, found.variances, share)
    estimates = Estimates._make([*(numbers[order] for numbers in estimates[:4]), estimates.scale])
    covariance = None if found.covariance is None else found.covariance[np.ix_(order, order)]
    keys, levels = found.keys, list(names)
    if classes.event is None:
        keys, levels = [(label, *key) for label in classes.labels for key in keys], ["class", *levels]
    if len(levels) == 1:
        return Margins(pd.Index([key for (key,) in keys], name=levels[0]), estimates, covariance)
    return Margins(pd.MultiIndex.from_tuples(keys, names=[name or "term" for name in levels]), estimates, covariance)


def _of_fit(averages: Averages, quantities: Iterable[Quantity]) -> _Found:
    width, keys = len(averages.variances.diagonal), []
    values, variances, gradients, covariance = [np.empty(0)], [np.empty(0)], [np.empty((0, width))], np.empty((0, 0))
    for batch in _batches(iter(quantities)):
        value, gradient = np.concatenate([own.value for own in batch]), np.vstack([own.gradient for own in batch])
        no_error = ~np.isfinite(value) | ~np.isfinite(gradient).all(axis=1)
        gradient[no_error] = 0
        covariance = np.where(no_error | no_error[:, None], np.nan, averages.covariance(gradient))
        keys += [own.key for own in batch]
        values.append(value)
        variances.append(covariance.diagonal().copy())
        gradients.append(averages.by_parameters(gradient))
    every = np.concatenate(values)
    whole = covariance if len(covariance) == len(every) else None
    return _Found(keys, every, np.concatenate(variances), np.vstack(gradients), whole)


def _batches(waiting: Iterator[Quantity]) -> Iterator[list[Quantity]]:
    for first in waiting:
        count = min(MOST_JOINT // len(first.value), MOST_HELD // max(first.gradient.size, 1))
        yield list(chain([first], islice(waiting, max(count - 1, 0))))


def _pooled(each: Sequence[_Found]) -> tuple[_Found, np.ndarray]:
    """By Rubin's rules, with the share of each variance that comes from the imputations."""
    if any(own.keys != each[0].keys for own in each):
        raise InputError("The imputed tables give different rows. Name the values in at, or leave out by.")
    m, values = len(each), np.array([own.values for own in each])
    with np.errstate(invalid="ignore"):
        apart = (values - values.mean(axis=0)) / np.sqrt(m - 1)
    between, inflation = np.sum(apart**2, axis=0), 1 + 1 / m
    variances = np.mean([own.variances for own in each], axis=0) + inflation * between
    within = [own.covariance for own in each if own.covariance is not None]
    covariance = np.mean(within, axis=0) + inflation * apart.T @ apart if len(within) == m else None
    gradients = np.mean([own.gradients for own in each], axis=0)
    found = _Found(each[0].keys, values.mean(axis=0), variances, gradients, covariance)
    return found, rubin.missing_share(between, variances, m)
