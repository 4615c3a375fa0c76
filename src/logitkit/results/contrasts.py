"""Wald tests of linear hypotheses written with the names of terms."""

from __future__ import annotations

import ast
import re

import numpy as np
import pandas as pd
from scipy.linalg import qr

from logitkit.fitting.record import FitRecord
from logitkit.inference.estimates import check_level
from logitkit.results.coefficients import listing
from logitkit.results.degrees import require_covariance
from logitkit.results.estimands import Estimands
from logitkit.runtime.errors import InputError, InputTypeError, suggestion

REDUNDANT = 1e-10  # An equation this close to a combination of the others adds nothing.
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_EXAMPLE = 'Write equations such as "age = 0" or "a - 2*b = 0", with commas between them.'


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
