"""A fit ready to run: where the two doors meet."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np

from logitkit.data.source import TableSource
from logitkit.data.table import Table
from logitkit.fitting.effects.correlated.visits import Timetable
from logitkit.fitting.family import ABSORBED, NO_EFFECTS, RANDOM, Family, family_of
from logitkit.fitting.fitter import Fitter, FitterSetup, Parameters
from logitkit.fitting.options import CovarianceName, FitOptions
from logitkit.fitting.posterior.prior import Prior
from logitkit.fitting.record import FitRecord, nominal_columns
from logitkit.formula.design import INTERCEPT, Design
from logitkit.formula.encoding import is_indicator
from logitkit.formula.parsing import Formula
from logitkit.formula.terms import CategoricalFactor, Coded
from logitkit.inference.variance.estimators import GivenDegrees, ModelBased, Robust, Variance
from logitkit.inference.variance.survey import Surveyed
from logitkit.matrices.memory import MemorySource
from logitkit.matrices.source import Block, Membership, Source
from logitkit.responses.binary import Binary
from logitkit.responses.multinomial import Multinomial
from logitkit.responses.response import Classes, Response
from logitkit.runtime.errors import InputError
from logitkit.solvers.columns import Bounds, Columns, Penalty
from logitkit.solvers.objective import Objective
from logitkit.solvers.solution import Stopping

if TYPE_CHECKING:
    from logitkit.fitting.softmax.fitter import SoftmaxFitter


class TrialSums(NamedTuple):
    """Weighted sums over rows that count events among trials, or hold shares."""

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
    trial_sums: TrialSums | None = None
    mean_weight: float = 1.0  # Of the observations, without trials. It is 1 unless they are sampling weights.
    groups: Sequence[Membership] = ()
    sampling: Variance | None = None  # What the clusters or a survey's design call for.
    bounds: Bounds | None = None
    has_smooths: bool = False
    timetable: Timetable | None = None  # The clusters' visits, for a working correlation.

    @property
    def observations(self) -> float:
        return sum(self.classes.totals) if self.n_observations is None else self.n_observations

    def column_names(self) -> tuple[str, ...]:
        """The intercept's comes first, whether or not the model has one."""
        return (INTERCEPT, *self.describe().names)

    @cached_property
    def family(self) -> Family:
        return family_of(self.options, len(self.classes.labels), any(group.terms for group in self.groups))

    @cached_property
    def response(self) -> Response:
        return self.family.response(self.classes)

    @cached_property
    def prior(self) -> Prior | None:
        """From the option, and from any smooths."""
        if self.options.prior is None and not self.has_smooths:
            return None
        from logitkit.fitting.posterior.building import prior_of

        return prior_of(self.options, self.describe(), self.response, self._scales)

    @property
    def plain_fitter(self) -> Fitter:
        """Of the response without any effects. Each fitter is imported only if it is used."""
        if self.options.nominal:
            from logitkit.fitting.ordinal.partial import PartialFitter

            nominal = nominal_columns(self.describe(), self.options.nominal)
            return PartialFitter(np.array(self.classes.totals), np.append(True, nominal), self.column_names())
        if self.response.ancillary:
            from logitkit.fitting.ordinal.fitter import OrdinalFitter

            return OrdinalFitter(np.array(self.classes.totals))
        from logitkit.fitting.softmax.fitter import FirthFitter, SoftmaxFitter

        likelihood = Binary() if len(self.response.logits) == 1 else Multinomial(len(self.classes.labels))
        return (FirthFitter if self.options.method == "firth" else SoftmaxFitter)(likelihood, self.classes.baseline)

    @property
    def fitter(self) -> Fitter:
        options, effects, plain = self.options, self.family.effects, self.plain_fitter
        if self.prior is not None:
            plain = self._under_prior(plain, self.prior)
        if effects is NO_EFFECTS:
            return plain
        if self.timetable is not None:
            from logitkit.fitting.effects.correlated.fitter import CorrelatedFitter

            return CorrelatedFitter(Binary(), self.classes.baseline, self.timetable)
        if effects is RANDOM:
            from logitkit.fitting.effects.random.fitter import fitter_for
        elif effects is ABSORBED:
            from logitkit.fitting.effects.absorbed.choice import fitter_for
        else:
            from logitkit.fitting.effects.conditional.fitter import fitter_for
        setup = FitterSetup(
            self.response,
            plain,
            options.quadrature,
            self.groups,
            bias_correction=options.bias_correction,
            sampling_weights=options.weight_kind == "sampling",
            source=self.source,
            variance=self.sampling,
        )
        return fitter_for(setup)

    def _under_prior(self, plain: Fitter, prior: Prior) -> Fitter:
        from logitkit.fitting.posterior.dispersion import DispersedFitter
        from logitkit.fitting.posterior.fitter import PosteriorFitter

        if isinstance(self.variance, ModelBased):
            return PosteriorFitter(plain, prior)
        return DispersedFitter(plain, prior, self.variance, self.mean_weight, "likelihood" not in self.family.supports)

    @property
    def variance(self) -> Variance:
        options, variance = self.options, self.sampling
        if variance is None:
            sampled = options.weight_kind == "sampling"
            usual: CovarianceName = "model" if "likelihood" in self.family.supports else "HC0"
            kind, repeats = options.cov or ("sampling" if sampled else usual), self.source.weighted and not sampled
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
        shape = len(self.response.logits), 1 + self.source.shape[1] - self.first_term
        return Parameters(flat[: shape[0] * shape[1]].reshape(shape), flat[shape[0] * shape[1] :])

    def columns(self, alpha: float) -> Columns:
        width = self.source.shape[1]
        factor = np.append(0.0, np.ones(width) if self.penalty_factor is None else self.penalty_factor) * alpha
        spread = np.append(1.0, self._scales()) if alpha else 1.0
        ratio = self.options.l1_ratio
        penalty = Penalty(factor * ratio * spread, factor * (1 - ratio) * spread**2, self.bounds)
        return Columns(self.source, penalty, np.append(self.intercept, np.ones(width, bool)))

    def objective(self, alpha: float) -> Objective:
        """For paths and updates, which serve only a model without thresholds, effects or a prior."""
        return cast("SoftmaxFitter", self.plain_fitter).objective(self.columns(alpha))

    def with_options(self, **changes: Any) -> Problem:
        return replace(self, options=replace(self.options, **changes))

    def _scales(self) -> np.ndarray:
        if self.options.standardize is False:
            return np.ones(self.source.shape[1])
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
    # The input as it now is, for the columns that the model does not use.
    open_data: Callable[[], TableSource] | None = None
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
    if isinstance(source, MemorySource) and source.known_sums is not None:
        return source.known_sums / source.whole.outcome.weights().sum() + source.centre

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


# The units in which a formula's penalty measures each coefficient, by default.


def scales_of_numbers(design: Design, spreads: np.ndarray) -> np.ndarray:
    """From each column's standard deviation, which is 0 for a constant: that of a number, and 1 for an indicator.

    A rare level's indicator has a small deviation, so standardising it would all but lift its penalty. For the same
    reason a number that is split by levels, as in `x:g`, has one scale for all of them, from their summed variance.
    """
    scales, start = np.ones(len(spreads)), 0
    for block in (block for term in design.terms for block in term.blocks):
        widths = [coded.width for coded in block]
        columns = slice(start, start := start + math.prod(widths))
        by_level = tuple(axis for axis, coded in enumerate(block) if _indicates(coded))
        if len(by_level) < len(block):
            variances = np.square(spreads[columns]).reshape(widths, order="F").sum(axis=by_level, keepdims=True)
            scales[columns] = np.sqrt(np.broadcast_to(variances, widths)).ravel(order="F")
    return np.where(scales > 0, scales, 1.0)


def _indicates(coded: Coded) -> bool:
    return isinstance(coded.factor, CategoricalFactor) or is_indicator(coded.factor)
