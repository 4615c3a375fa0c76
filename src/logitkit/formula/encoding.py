"""Computing a design's columns from a table, and what stands in for a missing value in them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import reduce
from typing import Any, Literal

import numpy as np

from logitkit.formula.calculator import Calculator
from logitkit.formula.nodes import Input, Missing, Node, apply, inputs
from logitkit.formula.terms import (
    MISSING_LEVEL,
    CategoricalFactor,
    Coded,
    Factor,
    NumericFactor,
    Product,
    Term,
    as_categories,
    combinations,
    offer_to_merge,
)
from logitkit.matrices.parts import Codes, Part
from logitkit.runtime.errors import InputError

Unseen = Literal["error", "reference", "ignore", "nan"]  # With "ignore", all the indicators are 0.


class Encoder:
    """Encodes one table. `valid` starts as the complete rows, and `unseen="nan"` takes more out."""

    def __init__(
        self, calculator: Calculator, valid: np.ndarray, optional: Set[str], unseen: Unseen, caller_checks: bool
    ) -> None:
        self.calculator, self.table, self.optional = calculator, calculator.table, optional
        self.valid, self.unseen, self.caller_checks = valid, unseen, caller_checks
        self._matches: dict[str, tuple[np.ndarray, np.ndarray]] = {}

    def parts(self, terms: Sequence[Term]) -> list[Part]:
        parts: list[Part] = []
        for term in terms:
            for block in term.blocks:
                parts += self._interaction(block, term.name) if len(block) > 1 else self._main_effect(block[0], term)
        return parts

    def _main_effect(self, coded: Coded, term: Term) -> list[Any]:
        factor = coded.factor
        if isinstance(factor, CategoricalFactor):
            codes = self._codes(coded, factor)
            return [Codes(codes, coded.width, self._product([], term.name))] if coded.width else []
        first, *others = factor.nodes
        if self.caller_checks and not others and isinstance(first, Input) and first.name not in self.optional:
            return [self.calculator.numbers(first.name)]
        return [self._product([filled(node, self.optional, factor.fill)], term.name) for node in factor.nodes]

    def _interaction(self, block: Product, term: str) -> Iterator[Part]:
        if any(coded.width == 0 for coded in block):
            return
        # The categories before the first basis vary fastest, so they fold into one set of codes. Those after
        # it interleave with its columns, so each of their levels needs parts of its own.
        numeric = [coded.factor for coded in block if isinstance(coded.factor, NumericFactor)]
        folded, width, split = None, 1, False
        choices: list[list] = []
        masks: list[bool] = []
        for coded in block:
            if isinstance(coded.factor, NumericFactor):
                choices.append(list(range(coded.width)))
                masks.append(False)
                split = split or coded.width > 1
                continue
            codes = self._codes(coded, coded.factor)
            if split:
                choices.append([codes == column for column in range(coded.width)])
                masks.append(True)
            else:
                folded = codes if folded is None else np.where((folded < 0) | (codes < 0), -1, folded + width * codes)
                width *= coded.width
        products: dict[tuple[int, ...], np.ndarray] = {}
        for chosen in combinations(choices):
            columns = tuple(item for item, is_mask in zip(chosen, masks, strict=True) if not is_mask)
            if columns not in products:
                nodes = [filled(f.nodes[at], self.optional, f.fill) for f, at in zip(numeric, columns, strict=True)]
                if (product := self._product(nodes, term)) is not None:
                    products[columns] = product
            values, selected = products.get(columns), folded
            for mask in (item for item, is_mask in zip(chosen, masks, strict=True) if is_mask):
                selected = np.where(mask, np.int32(0) if selected is None else selected, np.int32(-1))
            yield products[columns] if selected is None else Codes(selected, width, values)

    def _product(self, nodes: list[Node], term: str) -> np.ndarray | None:
        """The product of a block's numeric columns, or None for a product of ones."""
        if not nodes:
            return None
        values = [self.calculator.finite(node, term, self.valid) for node in nodes]
        if len(values) == 1:
            return values[0]
        with np.errstate(all="ignore"):
            product = reduce(np.multiply, values[1:], values[0].astype(np.float64, copy=False))
        self.calculator.require_finite(product, term, nodes, self.valid)
        return product

    def _codes(self, coded: Coded, factor: CategoricalFactor) -> np.ndarray:
        if factor.name not in self._matches:
            self._matches[factor.name] = self._match(factor)
        codes, positions = self._matches[factor.name]
        if coded.reduced:
            reference = factor.levels.index(factor.reference)
            positions = np.where(positions == reference, -1, positions - (positions > reference))
        unchanged = positions.tolist() == [*range(len(positions) - 1), -1]
        return codes.astype(np.int32, copy=False) if unchanged else positions.take(codes)

    def _match(self, factor: CategoricalFactor) -> tuple[np.ndarray, np.ndarray]:
        """The table's own codes, and the position of each among the factor's levels, with that of a gap at the end."""
        source = filled_source(factor, self.optional)
        column = as_categories(self.calculator.column(source, factor.name, self.valid))
        found: list[int | None]
        if column.levels == factor.levels:  # As in the rows that it was learnt from.
            found = list(range(len(column.levels)))
        else:
            found = list(map(factor.finder.find, map(factor.label, column.levels)))
        if None in found and self.unseen in ("error", "nan"):
            rows = np.array([*(position is None for position in found), False])[column.codes] & self.valid
            if self.unseen == "error" and rows.any():
                row = int(rows.argmax())
                label = factor.label(column.levels[column.codes[row]])
                name = f'Column "{factor.source.name}"' if isinstance(factor.source, Input) else factor.name
                raise InputError(
                    f'{name} has the level "{label}" at {self.table.place(row)}, which the model was not '
                    f"fitted on.{offer_to_merge(label, factor.levels)} "
                    'To score such rows, set unseen to "reference" or "nan".'
                )
            self.valid &= ~rows
        if_unseen = -1 if self.unseen == "ignore" else factor.levels.index(factor.reference)
        gap = factor.levels.index(MISSING_LEVEL) if isinstance(source, Input) and source.name in self.optional else -1
        return column.codes, np.array([*(if_unseen if p is None else p for p in found), gap], dtype=np.int32)


