"""What each factor of a formula asks for, before any data is seen."""

from __future__ import annotations

import ast
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, pairwise

from logitkit.data.table import Label
from logitkit.formula.nodes import MAX_DEGREE, MAX_KNOTS, MAX_PRODUCTS, Input, Node, apply, inputs, walk
from logitkit.formula.syntax import Expression, FormulaText, Token
from logitkit.formula.terms import NumericFactor

CUBIC = 3
USUAL_KNOTS, FEWEST_KNOTS = 10, 3  # Of a smooth, as in mgcv.


@dataclass(frozen=True)
class AsCategory:
    reference: Label | None = None
    order: tuple[Label, ...] | None = None
    bands: tuple[str, ...] = ()  # As `CategoricalFactor.bands`.
    earlier: tuple[Label, ...] = ()  # Values that are levels even without rows, since an earlier model had them.


@dataclass(frozen=True)
class Orthogonal:
    degree: int


@dataclass(frozen=True)
class Spline:
    natural: bool
    degree: int
    knots: tuple[float, ...]  # Inner knots that were given,
    n_quantiles: int  # or else how many to place at quantiles.
    lower: float | None
    upper: float | None


@dataclass(frozen=True)
class Smoothed:
    n_knots: int
    alone: str  # Its name without `by`.
    by: Recipe | None = None


@dataclass(frozen=True)
class Learnt:
    """By an earlier model, whose columns must keep their meaning."""

    factor: NumericFactor


@dataclass(frozen=True)
class Products:
    labels: tuple[str, ...]
    powers: tuple[tuple[tuple[int, int], ...], ...]  # For each column, pairs of an argument and its power.


@dataclass(frozen=True)
class Unit:
    labels: tuple[str, ...]


Expansion = AsCategory | Orthogonal | Spline | Smoothed | Learnt | Products | Unit


@dataclass(frozen=True)
class Recipe:
    """A factor: its arguments, and how they expand to columns. With no expansion it is its one argument."""

    name: str
    arguments: tuple[Node, ...]
    expansion: Expansion | None = None

    @property
    def learns(self) -> bool:
        """Whether an argument needs a mean or a deviation from the data."""
        return any(getattr(node, "operation", "") in ("center", "scale") for node in walk(*self.arguments))


def read_recipe(tokens: Sequence[Token], source: FormulaText) -> Recipe:
    """The recipe for a function call, or for the inside of braces."""
    try:
        expression = Expression(tokens, source)
        return _read(expression, expression.root)
    except (RecursionError, MemoryError):  # How Python's own parser and printer refuse a very long chain.
        raise source.too_deep(tokens[0].start) from None


def _read(expression: Expression, root: ast.expr) -> Recipe:
    function = expression.function(root)
    if isinstance(root, ast.Call) and function in _READERS:
        arguments, expansion = _READERS[function](expression, root)
    else:
        arguments, expansion = [expression.node(root)], None
    if not all(inputs(argument) for argument in arguments):
        raise expression.error("This uses no column where one is needed.", root)
    return Recipe(expression.printed(root), tuple(arguments), expansion)


def _category(expression: Expression, call: ast.Call) -> tuple[list[Node], Expansion | None]:
    given = expression.arguments(call, "x", "contrasts", "levels", "reference")
    reference = given.get("reference")
    if contrasts := given.get("contrasts"):
        named = contrasts.func if isinstance(contrasts, ast.Call) else contrasts
        if reference or getattr(named, "id", None) not in ("Treatment", "contr.treatment"):
            raise expression.error('Levels are compared with one reference: C(x, reference="a").', contrasts)
        if isinstance(contrasts, ast.Call) and (contrasts.args or contrasts.keywords):
            parameter = "base" if any(k.arg == "base" for k in contrasts.keywords) else "reference"
            reference = expression.arguments(contrasts, parameter)[parameter]
    order = tuple(map(expression.label, expression.items(given["levels"]))) if "levels" in given else None
    return [expression.node(given["x"])], AsCategory(expression.label(reference) if reference else None, order)


def _cut(expression: Expression, call: ast.Call) -> tuple[list[Node], Expansion | None]:
    given = expression.arguments(call, "x", "breaks")
    listed = given["breaks"] if "breaks" in given and not isinstance(given["breaks"], ast.Constant) else None
    breaks = list(filter(math.isfinite, map(expression.limit, expression.items(listed)))) if listed else []
    if not 0 < len(breaks) <= MAX_KNOTS or any(low >= high for low, high in pairwise(breaks)):
        problem = f"cut() takes a list of 1 to {MAX_KNOTS} breaks in rising order: cut(x, [100, 200])."
        raise expression.error(problem, given.get("breaks", call))
    x, ends = expression.node(given["x"]), ["-inf", *(repr(end).removesuffix(".0") for end in breaks)]
    bands = (*(f"({low}, {high}]" for low, high in pairwise(ends)), f"({ends[-1]}, inf)")
    # 0·x leaves the band undefined where x is infinite, as every export does.
    return [apply("+", apply("*", 0, x), *(apply(">", x, end) for end in breaks))], AsCategory(bands=bands)


