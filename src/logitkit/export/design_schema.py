"""The `design` object of the model file: how a table becomes the columns that have coefficients."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from logitkit.export.steps import StepReader, StepWriter
from logitkit.export.strict_json import Field, spell, spell_label
from logitkit.formula.design import CategoryVariable, Design, NumberVariable, Variable
from logitkit.formula.limits import MAX_ORDER
from logitkit.formula.nodes import Apply, Constant, Input, Node, is_logical
from logitkit.formula.terms import MISSING_LEVEL, Block, CategoricalFactor, Coded, Factor, NumericFactor, Term
from logitkit.tables.table import Label

T = TypeVar("T")

_TYPES = ("number", "category")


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


def _read_block(field: Field, factors: tuple[Factor, ...]) -> Block:
    block = []
    for factor, item in zip(factors, field.items(len(factors), len(factors)), strict=True):
        coding = item.choice(("full",) if isinstance(factor, NumericFactor) else ("full", "reduced", "absent"))
        if coding != "absent":
            block.append(Coded(factor, reduced=coding == "reduced"))
    if not block:
        field.refuse("a block with a factor in it")
    return tuple(block)
