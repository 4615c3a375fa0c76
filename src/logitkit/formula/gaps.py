"""What stands in for a missing value in the columns that may lack one.

A category has a level for it. Anything computed from such a column is a constant, or its reference level, beside an
indicator.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence, Set

from logitkit.formula.nodes import Input, Missing, Node, apply, inputs
from logitkit.formula.terms import CategoricalFactor, Factor, NumericFactor, Term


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
