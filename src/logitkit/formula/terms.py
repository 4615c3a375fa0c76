"""Learnt factors, and the terms made of them, with the coding, name and meaning of each column."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np

from logitkit.data.cells.spellings import as_level
from logitkit.data.cells.vocabulary import LevelFinder
from logitkit.data.options import setting
from logitkit.data.table import Categories, Column, Label
from logitkit.formula.nodes import MAX_COLUMNS, Apply, Constant, Node, Piecewise
from logitkit.runtime.errors import InputError, suggestion

MISSING_LEVEL = "(missing)"
SMALL_RANGE = 1024  # Whole numbers that span fewer values are coded by subtraction, with no sort.
LEVELS_SHOWN = 8


@dataclass(frozen=True)
class NumericFactor:
    """One or more numeric columns."""

    name: str
    nodes: tuple[Node, ...]
    labels: tuple[str, ...] = ()  # What follows the name in brackets, for each column of a basis.
    fill: float = 0.0  # Its value in a row that misses one of its inputs.
    is_smooth: bool = False  # Its first column is a straight line, and the others are penalised.
    by: str | None = None  # Of a smooth: the factor that its name already says it is multiplied by.

    @property
    def is_curve(self) -> bool:
        """A spline or orthogonal polynomial, whose columns mean something only together."""
        return any(isinstance(node, Piecewise) for node in self.nodes)


@dataclass(frozen=True)
class CategoricalFactor:
    """Indicators of the values of `source`, which is a column of the table or, rarely, an expression."""

    name: str
    source: Node
    levels: tuple[Label, ...]
    reference: Label
    bands: tuple[str, ...] = ()  # If the source numbers bands from 0: their labels, which are then the levels.

    is_smooth = False
    by = None

    def label(self, value: Label) -> Label:
        """The level that a value of the source stands for."""
        return self.bands[int(value)] if self.bands else value

    def value(self, level: Label) -> Label:
        return self.bands.index(str(level)) if self.bands else level

    @property
    def nodes(self) -> tuple[Node, ...]:
        return (self.source,)

    @cached_property
    def finder(self) -> LevelFinder:
        """It matches exactly: the reader has already merged the spellings that it may."""
        return LevelFinder(self.levels, exact=True)


Factor = NumericFactor | CategoricalFactor


@dataclass(frozen=True)
class Coded:
    """A factor as one block uses it. A reduced category has no column for its reference."""

    factor: Factor
    reduced: bool = False

    @property
    def width(self) -> int:
        factor = self.factor
        return len(factor.nodes) if isinstance(factor, NumericFactor) else len(factor.levels) - self.reduced

    def columns(self) -> list[tuple[str, Label | None]]:
        """The name of each column, and the level that it stands for."""
        factor = self.factor
        if isinstance(factor, NumericFactor):
            return [(f"{factor.name}[{label}]", None) for label in factor.labels] or [(factor.name, None)]
        if not self.reduced:
            return [(f"{factor.name}[{level}]", level) for level in factor.levels]
        return [(f"{factor.name}[T.{level}]", level) for level in factor.levels if level != factor.reference]


Product = tuple[Coded, ...]  # All products of one column from each factor, the first factor varying fastest.


def combinations(choices: list[list]) -> Iterator[tuple]:
    """Every way to take one item from each list, in the order of a block's columns."""
    return (chosen[::-1] for chosen in product(*reversed(choices)))