class SlopeEncoder(Encoder):
    """Encodes the derivative of each design column by one numeric column of the table."""

    def __init__(
        self, calculator: Calculator, valid: np.ndarray, optional: Set[str], unseen: Unseen, column: str
    ) -> None:
        super().__init__(calculator, valid, optional, unseen, caller_checks=False)
        self.column, self._zeros = column, np.zeros(len(valid))

    def _product(self, nodes: list[Node], term: str) -> np.ndarray:
        total = self._zeros
        with np.errstate(all="ignore"):
            for index, node in enumerate(nodes):
                if (slope := self.calculator.slope(node, self.column)) is not None:
                    others = (self.calculator.finite(n, term, self.valid) for n in nodes[:index] + nodes[index + 1 :])
                    total = total + reduce(np.multiply, others, slope)
        if total is not self._zeros:
            self.calculator.require_finite(total, f"The slope of {term}", nodes, self.valid)
        return total


# Where a column may lack a value, a category has a level for that. Anything computed from such a column is a
# constant, or its reference level, beside an indicator.


def with_indicators(
    factors: Sequence[Factor], products: Sequence[tuple[int, ...]], twins: Mapping[str, str]
) -> tuple[list[Factor], list[tuple[int, ...]]]:
    """The factors and terms, with an indicator for each column that has gaps and no level for them.

    It joins the column's partners in each interaction too, or rows with a gap would count as real zeros there.
    `twins` gives, for each column that has gaps, the first that has the same ones.
    """
    levelled = {factor.source for factor in factors if isinstance(factor, CategoricalFactor)}
    names = [name for name in twins if Input(name) not in levelled]
    reads = [inputs(*factor.nodes) for factor in factors]
    using = defaultdict(list)  # By column, the interactions that read it.
    for product in filter(lambda product: len(product) > 1, products):
        for name in {name for at in product for name in reads[at]}:
            using[name].append(product)
    added: dict[frozenset[int], tuple[int, ...]] = {}
    for flag, name in enumerate(names, len(factors)):
        added[frozenset([flag])] = (flag,)
        for product in using[name]:
            partners = tuple(at for at in product if name not in reads[at])
            if not any(twins.get(other) == twins[name] for at in partners for other in reads[at]):
                added.setdefault(frozenset([flag, *partners]), (flag, *partners))
    flags = [NumericFactor(f"missing({name})", (Missing(name),)) for name in names]
    return [*factors, *flags], sorted([*products, *added.values()], key=len)


def is_indicator(factor: Factor) -> bool:
    return isinstance(factor.nodes[0], Missing)


def indicators_of(term: Term, indicators: Sequence[Term]) -> list[Term]:
    """Those of `Design.indicators` that stand in for this term where a column is missing: the plain ones first."""
    own, read = {factor.name for factor in term.factors}, inputs(*(n for factor in term.factors for n in factor.nodes))

    def stands_in(other: Term) -> bool:
        (node, *_), partners = other.factors[0].nodes, {factor.name for factor in other.factors[1:]}
        return isinstance(node, Missing) and node.name in read and partners < own

    return [] if is_indicator(term.factors[0]) else list(filter(stands_in, indicators))


def filled(node: Node, optional: Set[str], instead: float = 0.0) -> Node:
    gaps = [Missing(name) for name in inputs(node) if name in optional] if optional else []
    if not gaps or isinstance(node, Missing):
        return node
    return apply("unless", node, apply("+", *gaps) if gaps[1:] else gaps[0], instead)


def filled_source(factor: CategoricalFactor, optional: Set[str]) -> Node:
    if isinstance(factor.source, Input):
        return factor.source
    return filled(factor.source, optional, float(factor.value(factor.reference)))
