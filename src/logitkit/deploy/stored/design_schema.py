"""The `design` object of the model file: how a table becomes the columns that have coefficients."""

from __future__ import annotations

import math
from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from typing import Any

from logitkit.deploy.stored import forms
from logitkit.deploy.stored.forms import COUNT, FINITE, FLAG, LABEL, NUMBER, TEXT, Form, choice, keyed
from logitkit.deploy.stored.strict_json import Field, spell_label
from logitkit.formula.design import CategoryVariable, Design, NumberVariable, Variable, WideDesign
from logitkit.formula.nodes import (
    COMPARISONS,
    MAX_NESTING,
    MAX_ORDER,
    Apply,
    Constant,
    Input,
    Is,
    Missing,
    Node,
    Piecewise,
    is_logical,
)
from logitkit.formula.terms import MISSING_LEVEL, CategoricalFactor, Coded, Factor, NumericFactor, Product, Term

MAX_DEPTH = 3 * MAX_NESTING  # Learning turns one level of a formula into as many as three.
MAX_TREE = 1_000_000  # Nodes with shared ones repeated. unit() of 20,000 columns has 120,000.

# The fewest and most operands. These are all the operations that a file can ask for.
_OPERANDS: dict[str, tuple[int, float]] = {
    **dict.fromkeys(("+", "-", "*", "/", "and", "or"), (2, math.inf)),
    **dict.fromkeys(("**", "max", "min", "days", *COMPARISONS), (2, 2)),
    **dict.fromkeys(("not", "log", "log1p", "exp", "sqrt", "abs", "floor", "finite", "piecewise"), (1, 1)),
    **dict.fromkeys(("is", "missing"), (1, 1)),
}
MOST_COEFFICIENTS = 2**28  # A small file can ask for 2 GB of zeros, and no more.


_LEVELS = {"levels": forms.labels(fewest=1), "reference": LABEL}
_GAPS = {"missing": FINITE, "missing_with": TEXT.or_null()}
_EXTENT = dict.fromkeys(("min", "max", "mean"), NUMBER.or_null())
_CATEGORY = keyed(CategoryVariable, **_LEVELS, counts=forms.WEIGHTS.or_null(), **_GAPS).where(
    lambda own: own.reference in own.levels and (own.counts is None or len(own.counts) == len(own.levels)),
    "a category with its reference among its levels, and a count for each",
)
_COLUMN = forms.variants(
    "type", number=(NumberVariable, keyed(NumberVariable, **_EXTENT, **_GAPS)), category=(CategoryVariable, _CATEGORY)
)
_WIDE = keyed(
    WideDesign,
    intercept=FLAG,
    width=COUNT.where(lambda width: 0 < width < MOST_COEFFICIENTS, f"at least 1 and less than {MOST_COEFFICIENTS}"),
    names=("given", Form(Field.texts).or_null()),
).where(
    lambda design: design.given is None or len(design.given) == len(set(design.given)) == design.width,
    "a design with a different name for each column",
)


def write_design(design: Design) -> dict[str, Any]:
    if isinstance(design, WideDesign):
        return _WIDE.write(design)
    steps = _Steps(design.variables)
    factors = list(map(_factor(steps).write, design.factors))
    return {
        "intercept": bool(design.intercept),
        "columns": [{"name": name, **_COLUMN.write(variable)} for name, variable in design.variables.items()],
        "steps": steps.written,
        "factors": factors,
        "terms": list(map(_write_term, design.terms)),
    }


def read_design(field: Field) -> Design:
    if "width" in field:
        return _WIDE.read(field)
    variables = _by_name(field["columns"], _COLUMN)
    for column in field["columns"].items():
        choice(variables, "the name of one of the columns").or_null().read(column["missing_with"])
    steps = _Steps(variables)
    steps.read(field["steps"])
    factors, terms, start = _by_name(field["factors"], _factor(steps)), [], 0
    for item, factor in zip(field["factors"].items(), factors.values(), strict=True):
        if isinstance(factor, CategoricalFactor):
            _check_levels(item, factor, variables)
        elif len(factor.labels) != len(factor.nodes) and (factor.labels or factor.nodes[1:]):
            item["labels"].refuse("one for each of the values")
    for term in field["terms"].items():
        terms.append(_read_term(term, factors, start))
        start = terms[-1].columns.stop
    return Design(field["intercept"].flag(), tuple(terms), variables)


def _by_name(field: Field, form: Form) -> dict[str, Any]:
    named = {}
    for item in field.items():
        if (name := item["name"].text()) in named:
            item["name"].refuse("a name of its own")
        named[name] = form.read(item)
    return named


def _factor(steps: _Steps) -> Form:
    number = Form(steps.read_operand, steps.write_operand)
    source = Form(partial(steps.read_operand, allow_category=True), steps.write_operand)
    numeric = keyed(
        NumericFactor,
        name=TEXT,
        values=("nodes", number.listed(1)),
        labels=TEXT.listed(),
        fill=FINITE,
        smooth=("is_smooth", FLAG),
        by=TEXT.or_null(),
    )
    categorical = keyed(CategoricalFactor, name=TEXT, value=("source", source), **_LEVELS, bands=TEXT.listed())
    return forms.variants("type", number=(NumericFactor, numeric), category=(CategoricalFactor, categorical))


