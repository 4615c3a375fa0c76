"""The `design` object of the model file: how a table becomes the columns that have coefficients."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np

from logitkit.data.table import Label
from logitkit.deploy.stored.strict_json import Field, spell, spell_label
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
from logitkit.runtime.errors import InputError

T = TypeVar("T")

_TYPES = ("number", "category")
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


def write_design(design: Design) -> dict[str, Any]:
    writer = StepWriter()
    factors = [_write_factor(factor, writer) for factor in design.factors]
    return {
        "intercept": bool(design.intercept),
        "columns": [_write_column(*named) for named in design.variables.items()],
        "steps": writer.steps,
        "factors": factors,
        "terms": list(map(_write_term, design.terms)),
    }


def read_design(field: Field) -> Design:
    variables = _by_name((column["name"], _read_column(column)) for column in field["columns"].items())
    for column in field["columns"].items():
        if twin := column.get("missing_with"):
            twin.choice(variables, "the name of one of the columns")
    reader = StepReader(field["steps"], variables)
    factors = _by_name((factor["name"], _read_factor(factor, reader, variables)) for factor in field["factors"].items())
    terms, start = [], 0
    for term in field["terms"].items():
        terms.append(_read_term(term, factors, start))
        start = terms[-1].columns.stop
    return Design(field["intercept"].flag(), tuple(terms), variables)


def _by_name(pairs: Iterable[tuple[Field, T]]) -> dict[str, T]:
    named: dict[str, T] = {}
    for name, item in pairs:
        if name.text() in named:
            name.refuse("a name of its own")
        named[name.text()] = item
    return named


def _write_levels(category: CategoryVariable | CategoricalFactor) -> dict[str, Any]:
    return {"levels": list(map(spell_label, category.levels)), "reference": spell_label(category.reference)}


def _read_levels(field: Field) -> tuple[tuple[Label, ...], Label]:
    levels = field["levels"].labels(fewest=1)
    return levels, field["reference"].label_among(levels)


def _write_column(name: str, variable: Variable) -> dict[str, Any]:
    gaps = {"missing": variable.missing, "missing_with": variable.missing_with} if variable.missing else {}
    if isinstance(variable, NumberVariable):
        extent = {"min": spell(variable.min), "max": spell(variable.max), "mean": spell(variable.mean)}
        return {"name": name, "type": "number", **extent, **gaps}
    return {"name": name, "type": "category", **_write_levels(variable), "counts": variable.counts, **gaps}


def _read_column(field: Field) -> Variable:
    missing = field["missing"].number() if field.get("missing") else 0.0
    twin = field.get("missing_with").optional_text()
    if field["type"].choice(_TYPES) == "number":
        low, high, mean = (field[key].number(finite=False) if field[key] else None for key in ("min", "max", "mean"))
        return NumberVariable(low, high, mean, missing, twin)
    levels, reference = _read_levels(field)
    counts = field["counts"]
    if counts and min(counts.numbers(len(levels))) < 0:
        counts.refuse("weights that are not negative")
    return CategoryVariable(levels, reference, tuple(counts.value) if counts else None, missing, twin)


def _write_factor(factor: Factor, writer: StepWriter) -> dict[str, Any]:
    if isinstance(factor, NumericFactor):
        values = list(map(writer.operand, factor.nodes))
        fill = {"fill": factor.fill} if factor.fill else {}
        return {"name": factor.name, "type": "number", "values": values, "labels": factor.labels, **fill}
    value, bands = writer.operand(factor.source), {"bands": factor.bands} if factor.bands else {}
    return {"name": factor.name, "type": "category", "value": value, **_write_levels(factor), **bands}


def _read_factor(field: Field, reader: StepReader, variables: Mapping[str, Variable]) -> Factor:
    name = field["name"].text()
    if field["type"].choice(_TYPES) == "category":
        source = reader.operand(field["value"], allow_category=True)
        levels, reference = _read_levels(field)
        if isinstance(source, Input) and variables[source.name].missing and MISSING_LEVEL not in levels:
            field["levels"].refuse(f'a list with "{MISSING_LEVEL}" in it, as the column may be missing')
        if field.get("bands"):
            bands = tuple(band.text() for band in field["bands"].items())
            if not set(levels) <= set(bands) or not _counts_tests(source, len(bands) - 1):
                field["bands"].refuse("one more than the value's breaks, with every level among them")
            return CategoricalFactor(name, source, levels, reference, bands)
        variable = variables[source.name] if isinstance(source, Input) else NumberVariable()
        named = levels[:-1] if variable.missing else levels
        if isinstance(variable, NumberVariable) and any(isinstance(level, str) for level in named):
            field["levels"].refuse("numbers, as the factor's value is a number")
        return CategoricalFactor(name, source, levels, reference)
    nodes = tuple(map(reader.operand, field["values"].items(1)))
    labels = field["labels"].items(0 if len(nodes) == 1 else len(nodes), len(nodes))
    fill = field["fill"].number() if field.get("fill") else 0.0
    return NumericFactor(name, nodes, tuple(label.text() for label in labels), fill)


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


# Expression trees as the model file's flat list of steps, in which a shared subtree stands once.


class StepWriter:
    def __init__(self) -> None:
        self.steps: list[dict[str, Any]] = []
        self._positions: dict[int, int] = {}  # By a node's identity.

    def operand(self, node: Node) -> Any:
        """A column's name, a number, or a reference to the step that this call may add."""
        if isinstance(node, Input):
            return node.name
        if isinstance(node, Constant):
            return node.value
        if id(node) not in self._positions:
            self.steps.append(self._step(node))
            self._positions[id(node)] = len(self.steps) - 1
        return {"step": self._positions[id(node)]}

    def _step(self, node: Is | Missing | Apply | Piecewise) -> dict[str, Any]:
        if isinstance(node, Missing):
            return {"operation": "missing", "operands": [node.name]}
        if isinstance(node, Is):
            return {"operation": "is", "operands": [node.name], "level": spell_label(node.level)}
        if isinstance(node, Apply):
            return {"operation": node.operation, "operands": list(map(self.operand, node.arguments))}
        return {
            "operation": "piecewise",
            "operands": [self.operand(node.argument)],
            "breaks": node.breaks,
            "origins": node.origins,
            "coefficients": node.coefficients,
        }