def _polynomial(expression: Expression, call: ast.Call) -> tuple[list[Node], Expansion | None]:
    n_columns = next((i for i, a in enumerate(call.args) if isinstance(a, ast.Constant)), len(call.args))
    columns = call.args[: max(n_columns, 1)]
    shortened = ast.copy_location(ast.Call(call.func, columns[:1] + call.args[len(columns) :], call.keywords), call)
    given = expression.arguments(shortened, "x", "degree", "raw")
    columns = columns or [given["x"]]
    nodes = [expression.node(column) for column in columns]
    degree = expression.whole(given["degree"], 1, MAX_DEGREE) if "degree" in given else 1
    raw = expression.whole(given["raw"], 0, 1) if "raw" in given else len(nodes) > 1
    if len(nodes) == 1:
        if not raw:
            return nodes, Orthogonal(degree)
        return nodes, Products(tuple(map(str, range(degree))), tuple(((0, k + 1),) for k in range(degree)))
    if not raw:
        raise expression.error("poly() of several columns gives raw products. Leave out raw=False.", call)
    if math.comb(len(nodes) + degree, degree) - 1 > MAX_PRODUCTS:
        raise expression.error(f"This makes more than {MAX_PRODUCTS:,} columns. Lower the degree.", call)
    names = [
        expression.printed(column) if isinstance(column, ast.Name | ast.Call) else f"({expression.printed(column)})"
        for column in columns
    ]
    powers = tuple(
        tuple(Counter(chosen).items())
        for total in range(1, degree + 1)
        for chosen in combinations_with_replacement(range(len(nodes)), total)
    )
    labels = ("*".join(names[i] if k == 1 else f"{names[i]}^{k}" for i, k in pairs) for pairs in powers)
    return nodes, Products(tuple(labels), powers)


def _spline(expression: Expression, call: ast.Call) -> tuple[list[Node], Expansion | None]:
    natural = expression.function(call) == "ns"
    bounds = ("lower_bound", "upper_bound")
    given = expression.arguments(call, "x", "df", "knots", *([] if natural else ["degree"]), *bounds)
    degree = expression.whole(given["degree"], 1, MAX_DEGREE) if "degree" in given else CUBIC
    fewest = 1 if natural else degree  # The columns with no inner knot; each knot adds one.
    df = expression.whole(given["df"], fewest, fewest + MAX_KNOTS) if "df" in given else fewest
    knots = sorted(map(expression.number, expression.items(given["knots"]))) if "knots" in given else []
    if ("df" in given and "knots" in given) or len(knots) > MAX_KNOTS:
        raise expression.error(f"Give either df or up to {MAX_KNOTS} knots.", given["knots"])
    lower, upper = (expression.number(given[bound]) if bound in given else None for bound in bounds)
    return [expression.node(given["x"])], Spline(natural, degree, tuple(knots), df - fewest, lower, upper)


def _smooth(expression: Expression, call: ast.Call) -> tuple[list[Node], Expansion | None]:
    if len(call.args) > 1 and not isinstance(call.args[1], ast.Constant):
        raise expression.error("s() takes one column. For a curve in each group, write s(x, by=g).", call.args[1])
    for basis in (keyword for keyword in call.keywords if keyword.arg == "bs"):
        problem = 's() is always a cubic regression spline, so leave out bs. For mgcv\'s bs="re", write (1 | g).'
        raise expression.error(problem, basis)
    given, by = expression.arguments(call, "x", "k", "by"), None
    x = expression.node(given["x"])
    n_knots = expression.whole(given["k"], FEWEST_KNOTS, MAX_KNOTS) if "k" in given else USUAL_KNOTS
    if "by" in given:
        by = _read(expression, given["by"])
        if not isinstance(by.expansion, AsCategory | None) or by.arguments == (x,):
            raise expression.error("by takes a category or one number, other than the smooth's own.", given["by"])
        if isinstance(given["by"], ast.Name) and isinstance(column := by.arguments[0], Input):
            by = Recipe(column.name, by.arguments)  # Without its backticks, as a term of its own is named.
    alone = f"s({expression.printed(given['x'])}{f', k={n_knots}' * ('k' in given)})"
    return [x], Smoothed(n_knots, alone, by)


def _unit(expression: Expression, call: ast.Call) -> tuple[list[Node], Expansion | None]:
    if call.keywords or not call.args:
        raise expression.error("unit() takes only columns: unit(a, b).", call)
    nodes = [expression.node(argument) for argument in call.args]
    return nodes, Unit(tuple(map(expression.printed, call.args)))


_READERS = {
    "C": _category,
    "cut": _cut,
    "poly": _polynomial,
    "bs": _spline,
    "ns": _spline,
    "s": _smooth,
    "unit": _unit,
}
