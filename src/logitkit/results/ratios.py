"""Odds ratios as a paper lists them: by term and level, with references, counts and crude ratios."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import compress
from numbers import Real
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from logitkit.data.table import Label
from logitkit.fitting.options import Carried
from logitkit.fitting.record import FitRecord
from logitkit.formula.design import Design
from logitkit.formula.encoding import indicators_of, is_indicator
from logitkit.formula.nodes import inputs
from logitkit.formula.terms import CategoricalFactor, Coded, NumericFactor, Term, combinations
from logitkit.inference.estimates import check_level
from logitkit.responses.ordinal import EVERY_THRESHOLD
from logitkit.results.coefficients import p_values, table_limits
from logitkit.results.degrees import aliased, divergence, require_covariance
from logitkit.results.display_names import DisplayNames, column_of
from logitkit.runtime.errors import CURVE_CALL, InputError, InputTypeError, RowsGoneError, listed, suggestion

if TYPE_CHECKING:
    from logitkit.fitting.problem import Training
    from logitkit.matrices.source import Block
    from logitkit.results.reference_grid import WithinLevel

REFERENCE, ALIASED, CURVE, NOT_ESTIMABLE = "reference", "aliased", "curve", "not estimable"


SAME = 1e-12  # A coefficient that the logits share differs between them only by rounding.


class Ratio(NamedTuple):
    value: float
    lower: float = np.nan
    upper: float = np.nan
    p_value: float = np.nan
    mark: str = ""  # Why it is no estimate: one of the words above, or the sign of its divergence.


class RatioRow(NamedTuple):
    label: Label  # As `Response.logits`.
    name: str  # The coefficient's or, for a reference level, such as "race[white]".
    heading: str  # The term, readably.
    level: str | None  # None if the term has no other row.
    events: float  # Of this class. NaN where the row is no level, or the training rows are gone.
    total: float
    adjusted: Ratio
    crude: Ratio | None
    is_odds: bool = False  # Of a level in a model without an intercept: compared with nothing.


class _TermRatios(NamedTuple):
    """Of one term, as logarithms."""

    by_class: list[list[Ratio]]  # For each of its columns.
    joint: list[Ratio] | None  # By class, if it has a curve.

    def of(self, logit: int, column: int | None, step: float) -> Ratio:
        """For that step, and no longer a logarithm. The reference level has no column."""
        if column is None:
            return Ratio(1.0, mark=REFERENCE)
        unit = self.by_class[logit][column]
        with np.errstate(over="ignore"):
            value, lower, upper = np.exp(step * np.array(unit[:3])).tolist()
        if step > 0:
            return Ratio(value, lower, upper, unit.p_value, unit.mark)
        return Ratio(value, upper, lower, unit.p_value, {"+": "-", "-": "+"}.get(unit.mark, unit.mark))


class _Line(NamedTuple):
    name: str
    level: str | None
    column: int | None  # Among the term's; None for the reference.


class RatioRows(NamedTuple):
    every: list[RatioRow]  # One for each coefficient and reference level.
    shown: list[RatioRow]  # What stands for each of those. A curve has one row, with a joint test and no ratio.

    @property
    def readable(self) -> list[RatioRow]:
        return [row for at, row in enumerate(self.shown) if not at or row is not self.shown[at - 1]]


def ratio_rows(
    record: FitRecord,
    training: Training | None,
    level: float,
    method: str | None,
    crude: bool,
    steps: Mapping[str, float],
    labels: DisplayNames,
) -> RatioRows:
    """Without the intercept, which gives odds and not a ratio. A fit without inference gives bare ratios."""
    if crude or method is not None:
        require_covariance(record)
    terms = [term for term in record.design.terms if term.names]
    adjusted = _of_terms(record, training, terms, level, method)
    crudes = [_crude(record, training, term, level, method) if crude else None for term in terms]
    return _laid_out(record, adjusted, crudes, _column_counts(record, training), steps, labels)


def ratio_rows_within(
    record: FitRecord, within: WithinLevel, level: float, steps: Mapping[str, float], labels: DisplayNames
) -> RatioRows:
    """The same within one level of a column, with Wald limits and tests."""
    from logitkit.results.estimands import Estimands
    from logitkit.results.smooths import smooth_test

    require_covariance(record)
    estimands, logits, adjusted = Estimands(record), np.eye(len(record.response.logits)), []
    for term in within.design.terms:
        by_class, joint = [], []
        for weights in (np.kron(chosen, within.weights[term.columns]) for chosen in logits):
            found = estimands.linear(weights)
            numbers = np.column_stack([found.value, *found.limits(level), found.p_value]).tolist()
            by_class.append([Ratio._make([*four, NOT_ESTIMABLE * math.isnan(four[0])]) for four in numbers])
            if term.has_curve:
                test = smooth_test(estimands, weights) if term.has_smooth else estimands.test(weights)
                joint.append(Ratio(np.nan, p_value=test.p_value, mark=CURVE))
        adjusted.append(_TermRatios(by_class, joint or None))
    stripped = replace(record, design=within.design)
    return _laid_out(stripped, adjusted, [None] * len(adjusted), _column_counts(stripped, None), steps, labels)


def _laid_out(
    record: FitRecord,
    adjusted: Sequence[_TermRatios],
    crudes: Sequence[_TermRatios | None],
    counts: np.ndarray,
    steps: Mapping[str, float],
    labels: DisplayNames,
) -> RatioRows:
    terms, rows = [term for term in record.design.terms if term.names], RatioRows([], [])
    for label, slot, shown in _sections(record, adjusted):
        for term, own, crude in compress(zip(terms, adjusted, crudes, strict=True), shown):
            own_steps = [steps[factor.name] for factor in term.factors if factor.name in steps]
            per = f", per {' × '.join(f'{step:,g}' for step in own_steps)}" if own_steps else ""
            heading, step, lines = labels.of_term(term), math.prod(own_steps), []
            tallies, contrasts = _level_counts(term, counts, record.design)[[slot, -1]], term.contrasts
            for name, words, j in _lines(term, labels):
                names = (
                    (labels.of(name, heading) + per, None) if words is None else (heading + per, labels.of(name, words))
                )
                ratios = own.of(slot, j, step), crude and crude.of(slot, j, step)
                row = RatioRow._make([label, name, *names, *tallies[:, -1 if j is None else j], *ratios, False])
                lines.append(row._replace(is_odds=j is not None and not contrasts[j]))
            rows.every.extend(lines)
            if own.joint:
                tests = own.joint[slot], crude.joint[slot] if crude and crude.joint else None
                lines = [RatioRow(label, term.name, heading + per, None, np.nan, np.nan, *tests)] * len(lines)
            rows.shown.extend(lines)
    return rows


def _sections(record: FitRecord, terms: Sequence[_TermRatios]) -> list[tuple[Label, int, list[bool]]]:
    """Each one's label and logit, and which terms it lists. Those that the logits share come first, and only once."""
    values = (np.array([[ratio[0] for ratio in of_logit] for of_logit in term.by_class]) for term in terms)
    own = [
        not (record.response.shares_slopes and np.allclose(each, each[0], SAME, 0, equal_nan=True)) for each in values
    ]
    shared = EVERY_THRESHOLD, 0, [not each for each in own]
    return [shared, *((label, slot, own) for slot, label in enumerate(record.response.logits))]


