"""Learning a formula's levels, means and knots from the data, to make its design."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from logitkit.data.cells.vocabulary import LevelFinder
from logitkit.data.table import Label, Table
from logitkit.formula.bases import orthogonal_basis, spline_basis
from logitkit.formula.calculator import resolve_levels
from logitkit.formula.carrying import as_learnt, joined_counts, joined_twins, joined_variables
from logitkit.formula.design import CategoryVariable, Design, NumberVariable, Variable
from logitkit.formula.encoding import with_indicators
from logitkit.formula.nodes import Apply, Constant, Input, Is, Node, apply, inputs, is_logical, rewrite, walk
from logitkit.formula.parsing import Formula
from logitkit.formula.recipes import AsCategory, Learnt, Orthogonal, Products, Recipe, Smoothed, Spline, Unit
from logitkit.formula.scan import Findings, Scan
from logitkit.formula.smooth_terms import beside_smooths, multipliers
from logitkit.formula.smooths import check_curves, smooth_factor
from logitkit.formula.summaries import LevelCounts, Moments
from logitkit.formula.terms import MISSING_LEVEL, CategoricalFactor, Factor, NumericFactor, code_terms, offer
from logitkit.runtime.errors import InputError, suggestion

WEIGHT_ROUNDING = 1e-12  # Of a sum of weights, relative.


class Learning:
    """A design, learnt from scans of the data. The caller runs each `scan` on its complete rows, and `add`s the sum.

    There is one scan, and one more for each level at which learnt transforms nest. `weights` names a column that
    says how often each row counts; a row of weight 0 is ignored.
    """

    def __init__(self, formula: Formula, weights: str | None = None) -> None:
        self._formula, self._weights, self._recipes = formula, weights, as_learnt(formula.factors, formula.earlier)
        self._multipliers = multipliers(formula)
        self._answers: dict[Recipe, Any] = {}
        self._first: Findings | None = None

    @property
    def scan(self) -> Scan | None:
        """The next, or None once all is known."""
        categorical = frozenset(self._formula.categorical)
        ready = [
            recipe
            for recipe in self._recipes
            if (isinstance(recipe.expansion, AsCategory | Orthogonal | Spline | Smoothed) or self._needs_mean(recipe))
            and not (recipe in self._answers or _unlearnt(recipe.arguments))
            and not (isinstance(node := recipe.arguments[0], Input) and node.name in categorical)
        ]
        questions = (*self._innermost().values(), *ready)
        if self._first is not None:
            return Scan((), categorical, questions, self._weights, self._formula.optional) if questions else None
        columns = inputs(*(argument for recipe in self._recipes for argument in recipe.arguments))
        return Scan(tuple(columns), categorical, questions, self._weights, self._formula.optional)

    def add(self, scan: Scan, findings: Findings | None) -> None:
        """Each `center` and `scale` that is now known becomes arithmetic."""
        if findings is None:
            raise InputError("There are no rows to fit: each has a missing value or no weight, or the data is empty.")
        self._first = first = self._first or findings
        for name, weight in first.inputs.missing.items():
            if weight >= first.weight * (1 - WEIGHT_ROUNDING):
                raise InputError(f'Column "{name}" has no value in any of the rows used. Leave it out.')
        for question, answer in zip(scan.questions, findings.answers, strict=True):
            if answer is None and not isinstance(question.expansion, Spline):
                raise InputError(f"No row has all the columns of {question.name}. Leave it out.")
        self._answers.update(zip(scan.questions, findings.answers, strict=True))
        learnt: dict[Node, Node] = {
            node: _standardize(node, asked.name, self._answers[asked], first.weight / first.n_rows)
            for node, asked in self._innermost().items()
        }
        if learnt:
            self._recipes = [
                replace(r, arguments=tuple(rewrite(a, learnt.get) for a in r.arguments)) for r in self._recipes
            ]

    def design(self, reference: Mapping[str, Label] | None = None) -> Design:
        """`reference` gives reference levels by column."""
        assert self._first is not None
        return _design(self._formula, self._recipes, self._answers, self._first, reference)

    def _needs_mean(self, recipe: Recipe) -> bool:
        """Of a computed number, to fill its gaps or centre it for a smooth. The first scan finds a plain column's."""
        first = recipe.arguments[0]
        computed = recipe.expansion is None and not isinstance(first, Input) and not is_logical(first)
        is_filled = self._formula.fills_means and not self._formula.optional.isdisjoint(inputs(first))
        return computed and (is_filled or recipe.name in self._multipliers)

    def _innermost(self) -> dict[Apply, Recipe]:
        return {
            node: Recipe(recipe.name, node.arguments[:1])
            for recipe in self._recipes
            for node in _unlearnt(recipe.arguments)
            if not _unlearnt(node.arguments)
        }