class StepReader:
    def __init__(self, steps: Field, variables: Mapping[str, Variable]) -> None:
        self._variables = variables
        self._nodes: list[Node] = []
        extents: dict[int, tuple[int, int]] = {}  # The depth and size of each step's tree, by identity.
        for step in steps.items():
            node, operands = self._step(step)
            depths, sizes = zip(*(extents.get(id(operand), (0, 1)) for operand in operands), strict=True)
            extents[id(node)] = max(depths) + 1, sum(sizes) + 1
            if max(depths) >= MAX_DEPTH or sum(sizes) >= MAX_TREE:
                step.refuse(f"an expression at most {MAX_DEPTH} deep and of at most {MAX_TREE:,} parts")
            self._nodes.append(node)

    def operand(self, field: Field, allow_category: bool = False) -> Node:
        if isinstance(field.value, dict):
            return self._nodes[field["step"].count(below=len(self._nodes))]
        if not isinstance(field.value, str):
            return Constant(field.number())
        name = field.choice(self._variables, "the name of one of the columns")
        if not (allow_category or isinstance(self._variables[name], NumberVariable)):
            field.refuse("a column of numbers")
        return Input(name)

    def _step(self, step: Field) -> tuple[Node, tuple[Node, ...]]:
        operation = step["operation"].choice(_OPERANDS)
        fields = step["operands"].items(*_OPERANDS[operation])
        operands = tuple(self.operand(field, allow_category=operation in ("is", "missing")) for field in fields)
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


# A `WideDesign` and its coefficients in the model file, at a size that follows the coefficients that are not 0.


def write_wide_design(design: WideDesign) -> dict[str, Any]:
    return {"intercept": bool(design.intercept), "width": design.width, "names": design.given}


def read_wide_design(field: Field) -> WideDesign:
    width, names = field["width"].count(below=MOST_COEFFICIENTS), field["names"].texts() if field["names"] else None
    if not width:
        field["width"].refuse("at least 1")
    if names is not None and not len(names) == len(set(names)) == width:
        field["names"].refuse(f"{width} different names")
    return WideDesign(field["intercept"].flag(), width, names)


def write_nonzero(coef: np.ndarray) -> dict[str, Any]:
    if coef.size >= MOST_COEFFICIENTS:
        raise InputError(f"A model file holds fewer than {MOST_COEFFICIENTS:,} coefficients. Fit fewer columns.")
    positions = np.flatnonzero(coef.any(axis=0))
    return {"positions": positions.tolist(), "values": list(coef[:, positions])}


def read_nonzero(field: Field, n_logits: int, count: int) -> np.ndarray:
    positions = np.array(field["positions"].counts(below=count), np.intp)
    if (np.diff(positions) <= 0).any():
        field["positions"].refuse("in rising order, without repeats")
    if n_logits * count >= MOST_COEFFICIENTS:
        field.refuse(f"those of a model with fewer than {MOST_COEFFICIENTS:,}")
    coef = np.zeros((n_logits, count))
    coef[:, positions] = [row.numbers(len(positions)) for row in field["values"].items(n_logits, n_logits)]
    return coef