def steps_by_factor(record: FitRecord, per: Mapping[str, float] | None) -> dict[str, float]:
    """`per` names a numeric column, or a term such as log(x)."""
    if not isinstance(per, Mapping | None):
        raise InputTypeError(f'per must map columns to steps, as in {{"age": 10}}, not {per!r}.')
    numeric = [
        factor for factor in record.design.factors if isinstance(factor, NumericFactor) and len(factor.nodes) == 1
    ]
    known, steps = {key: f.name for f in numeric for key in (column_of(f) or f.name, f.name)}, dict[str, float]()
    for name, step in (per or {}).items():
        users = [f.name for f in record.design.factors if name in inputs(*f.nodes) and not is_indicator(f)]
        if name not in known:
            hint = suggestion(str(name), known)
            if name in record.design.levels:
                hint = " It holds categories."
            elif users:
                alone = len(users) == 1 and users[0] in known
                hint = f' Name its term, "{users[0]}".' if alone else f" It has no single slope: see {CURVE_CALL}."
            raise InputError(f'per names "{name}", which is not a numeric term.{hint}')
        if len(users) > 1:
            raise InputError(f'"{name}" enters as {listed(users)}, so a step has no single ratio. See {CURVE_CALL}.')
        if isinstance(step, bool) or not isinstance(step, Real) or not 0 < abs(float(step)) < math.inf:
            raise InputError(f'The step for "{name}" must be a finite number other than 0, not {step!r}.')
        steps[known[name]] = float(step)
    return steps