def learn(formula: Formula, table: Table, weights: str | None, reference: Mapping[str, Label] | None) -> Design:
    """From complete rows that are all in one table."""
    learning = Learning(formula, weights)
    while scan := learning.scan:
        learning.add(scan, scan(table))
    return learning.design(reference)


def _design(
    formula: Formula,
    recipes: list[Recipe],
    answers: dict[Recipe, Any],
    findings: Findings,
    reference: Mapping[str, Label] | None,
) -> Design:
    if not isinstance(reference, Mapping | None):
        raise InputError('reference must map columns to levels, as in {"arm": "placebo"}.')
    chosen, earlier = dict(reference or {}), formula.earlier
    counts = {name: joined_counts(found, earlier) for name, found in findings.inputs.categories.items()}
    missing = {*findings.inputs.missing, *(earlier.optional if earlier else ())}
    levels = {name: found.levels() for name, found in counts.items()}
    factors: list[Factor] = []
    for recipe in recipes:
        first = recipe.arguments[0]
        column = first.name if isinstance(first, Input) else None
        if isinstance(recipe.expansion, Learnt):
            factors.append(recipe.expansion.factor)
            continue
        if column in counts and isinstance(recipe.expansion, AsCategory | None):
            factors.append(_category(recipe, counts[column], chosen, has_gaps=column in missing))
            continue
        arguments = tuple(checked_levels(argument, levels, recipe.name) for argument in recipe.arguments)
        settled = recipe if arguments == recipe.arguments else replace(recipe, arguments=arguments)
        if isinstance(recipe.expansion, AsCategory):
            factors.append(_category(settled, answers[recipe], chosen, has_gaps=column in missing))
        else:
            factors.append(_numeric(settled, answers.get(recipe)))
    _check_references(chosen, factors)
    columns = inputs(*(argument for recipe in recipes for argument in recipe.arguments))
    twins = joined_twins(findings.inputs, columns, earlier)
    variables = joined_variables(_variables(columns, findings, counts, factors, twins), earlier)
    if formula.fills_means:
        factors = [
            f
            if earlier and earlier.optional & set(inputs(*f.nodes))
            else _filled_with_mean(f, answers.get(r), variables)
            for f, r in zip(factors, recipes, strict=True)
        ]
    factors, products = beside_smooths(formula, factors, list(map(answers.get, recipes)), variables)
    factors, products = with_indicators(factors, products, twins)
    terms = code_terms(factors, products, formula.intercept)
    check_curves(terms)
    design = Design(formula.intercept, terms, variables)
    names = Counter(design.coefficient_names)
    for name, count in (names | Counter(factor.name for factor in factors)).items():
        if count > 1:
            raise InputError(f'Two columns of the design would both be named "{name}". Rename or remove one.')
    return design


def _filled_with_mean(factor: Factor, summary: Any, variables: Mapping[str, Variable]) -> Factor:
    """A basis keeps its 0, which lies within its range."""
    if not isinstance(factor, NumericFactor) or not any(variables[name].missing for name in inputs(*factor.nodes)):
        return factor
    if isinstance(summary, Moments):
        return replace(factor, fill=summary.mean)
    variable = variables.get(factor.name)
    return replace(factor, fill=variable.mean or 0.0) if isinstance(variable, NumberVariable) else factor


def _unlearnt(nodes: Sequence[Node]) -> list[Apply]:
    return [node for node in walk(*nodes) if isinstance(node, Apply) and node.operation in ("center", "scale")]


def _standardize(node: Apply, name: str, moments: Moments, mean_weight: float) -> Node:
    centred = apply("-", node.arguments[0], moments.mean)
    match node:
        case Apply("scale", (_, Constant(ddof))):
            if not 0 < moments.squares < math.inf:
                problem = "is constant" if moments.squares == 0 else "is too large"
                raise InputError(f"{name} cannot be scaled, because its column {problem}. Leave out scale().")
            count = moments.weight / min(mean_weight, 1)  # Weights that average under 1 cannot be repeat counts.
            return apply("/", centred, math.sqrt(moments.squares / moments.weight * count / (count - ddof)))
    return centred


def checked_levels(node: Node, levels: Mapping[str, Sequence[Label]], name: str) -> Node:
    """The tree for columns whose types are now known. A level that it tests for must exist."""

    def known(part: Node) -> Node | None:
        if not isinstance(part, Is):
            return None
        if part.name not in levels:
            raise InputError(f'{name} compares the numeric column "{part.name}" with text. Leave out the quotes.')
        if part.level is True and levels[part.name] == (False,):
            return part
        return Is(part.name, _find(part.level, levels[part.name], part.name))

    return node if isinstance(node, Input) and node.name not in levels else rewrite(resolve_levels(node, levels), known)


def _find(label: Label, levels: Sequence[Label], name: str) -> Label:
    position = LevelFinder(levels).find(label.item() if isinstance(label, np.generic) else label)
    if position is None:
        raise InputError(f'"{name}" has no level "{label}" in the rows used.{offer(label, levels)}')
    return levels[position]


