"""Type II tests: each term against the model without it, with the interactions that contain it out of both."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from logitkit.fitting.record import FitRecord
from logitkit.formula.terms import Term
from logitkit.inference.estimates import PENALISED_RATIO, RATIO, Test
from logitkit.results.degrees import has_likelihood, is_firth, positions

if TYPE_CHECKING:
    from logitkit.fitting.problem import Training

Tester = Callable[[Term, Sequence[Term]], Test]  # Of a term, given the interactions that contain it.


def term_tests(record: FitRecord, training: Training | None) -> pd.DataFrame:
    """The column `test` says which kind they are."""
    from logitkit.runtime.threads import thread_pool

    terms = record.design.terms
    with thread_pool():
        tester = _by_refitting(record, training) if has_likelihood(record) else _by_wald(record)
        tests = [tester(term, [other for other in terms if other.contains(term)]) for term in terms]
    return pd.DataFrame(tests, [term.name for term in terms], Test._fields)


def joint_p_values(record: FitRecord, training: Training | None, terms: Sequence[Term]) -> list[list[float]]:
    """By term and class, that its coefficients are all 0: Wald's test, or with Firth's method the penalised ratio."""
    from logitkit.results.estimands import Estimands
    from logitkit.runtime.threads import thread_pool

    coef = record.estimate.coef
    if record.estimate.covariance is None or (is_firth(record) and training is None):
        return [[np.nan] * len(coef) for _ in terms]
    if is_firth(record):
        with thread_pool():
            tester = _by_refitting(record, training)
            return [[tester(term, []).p_value] for term in terms]
    estimands = Estimands(record)

    def p_value(term: Term, logit: int) -> float:
        own = positions(record, term, with_aliased=True)
        return estimands.test_of_coefficients(own[own // coef.shape[1] == logit], own[:0]).p_value

    return [[p_value(term, logit) for logit in range(len(coef))] for term in terms]


def _by_wald(record: FitRecord) -> Tester:
    from logitkit.results.estimands import Estimands

    estimands, of_terms = Estimands(record), partial(positions, record, with_aliased=True)
    return lambda term, containing: estimands.test_of_coefficients(of_terms(term), of_terms(*containing))


def _by_refitting(record: FitRecord, training: Training | None) -> Tester:
    from logitkit.inference import nesting
    from logitkit.results.comparison import for_few_groups
    from logitkit.results.rows import fitted
    from logitkit.solvers.columns import Columns

    fit = fitted(record, training, "term_tests")
    whole, counts = fit.columns, record.distinct.sum(axis=0)
    # Leaving a term out can bring back a column that was aliased with it.
    doubtful = bool(record.estimate.diagnosis.aliased) or whole.basis is not None

    def keeping(left_out: Sequence[Term]) -> Columns:
        free = fit.problem.columns(0.0).free
        for term in left_out:
            free[1:][term.columns] = False
        if not left_out:
            return whole
        fewer = replace(whole, free=free, basis=None)
        return fit.problem.fitter.without_aliases(fewer) if doubtful and free.any() else fewer

    whole_loss = cache(lambda: fit.least_loss(whole))

    def test(term: Term, containing: Sequence[Term]) -> Test:
        larger, smaller = keeping(containing), keeping([term, *containing])
        df = counts[larger.free[-len(counts) :]].sum() - counts[smaller.free[-len(counts) :]].sum()
        kind = PENALISED_RATIO if is_firth(record) else RATIO
        if not df:
            return Test.of(np.nan, 0, kind)
        if kind == RATIO:
            least = fit.least_loss(larger) if containing else whole_loss()
            ratio = Test.of(2 * (fit.least_loss(smaller) - least), df, kind)
            return for_few_groups(ratio, record, positions(record, term), positions(record, *containing))
        span = nesting.Span(larger)
        returned = span.of_own(np.flatnonzero(smaller.free & ~larger.free))
        held = span.restrictions(np.flatnonzero(larger.free & ~smaller.free), returned)
        return Test.of(fit.penalised_statistic(larger, held), df, kind)

    return test