def _joint_tests(record: FitRecord, training: Training | None, terms: list[Term]) -> list[list[Ratio] | None]:
    """For each term with a curve, by class: that all its coefficients are 0. The tests are of the table's own kind."""
    curves = [term for term in terms if term.has_curve]
    if not curves:
        return [None] * len(terms)
    from logitkit.results.hypotheses import joint_p_values

    found = dict(zip((term.name for term in curves), joint_p_values(record, training, curves), strict=True))
    return [[Ratio(np.nan, p_value=p, mark=CURVE) for p in found[t.name]] if t.has_curve else None for t in terms]


def _of_terms(
    record: FitRecord, training: Training | None, terms: list[Term], level: float, method: str | None
) -> list[_TermRatios]:
    every, first = _log_ratios(record, training, level, method), int(record.design.intercept)
    return [
        _TermRatios([of_class[first:][term.columns] for of_class in every], joint)
        for term, joint in zip(terms, _joint_tests(record, training, terms), strict=True)
    ]


def _log_ratios(record: FitRecord, training: Training | None, level: float, method: str | None) -> list[list[Ratio]]:
    """By class and coefficient, as logarithms."""
    check_level(level)
    coef, undetermined = record.estimate.coef, _undetermined(record)
    marks = np.select([aliased(record), undetermined], [ALIASED, NOT_ESTIMABLE], divergence(record))
    limits = np.full((2, *coef.shape), np.nan)
    if record.estimate.covariance is not None:
        limits = table_limits(record, training, level, method)
    estimates = np.select([marks == "", marks == "+", marks == "-"], [coef, np.inf, -np.inf], np.nan)
    numbers = np.where(undetermined[..., None], np.nan, np.stack([estimates, *limits, p_values(record)], -1)).tolist()
    return [
        [Ratio._make([*four, mark]) for four, mark in zip(*of_class, strict=True)]
        for of_class in zip(numbers, marks.tolist(), strict=True)
    ]


def _undetermined(record: FitRecord) -> np.ndarray:
    """A mask of the coefficients that are not the ratios that their names say, as beside an empty cell.

    Where a whole term is aliased, the ratios are those of the model without it. Only the terms within it lose theirs.
    """
    design, flat, left_out = record.design, record.estimate.flat, aliased(record)
    found, width = np.zeros(left_out.shape, bool), left_out.shape[1]
    for term in design.terms if left_out.any() else ():
        own = design.positions([term])
        if not (dropped := own[left_out[0, own]]).size:
            continue
        # A file without the directions tells only that an aliased column repeats earlier ones.
        repeated = np.arange(width) < dropped[-1]
        if flat is not None:
            null = flat.aliased[:, :width]
            repeated = null[null[:, dropped].any(axis=1)].any(axis=0)
        within = design.positions([other for other in design.terms if term.contains(other)])
        affected = within if len(dropped) == len(own) else slice(None)
        found[:, affected] |= repeated[affected]
    return found