def _category(
    recipe: Recipe, counts: LevelCounts, chosen: Mapping[str, Label], has_gaps: bool = False
) -> CategoricalFactor:
    options = recipe.expansion if isinstance(recipe.expansion, AsCategory) else AsCategory()
    if unmet := [level for level in options.earlier if level not in counts.counts]:
        counts += LevelCounts(counts.name, dict.fromkeys(unmet, 0), ())
    (source,), levels = recipe.arguments, counts.levels()
    name = source.name if isinstance(source, Input) else recipe.name
    if options.order is not None:
        finder = LevelFinder(levels)
        ordered = dict.fromkeys(levels[i] for i in map(finder.find, options.order) if i is not None)
        if absent := [level for level in levels if level not in ordered]:
            raise InputError(f'The levels listed in {recipe.name} lack "{absent[0]}", which the data has. Add it.')
        levels = tuple(ordered)
    if options.bands:
        levels = tuple(options.bands[int(band)] for band in levels)
    if has_gaps and MISSING_LEVEL not in levels:
        levels += (MISSING_LEVEL,)
    given = (
        options.reference,
        chosen.get(name),
        chosen.get(recipe.name),
        *map(chosen.get, inputs(source) * bool(options.bands)),
    )
    wanted = {_find(label, levels, name) for label in given if label is not None}
    if len(wanted) > 1:
        raise InputError(f"{recipe.name} is given two different reference levels. Keep one.")
    return CategoricalFactor(recipe.name, source, levels, wanted.pop() if wanted else levels[0], options.bands)


def _numeric(recipe: Recipe, summary: Any) -> NumericFactor:
    name, arguments = recipe.name, recipe.arguments
    match recipe.expansion:
        case Products(labels, powers):
            columns = ([arguments[i] if k == 1 else apply("**", arguments[i], k) for i, k in pairs] for pairs in powers)
            return NumericFactor(name, tuple(apply("*", *c) if len(c) > 1 else c[0] for c in columns), labels)
        case Unit(labels):
            squares = apply("+", 0, *(apply("**", argument, 2) for argument in arguments))
            length = apply("sqrt", apply("+", squares, apply("==", squares, 0)))  # A zero row is divided by 1.
            return NumericFactor(name, tuple(apply("/", argument, length) for argument in arguments), labels)
        case Smoothed(n_knots, _, by):
            return smooth_factor(name, arguments[0], n_knots, by.name if by else None, summary)
        case Orthogonal() | Spline() as basis:
            with np.errstate(all="ignore"):
                if isinstance(basis, Spline):
                    nodes = spline_basis(name, arguments[0], basis, summary)
                else:
                    nodes = orthogonal_basis(name, arguments[0], summary)
            return NumericFactor(name, nodes, tuple(str(k + 1) for k in range(len(nodes))))
    return NumericFactor(name, arguments)


def _check_references(chosen: Mapping[str, Label], factors: Sequence[Factor]) -> None:
    categories = [factor for factor in factors if isinstance(factor, CategoricalFactor)]
    known = [f.name for f in categories] + inputs(
        *(f.source for f in categories if f.bands or isinstance(f.source, Input))
    )
    for name in chosen:
        if name not in known:
            numeric = any(factor.name == name for factor in factors)
            advice = " It holds numbers: put it inside C()." if numeric else suggestion(str(name), known)
            raise InputError(f'reference names "{name}", which is not a category in the formula.{advice}')


def _variables(
    columns: Sequence[str],
    findings: Findings,
    categories: Mapping[str, LevelCounts],
    factors: Sequence[Factor],
    twins: Mapping[str, str],
) -> dict[str, Variable]:
    found, extents = findings.inputs, findings.inputs.extents
    missing = np.array([found.missing[name] for name in found.numeric], float)
    means = np.clip(extents.total / (findings.weight - missing), extents.low, extents.high)  # Rounding may stray.
    rows = np.column_stack([extents.low, extents.high, means, missing]).tolist()
    variables: dict[str, Variable] = {n: NumberVariable(*row) for n, row in zip(found.numeric, rows, strict=True)}
    by_source = {f.source: f for f in reversed(factors) if isinstance(f, CategoricalFactor)}
    for name, counts in categories.items():
        factor = by_source.get(Input(name))
        levels = tuple(filter(counts.counts.__contains__, factor.levels)) if factor else counts.levels()
        reference = factor.reference if factor and factor.reference in levels else levels[0]
        sizes = tuple(counts.counts[level] for level in levels)
        variables[name] = CategoryVariable(levels, reference, sizes, float(found.missing[name]))
    for name, first in twins.items():
        variables[name] = replace(variables[name], missing_with=None if first == name else first)
    return {name: variables[name] for name in columns}