@dataclass(frozen=True)
class Term:
    """A term of the formula. It has one block, unless it must also stand in for lower terms left out."""

    factors: tuple[Factor, ...]
    blocks: tuple[Product, ...]
    start: int  # Its first column in the design, not counting the intercept.

    @property
    def name(self) -> str:
        return ":".join(factor.name for factor in self.named_factors)

    @property
    def named_factors(self) -> list[Factor]:
        """All but one that a smooth names as its `by`."""
        return [factor for factor in self.factors if all(other.by != factor.name for other in self.factors)]

    @property
    def columns(self) -> slice:
        """Its columns in the design. A category with a single level has none."""
        width = sum(math.prod(coded.width for coded in block) for block in self.blocks)
        return slice(self.start, self.start + width)

    @property
    def names(self) -> list[str]:
        return [":".join(name for name, _ in chosen) for _, chosen in self._columns()]

    @property
    def levels(self) -> list[dict[str, Label]]:
        """For each column, the level that it stands for, by the name of each categorical factor."""
        return [
            {c.factor.name: level for c, (_, level) in zip(block, chosen, strict=True) if level is not None}
            for block, chosen in self._columns()
        ]

    @property
    def has_curve(self) -> bool:
        return any(isinstance(factor, NumericFactor) and factor.is_curve for factor in self.factors)

    @property
    def has_smooth(self) -> bool:
        return any(factor.is_smooth for factor in self.factors)

    @property
    def contrasts(self) -> list[int]:
        """For each column, how many of its factors are contrasts. A category coded with every level is not.

        With none, the coefficient is log odds; with one, a log odds ratio; with more, a difference of those.
        """
        return [sum(c.reduced or isinstance(c.factor, NumericFactor) for c in block) for block, _ in self._columns()]

    def contains(self, other: Term) -> bool:
        """Whether this is an interaction of all the other's factors with more. A smooth stands for its argument."""
        if {factor.name for factor in self.factors} > {factor.name for factor in other.factors}:
            return True
        if len(self.factors) <= len(other.factors) or not (self.has_smooth or other.has_smooth):
            return False
        return set(map(_subject, self.factors)) > set(map(_subject, other.factors))

    def multiplies_smooth_of(self, other: Term) -> bool:
        """Whether the other term has a smooth, whose argument is not among this one's factors."""
        own = set(map(_subject, self.factors))
        return any(factor.is_smooth and _subject(factor) not in own for factor in other.factors)

    def _columns(self) -> Iterator[tuple[Product, tuple[tuple[str, Label | None], ...]]]:
        for block in self.blocks:
            for chosen in combinations([coded.columns() for coded in block]):
                yield block, chosen


# Choosing where a category keeps its reference column, so that the design has full rank.

Subspace = tuple[tuple[int, bool], ...]  # Pairs of a factor's position and whether it is reduced.


def code_terms(factors: Sequence[Factor], products: Sequence[Sequence[int]], intercept: bool) -> tuple[Term, ...]:
    """The terms, each given as positions in `factors`, with their coding and place in the design.

    This is patsy's algorithm, with formulaic's order. A term spans one subspace for each subset of its categories,
    all reduced. Those that earlier terms span are dropped, and the rest are joined by X + X:reduced(a) = X:full(a).
    """
    spanned: set[frozenset[tuple[int, bool]]] = {frozenset()} if intercept else set()
    # Beside s(x), the curves of s(x, by=g) are differences from it, as those of s(x):g would be.
    common = {smoothed(factors[first]) for first, *others in products if not others}
    spanned |= {frozenset([(i, False)]) for i, factor in enumerate(factors) if factor.by and smoothed(factor) in common}
    # And the slopes of x:g are differences from its straight line.
    spanned |= {frozenset([(i, False)]) for i in held_by_smooths(factors, products)}
    terms, start = [], 0
    for positions in products:
        choices = [[(i, True), None] if isinstance(factors[i], CategoricalFactor) else [(i, False)] for i in positions]
        subspaces = (tuple(filter(None, chosen)) for chosen in product(*choices))
        new = [subspace for subspace in subspaces if frozenset(subspace) not in spanned]
        spanned.update(map(frozenset, new))
        blocks = tuple(tuple(Coded(factors[i], reduced) for i, reduced in joined) for joined in _join(new))
        term = Term(tuple(factors[i] for i in positions), blocks, start)
        terms.append(term)
        start = term.columns.stop
        if start > MAX_COLUMNS:
            raise InputError(
                f"With {term.name} the design reaches {start:,} columns, and the limit is {MAX_COLUMNS:,}. "
                "Use fewer interactions, or merge rare levels."
            )
    return tuple(terms)


