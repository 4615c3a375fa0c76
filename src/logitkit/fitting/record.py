"""All that a fit leaves behind, without its rows. This is what is saved, printed and scored with."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from logitkit.data.cells.vocabulary import Vocabulary
from logitkit.data.options import ReadOptions
from logitkit.data.table import Label, Spellings
from logitkit.fitting.family import Family, family_of
from logitkit.fitting.fitter import GroupEffects, Parameters, WorkingCorrelation
from logitkit.fitting.options import FitOptions
from logitkit.formula.design import CategoryVariable, Design, NumberVariable, Variable
from logitkit.formula.encoding import Unseen, indicators_of
from logitkit.formula.groups import GroupFactor
from logitkit.formula.nodes import inputs
from logitkit.formula.terms import Term
from logitkit.inference.estimability import FlatDirections
from logitkit.inference.variance.small_sample import SmallSample
from logitkit.responses.response import Classes, Link, Response
from logitkit.runtime.errors import Caution
from logitkit.runtime.pickling import PlainState, stored_as

POSTERIOR = "posterior"  # The kind of covariance under a prior or with a smooth.
STORED_LEVEL = 0.95  # Of `Estimate.firth_limits`.
STATISTICS = "log_likelihood", "deviance", "null_deviance", "aic", "bic"  # The fields of `Estimate` that need a loss.
NO_STATISTICS: Mapping[str, Any] = dict.fromkeys(STATISTICS, math.nan)


@stored_as("diagnosis")
@dataclass(frozen=True)
class Diagnosis(PlainState):
    """Whether a fit can be trusted.

    Attributes:
        converged: A check apart from the solver found the objective within the tolerance of its minimum, each
            coefficient within 0.01 of a standard error, and each fitted probability within 1e-4. For a mixed
            model: the likelihood's slope and curvature show a local maximum.
        separated: Terms with no finite estimate, each with "+", "-" or, if it can diverge either way, "±".
            In a multinomial model, each with a mapping from class to sign, against the baseline.
        aliased: Terms left out because they repeat earlier ones.
        notes: What a reader should know about the fit, in sentences.
        gap: A proven bound on how far the objective is above its minimum. It may be loose. NaN for Firth's
            objective, which is not convex, and for a stored model that recorded none.
        cautions: Those of the notes that can change a conclusion.
        at_bound: Coefficients that lie on one of their bounds. They have no standard error.
    """

    converged: bool = True
    separated: dict[str, str | dict[Label, str]] = field(default_factory=dict)
    aliased: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    gap: float = field(default=math.nan, compare=False)  # It depends on the way that the solver took.
    cautions: tuple[str, ...] = ()
    at_bound: list[str] = field(default_factory=list)


def with_notes(diagnosis: Diagnosis, more: Iterable[str]) -> Diagnosis:
    """Those of them that are a `Caution` are also listed as such."""
    more = list(dict.fromkeys(more))
    cautions = (str(note) for note in more if isinstance(note, Caution))
    return replace(diagnosis, notes=[*diagnosis.notes, *map(str, more)], cautions=(*diagnosis.cautions, *cautions))


@stored_as("covariance root")
@dataclass(frozen=True, eq=False)
class CovarianceRoot:
    """The part of a square root of the covariance that accounts for the nearly dependent coefficients.

    It is for the design with `centre` taken from those columns, which changes only the intercept, or the
    ancillary parameters that stand in for it. There, the covariance less factor·factorᵀ is 0 in every row of theirs.
    """

    columns: np.ndarray  # Their positions among `FitRecord.terms`.
    centre: np.ndarray  # For each of them.
    factor: np.ndarray  # A row for each of the covariance's, which is 0 where that is NaN and not separated.

    @classmethod
    def empty(cls, n_coefficients: int) -> CovarianceRoot:
        return cls(np.empty(0, np.intp), np.empty(0), np.empty((n_coefficients, 0)))


@dataclass(frozen=True, eq=False)
class Pooling:
    """Of fits to imputed tables."""

    count: int
    complete_df: float  # Had no value been missing.
    between: np.ndarray  # The covariance of the fits' estimates, laid out as `Estimate.covariance`.


@stored_as("estimate")
@dataclass(frozen=True, eq=False)
class Estimate:
    """The numbers of a fit. Coefficients are on the columns' own scale, and always finite."""

    coef: np.ndarray  # `Response.logits` by `FitRecord.terms`.
    # Over `coef.ravel()` and then, up to `MANY_CLASSES`, `ancillary`. NaN for separated and aliased terms.
    covariance: np.ndarray | None
    covariance_kind: str | None  # Such as "model", "CR2" or "pooled". The model file's schema lists them all.
    why_no_inference: str | None  # A sentence, whenever there is no covariance.
    alpha: float  # As given, or as tuned.
    log_likelihood: float
    deviance: float
    null_deviance: float
    aic: float  # NaN where the number of parameters is not defined, as under a penalty.
    bic: float
    iterations: int
    diagnosis: Diagnosis
    # Firth's own answers, shaped as `coef`. They need the rows, so they are found at once and kept.
    firth_p_value: np.ndarray | None = None
    firth_limits: np.ndarray | None = None  # Lower and upper at 95%, along a first axis.
    # For the columns as given, with the intercept's column and a row for each logit: the symmetric softmax,
    # which under a lasso does not follow from `coef`. It is not saved.
    theta: np.ndarray | None = None
    # None without a covariance. A loaded model may lack it even with one.
    covariance_root: CovarianceRoot | None = None
    ancillary: tuple[float, ...] = ()  # As `Response.ancillary` names them.
    df: float = math.inf  # Of t, for tests and intervals. Where they differ, the least of any coefficient's.
    pooling: Pooling | None = None
    effects: tuple[GroupEffects, ...] = ()  # For each of `FitRecord.groups`.
    n_effects: int = 0  # The parameters that they stand for: free absorbed effects, or variances and correlations.
    n_repeated: int = 0  # Of the coefficients that are not aliased: those that only repeat the first logit's.
    means: np.ndarray | None = None  # Of the design's columns in training. Only those with a coefficient matter.
    small_sample: SmallSample | None = None  # Where the degrees of freedom depend on what is estimated.
    # None without aliases and separation, and without a covariance. A loaded model may lack it even with them.
    flat: FlatDirections | None = None
    correlation: WorkingCorrelation | None = None  # Of estimating equations, unless separation is complete.
    # With a prior or a smooth, and shaped as `coef`: the share of a degree of freedom that each has lost to its own
    # independent prior, or to its curve's penalty. NaN for such a coefficient if there is no covariance.
    shrinkage: np.ndarray | None = None

    @property
    def parameters(self) -> Parameters:
        return Parameters(self.coef, np.array(self.ancillary), effects=self.effects)

    @property
    def strengths(self) -> np.ndarray:
        """For each coefficient of a model with one logit: the penalty that gives its `shrinkage` at its variance.

        With the posterior's own covariance, and not a sandwich or a pooled one, that is the penalty of the fit.
        """
        assert self.shrinkage is not None
        assert self.covariance is not None
        lost, variances = self.shrinkage[0], self.covariance.diagonal()[: self.coef.size]
        return np.divide(lost, variances, out=np.zeros(len(lost)), where=(lost > 0) & (variances > 0))

    @property
    def edf(self) -> float:
        """Effective degrees of freedom: the parameters, of which those with a prior count only in part."""
        return self.n_parameters - (0.0 if self.shrinkage is None else float(self.shrinkage.sum()))

    @property
    def n_parameters(self) -> int:
        """Those that were estimated: not the aliased, nor those at a bound."""
        known = len(self.coef) * len(self.diagnosis.aliased) + len(self.diagnosis.at_bound)
        return self.coef.size - self.n_repeated + len(self.ancillary) + self.n_effects - known


