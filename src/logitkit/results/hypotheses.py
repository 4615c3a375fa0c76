"""Type II tests of terms, and Wald tests of linear hypotheses written with their names."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.linalg import qr

from logitkit.fitting.record import FitRecord
from logitkit.formula.terms import Term
from logitkit.inference.estimates import PENALISED_RATIO, RATIO, Test, check_level
from logitkit.results.coefficients import listing
from logitkit.results.degrees import has_likelihood, is_firth, positions, require_covariance
from logitkit.results.estimands import Estimands
from logitkit.results.smooths import flatness_test
from logitkit.runtime.errors import InputError, InputTypeError, suggestion

if TYPE_CHECKING:
    from logitkit.fitting.problem import Training

Tester = Callable[[Term, Sequence[Term]], Test]  # Of a term, given the interactions that contain it.
REDUNDANT = 1e-10  # An equation this close to a combination of the others adds nothing.
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_EXAMPLE = 'Write equations such as "age = 0" or "a - 2*b = 0", with commas between them.'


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
        listed = estimands.as_listed(term)
        if term.has_smooth:
            return flatness_test(listed, term.columns).p_value
        own = positions(record, term, with_aliased=True)
        return listed.test_of_coefficients(own[own // coef.shape[1] == logit], own[:0]).p_value

    return [[p_value(term, logit) for logit in range(len(coef))] for term in terms]


def _by_wald(record: FitRecord) -> Tester:
    estimands, of_terms = Estimands(record), partial(positions, record, with_aliased=True)

    def test(term: Term, containing: Sequence[Term]) -> Test:
        """Curves have a mean of 0, so a term that multiplies a smooth is tested beside their product."""
        given = of_terms(*(other for other in containing if not term.multiplies_smooth_of(other)))
        if term.has_smooth:
            return flatness_test(estimands, term.columns, given)
        return estimands.test_of_coefficients(of_terms(term), given)

    return test


def _by_refitting(record: FitRecord, training: Training | None) -> Tester:
    from logitkit.inference import rank
    from logitkit.results.comparison import for_few_groups
    from logitkit.results.training_rows import fitted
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
        span = rank.Span(larger)
        returned = span.of_own(np.flatnonzero(smaller.free & ~larger.free))
        held = span.restrictions(np.flatnonzero(larger.free & ~smaller.free), returned)
        return Test.of(fit.penalised_statistic(larger, held), df, kind)

    return test


# Wald tests of linear hypotheses written with the names of terms.


def contrast(record: FitRecord, text: str, level: float) -> pd.Series:
    """With one equation, also its left side minus its right, with limits. With more, those are NaN."""
    require_covariance(record)
    check_level(level)
    if not isinstance(text, str):
        raise InputTypeError(f"A contrast is text, not {type(text).__name__}. {_EXAMPLE}")
    if not record.terms:
        raise InputError("The model has no coefficients to contrast. Add a term to its formula.")
    places, known = listing(record)
    equations = _independent(_parse(text, known, record.response.ancillary), text)
    estimands, constants = Estimands(record), equations[:, 0]
    weights = np.zeros((len(equations), record.estimate.coef.size))
    weights[:, places] = equations[:, 1:]
    numbers = [np.nan] * 4
    if len(weights) == 1:
        found = estimands.linear(weights, constants)
        numbers = [found.estimate[0], found.std_err[0], *found.limits(level)[:, 0]]
    names = ["estimate", "std_err", "lower", "upper", "statistic", "df", "p_value"]
    return pd.Series([*numbers, *estimands.test(weights, constants)[:3]], names, name=text)


def _parse(text: str, names: list[str], ancillary: tuple[str, ...]) -> np.ndarray:
    """A row for each equation: a constant, then each coefficient's weight, in a sum that is to be 0."""
    # A name may hold any character, so the known ones are found first, the longest winning.
    slots = {name: slot for slot, name in enumerate(names, 1) if name in text}
    known = "|".join(map(re.escape, sorted(slots, key=len, reverse=True))) or "(?!)"
    token = re.compile(rf"\s*(?:`?(?P<name>{known})`?|(?P<number>{_NUMBER}))(?![\w.\[:])|\s*(==|[-+*/()=,;])")
    pieces, at, text = [], 0, text.rstrip()
    while at < len(text):
        if not (found := token.match(text, at)):
            if named := next((name for name in ancillary if name in text), None):
                raise InputError(f'A contrast is of coefficients, and "{named}" is not one. See the summary for it.')
            word = re.split(r"\s|[=,;]|$", text[at:].strip())[0]
            hint = suggestion(word, names) or f' The coefficients have names such as "{names[-1]}".'
            raise InputError(f'The model has no coefficient "{word}".{hint}')
        if found["name"]:
            pieces.append(f"b{slots[found['name']]}")
        else:
            pieces.append(repr(float(found["number"])) if found["number"] else found[3])
        at = found.end()
    source = " ".join({"=": "==", ";": ","}.get(piece, piece) for piece in pieces)
    try:
        with np.errstate(all="ignore"):
            root = ast.parse(source, mode="eval").body
            listed = root.elts if isinstance(root, ast.Tuple) else [root]
            rows = np.array([row for node in listed for row in _equations(node, len(names) + 1)])
        if len(rows) and np.isfinite(rows).all() and rows[:, 1:].any(axis=1).all():
            return rows
    except (SyntaxError, RecursionError, MemoryError):
        pass
    raise InputError(f'"{text}" is not linear in the coefficients. {_EXAMPLE}')


def _equations(node: ast.expr, size: int) -> np.ndarray:
    """A chain such as a = b = c is two. A sum by itself is set to 0."""
    if not isinstance(node, ast.Compare):
        return _sum(node, size)[None]
    return -np.diff([_sum(side, size) for side in (node.left, *node.comparators)], axis=0)


def _sum(node: ast.expr, size: int) -> np.ndarray:
    match node:
        case ast.Constant(float(value)):
            return value * np.eye(1, size)[0]
        case ast.Name(name) if name[0] == "b":
            return np.eye(1, size, int(name[1:]))[0]
        case ast.UnaryOp(sign, operand):
            return _sum(operand, size) * (-1 if isinstance(sign, ast.USub) else 1)
        case ast.BinOp(left, operator, right):
            a, b = _sum(left, size), _sum(right, size)
            if isinstance(operator, ast.Add | ast.Sub):
                return a + b if isinstance(operator, ast.Add) else a - b
            if not b[1:].any():
                return a * b[0] if isinstance(operator, ast.Mult) else a / b[0]
            if isinstance(operator, ast.Mult) and not a[1:].any():
                return a[0] * b
    raise SyntaxError


def _independent(equations: np.ndarray, text: str) -> np.ndarray:
    """Without those that follow from the others."""

    def spanning(rows: np.ndarray) -> np.ndarray:
        sizes = np.abs(rows).max(axis=0)
        rows = rows[:, sizes > 0] / sizes[sizes > 0]
        triangle, order = qr(rows.T / np.linalg.norm(rows, axis=1), mode="r", pivoting=True)
        return np.sort(order[: np.count_nonzero(np.abs(triangle.diagonal()) > REDUNDANT)])

    kept = spanning(equations[:, 1:])
    if len(spanning(equations)) > len(kept):
        raise InputError(f'The equations in "{text}" contradict each other. Leave one out.')
    return equations[kept]