def _check_levels(field: Field, factor: CategoricalFactor, variables: Mapping[str, Variable]) -> None:
    forms.label_among(levels := factor.levels).read(field["reference"])
    variable = variables[factor.source.name] if isinstance(factor.source, Input) else NumberVariable()
    if variable.missing and MISSING_LEVEL not in levels:
        field["levels"].refuse(f'a list with "{MISSING_LEVEL}" in it, as the column may be missing')
    named = levels[:-1] if variable.missing else levels
    if factor.bands:
        if not set(levels) <= set(factor.bands) or not _counts_tests(factor.source, len(factor.bands) - 1):
            field["bands"].refuse("one more than the value's breaks, with every level among them")
    elif isinstance(variable, NumberVariable) and any(isinstance(level, str) for level in named):
        field["levels"].refuse("numbers, as the factor's value is a number")


def _counts_tests(node: Node, count: int) -> bool:
    match node:
        case Apply("+", (Apply("*", (Constant(0), _)), *tests)):
            return len(tests) == count and all(map(is_logical, tests))
    return False


def _write_term(term: Term) -> dict[str, Any]:
    names = [factor.name for factor in term.factors]
    codings = ({c.factor.name: "reduced" if c.reduced else "full" for c in block} for block in term.blocks)
    return {"factors": names, "blocks": [[coding.get(name, "absent") for name in names] for coding in codings]}


def _read_term(field: Field, known: Mapping[str, Factor], start: int) -> Term:
    names = field["factors"].items(1, MAX_ORDER)
    factors = tuple(known[name.choice(known, "the name of one of the factors")] for name in names)
    return Term(factors, tuple(_read_block(block, factors) for block in field["blocks"].items()), start)


def _read_block(field: Field, factors: tuple[Factor, ...]) -> Product:
    block = []
    for factor, item in zip(factors, field.items(len(factors), len(factors)), strict=True):
        coding = item.choice(("full",) if isinstance(factor, NumericFactor) else ("full", "reduced", "absent"))
        if coding != "absent":
            block.append(Coded(factor, reduced=coding == "reduced"))
    if not block:
        field.refuse("a block with a factor in it")
    return tuple(block)


class _Steps:
    """Expression trees as a flat list of steps, in which a shared subtree stands once."""

    def __init__(self, variables: Mapping[str, Variable]) -> None:
        self._variables = variables
        self.written: list[dict[str, Any]] = []
        self._positions: dict[int, int] = {}  # Of those written, by a node's identity.
        self._nodes: list[Node] = []  # Those read.

    def write_operand(self, node: Node) -> Any:
        """A column's name, a number, or a reference to the step that this call may add."""
        if isinstance(node, Input):
            return node.name
        if isinstance(node, Constant):
            return node.value
        if id(node) not in self._positions:
            self.written.append(self._write_step(node))
            self._positions[id(node)] = len(self.written) - 1
        return {"step": self._positions[id(node)]}

    def _write_step(self, node: Is | Missing | Apply | Piecewise) -> dict[str, Any]:
        if isinstance(node, Missing):
            return {"operation": "missing", "operands": [node.name]}
        if isinstance(node, Is):
            return {"operation": "is", "operands": [node.name], "level": spell_label(node.level)}
        if isinstance(node, Apply):
            return {"operation": node.operation, "operands": list(map(self.write_operand, node.arguments))}
        return {
            "operation": "piecewise",
            "operands": [self.write_operand(node.argument)],
            "breaks": node.breaks,
            "origins": node.origins,
            "coefficients": node.coefficients,
        }

    def read(self, steps: Field) -> None:
        extents: dict[int, tuple[int, int]] = {}  # The depth and size of each step's tree, by identity.
        for step in steps.items():
            node, operands = self._read_step(step)
            depths, sizes = zip(*(extents.get(id(operand), (0, 1)) for operand in operands), strict=True)
            extents[id(node)] = max(depths) + 1, sum(sizes) + 1
            if max(depths) >= MAX_DEPTH or sum(sizes) >= MAX_TREE:
                step.refuse(f"an expression at most {MAX_DEPTH} deep and of at most {MAX_TREE:,} parts")
            self._nodes.append(node)

    def read_operand(self, field: Field, allow_category: bool = False) -> Node:
        if isinstance(field.value, dict):
            return self._nodes[field["step"].count(below=len(self._nodes))]
        if not isinstance(field.value, str):
            return Constant(field.number())
        name = field.choice(self._variables, "the name of one of the columns")
        if not (allow_category or isinstance(self._variables[name], NumberVariable)):
            field.refuse("a column of numbers")
        return Input(name)

    def _read_step(self, step: Field) -> tuple[Node, tuple[Node, ...]]:
        operation = step["operation"].choice(_OPERANDS)
        fields = step["operands"].items(*_OPERANDS[operation])
        operands = tuple(self.read_operand(field, allow_category=operation in ("is", "missing")) for field in fields)
        if operation == "piecewise":
            return _piecewise(step, operands[0]), operands
        if operation == "missing":
            return Missing(fields[0].text()), operands
        if operation != "is":
            return Apply(operation, operands), operands
        if not isinstance(self._variables.get(name := fields[0].text()), CategoryVariable):
            fields[0].refuse("a column of categories")
        return Is(name, step["level"].label()), operands


def _piecewise(step: Field, argument: Node) -> Piecewise:
    breaks = step["breaks"].numbers()
    if any(left >= right for left, right in pairwise(breaks)):
        step["breaks"].refuse("in rising order")
    n_pieces = len(breaks) + 1
    rows = step["coefficients"].items(n_pieces, n_pieces)
    n_powers = len(rows[0].items(1))
    coefficients = tuple(tuple(row.numbers(n_powers)) for row in rows)
    return Piecewise(argument, tuple(breaks), tuple(step["origins"].numbers(n_pieces)), coefficients)