def _crude(record: FitRecord, training: Training | None, term: Term, level: float, method: str | None) -> _TermRatios:
    """Of the fit to the term alone, or an interaction with the terms within it, and any indicators of their gaps."""
    from logitkit.fitting.estimation import solve
    from logitkit.fitting.problem import require_rows
    from logitkit.fitting.refits import Change, changed
    from logitkit.results.training_rows import require_unchanged

    if isinstance(record.options.prior, Carried):
        raise InputError("Crude ratios need all the rows, and this model has the earlier ones only as its prior.")
    training = require_rows(training, "odds_ratios(crude=True)")
    require_unchanged(record, training.problem, "odds_ratios(crude=True)")
    flags = indicators_of(term, record.design.indicators)
    kept = [other for other in record.design.terms if other is term or term.contains(other) or other in flags]
    problem = changed(training.problem, Change(terms=kept))
    found, _ = solve(problem)  # The table marks what the warnings would say.
    alone = replace(record, design=problem.describe(), estimate=found)
    (own,) = (other for other in alone.design.terms if other.name == term.name)
    return _of_terms(alone, replace(training, problem=problem), [own], level, method)[0]


def _lines(term: Term, labels: DisplayNames) -> Iterator[_Line]:
    """A line for each column and, among the levels of a lone category, one for its reference."""
    words = [
        " × ".join(filter(None, chosen))
        for block in term.blocks
        for chosen in combinations([_column_words(coded, labels) for coded in block])
    ]
    lines = [_Line(name, word or None, j) for j, (name, word) in enumerate(zip(term.names, words, strict=True))]
    match term.blocks:
        case ((Coded(CategoricalFactor(name, _, _, reference) as factor, True),),):
            lines.insert(0, _Line(f"{name}[{reference}]", labels.of_level(column_of(factor) or name, reference), None))
    yield from lines


def _column_words(coded: Coded, labels: DisplayNames) -> list[str]:
    if isinstance(coded.factor, NumericFactor):
        return [f"[{label}]" for label in coded.factor.labels] or [""]
    return [labels.of_level(column_of(coded.factor) or coded.factor.name, level) for _, level in coded.columns()]  # type: ignore[arg-type]


def _column_counts(record: FitRecord, training: Training | None) -> np.ndarray:
    """For each logit's class and then for all, the sum of each design column and then of ones.

    Weights that repeat rows are counted. Sampling weights are not, as readers judge a ratio by the size of the sample.
    """
    response, count = record.response, len(record.response.logits)
    unknown = np.full((count + 1, len(record.design.names) + 1), np.nan)
    if training is None or "counts" not in record.family.supports:
        return unknown
    from logitkit.results.training_rows import observations, require_unchanged

    try:
        require_unchanged(record, training.problem, "odds_ratios")
    except RowsGoneError:  # As for a loaded model, the table then has no counts.
        return unknown
    source = training.problem.source
    centre, sampled = source.centre, record.options.weight_kind == "sampling"

    def on_block(block: Block) -> np.ndarray:
        y = block.outcome.y
        weights = np.array([*response.outcome_indicators(y)[:count], np.ones(len(y))])
        weights *= observations(block.outcome, sampled)
        totals = weights.sum(axis=1, keepdims=True)
        return np.hstack([block.X.transposed_times(weights) + totals * centre, totals])

    return source.sum(on_block)


def _level_counts(term: Term, counts: np.ndarray, design: Design) -> np.ndarray:
    """The counts in each of the term's columns, and then in none of them. NaN unless they are indicators."""
    own = counts[:, term.columns]
    gaps = [counts[:, flag.start] for flag in indicators_of(term, design.indicators) if len(flag.factors) == 1]
    left_out = np.nan if gaps[1:] else sum(gaps)  # The reference's rows are those that have a value.
    tallies = np.column_stack([own, counts[:, -1] - own.sum(axis=1) - left_out])
    if any(isinstance(factor, NumericFactor) for factor in term.factors):
        return tallies * np.nan
    whole = np.rint(tallies) + 0.0
    return np.where(np.abs(tallies - whole) <= 1e-12 * counts[-1, -1], whole, tallies)  # Rounding, from shares.