def smoothed(factor: Factor) -> Node | None:
    """A smooth's argument."""
    first = factor.nodes[0]
    return first.argument if factor.is_smooth and isinstance(first, Piecewise) else None


def _subject(factor: Factor) -> Node | str:
    """What a number or a smooth is a function of, from whatever origin. Any other factor is known by its name."""
    subject = factor.nodes[0] if isinstance(factor, NumericFactor) and not factor.labels else smoothed(factor)
    match subject:
        case Apply("-", (unshifted, Constant())):
            return unshifted
    return subject or factor.name


def held_by_smooths(factors: Sequence[Factor], products: Sequence[Sequence[int]]) -> set[int]:
    """The positions of the numbers whose straight line is part of a smooth, alone or by categories."""
    numbers = ([factors[i] for i in product if isinstance(factors[i], NumericFactor)] for product in products)
    lines = {_subject(own[0]) for own in numbers if len(own) == 1 and own[0].is_smooth}
    return {i for i, factor in enumerate(factors) if lines and not factor.is_smooth and _subject(factor) in lines}


def _join(subspaces: list[Subspace]) -> list[Subspace]:
    joined: list[Subspace] = []
    for subspace in sorted(subspaces, key=len):
        # Each subspace that lacks just one of this one's reduced factors, with that factor.
        partners = {subspace[:k] + subspace[k + 1 :]: i for k, (i, reduced) in enumerate(subspace) if reduced}
        partner = next((earlier for earlier in joined if earlier in partners), None)
        if partner is None:
            joined.append(subspace)
        else:
            joined.remove(partner)
            joined = _join([*joined, tuple((i, reduced and i != partners[partner]) for i, reduced in subspace)])
    return joined


# Reading a column as categories, and offering its levels in a message.


def plain(label: Label) -> Label:
    """A whole number as an int, so that it prints as 2 and not 2.0."""
    return int(label) if isinstance(label, float) and label.is_integer() else label


def as_categories(column: Column) -> Categories:
    """The column itself, or its distinct numbers as levels."""
    if isinstance(column, Categories):
        return column
    values = column.values
    if len(values):
        low, high = float(values.min()), float(values.max())  # NaN if any is missing, which fails the test.
        if high - low < SMALL_RANGE and low.is_integer():
            shifted = values - low
            codes = shifted.astype(np.int16)
            if np.array_equal(codes, shifted):
                return Categories(codes, tuple(range(int(low), int(high) + 1)))
    missing = column.missing()
    distinct = np.unique(values[~missing])
    levels, merged = np.unique(np.array(list(map(as_level, distinct.tolist())), float), return_inverse=True)
    found = np.append(merged, -1)[np.searchsorted(distinct, values)]  # NaN sorts last.
    return Categories(found, tuple(map(plain, levels.tolist())))


def offer(label: Label, levels: Iterable[Label]) -> str:
    """A sentence that offers the nearest level or lists the first few, with a space before it."""
    printed = [str(level) for level in levels]
    listed = ", ".join(f'"{level}"' for level in printed[:LEVELS_SHOWN])
    rest = f" and {len(printed) - LEVELS_SHOWN:,} more" if len(printed) > LEVELS_SHOWN else ""
    return suggestion(str(label), printed) or f" The levels are {listed}{rest}."


def offer_to_merge(label: Label, levels: Sequence[Label]) -> str:
    """As `offer`, for a label of new rows. One that may be a level's other spelling gets the option that says so."""
    if (position := LevelFinder(levels, exact=False).find(label)) is None:
        return offer(label, levels)
    return f' If it is the level "{levels[position]}", use {setting("exact_labels", False)}.'