@dataclass(frozen=True, eq=False)
class FitRecord(PlainState):
    formula: str | None  # None for an estimator's fit.
    target: str
    design: Design
    options: FitOptions
    classes: Classes
    estimate: Estimate
    n_used: int
    n_dropped: int = 0
    missing: Mapping[str, int] = field(default_factory=dict)  # Missing values in each column that has any.
    reading: ReadOptions = field(default_factory=ReadOptions)  # Those that also hold for new rows.
    spellings: Mapping[str, Spellings] = field(default_factory=dict)  # By column, for those that have any.
    groups: tuple[GroupFactor, ...] = ()  # Those that have effects, as a conditional model's sets do not.
    n_groups: Mapping[str, int] = field(default_factory=dict)  # In the rows used, by factor.
    n_unvarying: int = 0  # Of the rows dropped: those of groups with only one outcome.
    n_outside: int = 0  # Of the subset. They are not among those dropped.
    labels: Mapping[str, str] = field(default_factory=dict)  # The data file's own, by column.
    unseen: Unseen = "error"  # What a new level gets unless the caller says: an estimator may "ignore" it.

    @cached_property
    def family(self) -> Family:
        return family_of(self.options, len(self.classes.labels), any(group.random for group in self.groups))

    @cached_property
    def response(self) -> Response:
        return self.family.response(self.classes)

    @cached_property
    def link(self) -> Link:
        return self.response.link(np.array(self.estimate.ancillary))

    @cached_property
    def averages(self) -> bool:
        """Whether a new group's probabilities are averaged over random effects that have some variance."""
        return any(effects.root.any() for effects in self.estimate.effects)

    @property
    def scoring_link(self) -> Link:
        """For the logits of new rows. Averaging moves the logit differently at each threshold."""
        return self.link.by_cut if self.averages else self.link

    @property
    def distinct(self) -> np.ndarray:
        """A mask shaped as the coefficients. One that the logits share counts only in the first."""
        mask = np.ones(self.estimate.coef.shape, bool)
        if self.options.nominal:
            mask[1:] = nominal_columns(self.design, self.options.nominal)
        return mask

    @property
    def by_class(self) -> bool:
        """Whether there are several logits, so that results by term stand under each one's class."""
        return len(self.response.logits) > 1

    @property
    def coef_by_class(self) -> bool:
        """Whether the coefficients form a table of terms by classes, and not one list."""
        return self.by_class and not self.response.shares_slopes

    @property
    def designs(self) -> list[Design]:
        """That of the coefficients, and those of any random effects."""
        return [self.design, *(varying.design for group in self.groups for varying in group.random)]

    @cached_property
    def inputs(self) -> dict[str, Variable]:
        """The columns that a row's logit is computed from."""
        found = {name: variable for design in self.designs for name, variable in design.variables.items()}
        for group in self.groups:
            for name, labels in zip(group.columns, group.labels, strict=True):
                found.setdefault(name, CategoryVariable(labels, labels[0]))
        if self.options.offset is not None:
            found.setdefault(self.options.offset, NumberVariable(mean=0.0))
        return found

    @cached_property
    def dates(self) -> set[str]:
        """Those of them that hold dates."""
        return {name for design in self.designs for name in design.dates}

    @cached_property
    def levels(self) -> dict[str, tuple[Label, ...]]:
        """Of the inputs that are categories or groups."""
        found = {name: each.levels for name, each in self.inputs.items() if isinstance(each, CategoryVariable)}
        return found | {name: own for g in self.groups for name, own in zip(g.columns, g.labels, strict=True)}

    @cached_property
    def vocabularies(self) -> dict[str, Vocabulary]:
        """For each column whose cells are read by what was fitted: the categories, and numbers with a mark."""
        levels = dict(self.levels)
        if self.options.has_labels:
            levels[self.target] = self.classes.labels
        return {
            name: Vocabulary(levels.get(name, ()), self.spellings.get(name, Spellings()), self.reading.exact_labels)
            for name in (*levels, *self.spellings)
        }

    @property
    def terms(self) -> tuple[str, ...]:
        return self.design.coefficient_names


def nominal_columns(design: Design, names: Iterable[str]) -> np.ndarray:
    """A mask of the design's columns. A term brings those within it, or the model would depend on reference levels."""
    named, mask = [term for name in names for term in terms_named(design, name)], np.zeros(design.width, bool)
    within = [term for term in design.terms if any(term is other or other.contains(term) for other in named)]
    for term in within:
        for own in term, *indicators_of(term, design.indicators):  # Or else a gap's thresholds would be those of 0.
            mask[own.columns] = True
    return mask


def terms_named(design: Design, name: str) -> list[Term]:
    """The term that is written so, or those that read that column alone."""

    def factors(text: str) -> set[str]:
        return set(re.sub(r"[\s`]", "", text).replace("^", "**").split(":"))

    def columns(term: Term) -> list[str]:
        return list(inputs(*(node for factor in term.factors for node in factor.nodes)))

    return [term for term in design.terms if factors(term.name) == factors(name) or columns(term) == [name]]
