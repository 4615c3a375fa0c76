"""A fit ready to run: where the two doors meet."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from logitkit.errors import InputError
from logitkit.families.classes import Classes
from logitkit.families.family import Family, Fitter, FitterSetup, Parameters
from logitkit.families.registry import family_of
from logitkit.fitting.options import FitOptions
from logitkit.fitting.record import FitRecord
from logitkit.fitting.scaling import scales_of_numbers
from logitkit.formula.design import INTERCEPT, Design
from logitkit.formula.parsing import Formula
from logitkit.objective.columns import Bounds, Columns, Penalty
from logitkit.solvers.solution import Stopping
from logitkit.sources.groups import Membership
from logitkit.sources.source import Block, Source
from logitkit.tables.source import TableSource
from logitkit.tables.table import Table
from logitkit.variance.estimators import GivenDegrees, ModelBased, Robust, Variance
from logitkit.variance.survey import Surveyed


class Grouping(NamedTuple):
    """Weighted sums over rows that count events among trials."""

    failures: float
    events: float
    log_ways: float  # Of the binomial coefficients, which the likelihood has and the loss has not.
    saturated_loss: float  # With a parameter for each row.


@dataclass(frozen=True, eq=False)
class Problem:
    """Rows, classes and options, ready for any family.

    With two classes the source's y is 1 for the event; with more, it indexes `classes.labels`.
    """

    source: Source  # Centred if there is an intercept.
    classes: Classes
    intercept: bool  # Or what stands in for one.
    describe: Callable[[], Design]  # Naming 100,000 columns takes longer than fitting them, so it waits.
    options: FitOptions
    penalty_factor: np.ndarray | None = None
    class_weighted: bool = False
    has_offset: bool = False
    stopping: Stopping = Stopping()  # noqa: RUF009
    start: np.ndarray | None = None  # Theta for the columns as given.
    n_observations: float | None = None  # For BIC and the sandwiches. By default the classes' total weight.
    grouping: Grouping | None = None
    mean_weight: float = 1.0  # Of the observations, without trials. It is 1 unless they are sampling weights.
    groups: Sequence[Membership] = ()
    sampling: Variance | None = None  # What the clusters or a survey's design call for.
    bounds: Bounds | None = None

    @property
    def observations(self) -> float:
        return sum(self.classes.totals) if self.n_observations is None else self.n_observations

    def column_names(self) -> tuple[str, ...]:
        """The intercept's comes first, whether or not the model has one."""
        return (INTERCEPT, *self.describe().names)

    @property
    def family(self) -> Family:
        return family_of(self.options.family, self.classes)

    @property
    def fitter(self) -> Fitter:
        options = self.options
        setup = FitterSetup(
            options.method,
            options.quadrature,
            self.groups,
            bias_correction=options.bias_correction,
            sampling=options.weight_kind == "sampling",
            source=self.source,
            design=self.sampling,
        )
        return self.family.fitter(setup)

    @property
    def variance(self) -> Variance:
        options, variance = self.options, self.sampling
        if variance is None:
            sampled = options.weight_kind == "sampling"
            kind, repeats = options.cov or ("sampling" if sampled else "model"), bool(options.weights) and not sampled
            variance = ModelBased() if kind == "model" else Robust(kind, repeats, self.observations, sampled)
        return variance if options.df is None else GivenDegrees(variance, options.df)

    @property
    def survey(self) -> Surveyed | None:
        """The strata and units, if the design is given by those."""
        return self.sampling if isinstance(self.sampling, Surveyed) else None

    @property
    def first_term(self) -> int:
        """The first column that has a coefficient of its own. Column 0 is the intercept's."""
        return int(not (self.intercept and self.family.has_intercept))

    def split(self, flat: np.ndarray) -> Parameters:
        """Values that are laid out as the flat parameters."""
        shape = len(self.family.logits), 1 + self.source.shape[1] - self.first_term
        return Parameters(flat[: shape[0] * shape[1]].reshape(shape), flat[shape[0] * shape[1] :])

    def columns(self, alpha: float) -> Columns:
        width = self.source.shape[1]
        factor = np.append(0.0, np.ones(width) if self.penalty_factor is None else self.penalty_factor) * alpha
        spread = np.append(1.0, self._scales()) if alpha and self.options.standardize is not False else 1.0
        ratio = self.options.l1_ratio
        penalty = Penalty(factor * ratio * spread, factor * (1 - ratio) * spread**2, self.bounds)
        return Columns(self.source, penalty, np.append(self.intercept, np.ones(width, bool)))

    def _scales(self) -> np.ndarray:
        if self.options.standardize:
            return column_spreads(self.source)
        return scales_of_numbers(self.describe(), column_spreads(self.source, if_constant=0.0))


@dataclass(frozen=True, eq=False)
class Training:
    """The rows behind a formula's fit, kept for the questions that need them."""

    problem: Problem
    table: Table | None  # The rows used. None if they were never in memory together.
    rows_used: np.ndarray | None  # Over the rows of the input.
    formula: Formula
    index: Any = None  # The input's, if it was a pandas frame.
    open_data: Callable[[], TableSource] | None = (
        None  # The input as it now is, for the columns that the model does not use.
    )
    before_dropping: Table | None = None  # All its rows, if groups were dropped for having one outcome.


Fits = Sequence[tuple[FitRecord, Training]]  # One, or one for each imputed table.


def require_rows(training: Training | None, what: str) -> Training:
    if training is None:
        raise InputError(
            f"{what} needs the training rows, which a loaded or pooled model or an estimator does not keep. "
            "Fit the formula to its data again, and ask it of that model."
        )
    return training


def column_means(source: Source) -> np.ndarray:
    def on_block(block: Block) -> tuple[float, np.ndarray]:
        weight = block.outcome.weights()[None]
        return weight.sum(), block.X.transposed_times(weight)[0]

    weight, sums = source.sum(on_block)
    return sums / weight + source.centre


def column_spreads(source: Source, if_constant: float = 1.0) -> np.ndarray:
    """Weighted population standard deviations."""

    def on_block(block: Block) -> tuple[float, np.ndarray, np.ndarray]:
        weight = block.outcome.weights()[None]
        return weight.sum(), block.X.transposed_times(weight)[0], block.X.transposed_times(weight, True)[0]

    with np.errstate(over="ignore", invalid="ignore"):  # The solver's first pass reports what is not finite.
        weight, sums, squares = source.sum(on_block)
        variance = squares / weight - (sums / weight) ** 2
        return np.sqrt(np.where(variance > 1e-14 * squares / weight, variance, if_constant**2))
